//! Each limit, set low.

use std::sync::Arc;

use http_body_util::BodyExt;
use serde_json::json;
use tokio::{io::AsyncWriteExt, net::TcpStream};

use crate::support::{
    assert_has,
    backend::Options,
    client::{read_rest, read_until, receive},
    objects::{self, things},
    pki::Pki,
    process::{PORTICO, Process},
    site::{SERVE, Site},
    until,
};

#[tokio::test]
async fn heads_that_are_too_large() {
    let site = Site::alone(&["--max-header-bytes=8192", "--max-uri-bytes=200"]).await;
    let _backend = site.register::<1>("a", Options::default).await;
    for client in [site.admin.clone(), site.admin.http1(true)] {
        for (size, status) in [(5000, 200), (7700, 431), (9000, 431)] {
            assert_eq!(
                client
                    .header("x-filler", &"x".repeat(size))
                    .status(&things("a", ""))
                    .await,
                status,
                "{size}"
            );
        }
        client
            .get(&things("a", &format!("?{}", "x".repeat(200))))
            .await
            .message(414);
    }
}

#[tokio::test]
async fn slow_and_idle_connections_close_but_a_quiet_watch_does_not() {
    let site = Site::alone(&[
        "--tls-handshake-timeout=1s",
        "--header-timeout=1s",
        "--idle-timeout=2s",
    ])
    .await;
    let [backend] = site.register("a", Options::default).await;
    let mut watch = site
        .client("alice")
        .stream(&things("a", "?watch=true"))
        .await;
    let after = async |protocol, sent: &str| {
        let mut socket = site.admin.connect(protocol).await.unwrap();
        socket.write_all(sent.as_bytes()).await.unwrap();
        read_rest(&mut socket).await
    };
    let no_handshake =
        async { read_rest(&mut TcpStream::connect(("127.0.0.1", site.port)).await.unwrap()).await };
    let (_, _, half, idle) = tokio::join!(
        no_handshake,
        after("h2", ""),
        after("http/1.1", "GET / HT"),
        after("http/1.1", "GET /livez HTTP/1.1\r\nhost: a\r\n\r\n")
    );
    assert!(half.is_empty() && idle.ends_with("ok"), "{half:?} {idle:?}");
    backend.state.emit("still here");
    receive(&mut watch, "still here").await;
}

#[tokio::test]
async fn a_second_head_gets_the_header_timeout_too() {
    let site = Site::alone(&["--header-timeout=1s", "--idle-timeout=1h"]).await;
    let mut socket = site.admin.connect("http/1.1").await.unwrap();
    socket
        .write_all(b"GET /livez HTTP/1.1\r\nhost: a\r\n\r\n")
        .await
        .unwrap();
    read_until(&mut socket, "\r\n\r\nok").await;
    socket.write_all(b"GET /li").await.unwrap();
    assert_eq!(read_rest(&mut socket).await, "");
}

#[tokio::test]
async fn requests_and_watches_are_counted_apart_for_each_api_service() {
    let site = Site::alone(&["--max-watches-per-apiservice=1"]).await;
    let (backend, _other) = (
        site.backend("a", Options::default()),
        site.register::<1>("b", Options::default).await,
    );
    let mut api = objects::api(&site.pki, "a", &[backend.address]);
    api[0]["metadata"]["annotations"] = json!({"portico/max-requests": "1"});
    site.apply("a", &api).await;
    let (watch_path, held_path) = (things("a", "?watch=true"), things("a", "/hold?mark=held"));
    let watch = site.admin.stream(&watch_path).await;
    assert_has(&site.admin.get(&watch_path).await.message(429), "watches");
    let while_held = async {
        until("the held request", async || {
            backend.state.marked("held") == 1
        })
        .await;
        let refused = site.admin.get(&things("a", "")).await;
        assert_eq!(
            (
                refused.status,
                refused.headers["retry-after"].to_str().unwrap()
            ),
            (429, "1")
        );
        assert_eq!(site.admin.status(&things("b", "")).await, 200);
        backend.state.emit("");
    };
    assert_eq!(
        tokio::join!(site.admin.status(&held_path), while_held).0,
        200
    );
    drop(watch);
    site.admin.wait_for(&things("a", "/x/log"), 200).await;
}

