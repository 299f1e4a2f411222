//! `Impersonate-*` headers: what they ask for, and the check of each part.

use std::sync::Arc;

use http::{HeaderMap, StatusCode};

use super::{
    Auth,
    user::{ANONYMOUS, UNAUTHENTICATED, User, UserInfo},
};
use crate::{
    api::{
        attributes::{Attributes, Resource},
        header, names,
        status::Status,
    },
    upstream::Client,
};

const AUTHENTICATION: &str = "authentication.k8s.io";

/// The identity that the headers ask for, if they ask. A header that cannot be honoured is an error.
pub(crate) fn requested(headers: &HeaderMap) -> Result<Option<UserInfo>, Status> {
    let mut wanted: Option<UserInfo> = None;
    for name in headers.keys() {
        let Some(part) = name.as_str().strip_prefix(header::IMPERSONATE_PREFIX) else {
            continue;
        };
        let values = headers
            .get_all(name)
            .iter()
            .map(|value| header::text(value).map(str::to_owned))
            .collect::<Option<Vec<_>>>();
        let values =
            values.ok_or_else(|| Status::bad_request(format!("the header {name} is not UTF-8")))?;
        let wanted = wanted.get_or_insert_default();
        match (part, part.strip_prefix("extra-"), &values[..]) {
            ("user", _, [username]) => wanted.username.clone_from(username),
            ("uid", _, [uid]) => wanted.uid.clone_from(uid),
            ("user" | "uid", ..) => {
                return Err(Status::bad_request(format!(
                    "the header {name} may be given only once"
                )));
            }
            ("group", ..) => wanted.groups = values,
            (_, Some(key), _) => wanted
                .extra
                .entry(header::unescape_extra_key(key))
                .or_default()
                .extend(values),
            _ => {
                return Err(Status::bad_request(format!(
                    "{name} is not an impersonation header that portico knows"
                )));
            }
        }
    }
    match wanted {
        // Empty `Impersonate-User` and `Impersonate-Uid` ask for nothing.
        Some(wanted) if wanted == UserInfo::default() => Ok(None),
        // 500, as in Kubernetes 1.34.
        Some(wanted) if wanted.username.is_empty() => Err(Status::new(
            StatusCode::INTERNAL_SERVER_ERROR,
            "requested groups, a UID or extras without impersonating a user",
        )),
        wanted => Ok(wanted),
    }
}

fn service_account(username: &str) -> Option<(&str, &str)> {
    let (namespace, name) = username
        .strip_prefix("system:serviceaccount:")?
        .split_once(':')?;
    (names::is_label(namespace) && names::is_subdomain(name)).then_some((namespace, name))
}

fn checks(wanted: &UserInfo) -> Vec<Resource<'_>> {
    fn core<'a>(resource: &'a str, name: &'a str) -> Resource<'a> {
        Resource {
            resource,
            name: name.into(),
            ..Resource::default()
        }
    }
    let grouped = |resource, name| Resource {
        group: AUTHENTICATION,
        version: "v1",
        ..core(resource, name)
    };
    let mut checks = vec![match service_account(&wanted.username) {
        Some((namespace, name)) => Resource {
            namespace,
            ..core("serviceaccounts", name)
        },
        None => core("users", &wanted.username),
    }];
    checks.extend(wanted.groups.iter().map(|group| core("groups", group)));
    for (key, values) in &wanted.extra {
        checks.extend(values.iter().map(|value| Resource {
            subresource: key,
            ..grouped("userextras", value)
        }));
    }
    checks.extend((!wanted.uid.is_empty()).then(|| grouped("uids", &wanted.uid)));
    checks
}

impl Auth {
    pub(crate) async fn impersonate(
        &self,
        real: &Arc<User>,
        mut wanted: UserInfo,
        client: &Client,
    ) -> Result<Arc<User>, Status> {
        for resource in checks(&wanted) {
            let attributes = Attributes {
                verb: "impersonate".into(),
                path: "",
                resource: Some(resource),
            };
            // With no cluster to ask, being let in must not mean being able to become anyone.
            if self.reviews.is_none() && !real.is_master {
                return Err(attributes.forbidden(
                    &real.info.username,
                    "with no cluster, only system:masters may impersonate",
                ));
            }
            self.authorize(real, &attributes, client)
                .await?
                .into_result(real, &attributes)?;
        }
        if let Some((namespace, _)) =
            service_account(&wanted.username).filter(|_| wanted.groups.is_empty())
        {
            wanted.groups = vec![
                "system:serviceaccounts".into(),
                format!("system:serviceaccounts:{namespace}"),
            ];
        }
        if wanted.username == ANONYMOUS && !wanted.is_in(UNAUTHENTICATED) {
            wanted.groups.push(UNAUTHENTICATED.into());
        }
        Ok(User::authenticated(wanted))
    }
}
