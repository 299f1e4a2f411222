//! OpenAPI documents with no cluster.

use std::io::Read;

use serde_json::{Value, json};

use crate::support::{
    assert_has,
    backend::{Options, reply, with_headers},
    eventually,
    objects::things,
    site::Site,
};

pub fn v2(path: &str, thing: &Value) -> Value {
    let item = json!({"get": {"responses": {"200": {"description": "OK", "schema": {"$ref": "#/definitions/Thing"}}}}});
    json!({"swagger": "2.0", "paths": {path: item, "/api/v1/pods": {}}, "definitions": {"Thing": thing}})
}

pub fn serving_v2(document: Value) -> impl Fn() -> Options {
    move || {
        let document = document.clone();
        Options::answering(move |head, _| {
            (head.uri.path() == "/openapi/v2").then(|| reply(200, &document))
        })
    }
}

#[tokio::test]
async fn v2_is_merged_and_a_broken_spec_spoils_nothing() {
    let site = Site::alone(&[]).await;
    let mut backends = Vec::new();
    for (name, thing) in [
        ("a", json!({"type": "string"})),
        ("b", json!({"type": "integer"})),
        ("broken", json!({"$ref": "#/definitions/Gone"})),
    ] {
        backends.extend(
            site.register::<1>(name, serving_v2(v2(&things(name, ""), &thing)))
                .await,
        );
        site.wait_for_reason(name, "Passed").await;
    }
    let _without = site.register::<1>("without", Options::default).await;
    let document = eventually("both specs", async || {
        Some(site.admin.get("/openapi/v2").await).filter(|it| it.text().contains("Thing_v2"))
    })
    .await;
    let merged = document.json();
    assert_eq!(
        merged["definitions"],
        json!({"Thing": {"type": "string"}, "Thing_v2": {"type": "integer"}})
    );
    assert_eq!(merged["paths"].as_object().unwrap().len(), 2);
    assert_eq!(
        merged["paths"][things("b", "")]["get"]["responses"]["200"]["schema"]["$ref"],
        "#/definitions/Thing_v2"
    );
    site.process.logs("#/definitions/Gone").await;
    assert!(!site.process.log().contains("without"));

    assert_eq!(
        site.admin
            .header("if-none-match", document.headers["etag"].to_str().unwrap())
            .status("/openapi/v2")
            .await,
        304
    );
    assert_eq!(
        site.admin
            .header("accept", "text/html")
            .status("/openapi/v2")
            .await,
        406
    );
    let protobuf = site
        .admin
        .header(
            "accept",
            "application/com.github.proto-openapi.spec.v2@v1.0+protobuf",
        )
        .header("accept-encoding", "gzip");
    let (protobuf, mut plain) = (protobuf.get("/openapi/v2").await, Vec::new());
    flate2::read::GzDecoder::new(&protobuf.body[..])
        .read_to_end(&mut plain)
        .unwrap();
    assert_eq!(
        protobuf.headers["content-type"],
        "application/com.github.proto-openapi.spec.v2.v1.0+protobuf"
    );
    assert!(plain.starts_with(b"\x0a\x032.0"));
}

#[tokio::test]
async fn v3_is_proxied_or_converted() {
    let site = Site::alone(&[]).await;
    let native = || {
        Options::answering(|head, _| match (head.uri.path(), head.uri.query()) {
            ("/openapi/v3", _) => Some(reply(
                200,
                &json!({"paths": {
                    "apis/native.example.com/v1": {"serverRelativeURL": "/openapi/v3/apis/native.example.com/v1?hash=NEW"},
                    "apis/apps/v1": {"serverRelativeURL": "/openapi/v3/apis/apps/v1?hash=1"},
                }}),
            )),
            (path, Some("hash=OLD")) => Some(with_headers(
                reply(301, &""),
                &[("location", &format!("{path}?hash=NEW"))],
            )),
            (_, Some("hash=NEW")) => {
                Some(reply(200, &head.headers["x-remote-user"].to_str().unwrap()))
            }
            _ => None,
        })
    };
    let _native = site.register::<1>("native", native).await;
    let _old = site
        .register::<1>(
            "old",
            serving_v2(v2(&things("old", ""), &json!({"type": "string"}))),
        )
        .await;
    let index = eventually("both groups", async || {
        Some(site.admin.get("/openapi/v3").await.json()["paths"].take())
            .filter(|it| it.as_object().unwrap().len() == 2)
    })
    .await;
    let url = |name| {
        index[format!("apis/{name}.example.com/v1")]["serverRelativeURL"]
            .as_str()
            .unwrap()
    };

    assert_eq!(
        site.client("alice").get(url("native")).await.text(),
        "alice"
    );
    assert_eq!(
        site.admin
            .status(&url("native").replace("NEW", "OLD"))
            .await,
        301
    );
    let converted = site.admin.get(url("old")).await;
    assert_has(
        converted.headers["cache-control"].to_str().unwrap(),
        "immutable",
    );
    assert_eq!(
        converted.json()["components"]["schemas"]["Thing"]["type"],
        "string"
    );
    assert_has(&converted.text(), "#/components/schemas/Thing");
    assert_eq!(
        site.admin.get(&format!("{}0", url("old"))).await.headers["location"],
        url("old")
    );
    assert_eq!(site.admin.status("/openapi/v3/apis/apps/v1").await, 404);
}
