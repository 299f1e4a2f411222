//! Probes of backends.

pub(crate) mod probe;
pub(crate) mod prober;
