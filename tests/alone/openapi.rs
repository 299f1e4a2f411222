//! OpenAPI documents with no cluster.

use std::io::Read;

use flate2::read::GzDecoder;
use serde_json::{Value, json};

use crate::support::{
    assert_has, assert_lacks,
    backend::{Backend, Options, reply, with_headers},
    client::Reply,
    eventually,
    objects::things,
    site::Site,
};

const V2: &str = "/openapi/v2";

/// A backend whose v2 spec has `path`, a path that is not its own, and one definition.
pub fn serving_v2(path: &str, thing: &Value) -> Options {
    let response = json!({"description": "OK", "schema": {"$ref": "#/definitions/Thing"}});
    let spec = json!({
        "swagger": "2.0",
        "paths": {
            path: {"get": {"responses": {"200": response}}},
            "/api/v1/pods": {},
        },
        "definitions": {"Thing": thing},
    });

    Options::answering(move |head, _| (head.uri.path() == V2).then(|| reply(200, &spec)))
}

async fn register_with_v2(site: &Site, name: &str, thing: Value) -> Backend {
    let options = || serving_v2(&things(name, ""), &thing);
    let [backend] = site.register(name, options).await;

    site.wait_for_reason(name, "Passed").await;
    backend
}

#[tokio::test]
async fn v2_is_merged_and_a_broken_spec_spoils_nothing() {
    let site = Site::alone(&[]).await;
    let _a = register_with_v2(&site, "a", json!({"type": "string"})).await;
    let _b = register_with_v2(&site, "b", json!({"type": "integer"})).await;
    let _broken = register_with_v2(&site, "broken", json!({"$ref": "#/definitions/Gone"})).await;
    let [_without] = site.register("without", Options::default).await;

    let document = site.admin.wait_for_text(V2, "Thing_v2").await;
    let merged = document.json();

    let definitions = json!({"Thing": {"type": "string"}, "Thing_v2": {"type": "integer"}});
    assert_eq!(merged["definitions"], definitions);
    assert_eq!(merged["paths"].as_object().unwrap().len(), 2);

    let response = &merged["paths"][things("b", "")]["get"]["responses"]["200"];
    assert_eq!(response["schema"]["$ref"], "#/definitions/Thing_v2");

    site.process.logs("#/definitions/Gone").await;
    assert_lacks(&site.process.log(), "without");

    assert_v2_is_cached_and_negotiated(&site, &document).await;
}

async fn assert_v2_is_cached_and_negotiated(site: &Site, document: &Reply) {
    // Clients ask with an `@`, which no media type in a response may have.
    const ASKED: &str = "application/com.github.proto-openapi.spec.v2@v1.0+protobuf";
    const ANSWERED: &str = "application/com.github.proto-openapi.spec.v2.v1.0+protobuf";

    let caching = site.admin.header("if-none-match", document.header("etag"));
    assert_eq!(caching.status(V2).await, 304);

    let browser = site.admin.header("accept", "text/html");
    assert_eq!(browser.status(V2).await, 406);

    let kubectl = site.admin.header("accept", ASKED);
    let compressed = kubectl.header("accept-encoding", "gzip").get(V2).await;
    assert_eq!(compressed.header("content-type"), ANSWERED);

    let mut protobuf = Vec::new();
    let mut decoder = GzDecoder::new(&compressed.body[..]);
    decoder.read_to_end(&mut protobuf).unwrap();

    let swagger_field = b"\x0a\x032.0";
    assert!(protobuf.starts_with(swagger_field));
}

/// A backend whose v3 spec is the caller's name, and whose index claims another group too.
fn serving_v3() -> Options {
    let index = json!({"paths": {
        "apis/native.example.com/v1": {
            "serverRelativeURL": "/openapi/v3/apis/native.example.com/v1?hash=NEW",
        },
        "apis/apps/v1": {"serverRelativeURL": "/openapi/v3/apis/apps/v1?hash=1"},
    }});

    Options::answering(move |head, _| {
        let path = head.uri.path();
        if path == "/openapi/v3" {
            return Some(reply(200, &index));
        }

        match head.uri.query()? {
            "hash=OLD" => {
                let location = format!("{path}?hash=NEW");
                Some(with_headers(reply(301, &""), &[("location", &location)]))
            }
            "hash=NEW" => {
                let caller = head.headers["x-remote-user"].to_str().unwrap();
                Some(reply(200, &caller))
            }
            _ => None,
        }
    })
}

#[tokio::test]
async fn v3_is_proxied_or_converted() {
    let site = Site::alone(&[]).await;
    let [_native] = site.register("native", serving_v3).await;
    let _old = register_with_v2(&site, "old", json!({"type": "string"})).await;

    let index = eventually("both groups", async || {
        let paths = site.admin.json("/openapi/v3").await["paths"].take();
        let count = paths.as_object().unwrap().len();
        (count == 2).then_some(paths)
    })
    .await;
    let url_of = |name| {
        let entry = &index[format!("apis/{name}.example.com/v1")];
        entry["serverRelativeURL"].as_str().unwrap()
    };

    assert_proxied(&site, url_of("native")).await;
    assert_converted(&site, url_of("old")).await;
    assert_eq!(site.admin.status("/openapi/v3/apis/apps/v1").await, 404);
}

async fn assert_proxied(site: &Site, url: &str) {
    assert_eq!(site.client("alice").text(url).await, "alice");

    let outdated = url.replace("NEW", "OLD");
    assert_eq!(site.admin.status(&outdated).await, 301);
}

async fn assert_converted(site: &Site, url: &str) {
    let converted = site.admin.get(url).await;
    assert_has(converted.header("cache-control"), "immutable");

    let schemas = &converted.json()["components"]["schemas"];
    assert_eq!(schemas["Thing"]["type"], "string");
    assert_has(&converted.text(), "#/components/schemas/Thing");

    let wrong_hash = site.admin.get(&format!("{url}0")).await;
    assert_eq!(wrong_hash.header("location"), url);
}
