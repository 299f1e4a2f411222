//! Builds snapshots from the objects of both sources, reusing what a change leaves alone.

use std::sync::{Arc, Weak};

use foldhash::{HashMap, HashSet};
use jiff::Timestamp;

use super::{
    backend::{Backend, BackendState},
    objects::Objects,
    snapshot::{Route, Snapshot},
};
use crate::{
    api::{
        api_route::DEFAULT_BACKEND,
        api_service::{ApiService, BackendSpec, Location, Name},
        field::ObjectKey,
        origin::Source,
    },
    balance::{
        endpoints::{Endpoint, Endpoints},
        peer::{Peer, PeerSpec},
    },
    net::address::Address,
    resolve::{self, Resolution},
    tls::trust::Trust,
};

/// A manifest outranks a cluster object of the same name.
#[derive(Clone, Copy)]
pub(crate) struct Sources<'a> {
    pub manifests: &'a Objects,
    pub cluster: &'a Objects,
}

pub(crate) struct Builder {
    settings: resolve::Settings,
    /// False with no proxy certificate: then only kube-apiserver can reach the cluster's backends.
    reaches_cluster_backends: bool,
    routes: HashMap<Arc<str>, Arc<Route>>,
    users: HashMap<ObjectKey, HashSet<Name>>,
    peers: HashMap<PeerSpec, Weak<Peer>>,
    stale: HashSet<Name>,
}

impl Builder {
    pub(crate) fn new(settings: resolve::Settings, reaches_cluster_backends: bool) -> Self {
        let (routes, users, peers, stale) = Default::default();
        Self {
            settings,
            reaches_cluster_backends,
            routes,
            users,
            peers,
            stale,
        }
    }

    /// Replaces kube-apiserver's addresses. Routes follow after [`Self::everything_changed`].
    pub(crate) fn set_apiservers(&mut self, apiservers: Vec<Address>) {
        self.settings.apiservers = apiservers;
    }

    pub(crate) fn api_service_changed(&mut self, name: Name) {
        self.stale.insert(name);
    }

    /// Notes a change to a Service or its slices. For one that nothing uses, this is one lookup.
    pub(crate) fn service_changed(&mut self, key: &ObjectKey) {
        self.stale
            .extend(self.users.get(key).into_iter().flatten().cloned());
    }

    pub(crate) fn everything_changed(&mut self, sources: Sources<'_>) {
        self.stale
            .extend(self.routes.values().map(|route| route.spec.name.clone()));
        self.stale.extend(
            sources
                .manifests
                .api_services
                .keys()
                .chain(sources.cluster.api_services.keys())
                .cloned(),
        );
    }

    pub(crate) fn has_changes(&self) -> bool {
        !self.stale.is_empty()
    }

    pub(crate) fn build(&mut self, sources: Sources<'_>) -> Snapshot {
        for name in std::mem::take(&mut self.stale) {
            let path: Arc<str> = name.path().into();
            let old = self.routes.remove(&path);
            for key in old.iter().flat_map(|old| services(old)) {
                if self
                    .users
                    .get_mut(key)
                    .is_some_and(|users| users.remove(&name) && users.is_empty())
                {
                    self.users.remove(key);
                }
            }
            if let Some(spec) = sources
                .manifests
                .api_services
                .get(&name)
                .or(sources.cluster.api_services.get(&name))
            {
                let route = self.route(spec, old.as_deref(), sources);
                for key in services(&route) {
                    self.users
                        .entry(key.clone())
                        .or_default()
                        .insert(name.clone());
                }
                self.routes.insert(path, Arc::new(route));
            }
        }
        self.peers.retain(|_, peer| peer.strong_count() > 0);
        Snapshot {
            routes: self.routes.clone(),
            built: Some(Timestamp::now()),
        }
    }

