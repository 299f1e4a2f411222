//! Exports portico's spans over OTLP, in a build with the `otlp` feature.

#[cfg_attr(feature = "otlp", path = "traces/otlp.rs")]
#[cfg_attr(not(feature = "otlp"), path = "traces/absent.rs")]
mod exporter;

pub(crate) use exporter::{Error, Exporter, continue_trace};
