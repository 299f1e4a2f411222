//! Which headers cross the proxy, and which it adds.

use http::{HeaderMap, HeaderName, HeaderValue, StatusCode, header};

use super::Inbound;
use crate::{
    api::{
        header as k8s,
        header::{items, list},
        status::Status,
    },
    auth::{authorities::Authorities, credentials, user::User},
    balance::peer::Peer,
};

/// What HTTP/2 charges for a header beside its text.
const HEADER_OVERHEAD: usize = 32;
/// Room for the forwarding headers.
const ADDED_BYTES: usize = 600;

pub(super) struct Outbound<'a> {
    pub authorities: &'a Authorities,
    /// The `X-Remote-*` headers. With none, the caller's own credentials pass instead.
    pub identity: Option<&'a [(HeaderName, HeaderValue)]>,
    pub recipient: Recipient,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Recipient {
    /// Is told how the request arrived, in `X-Forwarded-*`.
    Backend,
    /// Gets the `Impersonate-*` headers to handle itself.
    Apiserver,
}

pub(super) fn identity_of(user: &User) -> Result<&[(HeaderName, HeaderValue)], Status> {
    let message =
        "the caller's identity has control characters or outer spaces, which headers cannot carry";
    user.headers
        .as_deref()
        .ok_or_else(|| Status::new(StatusCode::FORBIDDEN, message))
}

fn is_hop_by_hop(name: &str) -> bool {
    matches!(
        name,
        "connection"
            | "proxy-connection"
            | "keep-alive"
            | "proxy-authenticate"
            | "proxy-authorization"
            | "te"
            | "trailer"
            | "transfer-encoding"
            | "upgrade"
    )
}

/// The headers that `Connection` names, sorted.
struct Named(Vec<Vec<u8>>);

impl Named {
    fn in_connection(headers: &HeaderMap) -> Self {
        let mut names: Vec<_> = list(headers, &header::CONNECTION)
            .map(<[u8]>::to_ascii_lowercase)
            .collect();
        names.sort_unstable();
        Self(names)
    }

    fn has(&self, name: &str) -> bool {
        self.0
            .binary_search_by(|named| named[..].cmp(name.as_bytes()))
            .is_ok()
    }
}

impl Outbound<'_> {
    /// A server may close a shared connection over a head that is too large, so none is sent.
    pub(crate) fn check_size(&self, inbound: &Inbound, limit: u32) -> Result<(), Status> {
        let all = inbound.head.headers.iter().chain(
            self.identity
                .into_iter()
                .flatten()
                .map(|(name, value)| (name, value)),
        );
        let size: usize = all
            .map(|(name, value)| name.as_str().len() + value.len() + HEADER_OVERHEAD)
            .sum();
        let target = inbound
            .head
            .uri
            .path_and_query()
            .map_or(0, |it| it.as_str().len());
        let forwarded_uri = if self.recipient == Recipient::Backend {
            inbound.head.uri.path().len()
        } else {
            0
        };
        if size + target + forwarded_uri + ADDED_BYTES > limit as usize {
            let message =
                format!("with the caller's identity, the request's headers exceed {limit} bytes");
            return Err(Status::new(
                StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE,
                message,
            ));
        }
        Ok(())
    }

    /// portico's own headers go in last, so that nothing of the caller's can remove or shadow them.
    pub(crate) fn build(&self, inbound: &Inbound, peer: &Peer) -> HeaderMap {
        let (theirs, identity) = (&inbound.head.headers, self.identity.unwrap_or_default());
        let (named, to_backend) = (
            Named::in_connection(theirs),
            self.recipient == Recipient::Backend,
        );
        let mut headers = HeaderMap::with_capacity(theirs.keys_len() + identity.len().min(4) + 6);
        // It cannot overflow, because the number of names was checked on arrival.
        let mut add = |name, value| drop(headers.try_append(name, value));
        let mut hops = Vec::new();
        for (name, value) in theirs {
            let value = match name.as_str() {
                "authorization" => self.identity.is_none().then(|| value.clone()),
                // Not even `Connection` may make an impersonation go unseen.
                text if text.starts_with(k8s::IMPERSONATE_PREFIX) => {
                    (!to_backend).then(|| value.clone())
                }
                "host" | "expect" | "audit-id" => None,
                "x-forwarded-host" | "x-forwarded-proto" | "x-forwarded-uri" if to_backend => None,
                "x-forwarded-for" => {
                    hops.push(value.as_bytes());
                    None
                }
                "content-length" => {
                    (!theirs.contains_key(header::TRANSFER_ENCODING)).then(|| value.clone())
                }
                "upgrade" => inbound.is_upgrade.then(|| value.clone()),
                "te" => items(value)
                    .any(|coding| coding.eq_ignore_ascii_case(b"trailers"))
                    .then(|| HeaderValue::from_static("trailers")),
                "sec-websocket-protocol" if self.identity.is_some() => join(
                    &items(value)
                        .filter(|offer| credentials::encoded_token(offer).is_none())
                        .collect::<Vec<_>>(),
                ),
                "sec-websocket-protocol" | "via" => Some(value.clone()),
                text => (!is_hop_by_hop(text)
                    && !named.has(text)
                    && !self.authorities.is_identity_header(text))
                .then(|| value.clone()),
            };
            if let Some(value) = value {
                add(name.clone(), value);
            }
        }
        if inbound.is_upgrade {
            add(header::CONNECTION, HeaderValue::from_static("Upgrade"));
        }
        for (name, value) in identity {
            add(name.clone(), value.clone());
        }
        if !hops.is_empty() {
            hops.push(inbound.client_ip.as_bytes());
        }
        add(
            k8s::FORWARDED_FOR,
            join(&hops).unwrap_or_else(|| inbound.client_ip.clone()),
        );
        add(header::VIA, k8s::via());
        add(k8s::AUDIT_ID, inbound.audit_id.clone());
        if to_backend {
            add(
                k8s::FORWARDED_PROTO,
                const { HeaderValue::from_static("https") },
            );
            add(k8s::FORWARDED_HOST, peer.host.clone());
            // Every byte that a URI allows, a header allows too.
            if let Ok(path) = HeaderValue::from_bytes(inbound.head.uri.path().as_bytes()) {
                add(k8s::FORWARDED_URI, path);
            }
        }
        headers
    }

    pub(crate) fn scrub_response(&self, headers: &mut HeaderMap) {
        let never_passes = |name: &str| {
            is_hop_by_hop(name)
                || (self.recipient == Recipient::Backend
                    && name.starts_with("access-control-allow-"))
        };
        if !headers.keys().any(|name| never_passes(name.as_str())) {
            return;
        }
        let named = Named::in_connection(headers);
        let unwanted = |name: &&HeaderName| match name.as_str() {
            "content-length" => headers.contains_key(header::TRANSFER_ENCODING),
            text => never_passes(text) || named.has(text),
        };
        for name in headers.keys().filter(unwanted).cloned().collect::<Vec<_>>() {
            headers.remove(name);
        }
    }
}

fn join(items: &[&[u8]]) -> Option<HeaderValue> {
    (!items.is_empty())
        .then(|| HeaderValue::from_bytes(&items.join(&b", "[..])).ok())
        .flatten()
}
