//! What a cluster can do to portico, played by a scripted kube-apiserver.

use std::sync::Arc;

use futures_util::future::join_all;
use serde_json::{Value, json};

use crate::support::{
    assert_has,
    backend::{Backend, Options},
    client::{read_until, receive},
    fake_apiserver::FakeApiserver,
    objects::{self, things},
    pki::Pki,
    site::{PROXY, Site},
    until,
};

async fn start(flags: &[&str]) -> (FakeApiserver, Site, Backend) {
    let pki = Arc::new(Pki::new());
    let fake = FakeApiserver::start(&pki, Vec::new());
    let site = FakeApiserver::portico(pki, flags).await;
    let [backend] = site.register("a", Options::default).await;
    (fake, site, backend)
}

#[tokio::test]
async fn nothing_is_404_before_the_first_full_list() {
    let pki = Arc::new(Pki::new());
    let fake = FakeApiserver::start(&pki, Vec::new());
    fake.script.failing.lock().push("endpointslices");
    let site = Site::listening(
        pki,
        &[
            &PROXY[..],
            &[
                "--kubeconfig=fake.kubeconfig",
                "--client-ca-file=ca.crt",
                "--placement=behind",
            ],
        ]
        .concat(),
    )
    .await;
    site.process.logs("cannot watch the cluster").await;
    let reply = site.admin.get(&things("a", "")).await;
    assert_eq!(
        (reply.status, reply.headers["retry-after"].to_str().unwrap()),
        (503, "5")
    );
    assert_has(&site.admin.get("/readyz").await.text(), "[-]routes failed");
    fake.script.failing.lock().clear();
    site.admin.wait_for(&things("a", ""), 404).await;
}

#[tokio::test]
async fn cluster_objects_cost_only_themselves_and_cannot_aim_portico() {
    let pki = Arc::new(Pki::new());
    let backend = Backend::start(&pki, "a", Options::default());
    let [mut undecodable, mut by_url, mut by_name] =
        ["broken", "url", "a"].map(|name| objects::api_service(&pki, name));
    undecodable["spec"]["versionPriority"] = "high".into();
    by_url["metadata"]["annotations"] = json!({"portico/url": format!("https://{}", backend.address), "portico/server-name": "a.apis.svc"});
    by_name["spec"]["service"]["port"] = backend.address.port().into();
    let mut external = objects::service("a");
    external["spec"] = json!({"type": "ExternalName", "externalName": "localhost"});
    let loopback = [
        objects::service("url"),
        objects::slice("url", 0, backend.address),
    ];
    let fake = FakeApiserver::start(
        &pki,
        [undecodable, by_url, by_name, external]
            .into_iter()
            .chain(loopback)
            .collect(),
    );
    let site = FakeApiserver::portico(pki, &[]).await;
    assert_has(&site.process.log(), "v1.broken.example.com");
    assert_has(
        &site.admin.get(&things("url", "")).await.message(503),
        "have no addresses",
    );
    assert_has(
        &site.admin.get(&things("a", "")).await.message(503),
        "loopback",
    );

    site.apply("a", &objects::api(&site.pki, "a", &[backend.address]))
        .await;
    assert_eq!(
        site.admin.get(&things("a", "")).await.json()["backend"],
        json!(backend.address),
        "a manifest outranks the cluster"
    );
    fake.emit("DELETED", objects::api_service(&site.pki, "url"))
        .await;
    assert_eq!(
        site.admin.wait_for(&things("url", ""), 200).await.json()["backend"],
        json!(fake.server.address)
    );
}

