//! The command line: the demo, the config file, and errors at start-up.

use std::{net::TcpListener, sync::Arc};

use crate::support::{
    assert_has, assert_lacks,
    pki::Pki,
    process::{PORTICO, Process, run},
    site::{SERVE, Site},
};

/// Starts the demo, runs the commands that it suggests, and interrupts it.
async fn try_the_demo(pki: &Pki) {
    let arguments = ["demo", "--secure-port=0", "--dir=it's a demo"];
    let mut demo = Process::start(pki, PORTICO, &arguments);
    demo.logs("Ctrl-C").await;

    let log = demo.log();
    let outputs: Vec<_> = log
        .lines()
        .filter(|line| line.starts_with("  ") && !line.contains("kubectl"))
        .map(|command| run(pki, "sh", &["-c", command]).success())
        .collect();

    assert_eq!(outputs.len(), 3);
    assert_has(&outputs[0], r#""servedTo": "alice""#);
    assert_has(&outputs[1], "demo.portico.dev/v1");
    assert_has(&outputs[2], "2 of 2 in use");

    demo.signal("INT");
    assert_eq!(demo.exit_code().await, Some(0));
}

#[tokio::test]
async fn the_demo_prints_commands_that_work_and_reopens_its_folder() {
    let pki = Pki::new();

    try_the_demo(&pki).await;
    try_the_demo(&pki).await;
}

#[test]
fn the_demo_refuses_a_folder_with_other_files() {
    let output = run(&Pki::new(), PORTICO, &["demo", "--dir=."]);

    assert_has(&output.err, "holds other files");
}

#[tokio::test]
async fn flags_override_the_config_file() {
    // As a Windows editor saves it.
    const CONFIG: &str = "\u{feff}\
        apiVersion: portico/v1\r\n\
        kind: Config\r\n\
        bindAddress: 127.0.0.1\r\n\
        securePort: 1\r\n\
        tlsCertFile: ../serving.crt\r\n\
        tlsPrivateKeyFile: ../serving.key\r\n\
        anonymousAuth: no\r\n\
        manifests: [absent]\r\n\
        zone:\r\n";

    let pki = Arc::new(Pki::new());
    pki.write("manifests/none.yaml", "");
    pki.write("etc/portico.yaml", CONFIG);

    let arguments = [
        "serve",
        "--secure-port",
        "0",
        "--config",
        "etc/portico.yaml",
        "--manifests=manifests",
    ];
    let process = Process::start(&pki, PORTICO, &arguments);
    let site = Site::of(pki, process).await;

    assert_ne!(site.port, 1);
    assert_eq!(site.anonymous().status("/apis").await, 401);
}

#[test]
fn every_fault_of_a_config_file_is_reported() {
    const CONFIG: &str = "\
        kind: Config\n\
        tls-cert-file: a\n\
        securPort: 1\n\
        requestTimeout: 60\n\
        workers: [1]\n";

    let pki = Pki::new();
    pki.write("bad.yaml", CONFIG);

    let output = run(&pki, PORTICO, &["serve", "--config=bad.yaml"]);

    assert_eq!(output.code, 2);
    assert_has(&output.err, "bad.yaml: apiVersion");
    assert_has(&output.err, r#"mean "tlsCertFile""#);
    assert_has(&output.err, r#"mean "securePort""#);
    assert_has(&output.err, "requestTimeout: invalid value '60'");
    assert_has(&output.err, "workers: takes one value");
}

#[test]
fn start_up_errors_name_the_flag_and_the_file() {
    let pki = Pki::new();
    pki.write("manifests/none.yaml", "");
    pki.write(
        "bad.kubeconfig",
        "users:\n- user: {token: secret\n  name: [",
    );

    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let taken_port = format!("--secure-port={}", listener.local_addr().unwrap().port());

    for (flag, wanted) in [
        (
            "--tls-cert-file=absent.crt",
            "--tls-cert-file absent.crt: No such file",
        ),
        (
            "--tls-private-key-file=alice.key",
            "alice.key: the key does not belong",
        ),
        (
            "--client-ca-file=alice.key",
            "--client-ca-file alice.key: holds no PEM certificate",
        ),
        ("--token-auth-file=/dev/zero", "not a regular file"),
        (
            "--proxy-client-cert-file=proxy.crt",
            "--proxy-client-key-file",
        ),
        ("--kubeconfig=bad.kubeconfig", "--kubeconfig bad.kubeconfig"),
        ("--in-cluster", "use --kubeconfig"),
        (
            "--audit-log-path=absent/audit.log",
            "--audit-log-path absent/audit.log",
        ),
        ("--request-timeout=5", "expected a duration"),
        (&taken_port, "--secure-port"),
    ] {
        let output = run(&pki, PORTICO, &[&SERVE[..], &[flag]].concat());

        assert_eq!(output.code, 2, "{flag}: {}", output.err);
        assert_has(&output.err, wanted);
        assert_lacks(&output.err, "secret");
    }
}

#[test]
fn serve_without_flags_suggests_the_demo() {
    let output = run(&Pki::new(), PORTICO, &["serve"]);

    assert_has(&output.err, "portico demo");
}

#[test]
fn completions_know_the_flags() {
    let script = run(&Pki::new(), PORTICO, &["completions", "bash"]).success();

    assert_has(&script, "--proxy-client-cert-file");
}
