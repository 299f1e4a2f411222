//! The chart, as far as it can be proved without a container engine, and the metrics' form.

use serde_json::{Value, json};

use crate::support::{
    assert_has,
    backend::Backend,
    control_plane::{ControlPlane, POD_IP, pod, tool},
    objects::{self, things},
    pki::Pki,
    process::{PORTICO, Process, run},
    site::Site,
};

const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/charts/portico");

/// Does the kubelet's work: lays out the Pod's volumes and token, and runs its arguments.
async fn run_pod(plane: &ControlPlane, name: &str) -> Site {
    let kubectl = |arguments: &[&str]| {
        plane
            .run(
                "kubectl",
                plane.port,
                &[&["-n", "apis"], arguments].concat(),
            )
            .success()
    };
    let get = |kind, name: &Value| {
        serde_json::from_str::<Value>(&kubectl(&[
            "get",
            kind,
            name.as_str().unwrap(),
            "-o",
            "json",
        ]))
        .unwrap()
    };
    let (pki, spec) = (
        &plane.pki,
        get("deployment", &name.into())["spec"]["template"]["spec"].take(),
    );
    let container = &spec["containers"][0];
    for mount in container["volumeMounts"].as_array().unwrap() {
        let volume = spec["volumes"]
            .as_array()
            .unwrap()
            .iter()
            .find(|volume| volume["name"] == mount["name"])
            .unwrap();
        let is_secret = volume["secret"].is_object();
        let source = if is_secret {
            get("secret", &volume["secret"]["secretName"])
        } else {
            get("configmap", &volume["configMap"]["name"])
        };
        for (file, content) in source["data"].as_object().unwrap() {
            let text = content.as_str().unwrap();
            let bytes = if is_secret {
                base64::Engine::decode(&base64::prelude::BASE64_STANDARD, text).unwrap()
            } else {
                text.into()
            };
            pki.write(
                &format!("{name}{}/{file}", mount["mountPath"].as_str().unwrap()),
                bytes,
            );
        }
    }
    let token = kubectl(&[
        "create",
        "token",
        spec["serviceAccountName"].as_str().unwrap(),
    ]);
    for (file, content) in [
        ("token", token),
        ("ca.crt", pki.read("ca.crt")),
        ("namespace", "apis".into()),
    ] {
        pki.write(
            &format!("{name}/var/run/secrets/kubernetes.io/serviceaccount/{file}"),
            content,
        );
    }
    let script = format!(
        "mount --bind {name}/var/run /var/run && KUBERNETES_SERVICE_HOST=127.0.0.1 KUBERNETES_SERVICE_PORT={} exec \"$@\"",
        plane.port
    );
    let arguments = container["args"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| it.as_str().unwrap().replace("$(NODE_NAME)", "node-1"));
    let command: Vec<_> = ["--mount", "sh", "-c", &script, "sh", PORTICO]
        .map(String::from)
        .into_iter()
        .chain(arguments)
        .collect();
    let site = Site::of(pki.clone(), Process::start(pki, "unshare", &command)).await;
    assert_eq!(container["ports"][0]["containerPort"], site.port);
    for probe in ["readinessProbe", "livenessProbe"] {
        site.anonymous()
            .wait_for(container[probe]["httpGet"]["path"].as_str().unwrap(), 200)
            .await;
    }
    site
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn the_chart_installs_and_its_pod_serves() {
    let plane = ControlPlane::start().await;
    let (pki, backend) = (&plane.pki, Backend::start(&plane.pki, "a", pod()));
    let kubectl = |arguments: &[&str]| {
        plane
            .run(
                "kubectl",
                plane.port,
                &[&["-n", "apis"], arguments].concat(),
            )
            .success()
    };
    kubectl(&[
        "label",
        "namespace",
        "apis",
        "pod-security.kubernetes.io/warn=restricted",
    ]);
    for name in ["serving", "proxy"] {
        kubectl(&[
            "create",
            "secret",
            "tls",
            name,
            &format!("--cert={name}.crt"),
            &format!("--key={name}.key"),
        ]);
    }
    kubectl(&["create", "configmap", "clients", "--from-file=ca.crt"]);
    plane
        .apply(&[
            objects::service("a"),
            objects::slice("a", 0, backend.address),
        ])
        .await;
    for placement in ["front", "behind"] {
        let values = json!({
            "placement": placement, "tls": {"secretName": "serving", "caBundle": pki.bundle("ca")}, "proxyClient": {"secretName": "proxy"},
            "manifests": [objects::api_service(pki, "a")], "fullnameOverride": "portico",
            "clientCA": {"configMapName": "clients"}, "frontProxiesOnly": placement == "behind",
            "extraArgs": ["--requestheader-allowed-names=aggregator"],
        });
        pki.write("values.json", values.to_string());
        plane
            .run(
                "helm",
                plane.port,
                &["lint", "--strict", CHART, "-f", "values.json"],
            )
            .success();
        let installed = plane.run(
            "helm",
            plane.port,
            &[
                "install",
                "portico",
                CHART,
                "-n",
                "apis",
                "-f",
                "values.json",
            ],
        );
        assert!(!installed.err.contains("PodSecurity"), "{}", installed.err);
        installed.success();
        let site = run_pod(&plane, "portico").await;
        plane
            .apply(&[objects::slice("portico", 0, (POD_IP, site.port).into())])
            .await;
        let caller = if placement == "front" {
            site.anonymous()
        } else {
            plane.client(None)
        }
        .token("bob-token");
        let seen = caller.wait_for(&things("a", ""), 200).await.json();
        assert_eq!(
            (&seen["peer"], &seen["headers"]["x-remote-user"]),
            (&json!("CN=proxy"), &json!(["bob"]))
        );
        assert!(!site.process.log().contains("WARN"));

        let direct = site
            .anonymous()
            .token("bob-token")
            .status(&things("a", ""))
            .await;
        assert_eq!(direct, if placement == "front" { 200 } else { 401 });

        pki.write("metrics.txt", site.admin.get("/portico/metrics").await.body);
        let lint = run(pki, "sh", &["-c", "promtool check metrics <metrics.txt"]);
        assert_eq!((lint.code, lint.err.as_str()), (0, ""));
        plane
            .run("helm", plane.port, &["uninstall", "portico", "-n", "apis"])
            .success();
    }
}

#[test]
#[ignore = "needs Helm and promtool"]
fn the_charts_options_render_and_its_schema_refuses_mistakes() {
    let pki = Pki::new();
    let render = |arguments: &[&str]| {
        run(
            &pki,
            tool("helm"),
            &[&["template", "portico", CHART], arguments].concat(),
        )
    };
    let example = concat!(env!("CARGO_MANIFEST_DIR"), "/config/values-behind.yaml");
    let rendered = render(&[
        "-f",
        example,
        "--set=metrics.serviceMonitor.enabled=true,metrics.alerts.enabled=true",
    ])
    .success();
    let objects: Vec<Value> = serde_saphyr::from_multiple(&rendered).unwrap();
    let of_kind = |kind: &str| {
        objects
            .iter()
            .filter(|object| object["kind"] == kind)
            .collect::<Vec<_>>()
    };
    assert_eq!(
        [
            "Certificate",
            "APIService",
            "ServiceMonitor",
            "PodDisruptionBudget"
        ]
        .map(|kind| of_kind(kind).len()),
        [2, 1, 1, 1]
    );
    pki.write(
        "rules.json",
        of_kind("PrometheusRule")[0]["spec"].to_string(),
    );
    run(&pki, "promtool", &["check", "rules", "rules.json"]).success();
    pki.write(
        "manifests.yaml",
        of_kind("ConfigMap")[0]["data"]["manifests.yaml"]
            .as_str()
            .unwrap(),
    );
    assert_has(
        &run(&pki, PORTICO, &["check", "manifests.yaml"]).success(),
        "2 valid objects, 0 errors, 0 warnings",
    );

    assert_has(&render(&[]).err, "tls.secretName");
    for mistake in ["placement=beside", "replicas=3"] {
        assert_has(&render(&["-f", example, "--set", mistake]).err, "schema");
    }
}
