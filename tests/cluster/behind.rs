//! portico as the Service of an APIService.

use serde_json::{Value, json};

use crate::support::{
    assert_has,
    backend::{Backend, Options},
    control_plane::{ControlPlane, POD_IP, tool},
    objects,
    process::Process,
    until,
};

const NAME: &str = "v1beta1.external.metrics.k8s.io";
const ROOT: &str = "/apis/external.metrics.k8s.io/v1beta1";

#[tokio::test]
#[ignore = "needs a control plane"]
async fn two_adapters_share_external_metrics_and_their_death_blocks_no_namespace() {
    let plane = ControlPlane::start().await;
    let (site, pki) = (
        plane
            .portico(&["--placement=behind", "--bind-address=0.0.0.0"])
            .await,
        &plane.pki,
    );
    let adapter = |name, metric| {
        let resources = json!([{"name": metric, "namespaced": true, "kind": "ExternalMetricValueList", "verbs": ["get"]}]);
        Backend::start(
            pki,
            name,
            Options {
                resources,
                ..Options::default()
            },
        )
    };
    let (prometheus, keda) = (
        adapter("prometheus", "queue_depth"),
        adapter("keda", "externalmetrics"),
    );
    let external = |service: &str, ca: &str| {
        let mut object = objects::api_service(pki, service);
        object["metadata"]["name"] = NAME.into();
        let spec = &mut object["spec"];
        (spec["group"], spec["version"], spec["caBundle"]) = (
            "external.metrics.k8s.io".into(),
            "v1beta1".into(),
            pki.bundle(ca).into(),
        );
        object
    };
    let mut own = external("prometheus", "backend-ca");
    own["metadata"]["annotations"] = json!({"portico/keep-discovery": "true"});
    let route = json!({
        "apiVersion": "portico/v1", "kind": "APIRoute", "metadata": {"name": NAME},
        "spec": {
            "backends": {"keda": {"url": format!("https://{}", keda.address), "serverName": "keda.apis.svc", "caBundle": pki.bundle("backend-ca")}},
            "rules": [{"backend": "keda", "labelKey": "scaledobject.keda.sh/name"}],
        },
    });
    // The default backend's Service is the cluster's.
    plane.apply(&[objects::service("prometheus")]).await;
    site.apply(
        "metrics",
        &[
            own,
            route,
            objects::slice("prometheus", 0, prometheus.address),
        ],
    )
    .await;
    until("both adapters", async || {
        site.admin
            .get(ROOT)
            .await
            .text()
            .matches("ExternalMetricValueList")
            .count()
            == 2
    })
    .await;
    plane
        .apply(&[
            objects::service("portico"),
            objects::slice("portico", 0, (POD_IP, site.port).into()),
            external("portico", "ca"),
        ])
        .await;
    plane.admin.wait_for(ROOT, 200).await;

    let queue = format!("{ROOT}/namespaces/default/queue_depth");
    let scaled =
        format!("{ROOT}/namespaces/default/s0-kafka?labelSelector=scaledobject.keda.sh/name=a");
    let get = |path: &str| {
        plane.run(
            "kubectl",
            plane.port,
            &["get", "--raw", path, "--as=alice", "--as-group=dev"],
        )
    };
    for (path, backend) in [(&queue, &prometheus), (&scaled, &keda)] {
        let seen: Value = serde_json::from_str(&get(path).success()).unwrap();
        assert_eq!(
            (&seen["backend"], &seen["peer"]),
            (&json!(backend.address), &json!("CN=proxy"))
        );
        assert_eq!(
            (
                &seen["headers"]["x-remote-user"],
                &seen["headers"]["x-remote-group"]
            ),
            (&json!(["alice"]), &json!(["dev", "system:authenticated"]))
        );
    }
    assert_eq!(site.admin.status("/api/v1/namespaces").await, 404);
    drop(keda);
    assert_has(&get(&scaled).err, "\"keda\"");
    get(&queue).success();
    drop(prometheus);
    assert_eq!(site.admin.status(&queue).await, 503);
    until("both to be known dead", async || {
        !site
            .admin
            .get("/portico/routes")
            .await
            .text()
            .contains("Passed")
    })
    .await;

    // A changed APIService makes kube-apiserver probe it and fetch its discovery again.
    let mut changed = external("portico", "ca");
    changed["spec"]["versionPriority"] = 11.into();
    plane.apply(&[changed]).await;
    let _manager = Process::start(
        pki,
        tool("kube-controller-manager"),
        &[
            "--kubeconfig=admin.kubeconfig",
            "--controllers=namespace",
            "--leader-elect=false",
            "--secure-port=0",
        ],
    );
    plane
        .run("kubectl", plane.port, &["create", "namespace", "doomed"])
        .success();
    plane
        .run(
            "kubectl",
            plane.port,
            &["delete", "namespace", "doomed", "--timeout=60s"],
        )
        .success();
    assert_has(
        &plane
            .run("kubectl", plane.port, &["get", "apiservice", NAME])
            .success(),
        "True",
    );

    // Through kube-apiserver and back to portico is a loop too.
    let mut looping = external("portico", "ca");
    looping["metadata"]["annotations"] =
        json!({"portico/url": format!("https://localhost:{}", plane.port)});
    site.apply("metrics", &[looping]).await;
    assert_has(&get(&queue).err, "leads back to portico");
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn a_namespace_waits_for_a_backend_that_portico_has_never_seen() {
    let plane = ControlPlane::start().await;
    let pki = &plane.pki;
    let site = plane
        .portico(&[
            "--placement=behind",
            "--bind-address=0.0.0.0",
            "--front-proxies-only",
        ])
        .await;

    let awake = Backend::start(pki, "awake", Options::default());
    site.apply("awake", &objects::api(pki, "awake", &[awake.address]))
        .await;
    site.apply("asleep", &objects::api(pki, "asleep", &[]))
        .await;

    // portico has no manifest at all for the third.
    let through_portico = ["awake", "asleep", "unknown"].map(|name| {
        let mut object = objects::api_service(pki, name);
        object["spec"]["service"]["name"] = "portico".into();
        object["spec"]["caBundle"] = pki.bundle("ca").into();
        object
    });
    plane
        .apply(&[
            objects::service("portico"),
            objects::slice("portico", 0, (POD_IP, site.port).into()),
        ])
        .await;
    plane.apply(&through_portico).await;

    let aggregated = plane.admin.header(
        "accept",
        "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList",
    );
    let published = async |name: &str| {
        let groups = aggregated.get("/apis").await.json()["items"].take();
        let group = groups
            .as_array()
            .unwrap()
            .iter()
            .find(|it| it["metadata"]["name"] == format!("{name}.example.com"));
        group.map_or(Value::Null, |group| group["versions"][0].clone())
    };
    until("the healthy version", async || {
        published("awake").await["resources"][0]["resource"] == "things"
    })
    .await;

    plane
        .run("kubectl", plane.port, &["create", "namespace", "doomed"])
        .success();
    plane
        .run(
            "kubectl",
            plane.port,
            &["delete", "namespace", "doomed", "--wait=false"],
        )
        .success();
    let _manager = Process::start(
        pki,
        tool("kube-controller-manager"),
        &[
            "--kubeconfig=admin.kubeconfig",
            "--controllers=namespace",
            "--leader-elect=false",
            "--secure-port=0",
        ],
    );
    until("the deletion to wait", async || {
        let namespace = plane.admin.get("/api/v1/namespaces/doomed").await;
        assert_eq!(namespace.status, 200, "the namespace was deleted");
        ["asleep", "unknown"].iter().all(|name| {
            namespace
                .text()
                .contains(&format!("{name}.example.com/v1: stale"))
        })
    })
    .await;

    let asleep = Backend::start(pki, "asleep", Options::default());
    site.apply("asleep", &objects::api(pki, "asleep", &[asleep.address]))
        .await;
    for object in &through_portico[1..] {
        plane
            .admin
            .send("DELETE", &ControlPlane::path_of(object), "")
            .await;
    }
    plane.apply(&through_portico[1..2]).await;
    plane.admin.wait_for("/api/v1/namespaces/doomed", 404).await;
}
