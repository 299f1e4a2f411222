//! `/api`, `/apis`, `/apis/GROUP`, and the `/apis/GROUP/VERSION` that portico answers itself.

use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderMap, Response};
use parking_lot::Mutex;
use serde_json::json;

use super::{
    Base, api_services,
    encode::{self, Format, Tagged},
    is_same,
    merge::{Form, merge},
    offload,
    protobuf::Message,
};
use crate::{
    api::{
        api_service::Name,
        discovery::{
            Group, GroupList, LegacyGroupList, Metadata, Resource, ResourceList, V2_ACCEPT, Version,
        },
        status::{self, Status},
    },
    cluster::apiservers::ApiServers,
    route::{registry::Registry, snapshot::Route},
    upstream::Client,
};

pub(crate) struct Groups {
    registry: Arc<Registry>,
    /// Set when portico is in front of it.
    cluster: Option<Arc<ApiServers>>,
    aggregated: Source,
    legacy: Source,
}

struct Source {
    form: Form,
    base: Base,
    merged: Mutex<Option<Arc<Merged>>>,
}

struct Merged {
    base: Bytes,
    revision: u64,
    groups: Vec<Group>,
    json: Tagged,
}

impl Groups {
    pub(crate) fn new(registry: Arc<Registry>, cluster: Option<Arc<ApiServers>>) -> Self {
        let source = |form, accept| Source {
            form,
            base: Base::new("/apis", accept),
            merged: Mutex::default(),
        };
        Self {
            registry,
            cluster,
            aggregated: source(Form::Aggregated, V2_ACCEPT),
            legacy: source(Form::Legacy, "application/json"),
        }
    }

    /// `/apis`. With a trailing slash Kubernetes gives the legacy form whatever is asked.
    pub(crate) async fn list(
        &self,
        request: &HeaderMap,
        always_legacy: bool,
        client: &Client,
    ) -> Result<Response<Bytes>, Status> {
        if let Some(format) = Format::aggregated(request).filter(|_| !always_legacy)
            && let Some(merged) = self.merged(&self.aggregated, client).await?
        {
            let document = match format {
                Format::Json => merged.json.clone(),
                _ => offload(move || encode::aggregated(format, &merged.groups)).await?,
            };
            return Ok(encode::respond_aggregated(format, &document, request));
        }
        let format = Format::plain(request, Format::ALL)?;
        let merged = self.legacy(client).await?;
        Ok(format.respond(if format == Format::Json {
            merged.json.body.clone()
        } else {
            encode::legacy_list(format, &merged.groups)
        }))
    }

    pub(crate) async fn group(
        &self,
        name: &str,
        request: &HeaderMap,
        client: &Client,
    ) -> Result<Response<Bytes>, Status> {
        let merged = self.legacy(client).await?;
        let group = merged
            .groups
            .iter()
            .find(|group| group.metadata.name == name)
            .ok_or_else(Status::not_found)?;
        let format = Format::plain(request, Format::ALL)?;
        Ok(format.respond(encode::legacy_group(format, group)))
    }

    async fn legacy(&self, client: &Client) -> Result<Arc<Merged>, Status> {
        let merged = self.merged(&self.legacy, client).await?;
        merged.ok_or_else(|| Status::unavailable("kube-apiserver's /apis is not an APIGroupList"))
    }

