//! kubectl and Helm, unchanged.

use serde_json::{Value, json};

use crate::support::{
    assert_has,
    backend::Backend,
    client::Client,
    control_plane::{ControlPlane, POD_IP, pod, tool},
    objects::{AGGREGATED_DISCOVERY, Api},
    pki::Pki,
    process::{PORTICO, Process, free_port, run},
    site::Site,
    until,
};

/// The first reads OpenAPI v3.
const EXPLAIN_FORMS: [&str; 2] = ["plaintext", "plaintext-openapiv2"];

/// `None` stands for a response that is not JSON.
async fn discovery_documents(client: &Client) -> Vec<Option<Value>> {
    let mut documents = Vec::new();

    for (path, accept) in [
        ("/apis", "application/json"),
        ("/apis/high.example.com", "application/json"),
        ("/apis", AGGREGATED_DISCOVERY),
    ] {
        let text = client.header("accept", accept).text(path).await;
        documents.push(serde_json::from_str(&text).ok());
    }

    documents
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn discovery_equals_kube_apiservers_wherever_the_api_service_comes_from() {
    const PROTOBUF: &str = "application/vnd.kubernetes.protobuf";

    let plane = ControlPlane::start().await;
    let site = plane.portico(&[]).await;
    let _first = plane.register(&site, "a").await;

    // This priority puts the group among the built-in ones.
    let backend = Backend::start(&plane.pki, "high", pod());
    let mut api = Api::new(&plane.pki, "high", &[backend.address]);
    api.api_service["spec"]["groupPriorityMinimum"] = 17_450.into();
    site.apply("high", &api.objects()).await;
    site.wait_for_reason("high", "Passed").await;
    for name in ["a", "high"] {
        site.wait_for_freshness(name, "Current").await;
    }

    // What portico makes of a manifest must be what kube-apiserver makes of the same objects.
    let from_the_manifest = discovery_documents(&site.admin).await;
    plane.apply(&api.objects()).await;
    until("equal documents", async || {
        discovery_documents(&plane.admin).await == from_the_manifest
    })
    .await;

    let theirs = plane.admin.header("accept", PROTOBUF).get("/apis").await;
    let ours = site.admin.header("accept", PROTOBUF).get("/apis").await;
    assert!(theirs.body.starts_with(&ours.body));
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn helm_and_kubectl_use_an_api_that_only_portico_can_reach() {
    let plane = ControlPlane::start().await;
    let site = plane.portico(&[]).await;

    let port = free_port();
    let _extension = start_gears_server(&plane, port).await;

    let mut api = Api::new(&plane.pki, "real", &[(POD_IP, port).into()]);
    api.api_service["spec"]["caBundle"] = plane.pki.bundle("ca").into();
    site.apply("real", &api.objects()).await;
    site.wait_for_reason("real", "Passed").await;

    let namespaces = plane.kubectl(site.port, &["get", "namespaces"]);
    assert_has(&namespaces, "kube-system");

    wait_until_gears_are_explained(&plane, &site).await;
    assert_built_in_kinds_are_explained_alike(&plane, &site);
    assert_helm_manages_a_gear(&plane, &site);
}

/// A second kube-apiserver with one custom resource stands in for an extension server.
async fn start_gears_server(plane: &ControlPlane, port: u16) -> Process {
    let pki = &plane.pki;
    let hosts = ["real.apis.svc", "localhost", "127.0.0.1"];
    pki.server("real", "ca", &hosts, |_| {});

    let flags = [
        "--etcd-prefix=/real",
        "--authorization-mode=AlwaysAllow",
        "--tls-cert-file=real.crt",
        "--tls-private-key-file=real.key",
    ];
    let process = plane.start_apiserver(port, &flags).await;

    pki.write("gears.json", gears_definition().to_string());
    plane.kubectl(port, &["apply", "-f", "gears.json"]);

    let admin = Client::new(pki, port, Some("admin"));
    for path in ["/openapi/v2", "/openapi/v3"] {
        admin.wait_for_text(path, "real.example.com").await;
    }

    process
}

fn gears_definition() -> Value {
    let teeth = json!({"type": "integer", "description": "How many teeth it has."});
    let spec = json!({"type": "object", "properties": {"teeth": teeth}});
    let gear = json!({"type": "object", "properties": {"spec": spec}});

    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": "gears.real.example.com"},
        "spec": {
            "group": "real.example.com",
            "scope": "Namespaced",
            "names": {"plural": "gears", "kind": "Gear"},
            "versions": [{
                "name": "v1",
                "served": true,
                "storage": true,
                "schema": {"openAPIV3Schema": gear},
            }],
        },
    })
}

