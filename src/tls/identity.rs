//! A certificate that portico presents, with its key.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering},
};

use jiff::Timestamp;
use rustls::{
    pki_types::{PrivateKeyDer, pem::PemObject},
    sign::CertifiedKey,
};

use super::{
    PROVIDER,
    certificate::{self, PemError},
};

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("the certificate file {0}")]
    Certificate(#[from] PemError),
    #[error("the key file holds no complete, unencrypted PEM private key")]
    NoKey,
    #[error("the key is not usable: it must be RSA of at least 2048 bits, ECDSA or Ed25519")]
    UnsupportedKey,
    #[error("the key does not belong to the first certificate")]
    Mismatch,
}

/// Tells identities apart in a pool's key. A reloaded certificate has a new one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct IdentityId(u64);

pub(crate) struct Identity {
    pub id: IdentityId,
    pub subject: String,
    pub not_after: Timestamp,
    pub(super) key: Arc<CertifiedKey>,
}

impl Identity {
    pub(crate) fn from_pem(certificates: &[u8], key: &[u8]) -> Result<Arc<Self>, Error> {
        let chain = certificate::read_pem(certificates)?;
        let key = PrivateKeyDer::from_pem_slice(&certificate::tidy_pem(key)).map_err(|_| Error::NoKey)?;
        let key = PROVIDER.key_provider.load_private_key(key).map_err(|_| Error::UnsupportedKey)?;
        Self::new(Arc::new(CertifiedKey::new(chain, key)))
    }

    /// Compares the keys itself, because rustls's check refuses version 1 certificates.
    pub(crate) fn new(key: Arc<CertifiedKey>) -> Result<Arc<Self>, Error> {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let leaf = key.cert.first().and_then(|leaf| certificate::parse(leaf)).ok_or(PemError::Damaged)?;
        if key.key.public_key().is_some_and(|public| *public != *leaf.public_key().raw) {
            return Err(Error::Mismatch);
        }
        let (subject, not_after) = (leaf.subject().to_string(), *certificate::validity(&leaf).end());
        Ok(Arc::new(Self { id: IdentityId(NEXT.fetch_add(1, Ordering::Relaxed)), subject, not_after, key }))
    }
}
