//! Who is calling, in Kubernetes' order: front proxy, certificate, bearer token, WebSocket token, nobody.

use std::{
    cell::{Cell, RefCell, RefMut},
    sync::Arc,
};

use http::{HeaderMap, HeaderName, request::Parts};
use jiff::{SignedDuration, Timestamp};
use rustls::pki_types::CertificateDer;

use super::{
    Auth,
    authorities::{Authorities, published::IdentityHeaders},
    credentials::{self, Token},
    user::{User, UserInfo},
};
use crate::{
    api::{header, status::Status},
    tls::{
        self,
        chain::{Chain, Usage},
        roots::Roots,
        x509::Subject,
    },
    upstream::Client,
};

const CREDENTIAL_ID: &str = "authentication.kubernetes.io/credential-id";

/// What authentication remembers about one connection.
pub(crate) struct Session {
    chain: Vec<CertificateDer<'static>>,
    verdict: RefCell<Option<Verdict>>,
    /// Its further tokens are reviewed after everyone else's.
    sent_bad_token: Cell<bool>,
}

struct Verdict {
    generation: u64,
    until: Timestamp,
    is_front_proxy: bool,
    /// kube-apiserver may take it for a front proxy, whether or not portico does.
    may_be_front_proxy: bool,
    user: Option<Arc<User>>,
}

/// What portico can tell without asking the cluster.
pub(crate) enum Claim<'a> {
    Known(Arc<User>),
    /// One token, or two: the header's and the subprotocol's.
    Tokens(Token<'a>, Option<Token<'a>>),
    Invalid,
    Nothing,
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
        let websocket = credentials::websocket(headers, head.version);
        let invalid = websocket.is_err() || !self.chain.is_empty();
        let mut tokens = credentials::bearer(headers)
            .into_iter()
            .chain(websocket.ok().flatten());
        match tokens.next() {
            Some(first) => match authorities.tokens.get(&first.digest) {
                Some(user) => Claim::Known(user.clone()),
                None => Claim::Tokens(first, tokens.next()),
            },
            None if invalid => Claim::Invalid,
            None => Claim::Nothing,
        }
    }

    /// Whether a trusted front proxy names the caller.
    pub(crate) fn is_relayed(&self, headers: &HeaderMap, authorities: &Authorities) -> bool {
        let is_front_proxy = self
            .verdict(authorities)
            .is_some_and(|verdict| verdict.is_front_proxy);

        is_front_proxy
            && matches!(
                relayed_user(headers, &authorities.front_proxy.headers),
                Ok(Some(_))
            )
    }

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

        Some(RefMut::map(self.verdict.borrow_mut(), |verdict| {
            verdict.take_if(|verdict| {
                verdict.generation != authorities.generation || now > verdict.until
            });
            verdict.get_or_insert_with(|| judge(leaf, intermediates, authorities, now))
        }))
    }
}

fn judge(
    leaf: &CertificateDer<'_>,
    intermediates: &[CertificateDer<'_>],
    authorities: &Authorities,
    now: Timestamp,
) -> Verdict {
    // A refusal is looked at again soon, since the certificate may only be early.
    let refused = Verdict {
        generation: authorities.generation,
        until: now + SignedDuration::from_secs(1),
        is_front_proxy: false,
        may_be_front_proxy: false,
        user: None,
    };
    let Ok(chain) = Chain::parse(leaf, intermediates) else {
        return refused;
    };

    let verify = |roots: &Roots| chain.verify(roots, Usage::Client, now).ok();
    let subject = &chain.leaf.subject;
    let front_proxy = &authorities.front_proxy;
    let as_proxy = front_proxy
        .allowed_names
        .allows(&subject.common_name)
        .then(|| verify(&front_proxy.ca))
        .flatten();
    let as_user = verify(&authorities.client_ca);

    let possible = &authorities.possible_front_proxy;
    let may_be_front_proxy = as_user.is_some()
        && possible.allowed_names.allows(&subject.common_name)
        && verify(&possible.ca).is_some();

    Verdict {
        until: as_proxy
            .into_iter()
            .chain(as_user)
            .min()
            .unwrap_or(refused.until),
        is_front_proxy: as_proxy.is_some(),
        may_be_front_proxy,
        user: as_user.and_then(|_| certificate_user(subject, leaf)),
        ..refused
    }
}

fn certificate_user(subject: &Subject, der: &[u8]) -> Option<Arc<User>> {
    if subject.common_name.is_empty() {
        return None;
    }

    let uid = match &subject.uids[..] {
        [] => String::new(),
        [uid] if !uid.is_empty() => uid.clone(),
        _ => return None,
    };
    let credential_id = format!("X509SHA256={}", hex::encode(tls::sha256(der)));

    Some(User::authenticated(UserInfo {
        username: subject.common_name.clone(),
        uid,
        groups: subject.organizations.clone(),
        extra: [(CREDENTIAL_ID.into(), vec![credential_id])].into(),
    }))
}

struct NotText;

fn relayed_user(
    headers: &HeaderMap,
    names: &IdentityHeaders,
) -> Result<Option<Arc<User>>, NotText> {
    let text = |value| header::text(value).map(str::to_owned).ok_or(NotText);
    let first = |names: &[HeaderName]| {
        names
            .iter()
            .filter_map(|name| headers.get(name))
            .find(|value| !value.is_empty())
            .map(text)
            .transpose()
    };
    let Some(username) = first(&names.username)? else {
        return Ok(None);
    };
    let groups = names
        .groups
        .iter()
        .flat_map(|name| headers.get_all(name))
        .filter(|value| !value.is_empty());
    let groups = groups.map(text).collect::<Result<_, _>>()?;
    let mut info = UserInfo {
        username,
        uid: first(&names.uid)?.unwrap_or_default(),
        groups,
        ..UserInfo::default()
    };
    for prefix in &names.extra_prefixes {
        for (name, value) in headers {
            if let Some(key) = name.as_str().strip_prefix(prefix.as_str()) {
                info.extra
                    .entry(header::unescape_extra_key(key))
                    .or_default()
                    .push(text(value)?);
            }
        }
    }
    Ok(Some(User::authenticated(info)))
}

impl Auth {
    /// Settles a claim, asking the cluster about tokens that portico does not know.
    pub(crate) async fn authenticate(
        &self,
        claim: Claim<'_>,
        session: &Session,
        client: &Client,
    ) -> Result<Arc<User>, Status> {
        let (first, second) = match claim {
            Claim::Known(user) => return Ok(user),
            Claim::Invalid => return Err(Status::unauthorized()),
            Claim::Nothing => return self.anonymous.clone().ok_or_else(Status::unauthorized),
            Claim::Tokens(first, second) => (first, second),
        };
        if let Some(user) = self.review(&first, session, client).await? {
            return Ok(user);
        }
        let Some(second) = second else {
            return Err(Status::unauthorized());
        };
        let known = self.authorities.load().tokens.get(&second.digest).cloned();
        if let Some(user) = known {
            return Ok(user);
        }
        self.review(&second, session, client)
            .await?
            .ok_or_else(Status::unauthorized)
    }

    async fn review(
        &self,
        token: &Token<'_>,
        session: &Session,
        client: &Client,
    ) -> Result<Option<Arc<User>>, Status> {
        let Some(reviews) = &self.reviews else {
            return Ok(None);
        };
        let user = reviews
            .token(token, session.sent_bad_token.get(), client)
            .await?;
        if user.is_none() {
            session.sent_bad_token.set(true);
        }
        Ok(user)
    }
}