async fn wait_until_gears_are_explained(plane: &ControlPlane, site: &Site) {
    for form in EXPLAIN_FORMS {
        let arguments = ["explain", "gears.spec.teeth", "-o", form];

        until("the schema", async || {
            let output = plane.run("kubectl", site.port, &arguments);
            output.out.contains("How many teeth")
        })
        .await;
    }
}

fn assert_built_in_kinds_are_explained_alike(plane: &ControlPlane, site: &Site) {
    for kind in [
        "pods",
        "deployments.spec.strategy",
        "customresourcedefinitions.spec.versions.schema",
    ] {
        let arguments = ["explain", kind, "--recursive", "-o", "plaintext-openapiv2"];
        let ours = plane.kubectl(site.port, &arguments);
        let theirs = plane.kubectl(plane.port, &arguments);

        assert!(ours == theirs, "the merged protobuf differs on {kind}");
    }
}

fn assert_helm_manages_a_gear(plane: &ControlPlane, site: &Site) {
    const CHART: &str = "apiVersion: v2\nname: gears\nversion: 1.0.0\n";
    const TEMPLATE: &str = "\
        apiVersion: real.example.com/v1\n\
        kind: Gear\n\
        metadata: {name: g}\n\
        spec: {teeth: {{ .Values.teeth }}}\n";

    plane.pki.write("chart/Chart.yaml", CHART);
    plane.pki.write("chart/templates/gear.yaml", TEMPLATE);
    let helm = |arguments: &[&str]| plane.run("helm", site.port, arguments).success();
    let kubectl = |arguments: &[&str]| plane.kubectl(site.port, arguments);

    for (verb, teeth) in [("install", "12"), ("upgrade", "13")] {
        helm(&[verb, "gears", "./chart", "--set", &format!("teeth={teeth}")]);

        let stored = kubectl(&["get", "gear", "g", "-o", "jsonpath={.spec.teeth}"]);
        assert_eq!(stored, teeth);
    }

    helm(&["uninstall", "gears"]);
    assert_eq!(kubectl(&["get", "gears", "-o", "name"]), "");
}

#[tokio::test]
#[ignore = "needs kubectl"]
async fn kubectl_works_against_the_demo() {
    const KUBECONFIG: &str = "--kubeconfig=demo/kubeconfig";
    const COG: &str =
        "{apiVersion: demo.portico.dev/v1, kind: Widget, metadata: {name: cog}, spec: {size: 1}}";

    let pki = Pki::new();
    let demo = Process::start(&pki, PORTICO, &["demo", "--secure-port=0", "--dir=demo"]);
    demo.logs("Ctrl-C").await;

    let kubectl = |arguments: &[&str]| {
        let output = run(&pki, tool("kubectl"), &[&[KUBECONFIG], arguments].concat());
        assert_eq!(output.err, "", "{arguments:?}");
        output.success()
    };

    let api_service = "apiservice/v1.demo.portico.dev";
    kubectl(&["wait", "--for=condition=Available", api_service]);
    assert_has(&kubectl(&["get", "apiservices"]), "demo/widgets   True");
    assert_has(&kubectl(&["api-resources"]), "Widget");

    for form in EXPLAIN_FORMS {
        let explanation = kubectl(&["explain", "widgets.spec.colour", "-o", form]);
        assert_has(&explanation, "its paint");
    }

    let arguments = [KUBECONFIG, "get", "widgets", "--watch"];
    let watch = Process::start(&pki, tool("kubectl"), &arguments);
    watch.logs("sprocket").await;

    pki.write("cog.yaml", COG);
    kubectl(&["create", "-f", "cog.yaml"]);
    watch.logs("cog").await;
    kubectl(&["delete", "widget", "cog"]);
}
