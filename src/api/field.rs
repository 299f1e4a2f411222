//! What validation found in one object, field by field.

use std::{collections::BTreeMap, fmt::Display, num::NonZeroU16};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use super::{names, origin::ClusterId};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Severity {
    Warning,
    Error,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Finding {
    pub severity: Severity,
    pub field: String,
    pub message: String,
}

#[derive(Debug, Default)]
pub(crate) struct Findings(pub Vec<Finding>);

impl Findings {
    pub(crate) fn add(&mut self, severity: Severity, field: impl Display, message: impl Display) {
        self.0.push(Finding {
            severity,
            field: field.to_string(),
            message: message.to_string(),
        });
    }

    pub(crate) fn error(&mut self, field: impl Display, message: impl Display) {
        self.add(Severity::Error, field, message);
    }

    pub(crate) fn warn(&mut self, field: impl Display, message: impl Display) {
        self.add(Severity::Warning, field, message);
    }

    /// Records an error unless `value` passes `valid`.
    pub(crate) fn check(
        &mut self,
        field: impl Display,
        value: &str,
        valid: fn(&str) -> bool,
        rule: &str,
    ) {
        match value {
            _ if valid(value) => {}
            "" => self.error(field, "is required"),
            _ => self.error(field, format_args!("{value:?} {rule}")),
        }
    }

    pub(crate) fn port(&mut self, field: impl Display, number: i32) -> Option<NonZeroU16> {
        let port = u16::try_from(number).ok().and_then(NonZeroU16::new);
        if port.is_none() {
            self.error(
                field,
                format_args!("port is not valid: {number} is not between 1 and 65535"),
            );
        }
        port
    }

    /// Checks the name and protocol of an entry in a list of ports.
    pub(crate) fn port_entry<'a>(
        &mut self,
        at: impl Display,
        name: &'a str,
        protocol: Option<&str>,
        seen: &mut Vec<&'a str>,
    ) {
        if !name.is_empty() {
            self.check(
                format_args!("{at}.name"),
                name,
                names::is_label,
                names::LABEL_RULE,
            );
        }
        if seen.contains(&name) {
            self.error(
                format_args!("{at}.name"),
                format_args!("{name:?} names an earlier port too"),
            );
        }
        seen.push(name);
        let known = |protocol: &str| matches!(protocol, "" | "TCP" | "UDP" | "SCTP");
        self.check(
            format_args!("{at}.protocol"),
            protocol.unwrap_or_default(),
            known,
            "must be TCP, UDP or SCTP",
        );
    }

    pub(crate) fn labels(&mut self, labels: Option<&BTreeMap<String, String>>) {
        for (key, value) in labels.into_iter().flatten() {
            self.check(
                "metadata.labels",
                key,
                names::is_qualified_name,
                "is not a valid label key",
            );
            self.check(
                "metadata.labels",
                value,
                names::is_label_value,
                "is not a valid label value",
            );
        }
    }
}

/// The cluster, namespace and name of an object.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct ObjectKey {
    pub cluster: ClusterId,
    pub namespace: Box<str>,
    pub name: Box<str>,
}

impl ObjectKey {
    pub(crate) fn new(cluster: ClusterId, namespace: &str, name: &str) -> Self {
        Self {
            cluster,
            namespace: namespace.into(),
            name: name.into(),
        }
    }

    pub(crate) fn of(cluster: ClusterId, meta: &ObjectMeta) -> Self {
        let namespace = meta
            .namespace
            .as_deref()
            .filter(|namespace| !namespace.is_empty());
        Self::new(
            cluster,
            namespace.unwrap_or("default"),
            meta.name.as_deref().unwrap_or_default(),
        )
    }
}

impl Display for ObjectKey {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}
