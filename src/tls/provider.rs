//! The cryptography behind every connection.

use std::sync::{Arc, LazyLock};

use rustls::crypto::{CryptoProvider, aws_lc_rs};

/// AES-128-GCM leads, as in Go: it is the cheapest suite wherever the CPU has AES instructions.
pub(super) static PROVIDER: LazyLock<Arc<CryptoProvider>> = LazyLock::new(|| {
    let mut provider = aws_lc_rs::default_provider();
    provider.cipher_suites.sort_by_key(|suite| {
        !suite
            .suite()
            .as_str()
            .is_some_and(|name| name.contains("AES_128"))
    });
    // A server that follows the order of our list would otherwise ask again, for the dearest curve.
    provider
        .kx_groups
        .sort_by_key(|group| group.name() == rustls::NamedGroup::secp384r1);
    Arc::new(provider)
});

pub(super) fn signature_schemes() -> Vec<rustls::SignatureScheme> {
    PROVIDER
        .signature_verification_algorithms
        .supported_schemes()
}
