//! Reading files without trusting their size, kind or encoding.

use std::{
    fs::{self, File},
    io::{self, Read},
    path::Path,
};

/// Far above any certificate bundle, token file or kubeconfig.
const MAX_SETTINGS_SIZE: u64 = 16 << 20;

/// Why a file's content is refused. It travels inside an `io::Error`, beside the system's reasons.
#[derive(Debug, thiserror::Error)]
enum Error {
    #[error("larger than the limit of {0} bytes")]
    TooLarge(u64),
    #[error("not a regular file")]
    NotRegular,
    #[error("line {line} is not {encoding} text; save the file as UTF-8")]
    NotText { line: usize, encoding: &'static str },
}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        let kind = match error {
            Error::TooLarge(_) => io::ErrorKind::FileTooLarge,
            Error::NotRegular => io::ErrorKind::Other,
            Error::NotText { .. } => io::ErrorKind::InvalidData,
        };

        Self::new(kind, error)
    }
}

pub(crate) fn read_limited(reader: impl Read, limit: u64) -> io::Result<Vec<u8>> {
    // One byte more tells a file that is over the limit from one that just fits.
    let mut reader = reader.take(limit.saturating_add(1));
    let mut bytes = Vec::new();
    reader.read_to_end(&mut bytes)?;

    if bytes.len() as u64 > limit {
        return Err(Error::TooLarge(limit).into());
    }
    Ok(bytes)
}

/// Refuses pipes and devices, which could block for ever and cannot be read twice.
pub(crate) fn read_regular(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    if !fs::metadata(path)?.is_file() {
        return Err(Error::NotRegular.into());
    }

    read_limited(File::open(path)?, limit)
}

/// Decodes UTF-8, or UTF-16 after a byte order mark.
pub(crate) fn decode(bytes: &[u8]) -> io::Result<String> {
    let (text, encoding, is_malformed) = encoding_rs::UTF_8.decode(bytes);

    // NUL is valid UTF-8, but no text has it, and a token file would take it for part of a token.
    let is_not_text = |character| match character {
        '\0' => true,
        char::REPLACEMENT_CHARACTER => is_malformed,
        _ => false,
    };
    let Some(position) = text.find(is_not_text) else {
        return Ok(text.into_owned());
    };

    let error = Error::NotText {
        line: text[..position].matches('\n').count() + 1,
        encoding: encoding.name(),
    };
    Err(error.into())
}

/// Reads a certificate or key file.
pub(crate) fn read(path: &Path) -> io::Result<Vec<u8>> {
    read_regular(path, MAX_SETTINGS_SIZE)
}

/// Reads a token or configuration file.
pub(crate) fn read_text(path: &Path) -> io::Result<String> {
    decode(&read(path)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn utf16(text: &str) -> Vec<u8> {
        text.encode_utf16().flat_map(u16::to_le_bytes).collect()
    }

    #[test]
    fn a_byte_order_mark_is_no_part_of_the_text() {
        assert_eq!(decode("\u{feff}é".as_bytes()).unwrap(), "é");
        assert_eq!(decode(&utf16("\u{feff}é")).unwrap(), "é");
    }

    #[test]
    fn a_file_that_is_not_text_is_refused_at_its_line() {
        let message = |bytes: &[u8]| decode(bytes).unwrap_err().to_string();

        assert!(message(b"a\ncaf\xe9").starts_with("line 2 is not UTF-8 text"));
        assert!(message(&utf16("no mark")).starts_with("line 1 is not UTF-8 text"));
    }

    #[test]
    fn a_file_may_be_as_large_as_its_limit() {
        assert!(read_limited(&b"abc"[..], 3).is_ok());

        let error = read_limited(&b"abcd"[..], 3).unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::FileTooLarge);
    }
}
