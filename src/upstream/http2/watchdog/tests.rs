use std::cell::RefCell;

use tokio::{
    io::{DuplexStream, duplex},
    task::{JoinHandle, spawn_local},
};

use super::*;

/// A watchdog on a connection in memory, whose server is frozen until it is thawed.
struct Fixture {
    liveness: Rc<Liveness>,
    reads: Rc<Cell<u64>>,
    events: Rc<RefCell<Vec<Event>>>,
    watchdog: JoinHandle<Stop>,
    server_end: Option<DuplexStream>,
    start: Instant,
    _sender: h2::client::SendRequest<bytes::Bytes>,
}

impl Fixture {
    async fn new(policy: PingPolicy) -> Self {
        let (client_end, server_end) = duplex(4096);
        let (sender, mut connection) = h2::client::handshake(client_end).await.unwrap();
        let pings = connection.ping_pong().unwrap();
        spawn_local(connection);

        let liveness = Rc::new(Liveness::default());
        let reads = Rc::new(Cell::new(0));
        let events = Rc::new(RefCell::new(Vec::new()));

        let counted = reads.clone();
        let reported = events.clone();
        let watchdog = Watchdog {
            liveness: liveness.clone(),
            pings,
            policy,
            count_reads: move || counted.get(),
            report: move |event| reported.borrow_mut().push(event),
        };

        Self {
            liveness,
            reads,
            events,
            watchdog: spawn_local(watchdog.run()),
            server_end: Some(server_end),
            start: Instant::now(),
            _sender: sender,
        }
    }

    fn thaw(&mut self) {
        let server_end = self.server_end.take().unwrap();

        spawn_local(async move {
            let mut connection = h2::server::handshake(server_end).await.unwrap();
            connection.accept().await;
        });
    }

    async fn events_at(&self, millis: u64) -> Vec<Event> {
        tokio::time::sleep_until(self.start + Duration::from_millis(millis)).await;
        self.events.borrow().clone()
    }
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn a_frozen_server_is_stalled_after_5_s_and_given_up_after_35() {
    let fixture = Fixture::new(PingPolicy::WhileWaiting).await;
    let _waiting = fixture.liveness.expect_response();

    assert_eq!(fixture.events_at(4900).await, []);
    assert_eq!(fixture.events_at(5100).await, [Event::Stalled]);
    assert!(fixture.liveness.is_stalled());

    assert_eq!(fixture.watchdog.await.unwrap(), Stop::PeerUnresponsive);
    assert_eq!(fixture.start.elapsed().as_secs(), 35);
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn an_idle_connection_is_pinged_after_30_s() {
    let fixture = Fixture::new(PingPolicy::WhileWaiting).await;

    assert_eq!(fixture.events_at(32_900).await, []);
    assert_eq!(fixture.events_at(33_100).await, [Event::Stalled]);
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn a_request_wakes_the_watchdog_even_if_it_then_gives_up() {
    let fixture = Fixture::new(PingPolicy::WhileWaiting).await;
    assert_eq!(fixture.events_at(10_000).await, []);

    drop(fixture.liveness.expect_response());

    assert_eq!(fixture.events_at(14_900).await, []);
    assert_eq!(fixture.events_at(15_100).await, [Event::Stalled]);
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn a_late_pong_ends_the_stall() {
    let mut fixture = Fixture::new(PingPolicy::Always).await;
    assert_eq!(fixture.events_at(5100).await, [Event::Stalled]);

    fixture.thaw();

    let events = fixture.events_at(60_000).await;
    assert_eq!(events, [Event::Stalled, Event::Recovered]);
    assert!(!fixture.liveness.is_stalled());
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn other_bytes_are_as_good_as_a_pong() {
    let fixture = Fixture::new(PingPolicy::Always).await;

    // The ping leaves at 2 s, and is never answered.
    for second in 3..60 {
        assert_eq!(fixture.events_at(second * 1000).await, []);
        fixture.reads.set(second);
    }

    assert_eq!(fixture.events_at(66_000).await, [Event::Stalled]);
}
