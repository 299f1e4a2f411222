//! Finds bearer tokens in a request's headers.
//!
//! What counts as a token here goes to kube-apiserver unchecked. So it must count as one there too,
//! or the request would arrive as an anonymous one.

use std::borrow::Cow;

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use http::{HeaderMap, Version, header};

use crate::{
    api::header::{asks_to_upgrade, list},
    tls::{self, Digest},
};

const WEBSOCKET_TOKEN_PREFIX: &[u8] = b"base64url.bearer.authorization.k8s.io.";

/// Has no `Debug`, so that it cannot be logged by accident.
pub(crate) struct Token<'a> {
    pub secret: Cow<'a, [u8]>,
    pub digest: Digest,
}

impl<'a> Token<'a> {
    fn new(secret: Cow<'a, [u8]>) -> Self {
        Self {
            digest: tls::sha256(&secret),
            secret,
        }
    }
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Malformed;

/// Another scheme, or an empty token, is no credential.
pub(crate) fn bearer(headers: &HeaderMap) -> Option<Token<'_>> {
    let value = trim_space(headers.get(header::AUTHORIZATION)?.as_bytes());

    let mut words = value.split(|&byte| byte == b' ');
    let scheme = words.next()?;
    let token = words.next()?;

    (scheme.eq_ignore_ascii_case(b"bearer") && !token.is_empty()).then(|| Token::new(token.into()))
}

/// The token that a browser puts among its WebSocket subprotocols.
pub(crate) fn websocket(
    headers: &HeaderMap,
    version: Version,
) -> Result<Option<Token<'static>>, Malformed> {
    if !is_websocket(headers) {
        return Ok(None);
    }

    let protocols = list(headers, &header::SEC_WEBSOCKET_PROTOCOL);
    let (tokens, others): (Vec<_>, Vec<_>) =
        protocols.map(encoded_token).partition(Option::is_some);
    let encoded = match tokens[..] {
        [] | [Some([])] => return Ok(None),
        [Some(encoded)] if !others.is_empty() => encoded,
        _ => return Err(Malformed),
    };

    // Any other request is forwarded without `Upgrade`, and then the token would count for nothing.
    if version != Version::HTTP_11 || !asks_to_upgrade(headers) {
        return Err(Malformed);
    }

    let secret = BASE64_URL_SAFE_NO_PAD
        .decode(encoded)
        .map_err(|_| Malformed)?;
    str::from_utf8(&secret).map_err(|_| Malformed)?;

    Ok(Some(Token::new(secret.into())))
}

/// The token in a subprotocol, if it has one.
pub(crate) fn encoded_token(protocol: &[u8]) -> Option<&[u8]> {
    trim_space(protocol).strip_prefix(WEBSOCKET_TOKEN_PREFIX)
}

/// Kubernetes' test, which finds the word anywhere in `Connection`.
fn is_websocket(headers: &HeaderMap) -> bool {
    let has_upgrade = |value: &[u8]| {
        value
            .windows(7)
            .any(|word| word.eq_ignore_ascii_case(b"upgrade"))
    };
    let protocol = headers.get(header::UPGRADE);

    protocol.is_some_and(|protocol| protocol.as_bytes().eq_ignore_ascii_case(b"websocket"))
        && list(headers, &header::CONNECTION).any(has_upgrade)
}

/// Go's `strings.TrimSpace`, which knows all of Unicode's spaces and stops at bytes that are not UTF-8.
fn trim_space(value: &[u8]) -> &[u8] {
    // Nearly every value ends here, without a pass over the whole token.
    let is_visible = |end: Option<&u8>| end.is_some_and(u8::is_ascii_graphic);
    if is_visible(value.first()) && is_visible(value.last()) {
        return value;
    }

    let start = value.utf8_chunks().next().map_or("", |chunk| chunk.valid());
    let value = &value[start.len() - start.trim_start().len()..];

    let last = value
        .utf8_chunks()
        .last()
        .filter(|chunk| chunk.invalid().is_empty());
    let end = last.map_or("", |chunk| chunk.valid());

    &value[..value.len() - (end.len() - end.trim_end().len())]
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn offered(protocols: &str) -> Result<Option<Vec<u8>>, Malformed> {
        let protocols = protocols.replace('@', str::from_utf8(WEBSOCKET_TOKEN_PREFIX).unwrap());
        let pairs = [
            (header::UPGRADE, "WebSocket"),
            (header::CONNECTION, "keep-alive, Upgrade"),
            (header::SEC_WEBSOCKET_PROTOCOL, &protocols),
        ];
        let headers =
            HeaderMap::from_iter(pairs.map(|(name, value)| (name, value.parse().unwrap())));
        Ok(websocket(&headers, Version::HTTP_11)?.map(|token| token.secret.into()))
    }

    #[test]
    fn bearer_syntax() {
        for (value, token) in [
            ("bEaReR a b", Some("a")),
            ("Bearer  a", None),
            ("Bearer", None),
            ("Basic a", None),
        ] {
            let headers = HeaderMap::from_iter([(header::AUTHORIZATION, value.parse().unwrap())]);
            assert_eq!(
                bearer(&headers).as_ref().map(|it| &*it.secret),
                token.map(str::as_bytes),
                "{value}"
            );
        }
    }

    #[test]
    fn unicode_spaces_are_trimmed_as_in_go() {
        for (value, token) in [
            ("Bearer \u{a0}".as_bytes(), None),
            ("Bearer \u{85}\t\u{3000}".as_bytes(), None),
            ("\u{2003}Bearer a\u{a0}".as_bytes(), Some("a".as_bytes())),
            ("Bearer \u{a0}a".as_bytes(), Some("\u{a0}a".as_bytes())),
            (b"Bearer \xa0", Some(b"\xa0")),
            (b"Bearer \xff\xc2\xa0", Some(b"\xff")),
        ] {
            let headers =
                HeaderMap::from_iter([(header::AUTHORIZATION, value.try_into().unwrap())]);
            assert_eq!(
                bearer(&headers).as_ref().map(|it| &*it.secret),
                token,
                "{value:?}"
            );
        }
    }

    #[test]
    fn malformed_subprotocols() {
        for protocols in ["@YQ", "@YQ, @Yg, v5", "@YQ==, v5", "@_w, v5"] {
            assert_eq!(offered(protocols), Err(Malformed), "{protocols}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn text_is_trimmed_as_text(text in "[a \t\u{85}\u{a0}\u{2028}\u{200b}é]{0,6}") {
            prop_assert_eq!(trim_space(text.as_bytes()), text.trim().as_bytes());
        }

        #[test]
        fn any_token_survives_the_subprotocol(token in ".{1,20}") {
            prop_assert_eq!(offered(&format!("v5 ,@{}", BASE64_URL_SAFE_NO_PAD.encode(&token))), Ok(Some(token.into_bytes())));
        }
    }
}
