//! What crosses the proxy, in both directions.

use std::{collections::HashSet, io, sync::atomic::Ordering::SeqCst};

use bytes::Bytes;
use futures_util::StreamExt;
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use serde_json::{Value, json};
use tokio::{io::AsyncWriteExt, sync::mpsc};

use crate::support::{
    assert_has,
    backend::{Options, digest, reply, with_headers},
    client::{Body, read_rest, read_until, receive},
    objects::{self, things},
    site::Site,
    until,
};

fn upload() -> (mpsc::Sender<io::Result<Bytes>>, Body) {
    let (sender, mut chunks) = mpsc::channel(1);
    (
        sender,
        StreamBody::new(
            futures_util::stream::poll_fn(move |cx| chunks.poll_recv(cx))
                .map(|it: io::Result<_>| it.map(Frame::data)),
        )
        .boxed_unsync(),
    )
}

#[tokio::test]
async fn bodies_stream_and_end_honestly_over_both_protocols() {
    let site = Site::alone(&[]).await;
    for (name, http1) in [("two", false), ("one", true)] {
        let [backend] = site
            .register(name, || Options {
                http1,
                ..Options::default()
            })
            .await;
        for client in [site.admin.clone(), site.admin.http1(true)] {
            let body: Vec<u8> = std::iter::repeat_with(|| fastrand::u8(..))
                .take(3 << 20)
                .collect();
            let seen = client
                .send("PUT", &things(name, "/a"), body.clone())
                .await
                .json();
            assert_eq!(
                (&seen["sha256"], &seen["http"]),
                (
                    &json!(digest(&body)),
                    &json!(if http1 { "HTTP/1.1" } else { "HTTP/2.0" })
                )
            );
            assert_eq!(
                client.get(&things(name, "/big?mib=8")).await.body.len(),
                8 << 20
            );

            let (sender, body) = upload();
            let mut echo = client
                .open("POST", &things(name, "/mirror"), body)
                .await
                .unwrap()
                .into_body();
            for word in ["ping", "pong"] {
                sender.send(Ok(word.into())).await.unwrap();
                receive(&mut echo, word).await;
            }

            let mut watch = client.stream(&things(name, "?watch=true")).await;
            backend.state.emit("ADDED\n");
            receive(&mut watch, "ADDED").await;
            drop(watch);
            until("the watch to be cancelled", async || {
                backend.state.watches.load(SeqCst) == 0
            })
            .await;

            let mut cut = client.stream(&things(name, "/cut")).await;
            receive(&mut cut, "{").await;
            backend.state.emit("");
            assert!(
                cut.collect().await.is_err(),
                "a cut response looked complete"
            );
        }
    }
}

#[tokio::test]
async fn an_upload_that_breaks_off_does_not_look_complete() {
    let site = Site::alone(&[]).await;
    for (name, http1) in [("two", false), ("one", true)] {
        let [backend] = site
            .register(name, || Options {
                http1,
                ..Options::default()
            })
            .await;
        for (earlier, client) in [site.admin.clone(), site.admin.http1(true)]
            .into_iter()
            .enumerate()
        {
            let ((sender, body), path) = (upload(), things(name, "?mark=half"));
            let break_off = async move {
                // More than every buffer on the way holds, so the backend has the request by then.
                for _ in 0..64 {
                    sender.send(Ok(vec![0; 1 << 20].into())).await.unwrap();
                }
                sender.send(Err(io::Error::other("gone"))).await.unwrap();
            };
            let _ = tokio::join!(client.open("POST", &path, body), break_off);
            until("the backend to see the break", async || {
                backend.state.broken_uploads.load(SeqCst) > earlier
            })
            .await;
        }
        assert_eq!(backend.state.marked("half"), 0);
    }
}

#[tokio::test]
async fn headers_path_and_query() {
    let site = Site::alone(&[]).await;
    let odd = [
        ("warning", "one"),
        ("warning", "two"),
        ("access-control-allow-origin", "*"),
        ("connection", "x-hop"),
        ("x-hop", "1"),
    ];
    let teapot = move || Options {
        http1: true,
        ..Options::answering(move |head, _| {
            head.uri
                .path()
                .ends_with("teapot")
                .then(|| with_headers(reply(418, &"tea"), &odd))
        })
    };
    let [backend] = site.register("a", teapot).await;

    let path = things("a", "/x/proxy/a%2Fb%7Cc/?z=1&c=%zz&c=2;d");
    let client = site
        .admin
        .http1(true)
        .header("x-forwarded-for", "203.0.113.9")
        .header("x-forwarded-host", "forged");
    let response = client
        .header("connection", "x-hop")
        .header("x-hop", "1")
        .header("te", "trailers")
        .header("traceparent", "kept")
        .get(&path)
        .await;
    let (seen, address) = (response.json(), backend.address.to_string());
    assert_eq!(
        (&seen["url"], &seen["serverName"], &seen["peer"]),
        (&json!(path), &json!("a.apis.svc"), &json!("CN=proxy"))
    );
    let audit_id = response.headers["audit-id"].to_str().unwrap();
    for (name, value) in [
        ("x-forwarded-for", "203.0.113.9, 127.0.0.1"),
        ("x-forwarded-host", &address),
        ("host", &address),
        ("x-forwarded-proto", "https"),
        ("audit-id", audit_id),
        ("te", "trailers"),
        ("traceparent", "kept"),
    ] {
        assert_eq!(seen["headers"][name], json!([value]), "{name}");
    }
    assert_eq!(seen["headers"]["x-hop"], Value::Null);
    assert_eq!(
        site.admin
            .get(&things("a", "?a=1&b=2;watch=1"))
            .await
            .json()["url"],
        things("a", "?a=1")
    );

    let teapot = site.admin.get(&things("a", "/teapot")).await;
    assert_eq!(
        (
            teapot.status,
            teapot.text(),
            teapot.headers.get_all("warning").iter().count()
        ),
        (418, "tea".into(), 2)
    );
    assert!(
        !teapot.headers.contains_key("x-hop")
            && !teapot.headers.contains_key("access-control-allow-origin")
    );
    for rest in ["/../../x", "/%2e%2E/x", "/%zz", "?timeout=soon"] {
        site.admin.get(&things("a", rest)).await.message(400);
    }
    for path in [
        things("b", ""),
        "/apis/a.example.com/v2".into(),
        "/api/v1/pods".into(),
    ] {
        site.admin.get(&path).await.message(404);
    }
    assert_eq!(site.admin.send("HEAD", "/apis", "").await.status, 200);
}

