//! Kubernetes' rules for names.

pub(crate) const LABEL_RULE: &str =
    "must be a DNS label: at most 63 of a-z, 0-9 and '-', with a letter or digit at each end";
pub(crate) const LETTER_LABEL_RULE: &str =
    "must be a DNS label that starts with a letter: at most 63 of a-z, 0-9 and '-'";
pub(crate) const SUBDOMAIN_RULE: &str = "must be a DNS subdomain: at most 253 of a-z, 0-9, '-' and '.', with a letter or digit at each end of each part";

fn is_word(text: &str, edge: impl Fn(&u8) -> bool, inner: &[u8]) -> bool {
    let bytes = text.as_bytes();
    bytes.first().is_some_and(&edge)
        && bytes.last().is_some_and(&edge)
        && bytes.iter().all(|byte| edge(byte) || inner.contains(byte))
}

fn is_dns_word(text: &str) -> bool {
    is_word(
        text,
        |byte| byte.is_ascii_lowercase() || byte.is_ascii_digit(),
        b"-",
    )
}

/// DNS-1123 label.
pub(crate) fn is_label(text: &str) -> bool {
    text.len() <= 63 && is_dns_word(text)
}

/// DNS-1035 label.
pub(crate) fn is_letter_label(text: &str) -> bool {
    is_label(text) && text.starts_with(|first: char| first.is_ascii_lowercase())
}

/// DNS-1123 subdomain.
pub(crate) fn is_subdomain(text: &str) -> bool {
    text.len() <= 253 && text.split('.').all(is_dns_word)
}

pub(crate) fn is_label_value(text: &str) -> bool {
    text.is_empty() || (text.len() <= 63 && is_word(text, u8::is_ascii_alphanumeric, b"-_."))
}

/// A label key: a name, after an optional subdomain and a slash.
pub(crate) fn is_qualified_name(text: &str) -> bool {
    let (prefix, name) = text
        .split_once('/')
        .map_or((None, text), |(prefix, name)| (Some(prefix), name));
    prefix.is_none_or(is_subdomain) && !name.is_empty() && is_label_value(name)
}

/// The candidate that `word` is most likely a misspelling of.
pub(crate) fn nearest<'a>(
    word: &str,
    candidates: impl IntoIterator<Item = &'a str>,
) -> Option<&'a str> {
    let plain = |text: &str| text.to_lowercase().replace(['-', '_'], "");
    let word = plain(word);
    let scored = candidates
        .into_iter()
        .map(|name| (strsim::jaro_winkler(&word, &plain(name)), name));
    scored
        .filter(|(score, _)| *score > 0.7)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, name)| name)
}

/// `; did you mean "x"?`, or nothing.
pub(crate) fn suggestion<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> String {
    nearest(word, candidates)
        .map(|name| format!("; did you mean {name:?}?"))
        .unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rules() {
        assert!(
            is_label("a-1")
                && is_label("1a")
                && !is_label("a.b")
                && !is_label("-a")
                && !is_label("")
        );
        assert!(is_letter_label("v1") && !is_letter_label("1v"));
        assert!(
            is_subdomain("a.b-c")
                && !is_subdomain("a..b")
                && !is_subdomain("A.b")
                && !is_subdomain("a.")
        );
        assert!(
            is_qualified_name("a.io/B_c")
                && !is_qualified_name("/a")
                && !is_qualified_name("a/b/c")
        );
    }
}
