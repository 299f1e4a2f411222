//! Finds bearer tokens in a request's headers.
//!
//! What counts as a token here goes to kube-apiserver unchecked. So it must count as one there
//! too, or the request would arrive as an anonymous one.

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

    if !scheme.eq_ignore_ascii_case(b"bearer") || token.is_empty() {
        return None;
    }
    Some(Token::new(token.into()))
}

/// The token that a browser puts among its WebSocket subprotocols.
pub(crate) fn websocket(
    headers: &HeaderMap,
    version: Version,
) -> Result<Option<Token<'static>>, Malformed> {
    if !is_websocket(headers) {
        return Ok(None);
    }

    let Some(encoded) = offered_token(headers)? else {
        return Ok(None);
    };

    // Any other request is forwarded without `Upgrade`, so its token would count for nothing.
    if version != Version::HTTP_11 || !asks_to_upgrade(headers) {
        return Err(Malformed);
    }

    let secret = BASE64_URL_SAFE_NO_PAD
        .decode(encoded)
        .map_err(|_| Malformed)?;
    str::from_utf8(&secret).map_err(|_| Malformed)?;

    Ok(Some(Token::new(secret.into())))
}

/// There may be only one, and a real subprotocol must come with it for the server to choose.
fn offered_token(headers: &HeaderMap) -> Result<Option<&[u8]>, Malformed> {
    let mut token = None;
    let mut has_real_protocol = false;

    for protocol in list(headers, &header::SEC_WEBSOCKET_PROTOCOL) {
        match encoded_token(protocol) {
            Some(_) if token.is_some() => return Err(Malformed),
            Some(encoded) => token = Some(encoded),
            None => has_real_protocol = true,
        }
    }

    match token {
        None | Some([]) => Ok(None),
        Some(encoded) if has_real_protocol => Ok(Some(encoded)),
        Some(_) => Err(Malformed),
    }
}

/// The token in a subprotocol, if it has one.
pub(crate) fn encoded_token(protocol: &[u8]) -> Option<&[u8]> {
    trim_space(protocol).strip_prefix(WEBSOCKET_TOKEN_PREFIX)
}

/// Kubernetes' test, which finds the word anywhere in `Connection`.
fn is_websocket(headers: &HeaderMap) -> bool {
    let Some(protocol) = headers.get(header::UPGRADE) else {
        return false;
    };

    protocol.as_bytes().eq_ignore_ascii_case(b"websocket")
        && list(headers, &header::CONNECTION).any(mentions_upgrade)
}

fn mentions_upgrade(value: &[u8]) -> bool {
    const WORD: &[u8] = b"upgrade";

    let mut windows = value.windows(WORD.len());
    windows.any(|window| window.eq_ignore_ascii_case(WORD))
}

/// Go's `strings.TrimSpace`, which knows Unicode's spaces and stops at bytes that are not UTF-8.
fn trim_space(value: &[u8]) -> &[u8] {
    // Nearly every value ends here, without a pass over the whole token.
    let is_visible = |end: Option<&u8>| end.is_some_and(u8::is_ascii_graphic);
    if is_visible(value.first()) && is_visible(value.last()) {
        return value;
    }

    trim_end(trim_start(value))
}

fn trim_start(value: &[u8]) -> &[u8] {
    let Some(first) = value.utf8_chunks().next() else {
        return value;
    };

    let text = first.valid();
    let spaces = text.len() - text.trim_start().len();
    &value[spaces..]
}

fn trim_end(value: &[u8]) -> &[u8] {
    let text = match value.utf8_chunks().last() {
        Some(last) if last.invalid().is_empty() => last.valid(),
        _ => return value,
    };

    let spaces = text.len() - text.trim_end().len();
    &value[..value.len() - spaces]
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn bearer_secret(authorization: &[u8]) -> Option<Vec<u8>> {
        let mut headers = HeaderMap::new();
        headers.insert(header::AUTHORIZATION, authorization.try_into().unwrap());

        bearer(&headers).map(|token| token.secret.into())
    }

    /// In `protocols`, `@` stands for the prefix of a token.
    fn websocket_secret(protocols: &str) -> Result<Option<Vec<u8>>, Malformed> {
        let prefix = str::from_utf8(WEBSOCKET_TOKEN_PREFIX).unwrap();
        let protocols = protocols.replace('@', prefix);

        let mut headers = HeaderMap::new();
        headers.insert(header::UPGRADE, "WebSocket".parse().unwrap());
        headers.insert(header::CONNECTION, "keep-alive, Upgrade".parse().unwrap());
        headers.insert(header::SEC_WEBSOCKET_PROTOCOL, protocols.parse().unwrap());

        let token = websocket(&headers, Version::HTTP_11)?;
        Ok(token.map(|token| token.secret.into()))
    }

    #[test]
    fn bearer_syntax() {
        assert_eq!(bearer_secret(b"bEaReR a b").unwrap(), b"a");

        for value in ["Bearer  a", "Bearer", "Basic a"] {
            assert_eq!(bearer_secret(value.as_bytes()), None, "{value}");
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
            assert_eq!(bearer_secret(value).as_deref(), token, "{value:?}");
        }
    }

    #[test]
    fn malformed_subprotocols() {
        for protocols in ["@YQ", "@YQ, @Yg, v5", "@YQ==, v5", "@_w, v5"] {
            assert_eq!(websocket_secret(protocols), Err(Malformed), "{protocols}");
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
            let protocols = format!("v5 ,@{}", BASE64_URL_SAFE_NO_PAD.encode(&token));

            prop_assert_eq!(websocket_secret(&protocols), Ok(Some(token.into_bytes())));
        }
    }
}
