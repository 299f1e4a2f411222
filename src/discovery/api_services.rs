//! A read-only `apiregistration.k8s.io/v1`, so that `kubectl get apiservices` shows portico's verdicts
//! where no kube-apiserver serves that group.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use futures_util::{StreamExt, stream::LocalBoxStream};
use http::{HeaderMap, Response, StatusCode};
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::{encode, format::Format, protobuf::Message};
use crate::{
    api::{
        accept,
        api_service::{GROUP, Location, Name, TrustSpec},
        attributes,
        discovery::{Group, Kind, Metadata, Resource, Version},
        selector::Requirement,
        status::{self, Status},
        target::Target,
    },
    route::{
        registry::Registry,
        snapshot::{Route, Snapshot},
    },
};

const API_VERSION: &str = "apiregistration.k8s.io/v1";

pub(crate) fn resources() -> Vec<Resource> {
    vec![Resource {
        resource: "apiservices".into(),
        singular_resource: "apiservice".into(),
        response_kind: Kind {
            kind: "APIService".into(),
            ..Kind::default()
        },
        verbs: Some(["get", "list", "watch"].map(String::from).into()),
        categories: vec!["api-extensions".into()],
        ..Resource::default()
    }]
}

pub(super) fn group() -> Group {
    let version = Version {
        version: "v1".into(),
        resources: resources(),
        ..Version::default()
    };
    Group {
        metadata: Metadata { name: GROUP.into() },
        versions: vec![version],
    }
}

/// The body of an answer.
pub(crate) enum Content {
    Whole(Bytes),
    Events(LocalBoxStream<'static, Bytes>),
}

pub(crate) struct ApiServices {
    registry: Arc<Registry>,
}

impl ApiServices {
    pub(crate) fn new(registry: Arc<Registry>) -> Self {
        Self { registry }
    }

    /// Answers an authorized GET of a path under `/apis/apiregistration.k8s.io/`.
    pub(crate) fn answer(
        &self,
        attributes: &attributes::Attributes<'_>,
        target: &Target,
        headers: &HeaderMap,
    ) -> Result<Response<Content>, Status> {
        let Some(resource) = &attributes.resource else {
            let name = Name::new(&format!("v1.{GROUP}"));
            if attributes.path.trim_matches('/') != name.path() {
                return Err(Status::not_found());
            }
            return Ok(encode::resource_list(&name, &resources(), headers)?.map(Content::Whole));
        };
        let query = Query::new(resource, headers)?;
        if !attributes.is_watch() {
            return Ok(query
                .read(&self.registry, attributes.verb == "get", headers)?
                .map(Content::Whole));
        }
        let from = target
            .parameter("resourceVersion")
            .and_then(|version| version.parse().ok());
        let mut events = query.watch(self.registry.clone(), from);
        let events = futures_util::stream::poll_fn(move |cx| events.poll_recv(cx));
        Ok(status::response("application/json", "").map(|_| Content::Events(events.boxed_local())))
    }
}

/// Which APIServices a request is for, and in what shape.
pub(crate) struct Query {
    name: Option<Name>,
    fields: Vec<Requirement>,
    labels: Vec<Requirement>,
    as_table: bool,
}

impl Query {
    pub(crate) fn new(
        request: &attributes::Resource<'_>,
        headers: &HeaderMap,
    ) -> Result<Self, Status> {
        if (
            request.version,
            request.namespace,
            request.resource,
            request.subresource,
        ) != ("v1", "", "apiservices", "")
        {
            return Err(Status::not_found());
        }
        if let Some(term) = request
            .fields
            .iter()
            .find(|term| term.key != "metadata.name")
        {
            return Err(Status::bad_request(format!(
                "field label not supported: {:?}",
                term.key
            )));
        }
        let clauses = accept::clauses(headers);
        let as_table = clauses
            .first()
            .is_some_and(|clause| clause.asks_for("meta.k8s.io", "v1", "Table"));
        let name = (!request.name.is_empty()).then(|| Name::new(&request.name));
        Ok(Self {
            name,
            fields: request.fields.clone(),
            labels: request.labels.clone(),
            as_table,
        })
    }

