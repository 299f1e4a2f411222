//! Backends that die, freeze, leave and turn requests away.

use std::sync::{Arc, atomic::Ordering::SeqCst};

use futures_util::future::join_all;
use serde_json::json;

use crate::support::{
    backend::{Options, State, digest},
    client::receive,
    objects::{self, things},
    site::Site,
    until,
};

fn sharing(state: &Arc<State>, http1: bool) -> impl Fn() -> Options {
    move || Options {
        state: state.clone(),
        http1,
        ..Options::default()
    }
}

#[tokio::test]
async fn reads_in_flight_survive_a_death_and_writes_go_round_it() {
    let site = Site::alone(&[]).await;
    for (name, http1) in [("two", false), ("one", true)] {
        let state = Arc::default();
        let [dying, _other, _third] = site.register(name, sharing(&state, http1)).await;
        let path = things(name, "/hold?mark=read");
        let reads = tokio::spawn({
            let client = site.admin.clone();
            async move { join_all((0..60).map(|_| client.status(&path))).await }
        });
        until("the reads to arrive", async || state.marked("read") == 60).await;
        drop(dying);
        until("the reads to end", async || {
            state.events.send("".into()).is_err() && reads.is_finished()
        })
        .await;
        assert_eq!(reads.await.unwrap(), [200; 60]);
        assert!(state.marked("read") > 60);

        // Too large to keep, which does not matter while nothing has been sent.
        let body = vec![7; 400_000];
        for index in 0..20 {
            let seen = site
                .admin
                .send(
                    "POST",
                    &things(name, &format!("?mark={index}")),
                    body.clone(),
                )
                .await
                .json();
            assert_eq!(
                (&seen["sha256"], state.marked(&index.to_string())),
                (&json!(digest(&body)), 1)
            );
        }
    }
}

#[tokio::test]
async fn a_write_that_was_taken_is_not_repeated_and_retries_have_a_budget() {
    let site = Site::alone(&[]).await;
    for (name, http1) in [("two", false), ("one", true)] {
        let state = Arc::default();
        let _backends = site.register::<3>(name, sharing(&state, http1)).await;
        for method in ["POST", "PUT", "PATCH", "DELETE"] {
            let reply = site
                .admin
                .send(method, &things(name, &format!("/crash?mark={method}")), "")
                .await;
            assert_eq!(
                (
                    reply.status,
                    reply.headers.get("retry-after"),
                    state.marked(method)
                ),
                (503, None, 1)
            );
        }
        site.admin
            .upgrade(&things(name, "/crash?mark=upgrade"), "websocket")
            .await;
        site.admin.get(&things(name, "/crash?mark=read")).await;
        assert_eq!((state.marked("upgrade"), state.marked("read")), (1, 3));
        for _ in 0..200 {
            site.admin.get(&things(name, "/crash?mark=storm")).await;
        }
        assert!(
            state.marked("storm") < 600,
            "every read was sent three times"
        );
    }
}

#[tokio::test]
async fn writes_that_cross_a_goaway_arrive_once() {
    let site = Site::alone(&["--workers=1"]).await;
    let [backend] = site.register("a", Options::default).await;
    let write = async |index: usize| {
        let path = things(
            "a",
            &format!(
                "/{}?mark={index}",
                if index.is_multiple_of(20) {
                    "go-away"
                } else {
                    "x"
                }
            ),
        );
        assert_eq!(
            site.admin
                .send("POST", &path, "x".repeat(5000))
                .await
                .json()["sha256"],
            digest(&[b'x'; 5000])
        );
        assert_eq!(backend.state.marked(&index.to_string()), 1);
    };
    join_all((0..10).map(async |lane| {
        for index in lane * 53..(lane + 1) * 53 {
            write(index).await;
        }
    }))
    .await;
}

async fn reads_leave_a_frozen_endpoint(http1: bool) {
    let site = Site::alone(&["--workers=1"]).await;
    let [frozen] = site
        .register("a", || Options {
            http1,
            ..Options::default()
        })
        .await;
    let mut watch = site.admin.stream(&things("a", "?watch=true")).await;
    let other = site.backend(
        "a",
        Options {
            http1,
            ..Options::default()
        },
    );
    site.apply(
        "a",
        &objects::api(&site.pki, "a", &[frozen.address, other.address]),
    )
    .await;
    frozen.freeze();
    let path = things("a", "");
    for reply in join_all((0..30).map(|_| site.admin.get(&path))).await {
        assert_eq!(reply.json()["backend"], json!(other.address));
    }
    assert_eq!(
        site.admin.send("POST", &path, "{}").await.json()["backend"],
        json!(other.address)
    );

    frozen.thaw();
    frozen.state.emit("still here");
    receive(&mut watch, "still here").await;
    until("its return", async || {
        site.admin.get(&path).await.json()["backend"] == json!(frozen.address)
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
    backend.freeze();
    let thaw = async {
        site.process.logs("does not answer pings").await;
        backend.thaw();
    };
    let path = things("a", "?mark=patient");
    let (reply, ()) = tokio::join!(site.admin.send("POST", &path, "{}"), thaw);
    assert_eq!((reply.status, backend.state.marked("patient")), (200, 1));
}

#[tokio::test]
async fn an_endpoint_that_left_is_drained() {
    let site = Site::alone(&[]).await;
    let [old] = site.register("a", Options::default).await;
    let mut watch = site.admin.stream(&things("a", "?watch=true")).await;
    let _new = site.register::<1>("a", Options::default).await;
    until("idle connections to close", async || {
        old.state.connections.load(SeqCst) == 1
    })
    .await;
    old.state.emit("still here");
    receive(&mut watch, "still here").await;
    drop(watch);
    until("the last one to close", async || {
        old.state.connections.load(SeqCst) == 0
    })
    .await;
}

#[tokio::test]
async fn the_other_family_is_the_last_resort() {
    let site = Site::alone(&[]).await;
    let backend = site.backend("a", Options::default());
    let mut api = objects::api(
        &site.pki,
        "a",
        &[backend.address, "[::1]:1".parse().unwrap()],
    );
    (api[1]["spec"]["ipFamilies"], api[3]["addressType"]) =
        (json!(["IPv6", "IPv4"]), json!("IPv6"));
    site.apply("a", &api).await;
    assert_eq!(
        site.admin.send("POST", &things("a", ""), "{}").await.status,
        200
    );
}
