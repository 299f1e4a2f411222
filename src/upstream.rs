//! Connections to backends and kube-apiservers: dialling, pooling, liveness and safe retries.
//! Every thread has its own `Client`, so nothing here is shared or locked.

mod body;
pub(crate) mod dial;
mod dns;
pub(crate) mod fetch;
mod http1;
mod http2;
mod pool;
mod request_body;
mod send;
#[cfg(test)]
pub(crate) mod testing;
mod transport;
mod tunnel;

pub(crate) use body::{Body, Cut};
pub(crate) use pool::{Class, Client};
pub(crate) use request_body::RequestBody;
pub(crate) use send::{Failure, Message, SendOptions};
