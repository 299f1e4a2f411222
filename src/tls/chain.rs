//! Certificate chains, judged as Go's `crypto/x509` judges them.
//!
//! The path is built here because webpki disagrees with Go in both directions. It refuses version 1
//! leaves, leaves with the CA flag, pinned leaves and the "any" usage, all common in clusters; and it
//! lets expired roots and certificates that are no CA issue. Signatures are still checked by the
//! provider, and name constraints by webpki.

use std::sync::{Arc, LazyLock};

use jiff::Timestamp;
use rustls::pki_types::{CertificateDer, SubjectPublicKeyInfoDer, UnixTime};
use x509_parser::{
    asn1_rs::{Any, FromDer},
    prelude::{ParsedExtension, X509Certificate, X509Version},
};

use super::{
    PROVIDER,
    certificate::{self, PemError},
};

/// Go's bound on the work that one chain may cause.
const MAX_SIGNATURE_CHECKS: usize = 100;
const MAX_INTERMEDIATES: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Usage {
    Server,
    Client,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Error {
    #[error("a certificate is malformed, or has a critical extension that is not understood")]
    Malformed,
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
    #[error("the chain breaks a name constraint")]
    NameConstraint,
    #[error("the certificate is for [{}], not for {expected}", presented.join(", "))]
    Name { expected: String, presented: Vec<String> },
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Roots(Vec<Root>);

#[derive(Debug, PartialEq, Eq)]
struct Root {
    der: CertificateDer<'static>,
    subject: Box<[u8]>,
    not_after: Timestamp,
}

impl Roots {
    pub(crate) fn new(certificates: Vec<CertificateDer<'static>>) -> Self {
        let root = |der: CertificateDer<'static>| {
            let parsed = certificate::parse(&der)?;
            let (subject, not_after) = (parsed.subject().as_raw().into(), *certificate::validity(&parsed).end());
            Some(Root { der, subject, not_after })
        };
        Self(certificates.into_iter().filter_map(root).collect())
    }

    pub(crate) fn from_pem(pem: &[u8]) -> Result<Self, PemError> {
        certificate::read_pem(pem).map(Self::new)
    }

    pub(crate) fn system() -> Arc<Self> {
        static SYSTEM: LazyLock<Arc<Roots>> =
            LazyLock::new(|| Arc::new(Roots::new(rustls_native_certs::load_native_certs().certs)));
        SYSTEM.clone()
    }

    pub(crate) fn overlaps(&self, other: &Self) -> bool {
        self.0.iter().any(|root| other.0.contains(root))
    }

    /// When the last of the roots expires.
    pub(crate) fn not_after(&self) -> Option<Timestamp> {
        self.0.iter().map(|root| root.not_after).max()
    }

    /// Verifies a leaf and its intermediates, and returns when that verdict runs out.
    pub(crate) fn verify(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        usage: Usage,
        now: Timestamp,
    ) -> Result<Timestamp, Error> {
        let intermediates = &intermediates[..intermediates.len().min(MAX_INTERMEDIATES)];
        let parsed = certificate::parse(leaf).ok_or(Error::Malformed)?;
        let mut search =
            Search { roots: self, intermediates, usage, now, checks_left: MAX_SIGNATURE_CHECKS, path: vec![leaf] };
        let until = search.check(&parsed)?;
        if self.0.iter().any(|root| root.der == *leaf) {
            return Ok(until);
        }
        Ok(until.min(search.extend(&parsed)?))
    }
}

struct Search<'a> {
    roots: &'a Roots,
    intermediates: &'a [CertificateDer<'a>],
    usage: Usage,
    now: Timestamp,
    checks_left: usize,
    /// From the leaf up.
    path: Vec<&'a CertificateDer<'a>>,
}

