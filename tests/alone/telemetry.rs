//! Metrics, the audit log, logs and traces.

use std::{fs, process::Command};

use serde_json::{Value, json};
use tokio::{io::AsyncWriteExt, net::TcpStream};

use crate::support::{
    assert_has,
    backend::Options,
    client::read_rest,
    eventually,
    objects::things,
    pki::Pki,
    process::{PORTICO, Process},
    site::{CALLERS, SERVE, Site},
    until,
};

#[tokio::test]
async fn metrics_follow_the_routes() {
    let mut site = Site::alone(&["--metrics-address=127.0.0.1:0"]).await;
    let [backend] = site.register("a", Options::default).await;
    site.wait_for_reason("a", "Passed").await;
    let _watch = site.admin.stream(&things("a", "?watch=true")).await;
    site.admin.get(&things("chosen-by-a-caller", "")).await;
    let metrics = site.admin.get("/portico/metrics").await.text();
    for line in [
        r#"portico_requests_total{apiservice="v1.a.example.com",backend="default",code="200"} 2"#,
        r#"portico_request_duration_seconds_count{apiservice="v1.a.example.com",backend="default"} 2"#,
        r#"portico_open_watches{apiservice="v1.a.example.com",backend="default"} 1"#,
        r#"aggregator_unavailable_apiservice{name="v1.a.example.com"} 0"#,
        r#"portico_certificate_expiry_timestamp_seconds{certificate="proxy-client-cert"}"#,
    ] {
        assert_has(&metrics, line);
    }
    assert!(!metrics.contains("chosen"));
    assert_eq!(site.anonymous().status("/portico/metrics").await, 403);
    let documented = include_str!("../../docs/observability.md");
    for name in metrics
        .lines()
        .filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next())
    {
        assert_has(documented, &format!("`{name}`"));
    }

    drop(backend);
    site.admin.get(&things("a", "")).await;
    site.wait_for_reason("a", "FailedDiscoveryCheck").await;
    let mut plain = TcpStream::connect((
        "127.0.0.1",
        site.process.port("serving metrics address=").await,
    ))
    .await
    .unwrap();
    plain
        .write_all(b"GET /metrics HTTP/1.1\r\nhost: a\r\n\r\n")
        .await
        .unwrap();
    assert_has(
        &read_rest(&mut plain).await,
        r#"aggregator_unavailable_apiservice_total{name="v1.a.example.com",reason="FailedDiscoveryCheck"} 1"#,
    );
    assert_eq!(
        site.process
            .log()
            .matches("APIService is unavailable")
            .count(),
        1
    );
    site.apply("a", &[]).await;
    assert!(
        !site
            .admin
            .get("/portico/metrics")
            .await
            .text()
            .contains("v1.a.example.com")
    );
}

