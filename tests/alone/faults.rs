//! Backends that die, freeze, leave and turn requests away.

use std::{
    io,
    sync::{Arc, atomic::Ordering::SeqCst},
    time::Duration,
};

use futures_util::future::join_all;
use serde_json::json;

use crate::support::{
    backend::{Options, PROTOCOLS, State, digest},
    objects::{self, Api, things},
    retry_if_slower_than,
    site::Site,
    until,
};

const MAX_ATTEMPTS: usize = 3;

/// For backends that count into one `State`.
fn sharing(state: &Arc<State>, http1: bool) -> impl Fn() -> Options {
    move || Options {
        state: state.clone(),
        ..Options::with_http1(http1)
    }
}

#[tokio::test]
async fn reads_in_flight_survive_a_death_and_writes_go_round_it() {
    const READS: usize = 60;

    let site = Site::alone(&[]).await;

    for (name, http1) in PROTOCOLS {
        let state = Arc::default();
        let [dying, _second, _third] = site.register(name, sharing(&state, http1)).await;

        let client = site.admin.clone();
        let path = things(name, "/hold?mark=read");
        let reads =
            tokio::spawn(async move { join_all((0..READS).map(|_| client.status(&path))).await });
        state.wait_for_mark("read", READS).await;

        drop(dying);
        until("the reads to end", async || {
            // Releases the reads that are held by now.
            let none_is_held = state.events.send("".into()).is_err();
            none_is_held && reads.is_finished()
        })
        .await;

        assert_eq!(reads.await.unwrap(), [200; READS]);
        assert!(state.marked("read") > READS, "no read was repeated");

        assert_large_writes_arrive_once(&site, name, &state).await;
    }
}

async fn assert_large_writes_arrive_once(site: &Site, name: &str, state: &State) {
    // Too large to keep, which does not matter while nothing has been sent.
    let body = vec![7; 400_000];

    for index in 0..20 {
        let path = things(name, &format!("?mark={index}"));
        let seen = site.admin.send("POST", &path, body.clone()).await.json();

        assert_eq!(seen["sha256"], digest(&body));
        assert_eq!(state.marked(&index.to_string()), 1);
    }
}

#[tokio::test]
async fn of_the_requests_that_a_backend_took_only_reads_are_repeated() {
    let site = Site::alone(&[]).await;

    for (name, http1) in PROTOCOLS {
        let state = Arc::default();
        let _backends = site.register::<3>(name, sharing(&state, http1)).await;
        let crash = |mark| things(name, &format!("/crash?mark={mark}"));

        for method in ["POST", "PUT", "PATCH", "DELETE"] {
            let reply = site.admin.send(method, &crash(method), "").await;

            assert_eq!(reply.status, 503, "{method}");
            assert_eq!(reply.headers.get("retry-after"), None, "{method}");
            assert_eq!(state.marked(method), 1, "{method}");
        }

        site.admin.upgrade(&crash("upgrade"), "websocket").await;
        site.admin.get(&crash("read")).await;

        assert_eq!(state.marked("upgrade"), 1);
        assert_eq!(state.marked("read"), MAX_ATTEMPTS);
    }
}

async fn retries_have_a_budget(http1: bool) {
    const READS: usize = 200;
    /// 200 reads want 400 retries. They earn 100 and the reserve is 100, so at 10 a second the
    /// budget cannot pay for all of them in less than this.
    const REFILL_TIME: Duration = Duration::from_secs(20);

    let site = Site::alone(&[]).await;
    let state = Arc::default();
    let _backends = site.register::<3>("a", sharing(&state, http1)).await;
    let path = things("a", "/crash?mark=storm");

    retry_if_slower_than(REFILL_TIME, async || {
        state.marks.lock().clear();

        for sent in 1..=READS {
            site.admin.get(&path).await;

            let was_denied_a_retry = state.marked("storm") < sent * MAX_ATTEMPTS;
            if was_denied_a_retry {
                return Ok(());
            }
        }

        Err(io::Error::other("every read was sent three times"))
    })
    .await;
}

#[tokio::test]
async fn retries_over_http2_have_a_budget() {
    retries_have_a_budget(false).await;
}

