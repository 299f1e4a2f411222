//! A build without the `otlp` feature has no exporter, and passes `traceparent` on like any other
//! header.

use http::{HeaderMap, HeaderValue};
use tracing::Span;
use tracing_subscriber::layer::Identity;

#[derive(Debug, thiserror::Error)]
#[error("this build exports no traces; build portico with `--features otlp`")]
pub(crate) struct Error;

pub(crate) enum Exporter {}

impl Exporter {
    pub(crate) fn new(_endpoint: &str, _samples_per_million: u32) -> Result<Self, Error> {
        Err(Error)
    }

    pub(crate) fn layer(&self) -> Identity {
        match *self {}
    }

    pub(crate) fn flush(&self) {
        match *self {}
    }
}

pub(crate) fn continue_trace(_: &Span, _: &HeaderMap) -> Option<HeaderValue> {
    None
}
