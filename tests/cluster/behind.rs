//! portico as the Service of an APIService.

use serde_json::{Value, json};

use crate::support::{
    assert_has,
    backend::{Backend, Options},
    control_plane::{ControlPlane, POD_IP, tool},
    objects,
    pki::Pki,
    process::{Output, Process},
    site::{Site, discovered_version},
    until,
};

const BEHIND: [&str; 2] = ["--placement=behind", "--bind-address=0.0.0.0"];

const NAME: &str = "v1beta1.external.metrics.k8s.io";
const ROOT: &str = "/apis/external.metrics.k8s.io/v1beta1";
const QUEUE_METRIC: &str = "queue_depth";
const KEDA_METRIC: &str = "s0-kafka?labelSelector=scaledobject.keda.sh/name=a";

const DOOMED: &str = "/api/v1/namespaces/doomed";

/// Gives portico a Service in the cluster.
async fn expose(plane: &ControlPlane, site: &Site) {
    let slice = objects::slice("portico", 0, (POD_IP, site.port).into());
    plane.apply(&[objects::service("portico"), slice]).await;
}

/// Uses the kubeconfig that the last run of kubectl left.
fn start_namespace_controller(pki: &Pki) -> Process {
    let flags = [
        "--kubeconfig=admin.kubeconfig",
        "--controllers=namespace",
        "--leader-elect=false",
        "--secure-port=0",
    ];
    Process::start(pki, tool("kube-controller-manager"), &flags)
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn two_adapters_share_external_metrics_and_their_death_blocks_no_namespace() {
    let plane = ControlPlane::start().await;
    let site = plane.portico(&BEHIND).await;
    let prometheus = start_adapter(&plane.pki, "prometheus", QUEUE_METRIC);
    let keda = start_adapter(&plane.pki, "keda", "externalmetrics");
    route_to_adapters(&plane, &site, &prometheus, &keda).await;

    expose(&plane, &site).await;
    plane.apply(&[metrics_through_portico(&plane.pki)]).await;
    plane.admin.wait_for(ROOT, 200).await;

    assert_served_by(&plane, QUEUE_METRIC, &prometheus);
    assert_served_by(&plane, KEDA_METRIC, &keda);
    assert_eq!(site.admin.status("/api/v1/namespaces").await, 404);

    drop(keda);
    assert_has(&read_metric(&plane, KEDA_METRIC).err, "\"keda\"");
    read_metric(&plane, QUEUE_METRIC).success();

    drop(prometheus);
    assert_eq!(site.admin.status(&metric_path(QUEUE_METRIC)).await, 503);
    until("both to be known dead", async || {
        !site.admin.text("/portico/routes").await.contains("Passed")
    })
    .await;

    assert_a_namespace_can_be_deleted(&plane).await;
    assert_a_loop_through_kube_apiserver_is_named(&plane, &site).await;
}

fn start_adapter(pki: &Pki, name: &str, metric: &str) -> Backend {
    let resource = json!({
        "name": metric,
        "namespaced": true,
        "kind": "ExternalMetricValueList",
        "verbs": ["get"],
    });
    let options = Options {
        resources: json!([resource]),
        ..Options::default()
    };

    Backend::start(pki, name, options)
}

fn metrics_api_service(pki: &Pki, service: &str) -> Value {
    let mut object = objects::api_service(pki, service);
    objects::set_group_version(&mut object, "external.metrics.k8s.io", "v1beta1");
    object
}

fn metrics_through_portico(pki: &Pki) -> Value {
    let mut object = metrics_api_service(pki, "portico");
    object["spec"]["caBundle"] = pki.bundle("ca").into();
    object
}

async fn route_to_adapters(plane: &ControlPlane, site: &Site, default: &Backend, keda: &Backend) {
    let mut api_service = metrics_api_service(&plane.pki, "prometheus");
    api_service["metadata"]["annotations"] = json!({"portico/keep-discovery": "true"});

    let route = json!({
        "backends": {
            "keda": {
                "url": format!("https://{}", keda.address),
                "serverName": "keda.apis.svc",
                "caBundle": plane.pki.bundle("backend-ca"),
            },
        },
        "rules": [{"backend": "keda", "labelKey": "scaledobject.keda.sh/name"}],
    });
    let manifest = [
        api_service,
        objects::api_route(NAME, &route),
        objects::slice("prometheus", 0, default.address),
    ];

    // The default backend's Service is the cluster's.
    plane.apply(&[objects::service("prometheus")]).await;
    site.apply("metrics", &manifest).await;

    until("both adapters", async || {
        let discovery = site.admin.text(ROOT).await;
        discovery.matches("ExternalMetricValueList").count() == 2
    })
    .await;
}

fn metric_path(metric: &str) -> String {
    format!("{ROOT}/namespaces/default/{metric}")
}

/// Asks kube-apiserver, as alice.
fn read_metric(plane: &ControlPlane, metric: &str) -> Output {
    let path = metric_path(metric);
    let arguments = ["get", "--raw", &path, "--as=alice", "--as-group=dev"];
    plane.run("kubectl", plane.port, &arguments)
}

fn assert_served_by(plane: &ControlPlane, metric: &str, backend: &Backend) {
    let seen: Value = serde_json::from_str(&read_metric(plane, metric).success()).unwrap();
    assert_eq!(seen["backend"], json!(backend.address));
    assert_eq!(seen["peer"], "CN=proxy");

    let headers = &seen["headers"];
    assert_eq!(headers["x-remote-user"], json!(["alice"]));
    assert_eq!(
        headers["x-remote-group"],
        json!(["dev", "system:authenticated"])
    );
}

async fn assert_a_namespace_can_be_deleted(plane: &ControlPlane) {
    // A changed APIService makes kube-apiserver probe it and fetch its discovery again.
    let mut changed = metrics_through_portico(&plane.pki);
    changed["spec"]["versionPriority"] = 11.into();
    plane.apply(&[changed]).await;

    let _controller = start_namespace_controller(&plane.pki);
    let kubectl = |arguments: &[&str]| plane.kubectl(plane.port, arguments);
    kubectl(&["create", "namespace", "doomed"]);
    kubectl(&["delete", "namespace", "doomed", "--timeout=60s"]);

    assert_has(&kubectl(&["get", "apiservice", NAME]), "True");
}

async fn assert_a_loop_through_kube_apiserver_is_named(plane: &ControlPlane, site: &Site) {
    let kube_apiserver = format!("https://localhost:{}", plane.port);
    let mut looping = metrics_through_portico(&plane.pki);
    looping["metadata"]["annotations"] = json!({"portico/url": kube_apiserver});
    site.apply("metrics", &[looping]).await;

    assert_has(
        &read_metric(plane, QUEUE_METRIC).err,
        "leads back to portico",
    );
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn a_namespace_waits_for_a_backend_that_portico_has_never_seen() {
    let plane = ControlPlane::start().await;
    let pki = &plane.pki;
    let flags = [&BEHIND[..], &["--front-proxies-only"]].concat();
    let site = plane.portico(&flags).await;

    // portico has a backend for `awake`, none for `asleep`, and not even a manifest for `unknown`.
    let _awake = start_backend(&site, "awake").await;
    site.apply("asleep", &objects::api(pki, "asleep", &[]))
        .await;

    let api_services = ["awake", "asleep", "unknown"].map(|name| through_portico(pki, name));
    expose(&plane, &site).await;
    plane.apply(&api_services).await;
    until("the healthy version", async || {
        let version = discovered_version(&plane.admin, "awake").await;
        version.is_some_and(|version| version["resources"][0]["resource"] == "things")
    })
    .await;

    plane.kubectl(plane.port, &["create", "namespace", "doomed"]);
    plane.kubectl(
        plane.port,
        &["delete", "namespace", "doomed", "--wait=false"],
    );
    let _controller = start_namespace_controller(pki);
    wait_until_the_deletion_is_blocked(&plane).await;

    let _woken = start_backend(&site, "asleep").await;
    let [_, asleep, unknown] = api_services;
    for api_service in [&asleep, &unknown] {
        let path = ControlPlane::path_of(api_service);
        plane.admin.send("DELETE", &path, "").await;
    }
    plane.apply(&[asleep]).await;

    plane.admin.wait_for(DOOMED, 404).await;
}

/// Starts a backend that only portico knows of.
async fn start_backend(site: &Site, name: &str) -> Backend {
    let backend = site.backend(name, Options::default());
    let api = objects::api(&site.pki, name, &[backend.address]);

    site.apply(name, &api).await;
    backend
}

fn through_portico(pki: &Pki, name: &str) -> Value {
    let mut object = objects::api_service(pki, name);
    object["spec"]["service"]["name"] = "portico".into();
    object["spec"]["caBundle"] = pki.bundle("ca").into();
    object
}

async fn wait_until_the_deletion_is_blocked(plane: &ControlPlane) {
    until("the deletion to wait", async || {
        let namespace = plane.admin.get(DOOMED).await;
        assert_eq!(namespace.status, 200, "the namespace was deleted");

        let text = namespace.text();
        text.contains("asleep.example.com/v1: stale")
            && text.contains("unknown.example.com/v1: stale")
    })
    .await;
}
