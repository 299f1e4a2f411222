//! Several kube-apiservers dying and freezing, and a name that moves.

use std::{fs, sync::Arc};

use futures_util::future::join_all;
use serde_json::json;

use crate::support::{
    backend::{Backend, Options},
    client::Client,
    control_plane::{ControlPlane, pod},
    objects::{self, things},
    pki::Pki,
    process::{PORTICO, Process, free_port},
    site::{CALLERS, PROXY, SERVE, Site},
    until,
};

const NAMESPACES: &str = "/api/v1/namespaces";

/// Sends, all at once, requests that are passed to kube-apiserver and ones that need a review.
async fn assert_all_served(site: &Site) {
    let bob = site.anonymous().token("bob-token");
    let things = things("a", "");

    let mut requests = Vec::new();
    for _ in 0..10 {
        requests.push(site.admin.status(NAMESPACES));
        requests.push(bob.status(NAMESPACES));
        requests.push(bob.status(&things));
    }

    assert_eq!(join_all(requests).await, [200; 30]);
}

async fn wait_until_served_by(site: &Site, backend: &Backend) {
    until("the new address", async || {
        site.answering_backend("a").await == json!(backend.address)
    })
    .await;
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn requests_reviews_and_watches_fail_over() {
    let mut plane = ControlPlane::start().await;
    let first_port = plane.port;
    let second_port = free_port();

    let both =
        format!("--apiserver=https://127.0.0.1:{first_port},https://localhost:{second_port}");
    let flags = [&both, "--authentication-token-webhook-cache-ttl=0s"];
    let site = plane.portico(&flags).await;
    let _backend = plane.register(&site, "a").await;

    // The second starts later, so that portico's own watches are on the first.
    let second = plane.start_apiserver(second_port, &[]).await;
    site.process.logs("kube-apiserver is ready").await;
    assert_all_served(&site).await;

    let first = plane.apiserver.take().unwrap();
    first.signal("STOP");
    assert_all_served(&site).await;

    // portico learns of this API only if its watches have moved.
    plane.admin = Client::new(&plane.pki, second_port, Some("admin"));
    let _later = plane.register(&site, "b").await;

    drop(first);
    assert_all_served(&site).await;

    drop(second);
    assert_routes_outlive_the_cluster(&site).await;

    let _back = plane.start_apiserver(second_port, &[]).await;
    let moved = Backend::start(&plane.pki, "a", pod());
    plane.apply(&[objects::slice("a", 0, moved.address)]).await;

    wait_until_served_by(&site, &moved).await;
    site.admin.wait_for(NAMESPACES, 200).await;
}

async fn assert_routes_outlive_the_cluster(site: &Site) {
    let path = things("a", "");
    assert_eq!(site.admin.status(&path).await, 200);

    let needs_a_review = site.anonymous().token("bob-token");
    assert_eq!(needs_a_review.status(&path).await, 503);
}

/// Writes in place, because a bind mount does not follow a renamed file.
fn point_the_name_at(pki: &Pki, backend: &Backend) {
    let line = format!("{} a.apis.svc\n", backend.address.ip());
    fs::write(pki.path("hosts"), line).unwrap();
}

/// A portico that sees the file `hosts` as `/etc/hosts`.
async fn portico_with_own_hosts(pki: &Arc<Pki>) -> Site {
    let script = r#"mount --bind hosts /etc/hosts && exec "$0" "$@""#;
    let wrapper = ["--mount", "sh", "-c", script, PORTICO];
    let arguments = [&wrapper[..], &SERVE, &PROXY, &CALLERS].concat();

    Site::of(pki.clone(), Process::start(pki, "unshare", &arguments)).await
}

#[tokio::test]
#[ignore = "needs a mount namespace"]
async fn a_dns_name_is_followed_and_the_old_address_drained() {
    let pki = Arc::new(Pki::new());
    let old = Backend::start(&pki, "a", Options::default());
    let port = old.address.port();

    let same_port = Options {
        address: ([127, 0, 0, 2], port).into(),
        ..Options::default()
    };
    let new = Backend::start(&pki, "a", same_port);

    let mut api_service = objects::api_service(&pki, "a");
    api_service["spec"]["service"]["port"] = port.into();
    pki.write("manifests/a.json", api_service.to_string());

    point_the_name_at(&pki, &old);
    let site = portico_with_own_hosts(&pki).await;
    let mut watch = site.admin.stream(&things("a", "?watch=true")).await;
    assert_eq!(site.answering_backend("a").await, json!(old.address));

    point_the_name_at(&pki, &new);
    wait_until_served_by(&site, &new).await;
    old.assert_feeds(&mut watch).await;
}
