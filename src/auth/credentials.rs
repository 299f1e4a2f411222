//! Finds bearer tokens in a request's headers.

use std::borrow::Cow;

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use http::{HeaderMap, header};

use crate::{
    api::header::{asks_to_upgrade, list},
    tls::{self, Digest},
};

pub(crate) const WEBSOCKET_TOKEN_PREFIX: &[u8] = b"base64url.bearer.authorization.k8s.io.";

/// Has no `Debug`, so that it cannot be logged by accident.
pub(crate) struct Token<'a> {
    pub secret: Cow<'a, [u8]>,
    pub digest: Digest,
}

impl<'a> Token<'a> {
    fn new(secret: Cow<'a, [u8]>) -> Self {
        Self { digest: tls::sha256(&secret), secret }
    }
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Malformed;

/// Another scheme, or an empty token, is no credential.
pub(crate) fn bearer(headers: &HeaderMap) -> Option<Token<'_>> {
    let mut words = headers.get(header::AUTHORIZATION)?.as_bytes().trim_ascii().splitn(3, |&byte| byte == b' ');
    let (scheme, token) = (words.next()?, words.next()?);
    (scheme.eq_ignore_ascii_case(b"bearer") && !token.is_empty()).then(|| Token::new(token.into()))
}

/// The token that a browser puts among its WebSocket subprotocols.
pub(crate) fn websocket(headers: &HeaderMap) -> Result<Option<Token<'static>>, Malformed> {
    let is_websocket =
        headers.get(header::UPGRADE).is_some_and(|protocol| protocol.as_bytes().eq_ignore_ascii_case(b"websocket"));
    if !is_websocket || !asks_to_upgrade(headers) {
        return Ok(None);
    }
    let (tokens, others): (Vec<_>, Vec<_>) = list(headers, &header::SEC_WEBSOCKET_PROTOCOL)
        .partition(|protocol| protocol.starts_with(WEBSOCKET_TOKEN_PREFIX));
    match tokens[..] {
        [] => Ok(None),
        [token] if !others.is_empty() => {
            let secret =
                BASE64_URL_SAFE_NO_PAD.decode(&token[WEBSOCKET_TOKEN_PREFIX.len()..]).map_err(|_| Malformed)?;
            str::from_utf8(&secret).map_err(|_| Malformed)?;
            Ok((!secret.is_empty()).then(|| Token::new(secret.into())))
        }
        _ => Err(Malformed),
    }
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
        let headers = HeaderMap::from_iter(pairs.map(|(name, value)| (name, value.parse().unwrap())));
        Ok(websocket(&headers)?.map(|token| token.secret.into()))
    }

    #[test]
    fn bearer_syntax() {
        for (value, token) in [("bEaReR a b", Some("a")), ("Bearer  a", None), ("Bearer", None), ("Basic a", None)] {
            let headers = HeaderMap::from_iter([(header::AUTHORIZATION, value.parse().unwrap())]);
            assert_eq!(bearer(&headers).as_ref().map(|it| &*it.secret), token.map(str::as_bytes), "{value}");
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
        fn any_token_survives_the_subprotocol(token in ".{1,20}") {
            prop_assert_eq!(offered(&format!("v5 ,@{}", BASE64_URL_SAFE_NO_PAD.encode(&token))), Ok(Some(token.into_bytes())));
        }
    }
}
