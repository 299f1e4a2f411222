//! Backends' OpenAPI documents, fetched when a client asks and kept for a while.

use std::{
    collections::HashMap,
    sync::{Arc, Weak, atomic::Ordering},
    time::Duration,
};

use arc_swap::ArcSwapOption;
use bytes::Bytes;
use futures_util::future::join_all;
use http::StatusCode;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::{
    sync::{Semaphore, watch},
    task::spawn_local,
    time::{Instant, timeout_at},
};

use super::{convert, spec};
use crate::{
    api::{api_service::Name, header::as_aggregator, text},
    discovery::{encode, offload},
    route::{
        backend::{Backend, BackendState},
        snapshot::Route,
    },
    telemetry::logs::LastError,
    tls::identity::Identity,
    upstream::{
        Client,
        fetch::{self, Fetch},
    },
};

const KEEP: Duration = Duration::from_secs(30);
const KEEP_ABSENCE: Duration = Duration::from_secs(5);
const FETCH_TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Form {
    /// The backend's own part of its v2 document.
    V2,
    /// The hash of its v3 document, or the document itself if it had to be converted.
    V3Hash,
    V3Document,
}

impl Form {
    /// How long after a fetch began a client still waits for it. kubectl reads the v3 index for every
    /// group, so one slow backend may delay it only briefly.
    fn patience(self) -> Duration {
        Duration::from_millis(if self == Self::V2 { 3000 } else { 750 })
    }
}

#[derive(Clone)]
pub(super) struct Spec {
    pub hash: String,
    /// `None` if the backend serves it.
    pub document: Option<Bytes>,
}

#[derive(Default)]
struct Slot {
    /// Keeps the address that is the slot's key from being reused.
    owner: Weak<BackendState>,
    spec: Option<Spec>,
    /// When the last fetch ended, and for which edition of the backend.
    fetched: Option<(Instant, u64)>,
    running: Option<(Instant, watch::Receiver<()>)>,
    last_error: LastError,
}

enum Fault {
    /// The last good document keeps serving.
    Unreachable(String),
    Broken(String),
}

pub(crate) struct Specs {
    identity: Arc<ArcSwapOption<Identity>>,
    slots: Mutex<HashMap<(usize, Form), Slot>>,
    fetches: Semaphore,
}

impl Specs {
    pub(crate) fn new(identity: Arc<ArcSwapOption<Identity>>) -> Arc<Self> {
        Arc::new(Self {
            identity,
            slots: Mutex::default(),
            fetches: Semaphore::new(64),
        })
    }

    pub(super) fn forget_deleted(&self) {
        self.slots
            .lock()
            .retain(|_, slot| slot.owner.strong_count() > 0);
    }

    /// The specs of those of a route's backends that have one.
    pub(super) async fn of(
        self: &Arc<Self>,
        route: &Route,
        form: Form,
        client: &Client,
    ) -> Vec<Spec> {
        let specs = route
            .backends
            .iter()
            .map(|backend| self.get(&route.spec.name, backend, form, client));
        join_all(specs).await.into_iter().flatten().collect()
    }

    async fn get(
        self: &Arc<Self>,
        name: &Name,
        backend: &Arc<Backend>,
        form: Form,
        client: &Client,
    ) -> Option<Spec> {
        let key = (Arc::as_ptr(&backend.state).addr(), form);
        let running = {
            let mut slots = self.slots.lock();
            let slot = slots.entry(key).or_insert_with(|| Slot {
                owner: Arc::downgrade(&backend.state),
                ..Slot::default()
            });
            let (edition, keep) = (
                backend.state.edition.load(Ordering::Relaxed),
                if slot.spec.is_some() {
                    KEEP
                } else {
                    KEEP_ABSENCE
                },
            );
            let fresh = slot
                .fetched
                .is_some_and(|(at, then)| then == edition && at.elapsed() < keep);
            if !fresh && slot.running.is_none() && backend.is_available() {
                let (done, waiting) = watch::channel(());
                slot.running = Some((Instant::now(), waiting));
                let (this, name, backend, client) =
                    (self.clone(), name.clone(), backend.clone(), client.clone());
                spawn_local(async move {
                    let _place = this.fetches.acquire().await;
                    let source = Source {
                        name: &name,
                        backend: &backend,
                        client: &client,
                        identity: this.identity.load_full(),
                    };
                    let outcome = Box::pin(source.fetch(form)).await;
                    if let Some(slot) = this.slots.lock().get_mut(&key) {
                        slot.settle(outcome, edition, &name);
                    }
                    drop(done);
                });
            }
            slot.running.clone()
        };
        if let Some((began, mut waiting)) = running {
            let _ = timeout_at(began + form.patience(), waiting.changed()).await;
        }
        self.slots.lock().get(&key)?.spec.clone()
    }
}

