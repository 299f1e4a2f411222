use std::rc::Rc;

use bytes::Bytes;
use http::Request;
use serde_json::json;
use tokio::runtime::Handle;

use super::*;
use crate::{
    api::origin::ClusterId,
    cluster::test_server::{Answer, TestServer, until},
    resolve::Settings,
    route::{builder::Builder, registry::Registry},
    task::Supervisor,
};

const KINDS: [Kind; 3] = [Kind::ApiServices, Kind::Services, Kind::Slices];

/// Has one APIService of this group, which leads to `default/kubernetes`.
async fn server(group: &'static str) -> TestServer {
    let script = move |request: &Request<Bytes>| {
        if request.uri().query().unwrap().contains("watch=true") {
            return Answer::Open;
        }

        let mut items = Vec::new();
        if request.uri().path().ends_with("/apiservices") {
            let service = json!({"namespace": "default", "name": "kubernetes"});
            items.push(json!({
                "metadata": {"name": format!("v1.{group}")},
                "spec": {"group": group, "version": "v1", "service": service},
            }));
        }

        Answer::Json(json!({"metadata": {"resourceVersion": "1"}, "items": items}))
    };

    TestServer::start(script).await
}

struct Fixture {
    registry: Arc<Registry>,
    store: Arc<Mutex<Store>>,
    supervisor: Supervisor,
}

impl Fixture {
    fn new() -> Self {
        let registry = Arc::new(Registry::default());
        let builder = Builder::new(Settings::default(), true);
        let store = Store::new(builder, registry.clone(), Vec::new());

        Self {
            registry,
            store: Arc::new(Mutex::new(store)),
            supervisor: Supervisor::default(),
        }
    }

    fn follow(&self, id: ClusterId, server: &TestServer) -> Cluster {
        let mut cluster = server.cluster(id, &self.supervisor);
        objects(&mut cluster, &self.store, &KINDS);
        cluster
    }

    fn serves(&self, group: &str) -> bool {
        let path = format!("/apis/{group}/v1");
        self.registry.snapshot().find(&path).is_some()
    }

    fn addresses(&self, group: &str) -> Vec<String> {
        let snapshot = self.registry.snapshot();
        let Some(route) = snapshot.find(&format!("/apis/{group}/v1")) else {
            return Vec::new();
        };

        let endpoints = route.backends[0].endpoints.iter();
        endpoints.map(|to| to.peer.authority.to_string()).collect()
    }
}

#[tokio::test(flavor = "local")]
async fn a_dropped_cluster_takes_its_tasks_connections_and_objects_with_it() {
    let fixture = Fixture::new();
    let home_server = server("home").await;
    let member_server = server("member").await;

    let metrics = Handle::current().metrics();
    let tasks_before = metrics.num_alive_tasks();
    let home = fixture.follow(ClusterId::HOME, &home_server);
    until("the home cluster's route", || fixture.serves("home")).await;

    let held_by_tasks = Rc::new(());
    let mut dropped = Vec::new();
    for round in 0..50 {
        let mut member = fixture.follow(ClusterId(1 + round % 3), &member_server);
        let held = held_by_tasks.clone();
        member.follow_certificate_requests(move |_| drop(held.clone()));
        until("the member's route", || fixture.serves("member")).await;

        dropped.push(Arc::downgrade(member.apiservers()));
        drop(member);
        assert!(!fixture.serves("member"));
        assert!(fixture.serves("home"));
    }

    drop(home);
    until("the tasks to end", || {
        metrics.num_alive_tasks() == tasks_before
    })
    .await;

    assert_eq!(home_server.connections(), 0);
    assert_eq!(member_server.connections(), 0);
    assert_eq!(Rc::strong_count(&held_by_tasks), 1);
    assert!(dropped.iter().all(|weak| weak.strong_count() == 0));
    assert!(fixture.supervisor.all_alive());
}

#[tokio::test(flavor = "local")]
async fn watches_and_the_kubernetes_service_follow_the_kubeconfig() {
    let fixture = Fixture::new();
    let old = server("old").await;
    let new = server("new").await;

    let mut cluster = fixture.follow(ClusterId::HOME, &old);
    apiserver_addresses(&mut cluster, &fixture.store);
    let expected = [old.access().server.to_string()];
    until("the old address", || fixture.addresses("old") == expected).await;

    cluster.apiservers().reload(new.access());
    let expected = [new.access().server.to_string()];
    until("the new address", || fixture.addresses("new") == expected).await;
    assert!(!fixture.serves("old"));
}
