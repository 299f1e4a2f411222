//! Writes discovery documents. Protobuf field numbers are those of Kubernetes' `generated.proto`.

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Response, header};
use serde_json::json;

use super::{
    format::Format,
    protobuf::{Message, message},
    tagged::Tagged,
};
use crate::api::{
    api_service::Name,
    discovery::{
        self, Freshness, Group, Kind, LegacyGroup, LegacyVersion, Resource, ResourceList, Scope,
        Subresource, Version,
    },
    status::Status,
};

const V2_YAML: &str = "application/yaml;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";
const V2_PROTOBUF: &str =
    "application/vnd.kubernetes.protobuf;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";

pub(super) fn aggregated(format: Format, groups: &[Group]) -> Tagged {
    let fields = json!({"metadata": {}, "items": groups});
    let binary = || message(1, Message::default()).each(2, groups.iter().map(group_message));

    Tagged::new(format.encode(
        "apidiscovery.k8s.io/v2",
        "APIGroupDiscoveryList",
        fields,
        binary,
    ))
}

pub(super) fn respond_aggregated(
    format: Format,
    document: &Tagged,
    request: &HeaderMap,
) -> Response<Bytes> {
    let content_type = match format {
        Format::Json => discovery::V2_JSON,
        Format::Yaml => V2_YAML,
        Format::Protobuf => V2_PROTOBUF,
    };

    let mut response = document.respond(request, content_type);
    let headers = response.headers_mut();
    headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("public"));

    response
}

pub(super) fn legacy_group(format: Format, group: &Group) -> Bytes {
    let group = to_legacy(group);
    let binary = || legacy_group_message(&group);

    format.encode("v1", "APIGroup", json!(group), binary)
}

pub(super) fn legacy_list(format: Format, groups: &[Group]) -> Bytes {
    let groups: Vec<_> = groups.iter().map(to_legacy).collect();
    let binary = || Message::default().each(1, groups.iter().map(legacy_group_message));

    format.encode("v1", "APIGroupList", json!({"groups": groups}), binary)
}

/// The answer to `/apis/GROUP/VERSION`.
pub(super) fn resource_list(
    name: &Name,
    resources: &[Resource],
    request: &HeaderMap,
) -> Result<Response<Bytes>, Status> {
    let format = Format::plain(request, Format::TEXT)?;

    let group_version = format!("{}/{}", name.group(), name.version());
    let list = ResourceList::from_v2(group_version, resources);
    let body = format.encode("v1", "APIResourceList", json!(list), Message::default);

    Ok(format.respond(body))
}

fn to_legacy(group: &Group) -> LegacyGroup {
    let name = group.metadata.name.clone();

    let to_legacy_version = |version: &Version| LegacyVersion {
        group_version: format!("{name}/{}", version.version),
        version: version.version.clone(),
    };
    let versions: Vec<_> = group.versions.iter().map(to_legacy_version).collect();

    LegacyGroup {
        preferred_version: versions.first().cloned().unwrap_or_default(),
        versions,
        name,
    }
}

fn group_message(group: &Group) -> Message {
    let metadata = message(1, &group.metadata.name);

    message(1, metadata).each(2, group.versions.iter().map(version_message))
}

fn version_message(version: &Version) -> Message {
    let freshness = match version.freshness {
        Freshness::Current => "Current",
        Freshness::Stale => "Stale",
    };

    message(1, &version.version)
        .each(2, version.resources.iter().map(resource_message))
        .bytes(3, freshness)
}

fn resource_message(resource: &Resource) -> Message {
    let scope = match resource.scope {
        Scope::Cluster => "Cluster",
        Scope::Namespaced => "Namespaced",
    };

    message(1, &resource.resource)
        .bytes(2, kind_message(&resource.response_kind))
        .bytes(3, scope)
        .bytes(4, &resource.singular_resource)
        .each(5, resource.verbs.iter().flatten())
        .each(6, &resource.short_names)
        .each(7, &resource.categories)
        .each(8, resource.subresources.iter().map(subresource_message))
}

fn subresource_message(subresource: &Subresource) -> Message {
    message(1, &subresource.subresource)
        .bytes(2, kind_message(&subresource.response_kind))
        .each(3, subresource.accepted_types.iter().map(kind_message))
        .each(4, subresource.verbs.iter().flatten())
}

fn kind_message(kind: &Kind) -> Message {
    message(1, &kind.group)
        .bytes(2, &kind.version)
        .bytes(3, &kind.kind)
}

fn legacy_group_message(group: &LegacyGroup) -> Message {
    message(1, &group.name)
        .each(2, group.versions.iter().map(legacy_version_message))
        .bytes(3, legacy_version_message(&group.preferred_version))
}

fn legacy_version_message(version: &LegacyVersion) -> Message {
    message(1, &version.group_version).bytes(2, &version.version)
}
