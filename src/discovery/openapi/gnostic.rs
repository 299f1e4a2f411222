//! OpenAPI v2 from JSON to `openapi.v2.Document`, the only form that client-go asks for. No crate does
//! this. The field numbers are those of gnostic's `OpenAPIv2.proto`.

use serde_json::{Map, Value};

use crate::discovery::protobuf::{Message, message};

type Encoded = Result<Message, String>;

#[derive(Clone, Copy)]
enum Type {
    Text,
    Flag,
    Integer,
    Double,
    /// Any JSON, which gnostic carries as YAML text.
    Any,
    One(fn(&Value) -> Encoded),
    List(&'static Type),
}

use Type::{Any, Double, Flag, Integer, List, One, Text};

type Fields<'a> = &'a [(&'a str, Type)];

fn expected(what: &str, value: &Value) -> String {
    format!("expected {what}, not {:.40}", value.to_string())
}

fn entries(value: &Value) -> Result<&Map<String, Value>, String> {
    value
        .as_object()
        .ok_or_else(|| expected("an object", value))
}

fn any(value: &Value) -> Message {
    message(2, value.to_string())
}

fn put(out: Message, field: u32, kind: Type, value: &Value) -> Encoded {
    Ok(match kind {
        Text => out.bytes(
            field,
            value.as_str().ok_or_else(|| expected("a string", value))?,
        ),
        Flag => out.varint(
            field,
            value
                .as_bool()
                .ok_or_else(|| expected("a boolean", value))?
                .into(),
        ),
        Integer => out.varint(
            field,
            value
                .as_i64()
                .ok_or_else(|| expected("an integer", value))?
                .cast_unsigned(),
        ),
        Double => out.double(
            field,
            value.as_f64().ok_or_else(|| expected("a number", value))?,
        ),
        Any => out.bytes(field, any(value)),
        One(encode) => out.bytes(field, encode(value)?),
        List(kind) => {
            let mut items = value
                .as_array()
                .ok_or_else(|| expected("a list", value))?
                .iter();
            items.try_fold(out, |out, item| put(out, field, *kind, item))?
        }
    })
}

/// Fields are numbered from 1 in the order given, and `x-` extensions take the number after the last.
/// An empty name holds the place of a field that is not carried over.
fn record(value: &Value, groups: &[Fields<'_>]) -> Encoded {
    let (object, mut out, mut field) = (entries(value)?, Message::default(), 1);
    for (name, kind) in groups.iter().copied().flatten() {
        if let Some(value) = object
            .get(*name)
            .filter(|value| !name.is_empty() && !value.is_null())
        {
            out = put(out, field, *kind, value).map_err(|error| format!("{name}: {error}"))?;
        }
        field += 1;
    }
    let extensions = object.iter().filter(|(name, _)| name.starts_with("x-"));
    Ok(out.each(
        field,
        extensions.map(|(name, value)| message(1, name).bytes(2, any(value))),
    ))
}

/// A map, as a list of names and values.
fn named(
    value: &Value,
    field: u32,
    wanted: fn(&str) -> bool,
    encode: fn(&Value) -> Encoded,
) -> Encoded {
    entries(value)?
        .iter()
        .filter(|(name, _)| wanted(name))
        .try_fold(Message::default(), |out, (name, value)| {
            Ok(out.bytes(
                field,
                message(1, name).bytes(
                    2,
                    encode(value).map_err(|error| format!("{name:?}: {error}"))?,
                ),
            ))
        })
}

fn map(value: &Value, encode: fn(&Value) -> Encoded) -> Encoded {
    named(value, 1, |_| true, encode)
}

/// One value or a list of them, as a message with one repeated field.
fn one_or_more(value: &Value, kind: &'static Type) -> Encoded {
    put(
        Message::default(),
        1,
        if value.is_array() { List(kind) } else { *kind },
        value,
    )
}

fn or_reference(value: &Value, encode: fn(&Value) -> Encoded) -> Encoded {
    Ok(match value["$ref"].as_str() {
        Some(target) => message(2, message(1, target)),
        None => message(1, encode(value)?),
    })
}

const BOUNDS: Fields<'_> = &[
    ("maximum", Double),
    ("exclusiveMaximum", Flag),
    ("minimum", Double),
    ("exclusiveMinimum", Flag),
    ("maxLength", Integer),
    ("minLength", Integer),
    ("pattern", Text),
    ("maxItems", Integer),
    ("minItems", Integer),
    ("uniqueItems", Flag),
];
const EXTERNAL_DOCS: Type = One(|value| record(value, &[&[("description", Text), ("url", Text)]]));
const PARAMETERS: Type = List(&One(|value| or_reference(value, parameter)));
const SECURITY: Type = List(&One(|value| {
    map(value, |scopes| one_or_more(scopes, &Text))
}));

fn schema(value: &Value) -> Encoded {
    let additional = |value: &Value| match value {
        Value::Bool(allowed) => Ok(Message::default().varint(2, (*allowed).into())),
        _ => Ok(message(1, schema(value)?)),
    };
    let head = [
        ("$ref", Text),
        ("format", Text),
        ("title", Text),
        ("description", Text),
        ("default", Any),
        ("multipleOf", Double),
    ];
    let tail = [
        ("maxProperties", Integer),
        ("minProperties", Integer),
        ("required", List(&Text)),
        ("enum", List(&Any)),
        ("additionalProperties", One(additional)),
        ("type", One(|value| one_or_more(value, &Text))),
        ("items", One(|value| one_or_more(value, &One(schema)))),
        ("allOf", List(&One(schema))),
        ("properties", One(|value| map(value, schema))),
        ("discriminator", Text),
        ("readOnly", Flag),
        ("", Any),
        ("externalDocs", EXTERNAL_DOCS),
        ("example", Any),
    ];
    record(value, &[&head, BOUNDS, &tail])
}

/// The type of a parameter that is no body, after `head`.
fn primitive(value: &Value, head: Fields<'_>) -> Encoded {
    let items = One(|value| primitive(value, &[]));
    let kind = [
        ("type", Text),
        ("format", Text),
        ("items", items),
        ("collectionFormat", Text),
        ("default", Any),
    ];
    record(
        value,
        &[
            head,
            &kind,
            BOUNDS,
            &[("enum", List(&Any)), ("multipleOf", Double)],
        ],
    )
}

fn parameter(value: &Value) -> Encoded {
    let head = [
        ("required", Flag),
        ("in", Text),
        ("description", Text),
        ("name", Text),
        ("allowEmptyValue", Flag),
    ];
    let (field, head) = match value["in"].as_str() {
        Some("body") => {
            let fields = [
                ("description", Text),
                ("name", Text),
                ("in", Text),
                ("required", Flag),
                ("schema", One(schema)),
            ];
            return Ok(message(1, record(value, &[&fields])?));
        }
        Some("header") => (1, &head[..4]),
        Some("formData") => (2, &head[..]),
        Some("query") => (3, &head[..]),
        Some("path") => (4, &head[..4]),
        _ => return Err(expected("a parameter's location", &value["in"])),
    };
    Ok(message(2, message(field, primitive(value, head)?)))
}

fn response(value: &Value) -> Encoded {
    let examples = One(|value| map(value, |example| Ok(any(example))));
    record(
        value,
        &[&[
            ("description", Text),
            ("schema", One(|value| Ok(message(1, schema(value)?)))),
            ("", Any),
            ("examples", examples),
        ]],
    )
}

fn operation(value: &Value) -> Encoded {
    let responses = |value: &Value| {
        named(
            value,
            1,
            |code| !code.starts_with("x-"),
            |value| or_reference(value, response),
        )
    };
    let fields = [
        ("tags", List(&Text)),
        ("summary", Text),
        ("description", Text),
        ("externalDocs", EXTERNAL_DOCS),
        ("operationId", Text),
        ("produces", List(&Text)),
        ("consumes", List(&Text)),
        ("parameters", PARAMETERS),
        ("responses", One(responses)),
        ("schemes", List(&Text)),
        ("deprecated", Flag),
        ("security", SECURITY),
    ];
    record(value, &[&fields])
}

fn path_item(value: &Value) -> Encoded {
    let operations = ["get", "put", "post", "delete", "options", "head", "patch"]
        .map(|method| (method, One(operation)));
    record(
        value,
        &[
            &[("$ref", Text)],
            &operations,
            &[("parameters", PARAMETERS)],
        ],
    )
}

fn security_scheme(value: &Value) -> Encoded {
    Ok(match value["type"].as_str() {
        Some("basic") => message(
            1,
            record(value, &[&[("type", Text), ("description", Text)]])?,
        ),
        Some("apiKey") => message(
            2,
            record(
                value,
                &[&[
                    ("type", Text),
                    ("name", Text),
                    ("in", Text),
                    ("description", Text),
                ]],
            )?,
        ),
        _ => Message::default(),
    })
}

/// The error names the place where the document is not OpenAPI v2.
pub(crate) fn encode(document: &Value) -> Result<Vec<u8>, String> {
    const INFO: Fields<'_> = &[
        ("title", Text),
        ("version", Text),
        ("description", Text),
        ("termsOfService", Text),
        ("", Any),
        ("", Any),
    ];
    let fields = [
        ("swagger", Text),
        ("info", One(|value| record(value, &[INFO]))),
        ("host", Text),
        ("basePath", Text),
        ("schemes", List(&Text)),
        ("consumes", List(&Text)),
        ("produces", List(&Text)),
        (
            "paths",
            One(|value| named(value, 2, |path| path.starts_with('/'), path_item)),
        ),
        ("definitions", One(|value| map(value, schema))),
        ("parameters", One(|value| map(value, parameter))),
        ("responses", One(|value| map(value, response))),
        ("security", SECURITY),
        (
            "securityDefinitions",
            One(|value| map(value, security_scheme)),
        ),
        ("", Any),
        ("externalDocs", EXTERNAL_DOCS),
    ];
    Ok(record(document, &[&fields])?.0)
}
