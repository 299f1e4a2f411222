//! A credential plugin in portico's own kubeconfig.

use std::{
    fs,
    process::Command,
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::future::join_all;
use serde_json::{Value, json};

use crate::support::{
    assert_has, assert_lacks,
    backend::Options,
    fake_apiserver::FakeApiserver,
    objects::{self, things},
    pki::Pki,
    site::Site,
    until,
};

const API_VERSION: &str = "client.authentication.k8s.io/v1";

/// Counts its runs, prints `plugin.json` to both outputs, and then runs `after.sh`.
const SCRIPT: &str = "echo >>runs; cat plugin.json; cat plugin.json >&2; . ./after.sh";

fn plugin() -> Value {
    json!({"apiVersion": API_VERSION, "command": "sh", "args": ["-c", SCRIPT]})
}

fn offer(pki: &Pki, status: &Value) {
    let credential = json!({"apiVersion": API_VERSION, "kind": "ExecCredential", "status": status});

    pki.write("plugin.json", credential.to_string());
}

fn runs(site: &Site) -> usize {
    site.pki.read("runs").len()
}

async fn start(pki: Pki, status: &Value, flags: &[&str]) -> (FakeApiserver, Site) {
    let fake = FakeApiserver::start(&pki, Vec::new());
    fake.write_kubeconfig(&pki, &json!({"exec": plugin()}));
    pki.write("after.sh", "");
    offer(&pki, status);

    let site = FakeApiserver::portico(Arc::new(pki), flags).await;
    (fake, site)
}

/// The status of a request that needs a review, since its token is new.
async fn status_after_review(site: &Site) -> u16 {
    let stranger = site
        .anonymous()
        .token(&format!("good-{}", fastrand::u64(..)));

    stranger.status(&things("a", "")).await
}

#[tokio::test]
async fn a_plugin_runs_again_after_a_401_and_not_after_a_reload() {
    let (fake, site) = start(Pki::new(), &json!({"token": "first"}), &[]).await;
    let _backend = site.register::<1>("a", Options::default).await;
    offer(&site.pki, &json!({"token": "second"}));

    let kubeconfig = site.pki.read("fake.kubeconfig");
    site.pki.write("fake.kubeconfig", kubeconfig + "\n");
    site.process.logs("--kubeconfig").await;
    assert_eq!(status_after_review(&site).await, 200);
    assert_eq!(runs(&site), 1);

    fake.script.revoked.lock().push("Bearer first");
    until("a review", async || status_after_review(&site).await == 200).await;
    assert_eq!(runs(&site), 2);
}

#[tokio::test]
async fn a_plugin_may_give_a_certificate() {
    let pki = Pki::new();
    pki.issue("issued", Some("proxy-ca"), |_| {});

    let status = json!({
        "clientCertificateData": pki.read("issued.crt"),
        "clientKeyData": pki.read("issued.key"),
    });
    let (fake, _site) = start(pki, &status, &[]).await;

    until("the plugin's certificate", async || {
        let subject = fake.script.certificate.lock().clone();
        subject.unwrap_or_default().contains("CN=issued")
    })
    .await;
    assert_eq!(*fake.script.credential.lock(), "");
}

#[tokio::test]
async fn a_plugin_gets_its_environment_and_the_cluster() {
    let (fake, site) = start(Pki::new(), &json!({"token": "first"}), &[]).await;
    let pki = &site.pki;

    let record = r#"echo "$PROFILE" >profile; echo "$KUBERNETES_EXEC_INFO" >info"#;
    pki.write("after.sh", record);

    let mut exec = plugin();
    exec["env"] = json!([{"name": "PROFILE", "value": "blue"}]);
    exec["provideClusterInfo"] = json!(true);
    fake.write_kubeconfig(pki, &json!({"exec": exec}));
    until("the new plugin", async || pki.read("info").ends_with('\n')).await;

    let cluster = json!({
        "server": format!("https://{}", fake.server.address),
        "certificate-authority-data": pki.bundle("ca"),
        "config": null,
    });
    let expected = json!({
        "apiVersion": API_VERSION,
        "kind": "ExecCredential",
        "spec": {"interactive": false, "cluster": cluster},
    });

    let info: Value = serde_json::from_str(&pki.read("info")).unwrap();
    assert_eq!(info, expected);
    assert_eq!(pki.read("profile"), "blue\n");
}

#[tokio::test]
async fn a_hung_plugin_stops_nothing_else() {
    let flags = ["--token-auth-file=tokens.csv"];
    let (fake, site) = start(Pki::new(), &json!({"token": "first"}), &flags).await;

    // It ends by itself when the test's folder is removed.
    site.pki
        .write("after.sh", "while [ -e after.sh ]; do sleep 1; done");
    let mut changed = plugin();
    changed["env"] = json!([{"name": "CHANGED", "value": "yes"}]);
    fake.write_kubeconfig(&site.pki, &json!({"exec": changed}));
    until("the plugin to hang", async || runs(&site) == 2).await;
    let hung = Instant::now();

    let _backend = site.register::<1>("a", Options::default).await;

    site.pki.write("tokens.csv", "root,root,1,system:masters\n");
    let root = site.anonymous().token("root");
    site.process.logs("--token-auth-file").await;
    assert_eq!(root.status(&things("a", "")).await, 200);

    fake.emit("ADDED", objects::api_service(&site.pki, "b"))
        .await;
    site.admin.wait_for_text("/portico/routes", "v1.b.").await;

    assert_eq!(site.admin.status("/api/v1/namespaces").await, 200);
    assert_eq!(site.admin.status("/readyz").await, 200);

    let plugin_timeout = Duration::from_secs(30);
    assert!(hung.elapsed() < plugin_timeout);
}

#[tokio::test]
async fn a_hung_plugin_does_not_outlive_portico() {
    let (fake, mut site) = start(Pki::new(), &json!({"token": "first"}), &[]).await;

    let hang = "echo $$ >plugin.pid; echo >>runs; while [ -e after.sh ]; do sleep 1; done";
    site.pki.write("after.sh", hang);
    let mut changed = plugin();
    changed["env"] = json!([{"name": "CHANGED", "value": "yes"}]);
    fake.write_kubeconfig(&site.pki, &json!({"exec": changed}));
    until("the plugin to hang", async || runs(&site) == 3).await;

    // It is empty once the process has ended, whether or not anything has reaped it.
    let command_line = format!("/proc/{}/cmdline", site.pki.read("plugin.pid").trim());
    let is_running = || fs::read(&command_line).is_ok_and(|line| !line.is_empty());
    assert!(is_running());

    site.process.signal("TERM");
    assert_eq!(site.process.exit_code().await, Some(0));
    until("the plugin to end", async || !is_running()).await;
}

struct Fault {
    printed: Value,
    then: &'static str,
    logged: &'static str,
}

#[tokio::test]
async fn what_a_failing_plugin_prints_reaches_no_log_and_no_caller() {
    let faults = [
        Fault {
            printed: json!({"token": "hush"}),
            then: "exit 3",
            logged: "exit status: 3",
        },
        Fault {
            printed: json!({"token": ["hush"]}),
            then: "",
            logged: "did not print an ExecCredential",
        },
        Fault {
            printed: json!({"token": "a", "expirationTimestamp": "hush"}),
            then: "",
            logged: "did not print an ExecCredential",
        },
        Fault {
            printed: json!({"token": "hush\nhush"}),
            then: "",
            logged: "no header may hold",
        },
        Fault {
            printed: json!({"clientKeyData": "hush"}),
            then: "",
            logged: "cannot be used",
        },
    ];

    join_all(faults.map(assert_stays_secret)).await;
}

async fn assert_stays_secret(fault: Fault) {
    let flags = ["--log-level=debug"];
    let expired = json!({"token": "old", "expirationTimestamp": "2001-01-01T00:00:00Z"});
    let (_fake, site) = start(Pki::new(), &expired, &flags).await;
    let _backend = site.register::<1>("a", Options::default).await;

    site.pki.write("after.sh", fault.then);
    offer(&site.pki, &fault.printed);
    site.process.logs(fault.logged).await;

    let carol = site.anonymous().token("good-carol");
    let path = things("a", "");
    let requests = [
        site.admin.get("/openapi/v3"),
        site.admin.get("/apis"),
        carol.get(&path),
    ];
    for reply in join_all(requests).await {
        let message = reply.message(503);
        assert_lacks(&message, "hush");
        assert_lacks(&message, fault.logged);
    }

    assert_lacks(&site.process.log(), "hush");
}

#[test]
fn a_client_command_shows_what_a_plugin_prints_to_standard_error() {
    let exec = json!({"command": "sh", "args": ["-c", "echo SSO session expired >&2; exit 1"]});
    let kubeconfig = json!({
        "current-context": "test",
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "clusters": [{"name": "test", "cluster": {"server": "https://127.0.0.1:1"}}],
        "users": [{"name": "test", "user": {"exec": exec}}],
    });
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, kubeconfig.to_string()).unwrap();

    let mut command = Command::new(env!("CARGO_BIN_EXE_portico"));
    command.args(["routes", "--kubeconfig"]).arg(file.path());

    let output = command.output().unwrap();
    assert_has(
        &String::from_utf8_lossy(&output.stderr),
        "SSO session expired",
    );
}