#[tokio::test]
async fn redirects_are_refused_and_only_a_101_opens_a_tunnel() {
    let site = Site::alone(&[]).await;
    let by_name = || {
        Options::answering(|head, _| {
            let code = head.uri.path().rsplit('/').next()?.parse().ok()?;
            Some(with_headers(
                reply(code, &""),
                if code == 302 {
                    &[("location", "https://elsewhere.test/")]
                } else {
                    &[]
                },
            ))
        })
    };
    let _backend = site.register::<1>("a", by_name).await;
    assert_has(
        &site.admin.get(&things("a", "/302")).await.message(502),
        "redirect",
    );
    assert_eq!(site.admin.status(&things("a", "/304")).await, 304);

    for protocol in ["SPDY/3.1", "websocket"] {
        let (head, mut socket) = site
            .client("alice")
            .header("x-remote-user", "admin")
            .upgrade(&things("a", "/x/exec"), protocol)
            .await;
        assert!(
            head.starts_with("HTTP/1.1 101") && head.contains(protocol),
            "{head}"
        );
        let seen: Value = serde_json::from_str(&read_until(&mut socket, "\n").await).unwrap();
        assert_eq!(seen["headers"]["x-remote-user"], json!(["alice"]));
        socket.write_all(b"there and back").await.unwrap();
        socket.shutdown().await.unwrap();
        assert_eq!(read_rest(&mut socket).await, "there and back");
    }
    for (answer, relayed) in [(403, "403"), (200, "503"), (302, "503")] {
        let (head, mut socket) = site
            .admin
            .upgrade(&things("a", &format!("/{answer}")), "websocket")
            .await;
        assert!(
            head.contains(relayed) && !head.contains("elsewhere"),
            "{head}"
        );
        let _ = socket
            .write_all(b"GET /healthz HTTP/1.1\r\nhost: a\r\n\r\n")
            .await;
        assert!(!read_rest(&mut socket).await.contains("HTTP/1.1"));
    }
}

#[tokio::test]
async fn the_pool_grows_at_the_stream_limit_and_stalled_readers_hold_nobody_up() {
    let site = Site::alone(&["--workers=1"]).await;
    let [narrow] = site
        .register("narrow", || Options {
            streams: 5,
            ..Options::default()
        })
        .await;
    let path = things("narrow", "?watch=true");
    let _watches = futures_util::future::join_all((0..60).map(|_| site.admin.stream(&path))).await;
    assert_eq!(narrow.state.watches.load(SeqCst), 60);
    assert_eq!(site.admin.status(&things("narrow", "")).await, 200);

    let [wide] = site.register("wide", Options::default).await;
    let mut stalled = Vec::new();
    for _ in 0..10 {
        stalled.push(
            site.client("alice")
                .stream(&things("wide", "/big?mib=1000"))
                .await,
        );
    }
    assert_eq!(
        site.admin
            .get(&things("wide", "/big?mib=32"))
            .await
            .body
            .len(),
        32 << 20
    );
    assert!(
        wide.state.sent.load(SeqCst) < 32 + 10 * 10,
        "the backend was not held back"
    );
}

#[tokio::test]
async fn modes_and_addresses() {
    let site = Site::alone(&[]).await;
    let backends = site.register::<3>("a", Options::default).await;
    let mut reached = HashSet::new();
    until("every endpoint to be used", async || {
        reached.insert(site.admin.get(&things("a", "")).await.json()["backend"].to_string());
        reached.len() == 3
    })
    .await;

    let (first, port) = (json!(backends[0].address), backends[0].address.port());
    let mut api = objects::api(&site.pki, "a", &[backends[1].address]);
    api[0]["metadata"]["annotations"] = json!({"portico/routing": "cluster-ip"});
    api[0]["spec"]["service"]["port"] = port.into();
    for spec in [
        json!({"clusterIP": "127.0.0.1", "ports": [{"name": "https", "port": port}]}),
        json!({"type": "ExternalName", "externalName": "localhost"}),
    ] {
        api[1]["spec"] = spec;
        site.apply("a", &api).await;
        assert_eq!(
            site.admin.get(&things("a", "")).await.json()["backend"],
            first
        );
    }
    api[0]["metadata"]["annotations"] = json!({"portico/url": format!("https://localhost:{port}"), "portico/server-name": "a.apis.svc"});
    api[0]["spec"]["service"] = Value::Null;
    site.apply("a", &api[..1]).await;
    assert_eq!(
        site.admin.get(&things("a", "")).await.json()["backend"],
        first
    );

    drop(backends);
    let message = site.admin.get(&things("a", "")).await.message(503);
    assert!(
        message.contains("v1.a.example.com") && !message.contains(&port.to_string()),
        "{message}"
    );
}
