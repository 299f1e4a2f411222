//! A lenient look at a certificate of any X.509 version, for its key, its expiry and messages.
//! Whether to trust one is decided on `x509::Certificate`.

use jiff::Timestamp;
use x509_parser::prelude::{FromDer, X509Certificate};

pub(super) fn parse(der: &[u8]) -> Option<X509Certificate<'_>> {
    let (rest, certificate) = X509Certificate::from_der(der).ok()?;

    rest.is_empty().then_some(certificate)
}

pub(super) fn not_after(certificate: &X509Certificate<'_>) -> Timestamp {
    let seconds = certificate.validity().not_after.timestamp();

    // 9999-12-31, which stands for "never", is a day past the last `Timestamp`.
    Timestamp::from_second(seconds).unwrap_or(Timestamp::MAX)
}

pub(super) fn subject(der: &[u8]) -> String {
    parse(der)
        .map(|certificate| certificate.subject().to_string())
        .unwrap_or_default()
}

pub(super) fn issuer(der: &[u8]) -> String {
    parse(der)
        .map(|certificate| certificate.issuer().to_string())
        .unwrap_or_default()
}
