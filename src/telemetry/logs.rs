//! The log, and a way to say a thing once.

use std::io::IsTerminal;

use tracing::Level;
use tracing_subscriber::{Layer, filter::Targets, layer::SubscriberExt, util::SubscriberInitExt};

use crate::config::LogFormat;

/// Libraries stay silent: at their debug levels they print headers, and portico reports their errors.
pub(crate) fn init(format: LogFormat, level: Level) {
    let layer = tracing_subscriber::fmt::layer()
        .with_writer(std::io::stderr)
        .with_target(false)
        .log_internal_errors(false);
    let layer = match format {
        LogFormat::Text => layer.with_ansi(wants_colour(&std::io::stderr())).boxed(),
        LogFormat::Json => layer.json().flatten_event(true).boxed(),
    };
    let _ = tracing_subscriber::registry()
        .with(layer)
        .with(Targets::new().with_target("portico", level))
        .try_init();
}

pub(crate) fn wants_colour(stream: &impl IsTerminal) -> bool {
    stream.is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}

/// Remembers a problem, so that one that persists is logged once.
#[derive(Debug, Default)]
pub(crate) struct LastError(Option<String>);

impl LastError {
    pub(crate) fn is_new(&mut self, problem: &str) -> bool {
        self.0
            .replace(problem.to_owned())
            .is_none_or(|known| known != problem)
    }

    /// Returns whether there was one.
    pub(crate) fn clear(&mut self) -> bool {
        self.0.take().is_some()
    }
}
