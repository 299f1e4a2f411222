//! Discovery and verdicts with no cluster.

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};

use crate::support::{
    backend::{Options, reply, streamed},
    client::{Client, receive},
    objects::{self, AGGREGATED_DISCOVERY, Api},
    site::Site,
};

const API_SERVICES: &str = "/apis/apiregistration.k8s.io/v1/apiservices";

/// With a group of five versions, and two groups of the same low priority.
async fn site_with_groups() -> Site {
    let site = Site::alone(&[]).await;

    let api_service = |group, version, group_priority: u32, version_priority: u32| {
        let mut object = objects::api_service(&site.pki, "none");
        objects::set_group_version(&mut object, group, version);
        object["spec"]["groupPriorityMinimum"] = group_priority.into();
        object["spec"]["versionPriority"] = version_priority.into();
        object
    };
    let manifest = [
        api_service("high", "foo1", 20_000, 1),
        api_service("high", "v1", 20_000, 1),
        api_service("high", "v2beta1", 20_000, 1),
        api_service("high", "v10", 20_000, 1),
        api_service("high", "v1alpha1", 20_000, 9),
        api_service("a", "v2", 5, 1),
        api_service("b", "v1", 5, 1),
        objects::service("none"),
    ];

    site.apply("a", &manifest).await;
    site.admin.wait_for("/apis/high", 200).await;
    site
}

/// Gets the aggregated form even at `q=0`, as from kube-apiserver.
fn aggregated_client(site: &Site) -> Client {
    let accept = format!("application/json,{AGGREGATED_DISCOVERY};q=0");
    site.admin.header("accept", &accept)
}

/// The string at `pointer` in each item.
fn pluck<'a>(list: &'a Value, pointer: &str) -> Vec<&'a str> {
    let items = list.as_array().unwrap().iter();
    items
        .map(|item| item.pointer(pointer).unwrap().as_str().unwrap())
        .collect()
}

#[tokio::test]
async fn groups_and_versions_come_in_kubernetes_order() {
    let site = site_with_groups().await;

    let group = site.admin.json("/apis/high").await;
    let versions = pluck(&group["versions"], "/version");
    assert_eq!(versions, ["v1alpha1", "v10", "v1", "v2beta1", "foo1"]);

    let legacy = site.admin.json("/apis").await;
    let groups = pluck(&legacy["groups"], "/name");
    assert_eq!(groups, ["apiregistration.k8s.io", "high", "b", "a"]);

    let aggregated = aggregated_client(&site).json("/apis").await;
    let groups = pluck(&aggregated["items"], "/metadata/name");
    assert_eq!(groups, ["apiregistration.k8s.io", "high", "a", "b"]);
}

#[tokio::test]
async fn the_aggregated_form_is_served_at_the_roots_and_can_be_cached() {
    let site = site_with_groups().await;
    let client = aggregated_client(&site);

    let document = client.get("/apis").await;
    assert_eq!(document.header("content-type"), AGGREGATED_DISCOVERY);

    let caching = client.header("if-none-match", document.header("etag"));
    assert_eq!(caching.status("/apis").await, 304);

    assert_eq!(client.json("/apis/").await["kind"], "APIGroupList");
    assert_eq!(client.json("/api").await["items"], json!([]));
}

#[tokio::test]
async fn the_media_type_is_negotiated() {
    let site = site_with_groups().await;

    for (accept, start) in [
        ("application/yaml", "apiVersion: v1"),
        ("application/vnd.kubernetes.protobuf", "k8s\0"),
    ] {
        let document = site.admin.header("accept", accept).text("/apis").await;
        assert!(document.starts_with(start), "{accept}");
    }

    let browser = site.admin.header("accept", "text/html");
    assert_eq!(browser.status("/apis").await, 406);
}

#[tokio::test]
async fn anonymous_callers_and_absent_groups_get_no_discovery() {
    let site = site_with_groups().await;

    assert_eq!(site.anonymous().status("/apis").await, 403);
    assert_eq!(site.admin.status("/apis/absent").await, 404);
}

#[tokio::test]
async fn the_version_has_kubernetes_form() {
    let site = Site::alone(&[]).await;

    assert_eq!(site.admin.json("/version").await["major"], "1");
}

/// A backend with an aggregated document, which also claims a group that is not its own.
fn with_aggregated_document() -> Options {
    let resources = json!([null, {"resource": "fromv2", "verbs": ["get"]}]);
    let document = json!({"items": [
        {"metadata": {"name": "apps"}, "versions": [{"version": "v1"}]},
        {
            "metadata": {"name": "a.example.com"},
            "versions": [{"version": "v1", "resources": resources}],
        },
    ]});

    Options::answering(move |head, _| (head.uri.path() == "/apis").then(|| reply(200, &document)))
}

