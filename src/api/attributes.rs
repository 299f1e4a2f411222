//! What a request asks for, as Kubernetes' authorizers see it.

use std::borrow::Cow;

use http::{Method, StatusCode};

use super::{
    selector::{self, Operator, Requirement},
    status::Status,
    target::Target,
    text::go_quote,
};

#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Attributes<'a> {
    pub verb: Cow<'a, str>,
    pub path: &'a str,
    /// `None` for a non-resource URL.
    pub resource: Option<Resource<'a>>,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Resource<'a> {
    pub group: &'a str,
    pub version: &'a str,
    pub namespace: &'a str,
    pub resource: &'a str,
    pub name: Cow<'a, str>,
    pub subresource: &'a str,
    /// The path from the resource on.
    pub rest: &'a str,
    pub fields: Vec<Requirement>,
    pub labels: Vec<Requirement>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("unable to determine kind and namespace from the URL")]
pub(crate) struct NoResource;

/// The first segment, and what follows its slash if it has one.
fn shift(path: &str) -> (&str, Option<&str>) {
    match path.bytes().position(|byte| byte == b'/') {
        Some(slash) => (&path[..slash], Some(&path[slash + 1..])),
        None => (path, None),
    }
}

/// Group, version and the rest of a resource path.
fn split_api(path: &str) -> Option<(&str, &str, &str)> {
    let (group, rest) = match shift(path.trim_matches('/')) {
        ("api", rest) => ("", rest),
        ("apis", rest) => shift(rest?),
        _ => return None,
    };
    let (version, rest) = shift(rest?);
    Some((group, version, rest?))
}

impl<'a> Attributes<'a> {
    pub(crate) fn parse(method: &Method, target: &'a Target) -> Result<Self, NoResource> {
        let path = target.path();
        let Some((group, version, mut rest)) = split_api(path) else {
            return Ok(Self {
                verb: method.as_str().to_ascii_lowercase().into(),
                path,
                resource: None,
            });
        };
        let mut verb = match shift(rest) {
            (verb @ ("watch" | "proxy"), after) => {
                rest = after.ok_or(NoResource)?;
                verb
            }
            _ => match *method {
                Method::POST => "create",
                Method::GET | Method::HEAD => "get",
                Method::PUT => "update",
                Method::PATCH => "patch",
                Method::DELETE => "delete",
                _ => "",
            },
        };
        let mut resource = Resource {
            group,
            version,
            ..Resource::default()
        };
        if let ("namespaces", Some(after)) = shift(rest) {
            let (namespace, after) = shift(after);
            resource.namespace = namespace;
            rest = after
                .filter(|after| !matches!(shift(after).0, "status" | "finalize"))
                .unwrap_or(rest);
        }
        let (kind, after) = shift(rest);
        let (name, after) = shift(after.unwrap_or_default());
        (resource.rest, resource.resource, resource.name) = (rest, kind, name.into());
        if verb != "proxy" {
            resource.subresource = shift(after.unwrap_or_default()).0;
        }
        if name.is_empty() && verb == "get" {
            let off = |value: &str| value == "0" || value.eq_ignore_ascii_case("false");
            verb = if target.parameter("watch").is_some_and(|value| !off(&value)) {
                "watch"
            } else {
                "list"
            };
            let valid = resource.read_selectors(target);
            let numeric = |name| {
                target
                    .parameter(name)
                    .is_none_or(|value| value.parse::<i64>().is_ok())
            };
            if valid && !resource.fields.is_empty() && numeric("limit") && numeric("timeoutSeconds")
            {
                resource.name = resource
                    .selected_name()
                    .unwrap_or_default()
                    .to_owned()
                    .into();
            }
        } else if name.is_empty() && verb == "delete" {
            verb = "deletecollection";
            resource.read_selectors(target);
        }
        Ok(Self {
            verb: verb.into(),
            path,
            resource: Some(resource),
        })
    }

    pub(crate) fn is_watch(&self) -> bool {
        self.verb == "watch"
    }

    /// Whether the response may go on for as long as the caller likes.
    pub(crate) fn is_long_running(&self) -> bool {
        match &self.resource {
            Some(resource) => {
                matches!(&*self.verb, "watch" | "proxy")
                    || matches!(
                        resource.subresource,
                        "attach" | "exec" | "proxy" | "log" | "portforward"
                    )
            }
            None => self.path.starts_with("/debug/pprof/"),
        }
    }

    /// Kubernetes' 403, word for word.
    pub(crate) fn forbidden(&self, user: &str, reason: &str) -> Status {
        let (user, verb) = (go_quote(user), &self.verb);
        let action = match &self.resource {
            None => format!("path {}", go_quote(self.path)),
            Some(it) => {
                let slash = if it.subresource.is_empty() { "" } else { "/" };
                let resource = go_quote(&format!("{}{slash}{}", it.resource, it.subresource));
                let scope = match it.namespace {
                    "" => "at the cluster scope".to_owned(),
                    namespace => format!("in the namespace {}", go_quote(namespace)),
                };
                format!(
                    "resource {resource} in API group {} {scope}",
                    go_quote(it.group)
                )
            }
        };
        let denial = format!("User {user} cannot {verb} {action}");
        let denial = denial
            .replace('&', "&amp;")
            .replace('<', "&lt;")
            .replace('>', "&gt;");
        let (group, resource, name) = self
            .resource
            .as_ref()
            .map_or(("", "", ""), |it| (it.group, it.resource, &it.name));
        let dot = if group.is_empty() { "" } else { "." };
        let subject = match (group, resource, name) {
            ("", "", _) => String::new(),
            (_, _, "") => format!("{resource}{dot}{group} is "),
            _ => format!("{resource}{dot}{group} {} is ", go_quote(name)),
        };
        let colon = if reason.is_empty() { "" } else { ": " };
        Status::new(
            StatusCode::FORBIDDEN,
            format!("{subject}forbidden: {denial}{colon}{reason}"),
        )
        .about(group, resource, name)
    }
}

