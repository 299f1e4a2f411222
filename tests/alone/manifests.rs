//! Manifests as people save them, checked and followed.

use std::{fs, os::unix::fs::symlink};

use serde_json::{Value, json};

use crate::support::{
    assert_has,
    backend::Options,
    objects::{self, things},
    pki::Pki,
    process::{PORTICO, run},
    site::{SERVE, Site},
};

fn example_api(pki: &Pki) -> Vec<Value> {
    objects::api(pki, "a", &["127.0.0.1:1".parse().unwrap()])
}

#[test]
fn every_way_of_saving_reads_the_same() {
    let pki = Pki::new();
    let api = example_api(&pki);
    let bundle = pki.bundle("backend-ca");
    let yaml = api
        .iter()
        .map(|object| serde_saphyr::to_string(object).unwrap())
        .collect::<Vec<_>>()
        .join("---\n# nothing\n---\n");
    let utf16 = |to_bytes: fn(u16) -> [u8; 2]| {
        format!("\u{feff}{yaml}")
            .encode_utf16()
            .flat_map(to_bytes)
            .collect::<Vec<_>>()
    };
    let mut saved = api.clone();
    saved[0]["spec"]["caBundle"] = format!("{}\n{}\n", &bundle[..76], &bundle[76..]).into();
    saved[0]["status"] =
        json!({"conditions": [{"type": "Available", "status": "True"}], "future": 1});
    saved[1]["metadata"]["creationTimestamp"] = Value::Null;
    saved.extend([
        json!({"apiVersion": "apps/v1", "kind": "Deployment"}),
        json!({"apiVersion": "serving.knative.dev/v1", "kind": "Service"}),
    ]);
    let typed = json!({"apiVersion": "v1", "kind": "ServiceList", "items": [{"metadata": api[1]["metadata"], "spec": api[1]["spec"]}]});
    for content in [
        format!("\u{feff}{}", yaml.replace('\n', "\r\n")).into_bytes(),
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
        format!(
            "{:#}",
            json!({"apiVersion": "v1", "kind": "List", "items": saved})
        )
        .replace("  ", "\t")
        .into_bytes(),
        format!("{}\n{typed}\n{}", api[0], api[2]).into_bytes(),
    ] {
        pki.write("m/deep/a.YML", content);
        pki.write("m/README.md", "not: [a manifest");
        assert_eq!(
            run(&pki, PORTICO, &["check", "m"]).success(),
            "3 valid objects, 0 errors, 0 warnings\n"
        );
    }
}

#[test]
fn check_reports_every_fault() {
    let pki = Pki::new();
    let mut api = example_api(&pki);
    api[0]["metadata"]["annotations"] = json!({"portico/routng": "endpoints", "portico/max-watches": "0", "portico/url": "http://a"});
    api[0]["spec"]["version"] = "V1".into();
    api[0]["spec"]["groupPriorityMinimum"] = "high".into();
    api[0]["spec"]["versionPriority"] = 1001.into();
    api[0]["spec"]["insecureSkipTLSVerify"] = true.into();
    api[0]["spec"]["caBundel"] = "\u{1b}[2J".into();
    api[1]["spec"]["ports"] =
        json!([{"port": 70000}, {"name": "B", "port": 1, "protocol": "HTTP"}]);
    api[2]["endpoints"] = json!([{"addresses": ["2001:db8::1", "169.254.0.1"], "nodeName": "No de"}, {"addresses": []}]);
    api.push(json!({"apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "metadata": {"name": "b\u{1b}"}, "addressType": "IP"}));
    api.push(json!({"apiVersion": "discovery.k8s.io/v1beta1", "kind": "EndpointSlice"}));
    pki.write("m/a.json", json!(api).to_string());
    pki.write("m/b.yaml", "kind: Service\nspec: [\n");
    pki.write("m/c.yaml", b"# caf\xe9\n");
    let output = run(&pki, PORTICO, &["check", "m", "absent.yaml"]);
    assert_eq!(output.code, 1);
    for wanted in [
        "error: m/a.json: APIService v1.a.example.com: metadata.name",
        "spec.version: \"V1\"",
        "spec.groupPriorityMinimum: invalid type",
        "spec.versionPriority: must be positive",
        "spec.insecureSkipTLSVerify",
        "spec.caBundel: unknown field",
        "did you mean \"portico/routing\"",
        "[portico/max-watches]",
        "[portico/url]",
        "Service apis/a: spec.ports[0].name",
        "spec.ports[0].port",
        "spec.ports[1].name",
        "spec.ports[1].protocol",
        "endpoints[0].addresses[0]",
        "endpoints[0].addresses[1]",
        "endpoints[0].nodeName",
        "endpoints[1].addresses",
        "addressType: \"IP\"",
        "item 5: apiVersion",
        "m/b.yaml: ",
        "line 2",
        "m/c.yaml: line 1 is not UTF-8",
        "absent.yaml: No such file",
    ] {
        assert_has(&output.out, wanted);
    }
    assert!(!output.out.contains('\u{1b}'));
    assert_has(
        &run(
            &pki,
            PORTICO,
            &["check", "--max-manifest-bytes=10", "m/b.yaml"],
        )
        .out,
        "--max-manifest-bytes",
    );

    fs::rename(pki.path("m"), pki.path("manifests")).unwrap();
    let start = run(&pki, PORTICO, &SERVE);
    assert_eq!(start.code, 2);
    assert_has(
        &start.err,
        "manifests/a.json: APIService v1.a.example.com: spec.versionPriority",
    );
}

#[test]
fn the_examples_are_valid() {
    let examples = concat!(env!("CARGO_MANIFEST_DIR"), "/config/manifests");
    for example in fs::read_dir(examples).unwrap() {
        let output = run(
            &Pki::new(),
            PORTICO,
            &["check", example.unwrap().path().to_str().unwrap()],
        )
        .success();
        assert!(
            output.ends_with(" 0 errors, 0 warnings\n") && !output.starts_with("0 "),
            "{output}"
        );
    }
}

#[tokio::test]
async fn changes_apply_and_bad_ones_do_not() {
    let site = Site::alone(&[]).await;
    let [first] = site.register("a", Options::default).await;
    let second = site.backend("a", Options::default());
    let serving = async || site.admin.get(&things("a", "")).await.json()["backend"].take();

    site.pki.write("manifests/a.yaml", "kind: [broken");
    site.process.logs("last good content").await;
    site.pki.write(
        "manifests/0.json",
        objects::slice("a", 0, second.address).to_string(),
    );
    site.process.logs("also defined").await;
    assert_eq!(serving().await, json!(first.address));
    fs::remove_file(site.pki.path("manifests/a.yaml")).unwrap();
    site.admin.wait_for(&things("a", ""), 404).await;
    fs::remove_file(site.pki.path("manifests/0.json")).unwrap();

    // The kubelet's way of updating a mounted ConfigMap.
    for (generation, backend) in [("..1", &first), ("..2", &second)] {
        site.pki.write(
            &format!("manifests/{generation}/a.yaml"),
            json!(objects::api(&site.pki, "a", &[backend.address])).to_string(),
        );
        symlink(generation, site.pki.path("manifests/..next")).unwrap();
        fs::rename(
            site.pki.path("manifests/..next"),
            site.pki.path("manifests/..data"),
        )
        .unwrap();
        let _ = symlink("..data/a.yaml", site.pki.path("manifests/a.yaml"));
        crate::support::until("the swap", async || {
            serving().await == json!(backend.address)
        })
        .await;
    }
}
