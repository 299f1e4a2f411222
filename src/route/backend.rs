//! One backend of an APIService: where it is now, and what is known of it across snapshots.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicU64, AtomicUsize, Ordering},
    },
};

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::verdict::{Reason, Verdict};
use crate::{
    api::{
        api_service::{BackendSpec, Location},
        discovery::Resource,
    },
    balance::endpoints::{Endpoints, Retries},
    resolve::{self, Resolution, Via},
    telemetry::traffic::Traffic,
    tls::Digest,
};

#[derive(Debug)]
pub(crate) struct Backend {
    pub name: Box<str>,
    pub spec: BackendSpec,
    pub resolution: Resolution,
    pub endpoints: Endpoints,
    pub state: Arc<BackendState>,
}

/// Lives as long as its APIService names the backend, and takes its metrics with it.
#[derive(Debug, Default)]
pub(crate) struct BackendState {
    pub traffic: Traffic,
    pub retries: Arc<Retries>,
    pub requests: AtomicUsize,
    pub watches: AtomicUsize,
    pub verdict: ArcSwap<Verdict>,
    /// How often it stopped being available, by reason.
    pub outages: Mutex<BTreeMap<Reason, u64>>,
    pub discovery: Mutex<Discovery>,
    /// Moves when the backend may have new OpenAPI documents.
    pub edition: AtomicU64,
}

#[derive(Debug, Default)]
pub(crate) struct Discovery {
    /// The last that could be read.
    pub resources: Option<Arc<[Resource]>>,
    /// Why the last attempt failed, if it did.
    pub error: Option<String>,
    pub etag: Option<http::HeaderValue>,
    /// When it was last fetched, and a digest of what the probe before that was answered.
    pub fetched: Option<(Instant, Digest)>,
}

impl Backend {
    pub(crate) fn is_available(&self) -> bool {
        self.state.verdict.load().reason.is_available()
    }

    pub(crate) fn resources(&self) -> Option<Arc<[Resource]>> {
        self.state.discovery.lock().resources.clone()
    }

    /// Available, with discovery that could be read.
    pub(crate) fn is_current(&self) -> bool {
        let discovery = self.state.discovery.lock();
        discovery.resources.is_some() && discovery.error.is_none() && self.is_available()
    }

    /// What the objects and the probes say now. `None` while a first probe could still pass.
    fn judge(&self) -> Option<(Reason, String)> {
        let of_resolver = |error: &resolve::Error| {
            let reason = match error {
                resolve::Error::Port { .. } => Reason::ServicePortError,
                resolve::Error::NoSlices { .. } => Reason::EndpointsNotFound,
                resolve::Error::NoEndpoints { .. } => Reason::MissingEndpoints,
                resolve::Error::UnsupportedType { .. } => Reason::FailedDiscoveryCheck,
            };
            (reason, error.to_string())
        };
        let via = match &self.resolution.outcome {
            Ok(via) => via,
            Err(error) => return Some(of_resolver(error)),
        };
        let (mut failure, mut undecided) = (None, false);
        for endpoint in self.endpoints.iter() {
            match &endpoint.probe().outcome {
                Some((_, Ok(()))) => return Some((Reason::Passed, "all checks passed".into())),
                Some((_, Err(cause))) => failure = failure.or_else(|| Some(cause.clone())),
                None => undecided = true,
            }
        }
        let failure = failure.filter(|_| !undecided)?;
        Some(match (via, &self.spec.location) {
            (Via::ClusterIp(Some(lack)), _) if failure.unreachable => of_resolver(lack),
            (Via::UnknownService, Location::Service { key, .. }) if failure.unreachable => (
                Reason::ServiceNotFound,
                format!("{} is not present", resolve::describe(key)),
            ),
            _ => (Reason::FailedDiscoveryCheck, failure.message),
        })
    }

    /// Brings the stored verdict up to date. Returns the reason it had, if that changed.
    pub(crate) fn update_verdict(&self) -> Option<Reason> {
        let (reason, message) = self.judge()?;
        let old = self.state.verdict.load_full();
        if (old.reason, &old.message) == (reason, &message) {
            return None;
        }
        let mut since = old.since;
        if old.reason.status() != reason.status() {
            since = jiff::Timestamp::now();
            self.state.edition.fetch_add(1, Ordering::Relaxed);
        }
        if old.reason.is_available() && !reason.is_available() {
            *self.state.outages.lock().entry(reason).or_default() += 1;
        }
        self.state.verdict.store(Arc::new(Verdict {
            reason,
            message,
            since,
        }));
        (old.reason != reason).then_some(old.reason)
    }
}
