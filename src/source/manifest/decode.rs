//! Decodes a document into its type, and reports every field that does not fit.

use serde::de::DeserializeOwned;
use serde_ignored::Path;
use serde_json::Value;
use serde_path_to_error::Segment;

use crate::api::field::Findings;

/// Each field of the wrong type costs another pass over the document.
const MAX_ATTEMPTS: usize = 32;

const BUNDLE_RULE: &str = "must be the base64 of a PEM file, as `base64 ca.crt` prints it";

type Error = serde_path_to_error::Error<serde_json::Error>;

/// A field of the wrong type is reported and taken out, so that the next fault can be found.
pub(super) fn decode<T: DeserializeOwned>(
    mut document: Value,
    findings: &mut Findings,
) -> Option<T> {
    for _ in 0..MAX_ATTEMPTS {
        let error = match attempt(&document, findings) {
            Ok(object) => return Some(object),
            Err(error) => error,
        };

        let field = error.path().to_string();
        if field.ends_with("caBundle") {
            findings.error(field, BUNDLE_RULE);
        } else {
            findings.error(field, error.inner());
        }

        let path: Vec<_> = error.path().iter().collect();
        remove(&mut document, &path)?;
    }

    None
}

/// On success, warns of each unknown field.
fn attempt<T: DeserializeOwned>(document: &Value, findings: &mut Findings) -> Result<T, Error> {
    let mut unknown = Vec::new();
    let mut note_unknown = |path: Path<'_>| unknown.push(field_name(&path));
    let deserializer = serde_ignored::Deserializer::new(document, &mut note_unknown);
    let object = serde_path_to_error::deserialize(deserializer)?;

    // A saved object has whatever status its cluster's version gave it.
    for field in unknown.iter().filter(|field| !field.starts_with("status")) {
        findings.warn(field, "unknown field, ignored");
    }

    Ok(object)
}

/// Takes a field out. `None` if the path ends at anything else, such as an item of a list.
fn remove(value: &mut Value, path: &[&Segment]) -> Option<Value> {
    match path {
        [Segment::Map { key }] => value.as_object_mut()?.remove(key),
        [Segment::Map { key }, rest @ ..] => remove(value.get_mut(key)?, rest),
        [Segment::Seq { index }, rest @ ..] => remove(value.get_mut(index)?, rest),
        _ => None,
    }
}

/// As Kubernetes writes it, such as `spec.ports[0].name`.
fn field_name(path: &Path<'_>) -> String {
    match path {
        Path::Root => String::new(),
        Path::Seq { parent, index } => format!("{}[{index}]", field_name(parent)),
        Path::Map { parent, key } => {
            let name = format!("{}.{key}", field_name(parent));
            name.trim_start_matches('.').to_owned()
        }
        Path::Some { parent }
        | Path::NewtypeStruct { parent }
        | Path::NewtypeVariant { parent } => field_name(parent),
    }
}
