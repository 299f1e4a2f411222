//! Filtering and merging OpenAPI documents of either version. No I/O.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde_json::{Map, Value, json};

use super::gnostic;

const KINDS: &str = "x-kubernetes-group-version-kind";
/// Each round settles one more level of definitions that differ only in what they refer to.
const MAX_RENAME_ROUNDS: usize = 100;

/// JSON pointers to the maps of named things that `$ref`s point into.
pub(crate) const V2_SECTIONS: &[&str] = &["/definitions", "/parameters", "/responses"];
pub(crate) const V3_SECTIONS: &[&str] = &[
    "/components/schemas",
    "/components/parameters",
    "/components/responses",
    "/components/requestBodies",
];

pub(crate) fn empty_v2() -> Value {
    json!({"swagger": "2.0", "info": {"title": "portico", "version": env!("CARGO_PKG_VERSION")}, "paths": {}})
}

/// Whether `path` is `/PREFIX` or under it.
pub(crate) fn is_under(path: &str, prefix: &str) -> bool {
    let rest = path
        .strip_prefix('/')
        .and_then(|path| path.strip_prefix(prefix));
    rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

/// Whether a key holds sample data, in which `$ref` means nothing. A property may have such a name too.
fn is_data(parent: &str, key: &str) -> bool {
    parent != "properties"
        && (matches!(key, "example" | "examples" | "enum")
            || (key == "default" && parent != "responses")
            || key.starts_with("x-"))
}

fn references<'a>(value: &'a Value, parent: &str, found: &mut Vec<&'a str>) {
    match value {
        Value::Array(items) => items.iter().for_each(|item| references(item, "", found)),
        Value::Object(fields) => {
            found.extend(fields.get("$ref").and_then(Value::as_str));
            for (key, inner) in fields.iter().filter(|(key, _)| !is_data(parent, key)) {
                references(inner, if parent == "properties" { "" } else { key }, found);
            }
        }
        _ => {}
    }
}

pub(crate) fn rewrite(value: &mut Value, rename: &impl Fn(&str) -> Option<String>) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| rewrite(item, rename)),
        Value::Object(fields) => {
            if let Some(Value::String(target)) = fields.get_mut("$ref")
                && let Some(renamed) = rename(target)
            {
                *target = renamed;
            }
            fields.values_mut().for_each(|inner| rewrite(inner, rename));
        }
        _ => {}
    }
}

/// Everything that can be referred to, by its `$ref`.
fn named<'a>(document: &'a Value, sections: &[&str]) -> BTreeMap<String, &'a Value> {
    let entries = |section: &&str| {
        document
            .pointer(section)
            .and_then(Value::as_object)
            .into_iter()
            .flatten()
    };
    sections
        .iter()
        .flat_map(|section| {
            entries(section).map(move |(name, value)| (format!("#{section}/{name}"), value))
        })
        .collect()
}

/// Every `$ref` that can be reached from `roots`, whether or not it has a target.
fn reachable<'a>(
    roots: impl Iterator<Item = &'a Value>,
    named: &BTreeMap<String, &'a Value>,
) -> BTreeSet<String> {
    let (mut queue, mut seen) = (Vec::new(), BTreeSet::new());
    roots.for_each(|root| references(root, "", &mut queue));
    while let Some(target) = queue.pop() {
        if let Some(value) = named.get(target).filter(|_| !seen.contains(target)) {
            references(value, "", &mut queue);
        }
        seen.insert(target.to_owned());
    }
    seen
}

/// Removes the other paths, and the definitions that only they use. Returns the references left dangling.
pub(crate) fn retain_paths(
    document: &mut Value,
    sections: &[&str],
    keep: impl Fn(&str) -> bool,
) -> Vec<String> {
    let named = named(document, sections);
    let paths = || document["paths"].as_object().into_iter().flatten();
    let used = reachable(paths().map(|(_, item)| item), &named);
    let unused: Vec<_> = named
        .iter()
        .filter(|(target, _)| !used.contains(*target))
        .collect();
    let roots = paths()
        .filter(|(path, _)| keep(path))
        .map(|(_, item)| item)
        .chain(unused.iter().map(|(_, value)| **value));
    let mut wanted = reachable(roots, &named);
    wanted.extend(unused.into_iter().map(|(target, _)| target.clone()));
    let dangling = wanted
        .iter()
        .filter(|target| !named.contains_key(*target))
        .cloned()
        .collect();
    if let Some(Value::Object(paths)) = document.get_mut("paths") {
        paths.retain(|path, _| keep(path));
    }
    for section in sections {
        if let Some(Value::Object(entries)) = document.pointer_mut(section) {
            entries.retain(|name, _| wanted.contains(&format!("#{section}/{name}")));
        }
    }
    dangling
}

