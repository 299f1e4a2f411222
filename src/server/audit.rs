//! `audit.k8s.io/v1` events at Metadata level.

use std::sync::Arc;

use http::{HeaderName, StatusCode, header};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::{
    api::{
        attributes::Attributes,
        header::{FORWARDED_FOR, list},
        status::{Status, json_line},
    },
    auth::{reviews::Decision, user::User},
    proxy::Inbound,
    telemetry::audit::AuditLog,
};

const MAX_TEXT: usize = 1024;
const MAX_SOURCES: usize = 32;

/// Written as `ResponseComplete` when dropped, so that a cancelled request leaves a trace too.
pub(super) struct Event {
    log: AuditLog,
    fields: Value,
}

fn now() -> Value {
    format!("{:.6}", Timestamp::now()).into()
}

fn shorten(value: &[u8]) -> String {
    let text = String::from_utf8_lossy(&value[..value.len().min(MAX_TEXT)]);
    if value.len() > MAX_TEXT {
        format!("{text}...TRUNCATED")
    } else {
        text.into()
    }
}

impl Event {
    pub(crate) fn new(log: &AuditLog, inbound: &Inbound) -> Self {
        let headers = &inbound.head.headers;
        let claimed = list(headers, &FORWARDED_FOR)
            .chain(list(headers, &HeaderName::from_static("x-real-ip")));
        let address = |text| str::from_utf8(text).ok()?.parse::<std::net::IpAddr>().ok();
        let mut sources: Vec<_> = claimed
            .take(MAX_SOURCES)
            .chain([inbound.client_ip.as_bytes()])
            .filter_map(address)
            .collect();
        sources.dedup();
        let mut fields = json!({
            "kind": "Event", "apiVersion": "audit.k8s.io/v1", "level": "Metadata",
            "auditID": shorten(inbound.audit_id.as_bytes()),
            "requestURI": inbound.head.uri.path_and_query().map_or("", |target| target.as_str()),
            "verb": inbound.head.method.as_str().to_ascii_lowercase(),
            "user": {}, "sourceIPs": sources, "requestReceivedTimestamp": now(),
        });
        if let Some(agent) = headers.get(header::USER_AGENT) {
            fields["userAgent"] = shorten(agent.as_bytes()).into();
        }
        Self {
            log: log.clone(),
            fields,
        }
    }

    pub(crate) fn attributes(&mut self, attributes: &Attributes<'_>) {
        self.fields["verb"] = json!(attributes.verb);
        if let Some(it) = &attributes.resource {
            let parts = [
                ("resource", it.resource),
                ("namespace", it.namespace),
                ("name", &it.name),
                ("apiGroup", it.group),
                ("apiVersion", it.version),
                ("subresource", it.subresource),
            ];
            self.fields["objectRef"] = parts
                .into_iter()
                .filter(|(_, value)| !value.is_empty())
                .collect();
        }
    }

    pub(crate) fn user(&mut self, user: &Arc<User>) {
        self.fields["user"] = json!(user.info);
    }

    pub(crate) fn impersonated(&mut self, user: &Arc<User>) {
        self.fields["impersonatedUser"] = json!(user.info);
    }

    pub(crate) fn decision(&mut self, decision: &Decision) {
        self.fields["annotations"] = json!({
            "authorization.k8s.io/decision": if decision.allowed { "allow" } else { "forbid" },
            "authorization.k8s.io/reason": decision.reason.as_deref().unwrap_or_default(),
        });
    }

    pub(crate) fn refused(&mut self, status: &Status) {
        self.fields["responseStatus"] = json!({"metadata": {}, "status": "Failure", "reason": status.reason(), "message": status.message()});
    }

    pub(crate) fn answered(&mut self, code: StatusCode, long_running: bool) {
        let status = &mut self.fields["responseStatus"];
        (status["metadata"], status["code"]) = (json!({}), code.as_u16().into());
        if long_running {
            self.write("ResponseStarted");
        }
    }

    /// For a request that kube-apiserver audits.
    pub(crate) fn discard(&mut self) {
        self.fields = Value::Null;
    }

    fn write(&mut self, stage: &str) {
        (self.fields["stage"], self.fields["stageTimestamp"]) = (stage.into(), now());
        self.log.submit(json_line(&self.fields));
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        if self.fields.is_null() {
            return;
        }
        if self.fields["responseStatus"].is_null() {
            self.fields["responseStatus"] = json!({"metadata": {}, "status": "Failure", "message": "the caller left before the response", "code": 499});
        }
        self.write("ResponseComplete");
    }
}
