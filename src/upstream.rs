//! Connections to backends and kube-apiservers: dialling, pooling, liveness and safe retries.
//! Every thread has its own `Client`, so nothing here is shared or locked.

pub(crate) mod body;
pub(crate) mod dial;
mod dns;
pub(crate) mod fetch;
mod http1;
mod http2;
pub(crate) mod outgoing;
pub(crate) mod pool;
pub(crate) mod send;
