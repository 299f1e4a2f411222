//! Who a request says is calling. Kubernetes' order is front proxy, certificate, bearer token,
//! WebSocket token, nobody.

use std::{
    cell::{Cell, RefCell, RefMut},
    sync::Arc,
};

use http::{HeaderMap, request::Parts};
use jiff::Timestamp;
use rustls::pki_types::CertificateDer;

use super::{
    authorities::Authorities,
    certificate::Verdict,
    credentials::{self, Malformed, Token},
    front_proxy::{NotText, relayed_user},
    user::User,
};

/// What portico can tell without asking the cluster.
pub(crate) enum Claim<'a> {
    Known(Arc<User>),
    /// One token, or two: the header's and the subprotocol's.
    Tokens(Token<'a>, Option<Token<'a>>),
    Invalid,
    Nothing,
}

/// What authentication remembers about one connection.
pub(crate) struct Session {
    chain: Vec<CertificateDer<'static>>,
    verdict: RefCell<Option<Verdict>>,
    sent_bad_token: Cell<bool>,
}

impl Session {
    pub(crate) fn new(chain: Vec<CertificateDer<'static>>) -> Self {
        Self {
            chain,
            verdict: RefCell::default(),
            sent_bad_token: Cell::new(false),
        }
    }

    pub(crate) fn claim<'a>(&self, head: &'a Parts, authorities: &Authorities) -> Claim<'a> {
        let headers = &head.headers;
        if let Some(user) = self.certificate_user(headers, authorities) {
            return Claim::Known(user);
        }

        let bearer = credentials::bearer(headers);
        let websocket = credentials::websocket(headers, head.version);
        let has_bad_certificate = !self.chain.is_empty();

        let (first, second) = match (bearer, websocket) {
            (Some(bearer), websocket) => (bearer, websocket.unwrap_or(None)),
            (None, Ok(Some(websocket))) => (websocket, None),
            (None, Err(Malformed)) => return Claim::Invalid,
            (None, Ok(None)) if has_bad_certificate => return Claim::Invalid,
            (None, Ok(None)) => return Claim::Nothing,
        };

        match authorities.tokens.get(&first.digest) {
            Some(user) => Claim::Known(user.clone()),
            None => Claim::Tokens(first, second),
        }
    }

    /// Whether a trusted front proxy names the caller.
    pub(crate) fn is_relayed(&self, headers: &HeaderMap, authorities: &Authorities) -> bool {
        let verdict = self.verdict(authorities);
        if !verdict.is_some_and(|verdict| verdict.is_front_proxy) {
            return false;
        }

        let named = relayed_user(headers, &authorities.front_proxy.headers);
        matches!(named, Ok(Some(_)))
    }

    pub(super) fn has_sent_bad_token(&self) -> bool {
        self.sent_bad_token.get()
    }

    /// This connection's further tokens are reviewed apart from everyone else's, and slowly.
    pub(super) fn note_bad_token(&self) {
        self.sent_bad_token.set(true);
    }

    /// The user whom the certificate names, or whom it vouches for as a front proxy's.
    fn certificate_user(
        &self,
        headers: &HeaderMap,
        authorities: &Authorities,
    ) -> Option<Arc<User>> {
        let verdict = self.verdict(authorities)?;

        if verdict.is_front_proxy {
            match relayed_user(headers, &authorities.front_proxy.headers) {
                Ok(Some(user)) => return Some(user),
                Ok(None) => {}
                Err(NotText) => return None,
            }
        }

        // A proxy that names someone must not lend that caller the rights of its own certificate.
        let possible = &authorities.possible_front_proxy.headers.username;
        if verdict.may_be_front_proxy && possible.iter().any(|name| headers.contains_key(name)) {
            return None;
        }

        verdict.user.clone()
    }

    /// `None` if the connection has no certificate.
    fn verdict(&self, authorities: &Authorities) -> Option<RefMut<'_, Verdict>> {
        let (leaf, intermediates) = self.chain.split_first()?;
        let now = Timestamp::now();

        let mut remembered = self.verdict.borrow_mut();
        remembered.take_if(|verdict| verdict.is_stale(authorities, now));

        let judge = || Verdict::new(leaf, intermediates, authorities, now);
        Some(RefMut::map(remembered, |verdict| {
            verdict.get_or_insert_with(judge)
        }))
    }
}
