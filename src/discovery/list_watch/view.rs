//! Objects in the shape that a client asked for: themselves, or a Table.

use std::iter;

use bytes::Bytes;
use http::{HeaderMap, Response};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{history::Entry, kind::Kind};
use crate::{
    api::{accept, status::Status, target::Target},
    discovery::format::Format,
};

const META_VERSION: &str = "meta.k8s.io/v1";
const INITIAL_EVENTS_END: &str = "k8s.io/initial-events-end";

pub(super) struct View {
    kind: &'static Kind,
    shape: Shape,
}

#[derive(Clone, Copy)]
enum Shape {
    Objects(Format),
    Table(Include),
}

/// What a Table's row carries of its object.
#[derive(Clone, Copy)]
enum Include {
    Nothing,
    Metadata,
    Object,
}

impl View {
    pub(super) fn negotiate(
        kind: &'static Kind,
        target: &Target,
        headers: &HeaderMap,
        offered: &[Format],
    ) -> Result<Self, Status> {
        let wants_table = accept::clauses(headers)
            .first()
            .is_some_and(|clause| clause.asks_for("meta.k8s.io", "v1", "Table"));

        let shape = if wants_table {
            Shape::Table(Include::parse(target)?)
        } else {
            Shape::Objects(Format::plain(headers, offered)?)
        };
        Ok(Self { kind, shape })
    }

    pub(super) fn respond(&self, document: &Value) -> Response<Bytes> {
        let format = match self.shape {
            Shape::Objects(format) => format,
            Shape::Table(_) => Format::Json,
        };
        format.respond(format.text(document))
    }

    pub(super) fn one(&self, entry: &Entry) -> Value {
        match self.shape {
            Shape::Objects(_) => self.object(entry),
            Shape::Table(include) => self.table(&[self.row(entry, include)], entry.version),
        }
    }

    pub(super) fn list(&self, entries: &[Entry], version: u64) -> Value {
        if let Shape::Table(include) = self.shape {
            let rows = entries.iter().map(|entry| self.row(entry, include));
            return self.table(&rows.collect::<Vec<_>>(), version);
        }

        let items: Vec<_> = entries.iter().map(|entry| self.object(entry)).collect();
        json!({
            "kind": format!("{}List", self.kind.name),
            "apiVersion": self.kind.api_version(),
            "metadata": {"resourceVersion": version.to_string()},
            "items": items,
        })
    }

    /// Tells a client that it has seen everything up to `version`.
    pub(super) fn bookmark(&self, version: u64) -> Value {
        self.empty_object(version, &json!({"resourceVersion": version.to_string()}))
    }

    /// The bookmark that ends a streaming list.
    pub(super) fn initial_events_end(&self, version: u64) -> Value {
        let metadata = json!({
            "resourceVersion": version.to_string(),
            "annotations": {INITIAL_EVENTS_END: "true"},
        });
        self.empty_object(version, &metadata)
    }

    fn empty_object(&self, version: u64, metadata: &Value) -> Value {
        if let Shape::Table(_) = self.shape {
            let cells = vec![""; self.column_names().count()];
            let row = json!({"cells": cells, "object": partial_object(metadata)});
            return self.table(&[row], version);
        }

        json!({
            "kind": self.kind.name,
            "apiVersion": self.kind.api_version(),
            "metadata": metadata,
        })
    }

    fn object(&self, entry: &Entry) -> Value {
        json!({
            "kind": self.kind.name,
            "apiVersion": self.kind.api_version(),
            "metadata": metadata(entry),
            "spec": entry.object.spec,
            "status": entry.object.status,
        })
    }

    fn column_names(&self) -> impl Iterator<Item = &str> {
        let own = self.kind.columns.iter().copied();
        iter::once("Name").chain(own).chain(["Age"])
    }

    fn table(&self, rows: &[Value], version: u64) -> Value {
        let columns: Vec<_> = self.column_names().map(column).collect();

        json!({
            "kind": "Table",
            "apiVersion": META_VERSION,
            "metadata": {"resourceVersion": version.to_string()},
            "columnDefinitions": columns,
            "rows": rows,
        })
    }

    fn row(&self, entry: &Entry, include: Include) -> Value {
        let mut cells = vec![entry.object.name.clone()];
        cells.extend_from_slice(&entry.object.cells);
        cells.push(age(entry.object.created));

        let object = match include {
            Include::Nothing => Value::Null,
            Include::Metadata => partial_object(&metadata(entry)),
            Include::Object => self.object(entry),
        };
        json!({"cells": cells, "object": object})
    }
}

impl Include {
    fn parse(target: &Target) -> Result<Self, Status> {
        match &*target.parameter("includeObject").unwrap_or_default() {
            "None" => Ok(Self::Nothing),
            "" | "Metadata" => Ok(Self::Metadata),
            "Object" => Ok(Self::Object),
            other => Err(Status::bad_request(format!(
                "unrecognized includeObject value: {other:?}"
            ))),
        }
    }
}

fn metadata(entry: &Entry) -> Value {
    let object = &entry.object;

    let mut metadata = json!({
        "name": object.name,
        "resourceVersion": entry.version.to_string(),
        "creationTimestamp": format!("{:.0}", object.created),
    });
    if !object.labels.is_empty() {
        metadata["labels"] = json!(object.labels);
    }

    metadata
}

fn partial_object(metadata: &Value) -> Value {
    json!({"kind": "PartialObjectMetadata", "apiVersion": META_VERSION, "metadata": metadata})
}

fn column(name: &str) -> Value {
    let format = if name == "Name" { "name" } else { "" };

    json!({"name": name, "type": "string", "format": format, "description": "", "priority": 0})
}

fn age(created: Timestamp) -> String {
    let age = Timestamp::now().duration_since(created);

    if age.as_mins() < 2 {
        format!("{}s", age.as_secs())
    } else if age.as_hours() < 3 {
        format!("{}m", age.as_mins())
    } else if age.as_hours() < 48 {
        format!("{}h", age.as_hours())
    } else {
        format!("{}d", age.as_hours() / 24)
    }
}