impl Search<'_> {
    /// Looks for a way from `child`, the end of the path, to a root.
    fn extend(&mut self, child: &X509Certificate<'_>) -> Result<Timestamp, Error> {
        let issuer = child.issuer().as_raw();
        let roots = self.roots.0.iter().filter(|root| *root.subject == *issuer).map(|root| (&root.der, true));
        let mut outcome = Err(Error::UnknownAuthority(child.issuer().to_string()));
        for (der, is_root) in roots.chain(self.intermediates.iter().map(|der| (der, false))) {
            let Some(parent) = certificate::parse(der).filter(|parent| parent.subject().as_raw() == issuer) else {
                continue;
            };
            if self.path.contains(&der) || self.checks_left == 0 {
                continue;
            }
            self.checks_left -= 1;
            if self.path.last().and_then(|child_der| is_signed_by(child_der, child, &parent)) != Some(true) {
                continue;
            }
            self.path.push(der);
            outcome = self.check_authority(&parent, is_root).and_then(|until| {
                if is_root {
                    self.check_name_constraints().map(|()| until)
                } else {
                    Ok(until.min(self.extend(&parent)?))
                }
            });
            self.path.pop();
            if outcome.is_ok() {
                break;
            }
        }
        outcome
    }

    /// What holds for every certificate of a chain.
    fn check(&self, certificate: &X509Certificate<'_>) -> Result<Timestamp, Error> {
        let subject = || certificate.subject().to_string();
        let (from, until) = certificate::validity(certificate).into_inner();
        if self.now < from {
            return Err(Error::NotYetValid { subject: subject(), at: from });
        }
        if self.now > until {
            return Err(Error::Expired { subject: subject(), at: until });
        }
        certificate.extensions_map().map_err(|_| Error::Malformed)?;
        for extension in certificate.extensions() {
            match extension.parsed_extension() {
                ParsedExtension::ExtendedKeyUsage(allowed) => {
                    let named = if self.usage == Usage::Server { allowed.server_auth } else { allowed.client_auth };
                    if !named && !allowed.any {
                        return Err(Error::Usage(subject()));
                    }
                }
                ParsedExtension::BasicConstraints(_)
                | ParsedExtension::KeyUsage(_)
                | ParsedExtension::SubjectAlternativeName(_)
                | ParsedExtension::NameConstraints(_)
                | ParsedExtension::CertificatePolicies(_)
                | ParsedExtension::CRLDistributionPoints(_) => {}
                // 2.5.29 holds the extensions that restrict a certificate.
                ParsedExtension::ParseError { .. } if extension.oid.as_bytes().starts_with(&[0x55, 0x1d]) => {
                    return Err(Error::Malformed);
                }
                _ if extension.critical => return Err(Error::Malformed),
                _ => {}
            }
        }
        Ok(until)
    }

    fn check_authority(&self, parent: &X509Certificate<'_>, is_root: bool) -> Result<Timestamp, Error> {
        let until = self.check(parent)?;
        let intermediates_below = self.path.len() - 2;
        let is_authority = match parent.basic_constraints() {
            Ok(Some(it)) => {
                it.value.ca && it.value.path_len_constraint.is_none_or(|most| intermediates_below <= most as usize)
            }
            Ok(None) => is_root && parent.version() == X509Version::V1,
            Err(_) => false,
        };
        let may_sign = parent
            .key_usage()
            .is_ok_and(|usage| usage.is_none_or(|it| it.value.flags == 0 || it.value.key_cert_sign()));
        if is_authority && may_sign { Ok(until) } else { Err(Error::NotAnAuthority(parent.subject().to_string())) }
    }

    /// A complete path on which any CA has name constraints must satisfy webpki too.
    fn check_name_constraints(&self) -> Result<(), Error> {
        let constrained = |der: &&CertificateDer<'_>| {
            certificate::parse(der).is_none_or(|it| !matches!(it.name_constraints(), Ok(None)))
        };
        let [leaf, between @ .., root] = &self.path[..] else { return Err(Error::Malformed) };
        if !self.path[1..].iter().any(constrained) {
            return Ok(());
        }
        let verify = || {
            let between: Vec<_> = between.iter().copied().cloned().collect();
            let now = UnixTime::since_unix_epoch(self.now.as_duration().unsigned_abs());
            let (algorithms, anchors) =
                (PROVIDER.signature_verification_algorithms.all, [webpki::anchor_from_trusted_cert(root)?]);
            let leaf = webpki::EndEntityCert::try_from(*leaf)?;
            leaf.verify_for_usage(algorithms, &anchors, &between, now, UsageAlreadyChecked, None, None).map(drop)
        };
        verify().map_err(|_: webpki::Error| Error::NameConstraint)
    }
}

struct UsageAlreadyChecked;

impl webpki::ExtendedKeyUsageValidator for UsageAlreadyChecked {
    fn validate(&self, mut usages: webpki::KeyPurposeIdIter<'_, '_>) -> Result<(), webpki::Error> {
        usages.try_for_each(|usage| usage.map(drop))
    }
}

fn is_signed_by(child_der: &[u8], child: &X509Certificate<'_>, parent: &X509Certificate<'_>) -> Option<bool> {
    // Certificate ::= SEQUENCE { tbsCertificate, signatureAlgorithm, signature }
    let (_, outer) = Any::from_der(child_der).ok()?;
    let (after_body, _) = Any::from_der(outer.data).ok()?;
    let (_, algorithm) = Any::from_der(after_body).ok()?;
    let body = outer.data.strip_suffix(after_body)?;
    let key = SubjectPublicKeyInfoDer::from(parent.public_key().raw);
    let key = webpki::RawPublicKeyEntity::try_from(&key).ok()?;
    let mut candidates =
        PROVIDER.signature_verification_algorithms.all.iter().filter(|it| *it.signature_alg_id() == *algorithm.data);
    let verified = candidates.any(|it| key.verify_signature(*it, body, &child.signature_value.data).is_ok());
    Some(verified && child.signature_algorithm == child.signature)
}

#[cfg(test)]
mod tests;
