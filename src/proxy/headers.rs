//! Which headers cross the proxy, and which it adds.

use http::{HeaderMap, HeaderName, HeaderValue, StatusCode, header};

use super::Inbound;
use crate::{
    api::{
        header::{self as k8s, list},
        status::Status,
    },
    auth::{authorities::Authorities, credentials::WEBSOCKET_TOKEN_PREFIX, user::User},
    registry::peer::Peer,
};

/// What HTTP/2 charges for a header beside its text.
const HEADER_OVERHEAD: usize = 32;
/// Room for the forwarding headers.
const ADDED_BYTES: usize = 600;

pub(super) struct Outbound<'a> {
    pub authorities: &'a Authorities,
    /// The `X-Remote-*` headers. With none, the caller's own credentials pass instead.
    pub identity: Option<&'a [(HeaderName, HeaderValue)]>,
    /// For a backend. kube-apiserver, in contrast, gets the `Impersonate-*` headers to handle itself.
    pub forwarded_uri: Option<HeaderValue>,
}

pub(super) fn identity_of(user: &User) -> Result<&[(HeaderName, HeaderValue)], Status> {
    let message = "the caller's identity has control characters or outer spaces, which headers cannot carry";
    user.headers.as_deref().ok_or_else(|| Status::new(StatusCode::FORBIDDEN, message))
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

/// The names in `Connection`, sorted.
fn connection_options(headers: &HeaderMap) -> Vec<Vec<u8>> {
    let mut names: Vec<_> = list(headers, &header::CONNECTION).map(<[u8]>::to_ascii_lowercase).collect();
    names.sort_unstable();
    names
}

impl Outbound<'_> {
    /// A server may close a shared connection over a head that is too large, so none is sent.
    pub(crate) fn check_size(&self, inbound: &Inbound, limit: u32) -> Result<(), Status> {
        let all =
            inbound.head.headers.iter().chain(self.identity.into_iter().flatten().map(|(name, value)| (name, value)));
        let size: usize = all.map(|(name, value)| name.as_str().len() + value.len() + HEADER_OVERHEAD).sum();
        let uri = inbound.head.uri.path_and_query().map_or(0, |it| it.as_str().len())
            + self.forwarded_uri.as_ref().map_or(0, HeaderValue::len);
        if size + uri + ADDED_BYTES > limit as usize {
            let message = format!("with the caller's identity, the request's headers exceed {limit} bytes");
            return Err(Status::new(StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE, message));
        }
        Ok(())
    }

    /// portico's own headers go in last, so that nothing of the caller's can remove or shadow them.
    pub(crate) fn build(&self, inbound: &Inbound, upgrade: bool, peer: &Peer) -> HeaderMap {
        let (theirs, identity) = (&inbound.head.headers, self.identity.unwrap_or_default());
        let options = connection_options(theirs);
        let named = |name: &str| options.binary_search_by(|option| option[..].cmp(name.as_bytes())).is_ok();
        let mut headers = HeaderMap::with_capacity(theirs.keys_len() + identity.len().min(8) + 7);
        for (name, value) in theirs {
            let keep = match name.as_str() {
                "authorization" => self.identity.is_none(),
                // Not even `Connection` may make an impersonation go unseen.
                text if text.starts_with(k8s::IMPERSONATE_PREFIX) => self.forwarded_uri.is_none(),
                "host" | "expect" => false,
                "content-length" => !theirs.contains_key(header::TRANSFER_ENCODING),
                "upgrade" => upgrade,
                "sec-websocket-protocol" => self.identity.is_none(),
                "via" => true,
                text => !is_hop_by_hop(text) && !named(text) && !self.authorities.is_identity_header(text),
            };
            if keep {
                // Error-free only because the number of names was checked on arrival.
                let _ = headers.try_append(name.clone(), value.clone());
            }
        }
        let mut add = |name, value| drop(headers.try_append(name, value));
        if upgrade {
            add(header::CONNECTION, HeaderValue::from_static("Upgrade"));
        } else if list(theirs, &header::TE).any(|coding| coding.eq_ignore_ascii_case(b"trailers")) {
            add(header::TE, HeaderValue::from_static("trailers"));
        }
        if self.identity.is_some() {
            let offered =
                list(theirs, &header::SEC_WEBSOCKET_PROTOCOL).filter(|it| !it.starts_with(WEBSOCKET_TOKEN_PREFIX));
            if let Some(protocols) = join(offered) {
                add(header::SEC_WEBSOCKET_PROTOCOL, protocols);
            }
        }
        for (name, value) in identity {
            add(name.clone(), value.clone());
        }
        add(header::VIA, k8s::via());

        let earlier = headers.get_all(k8s::FORWARDED_FOR).iter().map(HeaderValue::as_bytes);
        let chain =
            headers.contains_key(k8s::FORWARDED_FOR).then(|| join(earlier.chain([inbound.client_ip.as_bytes()])));
        let mut set = |name, value| drop(headers.try_insert(name, value));
        set(k8s::FORWARDED_FOR, chain.flatten().unwrap_or_else(|| inbound.client_ip.clone()));
        set(k8s::AUDIT_ID, inbound.audit_id.clone());
        if let Some(uri) = &self.forwarded_uri {
            set(k8s::FORWARDED_PROTO, const { HeaderValue::from_static("https") });
            set(k8s::FORWARDED_HOST, peer.host.clone());
            set(k8s::FORWARDED_URI, uri.clone());
        }
        headers
    }
}

fn join<'a>(items: impl Iterator<Item = &'a [u8]>) -> Option<HeaderValue> {
    let items: Vec<_> = items.collect();
    (!items.is_empty()).then(|| HeaderValue::from_bytes(&items.join(&b", "[..])).ok()).flatten()
}

/// Removes the headers for which `unwanted` holds. Usually there is none, and then this only looks.
pub(super) fn remove(headers: &mut HeaderMap, unwanted: impl Fn(&str) -> bool) {
    let names: Vec<_> = headers.keys().filter(|name| unwanted(name.as_str())).cloned().collect();
    for name in names {
        headers.remove(name);
    }
}

pub(super) fn strip_hop_by_hop(headers: &mut HeaderMap) {
    let (options, chunked) = (connection_options(headers), headers.contains_key(header::TRANSFER_ENCODING));
    let named = |name: &str| options.binary_search_by(|option| option[..].cmp(name.as_bytes())).is_ok();
    remove(headers, |name| is_hop_by_hop(name) || named(name) || (chunked && name == "content-length"));
}