#[tokio::test]
async fn retries_over_http1_have_a_budget() {
    retries_have_a_budget(true).await;
}

#[tokio::test]
async fn writes_that_cross_a_goaway_arrive_once() {
    const WRITERS: usize = 10;
    const WRITES_EACH: usize = 53;
    const GOAWAY_EVERY: usize = 20;
    const BODY: &[u8] = &[b'x'; 5000];

    let site = Site::alone(&["--workers=1"]).await;
    let [backend] = site.register("a", Options::default).await;

    let write = async |index: usize| {
        let sends_goaway = index.is_multiple_of(GOAWAY_EVERY);
        let thing = if sends_goaway { "go-away" } else { "x" };
        let path = things("a", &format!("/{thing}?mark={index}"));

        let seen = site.admin.send("POST", &path, BODY).await.json();
        assert_eq!(seen["sha256"], digest(BODY));
        assert_eq!(backend.state.marked(&index.to_string()), 1);
    };

    join_all((0..WRITERS).map(async |writer| {
        for index in 0..WRITES_EACH {
            write(writer * WRITES_EACH + index).await;
        }
    }))
    .await;
}

async fn reads_leave_a_frozen_endpoint(http1: bool) {
    let site = Site::alone(&["--workers=1"]).await;
    let path = things("a", "");

    // The watch opens while there is only one endpoint, so it is on the one that freezes.
    let [frozen] = site.register("a", || Options::with_http1(http1)).await;
    let mut watch = site.admin.stream(&things("a", "?watch=true")).await;

    let other = site.backend("a", Options::with_http1(http1));
    let api = objects::api(&site.pki, "a", &[frozen.address, other.address]);
    site.apply("a", &api).await;

    frozen.freeze();
    for seen in join_all((0..30).map(|_| site.admin.json(&path))).await {
        assert_eq!(seen["backend"], json!(other.address));
    }

    let written = site.admin.send("POST", &path, "{}").await.json();
    assert_eq!(written["backend"], json!(other.address));

    frozen.thaw();
    frozen.assert_feeds(&mut watch).await;
    until("its return", async || {
        site.answering_backend("a").await == json!(frozen.address)
    })
    .await;
}

#[tokio::test]
async fn reads_leave_a_frozen_http2_endpoint() {
    reads_leave_a_frozen_endpoint(false).await;
}

#[tokio::test]
async fn reads_leave_a_frozen_http1_endpoint() {
    reads_leave_a_frozen_endpoint(true).await;
}

#[tokio::test]
async fn a_lone_frozen_endpoint_keeps_its_write() {
    let site = Site::alone(&["--workers=1"]).await;
    let [backend] = site.register("a", Options::default).await;
    let path = things("a", "?mark=write");

    backend.freeze();
    let thaw_once_noticed = async {
        site.process.logs("does not answer pings").await;
        backend.thaw();
    };
    let (reply, ()) = tokio::join!(site.admin.send("POST", &path, "{}"), thaw_once_noticed);

    assert_eq!(reply.status, 200);
    assert_eq!(backend.state.marked("write"), 1);
}

#[tokio::test]
async fn an_endpoint_that_left_is_drained() {
    let site = Site::alone(&[]).await;
    let [old] = site.register("a", Options::default).await;
    let mut watch = site.admin.stream(&things("a", "?watch=true")).await;
    let connections = || old.state.connections.load(SeqCst);

    let [_new] = site.register("a", Options::default).await;
    until("idle connections to close", async || connections() == 1).await;
    old.assert_feeds(&mut watch).await;

    drop(watch);
    until("the last one to close", async || connections() == 0).await;
}

#[tokio::test]
async fn the_other_family_is_the_last_resort() {
    let site = Site::alone(&[]).await;
    let backend = site.backend("a", Options::default());
    let dead = "[::1]:1".parse().unwrap();

    let mut api = Api::new(&site.pki, "a", &[backend.address, dead]);
    api.service["spec"]["ipFamilies"] = json!(["IPv6", "IPv4"]);
    api.slices[1]["addressType"] = "IPv6".into();
    site.apply("a", &api.objects()).await;

    let reply = site.admin.send("POST", &things("a", ""), "{}").await;
    assert_eq!(reply.status, 200);
}