#[tokio::test]
async fn a_late_head_is_504_but_a_started_stream_goes_on() {
    let site = Site::alone(&[]).await;
    let [backend] = site.register("a", Options::default).await;
    assert_has(
        &site
            .admin
            .get(&things("a", "/hold?timeout=100ms"))
            .await
            .message(504),
        "v1.a.example.com",
    );
    let mut api = objects::api(&site.pki, "a", &[backend.address]);
    api[0]["metadata"]["annotations"] = json!({"portico/response-timeout": "1s"});
    site.apply("a", &api).await;
    let started = site.admin.stream(&things("a", "/big?mib=32")).await;
    assert_eq!(
        site.admin
            .get(&things("a", "/hold?timeout=1h"))
            .await
            .json()["reason"],
        "Timeout"
    );
    assert_eq!(started.collect().await.unwrap().to_bytes().len(), 32 << 20);
}

#[tokio::test]
async fn too_many_cancellations_close_only_that_connection() {
    let site = Site::alone(&["--max-reset-streams=5", "--workers=1"]).await;
    let [backend] = site.register("a", Options::default).await;
    let (canceller, watch_path, held_path) = (
        site.client("alice"),
        things("a", "?watch=true"),
        things("a", "/hold?mark=held"),
    );
    let (own, mut other) = (
        canceller.stream(&watch_path).await,
        site.admin.stream(&watch_path).await,
    );
    for count in 1..=6 {
        tokio::select! {
            _ = canceller.get(&held_path) => panic!("it was answered"),
            () = until("the request", async || backend.state.marked("held") == count) => {}
        }
    }
    assert!(own.collect().await.is_err());
    backend.state.emit("still here");
    receive(&mut other, "still here").await;
}

#[tokio::test]
async fn connections_beyond_the_limit_wait_their_turn() {
    let site = Site::alone(&["--max-connections=2"]).await;
    let second = site.admin.connect("http/1.1").await.unwrap();
    let third = site.client("alice");
    let release = async {
        site.process.logs("at --max-connections").await;
        assert_has(
            &site.admin.get("/portico/metrics").await.text(),
            "portico_connections 2\n",
        );
        drop(second);
    };
    assert_eq!(tokio::join!(third.status("/livez"), release).0, 200);
}

#[tokio::test]
async fn running_out_of_descriptors_passes() {
    let pki = Arc::new(Pki::new());
    pki.write("manifests/none.yaml", "");
    let process = Process::start(
        &pki,
        "sh",
        &[
            &[
                "-c",
                "ulimit -n 64 && exec \"$0\" \"$@\" --workers=1",
                PORTICO,
            ],
            &SERVE[..],
        ]
        .concat(),
    );
    let site = Site::of(pki, process).await;
    let crowd = futures_util::future::join_all(
        (0..100).map(|_| TcpStream::connect(("127.0.0.1", site.port))),
    )
    .await;
    site.process.logs("cannot accept connections").await;
    drop(crowd);
    site.admin.wait_for("/livez", 200).await;
}

#[tokio::test]
async fn a_refusal_reaches_a_caller_who_is_still_sending() {
    let site = Site::alone(&[]).await;
    let filler = "x".repeat(6 << 20);
    for (head, status) in [
        ("content-length: 99999999\r\n\r\n", "403"),
        ("x-filler: ", "431"),
    ] {
        let mut socket = site.anonymous().connect("http/1.1").await.unwrap();
        socket
            .write_all(format!("POST /apis HTTP/1.1\r\nhost: a\r\n{head}{filler}").as_bytes())
            .await
            .unwrap();
        assert_has(&read_rest(&mut socket).await, &format!("HTTP/1.1 {status}"));
    }
}
