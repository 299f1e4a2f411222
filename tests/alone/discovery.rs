//! Discovery and verdicts with no cluster.

use futures_util::{StreamExt, stream};
use serde_json::{Value, json};

use crate::support::{
    assert_has,
    backend::{Options, reply, streamed},
    client::receive,
    eventually, objects,
    site::Site,
};

const AGGREGATED: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";

pub async fn version(site: &Site, name: &str, freshness: &str) -> Value {
    eventually(&format!("{name} to be {freshness}"), async || {
        let groups = site
            .admin
            .header("accept", AGGREGATED)
            .get("/apis")
            .await
            .json();
        let group = groups["items"]
            .as_array()?
            .iter()
            .find(|group| group["metadata"]["name"] == format!("{name}.example.com"))?;
        Some(group["versions"][0].clone()).filter(|version| version["freshness"] == freshness)
    })
    .await
}

#[tokio::test]
async fn order_negotiation_and_caching() {
    let site = Site::alone(&[]).await;
    let api = |group: &str, version: &str, priorities: [u32; 2]| {
        let mut object = objects::api_service(&site.pki, "none");
        object["metadata"]["name"] = format!("{version}.{group}").into();
        let spec = &mut object["spec"];
        (spec["group"], spec["version"]) = (group.into(), version.into());
        (spec["groupPriorityMinimum"], spec["versionPriority"]) =
            priorities.map(Value::from).into();
        object
    };
    let versions = [
        ("foo1", 1),
        ("v1", 1),
        ("v2beta1", 1),
        ("v10", 1),
        ("v1alpha1", 9),
    ]
    .map(|(version, priority)| api("high", version, [20_000, priority]));
    site.apply(
        "a",
        &[
            &versions[..],
            &[
                api("a", "v2", [5, 1]),
                api("b", "v1", [5, 1]),
                objects::service("none"),
            ],
        ]
        .concat(),
    )
    .await;
    site.admin.wait_for("/apis/high", 200).await;
    let names = |list: &Value, pointer| {
        list.as_array()
            .unwrap()
            .iter()
            .map(|item| item.pointer(pointer).unwrap().as_str().unwrap())
            .collect::<Vec<_>>()
            .join(" ")
    };
    assert_eq!(
        names(
            &site.admin.get("/apis/high").await.json()["versions"],
            "/version"
        ),
        "v1alpha1 v10 v1 v2beta1 foo1"
    );
    assert_eq!(
        names(&site.admin.get("/apis").await.json()["groups"], "/name"),
        "apiregistration.k8s.io high b a"
    );

    let aggregated = site
        .admin
        .header("accept", &format!("application/json,{AGGREGATED};q=0"));
    let document = aggregated.get("/apis").await;
    assert_eq!(
        names(&document.json()["items"], "/metadata/name"),
        "apiregistration.k8s.io high a b"
    );
    assert_eq!(document.headers["content-type"], AGGREGATED);
    assert_eq!(
        aggregated
            .header("if-none-match", document.headers["etag"].to_str().unwrap())
            .status("/apis")
            .await,
        304
    );
    assert_eq!(
        aggregated.get("/apis/").await.json()["kind"],
        "APIGroupList"
    );
    assert_eq!(aggregated.get("/api").await.json()["items"], json!([]));
    for (accept, start) in [
        ("application/yaml", "apiVersion: v1"),
        ("application/vnd.kubernetes.protobuf", "k8s\0"),
    ] {
        assert!(
            site.admin
                .header("accept", accept)
                .get("/apis")
                .await
                .text()
                .starts_with(start),
            "{accept}"
        );
    }
    assert_eq!(
        site.admin
            .header("accept", "text/html")
            .status("/apis")
            .await,
        406
    );
    assert_eq!(
        (
            site.anonymous().status("/apis").await,
            site.admin.status("/apis/absent").await
        ),
        (403, 404)
    );
    assert_eq!(site.admin.get("/version").await.json()["major"], "1");
}

