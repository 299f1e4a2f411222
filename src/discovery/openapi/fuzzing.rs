//! The entry point for fuzzing OpenAPI documents.

use serde_json::json;

use super::{
    convert,
    merge::merge,
    own_part,
    references::retain_paths,
    spec::{V2_SECTIONS, V3_SECTIONS},
};

/// Takes a document through every step that a backend's goes through.
pub(crate) fn fuzz(document: &[u8]) {
    let Ok(Some(own)) = own_part::of_v2(document, "apis/g/v") else {
        return;
    };

    let mut merged = json!({
        "paths": {},
        "definitions": {"a": {"type": "string"}, "a_v2": {"$ref": "#/definitions/a"}},
    });
    if merge(&mut merged, own.clone(), V2_SECTIONS).is_ok() {
        let dangling = retain_paths(&mut merged, V2_SECTIONS, |_| true);
        assert_eq!(dangling, Vec::<String>::new());
    }

    let v3 = convert::to_v3(own);
    let _ = merge(&mut v3.clone(), v3, V3_SECTIONS);
}
