//! Reading legacy resource lists, and converting them both ways.

use std::collections::BTreeSet;

use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;

fn convert(entries: &Value) -> Vec<Resource> {
    let document = json!({"resources": entries}).to_string();

    ResourceList::parse(document.as_bytes()).unwrap().into_v2()
}

#[test]
fn odd_entries_cost_only_themselves() {
    let resources = convert(&json!([
        null,
        7,
        {"name": ""},
        {"name": "a", "verbs": null, "namespaced": "yes", "shortNames": 3, "kind": "A"},
    ]));

    let expected = json!([{
        "resource": "a",
        "responseKind": {"group": "", "version": "", "kind": "A"},
        "scope": "Cluster",
        "singularResource": "",
        "verbs": null,
    }]);
    assert_eq!(json!(resources), expected);
}

#[test]
fn null_is_an_empty_list() {
    assert!(convert(&Value::Null).is_empty());
}

#[test]
fn another_document_is_refused() {
    for document in [
        "<html>",
        "[null]",
        r#"{"kind":"Status"}"#,
        r#"{"resources":3}"#,
    ] {
        let outcome = ResourceList::parse(document.as_bytes());
        assert!(outcome.is_err(), "{document}");
    }
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn names_survive_both_conversions(
        names in prop::collection::btree_set("[a-c](/[x-z])?", 0..8),
    ) {
        let entry = |name| json!({"name": name, "kind": "K"});
        let resources = convert(&names.iter().rev().map(entry).collect());

        let entries = ResourceList::from_v2(String::new(), &resources).resources;
        let survivors: BTreeSet<_> = entries.into_iter().map(|entry| entry.name).collect();
        prop_assert_eq!(survivors, names);
    }
}
