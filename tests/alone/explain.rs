//! `portico explain` and `portico routes`.

use serde_json::{Value, json};

use crate::support::{
    assert_has, assert_lacks,
    backend::{Options, reply},
    objects::{self, Api, things},
    pki::expired,
    process::{ClosedPort, Output, PORTICO, run},
    site::{PROXY, Site},
};

/// Asks the running portico.
const LIVE: &[&str] = &["--kubeconfig=admin.kubeconfig"];
/// Reads the same files, and probes by itself.
const OFFLINE: &[&str] = &["--manifests=manifests", PROXY[0], PROXY[1]];

async fn site() -> Site {
    let site = Site::alone(&[]).await;

    let kubeconfig = objects::kubeconfig(site.port, &objects::certificate_user("admin"));
    site.pki.write("admin.kubeconfig", kubeconfig);
    site
}

fn portico(site: &Site, command: &[&str], mode: &[&str]) -> Output {
    run(&site.pki, PORTICO, &[command, mode].concat())
}

/// Checks that in both modes the report ends at `step`, with a remedy and with `clue`.
async fn assert_fails_at(site: &Site, manifest: &[Value], step: &str, clue: &str) {
    site.apply("a", manifest).await;

    for mode in [LIVE, OFFLINE] {
        let output = portico(site, &["explain", &things("a", ""), "-o", "json"], mode);
        let report: Value = serde_json::from_str(&output.out).expect(&output.err);
        let last = report["steps"].as_array().unwrap().last().unwrap();

        assert_eq!(output.code, 1, "{clue}: {last}");
        assert_eq!(last["step"], step, "{clue}: {last}");
        assert_eq!(last["outcome"], "failed", "{clue}: {last}");
        assert!(last["remedy"].is_string(), "{clue}: {last}");
        assert_has(&last.to_string(), clue);
    }
}

async fn assert_backend_fails_at(site: &Site, options: Options, step: &str, clue: &str) {
    let backend = site.backend("a", options);
    let api = objects::api(&site.pki, "a", &[backend.address]);

    assert_fails_at(site, &api, step, clue).await;
}

#[tokio::test]
async fn explain_and_serving_agree_on_which_paths_exist() {
    let site = site().await;
    let [_backend] = site.register("a", Options::default).await;

    for path in [
        "/apis",
        "/apis/a.example.com",
        "/apis/b.example.com",
        "/apis/apiregistration.k8s.io/v1/apiservices",
        "/api/v1/pods",
        "/version",
        "/livez",
        "/portico/routes",
        "/portico/other",
    ] {
        let report = site
            .admin
            .json(&format!("/portico/explain?path={path}"))
            .await;
        let is_served = site.admin.status(path).await == 200;

        assert_eq!(report["ok"], is_served, "{report}");
    }
}

#[tokio::test]
async fn explain_names_the_object_at_fault() {
    let site = site().await;
    let backend = site.backend("a", Options::default());
    let good = Api::new(&site.pki, "a", &[backend.address]);

    let no_api_service = [good.service.clone(), good.slices[0].clone()];
    assert_fails_at(&site, &no_api_service, "apiservice", "no APIService").await;

    let mut api = good.clone();
    objects::lose_service(&mut api.api_service);
    assert_fails_at(&site, &api.objects(), "service", "not present").await;

    let mut api = good.clone();
    api.api_service["spec"]["service"]["port"] = 8443.into();
    assert_fails_at(&site, &api.objects(), "port", "(443)").await;

    let mut api = good.clone();
    api.slices[0]["endpoints"][0]["conditions"] = json!({"ready": false});
    assert_fails_at(&site, &api.objects(), "endpoints", "out: not ready").await;
}

#[tokio::test]
async fn explain_names_a_refused_connection() {
    let site = site().await;
    let closed = ClosedPort::reserve();
    let api = objects::api(&site.pki, "a", &[closed.address()]);

    assert_fails_at(&site, &api, "tcp", "connection refused").await;
}

#[tokio::test]
async fn explain_names_the_fault_of_a_backends_certificate() {
    let site = site().await;
    let pki = &site.pki;
    pki.server("foreign", "ca", &["a.apis.svc"], |_| {});
    pki.server("stranger", "backend-ca", &["b.apis.svc"], |_| {});
    pki.server("old", "backend-ca", &["a.apis.svc"], expired);

    for (certificate, clue) in [
        ("foreign", "unknown authority"),
        ("stranger", "for [b.apis.svc], not for a.apis.svc"),
        ("old", "expired at 2001"),
    ] {
        assert_backend_fails_at(&site, Options::presenting(certificate), "tls", clue).await;
    }
}

fn always(status: u16, body: &'static str) -> Options {
    Options::answering(move |_, _| Some(reply(status, &body)))
}

#[tokio::test]
async fn explain_names_a_refused_proxy_certificate() {
    let site = site().await;

    for http1 in [false, true] {
        let other_ca = Options {
            client_ca: "ca",
            ..Options::with_http1(http1)
        };
        assert_backend_fails_at(&site, other_ca, "proxy-certificate", "CN=proxy").await;
    }

    assert_backend_fails_at(&site, always(401, "{}"), "proxy-certificate", "401").await;
}

#[tokio::test]
async fn explain_names_unusable_discovery() {
    let site = site().await;

    assert_backend_fails_at(&site, always(404, "{}"), "discovery", "404").await;

    let web_page = always(200, "<html>");
    assert_backend_fails_at(&site, web_page, "discovery", "not an APIResourceList").await;
}

#[tokio::test]
async fn reports_for_people_show_an_endpoint_that_is_down() {
    let site = site().await;
    let [_up, down] = site.register("a", Options::default).await;
    drop(down);
    site.wait_for_reason("a", "Passed").await;

    let report = portico(&site, &["explain", &things("a", "")], LIVE).success();
    assert_has(
        &report,
        "WARN  TCP                1 of 2 endpoints fail here",
    );
    assert!(report.ends_with("lists 1 resource\n"), "{report}");
    assert_lacks(&report, "\u{1b}");

    assert_eq!(
        portico(&site, &["routes"], OFFLINE).success(),
        "NAME               SOURCE     BACKEND      READY   AVAILABLE   REASON\n\
         v1.a.example.com   manifest   apis/a:443   1/2     True        Passed\n"
    );
}

#[tokio::test]
async fn routes_lists_all_and_exits_with_1_if_one_is_unavailable() {
    let site = site().await;
    let [_backend] = site.register("a", Options::default).await;
    site.wait_for_reason("a", "Passed").await;

    site.apply("b", &objects::api(&site.pki, "b", &[])).await;
    site.wait_for_reason("b", "EndpointsNotFound").await;

    let output = portico(&site, &["routes", "--context=test"], LIVE);
    assert_eq!(output.code, 1);
    assert_eq!(output.out.lines().count(), 3, "a heading and two rows");
}

#[tokio::test]
async fn routes_passes_on_a_refusal() {
    let site = site().await;
    let anonymous = objects::kubeconfig(site.port, &json!({}));
    site.pki.write("nobody.kubeconfig", anonymous);

    let output = portico(&site, &["routes"], &["--kubeconfig=nobody.kubeconfig"]);

    assert_eq!(output.code, 2);
    assert_has(&output.err, r#"cannot get path "/portico/routes""#);
}
