//! Several kube-apiservers dying and freezing, and a name that moves.

use futures_util::future::join_all;

use crate::support::{
    backend::{Backend, Options},
    client::{Client, receive},
    control_plane::{ControlPlane, pod},
    objects::{self, things},
    pki::Pki,
    process::{PORTICO, Process, free_port},
    site::{CALLERS, PROXY, SERVE, Site},
    until,
};

#[tokio::test]
#[ignore = "needs a control plane"]
async fn requests_reviews_and_watches_fail_over() {
    let mut plane = ControlPlane::start().await;
    let port = free_port();
    let both = format!(
        "--apiserver=https://127.0.0.1:{},https://localhost:{port}",
        plane.port
    );
    // The second starts later, so that portico's own watches are on the first.
    let site = plane
        .portico(&[&both, "--authentication-token-webhook-cache-ttl=0s"])
        .await;
    let _backend = plane.register(&site, "a").await;
    let second = plane.start_apiserver(port, &[]).await;
    let all_served = async || {
        let bob = site.anonymous().token("bob-token");
        let requests = [
            (&site.admin, "/api/v1/namespaces".into()),
            (&bob, "/api/v1/namespaces".into()),
            (&bob, things("a", "")),
        ];
        let statuses = join_all(
            requests
                .iter()
                .cycle()
                .take(30)
                .map(|(client, path)| client.status(path)),
        )
        .await;
        assert_eq!(statuses, [200; 30]);
    };
    site.process.logs("kube-apiserver is ready").await;
    all_served().await;

    let first = plane.apiserver.take().unwrap();
    first.signal("STOP");
    all_served().await;
    plane.admin = Client::new(&plane.pki, port, Some("admin"));
    let _later = plane.register(&site, "b").await;
    drop(first);
    all_served().await;

    drop(second);
    assert_eq!(
        site.admin.status(&things("a", "")).await,
        200,
        "routes outlive the watch that fed them"
    );
    assert_eq!(
        site.anonymous()
            .token("bob-token")
            .status(&things("a", ""))
            .await,
        503
    );
    let _back = plane.start_apiserver(port, &[]).await;
    let moved = Backend::start(&plane.pki, "a", pod());
    plane.apply(&[objects::slice("a", 0, moved.address)]).await;
    until("the change", async || {
        site.admin.get(&things("a", "")).await.json()["backend"] == moved.address.to_string()
    })
    .await;
    site.admin.wait_for("/api/v1/namespaces", 200).await;
}

#[tokio::test]
#[ignore = "needs a mount namespace"]
async fn a_dns_name_is_followed_and_the_old_address_drained() {
    let pki = std::sync::Arc::new(Pki::new());
    let old = Backend::start(&pki, "a", Options::default());
    let new = Backend::start(
        &pki,
        "a",
        Options {
            address: ([127, 0, 0, 2], old.address.port()).into(),
            ..Options::default()
        },
    );
    let point_at = |backend: &Backend| {
        std::fs::write(
            pki.path("hosts"),
            format!("{} a.apis.svc\n", backend.address.ip()),
        )
        .unwrap();
    };
    point_at(&old);
    let mut api_service = objects::api_service(&pki, "a");
    api_service["spec"]["service"]["port"] = old.address.port().into();
    pki.write("manifests/a.json", api_service.to_string());
    let wrapper = [
        "--mount",
        "sh",
        "-c",
        "mount --bind hosts /etc/hosts && exec \"$0\" \"$@\"",
        PORTICO,
    ];
    let site = Site::of(
        pki.clone(),
        Process::start(
            &pki,
            "unshare",
            &[&wrapper[..], &SERVE, &PROXY, &CALLERS].concat(),
        ),
    )
    .await;
    let serving = async |backend: &Backend| {
        site.admin.get(&things("a", "")).await.json()["backend"] == backend.address.to_string()
    };
    let mut watch = site.admin.stream(&things("a", "?watch=true")).await;
    assert!(serving(&old).await);
    point_at(&new);
    until("the new address", async || serving(&new).await).await;
    old.state.emit("still here");
    receive(&mut watch, "still here").await;
}
