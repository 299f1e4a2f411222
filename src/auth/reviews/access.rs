//! An access review's question, its key in the cache, and its answer.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    api::{
        attributes::{Attributes, Resource},
        json::nullable,
        selector::{Operator, Requirement},
        status::Status,
    },
    auth::{
        cache::Outcome,
        user::{User, UserInfo},
    },
    tls::{self, Digest},
};

/// Room for a usual key, so that it takes one allocation.
const KEY_CAPACITY: usize = 192;

// UTF-8 never holds these bytes, so the parts of a key cannot run together.
const END_OF_PART: u8 = 0xff;
const END_OF_PATH: u8 = 0xfe;
const END_OF_SELECTORS: u8 = 0xfd;

#[derive(Clone, Debug)]
pub(crate) struct Decision {
    pub allowed: bool,
    pub reason: Option<Arc<str>>,
}

impl Decision {
    pub(in crate::auth) fn without_reason(allowed: bool) -> Self {
        Self {
            allowed,
            reason: None,
        }
    }

    pub(crate) fn require_allowed(
        &self,
        user: &User,
        attributes: &Attributes<'_>,
    ) -> Result<(), Status> {
        if self.allowed {
            return Ok(());
        }

        let reason = self.reason.as_deref().unwrap_or_default();
        Err(attributes.forbidden(&user.info.username, reason))
    }
}

pub(super) fn spec(user: &UserInfo, attributes: &Attributes<'_>) -> Value {
    let mut spec = json!({
        "user": user.username,
        "uid": user.uid,
        "groups": user.groups,
        "extra": user.extra,
    });

    let verb = &attributes.verb;
    match &attributes.resource {
        Some(resource) => spec["resourceAttributes"] = resource_attributes(verb, resource),
        None => spec["nonResourceAttributes"] = json!({"path": attributes.path, "verb": verb}),
    }

    spec
}

fn resource_attributes(verb: &str, resource: &Resource<'_>) -> Value {
    let mut attributes = json!({
        "verb": verb,
        "group": resource.group,
        "version": resource.version,
        "namespace": resource.namespace,
        "resource": resource.resource,
        "subresource": resource.subresource,
        "name": resource.name,
    });

    if let Some(selector) = selector(&resource.fields) {
        attributes["fieldSelector"] = selector;
    }
    if let Some(selector) = selector(&resource.labels) {
        attributes["labelSelector"] = selector;
    }

    attributes
}

/// Leaves out the requirements that a review cannot express. That only widens what must be allowed.
fn selector(requirements: &[Requirement]) -> Option<Value> {
    let is_expressible = |requirement: &&Requirement| {
        let is_comparison = matches!(
            requirement.operator,
            Operator::GreaterThan | Operator::LessThan
        );
        !is_comparison && !requirement.key.is_empty()
    };

    let expressible: Vec<_> = requirements.iter().filter(is_expressible).collect();
    if expressible.is_empty() {
        return None;
    }

    Some(json!({"requirements": expressible}))
}

/// Must cover all of `spec`, or one request would be served on another's decision.
pub(super) fn key(user: &User, attributes: &Attributes<'_>) -> Digest {
    let mut key = Vec::with_capacity(KEY_CAPACITY);
    key.extend(user.digest);
    push_part(&mut key, &attributes.verb, END_OF_PART);

    match &attributes.resource {
        Some(resource) => push_resource(&mut key, resource),
        None => push_part(&mut key, attributes.path, END_OF_PATH),
    }

    tls::sha256(&key)
}

fn push_resource(key: &mut Vec<u8>, resource: &Resource<'_>) {
    push_part(key, resource.group, END_OF_PART);
    push_part(key, resource.version, END_OF_PART);
    push_part(key, resource.namespace, END_OF_PART);
    push_part(key, resource.resource, END_OF_PART);
    push_part(key, resource.subresource, END_OF_PART);
    push_part(key, &resource.name, END_OF_PART);

    if !resource.fields.is_empty() || !resource.labels.is_empty() {
        let selectors = serde_json::to_string(&[&resource.fields, &resource.labels]);
        push_part(key, &selectors.unwrap_or_default(), END_OF_SELECTORS);
    }
}

fn push_part(key: &mut Vec<u8>, part: &str, terminator: u8) {
    key.extend_from_slice(part.as_bytes());
    key.push(terminator);
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct AccessStatus {
    #[serde(deserialize_with = "nullable")]
    allowed: bool,
    #[serde(deserialize_with = "nullable")]
    denied: bool,
    #[serde(deserialize_with = "nullable")]
    reason: String,
    #[serde(deserialize_with = "nullable")]
    evaluation_error: String,
}

impl AccessStatus {
    pub(super) fn into_outcome(self) -> Outcome<Decision> {
        let mut decision = Decision::without_reason(self.allowed && !self.denied);
        if !self.reason.is_empty() {
            decision.reason = Some(self.reason.into());
        }

        if decision.allowed {
            Outcome::Granted(decision)
        } else if self.evaluation_error.is_empty() {
            Outcome::Refused(decision)
        } else {
            Outcome::Doubtful(decision)
        }
    }
}

#[cfg(test)]
mod tests;
