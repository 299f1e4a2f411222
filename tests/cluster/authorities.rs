//! portico lets in nobody whom kube-apiserver turns away.

use serde_json::json;

use crate::support::{
    assert_has, chains,
    client::Client,
    control_plane::ControlPlane,
    objects::{self, things},
    pki::organization,
    process::{free_port, run},
    until,
};

const PUBLISHED: &str =
    "/api/v1/namespaces/kube-system/configmaps/extension-apiserver-authentication";
const SECRETS: &str = "/api/v1/secrets";

#[tokio::test]
#[ignore = "needs a control plane"]
async fn the_verdicts_on_chains_are_those_of_the_real_server() {
    let plane = ControlPlane::start().await;

    for (name, is_accepted) in chains::all(&plane.pki) {
        // Go ends the handshake over a certificate that it cannot parse.
        let reply = plane.client(Some(&name)).try_send("GET", SECRETS, "").await;
        assert_eq!(
            reply.map_or(401, |reply| reply.status),
            if is_accepted { 200 } else { 401 },
            "{name}"
        );
    }
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn retired_cas_and_names_get_401() {
    let plane = ControlPlane::start().await;
    let pki = &plane.pki;
    let early = plane.portico(&[]).await;
    let _backend = plane.register(&early, "a").await;

    pki.authority("retired-ca", None);
    pki.authority("retired-proxy-ca", None);
    pki.issue(
        "mallory",
        Some("retired-ca"),
        organization("system:masters"),
    );
    pki.issue("former", Some("proxy-ca"), |_| {});
    pki.issue("aggregator-of-old", Some("retired-proxy-ca"), |params| {
        params
            .distinguished_name
            .push(rcgen::DnType::CommonName, "aggregator");
    });
    pki.write(
        "old-cas.crt",
        pki.read("ca.crt") + &pki.read("retired-ca.crt"),
    );

    let old_flags = [
        "--client-ca-file=old-cas.crt",
        "--requestheader-client-ca-file=retired-proxy-ca.crt",
        "--requestheader-allowed-names=former",
    ];
    let retired = plane.start_apiserver(free_port(), &old_flags).await;
    until("the union", async || {
        plane.admin.get(PUBLISHED).await.text().contains("former")
    })
    .await;
    drop(retired);

    early.process.logs("has grown").await;
    let late = plane.portico(&[]).await;
    assert_has(&late.process.log(), "set --requestheader-allowed-names");

    for port in [plane.port, early.port, late.port] {
        for path in [SECRETS, &things("a", "")] {
            assert_eq!(
                Client::new(pki, port, Some("alice")).status(path).await,
                200
            );

            for name in ["mallory", "former", "aggregator-of-old"] {
                let caller = Client::new(pki, port, Some(name)).header("x-remote-user", "alice");
                assert_eq!(caller.status(path).await, 401, "{name} at {port}{path}");
            }
        }
    }
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn a_ca_that_is_rotated_out_while_portico_serves_stops_working() {
    let plane = ControlPlane::start().await;
    let pki = &plane.pki;
    pki.write("clients.crt", pki.read("ca.crt"));

    let port = free_port();
    let _rotating = plane
        .start_apiserver(port, &["--client-ca-file=clients.crt"])
        .await;
    pki.write(
        "bob.kubeconfig",
        objects::kubeconfig(port, &json!({"token": "bob-token"})),
    );
    let site = plane.portico(&["--kubeconfig=bob.kubeconfig"]).await;
    let alice = site.client("alice");
    assert_eq!(alice.status(SECRETS).await, 200);

    // As with kubeadm, the new CA has the name of the old.
    pki.issue("next-ca", None, |params| {
        params.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
        params
            .distinguished_name
            .push(rcgen::DnType::CommonName, "ca");
    });
    pki.write("clients.crt", pki.read("next-ca.crt"));

    Client::new(pki, port, Some("alice"))
        .wait_for(SECRETS, 401)
        .await;
    alice.wait_for(SECRETS, 401).await;
    assert_has(&site.process.log(), "set --client-ca-file");
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn the_manuals_serving_certificate_is_no_login() {
    let plane = ControlPlane::start().await;
    let pki = &plane.pki;
    pki.write("kubeadm/front-proxy-ca.crt", pki.read("proxy-ca.crt"));
    pki.write("kubeadm/front-proxy-ca.key", pki.read("proxy-ca.key"));
    pki.write("kubeadm/ca.crt", pki.read("ca.crt"));
    pki.write("kubeadm/ca.key", pki.read("ca.key"));

    let manual = include_str!("../../docs/deploying.md");
    let (_, rest) = manual.split_once("pki=/etc/kubernetes/pki").unwrap();
    let (commands, _) = rest.split_once("```").unwrap();
    let script = format!("cd kubeadm; PATH=$KUBEBUILDER_ASSETS:$PATH; pki=.{commands}");
    run(pki, "sh", &["-ec", &script]).success();

    assert_eq!(
        plane.client(Some("kubeadm/serving")).status("/apis").await,
        401
    );
}
