//! A request's path and query as a Go server decodes them.

use std::borrow::Cow;

use http::uri::PathAndQuery;
use percent_encoding::percent_decode_str;

/// Newer Go versions ignore the whole of a longer query, selectors included.
const MAX_PARAMETERS: usize = 10_000;

/// The parameters that decide what a request is authorized as.
const AUTHORIZED: [&str; 5] = [
    "watch",
    "fieldSelector",
    "labelSelector",
    "limit",
    "timeoutSeconds",
];

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Error {
    #[error("the request path must start with a slash")]
    NotAbsolute,
    #[error("the request path has an invalid percent escape")]
    Escape,
    #[error("the request path may not have \".\" or \"..\" segments")]
    DotSegment,
    #[error("the query has more than {MAX_PARAMETERS} parameters")]
    TooManyParameters,
}

#[derive(Debug)]
pub(crate) struct Target {
    raw: PathAndQuery,
    /// The path, if decoding changes it.
    decoded: Option<String>,
}

impl Target {
    pub(crate) fn parse(uri: &http::Uri) -> Result<Self, Error> {
        let (raw, query) = (uri.path(), uri.query().unwrap_or_default());
        if !raw.starts_with('/') {
            return Err(Error::NotAbsolute);
        }
        let path = decode(raw).ok_or(Error::Escape)?;
        if path.contains("/.") && path.split('/').any(|segment| matches!(segment, "." | "..")) {
            return Err(Error::DotSegment);
        }
        if query.len() >= MAX_PARAMETERS && query.split('&').count() > MAX_PARAMETERS {
            return Err(Error::TooManyParameters);
        }
        let decoded = (path != raw).then(|| path.into_owned());
        let raw = uri
            .path_and_query()
            .cloned()
            .unwrap_or_else(|| PathAndQuery::from_static("/"));
        Ok(Self { raw, decoded })
    }

    pub(crate) fn path(&self) -> &str {
        self.decoded.as_deref().unwrap_or(self.raw.path())
    }

    /// The path and query as the caller sent them.
    pub(crate) fn raw(&self) -> &PathAndQuery {
        &self.raw
    }

    fn query(&self) -> &str {
        self.raw.query().unwrap_or_default()
    }

    /// The first value of a query parameter.
    pub(crate) fn parameter(&self, name: &str) -> Option<Cow<'_, str>> {
        if self.query().is_empty() {
            return None;
        }
        self.parameters(name).next()
    }

    pub(crate) fn parameters(&self, name: &str) -> impl Iterator<Item = Cow<'_, str>> {
        self.query()
            .split('&')
            .filter_map(decode_pair)
            .filter(move |(key, _)| key == name)
            .map(|(_, value)| value)
    }

    /// The query to forward, if it cannot be the caller's own. Go skips a pair that has a semicolon or
    /// a bad escape, but other servers read it, so such a pair is dropped if it could change what the
    /// request means. Every other byte stays.
    pub(crate) fn safe_query(&self) -> Option<String> {
        let ambiguous = |pair: &str| {
            decode_pair(pair).is_none() && {
                let loose = percent_decode_str(pair).decode_utf8_lossy();
                loose
                    .split(';')
                    .any(|part| AUTHORIZED.contains(&part.split('=').next().unwrap_or(part)))
            }
        };
        let pairs = || self.query().split('&');
        (self.query().contains([';', '%']) && pairs().any(ambiguous)).then(|| {
            pairs()
                .filter(|pair| !ambiguous(pair))
                .collect::<Vec<_>>()
                .join("&")
        })
    }
}

pub(crate) fn has_valid_escapes(text: &str) -> bool {
    let starts_with_hex = |rest: &str| {
        rest.as_bytes()
            .get(..2)
            .is_some_and(|two| two.iter().all(u8::is_ascii_hexdigit))
    };
    text.split('%').skip(1).all(starts_with_hex)
}

/// Each byte that is not UTF-8 becomes U+FFFD, as it does in a review that a Go server sends.
fn decode(text: &str) -> Option<Cow<'_, str>> {
    if !text.contains('%') {
        return Some(text.into());
    }
    has_valid_escapes(text).then(|| {
        let bytes: Vec<u8> = percent_decode_str(text).collect();
        let mut decoded = String::with_capacity(bytes.len());
        for chunk in bytes.utf8_chunks() {
            decoded.push_str(chunk.valid());
            decoded.extend(chunk.invalid().iter().map(|_| char::REPLACEMENT_CHARACTER));
        }
        decoded.into()
    })
}

fn decode_pair(pair: &str) -> Option<(Cow<'_, str>, Cow<'_, str>)> {
    fn component(text: &str) -> Option<Cow<'_, str>> {
        if text.contains('+') {
            decode(&text.replace('+', " ")).map(|decoded| decoded.into_owned().into())
        } else {
            decode(text)
        }
    }
    if pair.contains(';') {
        return None;
    }
    let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
    Some((component(key)?, component(value)?))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn with<T>(uri: &str, look: impl FnOnce(Result<Target, Error>) -> T) -> T {
        look(Target::parse(&uri.parse().unwrap()))
    }

    fn error(uri: &str) -> Option<Error> {
        Target::parse(&uri.parse().unwrap()).err()
    }

    #[test]
    fn paths() {
        assert_eq!(
            with("/a%2Fb/%c3%a9+%ff", |t| t.unwrap().path().to_owned()),
            "/a/b/é+\u{fffd}"
        );
        for uri in ["/a/../b", "/a/%2e", "/a%2f..%2fb", "/."] {
            assert_eq!(error(uri), Some(Error::DotSegment), "{uri}");
        }
        assert_eq!(error("/a%2"), Some(Error::Escape));
        assert_eq!(error("*"), Some(Error::NotAbsolute));
        assert_eq!(
            error(&format!("/?{}", "a&".repeat(10_000))),
            Some(Error::TooManyParameters)
        );
    }

    #[test]
    fn only_ambiguous_pairs_are_dropped() {
        assert_eq!(with("/?a=1;b=%zz&c", |t| t.unwrap().safe_query()), None);
        assert_eq!(
            with("/?a=1;w%61tch=1&b=2&watch=%zz", |t| t.unwrap().safe_query()).unwrap(),
            "b=2"
        );
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        /// A lenient server, which splits at semicolons and keeps bad escapes, must find the same `watch`.
        #[test]
        fn a_lenient_server_reads_what_was_authorized(query in "(watch|w%61tch|x|=|=|&|;|%zz|%3b|1|0){0,10}") {
            with(&format!("/?{query}"), |target| {
                let target = target.unwrap();
                let forwarded = target.safe_query().unwrap_or_else(|| query.clone());
                let loose = |text| percent_decode_str(text).decode_utf8_lossy();
                let pairs = forwarded.split(['&', ';']).map(|pair| pair.split_once('=').unwrap_or((pair, "")));
                let seen = pairs.filter(|(key, _)| loose(key) == "watch").map(|(_, value)| loose(value)).next();
                assert_eq!(seen, target.parameter("watch"));
            });
        }
    }
}
