//! The exporter, and W3C trace context.

use std::{collections::HashMap, time::Duration};

use http::{HeaderMap, HeaderValue};
use opentelemetry::{
    Context,
    propagation::TextMapPropagator,
    trace::{TraceContextExt, TracerProvider},
};
use opentelemetry_otlp::{ExporterBuildError, SpanExporter, WithExportConfig};
use opentelemetry_sdk::{
    Resource,
    propagation::TraceContextPropagator,
    trace::{Sampler, SdkTracerProvider},
};
use tracing::{Metadata, Span};
use tracing_opentelemetry::OpenTelemetrySpanExt;
use tracing_subscriber::{Layer, Registry, filter::filter_fn};

const SERVICE: &str = "portico";
const TRACEPARENT: &str = "traceparent";
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("expected the http:// URL of a collector")]
    Scheme,
    #[error(transparent)]
    Build(#[from] ExporterBuildError),
}

pub(crate) struct Exporter(SdkTracerProvider);

impl Exporter {
    pub(crate) fn new(endpoint: &str, samples_per_million: u32) -> Result<Self, Error> {
        if !endpoint.starts_with("http://") {
            return Err(Error::Scheme);
        }

        let exporter = SpanExporter::builder()
            .with_http()
            .with_endpoint(endpoint)
            .build()?;

        let share = Sampler::TraceIdRatioBased(f64::from(samples_per_million) / 1e6);
        let provider = SdkTracerProvider::builder()
            .with_batch_exporter(exporter)
            .with_sampler(Sampler::ParentBased(Box::new(share)))
            .with_resource(Resource::builder().with_service_name(SERVICE).build())
            .build();

        Ok(Self(provider))
    }

    /// Takes portico's own spans, whatever the log level. Events stay in the log.
    pub(crate) fn layer(&self) -> impl Layer<Registry> + use<> {
        let is_own_span = |it: &Metadata<'_>| it.is_span() && it.target().starts_with(SERVICE);

        tracing_opentelemetry::layer()
            .with_tracer(self.0.tracer(SERVICE))
            .with_context_activation(false)
            .with_location(false)
            .with_target(false)
            .with_threads(false)
            .with_tracked_inactivity(false)
            .with_filter(filter_fn(is_own_span))
    }

    pub(crate) fn flush(&self) {
        let _ = self.0.shutdown_with_timeout(FLUSH_TIMEOUT);
    }
}

/// Puts a request's span under the caller's `traceparent`. If the span is sampled, returns the
/// `traceparent` that names it.
pub(crate) fn continue_trace(span: &Span, headers: &HeaderMap) -> Option<HeaderValue> {
    let propagator = TraceContextPropagator::new();

    let mut carrier = HashMap::new();
    if let Some(Ok(value)) = headers.get(TRACEPARENT).map(HeaderValue::to_str) {
        carrier.insert(TRACEPARENT.to_owned(), value.to_owned());
    }

    // It fails if nothing is exported, and the span is only for the log.
    let parent = propagator.extract_with_context(&Context::new(), &carrier);
    span.set_parent(parent).ok()?;

    let context = span.context();
    if !context.span().span_context().is_sampled() {
        return None;
    }

    propagator.inject_context(&context, &mut carrier);
    carrier.get(TRACEPARENT)?.parse().ok()
}
