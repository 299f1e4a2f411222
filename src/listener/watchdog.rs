//! Ends a connection that is idle, slow with a request head, or being drained.
//!
//! hyper's own header timeout would also cut idle connections short, and HTTP/2 has none.

use std::time::Duration;

use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::activity::{Activity, Ending, Phase};

/// So a timeout may run over by an eighth.
const CHECKS_PER_TIMEOUT: u32 = 8;

/// A connection accepted just before draining has its request on the way, and HTTP/1.1 has no
/// GOAWAY to say that it was not read.
const FIRST_REQUEST_GRACE: Duration = Duration::from_millis(500);

pub(super) struct Watchdog<'a> {
    pub activity: &'a Activity,
    pub header_timeout: Duration,
    pub idle_timeout: Duration,
    pub draining: &'a CancellationToken,
    pub is_http2: bool,
}

impl Watchdog<'_> {
    pub(super) async fn run(self) {
        let interval = self.header_timeout.min(self.idle_timeout) / CHECKS_PER_TIMEOUT;
        let mut head_began = Instant::now();
        let mut is_draining = false;

        while !self.activity.must_close() {
            tokio::select! {
                () = sleep(interval) => {}
                () = self.draining.cancelled(), if !is_draining => {
                    is_draining = true;
                    self.drain().await;
                }
            }

            if let Some(ending) = self.check(&mut head_began) {
                self.activity.end(ending);
            }
        }
    }

    async fn drain(&self) {
        if !self.is_http2 && matches!(self.activity.phase(), Phase::New) {
            sleep(FIRST_REQUEST_GRACE).await;
        }

        self.activity.end(Ending::Graceful);
    }

    /// `head_began` is when the connection opened, or the latest request head was first noticed.
    fn check(&self, head_began: &mut Instant) -> Option<Ending> {
        match self.activity.phase() {
            Phase::Busy => return None,
            Phase::New => {}
            Phase::Idle { since, has_read } => {
                // A caller who ignores the graceful end gets the time for one more head.
                if since.elapsed() >= self.idle_timeout + self.header_timeout {
                    return Some(Ending::Abrupt);
                }
                if since.elapsed() >= self.idle_timeout {
                    return Some(Ending::Graceful);
                }

                // Over HTTP/2, the bytes may be pings.
                if self.is_http2 || !has_read {
                    return None;
                }
                if *head_began <= since {
                    *head_began = Instant::now();
                }
            }
        }

        (head_began.elapsed() >= self.header_timeout).then_some(Ending::Abrupt)
    }
}

#[cfg(test)]
mod tests {
    use std::{pin::pin, task::Waker};

    use tokio::time::timeout;

    use super::*;
    use crate::net::read_ahead::Reads;

    const HEADER_TIMEOUT: Duration = Duration::from_secs(8);
    const IDLE_TIMEOUT: Duration = Duration::from_secs(90);
    const MOMENT: Duration = Duration::from_millis(100);

    struct Fixture {
        reads: Reads,
        activity: Activity,
        draining: CancellationToken,
    }

    impl Fixture {
        fn new() -> Self {
            let reads = Reads::default();

            Self {
                activity: Activity::new(reads.clone(), Waker::noop().clone()),
                reads,
                draining: CancellationToken::new(),
            }
        }

        fn after_one_request() -> Self {
            let fixture = Self::new();
            fixture.activity.request_opened();
            fixture.activity.request_closed();

            fixture
        }

        fn watchdog(&self, is_http2: bool) -> Watchdog<'_> {
            Watchdog {
                activity: &self.activity,
                header_timeout: HEADER_TIMEOUT,
                idle_timeout: IDLE_TIMEOUT,
                draining: &self.draining,
                is_http2,
            }
        }

        /// How long the connection lasts if the caller ignores a graceful end.
        async fn lifetime(&self, is_http2: bool) -> Duration {
            let began = Instant::now();
            self.watchdog(is_http2).run().await;

            began.elapsed()
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_connection_without_a_request_is_closed_at_the_header_timeout() {
        for is_http2 in [false, true] {
            assert_eq!(Fixture::new().lifetime(is_http2).await, HEADER_TIMEOUT);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn an_idle_connection_is_asked_to_end_and_later_closed() {
        let fixture = Fixture::after_one_request();
        let mut watchdog = pin!(fixture.watchdog(false).run());

        let _ = timeout(IDLE_TIMEOUT.saturating_sub(MOMENT), &mut watchdog).await;
        assert!(!fixture.activity.take_graceful_ending());

        let _ = timeout(2 * MOMENT, &mut watchdog).await;
        assert!(fixture.activity.take_graceful_ending());

        timeout(HEADER_TIMEOUT, watchdog).await.unwrap();
        assert!(fixture.activity.must_close());
    }

    #[tokio::test(start_paused = true)]
    async fn bytes_between_requests_start_the_header_timeout_over_http1_only() {
        let fixture = Fixture::after_one_request();
        fixture.reads.increment();
        let noticed_after = HEADER_TIMEOUT / CHECKS_PER_TIMEOUT;
        assert_eq!(
            fixture.lifetime(false).await,
            noticed_after + HEADER_TIMEOUT
        );

        let fixture = Fixture::after_one_request();
        fixture.reads.increment();
        assert_eq!(fixture.lifetime(true).await, IDLE_TIMEOUT + HEADER_TIMEOUT);
    }

    #[tokio::test(start_paused = true)]
    async fn an_open_request_keeps_its_connection() {
        let fixture = Fixture::new();
        fixture.activity.request_opened();

        let watched = timeout(100 * IDLE_TIMEOUT, fixture.watchdog(true).run()).await;

        assert!(watched.is_err());
        assert!(!fixture.activity.take_graceful_ending());
    }

    #[tokio::test(start_paused = true)]
    async fn draining_gives_a_new_http1_connection_time_for_its_request() {
        let fixture = Fixture::new();
        let mut watchdog = pin!(fixture.watchdog(false).run());
        fixture.draining.cancel();

        let _ = timeout(MOMENT, &mut watchdog).await;
        assert!(!fixture.activity.take_graceful_ending());

        let _ = timeout(FIRST_REQUEST_GRACE, &mut watchdog).await;
        assert!(fixture.activity.take_graceful_ending());
    }
}