    fn select<'a>(&self, snapshot: &'a Snapshot) -> Vec<&'a Arc<Route>> {
        let mut routes = snapshot.sorted();
        routes.retain(|route| {
            let fields =
                BTreeMap::from([("metadata.name".to_owned(), route.spec.name.to_string())]);
            self.name
                .as_ref()
                .is_none_or(|name| *name == route.spec.name)
                && self.fields.iter().all(|term| term.matches(&fields))
                && self
                    .labels
                    .iter()
                    .all(|term| term.matches(&route.spec.labels))
        });
        routes
    }

    /// A `get` of one object, or else a `list`.
    pub(crate) fn read(
        &self,
        registry: &Registry,
        one: bool,
        headers: &HeaderMap,
    ) -> Result<Response<Bytes>, Status> {
        let (revision, snapshot) = (registry.revision(), registry.snapshot());
        let routes = self.select(&snapshot);
        if let (true, [], Some(name)) = (one, &routes[..], &self.name) {
            let message = format!("apiservices.{GROUP} {:?} not found", name.as_str());
            return Err(Status::new(StatusCode::NOT_FOUND, message).about(
                GROUP,
                "apiservices",
                name.as_str(),
            ));
        }
        if self.as_table {
            return Ok(status::json_response(&table(&routes, revision)));
        }
        let (kind, fields) = match &routes[..] {
            [route] if one => ("APIService", object(route, revision)),
            _ => {
                let items: Vec<_> = routes.iter().map(|route| object(route, revision)).collect();
                (
                    "APIServiceList",
                    json!({"metadata": {"resourceVersion": revision.to_string()}, "items": items}),
                )
            }
        };
        let format = Format::plain(headers, Format::TEXT)?;
        Ok(format.respond(format.encode(API_VERSION, kind, fields, Message::default)))
    }

    /// Watch events. No history is kept, so unless nothing has changed since `from`, they start with
    /// the current objects.
    pub(crate) fn watch(self, registry: Arc<Registry>, from: Option<u64>) -> mpsc::Receiver<Bytes> {
        let (events, receiver) = mpsc::channel(1);
        tokio::task::spawn_local(async move {
            let mut known: BTreeMap<Name, (Value, Arc<Route>)> = BTreeMap::new();
            let mut seen = None;
            while !events.is_closed() {
                let revision = registry.revision();
                let before = seen.replace(revision);
                if before != seen {
                    let entry = |route: &Arc<Route>| {
                        (route.spec.name.clone(), (object(route, 0), route.clone()))
                    };
                    let current: BTreeMap<_, _> = self
                        .select(&registry.snapshot())
                        .into_iter()
                        .map(entry)
                        .collect();
                    let deleted = known
                        .iter()
                        .filter(|(name, _)| !current.contains_key(name))
                        .map(|(_, (_, route))| ("DELETED", route));
                    let changed =
                        current
                            .iter()
                            .filter_map(|(name, (now, route))| match known.get(name) {
                                None => Some(("ADDED", route)),
                                Some((then, _)) => (then != now).then_some(("MODIFIED", route)),
                            });
                    for (change, route) in deleted
                        .chain(changed)
                        .filter(|_| before.is_some() || from != seen)
                    {
                        let object = if self.as_table {
                            table(&[route], revision)
                        } else {
                            object(route, revision)
                        };
                        let _ = events
                            .send(
                                status::json_line(&json!({"type": change, "object": object}))
                                    .into(),
                            )
                            .await;
                    }
                    known = current;
                }
                tokio::time::sleep(Duration::from_millis(200)).await;
            }
        });
        receiver
    }
}

fn seconds(time: Timestamp) -> String {
    format!("{time:.0}")
}

fn object(route: &Route, revision: u64) -> Value {
    let (it, verdict) = (&route.spec, route.verdict());
    let mut spec = json!({
        "group": it.name.group(), "version": it.name.version(),
        "groupPriorityMinimum": it.group_priority, "versionPriority": it.version_priority,
    });
    if let Some(backend) = &it.backend {
        if let Location::Service { key, port } = &backend.location {
            spec["service"] = json!({"namespace": key.namespace, "name": key.name, "port": port});
        }
        match &backend.trust {
            TrustSpec::Bundle(pem) => spec["caBundle"] = BASE64_STANDARD.encode(pem).into(),
            TrustSpec::Insecure => spec["insecureSkipTLSVerify"] = true.into(),
            TrustSpec::SystemRoots => {}
        }
    }
    let mut metadata = json!({"name": it.name.as_str(), "resourceVersion": revision.to_string(), "creationTimestamp": seconds(route.created)});
    if !it.labels.is_empty() {
        metadata["labels"] = json!(it.labels);
    }
    let condition = json!({
        "type": "Available", "status": verdict.reason.status(), "reason": verdict.reason,
        "message": verdict.message, "lastTransitionTime": seconds(verdict.since),
    });
    json!({"kind": "APIService", "apiVersion": API_VERSION, "metadata": metadata, "spec": spec, "status": {"conditions": [condition]}})
}

fn table(routes: &[&Arc<Route>], revision: u64) -> Value {
    let columns = [("Name", "name"), ("Service", ""), ("Available", ""), ("Age", "")].map(
        |(name, format)| json!({"name": name, "type": "string", "format": format, "description": "", "priority": 0}),
    );
    let rows = routes.iter().map(|route| {
        let service = match route.spec.backend.as_ref().map(|backend| &backend.location) {
            None => "Local".to_owned(),
            Some(Location::Service { key, .. }) => key.to_string(),
            Some(Location::Url(_)) => "URL".to_owned(),
        };
        let reason = route.verdict().reason;
        let available = if reason.is_available() { "True".into() } else { format!("{} ({reason:?})", reason.status()) };
        let age = match Timestamp::now().duration_since(route.created).as_secs() {
            age @ ..120 => format!("{age}s"),
            age @ ..10_800 => format!("{}m", age / 60),
            age @ ..172_800 => format!("{}h", age / 3600),
            age => format!("{}d", age / 86_400),
        };
        json!({"cells": [route.spec.name.as_str(), service, available, age], "object": object(route, revision)})
    });
    json!({
        "kind": "Table", "apiVersion": "meta.k8s.io/v1", "metadata": {"resourceVersion": revision.to_string()},
        "columnDefinitions": columns, "rows": rows.collect::<Vec<_>>(),
    })
}
