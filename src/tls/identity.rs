//! A certificate that portico presents, with its key.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering},
};

use jiff::Timestamp;
use rustls::{
    client::ResolvesClientCert,
    sign::{CertifiedKey, SingleCertAndKey},
};

use super::{certificate, pem, provider::PROVIDER};

#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("the certificate file {0}")]
    Certificate(pem::Error),
    #[error("the key file {0}")]
    Key(pem::Error),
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
    pub(crate) fn as_client(&self) -> Arc<dyn ResolvesClientCert> {
        Arc::new(SingleCertAndKey::from(self.key.clone()))
    }

    pub(crate) fn from_pem(certificates: &[u8], key: &[u8]) -> Result<Arc<Self>, Error> {
        static NEXT: AtomicU64 = AtomicU64::new(0);

        let chain = pem::certificates(certificates).map_err(Error::Certificate)?;
        let leaf = chain.first().and_then(|leaf| certificate::parse(leaf));
        let leaf = leaf.ok_or(Error::Certificate(pem::Error::Damaged))?;

        let key = pem::private_key(key).map_err(Error::Key)?;
        let key = PROVIDER
            .key_provider
            .load_private_key(key)
            .map_err(|_| Error::UnsupportedKey)?;

        // rustls's own comparison refuses version 1 certificates.
        if key
            .public_key()
            .is_some_and(|public| *public != *leaf.public_key().raw)
        {
            return Err(Error::Mismatch);
        }

        Ok(Arc::new(Self {
            id: IdentityId(NEXT.fetch_add(1, Ordering::Relaxed)),
            subject: leaf.subject().to_string(),
            not_after: certificate::not_after(&leaf),
            key: Arc::new(CertifiedKey::new(chain, key)),
        }))
    }
}
