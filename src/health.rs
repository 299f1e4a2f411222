//! What portico finds out about backends: probes, and the reports built from them.

pub(crate) mod explain;
pub(crate) mod probe;
pub(crate) mod prober;
pub(crate) mod routes;
