//! What portico reports about itself.

pub(crate) mod explain;
pub(crate) mod routes;
