//! Cuts what a backend publishes down to one APIService's part, and checks that part. No I/O.

use serde_json::Value;

use super::{
    convert, gnostic,
    references::retain_paths,
    spec::{self, V2_SECTIONS, V3_SECTIONS},
};

const KEPT_V2_FIELDS: [&str; 6] = [
    "paths",
    "definitions",
    "parameters",
    "responses",
    "consumes",
    "produces",
];
const SIMPLE_TYPES: [&str; 5] = ["object", "string", "number", "integer", "boolean"];

/// Twice the length of Kubernetes' own, a SHA-512 in hex.
const MAX_HASH_LENGTH: usize = 256;

#[derive(Debug, thiserror::Error)]
pub(super) enum Error {
    #[error("it is not JSON: {0}")]
    Parse(serde_json::Error),
    #[error("it is not OpenAPI v3")]
    NotV3,
    #[error("it has no paths")]
    NoPaths,
    #[error("nothing is defined at {0:?}")]
    DanglingReference(String),
    #[error(transparent)]
    Encode(#[from] gnostic::Error),
    #[error("the definition {name:?} has {fault}")]
    Definition { name: String, fault: SchemaFault },
}

#[derive(Debug, thiserror::Error)]
pub(super) enum SchemaFault {
    #[error("a reference to no definition")]
    Reference,
    #[error("an array without one schema for its items")]
    Items,
    #[error("an unknown type")]
    Type,
}

/// What a v3 index says of one APIService.
pub(super) enum Listing {
    Absent,
    /// It gives no hash, or none that is safe in a URL.
    WithoutHash,
    Hash(String),
}

/// `None` if the document has no path under `prefix`. An error if a client would fail on it, since
/// that would take every other group's schemas with it.
pub(super) fn of_v2(document: &[u8], prefix: &str) -> Result<Option<Value>, Error> {
    let mut document = parse(document)?;
    match &document["paths"] {
        Value::Object(_) => {}
        Value::Null if document["swagger"].is_string() => return Ok(None),
        _ => return Err(Error::NoPaths),
    }

    let is_own = |path: &str| spec::is_under(path, prefix);
    let dangling = retain_paths(&mut document, V2_SECTIONS, is_own);
    if spec::fields(&document["paths"]).next().is_none() {
        return Ok(None);
    }
    if let Some(reference) = dangling.into_iter().next() {
        return Err(Error::DanglingReference(reference));
    }

    spec::make_object(&mut document).retain(|key, _| KEPT_V2_FIELDS.contains(&key.as_str()));

    gnostic::encode(&document)?;
    for (name, schema) in spec::fields(&document["definitions"]) {
        check_schema(schema).map_err(|fault| Error::Definition {
            name: name.clone(),
            fault,
        })?;
    }

    Ok(Some(document))
}

pub(super) fn of_v2_as_v3(document: &[u8], prefix: &str) -> Result<Option<Value>, Error> {
    Ok(of_v2(document, prefix)?.map(convert::to_v3))
}

pub(super) fn of_v3(document: &[u8], prefix: &str) -> Result<Option<Value>, Error> {
    let mut document = parse(document)?;
    if !document["openapi"].is_string() {
        return Err(Error::NotV3);
    }

    let is_own = |path: &str| spec::is_under(path, prefix);
    retain_paths(&mut document, V3_SECTIONS, is_own);

    Ok(Some(document))
}

pub(super) fn of_v3_index(index: &[u8], prefix: &str) -> Result<Listing, Error> {
    let index = parse(index)?;
    let Some(url) = index["paths"][prefix]["serverRelativeURL"].as_str() else {
        return Ok(Listing::Absent);
    };

    match url.split_once("?hash=") {
        Some((_, hash)) if is_safe_hash(hash) => Ok(Listing::Hash(hash.into())),
        _ => Ok(Listing::WithoutHash),
    }
}

fn is_safe_hash(hash: &str) -> bool {
    (1..=MAX_HASH_LENGTH).contains(&hash.len())
        && hash.bytes().all(|byte| byte.is_ascii_alphanumeric())
}

fn parse(document: &[u8]) -> Result<Value, Error> {
    serde_json::from_slice(document).map_err(Error::Parse)
}

/// What kubectl's model of the definitions insists on.
fn check_schema(schema: &Value) -> Result<(), SchemaFault> {
    if let Some(reference) = schema["$ref"].as_str()
        && !reference.starts_with("#/definitions/")
    {
        return Err(SchemaFault::Reference);
    }

    match &schema["type"] {
        Value::Null => {}
        Value::String(name) if SIMPLE_TYPES.contains(&name.as_str()) => {}
        Value::String(name) if name == "array" => {
            if !schema["items"].is_object() {
                return Err(SchemaFault::Items);
            }
        }
        _ => return Err(SchemaFault::Type),
    }

    let properties = spec::fields(&schema["properties"]).map(|(_, property)| property);
    for inner in properties.chain([&schema["items"], &schema["additionalProperties"]]) {
        if inner.is_object() {
            check_schema(inner)?;
        }
    }

    Ok(())
}
