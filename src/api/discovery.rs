//! Discovery documents, read leniently and written in the shapes that Kubernetes writes.
//! kube's types for them are strict, and drop the difference between `null` and `[]`.

use serde::{Deserialize, Deserializer, Serialize, de::DeserializeOwned};

use super::json::nullable;

pub(crate) const V2_GROUP: &str = "apidiscovery.k8s.io";
pub(crate) const V2_JSON: &str =
    "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";
pub(crate) const V2_ACCEPT: &str =
    "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList,application/json";

/// Takes `null`, or a value of the wrong type, for an absent one.
fn lenient<'de, D: Deserializer<'de>, T: DeserializeOwned + Default>(
    deserializer: D,
) -> Result<T, D::Error> {
    let raw = <&serde_json::value::RawValue>::deserialize(deserializer)?;
    Ok(serde_json::from_str(raw.get()).unwrap_or_default())
}

/// Keeps the items of a list that can be read.
fn readable<'de, D: Deserializer<'de>, T: DeserializeOwned>(
    deserializer: D,
) -> Result<Vec<T>, D::Error> {
    let items = Option::<Vec<&serde_json::value::RawValue>>::deserialize(deserializer)?;
    Ok(items
        .into_iter()
        .flatten()
        .filter_map(|item| serde_json::from_str(item.get()).ok())
        .collect())
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub(crate) struct GroupList {
    #[serde(deserialize_with = "readable")]
    pub items: Vec<Group>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub(crate) struct Group {
    #[serde(default, deserialize_with = "lenient")]
    pub metadata: Metadata,
    #[serde(
        default,
        deserialize_with = "readable",
        skip_serializing_if = "Vec::is_empty"
    )]
    pub versions: Vec<Version>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub(crate) struct Metadata {
    pub name: String,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub(crate) struct Version {
    pub version: String,
    #[serde(
        default,
        deserialize_with = "readable",
        skip_serializing_if = "Vec::is_empty"
    )]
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
    #[serde(
        default,
        deserialize_with = "lenient",
        skip_serializing_if = "Vec::is_empty"
    )]
    pub short_names: Vec<String>,
    #[serde(
        default,
        deserialize_with = "lenient",
        skip_serializing_if = "Vec::is_empty"
    )]
    pub categories: Vec<String>,
    #[serde(
        default,
        deserialize_with = "readable",
        skip_serializing_if = "Vec::is_empty"
    )]
    pub subresources: Vec<Subresource>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Subresource {
    pub subresource: String,
    #[serde(default, deserialize_with = "lenient")]
    pub response_kind: Kind,
    #[serde(
        default,
        deserialize_with = "lenient",
        skip_serializing_if = "Vec::is_empty"
    )]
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
        self.verbs
            .iter()
            .flatten()
            .any(|verb| matches!(verb.as_str(), "delete" | "deletecollection" | "*"))
    }
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub(crate) struct LegacyGroupList {
    #[serde(deserialize_with = "nullable")]
    pub groups: Vec<LegacyGroup>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct LegacyGroup {
    pub name: String,
    #[serde(default, deserialize_with = "nullable")]
    pub versions: Vec<LegacyVersion>,
    #[serde(default, deserialize_with = "nullable")]
    pub preferred_version: LegacyVersion,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct LegacyVersion {
    pub group_version: String,
    pub version: String,
}

/// What `/apis/GROUP/VERSION` answers.
#[derive(Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct ResourceList {
    #[serde(deserialize_with = "lenient")]
    group_version: String,
    #[serde(deserialize_with = "readable")]
    resources: Vec<LegacyResource>,
}

#[derive(Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
struct LegacyResource {
    name: String,
    #[serde(deserialize_with = "lenient")]
    singular_name: String,
    #[serde(deserialize_with = "lenient")]
    namespaced: bool,
    #[serde(deserialize_with = "lenient", skip_serializing_if = "String::is_empty")]
    group: String,
    #[serde(deserialize_with = "lenient", skip_serializing_if = "String::is_empty")]
    version: String,
    #[serde(deserialize_with = "lenient")]
    kind: String,
    #[serde(deserialize_with = "lenient")]
    verbs: Option<Vec<String>>,
    #[serde(deserialize_with = "lenient", skip_serializing_if = "Vec::is_empty")]
    short_names: Vec<String>,
    #[serde(deserialize_with = "lenient", skip_serializing_if = "Vec::is_empty")]
    categories: Vec<String>,
}

impl ResourceList {
    pub(crate) fn parse(document: &[u8]) -> Result<Self, serde_json::Error> {
        #[derive(Deserialize)]
        struct Header {
            kind: Option<String>,
        }
        let is_object = document.trim_ascii_start().starts_with(b"{");
        match serde_json::from_slice::<Header>(document)?.kind.as_deref() {
            None | Some("" | "APIResourceList") if is_object => serde_json::from_slice(document),
            _ => Err(serde::de::Error::custom("it is a document of another kind")),
        }
    }

    pub(crate) fn from_v2(group_version: String, resources: &[Resource]) -> Self {
        let mut list = Vec::new();
        for parent in resources {
            let entry = |name, kind: &Kind, verbs: &Option<Vec<String>>| LegacyResource {
                name,
                namespaced: parent.scope == Scope::Namespaced,
                group: kind.group.clone(),
                version: kind.version.clone(),
                kind: kind.kind.clone(),
                verbs: Some(verbs.clone().unwrap_or_default()),
                ..LegacyResource::default()
            };
            // A parent with neither only stands in for its subresources.
            if parent.response_kind != Kind::default() || parent.verbs.is_some() {
                list.push(LegacyResource {
                    singular_name: parent.singular_resource.clone(),
                    short_names: parent.short_names.clone(),
                    categories: parent.categories.clone(),
                    ..entry(
                        parent.resource.clone(),
                        &parent.response_kind,
                        &parent.verbs,
                    )
                });
            }
            for child in &parent.subresources {
                list.push(entry(
                    format!("{}/{}", parent.resource, child.subresource),
                    &child.response_kind,
                    &child.verbs,
                ));
            }
        }
        Self {
            group_version,
            resources: list,
        }
    }

    /// Converts as Kubernetes does, except that a subresource whose scope differs from its parent's
    /// takes the parent's, where Kubernetes drops the whole version.
    pub(crate) fn into_v2(self) -> Vec<Resource> {
        let named = self
            .resources
            .into_iter()
            .filter(|entry| !entry.name.is_empty());
        let (children, parents): (Vec<_>, Vec<_>) =
            named.partition(|entry| entry.name.contains('/'));
        let mut resources: Vec<Resource> = Vec::new();
        let mut positions = std::collections::HashMap::new();
        for entry in parents.into_iter().chain(children) {
            let scope = if entry.namespaced {
                Scope::Namespaced
            } else {
                Scope::Cluster
            };
            let response_kind = Kind {
                group: entry.group,
                version: entry.version,
                kind: entry.kind,
            };
            let (parent, child) = entry
                .name
                .split_once('/')
                .map_or((&*entry.name, None), |(a, b)| (a, Some(b)));
            let position = *positions.entry(parent.to_owned()).or_insert_with(|| {
                resources.push(Resource {
                    resource: parent.into(),
                    scope,
                    ..Resource::default()
                });
                resources.len() - 1
            });
            let resource = &mut resources[position];
            if let Some(child) = child {
                let child = Subresource {
                    subresource: child.into(),
                    response_kind,
                    verbs: entry.verbs,
                    accepted_types: Vec::new(),
                };
                resource.subresources.push(child);
            } else {
                (resource.response_kind, resource.verbs) = (response_kind, entry.verbs);
                resource.singular_resource = entry.singular_name;
                (resource.short_names, resource.categories) = (entry.short_names, entry.categories);
            }
        }
        resources
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    fn convert(document: &serde_json::Value) -> Vec<Resource> {
        ResourceList::parse(document.to_string().as_bytes())
            .unwrap()
            .into_v2()
    }

    #[test]
    fn odd_entries_cost_only_themselves() {
        let resources = convert(&json!({"resources": [
            null, 7, {"name": ""}, {"name": "a", "verbs": null, "namespaced": "yes", "shortNames": 3, "kind": "A"},
        ]}));
        assert_eq!(
            json!(resources),
            json!([{
                "resource": "a", "responseKind": {"group": "", "version": "", "kind": "A"},
                "scope": "Cluster", "singularResource": "", "verbs": null,
            }])
        );
        assert!(convert(&json!({"resources": null})).is_empty());
        for document in [
            "<html>",
            "[null]",
            r#"{"kind":"Status"}"#,
            r#"{"resources":3}"#,
        ] {
            assert!(
                ResourceList::parse(document.as_bytes()).is_err(),
                "{document}"
            );
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn names_survive_both_conversions(names in prop::collection::btree_set("[a-c](/[x-z])?", 0..8)) {
            let entries: Vec<_> = names.iter().rev().map(|name| json!({"name": name, "kind": "K"})).collect();
            let legacy = ResourceList::from_v2(String::new(), &convert(&json!({"resources": entries})));
            prop_assert_eq!(legacy.resources.into_iter().map(|entry| entry.name).collect::<std::collections::BTreeSet<_>>(), names);
        }
    }
}
