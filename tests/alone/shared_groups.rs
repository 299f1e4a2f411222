//! One group and version over several backends.

use serde_json::json;

use super::{
    discovery::version,
    openapi::{serving_v2, v2},
};
use crate::support::{
    assert_has,
    backend::Options,
    eventually,
    objects::{self, things},
    site::Site,
};

const ROOT: &str = "/apis/a.example.com/v1";

#[tokio::test]
async fn rules_choose_and_a_dead_backend_costs_only_its_routes() {
    let site = Site::alone(&[]).await;
    let adapter = |name, resource: &str| {
        let spec = serving_v2(v2(
            &format!("{ROOT}/{resource}"),
            &json!({"title": resource}),
        ))();
        site.backend(
            name,
            Options {
                resources: json!([{"name": resource, "kind": "Metric", "verbs": ["get"]}]),
                ..spec
            },
        )
    };
    let (default, keda) = (adapter("a", "queue"), adapter("keda", "externalmetrics"));
    let route = json!({
        "apiVersion": "portico/v1", "kind": "APIRoute", "metadata": {"name": "v1.a.example.com"},
        "spec": {
            "backends": {"keda": {"service": {"namespace": "apis", "name": "keda"}, "caBundle": site.pki.bundle("backend-ca")}},
            "rules": [
                {"backend": "default", "resource": "s0-mine"},
                {"backend": "keda", "resource": "s?-*"},
                {"backend": "keda", "labelKey": "scaledobject.keda.sh/name"},
                {"backend": "keda", "namespace": "team-*", "path": "pods/*/http_*"},
            ],
        },
    });
    let others = vec![
        route,
        objects::service("keda"),
        objects::slice("keda", 0, keda.address),
    ];
    site.apply(
        "a",
        &[objects::api(&site.pki, "a", &[default.address]), others].concat(),
    )
    .await;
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
        assert_eq!(
            site.admin
                .get(&format!("{ROOT}/namespaces/{rest}"))
                .await
                .json()["backend"],
            json!(backend.address),
            "{rest}"
        );
    }
    let union = eventually("the union", async || {
        Some(site.admin.get(ROOT).await.text())
            .filter(|it| it.contains("queue") && it.contains("externalmetrics"))
    })
    .await;
    for path in ["/openapi/v2", "/openapi/v3/apis/a.example.com/v1"] {
        eventually("both specs", async || {
            site.admin
                .get(path)
                .await
                .text()
                .contains("Thing_v2")
                .then_some(())
        })
        .await;
    }

    drop(keda);
    assert_has(
        &site
            .admin
            .get(&format!("{ROOT}/namespaces/n/s0-kafka"))
            .await
            .message(503),
        "\"keda\"",
    );
    site.wait_for_reason("a", "FailedDiscoveryCheck").await;
    assert_eq!(
        (
            site.admin.status(&things("a", "")).await,
            site.admin.get(ROOT).await.text()
        ),
        (200, union)
    );
    version(&site, "a", "Current").await;
    drop(default);
    assert_eq!(site.admin.status(&things("a", "")).await, 503);
    version(&site, "a", "Stale").await;
    assert_eq!(site.admin.status(ROOT).await, 503);
}

#[tokio::test]
async fn a_version_is_stale_until_each_backend_that_may_hold_objects_has_been_seen() {
    let site = Site::alone(&["--requestheader-client-ca-file=proxy-ca.crt"]).await;
    let backend = site.backend("a", Options::default());
    let shared = |group: &str| {
        let name = format!("v1.{group}");
        let mut api_service = objects::api_service(&site.pki, "a");
        api_service["metadata"]["name"] = name.clone().into();
        api_service["spec"]["group"] = group.into();

        let spec = json!({
            "backends": {"asleep": {"service": {"namespace": "apis", "name": "asleep"}}},
            "rules": [{"backend": "asleep", "resource": "gears"}],
        });
        [
            api_service,
            json!({"apiVersion": "portico/v1", "kind": "APIRoute", "metadata": {"name": name}, "spec": spec}),
        ]
    };
    let services = [
        objects::service("a"),
        objects::slice("a", 0, backend.address),
        objects::service("asleep"),
    ];
    site.apply(
        "a",
        &[
            &shared("a.example.com")[..],
            &shared("external.metrics.k8s.io"),
            &services,
        ]
        .concat(),
    )
    .await;
    site.wait_for_reason("a", "Passed").await;

    version(&site, "a", "Stale").await;
    assert_has(&site.admin.get(ROOT).await.message(503), "\"asleep\"");
    assert_eq!(site.admin.status(&things("a", "")).await, 200);
    assert_has(
        &site
            .admin
            .wait_for("/apis/external.metrics.k8s.io/v1", 200)
            .await
            .text(),
        "things",
    );

    // kube-apiserver collects discovery without a group, and probes as a member of system:masters.
    let collector = site
        .client("proxy")
        .header("x-remote-user", "system:kube-aggregator");
    assert_eq!(collector.status(ROOT).await, 503);
    assert_eq!(
        collector
            .header("x-remote-group", "system:masters")
            .status(ROOT)
            .await,
        200
    );

    let aggregated = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";
    assert_eq!(
        collector.header("accept", aggregated).status("/apis").await,
        406
    );
}

#[tokio::test]
async fn discovery_outlives_a_backend_only_if_nothing_can_be_deleted() {
    let site = Site::alone(&[]).await;
    for (name, verb, freshness, status) in
        [("a", "list", "Current", 200), ("b", "delete", "Stale", 503)]
    {
        let backend = site.backend(
            name,
            Options {
                resources: json!([{"name": "things", "kind": "Thing", "verbs": [verb]}]),
                ..Options::default()
            },
        );
        let mut api = objects::api(&site.pki, name, &[backend.address]);
        api[0]["metadata"]["annotations"] = json!({"portico/keep-discovery": "true"});
        site.apply(name, &api).await;
        version(&site, name, "Current").await;
        site.apply(name, &api[..2]).await;
        site.wait_for_reason(name, "EndpointsNotFound").await;
        version(&site, name, freshness).await;
        assert_eq!(
            (
                site.admin
                    .status(&format!("/apis/{name}.example.com/v1"))
                    .await,
                site.admin.status(&things(name, "")).await
            ),
            (status, 503)
        );
    }
}

#[tokio::test]
async fn a_route_back_to_portico_is_a_clear_error() {
    let site = Site::alone(&[]).await;
    let mut api = objects::api(&site.pki, "portico", &[([127, 0, 0, 1], site.port).into()]);
    api[0]["spec"]["caBundle"] = site.pki.bundle("ca").into();
    site.apply("loop", &api).await;
    assert_has(
        &site.admin.get(&things("portico", "")).await.message(508),
        "leads back to portico",
    );
    site.wait_for_reason("portico", "FailedDiscoveryCheck")
        .await;
    assert_has(
        &site.admin.get("/portico/routes").await.text(),
        "leads back to portico",
    );
}
