//! Heads and upgrades that cross the proxy, and the addresses that they go to.

use std::collections::HashSet;

use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;

use crate::support::{
    assert_has, assert_lacks,
    backend::{Options, reply, with_headers},
    client::{read_rest, read_until},
    objects::{Api, things},
    site::Site,
    until,
};

#[tokio::test]
async fn a_request_keeps_its_url_and_gets_a_proxys_headers() {
    let site = Site::alone(&[]).await;
    let [backend] = site.register("a", || Options::with_http1(true)).await;
    let address = backend.address.to_string();

    let path = things("a", "/x/proxy/a%2Fb%7Cc/?z=1&c=%zz&c=2;d");
    let client = site
        .admin
        .http1(true)
        .header("x-forwarded-for", "203.0.113.9")
        .header("x-forwarded-host", "forged")
        .header("connection", "x-hop")
        .header("x-hop", "1")
        .header("te", "trailers")
        .header("traceparent", "kept");
    let response = client.get(&path).await;

    let seen = response.json();
    assert_eq!(seen["url"], path);
    assert_eq!(seen["serverName"], "a.apis.svc");
    assert_eq!(seen["peer"], "CN=proxy");

    for (name, value) in [
        ("x-forwarded-for", "203.0.113.9, 127.0.0.1"),
        ("x-forwarded-host", &address),
        ("host", &address),
        ("x-forwarded-proto", "https"),
        ("audit-id", response.header("audit-id")),
        ("te", "trailers"),
        ("traceparent", "kept"),
    ] {
        assert_eq!(seen["headers"][name], json!([value]), "{name}");
    }
    assert_eq!(seen["headers"]["x-hop"], Value::Null);
}

#[tokio::test]
async fn a_parameter_with_a_semicolon_is_not_passed_on() {
    let site = Site::alone(&[]).await;
    let [_backend] = site.register("a", || Options::with_http1(true)).await;

    let seen = site.admin.json(&things("a", "?a=1&b=2;watch=1")).await;

    assert_eq!(seen["url"], things("a", "?a=1"));
}

#[tokio::test]
async fn a_response_loses_only_hop_by_hop_and_cors_headers() {
    const HEADERS: &[(&str, &str)] = &[
        ("warning", "one"),
        ("warning", "two"),
        ("access-control-allow-origin", "*"),
        ("connection", "x-hop"),
        ("x-hop", "1"),
    ];

    let mut options = Options::answering(|head, _| {
        let is_teapot = head.uri.path().ends_with("teapot");
        is_teapot.then(|| with_headers(reply(418, &"tea"), HEADERS))
    });
    options.http1 = true;

    let site = Site::alone(&[]).await;
    let [_backend] = site.register("a", || options.clone()).await;

    let teapot = site.admin.get(&things("a", "/teapot")).await;

    assert_eq!(teapot.status, 418);
    assert_eq!(teapot.text(), "tea");
    assert_eq!(teapot.headers.get_all("warning").iter().count(), 2);
    assert!(!teapot.headers.contains_key("x-hop"));
    assert!(!teapot.headers.contains_key("access-control-allow-origin"));
}

#[tokio::test]
async fn a_malformed_url_is_400_and_an_unknown_one_404() {
    let site = Site::alone(&[]).await;
    let [_backend] = site.register("a", Options::default).await;

    for rest in ["/../../x", "/%2e%2E/x", "/%zz", "?timeout=soon"] {
        site.admin.get(&things("a", rest)).await.message(400);
    }

    for path in [&things("b", ""), "/apis/a.example.com/v2", "/api/v1/pods"] {
        site.admin.get(path).await.message(404);
    }

    assert_eq!(site.admin.send("HEAD", "/apis", "").await.status, 200);
}

/// A backend that answers a path ending in a number with that status.
fn status_from_path() -> Options {
    Options::answering(|head, _| {
        let status = head.uri.path().rsplit('/').next()?.parse().ok()?;
        let response = reply(status, &"");

        if status == 302 {
            let location = ("location", "https://elsewhere.test/");
            return Some(with_headers(response, &[location]));
        }
        Some(response)
    })
}

