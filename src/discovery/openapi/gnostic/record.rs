//! Writes JSON as protobuf, from a table of each message's fields.

use serde_json::{Map, Value};

use crate::discovery::{
    openapi::spec,
    protobuf::{Message, message},
};

/// How many characters of an unexpected value an error shows.
const EXCERPT_LENGTH: usize = 40;

/// Names the place where a document is not OpenAPI v2.
#[derive(Debug, thiserror::Error)]
pub(in crate::discovery::openapi) enum Error {
    #[error("expected {expected}, not {excerpt}")]
    Unexpected {
        expected: &'static str,
        excerpt: String,
    },
    #[error("{name}: {error}")]
    InField {
        name: &'static str,
        error: Box<Self>,
    },
    #[error("{key:?}: {error}")]
    InEntry { key: String, error: Box<Self> },
}

pub(super) type Encoded = Result<Message, Error>;
pub(super) type Encode = fn(&Value) -> Encoded;

/// The JSON name and the type of consecutive protobuf fields.
pub(super) type Fields<'a> = &'a [(&'static str, Type)];

#[derive(Clone, Copy)]
pub(super) enum Type {
    Text,
    Flag,
    Integer,
    Double,
    /// Any JSON, which gnostic carries as YAML text.
    Any,
    Nested(Encode),
    List(&'static Type),
    /// Has a number, but is not carried over.
    Skipped,
}

pub(super) fn unexpected(expected: &'static str, value: &Value) -> Error {
    let excerpt = value.to_string().chars().take(EXCERPT_LENGTH).collect();
    Error::Unexpected { expected, excerpt }
}

/// Fields are numbered from 1 in the order given, and `x-` extensions take the next number.
pub(super) fn record(value: &Value, tables: &[Fields<'_>]) -> Encoded {
    let object = as_object(value)?;
    let mut output = Message::default();
    let mut number = 1;

    for &(name, field_type) in tables.iter().copied().flatten() {
        if !value[name].is_null() {
            let in_field = |error| Error::InField {
                name,
                error: Box::new(error),
            };
            output = put(output, number, field_type, &value[name]).map_err(in_field)?;
        }
        number += 1;
    }

    for (key, value) in object {
        if spec::is_extension(key) {
            output = output.bytes(number, message(1, key).bytes(2, any(value)));
        }
    }

    Ok(output)
}

/// A map, as a list of names and values in field 1.
pub(super) fn map(value: &Value, encode: Encode) -> Encoded {
    filtered_map(value, 1, |_| true, encode)
}

pub(super) fn filtered_map(
    value: &Value,
    number: u32,
    is_wanted: fn(&str) -> bool,
    encode: Encode,
) -> Encoded {
    let mut output = Message::default();

    for (key, value) in as_object(value)? {
        if !is_wanted(key) {
            continue;
        }

        let encoded = encode(value).map_err(|error| Error::InEntry {
            key: key.clone(),
            error: Box::new(error),
        })?;
        output = output.bytes(number, message(1, key).bytes(2, encoded));
    }

    Ok(output)
}

/// One value or a list of them, as a message with one repeated field.
pub(super) fn one_or_more(value: &Value, item_type: &'static Type) -> Encoded {
    let field_type = match value {
        Value::Array(_) => Type::List(item_type),
        _ => *item_type,
    };

    put(Message::default(), 1, field_type, value)
}

pub(super) fn or_reference(value: &Value, encode: Encode) -> Encoded {
    match value["$ref"].as_str() {
        Some(reference) => Ok(message(2, message(1, reference))),
        None => Ok(message(1, encode(value)?)),
    }
}

pub(super) fn any(value: &Value) -> Message {
    message(2, value.to_string())
}

fn put(mut output: Message, number: u32, field_type: Type, value: &Value) -> Encoded {
    let expected = |what| unexpected(what, value);

    match field_type {
        Type::Text => {
            let text = value.as_str().ok_or_else(|| expected("a string"))?;
            Ok(output.bytes(number, text))
        }
        Type::Flag => {
            let flag = value.as_bool().ok_or_else(|| expected("a boolean"))?;
            Ok(output.varint(number, flag.into()))
        }
        Type::Integer => {
            let integer = value.as_i64().ok_or_else(|| expected("an integer"))?;
            Ok(output.varint(number, integer.cast_unsigned()))
        }
        Type::Double => {
            let double = value.as_f64().ok_or_else(|| expected("a number"))?;
            Ok(output.double(number, double))
        }
        Type::Any => Ok(output.bytes(number, any(value))),
        Type::Nested(encode) => Ok(output.bytes(number, encode(value)?)),
        Type::List(item_type) => {
            for item in value.as_array().ok_or_else(|| expected("a list"))? {
                output = put(output, number, *item_type, item)?;
            }
            Ok(output)
        }
        Type::Skipped => Ok(output),
    }
}

fn as_object(value: &Value) -> Result<&Map<String, Value>, Error> {
    value
        .as_object()
        .ok_or_else(|| unexpected("an object", value))
}
