//! The server with a kind of the tests' own, on a paused clock.

mod lists;
mod watches;

use std::{collections::BTreeMap, time::Duration};

use futures_util::StreamExt;
use http::{HeaderValue, Method, header};
use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{sync::watch::Sender, time::timeout};

use super::*;

const TABLE: &str = "application/json;as=Table;v=v1;g=meta.k8s.io";
const STREAMING: &str =
    "sendInitialEvents=true&resourceVersionMatch=NotOlderThan&allowWatchBookmarks=true";

static SHIPS: Kind = Kind {
    group: "example.com",
    version: "v1",
    name: "Ship",
    plural: "ships",
    categories: &[],
    columns: &["Cargo"],
};

struct Server {
    list_watch: ListWatch,
    ships: Arc<Mutex<BTreeMap<String, Object>>>,
    changes: Sender<()>,
}

impl Server {
    fn new() -> Self {
        let ships: Arc<Mutex<BTreeMap<String, Object>>> = Arc::default();
        let changes = Sender::new(());

        let shared = ships.clone();
        let read = move || shared.lock().values().cloned().collect();

        Self {
            list_watch: ListWatch::new(&SHIPS, changes.subscribe(), read),
            ships,
            changes,
        }
    }

    fn put(&self, name: &str, colour: &str, cargo: usize) {
        let ship = Object {
            name: name.into(),
            labels: BTreeMap::from([("colour".into(), colour.into())]),
            created: Timestamp::UNIX_EPOCH,
            spec: json!({"cargo": cargo}),
            status: json!({}),
            cells: vec![cargo.to_string()],
        };

        self.ships.lock().insert(name.into(), ship);
        self.changes.send_replace(());
    }

    fn delete(&self, name: &str) {
        self.ships.lock().remove(name);
        self.changes.send_replace(());
    }

    /// Makes this many changes, each of which gets a version.
    fn churn(&self, changes: usize) {
        for cargo in 0..changes {
            self.put("churn", "grey", cargo);
            drop(self.list_watch.store.refreshed());
        }
    }

    fn send(&self, path: &str, accept: &'static str) -> Response<Content> {
        let uri = format!("/apis/example.com/v1/{path}").parse().unwrap();
        let target = Target::parse(&uri).unwrap();
        let attributes = Attributes::parse(&Method::GET, &target).unwrap();
        let headers = HeaderMap::from_iter([(header::ACCEPT, HeaderValue::from_static(accept))]);

        let answer = self.list_watch.answer(&attributes, &target, &headers);
        answer.unwrap_or_else(|status| status.into_response().map(Content::Whole))
    }

    fn get_as(&self, path: &str, accept: &'static str) -> Value {
        match self.send(path, accept).into_body() {
            Content::Whole(body) => serde_json::from_slice(&body).unwrap(),
            Content::Events(_) => panic!("{path} is a watch"),
        }
    }

    fn get(&self, path: &str) -> Value {
        self.get_as(path, "application/json")
    }

    fn version(&self) -> String {
        version_of(&self.get("ships"))
    }

    fn watch_as(&self, path: &str, accept: &'static str) -> Events {
        match self.send(path, accept).into_body() {
            Content::Whole(body) => panic!("{path} is no watch: {body:?}"),
            Content::Events(events) => Events(events),
        }
    }

    fn watch(&self, query: &str) -> Events {
        self.watch_as(&format!("ships?watch=true&{query}"), "application/json")
    }
}

struct Events(LocalBoxStream<'static, Bytes>);

impl Events {
    /// `None` when the watch has ended.
    async fn next(&mut self) -> Option<Value> {
        let line = self.0.next().await?;
        Some(serde_json::from_slice(&line).unwrap())
    }

    /// `None` also if a second passes without an event.
    async fn soon(&mut self) -> Option<Value> {
        timeout(Duration::from_secs(1), self.next()).await.ok()?
    }

    /// The type and the name, or the code, of each event until the watch is quiet.
    async fn summaries(&mut self) -> Vec<String> {
        let mut summaries = Vec::new();

        while let Some(event) = self.soon().await {
            let event_type = event["type"].as_str().unwrap();
            summaries.push(match event_type {
                "BOOKMARK" => event_type.into(),
                "ERROR" => format!("ERROR {}", event["object"]["code"]),
                _ => format!("{event_type} {}", name_of(&event["object"])),
            });
        }

        summaries
    }
}

fn name_of(object: &Value) -> String {
    object["metadata"]["name"].as_str().unwrap().into()
}

fn version_of(object: &Value) -> String {
    let version = &object["metadata"]["resourceVersion"];
    version.as_str().unwrap().into()
}

fn items(list: &Value) -> &[Value] {
    list["items"].as_array().unwrap()
}
