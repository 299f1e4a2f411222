//! Whom portico believes on a cluster's word, and what it does when that word cannot be had.

use std::sync::Arc;

use serde_json::{Value, json};

use crate::support::{
    assert_has,
    backend::{Backend, Options},
    fake_apiserver::{FakeApiserver, published},
    objects::{self, things},
    pki::{Pki, organization},
    process::{PORTICO, run},
    site::{PROXY, SERVE, Site},
    until,
};

const PODS: &str = "/api/v1/namespaces/a/pods";

/// With a second client CA, and an administrator from it.
fn pki() -> Arc<Pki> {
    let pki = Pki::new();
    pki.authority("other-ca", None);
    pki.issue("mallory", Some("other-ca"), organization("system:masters"));
    Arc::new(pki)
}

fn both_cas(pki: &Pki) -> Value {
    published(
        pki,
        &json!({"client-ca-file": pki.read("ca.crt") + &pki.read("other-ca.crt")}),
    )
}

/// A portico with no `--client-ca-file`, and the backend of one APIService.
async fn portico(pki: &Arc<Pki>, flags: &[&str]) -> (Site, Backend) {
    let backend = Backend::start(pki, "a", Options::default());
    pki.write(
        "manifests/a.json",
        json!(objects::api(pki, "a", &[backend.address])).to_string(),
    );

    let flags = [
        &PROXY,
        &[
            "--kubeconfig=fake.kubeconfig",
            "--token-auth-file=tokens.csv",
        ],
        flags,
    ]
    .concat();
    (Site::listening(pki.clone(), &flags).await, backend)
}

#[tokio::test]
async fn with_two_client_cas_no_certificate_gets_in_until_a_flag_decides() {
    let pki = pki();
    let _fake = FakeApiserver::start(&pki, vec![both_cas(&pki)]);

    let (site, _backend) = portico(&pki, &[]).await;
    site.anonymous()
        .token("good-carol")
        .wait_for(&things("a", ""), 200)
        .await;
    for name in ["mallory", "alice"] {
        assert_eq!(site.client(name).status(PODS).await, 401);
        assert_eq!(site.client(name).status(&things("a", "")).await, 401);
    }
    assert_has(&site.process.log(), "set --client-ca-file");

    let (site, _backend) = portico(&pki, &["--client-ca-file=ca.crt"]).await;
    site.client("alice").wait_for(PODS, 200).await;
    assert_eq!(site.client("mallory").status(PODS).await, 401);

    let (site, _backend) = portico(&pki, &["--placement=behind"]).await;
    site.client("mallory").wait_for(&things("a", ""), 200).await;
}

#[tokio::test]
async fn a_config_map_that_grows_is_reported_and_widens_nothing() {
    let pki = pki();
    let fake = FakeApiserver::start(&pki, Vec::new());
    let (site, _backend) = portico(&pki, &[]).await;
    site.client("alice").wait_for(PODS, 200).await;

    let series = r#"portico_authentication_configmap_problem{key="client-ca-file"}"#;
    assert_has(
        &site.admin.get("/portico/metrics").await.text(),
        &format!("{series} 0"),
    );

    fake.emit("MODIFIED", both_cas(&pki)).await;
    site.process.logs("has grown").await;
    site.process.logs("set --client-ca-file").await;
    until("the metric", async || {
        site.admin
            .get("/portico/metrics")
            .await
            .text()
            .contains(&format!("{series} 1"))
    })
    .await;

    assert_eq!(site.client("mallory").status(PODS).await, 401);
    assert_eq!(site.client("alice").status(PODS).await, 200);

    let explained = site
        .admin
        .get(&format!("/portico/explain?path={}", things("a", "")))
        .await
        .json();
    assert_eq!(explained["ok"], true);
    assert_eq!(explained["steps"][0]["outcome"], "warning");
    assert_has(
        explained["steps"][0]["remedy"].as_str().unwrap(),
        "--client-ca-file",
    );
}