#[tokio::test]
async fn a_redirect_is_refused_but_not_a_304() {
    let site = Site::alone(&[]).await;
    let [_backend] = site.register("a", status_from_path).await;

    let redirected = site.admin.get(&things("a", "/302")).await;
    assert_has(&redirected.message(502), "redirect");

    assert_eq!(site.admin.status(&things("a", "/304")).await, 304);
}

#[tokio::test]
async fn a_101_opens_a_tunnel() {
    let site = Site::alone(&[]).await;
    let [_backend] = site.register("a", Options::default).await;
    let alice = site.client("alice").header("x-remote-user", "admin");

    for protocol in ["SPDY/3.1", "websocket"] {
        let (head, mut socket) = alice.upgrade(&things("a", "/x/exec"), protocol).await;
        assert!(head.starts_with("HTTP/1.1 101"), "{head}");
        assert_has(&head, protocol);

        let seen: Value = serde_json::from_str(&read_until(&mut socket, "\n").await).unwrap();
        assert_eq!(seen["headers"]["x-remote-user"], json!(["alice"]));

        socket.write_all(b"there and back").await.unwrap();
        socket.shutdown().await.unwrap();
        assert_eq!(read_rest(&mut socket).await, "there and back");
    }
}

#[tokio::test]
async fn any_other_answer_to_an_upgrade_closes_the_connection() {
    let site = Site::alone(&[]).await;
    let [_backend] = site.register("a", status_from_path).await;

    for (answer, relayed) in [("/403", "403"), ("/200", "503"), ("/302", "503")] {
        let (head, mut socket) = site.admin.upgrade(&things("a", answer), "websocket").await;
        assert_has(&head, relayed);
        assert_lacks(&head, "elsewhere");

        let next_request = b"GET /healthz HTTP/1.1\r\nhost: a\r\n\r\n";
        let _ = socket.write_all(next_request).await;
        assert_lacks(&read_rest(&mut socket).await, "HTTP/1.1");
    }
}

#[tokio::test]
async fn every_endpoint_gets_requests() {
    let site = Site::alone(&[]).await;
    let backends = site.register::<3>("a", Options::default).await;

    let mut reached = HashSet::new();
    until("every endpoint to be used", async || {
        reached.insert(site.answering_backend("a").await);
        reached.len() == backends.len()
    })
    .await;
}

#[tokio::test]
async fn a_cluster_ip_an_external_name_or_a_url_replaces_the_endpoints() {
    let site = Site::alone(&[]).await;
    let [wanted, endpoint] = site.register("a", Options::default).await;
    let port = wanted.address.port();

    let mut api = Api::new(&site.pki, "a", &[endpoint.address]);
    api.annotate(json!({"portico/routing": "cluster-ip"}));
    api.api_service["spec"]["service"]["port"] = port.into();

    for spec in [
        json!({"clusterIP": "127.0.0.1", "ports": [{"name": "https", "port": port}]}),
        json!({"type": "ExternalName", "externalName": "localhost"}),
    ] {
        api.service["spec"] = spec;
        site.apply("a", &api.objects()).await;
        assert_eq!(site.answering_backend("a").await, json!(wanted.address));
    }

    api.annotate(json!({
        "portico/url": format!("https://localhost:{port}"),
        "portico/server-name": "a.apis.svc",
    }));
    api.api_service["spec"]["service"] = Value::Null;
    site.apply("a", &[api.api_service]).await;
    assert_eq!(site.answering_backend("a").await, json!(wanted.address));

    // A caller learns which API failed, but not its address.
    drop(wanted);
    let message = site.admin.get(&things("a", "")).await.message(503);
    assert_has(&message, "v1.a.example.com");
    assert_lacks(&message, &port.to_string());
}
