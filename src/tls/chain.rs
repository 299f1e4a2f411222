//! Certificate chains, judged as Go's `crypto/x509` judges them.
//!
//! The path is built here because no verifier on offer agrees with Go. webpki refuses version 1
//! leaves, leaves with the CA flag and pinned leaves, all common in clusters; it lets expired roots
//! and certificates that are no CA issue; and it has no policies. certval and pkix-path have
//! policies, but neither has a stable release, and they follow RFC 5280 where Go departs from it.
//! Signatures are checked by the provider.

mod name_constraints;
mod policies;

use asn1::{ObjectIdentifier, oid};
use jiff::Timestamp;
use rustls::pki_types::{CertificateDer, SubjectPublicKeyInfoDer};

use super::{
    certificate,
    provider::PROVIDER,
    roots::Roots,
    x509::{Certificate, Malformed},
};

/// Go's bound on the work that one chain may cause.
const MAX_SIGNATURE_CHECKS: usize = 100;
const MAX_INTERMEDIATES: usize = 16;

const SERVER_AUTH: ObjectIdentifier = oid!(1, 3, 6, 1, 5, 5, 7, 3, 1);
const CLIENT_AUTH: ObjectIdentifier = oid!(1, 3, 6, 1, 5, 5, 7, 3, 2);
const ANY_USAGE: ObjectIdentifier = oid!(2, 5, 29, 37, 0);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Usage {
    Server,
    Client,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Error {
    #[error("the certificate {subject:?} is malformed: {fault}")]
    Malformed { subject: String, fault: Malformed },
    #[error("the certificate {subject:?} has a critical extension that is not understood, {id}")]
    CriticalExtension { subject: String, id: String },
    #[error("the certificate {subject:?} expired at {at}")]
    Expired { subject: String, at: Timestamp },
    #[error("the certificate {subject:?} is not valid before {at}")]
    NotYetValid { subject: String, at: Timestamp },
    #[error("the certificate {0:?} is not for this use (extended key usage)")]
    Usage(String),
    #[error("the certificate is signed by an unknown authority, {0:?}")]
    UnknownAuthority(String),
    #[error("the certificate {0:?} may not sign this chain")]
    NotAnAuthority(String),
    #[error("the chain breaks a name constraint of {0:?}")]
    NameConstraint(String),
    #[error("the chain does not meet its policy constraints")]
    Policy,
    #[error("the certificate is for [{}], not for {expected}", presented.join(", "))]
    Name {
        expected: String,
        presented: Vec<String>,
    },
}

/// The certificates that a peer presented.
pub(crate) struct Chain<'a> {
    pub leaf: Certificate<'a>,
    intermediates: Vec<Certificate<'a>>,
}

impl<'a> Chain<'a> {
    /// As in Go, one malformed certificate spoils the chain even if no path needs it.
    pub(crate) fn parse(
        leaf: &'a [u8],
        intermediates: &'a [CertificateDer<'_>],
    ) -> Result<Self, Error> {
        let leaf = parse(leaf)?;

        let mut intermediates = intermediates
            .iter()
            .map(|der| parse(der))
            .collect::<Result<Vec<_>, _>>()?;
        intermediates.truncate(MAX_INTERMEDIATES);

        Ok(Self {
            leaf,
            intermediates,
        })
    }

    /// Returns when the verdict runs out, which is when the first certificate on the path expires.
    pub(crate) fn verify(
        &self,
        roots: &Roots,
        usage: Usage,
        now: Timestamp,
    ) -> Result<Timestamp, Error> {
        let mut search = Search {
            roots,
            intermediates: &self.intermediates,
            usage,
            now,
            checks_left: MAX_SIGNATURE_CHECKS,
        };
        search.check(&self.leaf)?;

        let is_pinned = roots.iter().any(|root| *root.der == *self.leaf.der);
        if is_pinned {
            return Ok(*self.leaf.validity.end());
        }

        search.extend(&[], &self.leaf)
    }
}

fn parse(der: &[u8]) -> Result<Certificate<'_>, Error> {
    Certificate::parse(der).map_err(|fault| Error::Malformed {
        subject: certificate::subject(der),
        fault,
    })
}

/// A depth-first search for a path to a root.
struct Search<'a> {
    roots: &'a Roots,
    intermediates: &'a [Certificate<'a>],
    usage: Usage,
    now: Timestamp,
    checks_left: usize,
}

