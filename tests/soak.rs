//! Minutes of reads, numbered writes and watches while backends are killed, frozen and replaced.
//! Run with `cargo test --profile quick --test it soak -- --ignored --nocapture`.

use std::{
    cell::Cell,
    sync::{Arc, atomic::Ordering::SeqCst},
    time::{Duration, Instant},
};

use fastrand::Rng;
use futures_util::future::join_all;
use http_body_util::BodyExt;
use tokio::time::{sleep, timeout};

use crate::support::{
    backend::{Backend, Options, State},
    client::{Client, full},
    objects::{self, things},
    site::Site,
    until,
};

/// There are this many readers, this many writers and this many watchers.
const CALLERS: usize = 8;
const REQUEST_INTERVAL: Duration = Duration::from_millis(5);
const WATCH_TIME: Duration = Duration::from_millis(500);

const FAULT_INTERVAL: Duration = Duration::from_secs(2);
const MAX_DOWN_MILLIS: u64 = 3000;
const MAX_FROZEN_MILLIS: u64 = 9000;
/// A replaced backend lives on for this, and for the interval to the next fault.
const TERMINATION_GRACE: Duration = Duration::from_millis(200);

const CALM_TIME: Duration = Duration::from_secs(10);
/// An unused connection closes after 4 s, at a sweep that comes every 2 s.
const SETTLE_TIME: Duration = Duration::from_secs(6);
const MAX_GROWTH_KIB: u32 = 2048;

fn setting(name: &str, default: u64) -> u64 {
    match std::env::var(name) {
        Ok(value) => value.parse().unwrap(),
        Err(_) => default,
    }
}

#[derive(Debug, Default)]
struct Tally {
    reads: Cell<usize>,
    failed_reads: Cell<usize>,
    writes: Cell<usize>,
    failed_writes: Cell<usize>,
    watches: Cell<usize>,
}

#[derive(Debug, Default)]
struct Faults {
    kills: usize,
    freezes: usize,
    replacements: usize,
}

#[derive(Debug)]
struct Usage {
    kib: u32,
    descriptors: usize,
}

fn increment(counter: &Cell<usize>) {
    counter.set(counter.get() + 1);
}

struct Soak {
    site: Site,
    /// Shared by all backends.
    state: Arc<State>,
    tally: Tally,
}

impl Soak {
    fn options(&self) -> Options {
        Options {
            state: self.state.clone(),
            ..Options::default()
        }
    }

    async fn load(&self, duration: Duration) {
        let end = Instant::now() + duration;

        tokio::join!(
            self.callers(end, Self::read),
            self.callers(end, Self::write),
            self.callers(end, Self::watch),
        );
    }

    async fn callers(&self, end: Instant, request: impl AsyncFn(&Self, &Client)) {
        join_all((0..CALLERS).map(async |_| {
            let client = self.site.client("alice");

            while Instant::now() < end {
                request(self, &client).await;
                sleep(REQUEST_INTERVAL).await;
            }
        }))
        .await;
    }

    async fn read(&self, client: &Client) {
        increment(&self.tally.reads);

        if client.status(&things("a", "/slow?ms=2")).await != 200 {
            increment(&self.tally.failed_reads);
        }
    }

    async fn write(&self, client: &Client) {
        let mark = self.tally.writes.get().to_string();
        increment(&self.tally.writes);

        let path = things("a", &format!("/slow?ms=2&mark={mark}"));
        let reply = client.send("POST", &path, vec![0; 4096]).await;

        if reply.status == 200 {
            assert_eq!(self.state.marked(&mark), 1, "arrivals of write {mark}");
        } else {
            increment(&self.tally.failed_writes);
        }
    }

    async fn watch(&self, client: &Client) {
        increment(&self.tally.watches);

        let path = things("a", "?watch=true");
        let response = client.open("GET", &path, full("")).await.unwrap();
        if response.status() != 200 {
            increment(&self.tally.failed_reads);
        }

        let _ = timeout(WATCH_TIME, response.into_body().collect()).await;
    }

    /// One fault at a time, each to one of the backends.
    async fn chaos(&self, backends: &mut Vec<Backend>, duration: Duration) -> Faults {
        let end = Instant::now() + duration;
        let mut random = Rng::with_seed(setting("SOAK_SEED", 1));
        let mut faults = Faults::default();

        while Instant::now() < end {
            let victim = backends.swap_remove(random.usize(..backends.len()));

            match random.usize(..3) {
                0 => {
                    faults.kills += 1;
                    let down_time = Duration::from_millis(random.u64(..MAX_DOWN_MILLIS));
                    backends.push(self.restart(victim, down_time).await);
                }
                1 => {
                    faults.freezes += 1;
                    victim.freeze();
                    sleep(Duration::from_millis(random.u64(..MAX_FROZEN_MILLIS))).await;
                    victim.thaw();
                    backends.push(victim);
                }
                _ => {
                    faults.replacements += 1;
                    backends.push(self.site.backend("a", self.options()));
                    self.route_to(backends).await;
                    sleep(TERMINATION_GRACE).await;
                }
            }

            sleep(FAULT_INTERVAL).await;
        }

        faults
    }

    async fn restart(&self, backend: Backend, down_time: Duration) -> Backend {
        let options = Options {
            address: backend.address,
            ..self.options()
        };

        drop(backend);
        sleep(down_time).await;
        self.site.backend("a", options)
    }

    async fn route_to(&self, backends: &[Backend]) {
        let addresses: Vec<_> = backends.iter().map(|backend| backend.address).collect();
        let api = objects::api(&self.site.pki, "a", &addresses);
        self.site.apply("a", &api).await;
    }

    /// Always read after the same calm load, so that the same pools are open.
    async fn usage_at_rest(&self) -> Usage {
        self.load(CALM_TIME).await;
        sleep(SETTLE_TIME).await;

        Usage {
            kib: self.site.process.resident_kib(),
            descriptors: self.site.process.descriptors(),
        }
    }
}

#[tokio::test]
#[ignore = "takes minutes"]
async fn no_write_arrives_twice_and_nothing_leaks() {
    let duration = Duration::from_secs(setting("SOAK_SECONDS", 240));
    let soak = Soak {
        site: Site::alone(&["--workers=2"]).await,
        state: Arc::default(),
        tally: Tally::default(),
    };
    let Soak { site, state, tally } = &soak;
    let mut backends = Vec::from(site.register::<3>("a", || soak.options()).await);

    let before = soak.usage_at_rest().await;
    let (faults, ()) = tokio::join!(soak.chaos(&mut backends, duration), soak.load(duration));
    let after = soak.usage_at_rest().await;
    println!("{faults:?}\n{tally:?}\nbefore: {before:?}\nafter: {after:?}");

    let none_twice = state.marks.lock().values().all(|&arrivals| arrivals == 1);
    assert!(none_twice, "a write arrived twice");
    assert_eq!(tally.failed_reads.get(), 0);
    assert!(
        tally.failed_writes.get() <= faults.kills * CALLERS,
        "a write failed that was not inside a backend as it died"
    );

    assert!(after.kib <= before.kib + MAX_GROWTH_KIB, "memory leaked");
    until("watches to end", async || state.watches.load(SeqCst) == 0).await;
    until("descriptors to be closed", async || {
        site.process.descriptors() <= before.descriptors
    })
    .await;
}
