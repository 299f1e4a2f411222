//! The current objects of both sources. Every change goes through here on its way to a snapshot.

use std::sync::Arc;

use super::generations::{Edition, Generations};
use crate::{
    api::{
        api_service::{ApiService, Name},
        endpoint_slice::EndpointSlice,
        field::ObjectKey,
        service::Service,
    },
    route::{
        builder::{Builder, Sources},
        objects::{Objects, Slices},
        registry::Registry,
    },
};

/// A cluster object, cut down to what portico uses.
#[derive(Clone, Debug)]
pub(crate) struct Item<T> {
    pub key: ObjectKey,
    pub edition: Edition,
    /// `None` if it could not be decoded.
    pub value: Option<Arc<T>>,
}

#[derive(Debug)]
pub(crate) enum Change<T> {
    /// A consistent list. It wins over everything known, since etcd may have been restored.
    Listed(Vec<Item<T>>),
    Applied(Item<T>),
    Deleted(Item<T>),
}

/// What must be listed before a missing route means 404.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    ApiServices,
    Services,
    Slices,
}

pub(crate) struct Store {
    manifests: Objects,
    cluster: Objects,
    generations: Generations,
    builder: Builder,
    registry: Arc<Registry>,
    awaited: Vec<Kind>,
    /// Everything must be rebuilt, or at least published once.
    overhaul: bool,
}

impl Store {
    pub(crate) fn new(builder: Builder, registry: Arc<Registry>, awaited: Vec<Kind>) -> Self {
        let (manifests, cluster, generations) = Default::default();
        Self {
            manifests,
            cluster,
            generations,
            builder,
            registry,
            awaited,
            overhaul: true,
        }
    }

    pub(crate) fn set_manifests(&mut self, objects: Objects) {
        self.manifests = objects;
        self.overhaul = true;
        self.publish();
    }

    fn listed(&mut self, kind: Kind) {
        self.awaited.retain(|awaited| *awaited != kind);
        self.overhaul = true;
    }

    pub(crate) fn change_api_services(&mut self, change: Change<ApiService>) {
        let (key, value) = match change {
            Change::Listed(items) => {
                self.cluster.api_services = items
                    .into_iter()
                    .filter_map(|it| Some((Name::new(&it.key.name), it.value?)))
                    .collect();
                return self.listed(Kind::ApiServices);
            }
            Change::Applied(item) => (item.key, item.value),
            Change::Deleted(item) => (item.key, None),
        };
        let name = Name::new(&key.name);
        // Most events are status updates.
        if self.cluster.api_services.get(&name) != value.as_ref() {
            self.cluster.api_services.remove(&name);
            self.cluster
                .api_services
                .extend(value.map(|value| (name.clone(), value)));
            self.builder.api_service_changed(name);
        }
    }

    pub(crate) fn change_services(&mut self, change: Change<Service>) {
        match change {
            Change::Listed(items) => {
                self.cluster.services = items
                    .into_iter()
                    .filter_map(|it| Some((it.key, it.value?)))
                    .collect();
                self.generations
                    .retain(|service| self.cluster.services.contains_key(service));
                self.listed(Kind::Services);
            }
            Change::Applied(Item {
                key,
                value: Some(service),
                ..
            }) => {
                self.builder.service_changed(&key);
                self.cluster.services.insert(key, service);
            }
            Change::Applied(Item { key, .. }) | Change::Deleted(Item { key, .. }) => {
                self.builder.service_changed(&key);
                self.cluster.services.remove(&key);
                self.generations.forget(&key);
            }
        }
    }

    pub(crate) fn change_slices(&mut self, change: Change<EndpointSlice>) {
        let (item, deleted) = match change {
            Change::Listed(items) => {
                (self.cluster.slices, self.generations) =
                    (Slices::default(), Generations::default());
                for item in items {
                    self.change_slices(Change::Applied(item));
                }
                return self.listed(Kind::Slices);
            }
            Change::Applied(item) => (item, false),
            Change::Deleted(item) => (item, true),
        };
        let service = item.value.as_ref().and_then(|slice| slice.service.clone());
        // A record for a Service that is gone would never be dropped.
        let exists = |key: &&ObjectKey| {
            self.cluster.services.contains_key(*key) || self.manifests.services.contains_key(*key)
        };
        let record = service.as_ref().filter(exists);
        let is_news = if deleted {
            self.generations.delete(&item.key, record, item.edition.uid)
        } else {
            self.generations.admit(&item.key, record, item.edition)
        };
        if is_news {
            let old = self
                .cluster
                .slices
                .set(item.key, item.value.filter(|_| !deleted));
            for service in service
                .iter()
                .chain(old.as_ref().and_then(|old| old.service.as_ref()))
            {
                self.builder.service_changed(service);
            }
        }
    }

    pub(crate) fn publish(&mut self) {
        if !self.awaited.is_empty() || !(self.overhaul || self.builder.has_changes()) {
            return;
        }
        let sources = Sources {
            manifests: &self.manifests,
            cluster: &self.cluster,
        };
        if std::mem::take(&mut self.overhaul) {
            self.builder.everything_changed(sources);
        }
        self.registry.publish(self.builder.build(sources));
    }
}

#[cfg(test)]
mod tests;