#[tokio::test]
async fn reviews_are_shared_and_their_errors_refuse_without_being_kept() {
    let (fake, site, backend) = start(&[
        "--authentication-token-webhook-cache-ttl=1h",
        "--authorization-webhook-cache-authorized-ttl=1h",
    ])
    .await;
    let (carol, path) = (
        site.anonymous().token("good-carol"),
        things("a", "?labelSelector=x%3Dy"),
    );
    assert!(
        join_all((0..50).map(|_| carol.status(&path)))
            .await
            .iter()
            .all(|status| *status == 200)
    );
    let attributes = json!({
        "verb": "list", "group": "a.example.com", "version": "v1", "namespace": "default", "resource": "things", "subresource": "", "name": "",
        "labelSelector": {"requirements": [{"key": "x", "operator": "In", "values": ["y"]}]},
    });
    let access = json!({"user": "carol", "uid": "", "groups": ["system:authenticated"], "extra": {}, "resourceAttributes": attributes});
    assert_eq!(
        *fake.script.reviews.lock(),
        [json!({"token": "good-carol"}), access]
    );
    assert_eq!(
        carol
            .send("DELETE", &things("a", "/x?mark=refused"), "")
            .await
            .status,
        403
    );

    let bad: Vec<_> = (0..300)
        .map(|index| site.anonymous().token(&format!("bad-{index}")))
        .collect();
    assert!(
        join_all(bad.iter().map(|client| client.status(&path)))
            .await
            .iter()
            .all(|status| *status == 401)
    );

    let dave = site.anonymous().token("good-dave");
    for review in ["tokenreviews", "subjectaccessreviews"] {
        *fake.script.failing.lock() = vec![review];
        dave.get(&things("a", "?mark=refused")).await.message(503);
        assert_eq!(carol.status(&path).await, 200);
    }
    fake.script.failing.lock().clear();
    assert_eq!(
        (
            dave.status(&things("a", "")).await,
            backend.state.marked("refused")
        ),
        (200, 0)
    );
    assert!(!site.process.log().contains("good-"));
}

#[tokio::test]
async fn two_lanes_lead_to_kube_apiserver() {
    let (fake, site, _backend) = start(&[]).await;
    let path = "/api/v1/namespaces/a/pods";
    let seen = site
        .client("alice")
        .token("spare")
        .header("impersonate-user", "bob")
        .get(path)
        .await
        .json();
    let headers = &seen["headers"];
    assert_eq!(
        (
            &seen["peer"],
            &headers["x-remote-user"],
            &headers["impersonate-user"]
        ),
        (&json!("CN=proxy"), &json!(["alice"]), &json!(["bob"]))
    );
    assert_eq!(headers["authorization"], Value::Null);

    let token = site
        .anonymous()
        .token("any")
        .header("x-remote-user", "admin");
    for (client, http, credential) in [
        (&token, "HTTP/1.1", json!(["Bearer any"])),
        (&token, "HTTP/2.0", json!(["Bearer any"])),
        (&site.anonymous(), "HTTP/1.1", json!(null)),
    ] {
        let seen = client.get(path).await.json();
        assert_eq!(
            (&seen["peer"], &seen["headers"]["x-remote-user"]),
            (&Value::Null, &Value::Null)
        );
        assert_eq!(
            (&seen["http"], &seen["headers"]["authorization"]),
            (&json!(http), &credential)
        );
    }
    assert_eq!(
        site.client("proxy")
            .header("authorization", "Basic eA==")
            .status(path)
            .await,
        401
    );
    for (client, peer) in [(&site.admin, json!("CN=proxy")), (&token, Value::Null)] {
        let (_, mut tunnel) = client.upgrade(&format!("{path}/a/exec"), "SPDY/3.1").await;
        assert_eq!(
            serde_json::from_str::<Value>(&read_until(&mut tunnel, "\n").await).unwrap()["peer"],
            peer
        );
    }
    let mut log = token.stream(&format!("{path}/a/log?watch=true")).await;
    fake.server.state.emit("a line");
    receive(&mut log, "a line").await;
    assert!(fake.script.reviews.lock().is_empty());

    site.pki.issue("ordinary", Some("proxy-ca"), |_| {});
    for kind in ["key", "crt"] {
        site.pki.write(
            &format!("proxy.{kind}"),
            site.pki.read(&format!("ordinary.{kind}")),
        );
    }
    assert_has(
        &site.client("alice").wait_for(path, 503).await.message(503),
        "front proxy",
    );
    assert_has(&site.process.log(), "CN=ordinary");
    assert_eq!(token.status(path).await, 200);
}

#[tokio::test]
async fn own_credentials_and_the_published_authorities_follow_changes() {
    let (fake, site, _backend) = start(&["--placement=behind"]).await;
    site.pki.write("own.token", "second\n");
    until("the new token", async || {
        *fake.script.credential.lock() == "Bearer second"
    })
    .await;

    let front = site.client("proxy").header("x-who", "carol");
    let published = |name: &str| {
        json!({
            "kind": "ConfigMap", "metadata": {"namespace": "kube-system", "name": "extension-apiserver-authentication"},
            "data": {
                "requestheader-client-ca-file": site.pki.read("proxy-ca.crt"), "requestheader-username-headers": "[\"X-Who\"]",
                "requestheader-allowed-names": json!([name]).to_string(),
            },
        })
    };
    for (name, status) in [("proxy", 200), ("another", 401)] {
        fake.emit("MODIFIED", published(name)).await;
        front.wait_for(&things("a", ""), status).await;
    }
}
