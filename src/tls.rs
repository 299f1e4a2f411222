//! Certificates: whom portico trusts, and what it presents.

pub(crate) mod certificate;
pub(crate) mod chain;
pub(crate) mod handshake;
pub(crate) mod identity;
pub(crate) mod trust;

use std::sync::{Arc, LazyLock};

use rustls::crypto::{CryptoProvider, aws_lc_rs};

/// AES-128-GCM leads, as in Go: it is the cheapest suite wherever the CPU has AES instructions.
static PROVIDER: LazyLock<Arc<CryptoProvider>> = LazyLock::new(|| {
    let mut provider = aws_lc_rs::default_provider();
    provider.cipher_suites.sort_by_key(|suite| !suite.suite().as_str().is_some_and(|name| name.contains("AES_128")));
    // A server that follows the order of our list would otherwise ask again, for the dearest curve.
    provider.kx_groups.sort_by_key(|group| group.name() == rustls::NamedGroup::secp384r1);
    Arc::new(provider)
});

pub(crate) fn signature_schemes() -> Vec<rustls::SignatureScheme> {
    PROVIDER.signature_verification_algorithms.supported_schemes()
}

pub(crate) type Digest = [u8; 32];

pub(crate) fn sha256(data: &[u8]) -> Digest {
    let mut digest = Digest::default();
    digest.copy_from_slice(::aws_lc_rs::digest::digest(&::aws_lc_rs::digest::SHA256, data).as_ref());
    digest
}