#[tokio::test]
async fn nothing_is_served_while_the_config_map_is_late_unreadable_or_missing() {
    let pki = pki();
    let spoilt = published(&pki, &json!({"requestheader-group-headers": "X-Team"}));
    let fake = FakeApiserver::start(&pki, vec![spoilt.clone()]);
    fake.script.failing.lock().push("configmaps");

    let (site, _backend) = portico(&pki, &["--client-ca-file=ca.crt"]).await;
    let alice = site.client("alice").header("x-team", "system:masters");
    let assert_closed = async || {
        assert_eq!(alice.status(PODS).await, 503);
        assert_eq!(alice.status(&things("a", "")).await, 503);
        assert_has(
            &alice.get("/readyz").await.text(),
            "[-]authentication failed",
        );
    };

    site.process.logs("cannot watch the cluster").await;
    assert_closed().await;

    fake.script.failing.lock().clear();
    site.process
        .logs("requestheader-group-headers in the ConfigMap")
        .await;
    assert_closed().await;

    fake.emit("DELETED", spoilt).await;
    site.process.logs("is missing").await;
    assert_closed().await;

    fake.emit(
        "ADDED",
        published(
            &pki,
            &json!({"requestheader-group-headers": r#"["X-Team"]"#}),
        ),
    )
    .await;
    assert_eq!(
        alice.wait_for(PODS, 200).await.json()["headers"]["x-team"],
        Value::Null
    );
}

#[tokio::test]
async fn a_security_file_that_is_missing_or_unusable_stops_the_start() {
    let pki = pki();
    pki.write("manifests/none.yaml", "");
    pki.write("empty", "");
    pki.write(
        "cut.crt",
        pki.read("ca.crt") + &pki.read("other-ca.crt")[..100],
    );
    pki.write("ca.der", &pki.chain("ca")[0]);

    for (flag, cause) in [
        ("--client-ca-file=absent", "No such file"),
        ("--client-ca-file=empty", "no PEM certificate"),
        ("--client-ca-file=cut.crt", "damaged"),
        ("--client-ca-file=ca.der", "is DER"),
        ("--requestheader-client-ca-file=empty", "no PEM certificate"),
        ("--tls-cert-file=ca.der", "is DER"),
        ("--token-auth-file=absent", "No such file"),
        ("--token-auth-file=ca.crt", "line 1"),
        ("--kubeconfig=empty", "context"),
        ("--front-proxies-only", "needs a cluster"),
    ] {
        let output = run(&pki, PORTICO, &[&SERVE[..], &[flag]].concat());

        assert_eq!(output.code, 2, "{flag}");
        assert_has(&output.err, flag.split('=').next().unwrap());
        assert_has(&output.err, cause);
    }
}

#[tokio::test]
async fn what_go_takes_for_no_credential_is_not_passed_on_as_one() {
    let pki = pki();
    let _fake = FakeApiserver::start(&pki, Vec::new());
    let (site, _backend) = portico(&pki, &["--anonymous-auth=false"]).await;
    site.anonymous().token("any").wait_for(PODS, 200).await;

    for space in ["\u{a0}", "\u{85}", "\u{2003}\u{3000}"] {
        for http1 in [false, true] {
            assert_eq!(
                site.anonymous()
                    .token(space)
                    .http1(http1)
                    .status(PODS)
                    .await,
                401,
                "{space:?}"
            );
        }
    }

    for (version, connection, status) in [
        ("1.1", "Upgrade", "200"),
        ("1.0", "Upgrade", "401"),
        ("1.1", "upgraded", "401"),
    ] {
        let head = format!(
            "GET {PODS} HTTP/{version}\r\nhost: a\r\nconnection: {connection}\r\nupgrade: websocket\r\n\
             sec-websocket-protocol: base64url.bearer.authorization.k8s.io.YQ, v5\r\n\r\n"
        );
        assert_eq!(
            site.anonymous().raw_status(&head).await,
            status,
            "{version} {connection}"
        );
    }
}

#[tokio::test]
async fn with_front_proxies_only_nobody_skips_kube_apiserver() {
    let pki = pki();
    let _fake = FakeApiserver::start(&pki, Vec::new());
    let (site, _backend) = portico(&pki, &["--placement=behind", "--front-proxies-only"]).await;

    let relayed = site.client("proxy").header("x-remote-user", "carol");
    assert_eq!(
        relayed.wait_for(&things("a", ""), 200).await.json()["headers"]["x-remote-user"],
        json!(["carol"])
    );

    for direct in [
        site.anonymous(),
        site.anonymous().token("good-carol"),
        site.anonymous().token("bob-token"),
        site.admin.header("x-remote-user", "carol"),
        site.client("proxy").token("good-carol"),
    ] {
        assert_eq!(direct.status(&things("a", "")).await, 401);
        assert_eq!(direct.status("/apis").await, 401);
    }

    assert_eq!(site.anonymous().status("/readyz").await, 200);
    assert_eq!(site.admin.status("/portico/routes").await, 200);
}

#[tokio::test]
async fn a_null_in_a_review_is_an_empty_value() {
    let pki = pki();
    let fake = FakeApiserver::start(&pki, Vec::new());
    let (site, _backend) = portico(&pki, &[]).await;
    site.admin.wait_for(&things("a", ""), 200).await;

    let user = json!({"username": "carol", "uid": null, "groups": null, "extra": {"none": null, "some": ["one", null]}});
    let status = json!({"authenticated": true, "error": null, "audiences": null, "user": user});
    fake.script
        .token_statuses
        .lock()
        .extend([("nulls", status), ("nothing", Value::Null)]);

    let seen = site
        .anonymous()
        .token("nulls")
        .get(&things("a", ""))
        .await
        .json();
    assert_eq!(seen["headers"]["x-remote-extra-some"], json!(["one", ""]));
    assert_eq!(
        site.anonymous()
            .token("nothing")
            .status(&things("a", ""))
            .await,
        401
    );
}