/// A backend's v2 document, cut down to its own paths. `None` if it has none. An error if a client
/// would fail on it, since that would take every other group's schemas with it.
pub(crate) fn own_part(document: &[u8], prefix: &str) -> Result<Option<Value>, String> {
    let mut document: Value =
        serde_json::from_slice(document).map_err(|error| format!("it is not JSON: {error}"))?;
    if !document["paths"].is_object() {
        return if document["swagger"].is_string() && document["paths"].is_null() {
            Ok(None)
        } else {
            Err("it has no paths".into())
        };
    }
    let dangling = retain_paths(&mut document, V2_SECTIONS, |path| is_under(path, prefix));
    if document["paths"].as_object().is_none_or(Map::is_empty) {
        return Ok(None);
    }
    if let Some(target) = dangling.first() {
        return Err(format!("nothing is defined at {target:?}"));
    }
    if let Value::Object(fields) = &mut document {
        fields.retain(|key, _| {
            matches!(
                key.as_str(),
                "paths" | "definitions" | "parameters" | "responses" | "consumes" | "produces"
            )
        });
    }
    gnostic::encode(&document)?;
    for (name, schema) in document["definitions"].as_object().into_iter().flatten() {
        check_schema(schema).map_err(|fault| format!("the definition {name:?} has {fault}"))?;
    }
    Ok(Some(document))
}

/// What kubectl's model of the definitions insists on.
fn check_schema(schema: &Value) -> Result<(), &'static str> {
    match &schema["type"] {
        _ if schema["$ref"]
            .as_str()
            .is_some_and(|target| !target.starts_with("#/definitions/")) =>
        {
            return Err("a reference to no definition");
        }
        Value::Null => {}
        kind if kind == "array" && !schema["items"].is_object() => {
            return Err("an array without one schema for its items");
        }
        Value::String(kind)
            if matches!(
                kind.as_str(),
                "object" | "array" | "string" | "number" | "integer" | "boolean"
            ) => {}
        _ => return Err("an unknown type"),
    }
    let properties = schema["properties"]
        .as_object()
        .into_iter()
        .flat_map(Map::values);
    properties
        .chain([&schema["items"], &schema["additionalProperties"]])
        .filter(|inner| inner.is_object())
        .try_for_each(check_schema)
}

fn same_but_for_kinds(a: &Value, b: &Value) -> bool {
    match (a, b) {
        (Value::Object(a), Value::Object(b)) => a
            .iter()
            .filter(|(key, _)| *key != KINDS)
            .eq(b.iter().filter(|(key, _)| *key != KINDS)),
        _ => a == b,
    }
}

/// New names for the things in `addition` that clash with different ones in `target`.
fn renames(target: &Value, addition: &Value, sections: &[&str]) -> Option<HashMap<String, String>> {
    let (theirs, ours) = (named(target, sections), named(addition, sections));
    let mut renames: HashMap<String, String> = HashMap::new();
    let mut suffixes: HashMap<&str, usize> = HashMap::new();
    for _ in 0..MAX_RENAME_ROUNDS {
        let mut settled = true;
        for (name, value) in &ours {
            loop {
                let candidate = renames.get(name).unwrap_or(name);
                let clashes = theirs.get(candidate).is_some_and(|other| {
                    let mut value = (*value).clone();
                    rewrite(&mut value, &|target| renames.get(target).cloned());
                    !same_but_for_kinds(&value, other)
                });
                if !clashes && (candidate == name || !ours.contains_key(candidate)) {
                    break;
                }
                let suffix = suffixes
                    .entry(name)
                    .and_modify(|suffix| *suffix += 1)
                    .or_insert(2);
                renames.insert(name.clone(), format!("{name}_v{suffix}"));
                settled = false;
            }
        }
        if settled {
            return Some(renames);
        }
    }
    None
}

/// The first owner of a path keeps it. On an error `target` is unchanged.
pub(crate) fn merge(
    target: &mut Value,
    mut addition: Value,
    sections: &[&str],
) -> Result<(), String> {
    let renames = renames(target, &addition, sections)
        .ok_or("its definitions clash too deeply with others")?;
    rewrite(&mut addition, &|target| renames.get(target).cloned());
    for section in sections.iter().chain(&["/paths"]) {
        let Some(Value::Object(entries)) = addition.pointer_mut(section).map(Value::take) else {
            continue;
        };
        let home = section
            .split('/')
            .skip(1)
            .fold(&mut *target, |parent, key| {
                object(parent).entry(key).or_insert(Value::Null)
            });
        for (name, value) in entries {
            let prefix = format!("#{section}/");
            let name = renames
                .get(&format!("{prefix}{name}"))
                .map_or(name, |renamed| renamed[prefix.len()..].to_owned());
            match object(home).get_mut(&name) {
                None => drop(object(home).insert(name, value)),
                Some(known) => unite_kinds(known, &value),
            }
        }
    }
    Ok(())
}

