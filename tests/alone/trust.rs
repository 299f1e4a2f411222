//! Which backends portico believes.

use serde_json::{Value, json};

use crate::support::{
    assert_has,
    backend::Options,
    objects::{self, things},
    pki::expired,
    site::Site,
};

#[tokio::test]
async fn certificates_are_judged_as_go_judges_them() {
    let site = Site::alone(&[]).await;
    let pki = &site.pki;
    for (name, host) in [
        ("plain", "a.apis.svc"),
        ("wildcard", "*.APIS.svc"),
        ("too-wild", "*.svc"),
        ("stranger", "b.apis.svc"),
    ] {
        pki.server(name, "backend-ca", &[host], |_| {});
    }
    pki.server("old", "backend-ca", &["a.apis.svc"], expired);
    pki.server("for-clients", "backend-ca", &["a.apis.svc"], |it| {
        it.extended_key_usages = vec![rcgen::ExtendedKeyUsagePurpose::ClientAuth];
    });
    pki.issue("a.apis.svc", Some("backend-ca"), |_| {});
    pki.server("under-leaf", "plain", &["a.apis.svc"], |_| {});
    pki.issue("version1", Some("backend-ca"), |_| {});
    pki.downgrade("version1", "backend-ca");
    pki.server("stolen", "backend-ca", &["a.apis.svc"], |_| {});
    pki.write("stolen.key", pki.read("plain.key"));
    pki.write(
        "damaged.crt",
        "-----BEGIN CERTIFICATE-----\nbm8=\n-----END CERTIFICATE-----\n",
    );
    pki.write(
        "half-damaged.crt",
        pki.read("damaged.crt") + &pki.read("backend-ca.crt"),
    );

    for (certificate, bundle, refusal) in [
        ("plain", "half-damaged", None),
        ("plain", "damaged", Some("damaged")),
        ("plain", "backend-ca", None),
        ("plain", "ca", Some("unknown authority")),
        ("plain", "plain", None),
        ("plain", "system", Some("unknown authority")),
        ("wildcard", "backend-ca", None),
        ("too-wild", "backend-ca", Some("another name")),
        ("stranger", "insecure", None),
        ("stranger", "backend-ca", Some("another name")),
        ("a.apis.svc", "backend-ca", Some("another name")),
        ("old", "backend-ca", Some("expired")),
        ("for-clients", "backend-ca", Some("not for this use")),
        ("under-leaf", "plain", Some("may not sign")),
        ("version1", "insecure", None),
        ("stolen", "insecure", Some("handshake")),
    ] {
        let backend = site.backend(
            "a",
            Options {
                certificate: Some(certificate),
                ..Options::default()
            },
        );
        let mut api = objects::api(pki, "a", &[backend.address]);
        api[0]["spec"]["caBundle"] = if matches!(bundle, "system" | "insecure") {
            Value::Null
        } else {
            pki.bundle(bundle).into()
        };
        api[0]["spec"]["insecureSkipTLSVerify"] = json!(bundle == "insecure");
        site.apply("a", &api).await;
        let reply = site.admin.get(&things("a", "")).await;
        match refusal {
            None => assert_eq!(
                reply.status,
                200,
                "{certificate} under {bundle}: {}",
                reply.text()
            ),
            Some(cause) => assert_has(&reply.message(503), cause),
        }
    }
}

#[tokio::test]
async fn no_connection_is_shared_between_trust_settings() {
    let site = Site::alone(&["--workers=1"]).await;
    let [backend] = site.register("a", Options::default).await;
    let mut twin = objects::api_service(&site.pki, "twin");
    twin["spec"]["service"]["name"] = "a".into();
    twin["spec"]["caBundle"] = site.pki.bundle("ca").into();
    site.apply("twin", &[twin]).await;
    assert_eq!(
        (
            site.admin.status(&things("a", "")).await,
            site.admin.status(&things("twin", "")).await
        ),
        (200, 503)
    );

    let mut api = objects::api(&site.pki, "a", &[backend.address]);
    api[0]["spec"]["caBundle"] = site.pki.bundle("proxy-ca").into();
    site.apply("a", &api).await;
    assert_eq!(site.admin.status(&things("a", "")).await, 503);
}
