//! Probes of backends, which keep their verdicts and their discovery up to date.

pub(crate) mod probe;
pub(crate) mod prober;
mod record;
mod schedule;
