//! Decides how long to wait after a list or a watch has failed, and whether to list again.

use std::time::Duration;

use tokio::time::Instant;

use super::failure::{Cause, Failure};
use crate::net::backoff::Backoff;

/// While the server is away. With jitter a pause is at most 2.4 s, which leaves time to list within
/// 5 s of the server's return.
const BRIEF: Backoff = Backoff::new(Duration::from_millis(100), Duration::from_millis(1600));
/// Between lists, and for a server that is up and will not serve. These are client-go's figures.
const LONG: Backoff = Backoff::new(Duration::from_millis(800), Duration::from_secs(30));
/// A watch that stayed open this long has worked, however it ended.
const WORKED_AFTER: Duration = Duration::from_secs(10);
/// After this many faults in a row, the version itself may be to blame.
const FAULTS_BEFORE_LIST: u32 = 3;

pub(super) struct Pacing {
    brief: Backoff,
    long: Backoff,
    /// The earliest time for another list. `None` before the first.
    next_list: Option<Instant>,
    faults: u32,
}

pub(super) struct Retry {
    pub pause: Duration,
    pub with_list: bool,
}

impl Default for Pacing {
    fn default() -> Self {
        Self {
            brief: BRIEF,
            long: LONG,
            next_list: None,
            faults: 0,
        }
    }
}

impl Pacing {
    pub(super) fn listed(&mut self) {
        self.next_list = Some(Instant::now() + self.long.next_pause());
        self.faults = 0;
    }

    /// Returns whether that was long enough to have worked.
    pub(super) fn watched_for(&mut self, age: Duration) -> bool {
        let has_worked = age >= WORKED_AFTER;

        if has_worked {
            self.brief.reset();
            self.allow_list();
        }

        has_worked
    }

    /// Lets the next list go at once, however many came before.
    pub(super) fn allow_list(&mut self) {
        self.long.reset();
        self.next_list = Some(Instant::now());
        self.faults = 0;
    }

    pub(super) fn brief_pause(&mut self) -> Duration {
        self.brief.next_pause()
    }

    pub(super) fn after_failed_list(&mut self, failure: &Failure) -> Duration {
        if let Some(pause) = requested_pause(failure) {
            return pause;
        }

        // Readiness waits for the first list.
        let is_first = self.next_list.is_none();
        match failure.cause() {
            Cause::Refused | Cause::Throttled | Cause::VersionLost if !is_first => {
                self.long.next_pause()
            }
            _ => self.brief.next_pause(),
        }
    }

    pub(super) fn after_failed_watch(&mut self, failure: &Failure) -> Retry {
        let cause = failure.cause();
        let requested = requested_pause(failure);
        let until_list = self.until_list();

        if cause == Cause::Faulty {
            self.faults = self.faults.saturating_add(1);
        }

        // Where watching is refused, lists are the only way to stay current.
        if matches!(cause, Cause::VersionLost | Cause::Refused) {
            return Retry {
                pause: until_list.max(requested.unwrap_or_default()),
                with_list: true,
            };
        }

        let pause = match (requested, cause) {
            (Some(pause), _) => pause,
            (None, Cause::Throttled | Cause::EndedAtOnce) => self.long.next_pause(),
            (None, _) => self.brief.next_pause(),
        };
        Retry {
            pause,
            with_list: self.faults >= FAULTS_BEFORE_LIST && until_list <= pause,
        }
    }

    fn until_list(&self) -> Duration {
        let now = Instant::now();

        self.next_list.unwrap_or(now).saturating_duration_since(now)
    }
}

/// `Retry-After` with up to a quarter more, so that clients turned away together return apart.
fn requested_pause(failure: &Failure) -> Option<Duration> {
    let wait = failure.retry_after()?;

    Some(wait.mul_f64(1.0 + fastrand::f64() / 4.0))
}
