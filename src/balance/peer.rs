//! A server that portico connects to, and whether connecting works.

use std::{
    fmt::Display,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
};

use http::{
    HeaderValue,
    uri::{Authority, InvalidUri, PathAndQuery},
};

use super::proxy_url::ProxyUrl;
use crate::{api::origin::TrustLevel, net::address::Address, tls::trust::Trust};

/// Stands in for a host that is no valid authority. Such a host does not resolve either.
const INVALID_HOST: &str = "invalid";

/// Everything that decides whether two routes may share a connection.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct PeerSpec {
    pub address: Address,
    pub trust: Trust,
    /// Who chose the address. The cluster's may not lead to this machine.
    pub trust_level: TrustLevel,
    /// Dialled in place of `address`, and asked for a tunnel to it.
    pub proxy: Option<ProxyUrl>,
    /// Goes before the path of every request, such as `/k8s/clusters/one`. Percent-encoded.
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

    /// Where the TCP connection goes.
    pub(crate) fn first_hop(&self) -> &Address {
        match &self.proxy {
            Some(proxy) => &proxy.address,
            None => &self.address,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct PeerId(u64);

impl PeerId {
    fn next() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Relaxed))
    }
}

#[derive(Debug)]
pub(crate) struct Peer {
    pub id: PeerId,
    pub spec: PeerSpec,
    pub authority: Authority,
    /// The authority again, ready for headers.
    pub host: HeaderValue,
    is_suspect: AtomicBool,
    logs_changes: bool,
}

impl Peer {
    pub(crate) fn new(spec: PeerSpec) -> Arc<Self> {
        Arc::new(Self::from_spec(spec))
    }

    /// For an experiment, whose failures are no change of state.
    pub(crate) fn unlogged(spec: PeerSpec) -> Arc<Self> {
        Arc::new(Self {
            logs_changes: false,
            ..Self::from_spec(spec)
        })
    }

    fn from_spec(spec: PeerSpec) -> Self {
        let authority = Authority::try_from(spec.address.to_string())
            .unwrap_or_else(|_| Authority::from_static(INVALID_HOST));
        let host = HeaderValue::from_str(authority.as_str())
            .unwrap_or(HeaderValue::from_static(INVALID_HOST));

        Self {
            id: PeerId::next(),
            spec,
            authority,
            host,
            is_suspect: AtomicBool::new(false),
            logs_changes: true,
        }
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
        self.is_suspect.load(Relaxed)
    }

    pub(crate) fn suspect(&self, cause: impl Display) {
        let was_suspect = self.is_suspect.swap(true, Relaxed);

        if !was_suspect && self.logs_changes {
            let server = self.spec.trust.name.to_str();
            tracing::warn!(address = %self.authority, %server, %cause, "endpoint is suspect");
        }
    }

    pub(crate) fn clear(&self) {
        let was_suspect = self.is_suspect.swap(false, Relaxed);

        if was_suspect && self.logs_changes {
            let server = self.spec.trust.name.to_str();
            tracing::info!(address = %self.authority, %server, "endpoint answers again");
        }
    }
}
