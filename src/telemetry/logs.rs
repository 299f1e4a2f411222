//! The log, and a way to say a thing once.

use std::io::{self, IsTerminal};

use tracing::{Level, Subscriber};
use tracing_subscriber::{Layer, filter::Targets, fmt, registry::LookupSpan};

use crate::config::LogFormat;

pub(super) fn layer<S>(format: LogFormat, level: Level) -> impl Layer<S>
where
    S: Subscriber + for<'a> LookupSpan<'a>,
{
    let layer = fmt::layer()
        .with_writer(io::stderr)
        .with_target(false)
        .log_internal_errors(false);

    let layer = match format {
        LogFormat::Text => layer.with_ansi(wants_colour(&io::stderr())).boxed(),
        LogFormat::Json => {
            let json = layer.json().flatten_event(true);
            json.with_span_list(false).boxed()
        }
    };

    // Libraries stay silent: at their debug levels they print headers, and portico reports their
    // errors itself.
    layer.with_filter(Targets::new().with_target("portico", level))
}

pub(crate) fn wants_colour(stream: &impl IsTerminal) -> bool {
    stream.is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}

/// Remembers a problem, so that one that persists is logged once.
#[derive(Debug, Default)]
pub(crate) struct LastError(Option<String>);

impl LastError {
    pub(crate) fn is_new(&mut self, problem: &str) -> bool {
        let previous = self.0.replace(problem.to_owned());

        previous.as_deref() != Some(problem)
    }

    /// Returns whether there was one.
    pub(crate) fn clear(&mut self) -> bool {
        self.0.take().is_some()
    }
}