#[tokio::test]
async fn a_backend_goes_stale_and_comes_back() {
    let site = Site::alone(&[]).await;
    let own = json!({"metadata": {"name": "a.example.com"}, "versions": [{"version": "v1", "resources": [null, {"resource": "fromv2", "verbs": ["get"]}]}]});
    let list =
        json!({"items": [{"metadata": {"name": "apps"}, "versions": [{"version": "v1"}]}, own]});
    let [backend] = site
        .register("a", || {
            let list = list.clone();
            Options::answering(move |head, _| {
                (head.uri.path() == "/apis").then(|| reply(200, &list))
            })
        })
        .await;
    let resource = json!({"resource": "fromv2", "responseKind": {"group": "", "version": "", "kind": ""}, "scope": "Cluster", "singularResource": "", "verbs": ["get"]});
    assert_eq!(
        version(&site, "a", "Current").await["resources"],
        json!([resource])
    );
    assert_eq!(site.admin.status("/apis/apps").await, 404);

    let api_services = "/apis/apiregistration.k8s.io/v1/apiservices";
    let mut watch = site
        .admin
        .stream(&format!("{api_services}?watch=true"))
        .await;
    receive(&mut watch, "Passed").await;
    let address = backend.address;
    drop(backend);
    assert_eq!(version(&site, "a", "Stale").await["resources"], Value::Null);
    receive(&mut watch, "FailedDiscoveryCheck").await;
    let table = site
        .admin
        .header("accept", "application/json;as=Table;v=v1;g=meta.k8s.io")
        .get(api_services)
        .await
        .json();
    assert_eq!(
        table["rows"][0]["cells"].as_array().unwrap()[..3],
        ["v1.a.example.com", "apis/a", "False (FailedDiscoveryCheck)"]
    );
    assert_eq!(
        site.admin
            .send("DELETE", &format!("{api_services}/v1.a.example.com"), "")
            .await
            .status,
        405
    );
    assert_eq!(
        site.admin.status(&format!("{api_services}/v1.b")).await,
        404
    );

    let _backend = site.backend(
        "a",
        Options {
            address,
            ..Options::default()
        },
    );
    assert_eq!(
        version(&site, "a", "Current").await["resources"][0]["resource"],
        "things"
    );
}

#[tokio::test]
async fn verdicts_have_kubernetes_reasons() {
    let site = Site::alone(&[]).await;
    let broken = site.backend("a", Options::answering(|_, _| Some(reply(500, &""))));
    let mut api = objects::api(&site.pki, "a", &[broken.address]);
    let expect = async |objects: &[Value], reason| {
        site.apply("a", objects).await;
        site.wait_for_reason("a", reason).await;
    };
    expect(&api, "FailedDiscoveryCheck").await;
    expect(&api[..2], "EndpointsNotFound").await;
    api[2]["endpoints"][0]["conditions"] = json!({"ready": false});
    expect(&api, "MissingEndpoints").await;
    api[0]["spec"]["service"]["port"] = 8443.into();
    expect(&api, "ServicePortError").await;
    objects::lose_service(&mut api[0]);
    expect(&api, "ServiceNotFound").await;
}

#[tokio::test]
async fn a_silent_or_endless_backend_costs_only_itself() {
    let site = Site::alone(&[]).await;
    let silent = site.backend("silent", Options::default());
    silent.freeze();
    let endless = site.backend(
        "endless",
        Options::answering(|_, _| {
            Some(streamed(stream::repeat(vec![b' '; 1 << 20].into()).map(Ok)))
        }),
    );
    site.apply(
        "bad",
        &[
            objects::api(&site.pki, "silent", &[silent.address]),
            objects::api(&site.pki, "endless", &[endless.address]),
        ]
        .concat(),
    )
    .await;
    let _good = site.register::<1>("good", Options::default).await;
    version(&site, "good", "Current").await;
    version(&site, "silent", "Stale").await;
    for path in ["/readyz", "/openapi/v2", "/openapi/v3"] {
        assert_eq!(site.admin.status(path).await, 200, "{path}");
    }
    site.process.logs("larger than 64 MiB").await;
    assert_has(
        &site.admin.get("/portico/routes").await.text(),
        "larger than 64 MiB",
    );
}
