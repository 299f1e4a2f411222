//! kubectl and Helm, unchanged.

use serde_json::json;

use crate::support::{
    assert_has,
    backend::Backend,
    client::Client,
    control_plane::{ControlPlane, POD_IP, pod, tool},
    objects,
    pki::Pki,
    process::{PORTICO, Process, free_port, run},
    until,
};

const AGGREGATED: &str = ";g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";

#[tokio::test]
#[ignore = "needs a control plane"]
async fn discovery_equals_kube_apiservers_wherever_the_api_service_comes_from() {
    let plane = ControlPlane::start().await;
    let site = plane.portico(&[]).await;
    let _first = plane.register(&site, "a").await;
    let backend = Backend::start(&plane.pki, "high", pod());
    let mut api = objects::api(&plane.pki, "high", &[backend.address]);
    api[0]["spec"]["groupPriorityMinimum"] = 17_450.into();
    site.apply("high", &api).await;
    site.wait_for_reason("high", "Passed").await;

    // What portico makes of a manifest must be what kube-apiserver makes of the same objects.
    let forms = [
        ("/apis", String::new()),
        ("/apis/high.example.com", String::new()),
        ("/apis", AGGREGATED.into()),
    ];
    let documents = async |client: &Client| {
        let fetches = forms.iter().map(async |(path, form)| {
            client
                .header("accept", &format!("application/json{form}"))
                .get(path)
                .await
                .text()
        });
        futures_util::future::join_all(fetches)
            .await
            .iter()
            .map(|text| serde_json::from_str(text).ok())
            .collect::<Vec<Option<serde_json::Value>>>()
    };
    let ours = documents(&site.admin).await;
    plane.apply(&api).await;
    until("equal documents", async || {
        documents(&plane.admin).await == ours
    })
    .await;
    let protobuf = async |client: &Client| {
        client
            .header("accept", "application/vnd.kubernetes.protobuf")
            .get("/apis")
            .await
            .body
    };
    assert!(
        protobuf(&plane.admin)
            .await
            .starts_with(&protobuf(&site.admin).await)
    );
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn helm_and_kubectl_use_an_api_that_only_portico_can_reach() {
    let plane = ControlPlane::start().await;
    let (site, pki, port) = (plane.portico(&[]).await, &plane.pki, free_port());
    pki.server(
        "real",
        "ca",
        &["real.apis.svc", "localhost", "127.0.0.1"],
        |_| {},
    );
    let flags = [
        "--etcd-prefix=/real",
        "--authorization-mode=AlwaysAllow",
        "--tls-cert-file=real.crt",
        "--tls-private-key-file=real.key",
    ];
    let _extension = plane.start_apiserver(port, &flags).await;
    let spec = json!({"type": "object", "properties": {"teeth": {"type": "integer", "description": "How many teeth it has."}}});
    let definition = json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": "gears.real.example.com"},
        "spec": {
            "group": "real.example.com", "scope": "Namespaced", "names": {"plural": "gears", "kind": "Gear"},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object", "properties": {"spec": spec}}}}],
        },
    });
    pki.write("gears.json", definition.to_string());
    plane
        .run("kubectl", port, &["apply", "-f", "gears.json"])
        .success();
    let extension = Client::new(pki, port, Some("admin"));
    for path in ["/openapi/v2", "/openapi/v3"] {
        until("the extension's schema", async || {
            extension
                .get(path)
                .await
                .text()
                .contains("real.example.com")
        })
        .await;
    }
    let mut api = objects::api(pki, "real", &[(POD_IP, port).into()]);
    api[0]["spec"]["caBundle"] = pki.bundle("ca").into();
    site.apply("real", &api).await;
    site.wait_for_reason("real", "Passed").await;

    let kubectl = |arguments: &[&str]| plane.run("kubectl", site.port, arguments).success();
    assert_has(&kubectl(&["get", "namespaces"]), "kube-system");
    for form in ["plaintext", "plaintext-openapiv2"] {
        until("the schema", async || {
            plane
                .run(
                    "kubectl",
                    site.port,
                    &["explain", "gears.spec.teeth", "-o", form],
                )
                .out
                .contains("How many teeth")
        })
        .await;
    }
    for kind in [
        "pods",
        "deployments.spec.strategy",
        "customresourcedefinitions.spec.versions.schema",
    ] {
        let explain = |port| {
            plane
                .run(
                    "kubectl",
                    port,
                    &["explain", kind, "--recursive", "-o", "plaintext-openapiv2"],
                )
                .success()
        };
        assert!(
            explain(site.port) == explain(plane.port),
            "the merged protobuf differs on {kind}"
        );
    }
    pki.write(
        "chart/Chart.yaml",
        "apiVersion: v2\nname: gears\nversion: 1.0.0\n",
    );
    pki.write(
        "chart/templates/gear.yaml",
        "apiVersion: real.example.com/v1\nkind: Gear\nmetadata: {name: g}\nspec: {teeth: {{ .Values.teeth }}}\n",
    );
    for (verb, teeth) in [("install", "12"), ("upgrade", "13")] {
        plane
            .run(
                "helm",
                site.port,
                &[verb, "gears", "./chart", "--set", &format!("teeth={teeth}")],
            )
            .success();
        assert_eq!(
            kubectl(&["get", "gear", "g", "-o", "jsonpath={.spec.teeth}"]),
            teeth
        );
    }
    plane
        .run("helm", site.port, &["uninstall", "gears"])
        .success();
    assert_eq!(kubectl(&["get", "gears", "-o", "name"]), "");
}

#[tokio::test]
#[ignore = "needs kubectl"]
async fn kubectl_works_against_the_demo() {
    let pki = Pki::new();
    let demo = Process::start(&pki, PORTICO, &["demo", "--secure-port=0", "--dir=demo"]);
    demo.logs("Ctrl-C").await;
    let kubectl = |arguments: &[&str]| {
        let output = run(
            &pki,
            tool("kubectl"),
            &[&["--kubeconfig=demo/kubeconfig"], arguments].concat(),
        );
        assert_eq!(output.err, "", "{arguments:?}");
        output.success()
    };
    kubectl(&[
        "wait",
        "--for=condition=Available",
        "apiservice/v1.demo.portico.dev",
    ]);
    assert_has(&kubectl(&["get", "apiservices"]), "demo/widgets   True");
    assert_has(&kubectl(&["api-resources"]), "Widget");
    for form in ["plaintext", "plaintext-openapiv2"] {
        assert_has(
            &kubectl(&["explain", "widgets.spec.colour", "-o", form]),
            "its paint",
        );
    }
    let watch = Process::start(
        &pki,
        tool("kubectl"),
        &["--kubeconfig=demo/kubeconfig", "get", "widgets", "--watch"],
    );
    watch.logs("sprocket").await;
    pki.write(
        "cog.yaml",
        "{apiVersion: demo.portico.dev/v1, kind: Widget, metadata: {name: cog}, spec: {size: 1}}",
    );
    kubectl(&["create", "-f", "cog.yaml"]);
    watch.logs("cog").await;
    kubectl(&["delete", "widget", "cog"]);
}
