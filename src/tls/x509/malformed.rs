//! Why a certificate cannot be read.

/// The part of a certificate that Go, or portico, cannot read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Malformed {
    #[error("its encoding is not strict DER")]
    Encoding,
    #[error("its serial number is negative")]
    Serial,
    #[error("its version does not fit its fields")]
    Version,
    #[error("its signature is malformed")]
    Signature,
    #[error("its subject or issuer has a value that is not text")]
    Name,
    #[error("its dates are invalid")]
    Dates,
    #[error("its key is not RSA, ECDSA or Ed25519")]
    Key,
    #[error("one of its extensions is invalid or repeated")]
    Extension,
    #[error("one of its alternative names or name constraints is invalid")]
    HostName,
}

impl From<asn1::ParseError> for Malformed {
    fn from(_: asn1::ParseError) -> Self {
        Self::Encoding
    }
}
