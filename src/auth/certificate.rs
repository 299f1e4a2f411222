//! What a client certificate proves: a user, a front proxy, both or neither.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use rustls::pki_types::CertificateDer;

use super::{
    authorities::Authorities,
    user::{User, UserInfo},
};
use crate::tls::{
    self,
    chain::{Chain, Usage},
    roots::Roots,
    x509::Subject,
};

const CREDENTIAL_ID: &str = "authentication.kubernetes.io/credential-id";
/// Short, since the certificate may only be early.
const REFUSAL_TTL: SignedDuration = SignedDuration::from_secs(1);

pub(super) struct Verdict {
    pub user: Option<Arc<User>>,
    pub is_front_proxy: bool,
    /// kube-apiserver may take it for a front proxy, whether or not portico does.
    pub may_be_front_proxy: bool,
    /// That of the authorities by which it was reached.
    generation: u64,
    expires: Timestamp,
}

impl Verdict {
    pub(super) fn new(
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        authorities: &Authorities,
        now: Timestamp,
    ) -> Self {
        let mut verdict = Self {
            user: None,
            is_front_proxy: false,
            may_be_front_proxy: false,
            generation: authorities.generation,
            expires: now + REFUSAL_TTL,
        };
        let Ok(chain) = Chain::parse(leaf, intermediates) else {
            return verdict;
        };

        let subject = &chain.leaf.subject;
        let valid_until = |roots: &Roots| chain.verify(roots, Usage::Client, now).ok();

        let front_proxy = &authorities.front_proxy;
        let mut proxy_until = None;
        if front_proxy.allowed_names.allows(&subject.common_name) {
            proxy_until = valid_until(&front_proxy.ca);
        }
        verdict.is_front_proxy = proxy_until.is_some();

        let user_until = valid_until(&authorities.client_ca);
        if user_until.is_some() {
            let possible = &authorities.possible_front_proxy;

            verdict.user = subject_user(subject, leaf);
            verdict.may_be_front_proxy = possible.allowed_names.allows(&subject.common_name)
                && valid_until(&possible.ca).is_some();
        }

        if let Some(earliest) = [proxy_until, user_until].into_iter().flatten().min() {
            verdict.expires = earliest;
        }
        verdict
    }

    pub(super) fn is_stale(&self, authorities: &Authorities, now: Timestamp) -> bool {
        self.generation != authorities.generation || now > self.expires
    }
}

fn subject_user(subject: &Subject, der: &[u8]) -> Option<Arc<User>> {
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
