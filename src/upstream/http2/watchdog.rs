//! Pings an HTTP/2 connection that has gone silent, to tell a slow response from a frozen server.

use std::{cell::Cell, pin::pin, rc::Rc, time::Duration};

use h2::{Ping, PingPong};
use tokio::{
    sync::Notify,
    time::{Instant, sleep, timeout},
};

/// How often the watchdog looks for new bytes while some are expected.
const POLL_INTERVAL: Duration = Duration::from_millis(250);
const PING_WAITING_AFTER: Duration = Duration::from_secs(2);
const PING_IDLE_AFTER: Duration = Duration::from_secs(30);
const STALLED_AFTER: Duration = Duration::from_secs(3);
/// Long, because a CPU-throttled backend must not lose its watches and writes.
const CLOSE_AFTER: Duration = Duration::from_secs(30);

/// What a connection's watchdog shares with its requests.
#[derive(Default)]
pub(in crate::upstream) struct Liveness {
    /// Requests with no response head yet.
    waiting: Cell<usize>,
    stalled: Cell<bool>,
    retired: Cell<bool>,
    watchdog_sleeps: Cell<bool>,
    wake_watchdog: Notify,
}

impl Liveness {
    /// Whether a ping has gone unanswered.
    pub(in crate::upstream) fn is_stalled(&self) -> bool {
        self.stalled.get()
    }

    /// Whether the connection takes no new stream. Its open ones may go on.
    pub(in crate::upstream) fn is_retired(&self) -> bool {
        self.retired.get()
    }

    pub(super) fn retire(&self) {
        self.retired.set(true);
    }

    /// Tells the watchdog that bytes are expected, until the guard is dropped.
    pub(super) fn expect_response(&self) -> Waiting<'_> {
        self.waiting.set(self.waiting.get() + 1);

        if self.watchdog_sleeps.replace(false) {
            self.wake_watchdog.notify_one();
        }
        Waiting(self)
    }

    fn has_waiting_request(&self) -> bool {
        self.waiting.get() > 0
    }
}

pub(super) struct Waiting<'a>(&'a Liveness);

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        let waiting = &self.0.waiting;
        waiting.set(waiting.get() - 1);
    }
}

/// What a connection reports to its pool.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::upstream) enum Event {
    Stalled,
    Recovered,
    /// The peer closed the connection, or it broke.
    Closed,
}

/// When a short silence is enough for a ping.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::upstream) enum PingPolicy {
    WhileWaiting,
    Always,
}

/// Why a watchdog stopped.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Stop {
    ConnectionEnded,
    /// The peer has been silent for so long that the connection must be closed.
    PeerUnresponsive,
}

pub(super) struct Watchdog<Count, Report> {
    pub liveness: Rc<Liveness>,
    pub pings: PingPong,
    pub policy: PingPolicy,
    /// How many reads of the socket have brought bytes.
    pub count_reads: Count,
    pub report: Report,
}

/// A time in which nothing has been read.
struct Silence {
    since: Instant,
    reads_before: u64,
    /// Stays set to the end, since requests that give up prove nothing about the peer.
    expects_bytes: bool,
}

impl<Count: Fn() -> u64, Report: Fn(Event)> Watchdog<Count, Report> {
    pub(super) async fn run(mut self) -> Stop {
        let mut silence = self.begin_silence(self.policy == PingPolicy::Always);

        loop {
            if silence.expects_bytes {
                sleep(POLL_INTERVAL).await;
            } else if self.sleep_until_request().await {
                silence = self.begin_silence(true);
                continue;
            }

            if (self.count_reads)() != silence.reads_before {
                let expects_bytes =
                    self.policy == PingPolicy::Always || self.liveness.has_waiting_request();
                silence = self.begin_silence(expects_bytes);
            } else if silence.since.elapsed() >= PING_WAITING_AFTER
                && let Err(stop) = self.ping(&mut silence.reads_before).await
            {
                return stop;
            }
        }
    }

    fn begin_silence(&self, expects_bytes: bool) -> Silence {
        Silence {
            since: Instant::now(),
            reads_before: (self.count_reads)(),
            expects_bytes,
        }
    }

    /// Returns false if no request came for `PING_IDLE_AFTER`.
    async fn sleep_until_request(&self) -> bool {
        let liveness = &self.liveness;
        if liveness.has_waiting_request() {
            liveness.watchdog_sleeps.set(false);
            return true;
        }

        liveness.watchdog_sleeps.set(true);
        let woken = timeout(PING_IDLE_AFTER, liveness.wake_watchdog.notified()).await;
        if woken.is_ok() {
            liveness.watchdog_sleeps.set(false);
        }

        woken.is_ok()
    }

    /// Sends a ping, and waits for its pong for as long as there is hope.
    async fn ping(&mut self, reads_before: &mut u64) -> Result<(), Stop> {
        let stalled = &self.liveness.stalled;
        let mut pong = pin!(self.pings.ping(Ping::opaque()));

        loop {
            let limit = if stalled.get() {
                CLOSE_AFTER
            } else {
                STALLED_AFTER
            };
            if let Ok(outcome) = timeout(limit, &mut pong).await {
                outcome.map_err(|_| Stop::ConnectionEnded)?;
                break;
            }

            let reads = (self.count_reads)();
            if reads != *reads_before {
                // Any byte is as good as the pong, which may be queued behind a long response.
                *reads_before = reads;
            } else if stalled.get() {
                return Err(Stop::PeerUnresponsive);
            } else {
                stalled.set(true);
                (self.report)(Event::Stalled);
            }
        }

        if stalled.replace(false) {
            (self.report)(Event::Recovered);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests;
