//! The documents that describe the APIs: discovery, OpenAPI, and the APIServices themselves.

pub(crate) mod api_services;
mod base;
pub(crate) mod documents;
mod encode;
mod format;
pub(crate) mod groups;
pub(crate) mod list_watch;
mod merge;
mod offload;
pub(crate) mod openapi;
mod protobuf;
mod tagged;
