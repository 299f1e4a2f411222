//! `portico explain` and `portico routes`.

use serde_json::{Value, json};

use crate::support::{
    assert_has,
    backend::{Options, reply},
    objects::{self, things},
    pki::expired,
    process::{PORTICO, free_port, run},
    site::{PROXY, Site},
};

type Edit = fn(&mut Vec<Value>);

const LIVE: &[&str] = &["--kubeconfig=admin.kubeconfig"];
const OFFLINE: &[&str] = &["--manifests=manifests", PROXY[0], PROXY[1]];

async fn site() -> Site {
    let site = Site::alone(&[]).await;
    site.pki.write(
        "admin.kubeconfig",
        objects::kubeconfig(site.port, &objects::certificate_user("admin")),
    );
    site
}

#[tokio::test]
async fn explain_names_the_failing_step() {
    let site = site().await;
    let pki = &site.pki;
    pki.server("foreign", "ca", &["a.apis.svc"], |_| {});
    pki.server("stranger", "backend-ca", &["b.apis.svc"], |_| {});
    pki.server("old", "backend-ca", &["a.apis.svc"], expired);
    let presenting = |certificate| Options {
        certificate: Some(certificate),
        ..Options::default()
    };
    let answering =
        |status, body: &'static str| Options::answering(move |_, _| Some(reply(status, &body)));
    let same: Edit = |_| {};
    let cases: [(&str, &str, Options, Edit); 13] = [
        ("apiservice", "no APIService", Options::default(), |api| {
            drop(api.remove(0));
        }),
        ("service", "not present", Options::default(), |api| {
            objects::lose_service(&mut api[0]);
        }),
        ("port", "(443)", Options::default(), |api| {
            api[0]["spec"]["service"]["port"] = 8443.into();
        }),
        ("endpoints", "out: not ready", Options::default(), |api| {
            api[2]["endpoints"][0]["conditions"] = json!({"ready": false});
        }),
        ("tcp", "connection refused", Options::default(), |api| {
            api[2]["ports"][0]["port"] = free_port().into();
        }),
        ("tls", "unknown authority", presenting("foreign"), same),
        (
            "tls",
            "for [b.apis.svc], not for a.apis.svc",
            presenting("stranger"),
            same,
        ),
        ("tls", "expired at 2001", presenting("old"), same),
        (
            "proxy-certificate",
            "CN=proxy",
            Options {
                client_ca: "ca",
                ..Options::default()
            },
            same,
        ),
        (
            "proxy-certificate",
            "CN=proxy",
            Options {
                client_ca: "ca",
                http1: true,
                ..Options::default()
            },
            same,
        ),
        ("proxy-certificate", "401", answering(401, "{}"), same),
        ("discovery", "404", answering(404, "{}"), same),
        (
            "discovery",
            "not an APIResourceList",
            answering(200, "<html>"),
            same,
        ),
    ];
    for (step, clue, options, edit) in cases {
        let backend = site.backend("a", options);
        let mut api = objects::api(pki, "a", &[backend.address]);
        edit(&mut api);
        site.apply("a", &api).await;
        for mode in [LIVE, OFFLINE] {
            let output = run(
                pki,
                PORTICO,
                &[&["explain", &things("a", ""), "-o", "json"], mode].concat(),
            );
            let report: Value = serde_json::from_str(&output.out).expect(&output.err);
            let last = report["steps"].as_array().unwrap().last().unwrap();
            assert_eq!(
                (output.code, &last["step"], &last["outcome"]),
                (1, &json!(step), &json!("failed")),
                "{clue}: {last}"
            );
            assert!(last["remedy"].is_string());
            assert_has(&last.to_string(), clue);
        }
    }
}

#[tokio::test]
async fn reports_for_people() {
    let site = site().await;
    let [_up, down] = site.register("a", Options::default).await;
    drop(down);
    site.wait_for_reason("a", "Passed").await;
    let explained = run(
        &site.pki,
        PORTICO,
        &[&["explain", &things("a", "")], LIVE].concat(),
    )
    .success();
    assert_has(
        &explained,
        "WARN  TCP                1 of 2 endpoints fail here",
    );
    assert!(
        explained.ends_with("lists 1 resource\n") && !explained.contains('\u{1b}'),
        "{explained}"
    );
    assert_eq!(
        run(&site.pki, PORTICO, &[&["routes"], OFFLINE].concat()).success(),
        "NAME               SOURCE     BACKEND      READY   AVAILABLE   REASON\n\
         v1.a.example.com   manifest   apis/a:443   1/2     True        Passed\n"
    );

    site.apply("b", &objects::api(&site.pki, "b", &[])).await;
    site.wait_for_reason("b", "EndpointsNotFound").await;
    let faulty = run(
        &site.pki,
        PORTICO,
        &[&["routes", "--context=test"], LIVE].concat(),
    );
    assert_eq!((faulty.code, faulty.out.lines().count()), (1, 3));

    site.pki.write(
        "nobody.kubeconfig",
        objects::kubeconfig(site.port, &json!({})),
    );
    let refused = run(
        &site.pki,
        PORTICO,
        &["routes", "--kubeconfig=nobody.kubeconfig"],
    );
    assert_eq!(refused.code, 2);
    assert_has(&refused.err, "cannot get path \"/portico/routes\"");
}
