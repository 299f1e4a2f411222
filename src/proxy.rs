//! Forwards one request, to a backend or to kube-apiserver.

pub(crate) mod apiserver;
pub(crate) mod backend;
mod headers;
pub(crate) mod permit;
mod relay;
pub(crate) mod tunnel;

pub(crate) use relay::Forwarded;
