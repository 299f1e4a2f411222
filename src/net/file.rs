//! Reading files without trusting their size, kind or encoding.

use std::{
    fs::{self, File},
    io::{self, Read},
    path::Path,
};

/// Far above any certificate bundle, token file or kubeconfig.
const MAX_SETTINGS_SIZE: u64 = 16 << 20;

pub(crate) fn read_limited(reader: impl Read, limit: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    reader
        .take(limit.saturating_add(1))
        .read_to_end(&mut bytes)?;
    if bytes.len() as u64 > limit {
        return Err(io::Error::new(
            io::ErrorKind::FileTooLarge,
            format!("larger than the limit of {limit} bytes"),
        ));
    }
    Ok(bytes)
}

/// Refuses pipes and devices, which could block for ever and cannot be read twice.
pub(crate) fn read_regular(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    if !fs::metadata(path)?.is_file() {
        return Err(io::Error::other("not a regular file"));
    }
    read_limited(File::open(path)?, limit)
}

/// Decodes UTF-8, or UTF-16 after a byte order mark.
pub(crate) fn decode(bytes: &[u8]) -> io::Result<String> {
    let (text, encoding, malformed) = encoding_rs::UTF_8.decode(bytes);
    if let Some(at) = text.find(|c| c == '\0' || (malformed && c == char::REPLACEMENT_CHARACTER)) {
        let line = text[..at].matches('\n').count() + 1;
        let message = format!(
            "line {line} is not {} text; save the file as UTF-8",
            encoding.name()
        );
        return Err(io::Error::new(io::ErrorKind::InvalidData, message));
    }
    Ok(text.into_owned())
}

/// Reads a certificate or key file.
pub(crate) fn read(path: &Path) -> io::Result<Vec<u8>> {
    read_regular(path, MAX_SETTINGS_SIZE)
}

/// Reads a token or configuration file.
pub(crate) fn read_text(path: &Path) -> io::Result<String> {
    decode(&read(path)?)
}
