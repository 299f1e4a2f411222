use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api,
    api::{DeleteParams, Patch, PatchParams, PostParams},
};
use serde_json::{Value, json};
use tokio::time;

use super::*;
use crate::{
    api::origin::ClusterId,
    cluster::{
        Cluster,
        test_server::{Answer, TestServer},
    },
    task::Supervisor,
};

fn config_map() -> ConfigMap {
    serde_json::from_value(json!({"metadata": {"name": "a"}, "data": {"key": "value"}})).unwrap()
}

fn connect(server: &TestServer) -> (Cluster, Api<ConfigMap>) {
    let cluster = server.cluster(ClusterId::HOME, &Supervisor::default());
    let api = Api::namespaced(cluster.kube(), "apis");

    (cluster, api)
}

#[tokio::test(flavor = "local")]
async fn a_write_arrives_with_its_method_body_and_credential() {
    let server = TestServer::start(|_| Answer::Json(json!(config_map()))).await;
    let (_cluster, api) = connect(&server);

    let created = api.create(&PostParams::default(), &config_map()).await;
    assert_eq!(created.unwrap(), config_map());

    let change = json!({"data": null});
    let patch = Patch::Merge(&change);
    let params = PatchParams::default();
    api.patch("a", &params, &patch).await.unwrap();

    let [post, patch] = server.take_requests().try_into().unwrap();
    let body = |request: &Request<Bytes>| serde_json::from_slice::<Value>(request.body()).unwrap();

    assert_eq!(post.method(), Method::POST);
    assert_eq!(post.uri().path(), "/api/v1/namespaces/apis/configmaps");
    assert_eq!(post.headers()["authorization"], "Bearer own");
    assert_eq!(body(&post), json!(config_map()));

    let content_type = &patch.headers()["content-type"];
    assert_eq!(patch.method(), Method::PATCH);
    assert_eq!(content_type, "application/merge-patch+json");
    assert_eq!(body(&patch), change);
}

#[tokio::test(flavor = "local")]
async fn a_lost_read_is_sent_again_and_a_lost_write_is_not() {
    let server = TestServer::start(|_| Answer::Crash).await;
    let (_cluster, api) = connect(&server);
    let params = PostParams::default();

    api.create(&params, &config_map()).await.unwrap_err();
    assert_eq!(server.take_requests().len(), 1);

    api.replace("a", &params, &config_map()).await.unwrap_err();
    assert_eq!(server.take_requests().len(), 1);

    api.delete("a", &DeleteParams::default()).await.unwrap_err();
    assert_eq!(server.take_requests().len(), 1);

    api.get("a").await.unwrap_err();
    assert!(server.take_requests().len() > 1);
}

#[tokio::test(flavor = "local")]
async fn dropping_the_cluster_fails_open_responses_and_later_requests() {
    let server = TestServer::start(|_| Answer::Open).await;
    let (cluster, api) = connect(&server);

    let request = Request::new(kube::client::Body::empty());
    let response = cluster.kube().send(request).await.unwrap();
    drop(cluster);

    response.into_body().collect_bytes().await.unwrap_err();
    api.get("a").await.unwrap_err();
}

#[tokio::test(flavor = "local")]
async fn the_refusal_of_a_watch_must_end_in_time() {
    let server = TestServer::start(|_| Answer::OpenWith(StatusCode::SERVICE_UNAVAILABLE)).await;
    let (cluster, _) = connect(&server);

    let request = Request::get("/api/v1/services?watch=true");
    let request = request.body(kube::client::Body::empty()).unwrap();
    let response = cluster.kube().send(request).await.unwrap();

    time::pause();
    time::advance(BODY_TIMEOUT).await;
    time::resume();

    let body = timeout(BODY_TIMEOUT, response.into_body().collect_bytes()).await;
    let error = body.unwrap().unwrap_err();
    assert!(error.to_string().contains("took too long"), "{error}");
}