impl Slot {
    fn settle(&mut self, outcome: Result<Option<Spec>, Fault>, edition: u64, apiservice: &Name) {
        (self.fetched, self.running) = (Some((Instant::now(), edition)), None);
        let (cause, message) = match outcome {
            Ok(spec) => {
                self.spec = spec;
                self.last_error.clear();
                return;
            }
            Err(Fault::Unreachable(cause)) => (cause, "an OpenAPI document cannot be fetched"),
            Err(Fault::Broken(cause)) => {
                self.spec = None;
                (cause, "an OpenAPI document is broken and left out")
            }
        };
        if self.last_error.is_new(&cause) {
            tracing::warn!(%apiservice, cause = %text::printable(&format!("{cause:.500}")), "{message}");
        }
    }
}

struct Source<'a> {
    name: &'a Name,
    backend: &'a Backend,
    client: &'a Client,
    identity: Option<Arc<Identity>>,
}

impl Source<'_> {
    /// `None` for a 404, which is normal.
    async fn get(&self, path: &str) -> Result<Option<Bytes>, Fault> {
        let headers = as_aggregator("system:aggregator", None, "application/json");
        let fetch = Fetch {
            endpoints: &self.backend.endpoints,
            identity: self.identity.as_ref(),
            path,
            headers,
            body: None,
            timeout: FETCH_TIMEOUT,
        };
        match self.client.fetch(fetch).await {
            Ok(response) if response.status() == StatusCode::OK => Ok(Some(response.into_body())),
            Ok(response) if response.status() == StatusCode::NOT_FOUND => Ok(None),
            Ok(response) => Err(Fault::Unreachable(format!(
                "{path} answered {}",
                response.status()
            ))),
            Err(error @ fetch::Error::TooLarge) => Err(Fault::Broken(format!("{path}: {error}"))),
            Err(error) => Err(Fault::Unreachable(format!("{path}: {error}"))),
        }
    }

    /// Fetches a document and keeps what `reduce` makes of it.
    async fn document(
        &self,
        path: &str,
        reduce: fn(&[u8], &str) -> Result<Option<Value>, String>,
    ) -> Result<Option<Spec>, Fault> {
        let Some(document) = self.get(path).await? else {
            return Ok(None);
        };
        let prefix = self.name.path();
        let reduced = offload(move || {
            let document = reduce(&document, &prefix)?.map(|value| Bytes::from(value.to_string()));
            Ok(document.map(|document| Spec {
                hash: encode::hash(&document),
                document: Some(document),
            }))
        });
        let reduced: Result<_, String> = reduced
            .await
            .unwrap_or_else(|status| Err(status.message().into()));
        reduced.map_err(|cause| Fault::Broken(format!("{path}: {cause}")))
    }

    async fn fetch(&self, form: Form) -> Result<Option<Spec>, Fault> {
        if form == Form::V2 {
            return self.document("/openapi/v2", spec::own_part).await;
        }
        let Some(index) = self.get("/openapi/v3").await? else {
            return self
                .document("/openapi/v2", |document, prefix| {
                    Ok(spec::own_part(document, prefix)?.map(convert::to_v3))
                })
                .await;
        };
        let key = self.name.path();
        let listed = offload(move || listed_hash(&index, &key))
            .await
            .unwrap_or_else(|status| Err(status.message().into()));
        match listed.map_err(|cause| Fault::Broken(format!("/openapi/v3: {cause}")))? {
            None => Ok(None),
            Some(hash) if form == Form::V3Hash && !hash.is_empty() => Ok(Some(Spec {
                hash,
                document: None,
            })),
            Some(_) => {
                self.document(&format!("/openapi/v3/{}", self.name.path()), own_v3_part)
                    .await
            }
        }
    }
}

/// The hash that an index gives for a group, which is empty if it gives none that is safe in a URL.
fn listed_hash(index: &[u8], key: &str) -> Result<Option<String>, String> {
    let index: Value =
        serde_json::from_slice(index).map_err(|error| format!("it is not JSON: {error}"))?;
    let url = index["paths"][key]["serverRelativeURL"].as_str();
    let hash = |url: &str| {
        url.split_once("?hash=")
            .map(|(_, hash)| hash.to_owned())
            .filter(|hash| hash.bytes().all(|b| b.is_ascii_alphanumeric()))
    };
    Ok(url.map(|url| {
        hash(url)
            .filter(|hash| hash.len() <= 256)
            .unwrap_or_default()
    }))
}

fn own_v3_part(document: &[u8], prefix: &str) -> Result<Option<Value>, String> {
    let mut document: Value =
        serde_json::from_slice(document).map_err(|error| format!("it is not JSON: {error}"))?;
    if !document["openapi"].is_string() {
        return Err("it is not OpenAPI v3".into());
    }
    spec::retain_paths(&mut document, spec::V3_SECTIONS, |path| {
        spec::is_under(path, prefix)
    });
    Ok(Some(document))
}
