//! portico's own watches, when they break or their version is gone.

use std::sync::Arc;

use crate::support::{
    assert_has, eventually,
    fake_apiserver::{EVENT_VERSION, FakeApiserver},
    objects,
    pki::Pki,
    site::Site,
    until,
};

const RESOURCE: &str = "apiservices";

/// A portico that has listed APIServices, and then seen one event.
async fn start() -> (FakeApiserver, Site) {
    let pki = Arc::new(Pki::new());
    let fake = FakeApiserver::start(&pki, Vec::new());
    let site = FakeApiserver::portico(pki, &[]).await;

    let api_service = objects::api_service(&site.pki, "watched");
    fake.emit("ADDED", api_service).await;
    until("the event", async || has_route(&site, "watched").await).await;

    fake.script.reads.lock().clear();
    (fake, site)
}

async fn has_route(site: &Site, name: &str) -> bool {
    let routes = site.admin.text("/portico/routes").await;

    routes.contains(&format!("v1.{name}.example.com"))
}

async fn next_read(fake: &FakeApiserver) -> String {
    eventually("a list or watch", async || {
        let reads = fake.script.reads.lock();
        reads.iter().find(|read| read.contains(RESOURCE)).cloned()
    })
    .await
}

async fn assert_lists_again(site: &Site) {
    until("the list", async || has_route(site, "listed").await).await;

    assert!(!has_route(site, "watched").await);
}

#[tokio::test]
async fn a_broken_watch_resumes_from_its_last_event() {
    let (fake, site) = start().await;

    fake.break_watch(RESOURCE).await;
    let read = next_read(&fake).await;
    assert_has(&read, "watch=true");
    assert_has(&read, &format!("resourceVersion={EVENT_VERSION}"));

    let api_service = objects::api_service(&site.pki, "later");
    fake.emit("ADDED", api_service).await;
    until("the event", async || has_route(&site, "later").await).await;
    assert!(has_route(&site, "watched").await);
}

#[tokio::test]
async fn a_410_event_causes_a_list() {
    let (fake, site) = start().await;
    fake.script.add(objects::api_service(&site.pki, "listed"));

    fake.expire_watch(RESOURCE).await;
    assert_lists_again(&site).await;
}

#[tokio::test]
async fn a_410_status_causes_a_list() {
    let (fake, site) = start().await;
    fake.script.add(objects::api_service(&site.pki, "listed"));

    *fake.script.expired_version.lock() = Some(EVENT_VERSION);
    fake.break_watch(RESOURCE).await;
    assert_lists_again(&site).await;
}
