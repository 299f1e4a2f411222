//! An immutable view of every APIService, and the way from a path to a backend.

use std::{collections::HashSet, sync::Arc};

use foldhash::HashMap;
use jiff::Timestamp;

use super::{
    backend::Backend,
    verdict::{Reason, Verdict},
};
use crate::api::{
    api_route::Rule,
    api_service::{ApiService, Name},
    attributes,
    discovery::Resource,
};

/// These APIs are read-only by definition, so none of their backends holds an object.
const METRICS_GROUPS: [&str; 3] = [
    "metrics.k8s.io",
    "custom.metrics.k8s.io",
    "external.metrics.k8s.io",
];

#[derive(Debug, Default)]
pub(crate) struct Snapshot {
    /// By `Name::path`.
    pub(super) routes: HashMap<Arc<str>, Arc<Route>>,
    /// `None` until every source has given a full list. Before that, a missing route proves nothing.
    pub built: Option<Timestamp>,
}

#[derive(Debug)]
pub(crate) struct Route {
    pub spec: Arc<ApiService>,
    pub created: Timestamp,
    /// The default first. Empty if the APIService is local, or only kube-apiserver can reach it.
    pub backends: Vec<Arc<Backend>>,
    pub rules: Vec<Rule>,
}

impl Snapshot {
    pub(crate) fn routes(&self) -> impl Iterator<Item = &Arc<Route>> {
        self.routes.values()
    }

    pub(crate) fn sorted(&self) -> Vec<&Arc<Route>> {
        let mut routes: Vec<_> = self.routes().collect();
        routes.sort_unstable_by_key(|route| &route.spec.name);
        routes
    }

    /// The routes that portico forwards itself.
    pub(crate) fn remote(&self) -> impl Iterator<Item = &Arc<Route>> {
        self.routes().filter(|route| route.is_remote())
    }

    pub(crate) fn get(&self, name: &Name) -> Option<&Arc<Route>> {
        self.routes.get(name.path().as_str())
    }

    /// The APIService that owns a decoded path. As in Kubernetes, nothing is cleaned first.
    pub(crate) fn find(&self, path: &str) -> Option<&Arc<Route>> {
        let path = path.strip_prefix('/')?;
        if path.starts_with("apis/") {
            let mut slashes = path.bytes().enumerate().filter(|(_, byte)| *byte == b'/');
            self.routes
                .get(slashes.nth(2).map_or(path, |(end, _)| &path[..end]))
        } else if path == "api" || path.starts_with("api/") {
            self.routes.get("api/v1")
        } else {
            None
        }
    }
}

impl Route {
    pub(crate) fn is_remote(&self) -> bool {
        !self.backends.is_empty()
    }

    pub(crate) fn is_shared(&self) -> bool {
        self.backends.len() > 1
    }

    /// The backend for a request, and the index of the rule that chose it.
    pub(crate) fn choose(
        &self,
        request: Option<&attributes::Resource<'_>>,
    ) -> Option<(&Arc<Backend>, Option<usize>)> {
        let rule =
            request.and_then(|request| self.rules.iter().position(|rule| rule.matches(request)));
        Some((
            self.backends
                .get(rule.map_or(0, |index| self.rules[index].backend))?,
            rule,
        ))
    }

    /// A shared APIService is available while any of its backends is.
    pub(crate) fn verdict(&self) -> Arc<Verdict> {
        let speaker = self
            .backends
            .iter()
            .find(|backend| backend.is_available())
            .or(self.backends.first());
        speaker.map_or_else(
            || {
                Arc::new(Verdict {
                    reason: Reason::Local,
                    message: "Local APIServices are always available".into(),
                    since: self.created,
                })
            },
            |backend| backend.state.verdict.load_full(),
        )
    }

    /// Whether the last discovery may be served while nothing answers: only on request, and only if
    /// no controller could take it as leave to skip objects that it must delete.
    pub(crate) fn keeps_discovery(&self) -> bool {
        let harmless = |backend: &Arc<Backend>| {
            backend
                .resources()
                .is_some_and(|all| !all.iter().any(Resource::can_be_deleted))
        };
        self.spec.keep_discovery && self.is_remote() && self.backends.iter().all(harmless)
    }

    /// A backend whose resources were never seen, and which may therefore hold objects that a
    /// namespace's deletion must wait for.
    pub(crate) fn undiscovered(&self) -> Option<&Arc<Backend>> {
        if METRICS_GROUPS.contains(&self.spec.name.group()) {
            return None;
        }

        self.backends
            .iter()
            .find(|backend| backend.resources().is_none())
    }

    /// The union of the backends' resources, a dead one's last list included. `None` means stale.
    pub(crate) fn resources(&self) -> Option<Vec<Resource>> {
        let is_served =
            self.backends.iter().any(|backend| backend.is_current()) || self.keeps_discovery();
        if !is_served || self.undiscovered().is_some() {
            return None;
        }

        let mut union: Vec<Resource> = Vec::new();
        let mut positions = HashMap::default();
        for list in self
            .backends
            .iter()
            .filter_map(|backend| backend.resources())
        {
            for resource in list.iter() {
                let position = *positions
                    .entry(resource.resource.clone())
                    .or_insert(union.len());
                match union.get_mut(position) {
                    Some(known) => unite(known, resource),
                    None => union.push(resource.clone()),
                }
            }
        }
        Some(union)
    }
}

fn unite(known: &mut Resource, other: &Resource) {
    if known.response_kind.kind.is_empty() {
        known.response_kind = other.response_kind.clone();
    }
    for verb in other.verbs.iter().flatten() {
        let verbs = known.verbs.get_or_insert_default();
        if !verbs.contains(verb) {
            verbs.push(verb.clone());
        }
    }
    let names: HashSet<_> = known
        .subresources
        .iter()
        .map(|it| it.subresource.clone())
        .collect();
    known.subresources.extend(
        other
            .subresources
            .iter()
            .filter(|it| !names.contains(&it.subresource))
            .cloned(),
    );
}
