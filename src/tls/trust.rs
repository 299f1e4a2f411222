//! What a server must prove before portico speaks to it.

use std::sync::Arc;

use jiff::Timestamp;
use rustls::pki_types::{CertificateDer, ServerName};

use super::{
    certificate::{self, PemError},
    chain::{self, Roots, Usage},
};
use crate::api::api_service::TrustSpec;

/// Connections are shared only between equal values of this.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Trust {
    pub name: ServerName<'static>,
    pub roots: TrustSpec,
}

impl Trust {
    /// `None` if anything goes.
    pub(super) fn load(&self) -> Result<Option<Arc<Roots>>, PemError> {
        Ok(match &self.roots {
            TrustSpec::Insecure => None,
            TrustSpec::SystemRoots => Some(Roots::system()),
            TrustSpec::Bundle(pem) => Some(Arc::new(Roots::from_pem(pem)?)),
        })
    }
}

pub(super) fn verify_server(
    roots: &Roots,
    leaf: &CertificateDer<'_>,
    intermediates: &[CertificateDer<'_>],
    name: &ServerName<'_>,
) -> Result<(), chain::Error> {
    roots.verify(leaf, intermediates, Usage::Server, Timestamp::now())?;
    let hosts = certificate::hosts(&certificate::parse(leaf).ok_or(chain::Error::Malformed)?);
    if hosts.iter().any(|host| certificate::covers(host, name)) {
        return Ok(());
    }
    let presented = hosts.iter().take(20).map(|host| crate::api::text::printable(&host.to_string())).collect();
    Err(chain::Error::Name { expected: name.to_str().into(), presented })
}