    /// `None` if kube-apiserver does not give this form.
    async fn merged(
        &self,
        source: &Source,
        client: &Client,
    ) -> Result<Option<Arc<Merged>>, Status> {
        let base = match &self.cluster {
            Some(cluster) => Some(source.base.get(cluster, client).await?),
            None => None,
        };
        let (revision, form) = (self.registry.revision(), source.form);
        let cached = source.merged.lock().clone();
        if let Some(merged) = cached.filter(|it| {
            it.revision == revision && base.as_ref().is_none_or(|base| is_same(base, &it.base))
        }) {
            return Ok(Some(merged));
        }
        let snapshot = Arc::clone(&self.registry.snapshot());
        let merged = offload(move || {
            let groups = merge(
                base.as_ref().map_or_else(
                    || Some(vec![api_services::group()]),
                    |base| read(base, form),
                )?,
                &snapshot,
                form,
            );
            let json = match form {
                Form::Aggregated => encode::aggregated(Format::Json, &groups),
                Form::Legacy => Tagged::new(encode::legacy_list(Format::Json, &groups)),
            };
            Some(Arc::new(Merged {
                base: base.unwrap_or_default(),
                revision,
                groups,
                json,
            }))
        });
        let merged = merged.await?;
        source.merged.lock().clone_from(&merged);
        Ok(merged)
    }
}

fn read(base: &[u8], form: Form) -> Option<Vec<Group>> {
    if form == Form::Aggregated {
        return serde_json::from_slice::<GroupList>(base)
            .ok()
            .map(|list| list.items);
    }
    let groups = serde_json::from_slice::<LegacyGroupList>(base)
        .ok()?
        .groups
        .into_iter()
        .map(|group| Group {
            metadata: Metadata { name: group.name },
            versions: group
                .versions
                .into_iter()
                .map(|it| Version {
                    version: it.version,
                    ..Version::default()
                })
                .collect(),
        });
    Some(groups.collect())
}

/// kube-apiserver publishes as current whatever it reads in a backend's aggregated discovery, even a
/// version that is marked stale or is not there, and the namespace controller then finds nothing to
/// delete. After a 406 it asks for each version in turn, and an error makes that one alone stale.
pub(crate) fn refuse_aggregated(request: &HeaderMap) -> Result<(), Status> {
    match Format::aggregated(request) {
        Some(_) => Err(Status::not_acceptable("application/json")),
        None => Ok(()),
    }
}

/// `/apis/GROUP/VERSION` from the backends' last discovery.
pub(crate) fn version(
    route: &Route,
    is_probe: bool,
    request: &HeaderMap,
) -> Result<Response<Bytes>, Status> {
    let name = &route.spec.name;
    if let Some(resources) = route.resources() {
        return resource_list(name, &resources, request);
    }

    let verdict = route.verdict();
    let Some(unknown) = route
        .undiscovered()
        .filter(|_| verdict.reason.is_available())
    else {
        return Err(Status::unavailable(format!(
            "APIService {:?} is unavailable: {}",
            name.as_str(),
            verdict.message
        )));
    };

    // A failed probe would make kube-apiserver refuse the healthy backends' requests too. The body
    // is no list, so that nobody can take it for an empty one.
    if is_probe {
        return Ok(status::json_response(
            &json!({"kind": "Status", "apiVersion": "v1", "status": "Success"}),
        ));
    }

    Err(Status::unavailable(format!(
        "the resources of APIService {:?} are not all known: backend {:?} has not answered yet",
        name.as_str(),
        unknown.name
    )))
}

/// `/api` where there is no core group.
pub(crate) fn no_core(request: &HeaderMap) -> Result<Response<Bytes>, Status> {
    if let Some(format) = Format::aggregated(request) {
        return Ok(encode::respond_aggregated(
            format,
            &encode::aggregated(format, &[]),
            request,
        ));
    }
    let format = Format::plain(request, Format::ALL)?;
    Ok(format.respond(format.encode(
        "v1",
        "APIVersions",
        json!({"versions": [], "serverAddressByClientCIDRs": []}),
        Message::default,
    )))
}

/// `/apis/GROUP/VERSION` from what is known, without asking a backend.
pub(crate) fn resource_list(
    name: &Name,
    resources: &[Resource],
    request: &HeaderMap,
) -> Result<Response<Bytes>, Status> {
    let list = ResourceList::from_v2(format!("{}/{}", name.group(), name.version()), resources);
    let format = Format::plain(request, Format::TEXT)?;
    Ok(format.respond(format.encode("v1", "APIResourceList", json!(list), Message::default)))
}
