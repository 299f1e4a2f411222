//! Kubernetes' rules for names, and suggestions for misspelt ones.

const MAX_LABEL_LENGTH: usize = 63;
const MAX_SUBDOMAIN_LENGTH: usize = 253;

/// The Jaro-Winkler similarity, from 0 to 1, above which a word may be a misspelling of another.
const MIN_SIMILARITY: f64 = 0.7;

/// Whether the text is letters and digits, with `punctuation` only between its ends.
fn is_word(text: &str, is_alphanumeric: impl Fn(&u8) -> bool, punctuation: &[u8]) -> bool {
    let bytes = text.as_bytes();
    let is_allowed = |byte| is_alphanumeric(byte) || punctuation.contains(byte);

    bytes.first().is_some_and(&is_alphanumeric)
        && bytes.last().is_some_and(&is_alphanumeric)
        && bytes.iter().all(is_allowed)
}

fn is_dns_word(text: &str) -> bool {
    let is_alphanumeric = |byte: &u8| byte.is_ascii_lowercase() || byte.is_ascii_digit();

    is_word(text, is_alphanumeric, b"-")
}

/// DNS-1123 label.
pub(crate) fn is_label(text: &str) -> bool {
    text.len() <= MAX_LABEL_LENGTH && is_dns_word(text)
}

/// DNS-1035 label.
pub(crate) fn is_letter_label(text: &str) -> bool {
    is_label(text) && text.starts_with(|first: char| first.is_ascii_lowercase())
}

/// DNS-1123 subdomain.
pub(crate) fn is_subdomain(text: &str) -> bool {
    text.len() <= MAX_SUBDOMAIN_LENGTH && text.split('.').all(is_dns_word)
}

pub(crate) fn is_label_value(text: &str) -> bool {
    text.is_empty() || is_label_word(text)
}

/// A label key: a name, after an optional subdomain and a slash.
pub(crate) fn is_qualified_name(text: &str) -> bool {
    match text.split_once('/') {
        Some((prefix, name)) => is_subdomain(prefix) && is_label_word(name),
        None => is_label_word(text),
    }
}

fn is_label_word(text: &str) -> bool {
    text.len() <= MAX_LABEL_LENGTH && is_word(text, u8::is_ascii_alphanumeric, b"-_.")
}

/// The candidate that `word` is most likely a misspelling of.
pub(crate) fn nearest<'a>(
    word: &str,
    candidates: impl IntoIterator<Item = &'a str>,
) -> Option<&'a str> {
    let normalize = |text: &str| text.to_lowercase().replace(['-', '_'], "");
    let word = normalize(word);
    let similarity = |candidate: &str| strsim::jaro_winkler(&word, &normalize(candidate));

    candidates
        .into_iter()
        .filter(|candidate| similarity(candidate) > MIN_SIMILARITY)
        .max_by(|a, b| similarity(a).total_cmp(&similarity(b)))
}

/// `; did you mean "x"?`, or nothing.
pub(crate) fn suggestion<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> String {
    match nearest(word, candidates) {
        Some(name) => format!("; did you mean {name:?}?"),
        None => String::new(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn labels() {
        assert!(is_label("a-1"));
        assert!(is_label("1a"));
        for text in ["a.b", "-a", ""] {
            assert!(!is_label(text), "{text}");
        }

        assert!(is_letter_label("v1"));
        assert!(!is_letter_label("1v"));
    }

    #[test]
    fn subdomains() {
        assert!(is_subdomain("a.b-c"));
        for text in ["a..b", "A.b", "a."] {
            assert!(!is_subdomain(text), "{text}");
        }
    }

    #[test]
    fn qualified_names() {
        assert!(is_qualified_name("a.io/B_c"));
        for text in ["/a", "a/", "a/b/c"] {
            assert!(!is_qualified_name(text), "{text}");
        }
    }
}
