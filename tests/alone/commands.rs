//! The command line: the demo, the config file, and errors at start-up.

use std::sync::Arc;

use crate::support::{
    assert_has,
    pki::Pki,
    process::{PORTICO, Process, run},
    site::{SERVE, Site},
};

#[tokio::test]
async fn the_demo_prints_commands_that_work_and_reopens_its_folder() {
    let pki = Pki::new();
    for _ in 0..2 {
        let mut demo = Process::start(
            &pki,
            PORTICO,
            &["demo", "--secure-port=0", "--dir=it's a demo"],
        );
        demo.logs("Ctrl-C").await;
        let log = demo.log();
        let commands = log
            .lines()
            .filter(|line| line.starts_with("  ") && !line.contains("kubectl"));
        let outputs: Vec<_> = commands
            .map(|command| run(&pki, "sh", &["-c", command]).success())
            .collect();
        assert_eq!(outputs.len(), 3);
        for (output, wanted) in outputs.iter().zip([
            "\"servedTo\": \"alice\"",
            "demo.portico.dev/v1",
            "2 of 2 in use",
        ]) {
            assert_has(output, wanted);
        }
        demo.signal("INT");
        assert_eq!(demo.exit_code().await, Some(0));
    }
    assert_has(
        &run(&pki, PORTICO, &["demo", "--dir=."]).err,
        "holds other files",
    );
}

#[tokio::test]
async fn flags_override_the_config_file() {
    let pki = Arc::new(Pki::new());
    pki.write("manifests/none.yaml", "");
    let config = "\u{feff}apiVersion: portico/v1\r\nkind: Config\r\nbindAddress: 127.0.0.1\r\nsecurePort: 1\r\ntlsCertFile: ../serving.crt\r\n\
                  tlsPrivateKeyFile: ../serving.key\r\nanonymousAuth: no\r\nmanifests: [absent]\r\nzone:\r\n";
    pki.write("etc/portico.yaml", config);
    let process = Process::start(
        &pki,
        PORTICO,
        &[
            "serve",
            "--secure-port",
            "0",
            "--config",
            "etc/portico.yaml",
            "--manifests=manifests",
        ],
    );
    let site = Site::of(pki, process).await;
    assert_ne!(site.port, 1);
    assert_eq!(site.anonymous().status("/apis").await, 401);

    site.pki.write(
        "bad.yaml",
        "kind: Config\ntls-cert-file: a\nsecurPort: 1\nrequestTimeout: 60\nworkers: [1]\n",
    );
    let output = run(&site.pki, PORTICO, &["serve", "--config=bad.yaml"]);
    assert_eq!(output.code, 2);
    for wanted in [
        "bad.yaml: apiVersion",
        "mean \"tlsCertFile\"",
        "mean \"securePort\"",
        "requestTimeout: invalid value '60'",
        "workers: takes one value",
    ] {
        assert_has(&output.err, wanted);
    }
}

#[test]
fn start_up_errors_name_the_flag_and_the_file() {
    let pki = Pki::new();
    pki.write("manifests/none.yaml", "");
    pki.write(
        "bad.kubeconfig",
        "users:\n- user: {token: secret\n  name: [",
    );
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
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
        (
            &format!("--secure-port={}", taken.local_addr().unwrap().port()),
            "--secure-port",
        ),
    ] {
        let output = run(&pki, PORTICO, &[&SERVE[..], &[flag]].concat());
        assert!(
            output.code == 2 && !output.err.contains("secret"),
            "{flag}: {}",
            output.err
        );
        assert_has(&output.err, wanted);
    }
    assert_has(&run(&pki, PORTICO, &["serve"]).err, "portico demo");
    assert_has(
        &run(&pki, PORTICO, &["completions", "bash"]).success(),
        "--proxy-client-cert-file",
    );
}
