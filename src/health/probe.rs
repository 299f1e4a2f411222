//! One probe of one endpoint, and the discovery fetch that may follow it.

use std::{
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use bytes::Bytes;
use http::{HeaderValue, Response, StatusCode, header};
use tokio::{task::spawn_blocking, time::Instant};

use crate::{
    api::{
        api_service::Name,
        discovery::{Freshness, GroupList, Resource, ResourceList, V2_ACCEPT},
        header::as_aggregator,
        text,
    },
    auth::user::{AGGREGATOR, MASTERS},
    balance::endpoints::{Endpoint, Endpoints, ProbeFailure},
    route::backend::Backend,
    tls::{self, identity::Identity},
    upstream::{
        Client, Failure, dial,
        fetch::{self, Fetch},
    },
};

const PATIENCE: Duration = Duration::from_secs(5);
/// Discovery is also fetched whenever a probe's answer changes.
const DISCOVERY_EVERY: Duration = Duration::from_secs(60);

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error(transparent)]
    Fetch(#[from] fetch::Error),
    #[error("the route leads back to portico itself")]
    Loop,
    #[error("bad status: {0}")]
    Status(StatusCode),
}

/// Asks one endpoint, with the TLS settings and pools of real traffic.
pub(crate) struct Probe<'a> {
    pub client: &'a Client,
    pub identity: Option<&'a Arc<Identity>>,
    pub name: &'a Name,
    pub endpoint: &'a Arc<Endpoint>,
}

impl Probe<'_> {
    async fn get(
        &self,
        path: &str,
        accept: &'static str,
        etag: Option<HeaderValue>,
    ) -> Result<Response<Bytes>, fetch::Error> {
        let mut headers = as_aggregator(AGGREGATOR, Some(MASTERS), accept);
        headers.extend(etag.map(|etag| (header::IF_NONE_MATCH, etag)));
        let only = Endpoints::only(self.endpoint);
        self.client
            .fetch(Fetch {
                endpoints: &only,
                identity: self.identity,
                path,
                headers,
                body: None,
                timeout: PATIENCE,
            })
            .await
    }

    /// The body of `GET /apis/GROUP/VERSION`.
    pub(crate) async fn check(&self) -> Result<Bytes, Error> {
        let response = self
            .get(&format!("/{}", self.name.path()), "application/json", None)
            .await?;
        match response.status() {
            status if status.is_success() => Ok(response.into_body()),
            StatusCode::LOOP_DETECTED => Err(Error::Loop),
            status => Err(Error::Status(status)),
        }
    }

    /// The backend's resources from aggregated discovery, else from `legacy`, the answer to `check`.
    /// `None` if they are unchanged since `etag`.
    pub(crate) async fn discover(
        &self,
        legacy: Bytes,
        etag: Option<HeaderValue>,
    ) -> Result<Option<(Vec<Resource>, Option<HeaderValue>)>, String> {
        let root = if self.name.group().is_empty() {
            "/api"
        } else {
            "/apis"
        };
        let aggregated = match self.get(root, V2_ACCEPT, etag.clone()).await {
            Ok(response) if response.status() == StatusCode::NOT_MODIFIED && etag.is_some() => {
                return Ok(None);
            }
            Err(error @ fetch::Error::TooLarge) => return Err(format!("{root}: {error}")),
            other => other
                .ok()
                .filter(|response| response.status() == StatusCode::OK),
        };
        let name = self.name.clone();
        let parse = move || {
            let from_v2 = aggregated.and_then(|it| {
                Some((
                    find_version(it.body(), &name)?,
                    it.headers().get(header::ETAG).cloned(),
                ))
            });
            let from_legacy = || ResourceList::parse(&legacy).map(|list| (list.into_v2(), None));
            let invalid = |error| {
                format!(
                    "/{} is not an APIResourceList: {}",
                    name.path(),
                    text::chain(&error)
                )
            };
            from_v2
                .map_or_else(from_legacy, Ok)
                .map(Some)
                .map_err(invalid)
        };
        spawn_blocking(parse)
            .await
            .map_err(|error| error.to_string())?
    }

    /// Probes, and records the result. Returns whether the backend's discovery changed.
    pub(crate) async fn run(&self, backend: &Backend) -> bool {
        let (changed, outcome) = match self.check().await {
            Ok(legacy) => {
                self.endpoint.peer.clear();
                (self.refresh_discovery(backend, legacy).await, Ok(()))
            }
            Err(error) => {
                let unreachable = matches!(
                    error,
                    Error::Fetch(fetch::Error::Send(
                        Failure::Dial(dial::Error::Dns(_) | dial::Error::Connect(_))
                            | Failure::Timeout
                    ))
                );
                let message = format!(
                    "failing or missing response from /{}: {error}",
                    self.name.path()
                );
                (
                    false,
                    Err(ProbeFailure {
                        message,
                        unreachable,
                    }),
                )
            }
        };
        let cause = outcome
            .as_ref()
            .err()
            .map(|failure| failure.message.clone());
        // A lone endpoint's story is told by the verdict, and an unreachable one's by its peer.
        if self.endpoint.record(outcome)
            && backend.endpoints.iter().len() > 1
            && !self.endpoint.peer.is_suspect()
        {
            let (apiservice, address) = (self.name, &self.endpoint.peer.authority);
            if let Some(cause) = cause {
                tracing::warn!(%apiservice, %address, %cause, "endpoint fails its probe");
            } else {
                tracing::info!(%apiservice, %address, "endpoint passes its probe");
            }
        }
        changed
    }

    async fn refresh_discovery(&self, backend: &Backend, legacy: Bytes) -> bool {
        let digest = tls::sha256(&legacy);
        let etag = {
            let mut known = backend.state.discovery.lock();
            let fresh = known
                .fetched
                .is_some_and(|(at, before)| before == digest && at.elapsed() < DISCOVERY_EVERY);
            if fresh && backend.is_available() {
                return false;
            }
            known.fetched = Some((Instant::now(), digest));
            known.etag.clone()
        };
        let outcome = self.discover(legacy, etag).await;
        let mut known = backend.state.discovery.lock();
        let error = outcome.as_ref().err().cloned();
        let mut changed = known.error != error;
        if let Some(error) = error.as_ref().filter(|_| changed) {
            tracing::warn!(apiservice = %self.name, backend = %backend.name, %error, "discovery cannot be read, so it is stale");
        }
        known.error = error;
        if let Ok(Some((resources, etag))) = outcome {
            changed |= known.resources.as_deref() != Some(&resources);
            (known.resources, known.etag) = (Some(resources.into()), etag);
        }
        if changed {
            backend.state.edition.fetch_add(1, Ordering::Relaxed);
        }
        changed
    }
}

fn find_version(document: &[u8], name: &Name) -> Option<Vec<Resource>> {
    let groups = serde_json::from_slice::<GroupList>(document).ok()?.items;
    let mut versions = groups
        .into_iter()
        .filter(|group| group.metadata.name == name.group())
        .flat_map(|group| group.versions);
    let mut version =
        versions.find(|it| it.version == name.version() && it.freshness == Freshness::Current)?;
    version
        .resources
        .retain(|resource| !resource.resource.is_empty());
    Some(version.resources)
}
