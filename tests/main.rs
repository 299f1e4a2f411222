//! portico as a black box: the real binary, over real sockets and TLS.
//!
//! `alone` needs nothing but Rust. `cluster` needs a control plane and runs through
//! `tests/cluster.sh`.

#![allow(clippy::unwrap_used, unreachable_pub, reason = "test code")]

mod alone;
mod cluster;
mod imports;
mod soak;
mod support;
