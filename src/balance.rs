//! The servers behind a backend, their health, and the choice between them. No I/O.

pub(crate) mod endpoints;
pub(crate) mod peer;
pub(crate) mod proxy_url;
mod retries;
