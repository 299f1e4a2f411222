//! The kube-apiservers, reached through the same pools and health code as any backend.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize},
    },
    time::Duration,
};

use arc_swap::ArcSwap;
use bytes::Bytes;
use http::{HeaderMap, Response, StatusCode};
use parking_lot::Mutex;

use super::{
    access::Access,
    credentials::{self, Credential},
};
use crate::{
    api::origin::TrustLevel,
    balance::{
        endpoints::{Endpoint, Endpoints},
        peer::{Peer, PeerSpec},
    },
    net::address::Address,
    telemetry::traffic::Traffic,
    tls::{identity::Identity, trust::Trust},
    upstream::{
        Client,
        fetch::{self, Fetch},
    },
};

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error(transparent)]
    Credentials(#[from] credentials::Error),
    #[error("the credential plugin has not finished")]
    SlowPlugin,
    #[error(transparent)]
    Fetch(#[from] fetch::Error),
}

pub(crate) struct ApiServers {
    /// From `--apiserver`.
    overrides: Vec<Address>,
    pub link: ArcSwap<Link>,
    pub relay: ArcSwap<Relay>,
    pub traffic: Traffic,
    /// Callers' watches and tunnels.
    pub open_watches: AtomicUsize,
    /// The first round of checks is over.
    pub checked: AtomicBool,
    /// Whether each of portico's own watches works, by resource.
    pub watches_up: Mutex<BTreeMap<&'static str, Arc<AtomicBool>>>,
}

/// The servers and portico's own credentials, replaced together when the kubeconfig changes.
pub(crate) struct Link {
    pub access: Access,
    pub endpoints: Endpoints,
}

/// Whether callers whom portico identified can be passed to kube-apiserver.
pub(crate) enum Relay {
    NoCertificate,
    /// No kube-apiserver has answered the proof yet, or since it was last unreachable.
    Unproved,
    Disproved,
    Proved {
        identity: Arc<Identity>,
        endpoints: Endpoints,
    },
}

impl ApiServers {
    pub(crate) fn new(access: Access, overrides: Vec<Address>) -> Self {
        let link = Link::new(access, &overrides, &Endpoints::default());
        let relay = ArcSwap::from_pointee(Relay::Unproved);
        Self {
            overrides,
            link: ArcSwap::from_pointee(link),
            relay,
            traffic: Traffic::default(),
            open_watches: AtomicUsize::default(),
            checked: AtomicBool::default(),
            watches_up: Mutex::default(),
        }
    }

    pub(crate) fn reload(&self, access: Access) {
        self.link.store(Arc::new(Link::new(
            access,
            &self.overrides,
            &self.link.load().endpoints,
        )));
    }

    /// A change to any of these calls for loading the kubeconfig again.
    pub(crate) fn files(&self) -> Vec<std::path::PathBuf> {
        self.link.load().access.files.clone()
    }

    /// When portico's own client certificate expires, if it has one.
    pub(crate) fn certificate_expiry(&self) -> Option<jiff::Timestamp> {
        self.link.load().access.credentials.certificate_expiry()
    }

    pub(crate) fn addresses(&self) -> Vec<Address> {
        self.link
            .load()
            .endpoints
            .iter()
            .map(|endpoint| endpoint.peer.spec.address.clone())
            .collect()
    }

    /// A request with portico's own credentials. After a 401 it is sent once more if there are new ones.
    pub(crate) async fn fetch(
        &self,
        client: &Client,
        path: &str,
        headers: HeaderMap,
        body: Option<Vec<u8>>,
        timeout: Duration,
    ) -> Result<Response<Bytes>, Error> {
        let link = self.link.load_full();
        let send = async |credential: &Credential| {
            let mut headers = headers.clone();
            headers.extend(credential.headers.clone());

            let identity = credential.identity.as_ref();
            client
                .fetch(Fetch {
                    endpoints: &link.endpoints,
                    identity,
                    path,
                    headers,
                    body: body.clone(),
                    timeout,
                })
                .await
        };

        let credential = link.credential(timeout).await?;
        let response = send(&credential).await?;
        if response.status() != StatusCode::UNAUTHORIZED {
            return Ok(response);
        }

        credential.reject();
        let renewed = link.credential(timeout).await?;
        if Arc::ptr_eq(&renewed, &credential) {
            return Ok(response);
        }

        Ok(send(&renewed).await?)
    }
}

impl Link {
    pub(super) async fn credential(&self, timeout: Duration) -> Result<Arc<Credential>, Error> {
        let credential = tokio::time::timeout(timeout, self.access.credentials.get()).await;

        Ok(credential.map_err(|_| Error::SlowPlugin)??)
    }

    /// Keeps the endpoints that are unchanged, and with them their connections and health.
    fn new(access: Access, overrides: &[Address], old: &Endpoints) -> Self {
        let addresses = if overrides.is_empty() {
            std::slice::from_ref(&access.server)
        } else {
            overrides
        };
        let endpoint = |address: &Address| {
            // A host that is no valid TLS name gets one that no certificate has.
            let host = || {
                address
                    .host
                    .to_string()
                    .try_into()
                    .unwrap_or_else(|_| std::net::Ipv4Addr::UNSPECIFIED.into())
            };
            let trust = Trust {
                name: access.server_name.clone().unwrap_or_else(host),
                roots: access.roots.clone(),
            };
            let spec = PeerSpec::new(address.clone(), trust, TrustLevel::Operator);
            old.iter()
                .find(|it| it.peer.spec == spec)
                .cloned()
                .unwrap_or_else(|| Endpoint::new(Peer::new(spec)))
        };
        Self {
            endpoints: Endpoints::equal(addresses.iter().map(endpoint), old.retries.clone()),
            access,
        }
    }
}
