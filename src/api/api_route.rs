//! `APIRoute`, the manifest that shares one APIService between several backends.

mod rule;

use std::{collections::BTreeMap, fmt::Display};

use k8s_openapi::{
    ByteString, apimachinery::pkg::apis::meta::v1::ObjectMeta,
    kube_aggregator::pkg::apis::apiregistration::v1::ServiceReference,
};
use serde::Deserialize;
use wildmatch::WildMatch;

use super::{
    api_service::{BackendFields, BackendSpec, Given, Name, Routing},
    field::{Findings, Syntax},
    names,
    origin::Origin,
};
pub(crate) use rule::Rule;

pub(crate) const API_VERSION: &str = "portico/v1";

/// The name of the APIService's own backend, which takes what no rule claims.
pub(crate) const DEFAULT_BACKEND: &str = "default";

const API_SERVICE_NAME: Syntax = Syntax {
    accepts: |name| name.contains('.') && names::is_subdomain(name),
    message: "must be the name of an APIService, VERSION.GROUP",
};

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Manifest {
    // These two are here only so that they do not count as unknown fields.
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
    /// By name, without the default backend.
    pub backends: Vec<(Box<str>, BackendSpec)>,
    pub rules: Vec<Rule>,
}

impl ApiRoute {
    pub(crate) fn read(manifest: &Manifest, findings: &mut Findings) -> Self {
        let name = manifest.metadata.name.as_deref().unwrap_or_default();
        findings.check("metadata.name", name, API_SERVICE_NAME);

        let backends = manifest.spec.read_backends(findings);
        let rules = manifest.spec.read_rules(findings);
        manifest.spec.report_unused_backends(findings);

        Self {
            name: Name::new(name),
            backends,
            rules,
        }
    }
}

impl Spec {
    fn read_backends(&self, findings: &mut Findings) -> Vec<(Box<str>, BackendSpec)> {
        let mut backends = Vec::new();

        for (name, entry) in &self.backends {
            if let Some(backend) = entry.read(name, findings) {
                backends.push((name.as_str().into(), backend));
            }
        }

        backends
    }

    fn read_rules(&self, findings: &mut Findings) -> Vec<Rule> {
        let mut backend_names = vec![DEFAULT_BACKEND];
        backend_names.extend(self.backends.keys().map(String::as_str));

        let mut rules = Vec::new();
        for (index, entry) in self.rules.iter().enumerate() {
            let at = format_args!("spec.rules[{index}]");
            let rule = entry.read(at, &backend_names, findings);

            check_rule(at, &rule, &rules, findings);
            rules.push(rule);
        }

        rules
    }

    fn report_unused_backends(&self, findings: &mut Findings) {
        for name in self.backends.keys() {
            let is_used = self.rules.iter().any(|rule| rule.backend == *name);
            if !is_used {
                let field = format_args!("spec.backends.{name}");
                findings.warn(field, "no rule sends anything to this backend");
            }
        }
    }
}

fn check_rule(at: impl Display, rule: &Rule, earlier: &[Rule], findings: &mut Findings) {
    if !rule.has_conditions() {
        let message = "needs at least one of resource, path, namespace and labelKey";
        findings.error(at, message);
    } else if let Some(contradiction) = rule.contradiction() {
        findings.warn(at, format_args!("can never match: {contradiction}"));
    } else if let Some(index) = earlier.iter().position(|earlier| earlier.shadows(rule)) {
        let message = format_args!("can never match: spec.rules[{index}] takes all its requests");
        findings.warn(at, message);
    }
}

impl RuleEntry {
    fn read(&self, at: impl Display, backend_names: &[&str], findings: &mut Findings) -> Rule {
        let backend = backend_names.iter().position(|name| *name == self.backend);
        if backend.is_none() {
            let choices = backend_names.join(", ");
            let message = format_args!("{:?} must be one of {choices}", self.backend);
            findings.error(format_args!("{at}.backend"), message);
        }

        Rule {
            backend: backend.unwrap_or_default(),
            resource: self.resource.as_deref().map(WildMatch::new),
            path: self.path.as_deref().map(WildMatch::new),
            namespace: self.namespace.as_deref().map(WildMatch::new),
            label_key: self.label_key.as_deref().map(WildMatch::new),
        }
    }
}

impl BackendEntry {
    fn read(&self, name: &str, findings: &mut Findings) -> Option<BackendSpec> {
        let at = &format!("spec.backends.{name}");

        findings.check(at, name, Syntax::LABEL);
        if name == DEFAULT_BACKEND {
            let message = "this name stands for the APIService's own backend; choose another";
            findings.error(at, message);
        }
        if self.service.is_some() == self.url.is_some() {
            findings.error(at, "needs exactly one of service and url");
        }

        let given = |field, value| Given {
            field: format!("{at}.{field}"),
            value,
        };
        let server_name = self.server_name.as_deref();
        let fields = BackendFields {
            at,
            service: self.service.as_ref(),
            ca_bundle: self.ca_bundle.as_ref(),
            insecure: self.insecure,
            routing: self.read_routing(at, findings),
            url: self.url.as_deref().map(|url| given("url", url)),
            server_name: server_name.map(|name| given("serverName", name)),
        };
        fields.read(Origin::MANIFEST, findings)
    }

    fn read_routing(&self, at: &str, findings: &mut Findings) -> Option<Routing> {
        match self.routing.as_deref()?.parse() {
            Ok(routing) => Some(routing),
            Err(error) => {
                findings.error(format_args!("{at}.routing"), error);
                None
            }
        }
    }
}

#[cfg(test)]
mod tests;
