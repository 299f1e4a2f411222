//! What a server says, in its TLS handshake, about the client certificates that it takes.

use std::sync::{Arc, OnceLock};

use rustls::{SignatureScheme, client::ResolvesClientCert, sign::CertifiedKey};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum CertificateRequest {
    /// It takes none.
    Absent,
    /// It asks for one, and does not say from whom.
    Open,
    /// The encoded subject of each CA that it has loaded, once for each certificate.
    From(Vec<Box<[u8]>>),
}

/// Remembers how a certificate was asked for.
#[derive(Debug)]
pub(crate) struct Recorder {
    /// What to present, since a gateway may insist on a certificate.
    certificate: Option<Arc<dyn ResolvesClientCert>>,
    request: OnceLock<CertificateRequest>,
}

impl Recorder {
    pub(crate) fn new(certificate: Option<Arc<dyn ResolvesClientCert>>) -> Self {
        Self {
            certificate,
            request: OnceLock::new(),
        }
    }

    /// Final once the handshake is over.
    pub(crate) fn request(&self) -> CertificateRequest {
        self.request
            .get()
            .cloned()
            .unwrap_or(CertificateRequest::Absent)
    }
}

impl ResolvesClientCert for Recorder {
    fn resolve(
        &self,
        subjects: &[&[u8]],
        schemes: &[SignatureScheme],
    ) -> Option<Arc<CertifiedKey>> {
        self.request.get_or_init(|| match subjects {
            [] => CertificateRequest::Open,
            _ => CertificateRequest::From(subjects.iter().copied().map(Into::into).collect()),
        });

        self.certificate.as_ref()?.resolve(subjects, schemes)
    }

    fn has_certs(&self) -> bool {
        true
    }
}
