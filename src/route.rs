//! The router.

pub(crate) mod backend;
pub(crate) mod builder;
pub(crate) mod objects;
pub(crate) mod registry;
pub(crate) mod snapshot;
pub(crate) mod verdict;
