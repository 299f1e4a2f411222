//! One group and version over several backends.

use serde_json::{Value, json};

use super::openapi::serving_v2;
use crate::support::{
    assert_has,
    backend::{Backend, Options},
    eventually,
    objects::{self, AGGREGATED_DISCOVERY, Api, things},
    site::Site,
};

const ROOT: &str = "/apis/a.example.com/v1";

/// Two metrics adapters under one APIRoute.
struct Adapters {
    default: Backend,
    keda: Backend,
}

impl Adapters {
    async fn register(site: &Site) -> Self {
        let default = site.backend("a", adapter("queue"));
        let keda = site.backend("keda", adapter("externalmetrics"));

        let route = json!({
            "backends": {
                "keda": {
                    "service": {"namespace": "apis", "name": "keda"},
                    "caBundle": site.pki.bundle("backend-ca"),
                },
            },
            "rules": [
                {"backend": "default", "resource": "s0-mine"},
                {"backend": "keda", "resource": "s?-*"},
                {"backend": "keda", "labelKey": "scaledobject.keda.sh/name"},
                {"backend": "keda", "namespace": "team-*", "path": "pods/*/http_*"},
            ],
        });

        let mut manifest = objects::api(&site.pki, "a", &[default.address]);
        manifest.push(objects::api_route("v1.a.example.com", &route));
        manifest.push(objects::service("keda"));
        manifest.push(objects::slice("keda", 0, keda.address));
        site.apply("a", &manifest).await;

        Self { default, keda }
    }
}

fn adapter(resource: &str) -> Options {
    Options {
        resources: json!([{"name": resource, "kind": "Metric", "verbs": ["get"]}]),
        ..serving_v2(&format!("{ROOT}/{resource}"), &json!({"title": resource}))
    }
}

/// Waits until discovery lists the resources of both adapters, and returns it.
async fn union(site: &Site) -> String {
    eventually("the union", async || {
        let document = site.admin.text(ROOT).await;
        let has_both = document.contains("queue") && document.contains("externalmetrics");
        has_both.then_some(document)
    })
    .await
}

#[tokio::test]
async fn rules_choose_the_backend() {
    let site = Site::alone(&[]).await;
    let Adapters { default, keda } = Adapters::register(&site).await;

    for (rest, backend) in [
        ("n/queue", &default),
        ("n/s0-kafka", &keda),
        ("n/%730-kafka", &keda),
        ("n/s0-mine", &default),
        (
            "n/queue?labelSelector=a,scaledobject.keda.sh%2Fname%3Dx",
            &keda,
        ),
        ("n/queue?labelSelector=a%3Dscaledobject.keda.sh", &default),
        ("n/queue?labelSelector=!scaledobject.keda.sh/name", &default),
        ("team-a/pods/*/http_rate", &keda),
        ("n/pods/*/http_rate", &default),
    ] {
        let seen = site.admin.json(&format!("{ROOT}/namespaces/{rest}")).await;
        assert_eq!(seen["backend"], json!(backend.address), "{rest}");
    }
}

#[tokio::test]
async fn discovery_and_openapi_cover_every_backend() {
    let site = Site::alone(&[]).await;
    let _adapters = Adapters::register(&site).await;

    union(&site).await;

    for path in ["/openapi/v2", "/openapi/v3/apis/a.example.com/v1"] {
        site.admin.wait_for_text(path, "Thing_v2").await;
    }
}

#[tokio::test]
async fn a_dead_backend_costs_only_its_routes() {
    let site = Site::alone(&[]).await;
    let Adapters { default, keda } = Adapters::register(&site).await;
    let union = union(&site).await;

    drop(keda);
    let scaled = format!("{ROOT}/namespaces/n/s0-kafka");
    assert_has(&site.admin.get(&scaled).await.message(503), "\"keda\"");
    site.wait_for_reason("a", "FailedDiscoveryCheck").await;

    assert_eq!(site.admin.status(&things("a", "")).await, 200);
    assert_eq!(site.admin.text(ROOT).await, union);
    site.wait_for_freshness("a", "Current").await;

    drop(default);
    assert_eq!(site.admin.status(&things("a", "")).await, 503);
    site.wait_for_freshness("a", "Stale").await;
    assert_eq!(site.admin.status(ROOT).await, 503);
}