#[tokio::test]
async fn a_backends_aggregated_document_counts_only_for_its_own_group() {
    let site = Site::alone(&[]).await;
    let [_backend] = site.register("a", with_aggregated_document).await;

    let version = site.wait_for_freshness("a", "Current").await;
    let filled_in = json!({
        "resource": "fromv2",
        "responseKind": {"group": "", "version": "", "kind": ""},
        "scope": "Cluster",
        "singularResource": "",
        "verbs": ["get"],
    });
    assert_eq!(version["resources"], json!([filled_in]));

    assert_eq!(site.admin.status("/apis/apps").await, 404);
}

#[tokio::test]
async fn a_backend_goes_stale_and_comes_back() {
    let site = Site::alone(&[]).await;
    let [backend] = site.register("a", with_aggregated_document).await;
    site.wait_for_freshness("a", "Current").await;

    let watch_path = format!("{API_SERVICES}?watch=true");
    let mut watch = site.admin.stream(&watch_path).await;
    receive(&mut watch, "Passed").await;

    // No request goes to the backend, so it is the periodic probe that must find it dead.
    let address = backend.address;
    drop(backend);

    let stale = site.wait_for_freshness("a", "Stale").await;
    assert_eq!(stale["resources"], Value::Null);
    receive(&mut watch, "FailedDiscoveryCheck").await;

    let as_table = "application/json;as=Table;v=v1;g=meta.k8s.io";
    let table = site
        .admin
        .header("accept", as_table)
        .json(API_SERVICES)
        .await;
    let cells = &table["rows"][0]["cells"];
    assert_eq!(cells[0], "v1.a.example.com");
    assert_eq!(cells[1], "apis/a");
    assert_eq!(cells[2], "False (FailedDiscoveryCheck)");

    let same_address = Options {
        address,
        ..Options::default()
    };
    let _backend = site.backend("a", same_address);

    let current = site.wait_for_freshness("a", "Current").await;
    assert_eq!(current["resources"][0]["resource"], "things");
}

#[tokio::test]
async fn api_services_cannot_be_deleted_and_an_absent_one_is_404() {
    let site = Site::alone(&[]).await;
    let [_backend] = site.register("a", Options::default).await;

    let present = format!("{API_SERVICES}/v1.a.example.com");
    assert_eq!(site.admin.send("DELETE", &present, "").await.status, 405);

    let absent = format!("{API_SERVICES}/v1.b");
    assert_eq!(site.admin.status(&absent).await, 404);
}

#[tokio::test]
async fn verdicts_have_kubernetes_reasons() {
    let site = Site::alone(&[]).await;
    let broken = site.backend("a", Options::answering(|_, _| Some(reply(500, &""))));

    let mut api = Api::new(&site.pki, "a", &[broken.address]);
    site.apply("a", &api.objects()).await;
    site.wait_for_reason("a", "FailedDiscoveryCheck").await;

    site.apply("a", &objects::api(&site.pki, "a", &[])).await;
    site.wait_for_reason("a", "EndpointsNotFound").await;

    api.slices[0]["endpoints"][0]["conditions"] = json!({"ready": false});
    site.apply("a", &api.objects()).await;
    site.wait_for_reason("a", "MissingEndpoints").await;

    api.api_service["spec"]["service"]["port"] = 8443.into();
    site.apply("a", &api.objects()).await;
    site.wait_for_reason("a", "ServicePortError").await;

    objects::lose_service(&mut api.api_service);
    site.apply("a", &api.objects()).await;
    site.wait_for_reason("a", "ServiceNotFound").await;
}

fn endless_answers() -> Options {
    let mebibyte = Bytes::from(vec![b' '; 1 << 20]);
    Options::answering(move |_, _| Some(streamed(stream::repeat(mebibyte.clone()).map(Ok))))
}

#[tokio::test]
async fn a_silent_or_endless_backend_costs_only_itself() {
    const TOO_LARGE: &str = "larger than 64 MiB";

    let site = Site::alone(&[]).await;
    let endless = site.backend("endless", endless_answers());
    let silent = site.backend("silent", Options::default());
    silent.freeze();

    let mut manifest = objects::api(&site.pki, "silent", &[silent.address]);
    manifest.extend(objects::api(&site.pki, "endless", &[endless.address]));
    site.apply("bad", &manifest).await;
    let [_good] = site.register("good", Options::default).await;

    site.wait_for_freshness("good", "Current").await;
    site.wait_for_freshness("silent", "Stale").await;
    for path in ["/readyz", "/openapi/v2", "/openapi/v3"] {
        assert_eq!(site.admin.status(path).await, 200, "{path}");
    }

    // On a slow machine a probe can time out before it has read that much.
    site.process.logs(TOO_LARGE).await;
    site.admin.wait_for_text("/portico/routes", TOO_LARGE).await;
}
