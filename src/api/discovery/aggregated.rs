//! Aggregated discovery, or v2: every group with its resources, in one document.

use serde::{Deserialize, Serialize};

use crate::api::json::{lenient, readable};

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub(crate) struct GroupList {
    #[serde(deserialize_with = "readable")]
    pub items: Vec<Group>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub(crate) struct Group {
    #[serde(default, deserialize_with = "lenient")]
    pub metadata: Metadata,
    #[serde(default, deserialize_with = "readable")]
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub versions: Vec<Version>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub(crate) struct Metadata {
    pub name: String,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub(crate) struct Version {
    pub version: String,
    #[serde(default, deserialize_with = "readable")]
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub resources: Vec<Resource>,
    #[serde(default, deserialize_with = "lenient")]
    pub freshness: Freshness,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
pub(crate) enum Freshness {
    #[default]
    Current,
    Stale,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
pub(crate) enum Scope {
    #[default]
    Cluster,
    Namespaced,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Resource {
    pub resource: String,
    /// Never absent, because client-go 0.26 crashes without it.
    #[serde(default, deserialize_with = "lenient")]
    pub response_kind: Kind,
    #[serde(default, deserialize_with = "lenient")]
    pub scope: Scope,
    #[serde(default, deserialize_with = "lenient")]
    pub singular_resource: String,
    #[serde(default, deserialize_with = "lenient")]
    pub verbs: Option<Vec<String>>,
    #[serde(default, deserialize_with = "lenient")]
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub short_names: Vec<String>,
    #[serde(default, deserialize_with = "lenient")]
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub categories: Vec<String>,
    #[serde(default, deserialize_with = "readable")]
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub subresources: Vec<Subresource>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Subresource {
    pub subresource: String,
    #[serde(default, deserialize_with = "lenient")]
    pub response_kind: Kind,
    #[serde(default, deserialize_with = "lenient")]
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub accepted_types: Vec<Kind>,
    #[serde(default, deserialize_with = "lenient")]
    pub verbs: Option<Vec<String>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default)]
pub(crate) struct Kind {
    #[serde(deserialize_with = "lenient")]
    pub group: String,
    #[serde(deserialize_with = "lenient")]
    pub version: String,
    #[serde(deserialize_with = "lenient")]
    pub kind: String,
}

impl Resource {
    pub(crate) fn can_be_deleted(&self) -> bool {
        let deletes = |verb: &String| matches!(verb.as_str(), "delete" | "deletecollection" | "*");

        self.verbs.iter().flatten().any(deletes)
    }
}
