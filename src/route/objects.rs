//! The objects of one source, indexed for building routes.

use std::{collections::BTreeSet, sync::Arc};

use foldhash::HashMap;

use crate::api::{
    api_route::ApiRoute,
    api_service::{ApiService, Name},
    endpoint_slice::EndpointSlice,
    field::ObjectKey,
    service::Service,
};

#[derive(Debug, Default)]
pub(crate) struct Objects {
    pub api_services: HashMap<Name, Arc<ApiService>>,
    pub api_routes: HashMap<Name, Arc<ApiRoute>>,
    pub services: HashMap<ObjectKey, Arc<Service>>,
    pub slices: Slices,
}

#[derive(Debug, Default)]
pub(crate) struct Slices {
    by_key: HashMap<ObjectKey, Arc<EndpointSlice>>,
    /// Each Service, and the name of each of its slices.
    owners: BTreeSet<(ObjectKey, Box<str>)>,
}

impl Slices {
    pub(crate) fn get(&self, key: &ObjectKey) -> Option<&Arc<EndpointSlice>> {
        self.by_key.get(key)
    }

    /// Stores or removes a slice, and returns the one it replaces.
    pub(crate) fn set(
        &mut self,
        key: ObjectKey,
        slice: Option<Arc<EndpointSlice>>,
    ) -> Option<Arc<EndpointSlice>> {
        let old = self.by_key.remove(&key);
        if let Some(service) = old.as_ref().and_then(|old| old.service.clone()) {
            self.owners.remove(&(service, key.name.clone()));
        }
        if let Some(slice) = slice {
            self.owners.extend(
                slice
                    .service
                    .clone()
                    .map(|service| (service, key.name.clone())),
            );
            self.by_key.insert(key, slice);
        }
        old
    }

    pub(crate) fn of<'a>(
        &'a self,
        service: &'a ObjectKey,
    ) -> impl Iterator<Item = (&'a ObjectKey, &'a Arc<EndpointSlice>)> {
        let names = self
            .owners
            .range((service.clone(), Box::default())..)
            .take_while(move |(owner, _)| owner == service);
        names.filter_map(|(_, name)| {
            self.by_key
                .get_key_value(&ObjectKey::new(service.cluster, &service.namespace, name))
        })
    }
}
