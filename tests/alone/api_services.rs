//! Lists and watches of portico's own APIServices, with no cluster.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU16, Ordering},
    },
    time::Duration,
};

use serde_json::{Value, json};
use tokio::time::timeout;

use crate::support::{
    assert_has,
    backend::{Options, reply},
    client::receive,
    objects,
    site::Site,
};

const API_SERVICES: &str = "/apis/apiregistration.k8s.io/v1/apiservices";

/// An APIService with no backend, which changes only when its manifest does.
fn local(name: &str, tier: &str) -> Value {
    json!({
        "apiVersion": "apiregistration.k8s.io/v1",
        "kind": "APIService",
        "metadata": {"name": format!("v1.{name}.example.com"), "labels": {"tier": tier}},
        "spec": {
            "group": format!("{name}.example.com"),
            "version": "v1",
            "groupPriorityMinimum": 1000,
            "versionPriority": 10,
        },
    })
}

async fn resource_version(site: &Site, path: &str) -> String {
    let object = site.admin.get(path).await.json();
    let version = &object["metadata"]["resourceVersion"];

    version.as_str().unwrap().into()
}

/// Every event of a watch that the server ends after a second.
async fn watch(site: &Site, query: &str) -> Vec<Value> {
    let path = format!("{API_SERVICES}?watch=true&timeoutSeconds=1&{query}");
    let reply = timeout(Duration::from_secs(20), site.admin.get(&path)).await;

    let text = reply.expect("the watch outlived its timeout").text();
    text.lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

fn types(events: &[Value]) -> Vec<&Value> {
    events.iter().map(|event| &event["type"]).collect()
}

#[tokio::test]
async fn a_streaming_list_ends_with_its_bookmark() {
    let site = Site::alone(&[]).await;
    site.apply("apis", &[local("a", "gold")]).await;
    let path = format!("{API_SERVICES}/v1.a.example.com");
    site.admin.wait_for(&path, 200).await;

    let streaming = "sendInitialEvents=true&allowWatchBookmarks=true";
    let valid = format!("{streaming}&resourceVersionMatch=NotOlderThan");
    let events = watch(&site, &valid).await;
    assert_eq!(types(&events), ["ADDED", "BOOKMARK"]);

    let annotations = &events[1]["object"]["metadata"]["annotations"];
    assert_eq!(annotations["k8s.io/initial-events-end"], "true");

    let invalid = format!("{API_SERVICES}?watch=true&{streaming}");
    let refusal = site.admin.get(&invalid).await;
    assert_has(&refusal.message(422), "resourceVersionMatch");
}

#[tokio::test]
async fn the_status_subresource_is_the_whole_object() {
    let site = Site::alone(&[]).await;
    site.apply("apis", &[local("a", "gold")]).await;
    let path = format!("{API_SERVICES}/v1.a.example.com");
    site.admin.wait_for(&path, 200).await;

    let status = site.admin.get(&format!("{path}/status")).await.json();
    assert_eq!(status, site.admin.get(&path).await.json());
}

#[tokio::test]
async fn a_watch_gets_the_events_that_it_missed() {
    let site = Site::alone(&[]).await;
    let path = |name| format!("{API_SERVICES}/v1.{name}.example.com");

    let before = ["demoted", "gone", "kept"].map(|name| local(name, "gold"));
    site.apply("apis", &before).await;
    site.admin.wait_for(&path("kept"), 200).await;
    let listed = resource_version(&site, API_SERVICES).await;
    let kept = resource_version(&site, &path("kept")).await;

    let after = [local("demoted", "tin"), local("kept", "gold")];
    site.apply("apis", &after).await;
    site.admin.wait_for(&path("gone"), 404).await;

    let all = format!("resourceVersion={listed}");
    let gold = format!("{all}&labelSelector=tier%3Dgold");
    assert_eq!(types(&watch(&site, &all).await), ["DELETED", "MODIFIED"]);
    assert_eq!(types(&watch(&site, &gold).await), ["DELETED", "DELETED"]);
    assert_eq!(resource_version(&site, &path("kept")).await, kept);
}

#[tokio::test]
async fn another_replicas_version_has_expired() {
    let site = Site::alone(&[]).await;
    let replica = Site::alone(&[]).await;

    let foreign = resource_version(&replica, API_SERVICES).await;
    let events = watch(&site, &format!("resourceVersion={foreign}")).await;

    assert_eq!(types(&events), ["ERROR"]);
    assert_eq!(events[0]["object"]["code"], 410);
}

#[tokio::test]
async fn a_new_message_for_the_same_reason_is_an_event() {
    let site = Site::alone(&[]).await;
    let code = Arc::new(AtomicU16::new(500));

    let shared = code.clone();
    let failing = Options::answering(move |_, _| Some(reply(shared.load(Ordering::Relaxed), &"")));
    let backend = site.backend("a", failing);
    let api = objects::api(&site.pki, "a", &[backend.address]);
    site.apply("a", &api).await;

    let path = format!("{API_SERVICES}?watch=true");
    let mut events = site.admin.stream(&path).await;
    receive(&mut events, "bad status: 500").await;

    code.store(403, Ordering::Relaxed);
    receive(&mut events, "bad status: 403").await;
}
