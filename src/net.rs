//! Addresses, sockets, files, and the buffers that save system calls.

pub(crate) mod address;
pub(crate) mod backoff;
pub(crate) mod batch;
pub(crate) mod file;
pub(crate) mod pump;
pub(crate) mod read_ahead;
pub(crate) mod socket;