/// An APIService, and an APIRoute that sends one resource to a Service without endpoints.
fn shared_with_a_sleeper(site: &Site, group: &str) -> [Value; 2] {
    let mut api_service = objects::api_service(&site.pki, "a");
    objects::set_group_version(&mut api_service, group, "v1");

    let route = json!({
        "backends": {"asleep": {"service": {"namespace": "apis", "name": "asleep"}}},
        "rules": [{"backend": "asleep", "resource": "gears"}],
    });

    [
        api_service,
        objects::api_route(&format!("v1.{group}"), &route),
    ]
}

#[tokio::test]
async fn a_version_is_stale_until_each_backend_that_may_hold_objects_has_been_seen() {
    let site = Site::alone(&["--requestheader-client-ca-file=proxy-ca.crt"]).await;
    let backend = site.backend("a", Options::default());

    let mut manifest = vec![
        objects::service("a"),
        objects::slice("a", 0, backend.address),
        objects::service("asleep"),
    ];
    manifest.extend(shared_with_a_sleeper(&site, "a.example.com"));
    manifest.extend(shared_with_a_sleeper(&site, "external.metrics.k8s.io"));
    site.apply("a", &manifest).await;
    site.wait_for_reason("a", "Passed").await;

    site.wait_for_freshness("a", "Stale").await;
    assert_has(&site.admin.get(ROOT).await.message(503), "\"asleep\"");
    assert_eq!(site.admin.status(&things("a", "")).await, 200);

    // A metrics API holds no objects.
    let metrics = "/apis/external.metrics.k8s.io/v1";
    assert_has(&site.admin.wait_for(metrics, 200).await.text(), "things");

    // kube-apiserver collects discovery without a group, and probes as a member of system:masters.
    let collector = site
        .client("proxy")
        .header("x-remote-user", "system:kube-aggregator");
    assert_eq!(collector.status(ROOT).await, 503);

    let prober = collector.header("x-remote-group", "system:masters");
    assert_eq!(prober.status(ROOT).await, 200);

    let aggregated = collector.header("accept", AGGREGATED_DISCOVERY);
    assert_eq!(aggregated.status("/apis").await, 406);
}

/// With `keep-discovery`, and after the loss of a backend whose one resource had this verb.
async fn site_that_lost_its_backend(verb: &str) -> Site {
    let site = Site::alone(&[]).await;
    let options = Options {
        resources: json!([{"name": "things", "kind": "Thing", "verbs": [verb]}]),
        ..Options::default()
    };
    let backend = site.backend("a", options);

    let mut api = Api::new(&site.pki, "a", &[backend.address]);
    api.annotate(json!({"portico/keep-discovery": "true"}));
    site.apply("a", &api.objects()).await;
    site.wait_for_freshness("a", "Current").await;

    api.slices.clear();
    site.apply("a", &api.objects()).await;
    site.wait_for_reason("a", "EndpointsNotFound").await;

    site
}

#[tokio::test]
async fn discovery_outlives_a_backend_if_nothing_can_be_deleted() {
    let site = site_that_lost_its_backend("list").await;

    site.wait_for_freshness("a", "Current").await;
    assert_eq!(site.admin.status(ROOT).await, 200);
    assert_eq!(site.admin.status(&things("a", "")).await, 503);
}

#[tokio::test]
async fn discovery_goes_with_a_backend_if_something_can_be_deleted() {
    let site = site_that_lost_its_backend("delete").await;

    site.wait_for_freshness("a", "Stale").await;
    assert_eq!(site.admin.status(ROOT).await, 503);
    assert_eq!(site.admin.status(&things("a", "")).await, 503);
}

#[tokio::test]
async fn a_route_back_to_portico_is_a_clear_error() {
    const LOOP: &str = "leads back to portico";

    let site = Site::alone(&[]).await;
    let own_address = ([127, 0, 0, 1], site.port).into();

    let mut api = Api::new(&site.pki, "portico", &[own_address]);
    api.api_service["spec"]["caBundle"] = site.pki.bundle("ca").into();
    site.apply("loop", &api.objects()).await;

    let reply = site.admin.get(&things("portico", "")).await;
    assert_has(&reply.message(508), LOOP);

    site.wait_for_reason("portico", "FailedDiscoveryCheck")
        .await;
    assert_has(&site.admin.text("/portico/routes").await, LOOP);
}
