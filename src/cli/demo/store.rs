//! The demo's widgets, in memory. Both replicas share them, as they would share etcd.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
};

use futures_util::{Stream, stream};
use http::StatusCode;
use jiff::Timestamp;
use serde::Serialize;
use serde_json::{Value, json};
use tokio::sync::broadcast;

use crate::api::{attributes::Resource, names, status::Status};

pub(super) const API_VERSION: &str = "demo.portico.dev/v1";

const MAX_WIDGETS: usize = 1000;
/// A watch that falls this many events behind is ended.
const EVENT_BACKLOG: usize = 64;

/// As a selector, an empty part stands for any.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Key {
    namespace: String,
    name: String,
}

impl Key {
    pub(super) fn of(resource: &Resource<'_>) -> Self {
        Self {
            namespace: resource.namespace.into(),
            name: resource.name.to_string(),
        }
    }

    pub(super) fn selects(&self, widget: &Value) -> bool {
        let metadata = &widget["metadata"];
        let in_namespace = self.namespace.is_empty() || metadata["namespace"] == self.namespace;
        let has_name = self.name.is_empty() || metadata["name"] == self.name;

        in_namespace && has_name
    }

    fn not_found(&self) -> Status {
        let message = format!("widgets.demo.portico.dev {:?} not found", self.name);

        Status::new(StatusCode::NOT_FOUND, message)
    }
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "UPPERCASE")]
pub(super) enum Change {
    Added,
    Deleted,
}

/// One line of a watch.
#[derive(Clone, Serialize)]
pub(super) struct Event {
    pub object: Value,
    #[serde(rename = "type")]
    pub change: Change,
}

pub(super) struct Store {
    widgets: RefCell<BTreeMap<Key, Value>>,
    revision: Cell<u64>,
    events: broadcast::Sender<Event>,
}

impl Store {
    pub(super) fn with_examples() -> Self {
        let store = Self {
            widgets: RefCell::default(),
            revision: Cell::new(0),
            events: broadcast::Sender::new(EVENT_BACKLOG),
        };

        let examples = [
            json!({"metadata": {"name": "sprocket"}, "spec": {"colour": "blue", "size": 12}}),
            json!({"metadata": {"name": "flange"}, "spec": {"colour": "red", "size": 30}}),
        ];
        for widget in examples {
            let _ = store.create("default", widget);
        }

        store
    }

    pub(super) fn resource_version(&self) -> String {
        self.revision.get().to_string()
    }

    pub(super) fn get(&self, key: &Key) -> Result<Value, Status> {
        let widget = self.widgets.borrow().get(key).cloned();

        widget.ok_or_else(|| key.not_found())
    }

    pub(super) fn list(&self, selector: &Key) -> Vec<Value> {
        let widgets = self.widgets.borrow();
        let selected = widgets.values().filter(|widget| selector.selects(widget));

        selected.cloned().collect()
    }

    /// Every change from now on.
    pub(super) fn changes(&self) -> impl Stream<Item = Event> + use<> {
        stream::unfold(self.events.subscribe(), |mut events| async {
            let event = events.recv().await.ok()?;
            Some((event, events))
        })
    }

    pub(super) fn create(&self, namespace: &str, mut widget: Value) -> Result<Value, Status> {
        let name = widget["metadata"]["name"].as_str().unwrap_or_default();
        if namespace.is_empty() || !names::is_subdomain(name) {
            let message = "a widget needs a namespace and a valid metadata.name";
            return Err(Status::bad_request(message));
        }

        let key = Key {
            namespace: namespace.into(),
            name: name.into(),
        };
        let mut widgets = self.widgets.borrow_mut();
        if widgets.contains_key(&key) {
            let message = format!("widgets.demo.portico.dev {name:?} already exists");
            return Err(Status::new(StatusCode::CONFLICT, message));
        }
        if widgets.len() >= MAX_WIDGETS {
            let message = format!("the demo holds at most {MAX_WIDGETS} widgets");
            return Err(Status::new(StatusCode::FORBIDDEN, message));
        }

        widget["kind"] = "Widget".into();
        widget["apiVersion"] = API_VERSION.into();
        widget["metadata"]["namespace"] = namespace.into();
        widget["metadata"]["creationTimestamp"] = format!("{:.0}", Timestamp::now()).into();

        self.record(Change::Added, &mut widget);
        widgets.insert(key, widget.clone());
        Ok(widget)
    }

    pub(super) fn delete(&self, key: &Key) -> Result<Value, Status> {
        let removed = self.widgets.borrow_mut().remove(key);
        let mut widget = removed.ok_or_else(|| key.not_found())?;

        self.record(Change::Deleted, &mut widget);
        Ok(widget)
    }

    /// Gives the widget the next resource version, and tells the watches.
    fn record(&self, change: Change, widget: &mut Value) {
        self.revision.update(|revision| revision + 1);
        widget["metadata"]["resourceVersion"] = self.resource_version().into();

        // Sending fails only if nobody watches.
        let _ = self.events.send(Event {
            object: widget.clone(),
            change,
        });
    }
}
