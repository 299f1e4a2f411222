//! The `portico/` annotations of an APIService.

use std::{collections::BTreeMap, fmt::Display};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use super::backend::Given;
use crate::api::{
    field::{Findings, Severity},
    names,
    origin::{Origin, Source, TrustLevel},
};

pub(super) const ROUTING: &str = "portico/routing";
pub(super) const URL: &str = "portico/url";
pub(super) const SERVER_NAME: &str = "portico/server-name";
pub(super) const RESPONSE_TIMEOUT: &str = "portico/response-timeout";
pub(super) const MAX_REQUESTS: &str = "portico/max-requests";
pub(super) const MAX_WATCHES: &str = "portico/max-watches";
pub(super) const KEEP_DISCOVERY: &str = "portico/keep-discovery";

const PREFIX: &str = "portico/";
const KNOWN: [&str; 7] = [
    ROUTING,
    URL,
    SERVER_NAME,
    RESPONSE_TIMEOUT,
    MAX_REQUESTS,
    MAX_WATCHES,
    KEEP_DISCOVERY,
];

pub(super) struct Annotations<'a> {
    all: &'a BTreeMap<String, String>,
    origin: Origin,
}

impl<'a> Annotations<'a> {
    pub(super) fn of(metadata: &'a ObjectMeta, origin: Origin) -> Self {
        static NONE: BTreeMap<String, String> = BTreeMap::new();

        Self {
            all: metadata.annotations.as_ref().unwrap_or(&NONE),
            origin,
        }
    }

    pub(super) fn report_unknown(&self, findings: &mut Findings) {
        for key in self.all.keys() {
            if key.starts_with(PREFIX) && !KNOWN.contains(&key.as_str()) {
                let suggestion = names::suggestion(key, KNOWN);
                findings.warn(field(key), format_args!("unknown annotation{suggestion}"));
            }
        }
    }

    pub(super) fn parse<T, E: Display>(
        &self,
        key: &str,
        parse: fn(&str) -> Result<T, E>,
        findings: &mut Findings,
    ) -> Option<T> {
        let text = self.all.get(key)?;
        let error = match parse(text) {
            Ok(value) => return Some(value),
            Err(error) => error,
        };

        // kube-apiserver has accepted a cluster's object, so a bad value costs only its setting.
        let severity = match self.origin.source {
            Source::Manifest => Severity::Error,
            Source::Cluster => Severity::Warning,
        };
        findings.add(severity, field(key), format_args!("{text:?}: {error}"));
        None
    }

    /// An annotation that could aim the proxy certificate somewhere new.
    pub(super) fn manifest_only(&self, key: &str, findings: &mut Findings) -> Option<Given<'a>> {
        let value = self.all.get(key)?;
        let field = field(key);

        if self.origin.trust_level == TrustLevel::Restricted {
            findings.warn(field, "is ignored: it works in manifests only");
            return None;
        }
        Some(Given { field, value })
    }
}

fn field(key: &str) -> String {
    format!("metadata.annotations[{key}]")
}
