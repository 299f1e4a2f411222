//! One span for each request, exported over OTLP. Without the `otlp` feature there is no tracer, and
//! `traceparent` passes through like any other header.

#[cfg(not(feature = "otlp"))]
pub(crate) use absent::Tracer;
#[cfg(feature = "otlp")]
pub(crate) use otlp::Tracer;

#[cfg(not(feature = "otlp"))]
mod absent {
    pub(crate) enum Tracer {}

    pub(crate) enum Span {}

    impl Tracer {
        pub(crate) fn new(_: &str, _: u32) -> Result<Self, String> {
            Err("this build exports no traces; build portico with `--features otlp`".into())
        }

        pub(crate) fn start(&self, _: &mut http::request::Parts) -> Span {
            match *self {}
        }

        pub(crate) fn flush(&self) {
            match *self {}
        }
    }

    impl Span {
        pub(crate) fn end(self, _: http::StatusCode, _: Option<&str>) {
            match self {}
        }
    }
}

#[cfg(feature = "otlp")]
mod otlp {
    use std::{collections::HashMap, time::Duration};

    use opentelemetry::{
        Context, KeyValue,
        propagation::TextMapPropagator,
        trace::{SpanKind, Status, TraceContextExt, Tracer as _, TracerProvider},
    };
    use opentelemetry_otlp::{SpanExporter, WithExportConfig};
    use opentelemetry_sdk::{
        Resource,
        propagation::TraceContextPropagator,
        trace::{Sampler, SdkTracer, SdkTracerProvider},
    };

    const TRACEPARENT: &str = "traceparent";

    pub(crate) struct Tracer(SdkTracerProvider, SdkTracer);

    pub(crate) struct Span(Context);

    impl Tracer {
        pub(crate) fn new(endpoint: &str, per_million: u32) -> Result<Self, String> {
            if !endpoint.starts_with("http://") {
                return Err("expected the http:// URL of a collector".into());
            }
            let exporter = SpanExporter::builder()
                .with_http()
                .with_endpoint(endpoint)
                .build()
                .map_err(|error| error.to_string())?;
            let provider = SdkTracerProvider::builder()
                .with_batch_exporter(exporter)
                .with_sampler(Sampler::ParentBased(Box::new(Sampler::TraceIdRatioBased(
                    f64::from(per_million) / 1e6,
                ))))
                .with_resource(Resource::builder().with_service_name("portico").build())
                .build();
            let tracer = provider.tracer("portico");
            Ok(Self(provider, tracer))
        }

        /// Starts a span under the request's `traceparent`, and makes that header name the new span.
        pub(crate) fn start(&self, request: &mut http::request::Parts) -> Span {
            let propagator = TraceContextPropagator::new();
            let inbound = request
                .headers
                .get(TRACEPARENT)
                .and_then(|value| value.to_str().ok());
            let mut carrier: HashMap<_, _> = inbound
                .map(|value| (TRACEPARENT.to_owned(), value.to_owned()))
                .into_iter()
                .collect();
            let parent = propagator.extract_with_context(&Context::new(), &carrier);
            let attributes = [
                KeyValue::new("http.request.method", request.method.to_string()),
                KeyValue::new(
                    "url.path",
                    request.uri.path().chars().take(1024).collect::<String>(),
                ),
            ];
            let builder = self
                .1
                .span_builder("request")
                .with_kind(SpanKind::Server)
                .with_attributes(attributes);
            let context = parent.with_span(builder.start_with_context(&self.1, &parent));
            if context.span().span_context().is_sampled() {
                propagator.inject_context(&context, &mut carrier);
                if let Some(value) = carrier
                    .get(TRACEPARENT)
                    .and_then(|value| value.parse().ok())
                {
                    request.headers.insert(TRACEPARENT, value);
                }
            }
            Span(context)
        }

        pub(crate) fn flush(&self) {
            let _ = self.0.shutdown_with_timeout(Duration::from_secs(2));
        }
    }

    impl Span {
        pub(crate) fn end(self, code: http::StatusCode, api_service: Option<&str>) {
            let span = self.0.span();
            span.set_attribute(KeyValue::new(
                "http.response.status_code",
                i64::from(code.as_u16()),
            ));
            span.set_attributes(
                api_service.map(|name| KeyValue::new("k8s.apiservice.name", name.to_owned())),
            );
            if code.is_server_error() {
                span.set_status(Status::error(""));
            }
            span.end();
        }
    }
}