fn object(value: &mut Value) -> &mut Map<String, Value> {
    if let Value::Object(fields) = value {
        return fields;
    }
    *value = json!({});
    object(value)
}

fn unite_kinds(known: &mut Value, other: &Value) {
    for kind in other[KINDS].as_array().into_iter().flatten() {
        if let Value::Array(kinds) = object(known).entry(KINDS).or_insert(json!([]))
            && !kinds.contains(kind)
        {
            kinds.push(kind.clone());
        }
    }
}

/// Takes a document through every step that a backend's goes through.
#[cfg(fuzzing)]
pub(crate) fn fuzz(document: &[u8]) {
    let Ok(Some(own)) = own_part(document, "apis/g/v") else {
        return;
    };
    let mut merged = json!({"paths": {}, "definitions": {"a": {"type": "string"}, "a_v2": {"$ref": "#/definitions/a"}}});
    if merge(&mut merged, own.clone(), V2_SECTIONS).is_ok() {
        assert_eq!(
            retain_paths(&mut merged, V2_SECTIONS, |_| true),
            Vec::<String>::new()
        );
    }
    let mut v3 = super::convert::to_v3(own);
    let _ = merge(&mut v3.clone(), v3.take(), V3_SECTIONS);
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn to(name: &str) -> Value {
        json!({"$ref": format!("#/definitions/{name}")})
    }

    fn document(paths: &[(&str, &str)], definitions: &Value) -> Value {
        let item = |name| json!({"get": {"responses": {"default": {"description": "", "schema": to(name)}}}});
        json!({"paths": paths.iter().map(|(path, name)| ((*path).to_owned(), item(name))).collect::<Map<_, _>>(), "definitions": definitions})
    }

    fn own(document: &Value) -> Result<Option<Value>, String> {
        own_part(document.to_string().as_bytes(), "apis/g/v")
    }

    #[test]
    fn only_own_paths_and_what_they_need_stay() {
        let definitions = json!({"Own": {"properties": {"default": to("Shared")}}, "Shared": {}, "Other": to("Shared"), "Unused": {}});
        let kept = own(&document(
            &[("/apis/g/v/a", "Own"), ("/apis/g/v2/a", "Other")],
            &definitions,
        ))
        .unwrap()
        .unwrap();
        assert_eq!(
            object(&mut kept["paths"].clone())
                .keys()
                .collect::<Vec<_>>(),
            ["/apis/g/v/a"]
        );
        assert_eq!(
            object(&mut kept["definitions"].clone())
                .keys()
                .collect::<Vec<_>>(),
            ["Own", "Shared", "Unused"]
        );
    }

    #[test]
    fn what_would_break_a_client_is_refused() {
        for schema in [
            to("Missing"),
            json!({"type": "array"}),
            json!({"type": ["string", "null"]}),
            json!({"required": 3}),
            json!(7),
        ] {
            assert!(
                own(&document(&[("/apis/g/v/a", "A")], &json!({"A": schema}))).is_err(),
                "{schema}"
            );
        }
    }

    #[test]
    fn kinds_are_united() {
        let with_kind =
            |kind| document(&[], &json!({"Options": {"type": "object", KINDS: [kind]}}));
        let mut merged = with_kind("a");
        merge(&mut merged, with_kind("b"), V2_SECTIONS).unwrap();
        assert_eq!(
            merged["definitions"],
            json!({"Options": {"type": "object", KINDS: ["a", "b"]}})
        );
    }

    /// The titles met on following references from a path, which is what the path means.
    fn meaning(document: &Value, path: &str) -> Vec<Value> {
        let follow = |schema: &Value| {
            document
                .pointer(&schema["$ref"].as_str().unwrap()[1..])
                .unwrap()
        };
        let first = follow(&document["paths"][path]["get"]["responses"]["default"]["schema"]);
        std::iter::successors(Some(first), |schema| Some(follow(&schema["items"])))
            .take(8)
            .map(|schema| schema["title"].clone())
            .collect()
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn merging_keeps_every_meaning(specs in prop::collection::vec(any::<[(bool, prop::sample::Index); 3]>(), 2..5)) {
            const NAMES: [&str; 3] = ["A", "A_v2", "B"];
            let (mut merged, mut expected) = (empty_v2(), Vec::new());
            for (index, spec) in specs.iter().enumerate() {
                let entry = |(name, (title, next)): (&str, &(bool, prop::sample::Index))| (name.to_owned(), json!({"title": title, "items": to(next.get::<&str>(&NAMES))}));
                let path = format!("/{index}");
                let addition = document(&[(&path, "A")], &Value::Object(NAMES.into_iter().zip(spec).map(entry).collect()));
                expected.push((meaning(&addition, &path), path));
                merge(&mut merged, addition, V2_SECTIONS).unwrap();
            }
            for (before, path) in expected {
                prop_assert_eq!(meaning(&merged, &path), before);
            }
        }
    }
}
