//! One cluster: its kube-apiservers, and portico's own way into it.

pub(crate) mod access;
pub(crate) mod apiservers;
pub(crate) mod bridge;
pub(crate) mod credentials;
pub(crate) mod monitor;
pub(crate) mod plugin;
