//! A server that portico connects to, and whether connecting works.

use std::{
    fmt::Display,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
};

use http::{
    HeaderValue,
    uri::{Authority, InvalidUri, PathAndQuery},
};

use super::proxy_url::ProxyUrl;
use crate::{api::origin::TrustLevel, net::address::Address, tls::trust::Trust};

/// Everything that decides whether two routes may share a connection.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct PeerSpec {
    pub address: Address,
    pub trust: Trust,
    /// Who chose the address. The cluster's may not lead to this machine.
    pub trust_level: TrustLevel,
    /// Dialled in place of `address`, and asked for a tunnel to it.
    pub proxy: Option<ProxyUrl>,
    /// Goes before the path of every request, such as `/k8s/clusters/one`. Already percent-encoded.
    pub path_prefix: Option<Arc<str>>,
}

impl PeerSpec {
    /// A peer that is dialled directly, and serves at its root.
    pub(crate) fn new(address: Address, trust: Trust, trust_level: TrustLevel) -> Self {
        Self {
            address,
            trust,
            trust_level,
            proxy: None,
            path_prefix: None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct PeerId(u64);

#[derive(Debug)]
pub(crate) struct Peer {
    pub id: PeerId,
    pub spec: PeerSpec,
    pub authority: Authority,
    /// The authority again, ready for headers.
    pub host: HeaderValue,
    suspect: AtomicBool,
    logged: bool,
}

impl Peer {
    pub(crate) fn new(spec: PeerSpec) -> Arc<Self> {
        Self::build(spec, true)
    }

    /// For an experiment, whose failures are no change of state.
    pub(crate) fn unlogged(spec: PeerSpec) -> Arc<Self> {
        Self::build(spec, false)
    }

    fn build(spec: PeerSpec, logged: bool) -> Arc<Self> {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        // A host that is no valid authority does not resolve either, so the stand-in is never sent.
        let authority = Authority::try_from(spec.address.to_string())
            .unwrap_or_else(|_| Authority::from_static("invalid"));
        let host = HeaderValue::from_str(authority.as_str())
            .unwrap_or(HeaderValue::from_static("invalid"));
        let id = PeerId(NEXT.fetch_add(1, Ordering::Relaxed));
        Arc::new(Self {
            id,
            spec,
            authority,
            host,
            suspect: AtomicBool::new(false),
            logged,
        })
    }

    /// What to ask this peer for, to get `target`.
    pub(crate) fn target(&self, target: &PathAndQuery) -> Result<PathAndQuery, InvalidUri> {
        let Some(prefix) = &self.spec.path_prefix else {
            return Ok(target.clone());
        };

        let prefix = prefix.trim_end_matches('/');
        format!("{prefix}{target}").try_into()
    }

    pub(crate) fn is_suspect(&self) -> bool {
        self.suspect.load(Ordering::Relaxed)
    }

    pub(crate) fn suspect(&self, cause: impl Display) {
        if !self.suspect.swap(true, Ordering::Relaxed) && self.logged {
            tracing::warn!(address = %self.authority, server = %self.spec.trust.name.to_str(), %cause, "endpoint is suspect");
        }
    }

    pub(crate) fn clear(&self) {
        if self.suspect.swap(false, Ordering::Relaxed) && self.logged {
            tracing::info!(address = %self.authority, server = %self.spec.trust.name.to_str(), "endpoint answers again");
        }
    }
}