#[tokio::test]
async fn audit_events_and_rotation() {
    let site = Site::alone(&[
        "--audit-log-path=audit.log",
        "--audit-log-maxsize=1",
        "--audit-log-maxbackup=2",
    ])
    .await;
    let _backend = site.register::<1>("a", Options::default).await;
    let events = async |id: &str, count: usize| {
        let all = || {
            site.pki
                .read("audit.log")
                .lines()
                .filter_map(|line| serde_json::from_str::<Value>(line).ok())
                .collect::<Vec<_>>()
        };
        eventually("audit events", async || {
            Some(
                all()
                    .into_iter()
                    .filter(|it| it["auditID"] == id)
                    .collect::<Vec<_>>(),
            )
            .filter(|it| it.len() == count)
        })
        .await
    };
    drop(
        site.admin
            .header("audit-id", "watch")
            .header("impersonate-user", "bob")
            .stream(&things("a", "?watch=1"))
            .await,
    );
    let watch = events("watch", 2).await;
    let reference = json!({"apiGroup": "a.example.com", "apiVersion": "v1", "namespace": "default", "resource": "things"});
    for (pointer, value) in [
        ("/stage", json!("ResponseComplete")),
        ("/verb", json!("watch")),
        ("/level", json!("Metadata")),
        ("/objectRef", reference),
        ("/user/username", json!("admin")),
        ("/impersonatedUser/username", json!("bob")),
        ("/responseStatus/code", json!(200)),
        ("/sourceIPs", json!(["127.0.0.1"])),
        (
            "/annotations/authorization.k8s.io~1decision",
            json!("allow"),
        ),
    ] {
        assert_eq!(watch[1].pointer(pointer), Some(&value), "{pointer}");
    }
    assert_eq!(watch[0]["stage"], "ResponseStarted");
    site.anonymous()
        .header("audit-id", "refused")
        .token("secret")
        .get("/apis")
        .await;
    assert_eq!(events("refused", 1).await[0]["responseStatus"]["code"], 401);
    assert!(!site.pki.read("audit.log").contains("secret"));

    for _ in 0..100 {
        site.admin
            .get(&format!("/apis?{}", "x".repeat(50_000)))
            .await;
    }
    site.admin.header("audit-id", "last").get("/apis").await;
    events("last", 1).await;
    let logs = fs::read_dir(site.pki.path(""))
        .unwrap()
        .flatten()
        .filter(|entry| entry.file_name().to_string_lossy().starts_with("audit"));
    let sizes: Vec<_> = logs.map(|entry| entry.metadata().unwrap().len()).collect();
    assert!(
        sizes.len() == 3 && sizes.iter().all(|size| *size <= 1 << 20),
        "{sizes:?}"
    );
}

#[tokio::test]
async fn a_stuck_audit_disk_drops_events_and_no_request() {
    let pki = std::sync::Arc::new(Pki::new());
    assert!(
        Command::new("mkfifo")
            .arg(pki.path("stuck"))
            .status()
            .unwrap()
            .success()
    );
    let site = Site::ready(pki, &[CALLERS[0], "--audit-log-path=stuck"]).await;
    for _ in 0..400 {
        assert_eq!(
            site.admin
                .http1(true)
                .status(&format!("/apis?{}", "x".repeat(50_000)))
                .await,
            200
        );
    }
    let metrics = site.admin.get("/portico/metrics").await.text();
    assert!(
        metrics.contains(r#"{result="dropped"}"#) && !metrics.contains(r#"{result="dropped"} 0"#)
    );
}

#[tokio::test]
async fn logs_as_json() {
    let pki = Pki::new();
    pki.write("manifests/a.yaml", "");
    let process = Process::start(
        &pki,
        PORTICO,
        &[&SERVE[..], &["--logging-format=json"]].concat(),
    );
    until("the start", async || {
        process.log().contains("\"message\":\"serving\"") && process.log().ends_with('\n')
    })
    .await;
    assert!(
        process
            .log()
            .lines()
            .all(|line| serde_json::from_str::<Value>(line).unwrap()["level"].is_string())
    );
}

#[cfg(feature = "otlp")]
#[tokio::test]
async fn traces_continue_the_callers() {
    use tokio::io::AsyncReadExt;

    let collector = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let site = Site::alone(&[&format!(
        "--otlp-endpoint=http://{}/v1/traces",
        collector.local_addr().unwrap()
    )])
    .await;
    let _backend = site.register::<1>("a", Options::default).await;
    let (trace, parent) = ("61".repeat(16), "62".repeat(8));
    let seen = site
        .admin
        .header("traceparent", &format!("00-{trace}-{parent}-01"))
        .get(&things("a", ""))
        .await
        .json();
    let passed = seen["headers"]["traceparent"][0].as_str().unwrap();
    assert!(
        passed.contains(&trace) && !passed.contains(&parent),
        "{passed}"
    );

    let (mut export, mut bytes) = (collector.accept().await.unwrap().0, Vec::new());
    while !["a".repeat(16).as_str(), "bbbbbbbb", "v1.a.example.com"]
        .iter()
        .all(|part| String::from_utf8_lossy(&bytes).contains(part))
    {
        assert_ne!(export.read_buf(&mut bytes).await.unwrap(), 0);
    }
}