impl Resource<'_> {
    /// Returns whether both selectors could be parsed.
    fn read_selectors(&mut self, target: &Target) -> bool {
        let read = |name, parse: fn(&str) -> _| {
            target
                .parameter(name)
                .map_or(Some(Vec::new()), |text| parse(&text))
        };
        let (fields, labels) = (
            read("fieldSelector", selector::fields),
            read("labelSelector", selector::labels),
        );
        let valid = fields.is_some() && labels.is_some();
        (self.fields, self.labels) = (fields.unwrap_or_default(), labels.unwrap_or_default());
        valid
    }

    fn selected_name(&self) -> Option<&str> {
        let term = self
            .fields
            .iter()
            .find(|term| term.key == "metadata.name" && term.operator == Operator::In)?;
        let name = term.values.first()?.as_str();
        (!matches!(name, "." | "..") && !name.contains(['/', '%'])).then_some(name)
    }
}

#[cfg(test)]
mod tests {
    use std::fmt::Write;

    use proptest::prelude::*;

    use super::*;

    /// `verb namespace resource name subresource`, with `-` for an empty one.
    fn summary(method: &str, uri: &str) -> String {
        let uri = uri.parse().unwrap();
        let target = Target::parse(&uri).unwrap();
        let Ok(parsed) = Attributes::parse(&method.parse().unwrap(), &target) else {
            return "error".into();
        };
        let Some(it) = &parsed.resource else {
            return format!("{} {}", parsed.verb, parsed.path);
        };
        let parts = [
            &parsed.verb,
            it.namespace,
            it.resource,
            &it.name,
            it.subresource,
        ];
        parts
            .map(|part| if part.is_empty() { "-" } else { part })
            .join(" ")
    }

    #[test]
    fn kubernetes_rules() {
        for (method, rest, expected) in [
            ("POST", "", "post /apis/g/v"),
            ("GET", "/things", "list - things - -"),
            (
                "HEAD",
                "/namespaces/n/things/a/status/x",
                "get n things a status",
            ),
            ("GET", "/namespaces/n", "get n namespaces n -"),
            (
                "PUT",
                "/namespaces/n/finalize",
                "update n namespaces n finalize",
            ),
            ("DELETE", "/things/", "deletecollection - things - -"),
            ("OPTIONS", "/things", "- - things - -"),
            ("POST", "/proxy/things/a/b", "proxy - things a -"),
            ("GET", "/watch", "error"),
            (
                "GET",
                "/watch/things?fieldSelector=metadata.name=a",
                "watch - things - -",
            ),
            ("GET", "/things/a?watch=1", "get - things a -"),
            ("GET", "/things?watch", "watch - things - -"),
            ("GET", "/things?watch=FALSE&watch=1", "list - things - -"),
            ("GET", "/things?watch=1;a", "list - things - -"),
            (
                "GET",
                "/things?fieldSelector=metadata.name=b,metadata.name==a",
                "list - things a -",
            ),
            (
                "GET",
                "/things?fieldSelector=metadata.name=a&limit=",
                "list - things - -",
            ),
            (
                "GET",
                "/things?fieldSelector=metadata.name=a&labelSelector=(",
                "list - things - -",
            ),
            (
                "GET",
                "/things?fieldSelector=metadata.name=a/b",
                "list - things - -",
            ),
            ("GET", "/things%2Fa", "get - things a -"),
            ("GET", "//a", "get - - a -"),
        ] {
            assert_eq!(
                summary(method, &format!("/apis/g/v{rest}")),
                expected,
                "{method} {rest}"
            );
        }
    }

    fn escape(text: &str, mask: u64, keep: &str) -> String {
        text.chars()
            .enumerate()
            .fold(String::new(), |mut out, (index, c)| {
                let plain = keep.contains(c) || mask >> (index % 64) & 1 == 0;
                let _ = if plain {
                    out.write_char(c)
                } else {
                    write!(out, "%{:02X}", c as u8)
                };
                out
            })
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn escapes_and_later_repeats_change_nothing(
            path in "(/(watch|proxy|namespaces|status|things|a|)){0,5}",
            query in "watch=(1|0|no)&fieldSelector=(metadata[.]name=a|x|)",
            mask: u64,
        ) {
            let plain = summary("GET", &format!("/apis/g/v{path}?{query}"));
            let disguised = format!(
                "/{}?{}&watch=false&fieldSelector=metadata.name=z",
                escape(&format!("apis/g/v{path}"), mask, ""),
                escape(&query, mask, "&="),
            );
            prop_assert_eq!(summary("GET", &disguised), plain);
        }
    }
}
