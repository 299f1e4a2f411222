//! Who is calling, in Kubernetes' order: front proxy, certificate, bearer token, WebSocket token, nobody.

use std::{
    cell::{Cell, RefCell},
    sync::Arc,
};

use http::{HeaderMap, HeaderName};
use jiff::{SignedDuration, Timestamp};
use rustls::pki_types::CertificateDer;

use super::{
    Auth,
    authorities::{Authorities, FrontProxy},
    credentials::{self, Token},
    user::{User, UserInfo},
};
use crate::{
    api::{header, status::Status},
    tls::{
        self,
        certificate::{self, Subject},
        chain::{Roots, Usage},
    },
    upstream::pool::Client,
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
        Self { chain, verdict: RefCell::default(), sent_bad_token: Cell::new(false) }
    }

    pub(crate) fn claim<'a>(&self, headers: &'a HeaderMap, authorities: &Authorities) -> Claim<'a> {
        if let Some(user) = self.certificate_user(headers, authorities) {
            return Claim::Known(user);
        }
        let websocket = credentials::websocket(headers);
        let invalid = websocket.is_err() || !self.chain.is_empty();
        let mut tokens = credentials::bearer(headers).into_iter().chain(websocket.ok().flatten());
        match tokens.next() {
            Some(first) => match authorities.tokens.get(&first.digest) {
                Some(user) => Claim::Known(user.clone()),
                None => Claim::Tokens(first, tokens.next()),
            },
            None if invalid => Claim::Invalid,
            None => Claim::Nothing,
        }
    }

    fn certificate_user(&self, headers: &HeaderMap, authorities: &Authorities) -> Option<Arc<User>> {
        let (leaf, intermediates) = self.chain.split_first()?;
        let (now, mut verdict) = (Timestamp::now(), self.verdict.borrow_mut());
        verdict.take_if(|verdict| verdict.generation != authorities.generation || now > verdict.until);
        let verdict = verdict.get_or_insert_with(|| judge(leaf, intermediates, authorities, now));
        let relayed = verdict.is_front_proxy.then(|| relayed_user(headers, &authorities.front_proxy));
        match relayed {
            // It named someone, in bytes that are no text. Acting as the proxy itself would be a guess.
            Some(Err(NotText)) => None,
            Some(Ok(Some(user))) => Some(user),
            Some(Ok(None)) | None => verdict.user.clone(),
        }
    }
}

fn judge(
    leaf: &CertificateDer<'_>,
    intermediates: &[CertificateDer<'_>],
    authorities: &Authorities,
    now: Timestamp,
) -> Verdict {
    let verify = |roots: &Option<Arc<Roots>>| roots.as_ref()?.verify(leaf, intermediates, Usage::Client, now).ok();
    let subject = certificate::parse(leaf).and_then(|parsed| Subject::of(&parsed));
    let names = &authorities.front_proxy.allowed_names;
    let allowed = subject.as_ref().is_some_and(|subject| names.is_empty() || names.contains(&subject.common_name));
    let as_proxy = allowed.then(|| verify(&authorities.front_proxy.ca)).flatten();
    let as_user = verify(&authorities.client_ca);
    let user = subject.filter(|it| as_user.is_some() && !it.common_name.is_empty()).and_then(|subject| {
        let uid = match &subject.uids[..] {
            [] => String::new(),
            [uid] if !uid.is_empty() => uid.clone(),
            _ => return None,
        };
        let extra = [(CREDENTIAL_ID.into(), vec![format!("X509SHA256={}", hex::encode(tls::sha256(leaf)))])].into();
        Some(User::authenticated(UserInfo { username: subject.common_name, uid, groups: subject.organizations, extra }))
    });
    // A refusal is looked at again soon, since the certificate may only be early.
    let until = as_proxy.into_iter().chain(as_user).min().unwrap_or(now + SignedDuration::from_secs(1));
    Verdict { generation: authorities.generation, until, is_front_proxy: as_proxy.is_some(), user }
}

struct NotText;

fn relayed_user(headers: &HeaderMap, names: &FrontProxy) -> Result<Option<Arc<User>>, NotText> {
    let text = |value| header::text(value).map(str::to_owned).ok_or(NotText);
    let first = |names: &[HeaderName]| {
        names.iter().filter_map(|name| headers.get(name)).find(|value| !value.is_empty()).map(text).transpose()
    };
    let Some(username) = first(&names.username)? else { return Ok(None) };
    let groups = names.groups.iter().flat_map(|name| headers.get_all(name)).filter(|value| !value.is_empty());
    let groups = groups.map(text).collect::<Result<_, _>>()?;
    let mut info = UserInfo { username, uid: first(&names.uid)?.unwrap_or_default(), groups, ..UserInfo::default() };
    for prefix in &names.extra_prefixes {
        for (name, value) in headers {
            if let Some(key) = name.as_str().strip_prefix(prefix.as_str()) {
                info.extra.entry(header::unescape_extra_key(key)).or_default().push(text(value)?);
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
        let Some(second) = second else { return Err(Status::unauthorized()) };
        let known = self.authorities.load().tokens.get(&second.digest).cloned();
        if let Some(user) = known {
            return Ok(user);
        }
        self.review(&second, session, client).await?.ok_or_else(Status::unauthorized)
    }

    async fn review(&self, token: &Token<'_>, session: &Session, client: &Client) -> Result<Option<Arc<User>>, Status> {
        let Some(reviews) = &self.reviews else { return Ok(None) };
        let user = reviews.token(token, session.sent_bad_token.get(), client).await?;
        if user.is_none() {
            session.sent_bad_token.set(true);
        }
        Ok(user)
    }
}
