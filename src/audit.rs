//! The audit log: what happened to each request that kube-apiserver does not see.

mod event;
pub(crate) mod log;
pub(crate) mod trail;
