//! A credential plugin in portico's own kubeconfig.

use std::sync::Arc;

use futures_util::future::join_all;
use serde_json::{Value, json};

use crate::support::{
    assert_has,
    backend::Options,
    fake_apiserver::FakeApiserver,
    objects::{self, things},
    pki::Pki,
    site::Site,
    until,
};

const API_VERSION: &str = "client.authentication.k8s.io/v1";

/// The plugin counts its runs, prints `plugin.json` to both outputs, and then runs `after.sh`.
fn use_plugin(pki: &Pki, fake: &FakeApiserver) {
    let script = "echo >>runs; cat plugin.json; cat plugin.json >&2; . ./after.sh";
    let exec = json!({"apiVersion": API_VERSION, "command": "sh", "args": ["-c", script]});

    pki.write("after.sh", "");
    pki.write(
        "fake.kubeconfig",
        objects::kubeconfig(fake.server.address.port(), &json!({"exec": exec})),
    );
}

fn offer(pki: &Pki, status: &Value) {
    pki.write(
        "plugin.json",
        json!({"apiVersion": API_VERSION, "kind": "ExecCredential", "status": status}).to_string(),
    );
}

async fn start(status: &Value) -> (FakeApiserver, Site) {
    let pki = Arc::new(Pki::new());
    let fake = FakeApiserver::start(&pki, Vec::new());
    use_plugin(&pki, &fake);
    offer(&pki, status);

    (
        fake,
        FakeApiserver::portico(pki, &["--log-level=debug"]).await,
    )
}

#[tokio::test]
async fn what_a_failing_plugin_prints_reaches_no_log_and_no_caller() {
    let faults = [
        (json!({"token": "hush"}), "exit 3", "exit status: 3"),
        (
            json!({"token": ["hush"]}),
            "",
            "did not print an ExecCredential",
        ),
        (
            json!({"token": "a", "expirationTimestamp": "hush"}),
            "",
            "did not print an ExecCredential",
        ),
        (json!({"token": "hush\nhush"}), "", "no header may hold"),
        (json!({"clientKeyData": "hush"}), "", "cannot be used"),
    ];

    let check = async |(printed, after, cause): (Value, &str, &str)| {
        let (_fake, site) =
            start(&json!({"token": "old", "expirationTimestamp": "2001-01-01T00:00:00Z"})).await;
        let _backend = site.register::<1>("a", Options::default).await;

        site.pki.write("after.sh", after);
        offer(&site.pki, &printed);
        until("the plugin to fail", async || {
            let stranger = site.anonymous().token(&fastrand::u64(..).to_string());
            stranger.status(&things("a", "")).await == 503
        })
        .await;

        let review = site
            .anonymous()
            .token("good-carol")
            .get(&things("a", ""))
            .await;
        for reply in [
            site.admin.get("/openapi/v3").await,
            site.admin.get("/apis").await,
            review,
        ] {
            let message = reply.message(503);
            assert!(
                !message.contains("hush") && !message.contains(cause),
                "{message}"
            );
        }

        assert_has(&site.process.log(), cause);
        assert!(!site.process.log().contains("hush"));
    };
    join_all(faults.map(check)).await;
}
