//! Discovery documents as JSON, YAML and Kubernetes' protobuf.

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Response, StatusCode, header};
use serde_json::{Value, json};

use super::protobuf::{Message, message};
use crate::api::{
    accept::{self, Clause},
    discovery::{self, Freshness, Group, Kind, LegacyGroup, LegacyVersion, Resource, Scope},
    status::{self, Status},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Format {
    Json,
    Yaml,
    Protobuf,
}

impl Format {
    pub(crate) const ALL: &[Self] = &[Self::Json, Self::Yaml, Self::Protobuf];
    pub(crate) const TEXT: &[Self] = &[Self::Json, Self::Yaml];

    fn media_type(self) -> &'static str {
        match self {
            Self::Json => "application/json",
            Self::Yaml => "application/yaml",
            Self::Protobuf => "application/vnd.kubernetes.protobuf",
        }
    }

    fn first(
        headers: &HeaderMap,
        offered: &[Self],
        wanted: impl Fn(&Clause<'_>) -> bool,
    ) -> Option<Self> {
        let clauses = accept::clauses(headers).into_iter();
        clauses.filter(wanted).find_map(|clause| {
            offered
                .iter()
                .copied()
                .find(|format| clause.allows(format.media_type()))
        })
    }

    /// The format of aggregated discovery, if any clause asks for that.
    pub(crate) fn aggregated(headers: &HeaderMap) -> Option<Self> {
        Self::first(headers, Self::ALL, |clause| {
            clause.asks_for(discovery::V2_GROUP, "v2", "APIGroupDiscoveryList")
        })
    }

    pub(crate) fn plain(headers: &HeaderMap, offered: &[Self]) -> Result<Self, Status> {
        let refuse = || {
            Status::not_acceptable(
                &offered
                    .iter()
                    .map(|format| format.media_type())
                    .collect::<Vec<_>>()
                    .join(", "),
            )
        };
        Self::first(headers, offered, |clause| clause.parameter("as").is_none()).ok_or_else(refuse)
    }

    /// `fields` is an object, and `binary` the same as a protobuf message.
    pub(crate) fn encode(
        self,
        version: &str,
        kind: &str,
        mut fields: Value,
        binary: impl FnOnce() -> Message,
    ) -> Bytes {
        (fields["kind"], fields["apiVersion"]) = (kind.into(), version.into());
        match self {
            Self::Json => status::json_line(&fields).into(),
            Self::Yaml => serde_saphyr::to_string(&fields).unwrap_or_default().into(),
            Self::Protobuf => Message(b"k8s\0".into())
                .bytes(1, message(1, version).bytes(2, kind))
                .bytes(2, binary())
                .0
                .into(),
        }
    }

    pub(crate) fn respond(self, body: Bytes) -> Response<Bytes> {
        status::response(self.media_type(), body)
    }
}

/// A document that clients may cache.
#[derive(Clone)]
pub(crate) struct Tagged {
    pub body: Bytes,
    pub hash: String,
}

impl Tagged {
    pub(crate) fn new(body: Bytes) -> Self {
        Self {
            hash: hash(&body),
            body,
        }
    }

    pub(crate) fn respond(
        &self,
        request: &HeaderMap,
        content_type: &'static str,
    ) -> Response<Bytes> {
        let etag = HeaderValue::try_from(format!("\"{}\"", self.hash)).ok();
        let mut response = status::response(content_type, self.body.clone());
        if request.get(header::IF_NONE_MATCH) == etag.as_ref() {
            response = Response::default();
            *response.status_mut() = StatusCode::NOT_MODIFIED;
        }
        response
            .headers_mut()
            .extend(etag.map(|etag| (header::ETAG, etag)));
        response
            .headers_mut()
            .insert(header::VARY, HeaderValue::from_static("Accept"));
        response
    }
}

pub(crate) fn hash(data: &[u8]) -> String {
    hex::encode_upper(aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA512, data))
}

pub(crate) fn aggregated(format: Format, groups: &[Group]) -> Tagged {
    let binary = || {
        let version = |it: &discovery::Version| {
            let freshness = if it.freshness == Freshness::Current {
                "Current"
            } else {
                "Stale"
            };
            message(1, &it.version)
                .each(2, it.resources.iter().map(resource))
                .bytes(3, freshness)
        };
        let group = |it: &Group| {
            message(1, message(1, &it.metadata.name)).each(2, it.versions.iter().map(version))
        };
        message(1, []).each(2, groups.iter().map(group))
    };
    Tagged::new(format.encode(
        "apidiscovery.k8s.io/v2",
        "APIGroupDiscoveryList",
        json!({"metadata": {}, "items": groups}),
        binary,
    ))
}

pub(crate) fn respond_aggregated(
    format: Format,
    document: &Tagged,
    request: &HeaderMap,
) -> Response<Bytes> {
    let content_type = match format {
        Format::Json => discovery::V2_JSON,
        Format::Yaml => "application/yaml;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList",
        Format::Protobuf => {
            "application/vnd.kubernetes.protobuf;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"
        }
    };
    let mut response = document.respond(request, content_type);
    response
        .headers_mut()
        .insert(header::CACHE_CONTROL, HeaderValue::from_static("public"));
    response
}

fn resource(it: &Resource) -> Message {
    let kind = |it: &Kind| {
        message(1, &it.group)
            .bytes(2, &it.version)
            .bytes(3, &it.kind)
    };
    let subresource = |it: &discovery::Subresource| {
        let head = message(1, &it.subresource).bytes(2, kind(&it.response_kind));
        head.each(3, it.accepted_types.iter().map(kind))
            .each(4, it.verbs.iter().flatten())
    };
    message(1, &it.resource)
        .bytes(2, kind(&it.response_kind))
        .bytes(
            3,
            if it.scope == Scope::Cluster {
                "Cluster"
            } else {
                "Namespaced"
            },
        )
        .bytes(4, &it.singular_resource)
        .each(5, it.verbs.iter().flatten())
        .each(6, &it.short_names)
        .each(7, &it.categories)
        .each(8, it.subresources.iter().map(subresource))
}

fn to_legacy(group: &Group) -> LegacyGroup {
    let name = group.metadata.name.clone();
    let version = |it: &discovery::Version| LegacyVersion {
        group_version: format!("{name}/{}", it.version),
        version: it.version.clone(),
    };
    let versions: Vec<_> = group.versions.iter().map(version).collect();
    LegacyGroup {
        preferred_version: versions.first().cloned().unwrap_or_default(),
        versions,
        name,
    }
}

fn legacy_message(group: &LegacyGroup) -> Message {
    let version = |it: &LegacyVersion| message(1, &it.group_version).bytes(2, &it.version);
    message(1, &group.name)
        .each(2, group.versions.iter().map(version))
        .bytes(3, version(&group.preferred_version))
}

pub(crate) fn legacy_group(format: Format, group: &Group) -> Bytes {
    let group = to_legacy(group);
    format.encode("v1", "APIGroup", json!(group), || legacy_message(&group))
}

pub(crate) fn legacy_list(format: Format, groups: &[Group]) -> Bytes {
    let groups: Vec<_> = groups.iter().map(to_legacy).collect();
    format.encode("v1", "APIGroupList", json!({"groups": groups}), || {
        Message::default().each(1, groups.iter().map(legacy_message))
    })
}
