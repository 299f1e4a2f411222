//! OpenAPI v2 to v3, for a backend that has only v2, so that `kubectl explain` works for it.

use serde_json::{Map, Value, json};

use super::spec;

const METHODS: [&str; 7] = ["get", "put", "post", "delete", "options", "head", "patch"];

pub(crate) fn to_v3(mut v2: Value) -> Value {
    spec::rewrite(&mut v2, &|target| {
        Some(format!(
            "#/components/schemas/{}",
            target.strip_prefix("#/definitions/")?
        ))
    });
    let paths: Map<_, _> = v2["paths"]
        .as_object()
        .into_iter()
        .flatten()
        .map(|(path, item)| (path.clone(), path_item(&v2, item)))
        .collect();
    let schemas = v2
        .get("definitions")
        .filter(|it| it.is_object())
        .cloned()
        .unwrap_or(json!({}));
    json!({"openapi": "3.0.0", "info": spec::empty_v2()["info"], "paths": paths, "components": {"schemas": schemas}})
}

/// Shared parameters and responses are written out where they are used.
fn inline<'a>(v2: &'a Value, value: &'a Value) -> &'a Value {
    value["$ref"]
        .as_str()
        .and_then(|target| v2.pointer(target.strip_prefix('#')?))
        .unwrap_or(value)
}

fn parameters<'a>(v2: &'a Value, holder: &'a Value) -> impl Iterator<Item = &'a Value> {
    holder["parameters"]
        .as_array()
        .into_iter()
        .flatten()
        .map(|parameter| inline(v2, parameter))
}

fn pick(value: &Value, keep: impl Fn(&str) -> bool) -> Map<String, Value> {
    value
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(key, _)| keep(key))
        .map(|(key, value)| (key.clone(), value.clone()))
        .collect()
}

/// What a path item and an operation have in common: extensions, and the parameters that are no body.
fn common(v2: &Value, holder: &Value, kept: &[&str]) -> Map<String, Value> {
    let own = |key: &str| matches!(key, "name" | "in" | "description" | "required");
    let plain = parameters(v2, holder)
        .filter(|it| it["in"] != "body" && it["in"] != "formData")
        .map(|parameter| {
            let mut converted = pick(parameter, own);
            converted.insert(
                "schema".into(),
                pick(parameter, |key| {
                    !own(key) && !matches!(key, "collectionFormat" | "allowEmptyValue")
                })
                .into(),
            );
            Value::Object(converted)
        });
    let mut converted = pick(holder, |key| key.starts_with("x-") || kept.contains(&key));
    converted.insert("parameters".into(), plain.collect());
    converted
}

fn path_item(v2: &Value, item: &Value) -> Value {
    let mut converted = common(v2, item, &[]);
    for (method, operation) in METHODS
        .iter()
        .filter_map(|method| Some((method, item.get(method).filter(|it| it.is_object())?)))
    {
        let content = |list: &str, schema: &Value| -> Value {
            let default = vec![json!("application/json")];
            let types = operation[list]
                .as_array()
                .or(v2[list].as_array())
                .unwrap_or(&default);
            types
                .iter()
                .filter_map(Value::as_str)
                .map(|media| (media, json!({"schema": schema})))
                .collect()
        };
        let mut new = common(
            v2,
            operation,
            &[
                "tags",
                "summary",
                "description",
                "operationId",
                "deprecated",
            ],
        );
        if let Some(body) = parameters(v2, operation)
            .chain(parameters(v2, item))
            .find(|parameter| parameter["in"] == "body")
        {
            new.insert(
                "requestBody".into(),
                json!({"required": body["required"] == true, "content": content("consumes", &body["schema"])}),
            );
        }
        let responses = operation["responses"]
            .as_object()
            .into_iter()
            .flatten()
            .map(|(code, response)| {
                let response = inline(v2, response);
                let mut converted = pick(response, |key| key == "description");
                converted.extend(
                    response
                        .get("schema")
                        .map(|schema| ("content".to_owned(), content("produces", schema))),
                );
                (code.clone(), Value::Object(converted))
            });
        new.insert("responses".into(), responses.collect());
        converted.insert((*method).into(), new.into());
    }
    converted.into()
}
