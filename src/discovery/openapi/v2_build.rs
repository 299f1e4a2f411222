//! Builds the merged OpenAPI v2 document, in each encoding that is served. No I/O.

use std::io::Write;

use bytes::Bytes;
use flate2::{Compression, write::GzEncoder};
use serde_json::Value;

use super::{
    gnostic,
    merge::{self, Clash},
    references,
    spec::{self, V2_SECTIONS},
};
use crate::{
    api::{api_service::Name, text},
    discovery::tagged::Tagged,
};

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error(transparent)]
    Parse(#[from] serde_json::Error),
    #[error(transparent)]
    Merge(#[from] Clash),
    #[error(transparent)]
    Encode(#[from] gnostic::Error),
}

/// What one APIService has to add.
#[derive(PartialEq)]
pub(super) struct Part {
    pub name: Name,
    /// kube-apiserver cannot know this route, so whatever it says of it is wrong.
    pub replaces_base: bool,
    pub documents: Vec<Bytes>,
}

pub(super) struct Merged {
    pub json: Encodings,
    pub protobuf: Encodings,
}

/// Both have the same ETag.
pub(super) struct Encodings {
    pub plain: Tagged,
    pub gzip: Tagged,
}

/// `None` if kube-apiserver's document, `base`, is to be served as it is.
pub(super) fn build(base: Option<&[u8]>, parts: &[Part]) -> Option<Merged> {
    match try_build(base, parts) {
        Ok(merged) => merged,
        Err(error) => {
            tracing::warn!(
                cause = %text::printable(&error.to_string()),
                "kube-apiserver's OpenAPI v2 cannot be merged, so it is served as it is"
            );
            None
        }
    }
}

fn try_build(base: Option<&[u8]>, parts: &[Part]) -> Result<Option<Merged>, Error> {
    let mut merged = match base {
        Some(base) => serde_json::from_slice(base)?,
        None => spec::empty_v2(),
    };

    let parts: Vec<_> = parts.iter().filter(|part| part.changes(&merged)).collect();
    if parts.is_empty() && base.is_some() {
        return Ok(None);
    }

    let prefixes: Vec<_> = parts.iter().map(|part| part.name.path()).collect();
    let is_kept = |path: &str| !prefixes.iter().any(|prefix| spec::is_under(path, prefix));
    references::retain_paths(&mut merged, V2_SECTIONS, is_kept);

    for part in parts {
        for document in &part.documents {
            if let Err(cause) = add(&mut merged, document) {
                tracing::warn!(apiservice = %part.name, %cause, "an OpenAPI document is left out");
            }
        }
    }

    Ok(Some(Merged {
        protobuf: Encodings::new(gnostic::encode(&merged)?),
        json: Encodings::new(merged.to_string().into_bytes()),
    }))
}

fn add(merged: &mut Value, document: &[u8]) -> Result<(), Error> {
    let addition = serde_json::from_slice(document)?;
    Ok(merge::merge(merged, addition, V2_SECTIONS)?)
}

impl Part {
    fn changes(&self, base: &Value) -> bool {
        let prefix = self.name.path();
        let mut paths = spec::fields(&base["paths"]);

        if paths.any(|(path, _)| spec::is_under(path, &prefix)) {
            self.replaces_base
        } else {
            !self.documents.is_empty()
        }
    }
}

impl Encodings {
    fn new(document: Vec<u8>) -> Self {
        // Writing to memory cannot fail.
        let compressed = gzip(&document).unwrap_or_default();

        let plain = Tagged::new(document.into());
        let gzip = Tagged {
            body: compressed.into(),
            hash: plain.hash.clone(),
        };
        Self { plain, gzip }
    }
}

fn gzip(document: &[u8]) -> std::io::Result<Vec<u8>> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(document)?;
    encoder.finish()
}
