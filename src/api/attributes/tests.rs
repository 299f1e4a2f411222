//! Requests, and what Kubernetes authorizes them as.

use std::fmt::Write;

use proptest::prelude::*;

use super::*;

/// For a request below `/apis/g/v`: `verb namespace resource name subresource`, with `-` for an
/// empty one.
fn summary(method: &str, rest: &str) -> String {
    summary_of_uri(method, &format!("/apis/g/v{rest}"))
}

fn summary_of_uri(method: &str, uri: &str) -> String {
    let target = Target::parse(&uri.parse().unwrap()).unwrap();
    let Ok(attributes) = Attributes::parse(&method.parse().unwrap(), &target) else {
        return "error".into();
    };
    let Some(resource) = &attributes.resource else {
        return format!("{} {}", attributes.verb, attributes.path);
    };

    let parts = [
        &attributes.verb,
        resource.namespace,
        resource.resource,
        &resource.name,
        resource.subresource,
    ];
    let parts = parts.map(|part| if part.is_empty() { "-" } else { part });
    parts.join(" ")
}

#[test]
fn the_method_gives_the_verb() {
    assert_eq!(summary("POST", ""), "post /apis/g/v");
    assert_eq!(summary("GET", "/things"), "list - things - -");
    assert_eq!(
        summary("DELETE", "/things/"),
        "deletecollection - things - -"
    );
    assert_eq!(summary("OPTIONS", "/things"), "- - things - -");
}

#[test]
fn a_verb_in_the_path_outranks_the_method() {
    assert_eq!(summary("POST", "/proxy/things/a/b"), "proxy - things a -");
    assert_eq!(summary("GET", "/watch"), "error");
}

#[test]
fn the_path_gives_the_object() {
    let status = "/namespaces/n/things/a/status/x";

    assert_eq!(summary("HEAD", status), "get n things a status");
    assert_eq!(summary("GET", "/things%2Fa"), "get - things a -");
    assert_eq!(summary("GET", "//a"), "get - - a -");
}

#[test]
fn a_namespace_is_in_itself() {
    let finalize = "/namespaces/n/finalize";

    assert_eq!(summary("GET", "/namespaces/n"), "get n namespaces n -");
    assert_eq!(summary("PUT", finalize), "update n namespaces n finalize");
}

#[test]
fn the_first_watch_parameter_makes_a_list_a_watch() {
    for (rest, expected) in [
        ("/things/a?watch=1", "get - things a -"),
        ("/things?watch", "watch - things - -"),
        ("/things?watch=FALSE&watch=1", "list - things - -"),
        ("/things?watch=1;a", "list - things - -"),
    ] {
        assert_eq!(summary("GET", rest), expected, "{rest}");
    }
}

#[test]
fn only_a_valid_list_takes_its_name_from_a_selector() {
    let list = |query| summary("GET", &format!("/things?fieldSelector={query}"));

    assert_eq!(
        list("metadata.name=b,metadata.name==a"),
        "list - things a -"
    );
    assert_eq!(list("metadata.name=a&limit="), "list - things - -");
    assert_eq!(list("metadata.name=a&labelSelector=("), "list - things - -");
    assert_eq!(list("metadata.name=a/b"), "list - things - -");

    let watch_path = "/watch/things?fieldSelector=metadata.name=a";
    assert_eq!(summary("GET", watch_path), "watch - things - -");
}

/// Escapes the characters whose bit in `mask` is set, except those in `keep`.
fn escape(text: &str, mask: u64, keep: &str) -> String {
    let mut escaped = String::new();

    for (index, character) in text.chars().enumerate() {
        let is_chosen = mask >> (index % 64) & 1 == 1;
        if is_chosen && !keep.contains(character) {
            write!(escaped, "%{:02X}", character as u8).unwrap();
        } else {
            escaped.push(character);
        }
    }

    escaped
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn escapes_and_later_repeats_change_nothing(
        path in "(/(watch|proxy|namespaces|status|things|a|)){0,5}",
        query in "watch=(1|0|no)&fieldSelector=(metadata[.]name=a|x|)",
        mask: u64,
    ) {
        let plain = summary("GET", &format!("{path}?{query}"));

        let path = escape(&format!("apis/g/v{path}"), mask, "");
        let query = escape(&query, mask, "&=");
        let disguised = format!("/{path}?{query}&watch=false&fieldSelector=metadata.name=z");

        prop_assert_eq!(summary_of_uri("GET", &disguised), plain);
    }
}
