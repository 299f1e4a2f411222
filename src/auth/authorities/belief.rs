//! How much of the authentication ConfigMap portico believes.
//!
//! The ConfigMap is a union: every kube-apiserver adds its settings, and nothing leaves until it
//! expires. That suits an extension server, and so portico behind kube-apiserver. In front, portico
//! vouches for its callers at kube-apiserver itself, so it believes only an entry that must be the
//! current one, and only if that entry was there at the start.

use std::collections::HashSet;

use http::HeaderName;
use jiff::Timestamp;

use super::{
    problem::Problem,
    published::{Key, Published},
};
use crate::tls::{
    certificate_request::CertificateRequest,
    roots::{Root, Roots},
};

/// The common names that a front proxy may have.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum AllowedNames {
    Any,
    Only(Vec<String>),
}

impl Default for AllowedNames {
    fn default() -> Self {
        Self::Only(Vec::new())
    }
}

impl AllowedNames {
    /// As in Kubernetes, an empty list allows any name.
    pub(super) fn listed(names: &[String]) -> Self {
        if names.is_empty() {
            Self::Any
        } else {
            Self::Only(names.to_vec())
        }
    }

    pub(crate) fn allows(&self, name: &str) -> bool {
        match self {
            Self::Any => true,
            Self::Only(names) => names.iter().any(|allowed| allowed == name),
        }
    }

    fn intersection(self, other: Self) -> Self {
        match self {
            Self::Any => other,
            Self::Only(mut names) => {
                names.retain(|name| other.allows(name));
                Self::Only(names)
            }
        }
    }
}

/// Answers for one key at a time, and notes what the operator must be told.
pub(super) struct Belief<'a> {
    pub in_front: bool,
    /// The ConfigMap as portico first read it.
    pub first: &'a Published,
    pub latest: &'a Published,
    /// One for each kube-apiserver.
    pub requests: &'a [CertificateRequest],
    pub now: Timestamp,
    pub problems: Vec<Problem>,
}

impl Belief<'_> {
    pub(super) fn roots(&mut self, key: Key, of: fn(&Published) -> &Roots) -> Roots {
        if !self.in_front {
            return of(self.latest).clone();
        }

        let first = self.unexpired(of(self.first));
        let latest = self.unexpired(of(self.latest));

        // Several certificates with one subject and key are renewals of one CA.
        let named = self.named(&first);
        let is_one_ca = named.iter().all(|root| root.is_renewal_of(named[0]));
        let is_certain = is_one_ca && named.iter().all(|root| self.is_confirmed(root, &latest));

        if !is_certain {
            self.problems.push(Problem::Ambiguous(key));
            return Roots::default();
        }

        if has_grown(&first, &latest) {
            self.problems.push(Problem::Grown(key));
        } else if latest.iter().any(|root| !named.contains(root)) {
            self.problems.push(Problem::Retired(key));
        }

        let still_listed = named.into_iter().filter(|root| latest.contains(root));
        still_listed.cloned().collect()
    }

    /// `several_are_believed` says what to do with a list that may hold a retired name.
    pub(super) fn allowed_names(&mut self, several_are_believed: bool) -> AllowedNames {
        let first = &self.first.allowed_names;
        let latest = &self.latest.allowed_names;
        if !self.in_front {
            return AllowedNames::listed(latest);
        }

        // No handshake confirms a name, so a second one puts the first in doubt too.
        let has_several = has_several(first, latest);
        if has_several && !several_are_believed {
            self.problems.push(Problem::Ambiguous(Key::AllowedNames));
            return AllowedNames::default();
        }

        if has_several {
            self.problems.push(Problem::UnconfirmedNames);
        }
        if !first.is_empty() && (latest.is_empty() || has_grown(first, latest)) {
            self.problems.push(Problem::Grown(Key::AllowedNames));
        }

        AllowedNames::listed(first).intersection(AllowedNames::listed(latest))
    }

    /// `None` if there is no telling. A front proxy does not strip a header that it has given up,
    /// so a retired one would let the proxy's own callers say who they are.
    pub(super) fn headers(
        &mut self,
        key: Key,
        of: fn(&Published) -> &[HeaderName],
    ) -> Option<Vec<HeaderName>> {
        let first = of(self.first);
        let latest = of(self.latest);
        if !self.in_front {
            return Some(latest.to_vec());
        }

        if has_several(first, latest) {
            self.problems.push(Problem::Ambiguous(key));
            return None;
        }
        if has_grown(first, latest) {
            self.problems.push(Problem::Grown(key));
        }

        Some(
            first
                .iter()
                .filter(|name| latest.contains(name))
                .cloned()
                .collect(),
        )
    }

    fn unexpired<'r>(&self, roots: &'r Roots) -> Vec<&'r Root> {
        roots
            .iter()
            .filter(|root| root.not_after >= self.now)
            .collect()
    }

    fn named<'r>(&self, roots: &[&'r Root]) -> Vec<&'r Root> {
        let named = roots.iter().filter(|root| self.times_named(root) > 0);
        named.copied().collect()
    }

    /// Whether a handshake that names this CA can mean no other CA, and no other role for it.
    /// `peers` are the CAs of its key.
    fn is_confirmed(&self, root: &Root, peers: &[&Root]) -> bool {
        let is_in = |roots: &Roots| roots.iter().any(|other| other.is_renewal_of(root));
        let has_both_roles = is_in(&self.latest.client_ca) && is_in(&self.latest.front_proxy_ca);

        let loaded = self.named(peers);
        let has_successor = loaded.iter().any(|other| !other.is_renewal_of(root));

        self.times_named(root) >= self.namesakes(root) && !(has_both_roles && has_successor)
    }

    /// How many CAs with this subject a kube-apiserver has loaded. Its handshake gives subjects
    /// only, for both kinds of CA together, so this can rule a CA out but never in.
    fn times_named(&self, root: &Root) -> usize {
        let count = |request: &CertificateRequest| match request {
            CertificateRequest::Absent => 0,
            CertificateRequest::Open => usize::MAX,
            CertificateRequest::From(subjects) => {
                subjects.iter().filter(|it| **it == root.subject).count()
            }
        };

        self.requests.iter().map(count).max().unwrap_or_default()
    }

    /// How many published keys have this subject. A new CA often has its predecessor's.
    fn namesakes(&self, root: &Root) -> usize {
        let client_cas = self.unexpired(&self.latest.client_ca);
        let front_proxy_cas = self.unexpired(&self.latest.front_proxy_ca);

        let all = client_cas.into_iter().chain(front_proxy_cas);
        let keys: HashSet<_> = all
            .filter(|it| it.subject == root.subject)
            .map(|it| &it.public_key)
            .collect();
        keys.len()
    }
}

fn has_several<T: PartialEq>(first: &[T], latest: &[T]) -> bool {
    let mut entries = first.iter().chain(latest);
    let one = entries.next();

    entries.any(|entry| Some(entry) != one)
}

fn has_grown<T: PartialEq>(first: &[T], latest: &[T]) -> bool {
    latest.iter().any(|entry| !first.contains(entry))
}
