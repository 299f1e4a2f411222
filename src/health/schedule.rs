//! Decides when an endpoint is due for a probe.

use std::time::Duration;

use tokio::time::Instant;

use crate::balance::endpoints::Endpoint;

/// How often every endpoint is looked at.
pub(super) const SCAN_INTERVAL: Duration = Duration::from_millis(200);

const HEALTHY_INTERVAL: Duration = Duration::from_secs(8);
/// Beyond 800 healthy endpoints their interval grows, which holds them to 100 probes a second.
const HEALTHY_PACE: Duration = Duration::from_millis(10);

const FAILING_INTERVAL: Duration = Duration::from_millis(800);
/// Beyond 200 failing endpoints their interval grows, which holds them to 250 probes a second.
const FAILING_PACE: Duration = Duration::from_millis(4);

/// The intervals, which follow from how many endpoints there are.
#[derive(Default)]
pub(super) struct Schedule {
    healthy: u32,
    failing: u32,
}

impl Schedule {
    pub(super) fn count(&mut self, endpoint: &Endpoint) {
        if endpoint.is_usable() {
            self.healthy += 1;
        } else {
            self.failing += 1;
        }
    }

    /// If a probe is due, marks it as running.
    pub(super) fn claim(&self, endpoint: &Endpoint, now: Instant) -> bool {
        let is_suspect = endpoint.peer.is_suspect();
        let mut probe = endpoint.probe();
        if probe.running {
            return false;
        }

        let is_due = match &probe.outcome {
            None => true,
            Some((ended, outcome)) => {
                let age = now.duration_since(*ended);
                match outcome {
                    Ok(()) if !is_suspect => age >= self.healthy_interval(),
                    // Another route or a request has reached the server since.
                    Err(failure) if failure.unreachable && !is_suspect => age >= FAILING_INTERVAL,
                    _ => age >= FAILING_INTERVAL && fastrand::f32() < self.failing_chance(),
                }
            }
        };

        probe.running = is_due;
        is_due
    }

    fn healthy_interval(&self) -> Duration {
        HEALTHY_INTERVAL.max(HEALTHY_PACE * self.healthy)
    }

    /// The chance, at each scan, that a failing endpoint is probed once `FAILING_INTERVAL` is over.
    ///
    /// So a stretched interval is only the mean. Chance spreads the probes, and when many routes
    /// share a server, one of them soon finds it back and releases the rest.
    fn failing_chance(&self) -> f32 {
        let stretch = (FAILING_PACE * self.failing).saturating_sub(FAILING_INTERVAL);
        SCAN_INTERVAL.div_duration_f32(SCAN_INTERVAL + stretch)
    }
}
