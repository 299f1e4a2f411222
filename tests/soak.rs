//! Minutes of reads, numbered writes and watches while backends are killed, frozen and replaced.
//! Run with `cargo test --profile quick --test it soak -- --ignored --nocapture`.

use std::{
    cell::Cell,
    sync::{Arc, atomic::Ordering::SeqCst},
    time::{Duration, Instant},
};

use futures_util::future::join_all;
use http_body_util::BodyExt;
use tokio::time::{sleep, timeout};

use crate::support::{
    backend::{Backend, Options, State},
    client::full,
    objects::{self, things},
    site::Site,
};

const CALLERS: usize = 8;

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

#[derive(Debug, Default)]
struct Tally {
    reads: Cell<usize>,
    failed_reads: Cell<usize>,
    writes: Cell<usize>,
    failed_writes: Cell<usize>,
    watches: Cell<usize>,
}

async fn load(site: &Site, state: &State, tally: &Tally, seconds: u64) {
    let end = Instant::now() + Duration::from_secs(seconds);
    let count =
        |counter: &Cell<usize>, amount: bool| counter.replace(counter.get() + usize::from(amount));
    let caller = async |index: usize| {
        let client = site.client("alice");
        while Instant::now() < end {
            match index % 3 {
                0 => {
                    count(&tally.reads, true);
                    count(
                        &tally.failed_reads,
                        client.status(&things("a", "/slow?ms=2")).await != 200,
                    );
                }
                1 => {
                    let mark = count(&tally.writes, true).to_string();
                    let acknowledged = client
                        .send(
                            "POST",
                            &things("a", &format!("/slow?ms=2&mark={mark}")),
                            vec![0; 4096],
                        )
                        .await
                        .status
                        == 200;
                    count(&tally.failed_writes, !acknowledged);
                    assert!(
                        !acknowledged || state.marked(&mark) == 1,
                        "write {mark} was acknowledged, and arrived {} times",
                        state.marked(&mark)
                    );
                }
                _ => {
                    let watch = client
                        .open("GET", &things("a", "?watch=true"), full(""))
                        .await
                        .unwrap();
                    count(&tally.watches, true);
                    count(&tally.failed_reads, watch.status() != 200);
                    let _ = timeout(Duration::from_millis(500), watch.into_body().collect()).await;
                }
            }
            sleep(Duration::from_millis(5)).await;
        }
    };
    join_all((0..3 * CALLERS).map(caller)).await;
}

/// One fault at a time, to one of three backends. Returns how many of each kind there were.
async fn chaos(
    site: &Site,
    backends: &mut Vec<Backend>,
    options: impl Fn() -> Options,
    seconds: u64,
) -> [usize; 3] {
    let (end, mut random, mut faults) = (
        Instant::now() + Duration::from_secs(seconds),
        fastrand::Rng::with_seed(setting("SOAK_SEED", 1)),
        [0; 3],
    );
    while Instant::now() < end {
        let (victim, kind) = (backends.swap_remove(random.usize(..3)), random.usize(..3));
        faults[kind] += 1;
        match kind {
            0 => {
                let address = victim.address;
                drop(victim);
                sleep(Duration::from_millis(random.u64(..3000))).await;
                backends.push(site.backend(
                    "a",
                    Options {
                        address,
                        ..options()
                    },
                ));
            }
            1 => {
                victim.freeze();
                sleep(Duration::from_millis(random.u64(..9000))).await;
                victim.thaw();
                backends.push(victim);
            }
            _ => {
                backends.push(site.backend("a", options()));
                site.apply(
                    "a",
                    &objects::api(
                        &site.pki,
                        "a",
                        &backends.iter().map(|it| it.address).collect::<Vec<_>>(),
                    ),
                )
                .await;
                sleep(Duration::from_millis(200)).await;
            }
        }
        sleep(Duration::from_secs(2)).await;
    }
    faults
}

#[tokio::test]
#[ignore = "takes minutes"]
async fn no_write_arrives_twice_and_nothing_leaks() {
    let (site, state) = (Site::alone(&["--workers=2"]).await, Arc::<State>::default());
    let options = || Options {
        state: state.clone(),
        ..Options::default()
    };
    let mut backends = Vec::from(site.register::<3>("a", options).await);
    let (tally, seconds) = (Tally::default(), setting("SOAK_SECONDS", 240));
    // Both levels are read after the same calm load, with the same pools open.
    let level = async || {
        load(&site, &state, &tally, 10).await;
        sleep(Duration::from_secs(6)).await;
        (site.process.resident_kib(), site.process.descriptors())
    };
    let before = level().await;
    let (faults, ()) = tokio::join!(
        chaos(&site, &mut backends, options, seconds),
        load(&site, &state, &tally, seconds)
    );
    let after = level().await;
    println!(
        "kills, freezes, replacements: {faults:?}\n{tally:?}\nKiB and descriptors: {before:?} before, {after:?} after"
    );

    assert!(
        state.marks.lock().values().all(|arrivals| *arrivals == 1),
        "a write arrived twice"
    );
    assert_eq!(
        (tally.failed_reads.get(), state.watches.load(SeqCst)),
        (0, 0)
    );
    assert!(
        tally.failed_writes.get() <= faults[0] * CALLERS,
        "a write failed that was not inside a backend as it died"
    );
    assert!(
        after.1 <= before.1 && after.0 <= before.0 + 2048,
        "something leaked"
    );
}
