//! Which backends portico believes.

use rcgen::ExtendedKeyUsagePurpose;
use serde_json::Value;

use crate::support::{
    assert_has,
    backend::Options,
    client::Reply,
    objects::{self, Api, things},
    pki::expired,
    site::Site,
};

const HOST: &[&str] = &["a.apis.svc"];

/// What an APIService says about its backend's certificate.
#[derive(Clone, Copy, Debug)]
enum Trust {
    Bundle(&'static str),
    SystemRoots,
    Insecure,
}

const USUAL: Trust = Trust::Bundle("backend-ca");

/// Sends a request to a new backend that presents `certificate`.
async fn request(site: &Site, certificate: &'static str, trust: Trust) -> Reply {
    let backend = site.backend("a", Options::presenting(certificate));
    let mut api = Api::new(&site.pki, "a", &[backend.address]);

    let spec = &mut api.api_service["spec"];
    spec["insecureSkipTLSVerify"] = matches!(trust, Trust::Insecure).into();
    spec["caBundle"] = match trust {
        Trust::Bundle(name) => site.pki.bundle(name).into(),
        Trust::SystemRoots | Trust::Insecure => Value::Null,
    };

    site.apply("a", &api.objects()).await;
    site.admin.get(&things("a", "")).await
}

async fn assert_accepted(site: &Site, certificate: &'static str, trust: Trust) {
    let reply = request(site, certificate, trust).await;
    let text = reply.text();
    assert_eq!(reply.status, 200, "{certificate} under {trust:?}: {text}");
}

async fn assert_refused(site: &Site, certificate: &'static str, trust: Trust, cause: &str) {
    let reply = request(site, certificate, trust).await;
    assert_has(&reply.message(503), cause);
}

#[tokio::test]
async fn a_bundle_must_hold_the_certificate_or_its_issuer() {
    let site = Site::alone(&[]).await;
    site.pki.server("plain", "backend-ca", HOST, |_| {});

    assert_accepted(&site, "plain", USUAL).await;
    assert_refused(&site, "plain", Trust::Bundle("ca"), "unknown authority").await;
    assert_accepted(&site, "plain", Trust::Bundle("plain")).await;
    assert_refused(&site, "plain", Trust::SystemRoots, "unknown authority").await;
}

#[tokio::test]
async fn a_damaged_certificate_in_a_bundle_is_skipped() {
    const DAMAGED: &str = "-----BEGIN CERTIFICATE-----\nbm8=\n-----END CERTIFICATE-----\n";

    let site = Site::alone(&[]).await;
    let pki = &site.pki;
    pki.server("plain", "backend-ca", HOST, |_| {});
    pki.write("damaged.crt", DAMAGED);
    pki.concatenate(&["damaged.crt", "backend-ca.crt"], "half-damaged.crt");

    assert_accepted(&site, "plain", Trust::Bundle("half-damaged")).await;
    assert_refused(&site, "plain", Trust::Bundle("damaged"), "damaged").await;
}

#[tokio::test]
async fn names_are_matched_as_go_matches_them() {
    let site = Site::alone(&[]).await;
    let pki = &site.pki;

    pki.server("wildcard", "backend-ca", &["*.APIS.svc"], |_| {});
    assert_accepted(&site, "wildcard", USUAL).await;

    pki.server("too-wild", "backend-ca", &["*.svc"], |_| {});
    assert_refused(&site, "too-wild", USUAL, "another name").await;

    pki.server("stranger", "backend-ca", &["b.apis.svc"], |_| {});
    assert_accepted(&site, "stranger", Trust::Insecure).await;
    assert_refused(&site, "stranger", USUAL, "another name").await;

    // It has the host only as its common name.
    pki.issue("a.apis.svc", Some("backend-ca"), |_| {});
    assert_refused(&site, "a.apis.svc", USUAL, "another name").await;
}

#[tokio::test]
async fn an_expired_or_misissued_certificate_is_refused() {
    let site = Site::alone(&[]).await;
    let pki = &site.pki;

    pki.server("old", "backend-ca", HOST, expired);
    assert_refused(&site, "old", USUAL, "expired").await;

    pki.server("for-clients", "backend-ca", HOST, |params| {
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
    });
    assert_refused(&site, "for-clients", USUAL, "not for this use").await;

    pki.server("leaf", "backend-ca", HOST, |_| {});
    pki.server("under-leaf", "leaf", HOST, |_| {});
    assert_refused(&site, "under-leaf", Trust::Bundle("leaf"), "may not sign").await;
}

#[tokio::test]
async fn without_verification_any_certificate_will_do_but_only_with_its_key() {
    let site = Site::alone(&[]).await;
    let pki = &site.pki;

    pki.issue("version1", Some("backend-ca"), |_| {});
    pki.downgrade("version1", "backend-ca");
    assert_accepted(&site, "version1", Trust::Insecure).await;

    pki.server("stolen", "backend-ca", HOST, |_| {});
    pki.copy("alice.key", "stolen.key");
    assert_refused(&site, "stolen", Trust::Insecure, "handshake").await;
}

#[tokio::test]
async fn no_connection_is_shared_between_trust_settings() {
    let site = Site::alone(&["--workers=1"]).await;
    let [backend] = site.register("a", Options::default).await;

    let mut twin = objects::api_service(&site.pki, "twin");
    twin["spec"]["service"]["name"] = "a".into();
    twin["spec"]["caBundle"] = site.pki.bundle("ca").into();
    site.apply("twin", &[twin]).await;

    assert_eq!(site.admin.status(&things("a", "")).await, 200);
    assert_eq!(site.admin.status(&things("twin", "")).await, 503);

    let mut api = Api::new(&site.pki, "a", &[backend.address]);
    api.api_service["spec"]["caBundle"] = site.pki.bundle("proxy-ca").into();
    site.apply("a", &api.objects()).await;

    assert_eq!(site.admin.status(&things("a", "")).await, 503);
}