impl Search<'_> {
    /// Looks for a way on from `child`. `below` is the path from the leaf up to it.
    fn extend(
        &mut self,
        below: &[&Certificate<'_>],
        child: &Certificate<'_>,
    ) -> Result<Timestamp, Error> {
        let path = [below, &[child]].concat();
        let mut failure = None;

        for root in self
            .roots
            .iter()
            .filter(|root| *root.subject == *child.raw_issuer)
        {
            let outcome = match parse(&root.der) {
                Ok(root) if self.has_signed(&root, child, &path) => self.finish(&path, &root),
                Ok(_) => continue,
                Err(error) => Err(error),
            };

            match outcome {
                Ok(until) => return Ok(until),
                Err(error) => failure = Some(error),
            }
        }

        for parent in self.intermediates {
            if !self.has_signed(parent, child, &path) {
                continue;
            }

            // Only a root may be old enough to have no basic constraints.
            let outcome = self
                .check_authority(parent, &path, false)
                .and_then(|()| self.extend(&path, parent));
            match outcome {
                Ok(until) => return Ok(until),
                Err(error) => failure = failure.or(Some(error)),
            }
        }

        Err(failure.unwrap_or_else(|| Error::UnknownAuthority(certificate::issuer(child.der))))
    }

    /// Checks the path that `root` completes.
    fn finish(
        &self,
        below: &[&Certificate<'_>],
        root: &Certificate<'_>,
    ) -> Result<Timestamp, Error> {
        self.check_authority(root, below, !root.is_version_3)?;

        let path = [below, &[root]].concat();
        if !policies::are_met(&path) {
            return Err(Error::Policy);
        }

        let expiries = path.iter().map(|certificate| *certificate.validity.end());
        Ok(expiries.fold(Timestamp::MAX, Timestamp::min))
    }

    /// Whether `parent` is new to the path and signed `child`.
    fn has_signed(
        &mut self,
        parent: &Certificate<'_>,
        child: &Certificate<'_>,
        path: &[&Certificate<'_>],
    ) -> bool {
        let is_on_path = path
            .iter()
            .any(|certificate| is_same_entity(certificate, parent));
        if parent.raw_subject != child.raw_issuer || is_on_path || self.checks_left == 0 {
            return false;
        }

        self.checks_left -= 1;
        signature_holds(parent, child)
    }

    /// What holds for every certificate on a path.
    fn check(&self, certificate: &Certificate<'_>) -> Result<(), Error> {
        let subject = || certificate::subject(certificate.der);

        if let Some(id) = &certificate.extensions.unhandled {
            return Err(Error::CriticalExtension {
                subject: subject(),
                id: id.to_string(),
            });
        }

        let (from, until) = certificate.validity.clone().into_inner();
        if self.now < from {
            return Err(Error::NotYetValid {
                subject: subject(),
                at: from,
            });
        }
        if self.now > until {
            return Err(Error::Expired {
                subject: subject(),
                at: until,
            });
        }

        let wanted = match self.usage {
            Usage::Server => SERVER_AUTH,
            Usage::Client => CLIENT_AUTH,
        };
        let usages = &certificate.extensions.extended_usages;
        if !usages.is_empty() && !usages.contains(&wanted) && !usages.contains(&ANY_USAGE) {
            return Err(Error::Usage(subject()));
        }

        Ok(())
    }

    /// Whether `parent` may vouch for the certificates below it.
    fn check_authority(
        &self,
        parent: &Certificate<'_>,
        below: &[&Certificate<'_>],
        is_ca_by_default: bool,
    ) -> Result<(), Error> {
        self.check(parent)?;

        let extensions = &parent.extensions;
        let intermediates_below = below.len() - 1;
        let is_ca = extensions
            .basic_constraints
            .as_ref()
            .map_or(is_ca_by_default, |constraints| {
                let is_near_enough = constraints
                    .path_length
                    .is_none_or(|most| intermediates_below <= most as usize);
                constraints.ca == Some(true) && is_near_enough
            });
        if !is_ca || extensions.may_not_sign {
            return Err(Error::NotAnAuthority(certificate::subject(parent.der)));
        }

        if let Some(constraints) = &extensions.name_constraints {
            let names: Vec<_> = below
                .iter()
                .flat_map(|it| &it.extensions.alt_names)
                .copied()
                .collect();
            if !name_constraints::allow(constraints, &names) {
                return Err(Error::NameConstraint(certificate::subject(parent.der)));
            }
        }

        Ok(())
    }
}

/// Go's test for a loop, which also catches two CAs that have signed each other.
fn is_same_entity(a: &Certificate<'_>, b: &Certificate<'_>) -> bool {
    a.raw_subject == b.raw_subject
        && a.public_key == b.public_key
        && a.extensions.alt_names == b.extensions.alt_names
}

fn signature_holds(parent: &Certificate<'_>, child: &Certificate<'_>) -> bool {
    let key = SubjectPublicKeyInfoDer::from(parent.public_key);
    let Ok(key) = webpki::RawPublicKeyEntity::try_from(&key) else {
        return false;
    };

    let algorithms = PROVIDER.signature_verification_algorithms.all.iter();
    algorithms
        .filter(|algorithm| *algorithm.signature_alg_id() == *child.algorithm)
        .any(|algorithm| {
            key.verify_signature(*algorithm, child.body, child.signature)
                .is_ok()
        })
}

#[cfg(test)]
mod tests;
