//! `APIRoute`, the manifest that shares one APIService between several backends.

use std::{collections::BTreeMap, fmt};

use k8s_openapi::{
    ByteString, apimachinery::pkg::apis::meta::v1::ObjectMeta,
    kube_aggregator::pkg::apis::apiregistration::v1::ServiceReference,
};
use serde::Deserialize;
use wildmatch::WildMatch;

use super::{
    api_service::{BackendFields, BackendSpec, Name},
    attributes::Resource,
    field::Findings,
    names,
    origin::Origin,
    selector::Operator,
};

pub(crate) const API_VERSION: &str = "portico/v1";

/// The name of the APIService's own backend, which takes what no rule claims.
pub(crate) const DEFAULT_BACKEND: &str = "default";

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Manifest {
    #[serde(rename = "apiVersion")]
    _api_version: String,
    #[serde(rename = "kind")]
    _kind: String,
    metadata: ObjectMeta,
    spec: Spec,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Spec {
    backends: BTreeMap<String, BackendEntry>,
    rules: Vec<RuleEntry>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct BackendEntry {
    service: Option<ServiceReference>,
    url: Option<String>,
    server_name: Option<String>,
    ca_bundle: Option<ByteString>,
    #[serde(rename = "insecureSkipTLSVerify")]
    insecure: bool,
    routing: Option<String>,
}

/// A misspelt condition would widen its rule, so here an unknown field is an error.
#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
struct RuleEntry {
    backend: String,
    resource: Option<String>,
    path: Option<String>,
    namespace: Option<String>,
    label_key: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ApiRoute {
    pub name: Name,
    pub backends: Vec<(Box<str>, BackendSpec)>,
    pub rules: Vec<Rule>,
}

/// Every condition that is set must hold.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Rule {
    /// 0 is the default backend, and 1 the first of `ApiRoute::backends`.
    pub backend: usize,
    resource: Option<WildMatch>,
    path: Option<WildMatch>,
    namespace: Option<WildMatch>,
    label_key: Option<WildMatch>,
}

impl Rule {
    pub(crate) fn matches(&self, request: &Resource<'_>) -> bool {
        let holds =
            |glob: &Option<WildMatch>, text| glob.as_ref().is_none_or(|glob| glob.matches(text));
        // `!key` and `key!=value` also select objects without the key, so they do not count.
        let mut required = request
            .labels
            .iter()
            .filter(|term| !matches!(term.operator, Operator::NotIn | Operator::DoesNotExist));
        holds(&self.resource, request.resource)
            && holds(&self.path, request.rest)
            && self
                .namespace
                .as_ref()
                .is_none_or(|glob| !request.namespace.is_empty() && glob.matches(request.namespace))
            && self
                .label_key
                .as_ref()
                .is_none_or(|glob| required.any(|term| glob.matches(&term.key)))
    }

    fn conditions(&self) -> [(&'static str, Option<&WildMatch>); 4] {
        [
            ("resource", self.resource.as_ref()),
            ("path", self.path.as_ref()),
            ("namespace", self.namespace.as_ref()),
            ("labelKey", self.label_key.as_ref()),
        ]
    }

    /// Whether this rule takes every request that `later` would.
    fn shadows(&self, later: &Self) -> bool {
        self.conditions()
            .into_iter()
            .zip(later.conditions())
            .all(|pair| match pair {
                ((_, None), _) => true,
                ((field, Some(glob)), (_, None)) => {
                    matches!(field, "resource" | "path") && glob.pattern() == "*"
                }
                // A pattern read as text stands for all its matches, unless a `?` could take its `*`.
                ((_, Some(glob)), (_, Some(other))) => {
                    let (glob_text, other) = (glob.pattern(), other.pattern());
                    glob_text == other
                        || (glob.matches(&other)
                            && !(glob_text.contains('?') && other.contains('*')))
                }
            })
    }

    /// Why no request can meet this rule, whatever precedes it.
    fn contradiction(&self) -> Option<&'static str> {
        let [resource, path, namespace, label_key] = self
            .conditions()
            .map(|(_, glob)| glob.map(WildMatch::pattern));
        let example = |pattern: &str| pattern.replace(['*', '?'], "a");
        let first_segment = path
            .as_deref()
            .and_then(|path| path.split('/').next())
            .filter(|it| !it.contains(['*', '?']));
        if resource
            .as_ref()
            .is_some_and(|it| it.is_empty() || it.contains('/'))
        {
            Some("a resource is one path segment; use `path` for more")
        } else if first_segment == Some("") {
            Some("`path` starts at the resource, without a slash")
        } else if first_segment
            .zip(self.resource.as_ref())
            .is_some_and(|(segment, glob)| !glob.matches(segment))
        {
            Some("`path` starts with another resource than `resource` names")
        } else if namespace.is_some_and(|it| !names::is_label(&example(&it))) {
            Some("no namespace can have such a name")
        } else if label_key.is_some_and(|it| !names::is_qualified_name(&example(&it))) {
            Some("no label can have such a key")
        } else {
            None
        }
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let set = self
            .conditions()
            .into_iter()
            .filter_map(|(field, glob)| Some(format!("{field}={}", glob?.pattern())));
        f.write_str(&set.collect::<Vec<_>>().join(" "))
    }
}

impl ApiRoute {
    pub(crate) fn read(manifest: &Manifest, findings: &mut Findings) -> Self {
        let name = Name::new(manifest.metadata.name.as_deref().unwrap_or_default());
        let valid = |name: &str| name.contains('.') && names::is_subdomain(name);
        findings.check(
            "metadata.name",
            name.as_str(),
            valid,
            "must be the name of an APIService, VERSION.GROUP",
        );
        let entries = &manifest.spec.backends;
        let known: Vec<&str> = std::iter::once(DEFAULT_BACKEND)
            .chain(entries.keys().map(String::as_str))
            .collect();
        let backends = entries
            .iter()
            .filter_map(|(name, entry)| Some((name.as_str().into(), entry.read(name, findings)?)));
        let backends = backends.collect();

        let mut rules: Vec<Rule> = Vec::new();
        for (index, entry) in manifest.spec.rules.iter().enumerate() {
            let at = format_args!("spec.rules[{index}]");
            let backend = known
                .iter()
                .position(|name| *name == entry.backend)
                .unwrap_or_else(|| {
                    findings.error(
                        format_args!("{at}.backend"),
                        format_args!("{:?} must be one of {}", entry.backend, known.join(", ")),
                    );
                    0
                });
            let glob = |pattern: &Option<String>| pattern.as_deref().map(WildMatch::new);
            let rule = Rule {
                backend,
                resource: glob(&entry.resource),
                path: glob(&entry.path),
                namespace: glob(&entry.namespace),
                label_key: glob(&entry.label_key),
            };
            if rule.conditions().iter().all(|(_, glob)| glob.is_none()) {
                findings.error(
                    at,
                    "needs at least one of resource, path, namespace and labelKey",
                );
            } else if let Some(why) = rule.contradiction() {
                findings.warn(at, format_args!("can never match: {why}"));
            } else if let Some(earlier) = rules.iter().position(|earlier| earlier.shadows(&rule)) {
                findings.warn(
                    at,
                    format_args!("can never match: spec.rules[{earlier}] takes all its requests"),
                );
            }
            rules.push(rule);
        }
        for name in entries.keys().filter(|name| {
            manifest
                .spec
                .rules
                .iter()
                .all(|rule| rule.backend != **name)
        }) {
            findings.warn(
                format_args!("spec.backends.{name}"),
                "no rule sends anything to this backend",
            );
        }
        Self {
            name,
            backends,
            rules,
        }
    }
}

impl BackendEntry {
    fn read(&self, name: &str, findings: &mut Findings) -> Option<BackendSpec> {
        let at = &format!("spec.backends.{name}");
        findings.check(at, name, names::is_label, names::LABEL_RULE);
        if name == DEFAULT_BACKEND {
            findings.error(
                at,
                "this name stands for the APIService's own backend; choose another",
            );
        }
        if self.service.is_some() == self.url.is_some() {
            findings.error(at, "needs exactly one of service and url");
        }
        let routing = self.routing.as_deref().map(str::parse).transpose();
        let fields = BackendFields {
            at,
            service: self.service.as_ref(),
            ca_bundle: self.ca_bundle.as_ref().map_or(&[], |bundle| &bundle.0),
            insecure: self.insecure,
            routing: routing
                .map_err(|error| findings.error(format_args!("{at}.routing"), error))
                .unwrap_or_default(),
            url: (&format!("{at}.url"), self.url.as_deref()),
            server_name: (&format!("{at}.serverName"), self.server_name.as_deref()),
        };
        fields.read(Origin::MANIFEST, findings)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::{Value, json};

    use super::*;

    fn read(rules: &Value) -> (ApiRoute, Vec<String>) {
        let manifest = json!({"metadata": {"name": "v1.a.io"}, "spec": {"rules": rules}});
        let mut findings = Findings::default();
        let route = ApiRoute::read(&serde_json::from_value(manifest).unwrap(), &mut findings);
        (
            route,
            findings
                .0
                .into_iter()
                .map(|it| format!("{}: {}", it.field, it.message))
                .collect(),
        )
    }

    #[test]
    fn dead_rules_are_reported() {
        let (_, findings) = read(&json!([
            {"backend": "default", "resource": "s0-*"},
            {"backend": "default", "resource": "s0-kafka-*", "namespace": "a"},
            {"backend": "default", "resource": "pods/*"},
            {"backend": "default", "path": "/pods"},
            {"backend": "default", "resource": "pods", "path": "nodes/*"},
            {"backend": "default", "namespace": "Prod"},
            {"backend": "default", "resource": "s1-*"},
        ]));
        let dead: Vec<_> = findings
            .iter()
            .map(|line| line.split_once(": can never match").unwrap().0)
            .collect();
        assert_eq!(
            dead,
            (1..=5)
                .map(|index| format!("spec.rules[{index}]"))
                .collect::<Vec<_>>()
        );
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_shadowed_rule_never_wins(first in "[ab*?]{1,3}", second in "[ab*?]{1,3}", names in prop::collection::vec("[ab]{1,4}", 30)) {
            let (route, findings) = read(&json!([{"backend": "default", "resource": first}, {"backend": "default", "resource": second}]));
            for name in names.iter().filter(|_| !findings.is_empty()) {
                let request = Resource { resource: name, ..Resource::default() };
                prop_assert!(route.rules[0].matches(&request) || !route.rules[1].matches(&request));
            }
        }
    }
}
