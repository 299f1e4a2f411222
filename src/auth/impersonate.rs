//! `Impersonate-*` headers: what they ask for, and what a caller must be allowed to get it.

use std::sync::Arc;

use http::{HeaderMap, HeaderName, StatusCode};

use super::user::{ANONYMOUS, UNAUTHENTICATED, User, UserInfo};
use crate::api::{
    attributes::{Attributes, Resource},
    header, names,
    status::Status,
};

const SERVICE_ACCOUNT_PREFIX: &str = "system:serviceaccount:";
const SERVICE_ACCOUNTS: &str = "system:serviceaccounts";

/// The identity that the headers ask for, if any. A header that cannot be honoured is an error.
pub(crate) fn requested(headers: &HeaderMap) -> Result<Option<UserInfo>, Status> {
    let mut wanted: Option<UserInfo> = None;

    for name in headers.keys() {
        if let Some(part) = name.as_str().strip_prefix(header::IMPERSONATE_PREFIX) {
            let values = text_values(headers, name)?;
            set_part(wanted.get_or_insert_default(), name, part, values)?;
        }
    }

    let Some(wanted) = wanted else {
        return Ok(None);
    };

    // Empty `Impersonate-User` and `Impersonate-Uid` ask for nothing.
    if wanted == UserInfo::default() {
        return Ok(None);
    }

    if wanted.username.is_empty() {
        // 500, as in Kubernetes 1.34.
        let message = "requested groups, a UID or extras without impersonating a user";
        return Err(Status::new(StatusCode::INTERNAL_SERVER_ERROR, message));
    }

    Ok(Some(wanted))
}

fn text_values(headers: &HeaderMap, name: &HeaderName) -> Result<Vec<String>, Status> {
    let mut values = Vec::new();

    for value in headers.get_all(name) {
        let Some(text) = header::text(value) else {
            let message = format!("the header {name} is not UTF-8");
            return Err(Status::bad_request(message));
        };
        values.push(text.to_owned());
    }

    Ok(values)
}

/// `part` is what follows `Impersonate-` in `name`.
fn set_part(
    wanted: &mut UserInfo,
    name: &HeaderName,
    part: &str,
    values: Vec<String>,
) -> Result<(), Status> {
    if let Some(escaped) = part.strip_prefix("extra-") {
        let key = header::unescape_extra_key(escaped);
        wanted.extra.entry(key).or_default().extend(values);
        return Ok(());
    }

    match part {
        "user" => wanted.username = only_value(name, values)?,
        "uid" => wanted.uid = only_value(name, values)?,
        "group" => wanted.groups = values,
        _ => {
            let message = format!("{name} is not an impersonation header that portico knows");
            return Err(Status::bad_request(message));
        }
    }

    Ok(())
}

fn only_value(name: &HeaderName, values: Vec<String>) -> Result<String, Status> {
    let Ok([value]) = <[String; 1]>::try_from(values) else {
        let message = format!("the header {name} may be given only once");
        return Err(Status::bad_request(message));
    };

    Ok(value)
}

/// One check for each part of `wanted`, in Kubernetes' order.
pub(super) fn required_access(wanted: &UserInfo) -> Vec<Attributes<'_>> {
    let user = match ServiceAccount::parse(&wanted.username) {
        Some(account) => Resource {
            namespace: account.namespace,
            ..core_resource("serviceaccounts", account.name)
        },
        None => core_resource("users", &wanted.username),
    };
    let mut checks = vec![to_impersonate(user)];

    for group in &wanted.groups {
        checks.push(to_impersonate(core_resource("groups", group)));
    }

    for (key, values) in &wanted.extra {
        for value in values {
            checks.push(to_impersonate(Resource {
                subresource: key,
                ..authentication_resource("userextras", value)
            }));
        }
    }

    if !wanted.uid.is_empty() {
        checks.push(to_impersonate(authentication_resource("uids", &wanted.uid)));
    }

    checks
}

fn to_impersonate(resource: Resource<'_>) -> Attributes<'_> {
    Attributes {
        verb: "impersonate".into(),
        path: "",
        resource: Some(resource),
    }
}

fn core_resource<'a>(resource: &'a str, name: &'a str) -> Resource<'a> {
    Resource {
        resource,
        name: name.into(),
        ..Resource::default()
    }
}

fn authentication_resource<'a>(resource: &'a str, name: &'a str) -> Resource<'a> {
    Resource {
        group: "authentication.k8s.io",
        version: "v1",
        ..core_resource(resource, name)
    }
}

/// Adds the groups that Kubernetes gives an impersonated user unasked.
pub(super) fn with_implied_groups(mut wanted: UserInfo) -> Arc<User> {
    if wanted.groups.is_empty()
        && let Some(account) = ServiceAccount::parse(&wanted.username)
    {
        let of_namespace = format!("{SERVICE_ACCOUNTS}:{}", account.namespace);
        wanted.groups = vec![SERVICE_ACCOUNTS.into(), of_namespace];
    }

    if wanted.username == ANONYMOUS && !wanted.is_in(UNAUTHENTICATED) {
        wanted.groups.push(UNAUTHENTICATED.into());
    }

    User::authenticated(wanted)
}

struct ServiceAccount<'a> {
    namespace: &'a str,
    name: &'a str,
}

impl<'a> ServiceAccount<'a> {
    fn parse(username: &'a str) -> Option<Self> {
        let qualified = username.strip_prefix(SERVICE_ACCOUNT_PREFIX)?;
        let (namespace, name) = qualified.split_once(':')?;

        let is_valid = names::is_label(namespace) && names::is_subdomain(name);
        is_valid.then_some(Self { namespace, name })
    }
}