    fn route(
        &mut self,
        spec: &Arc<ApiService>,
        old: Option<&Route>,
        sources: Sources<'_>,
    ) -> Route {
        let created = old.map_or_else(Timestamp::now, |old| old.created);
        let mut route = Route {
            spec: spec.clone(),
            created,
            backends: Vec::new(),
            rules: Vec::new(),
        };
        let reachable = spec.source == Source::Manifest || self.reaches_cluster_backends;
        let Some(default) = spec.backend.as_ref().filter(|_| reachable) else {
            return route;
        };
        let shared = sources.manifests.api_routes.get(&spec.name);
        let others = shared
            .iter()
            .flat_map(|shared| &shared.backends)
            .map(|(name, backend)| (&**name, backend));
        for (name, backend) in std::iter::once((DEFAULT_BACKEND, default)).chain(others) {
            let old =
                old.and_then(|old| old.backends.iter().find(|backend| *backend.name == *name));
            route
                .backends
                .push(self.backend(name, backend, old, sources));
        }
        route.rules = shared
            .map(|shared| shared.rules.clone())
            .unwrap_or_default();
        route
    }

    fn backend(
        &mut self,
        name: &str,
        spec: &BackendSpec,
        old: Option<&Arc<Backend>>,
        sources: Sources<'_>,
    ) -> Arc<Backend> {
        let resolution = self.resolve(spec, sources);
        if let Some(old) = old.filter(|old| old.spec == *spec && old.resolution == resolution) {
            return old.clone();
        }
        let state: Arc<BackendState> = old.map(|old| old.state.clone()).unwrap_or_default();
        if old.is_some_and(|old| old.spec != *spec) {
            let mut discovery = state.discovery.lock();
            (discovery.fetched, discovery.etag) = (None, None);
        }
        let known: HashMap<_, _> = old
            .iter()
            .flat_map(|old| old.endpoints.iter())
            .map(|it| (it.peer.id, it))
            .collect();
        let trust = Trust {
            name: spec.server_name.clone(),
            roots: spec.trust.clone(),
        };
        let members = resolution.chosen().map(|candidate| {
            let peer = self.peer(PeerSpec::new(
                candidate.address.clone(),
                trust.clone(),
                candidate.trust_level,
            ));
            (
                candidate.tier,
                known
                    .get(&peer.id)
                    .map_or_else(|| Endpoint::new(peer), |&it| it.clone()),
            )
        });
        let endpoints = Endpoints::new(members.collect(), state.retries.clone());
        Arc::new(Backend {
            name: name.into(),
            spec: spec.clone(),
            resolution,
            endpoints,
            state,
        })
    }

    fn resolve(
        &self,
        spec: &BackendSpec,
        Sources { manifests, cluster }: Sources<'_>,
    ) -> Resolution {
        let Location::Service { key, .. } = &spec.location else {
            return resolve::resolve(spec, None, &[], &self.settings);
        };
        let service = manifests.services.get(key).or(cluster.services.get(key));
        let from_cluster = cluster
            .slices
            .of(key)
            .filter(|(key, _)| manifests.slices.get(key).is_none());
        let slices: Vec<_> = manifests
            .slices
            .of(key)
            .chain(from_cluster)
            .map(|(_, slice)| &**slice)
            .collect();
        resolve::resolve(
            spec,
            service.map(|service| &**service),
            &slices,
            &self.settings,
        )
    }

    fn peer(&mut self, spec: PeerSpec) -> Arc<Peer> {
        self.peers
            .get(&spec)
            .and_then(Weak::upgrade)
            .unwrap_or_else(|| {
                let peer = Peer::new(spec.clone());
                self.peers.insert(spec, Arc::downgrade(&peer));
                peer
            })
    }
}

fn services(route: &Route) -> impl Iterator<Item = &ObjectKey> {
    route
        .backends
        .iter()
        .filter_map(|backend| match &backend.spec.location {
            Location::Service { key, .. } => Some(key),
            Location::Url(_) => None,
        })
}
