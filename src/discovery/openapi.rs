//! `/openapi/v2` and `/openapi/v3`. Nothing is fetched or merged until a client asks.

mod convert;
mod gnostic;
mod spec;
mod store;
pub(crate) mod v2;
pub(crate) mod v3;

pub(crate) use store::Specs;

#[cfg(fuzzing)]
pub(crate) use spec::fuzz;
