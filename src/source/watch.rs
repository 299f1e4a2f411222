//! Follows one kind of cluster object with kube's watcher.

use std::{
    borrow::Cow,
    collections::BTreeMap,
    fmt::Debug,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use futures_util::StreamExt;
use k8s_openapi::{
    api::{core::v1 as core, discovery::v1 as discovery},
    apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time},
    kube_aggregator::pkg::apis::apiregistration::v1 as apiregistration,
};
use kube::{
    Api, Resource,
    core::DynamicResourceScope,
    runtime::watcher::{self, Event},
};
use serde::{Deserialize, Deserializer, de::DeserializeOwned};
use serde_json::Value;

use super::{
    generations::{Edition, Uid},
    store::{Change, Item},
};
use crate::{
    api::{
        api_service::ApiService,
        endpoint_slice::EndpointSlice,
        field::{Findings, ObjectKey},
        origin::{ClusterId, Origin},
        service::Service,
        text,
    },
    telemetry::logs::LastError,
};

const FIRST_PAUSE: Duration = Duration::from_millis(100);
/// Short, because routes must catch up within 5 s of kube-apiserver's return.
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

/// One of portico's small types, and the Kubernetes type that it is read from.
pub(crate) trait Watched: Clone + Debug + Send + Sync + 'static {
    type Full: Resource<DynamicType = ()> + DeserializeOwned;

    fn read(object: &Self::Full) -> Self;
}

impl Watched for ApiService {
    type Full = apiregistration::APIService;

    fn read(object: &Self::Full) -> Self {
        let mut findings = Findings::default();
        let api_service = Self::read(object, Origin::cluster(ClusterId::HOME), &mut findings);
        for finding in findings.0 {
            let problem = text::printable(&format!("{}: {}", finding.field, finding.message));
            tracing::warn!(apiservice = %api_service.name, %problem, "a cluster APIService has a problem");
        }
        api_service
    }
}

impl Watched for Service {
    type Full = core::Service;

    fn read(object: &Self::Full) -> Self {
        Self::read(
            object,
            Origin::cluster(ClusterId::HOME),
            &mut Findings::default(),
        )
    }
}

impl Watched for EndpointSlice {
    type Full = discovery::EndpointSlice;

    fn read(object: &Self::Full) -> Self {
        Self::read(
            object,
            Origin::cluster(ClusterId::HOME),
            &mut Findings::default(),
        )
    }
}

/// A ConfigMap's `data`.
impl Watched for BTreeMap<String, String> {
    type Full = core::ConfigMap;

    fn read(object: &Self::Full) -> Self {
        object.data.clone().unwrap_or_default()
    }
}

/// Decodes to the small type at once, and never fails, so that one bad object cannot spoil a list.
/// kube's `DeserializeGuard` would keep each whole object, and fails on bad metadata.
#[derive(Clone, Debug)]
struct Reduced<T> {
    meta: Box<ObjectMeta>,
    item: Item<T>,
}

impl<'de, T: Watched> Deserialize<'de> for Reduced<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut object = Value::deserialize(deserializer)?;
        if let Some(Value::Object(metadata)) = object.get_mut("metadata") {
            metadata.remove("managedFields");
        }
        let metadata = &object["metadata"];
        let field = |name: &str| metadata[name].as_str().map(str::to_owned);
        let meta = ObjectMeta {
            name: field("name"),
            namespace: field("namespace"),
            resource_version: field("resourceVersion"),
            ..ObjectMeta::default()
        };
        let edition = Edition {
            uid: Uid::new(metadata["uid"].as_str().unwrap_or_default()),
            generation: metadata["generation"].as_i64().unwrap_or_default(),
            created: Time::deserialize(&metadata["creationTimestamp"])
                .map_or(0, |time| time.0.as_second()),
        };
        let key = ObjectKey::of(ClusterId::HOME, &meta);
        let full = T::Full::deserialize(&object).inspect_err(|error| {
            let (object, error) = (text::printable(&key.to_string()), text::chain(error));
            tracing::warn!(kind = %T::Full::kind(&()), %object, %error, "ignoring an object that cannot be decoded");
        });
        Ok(Self {
            meta: meta.into(),
            item: Item {
                key,
                edition,
                value: full.ok().map(|full| Arc::new(T::read(&full))),
            },
        })
    }
}

impl<T: Watched> Resource for Reduced<T> {
    type DynamicType = ();
    type Scope = DynamicResourceScope;

    fn kind((): &()) -> Cow<'_, str> {
        T::Full::kind(&())
    }

    fn group((): &()) -> Cow<'_, str> {
        T::Full::group(&())
    }

    fn version((): &()) -> Cow<'_, str> {
        T::Full::version(&())
    }

    fn plural((): &()) -> Cow<'_, str> {
        T::Full::plural(&())
    }

    fn meta(&self) -> &ObjectMeta {
        &self.meta
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.meta
    }
}

/// Hands each burst of changes to `apply`, for ever. `only` limits the watch to one object, and
/// `current` says whether the watch is up.
pub(crate) async fn follow<T: Watched>(
    client: kube::Client,
    only: Option<ObjectKey>,
    current: Arc<AtomicBool>,
    mut apply: impl FnMut(Vec<Change<T>>),
) {
    let mut config = watcher::Config::default();
    let api: Api<Reduced<T>> = match &only {
        Some(key) => {
            config = config.fields(&format!("metadata.name={}", key.name));
            Api::namespaced_with(client, &key.namespace, &())
        }
        None => Api::all(client),
    };
    let kind = T::Full::plural(&());
    let (mut last_error, mut pause) = (LastError::default(), FIRST_PAUSE);
    loop {
        // Any error starts again with a list. Resuming could stick at a version that is too old, or,
        // after etcd was restored, at one that does not exist yet.
        let began = tokio::time::Instant::now();
        let error = until_error(api.clone(), config.clone(), |changes| {
            apply(changes);
            current.store(true, Ordering::Relaxed);
            if last_error.clear() {
                tracing::info!(%kind, "watching the cluster again");
            }
        });
        let error = error.await;
        current.store(false, Ordering::Relaxed);
        if last_error.is_new(&error) {
            tracing::warn!(%kind, %error, "cannot watch the cluster; its last known objects keep serving");
        }
        pause = if began.elapsed() > Duration::from_secs(10) {
            FIRST_PAUSE
        } else {
            LONGEST_PAUSE.min(pause * 2)
        };
        tokio::time::sleep(pause.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
    }
}

async fn until_error<T: Watched>(
    api: Api<Reduced<T>>,
    config: watcher::Config,
    mut apply: impl FnMut(Vec<Change<T>>),
) -> String {
    // Nothing after the first error counts: the watcher would resume instead of listing.
    let mut failed = false;
    let events = watcher::watcher(api, config).take_while(move |event| {
        std::future::ready(!std::mem::replace(&mut failed, event.is_err()))
    });
    let mut bursts = pin!(events.ready_chunks(256));
    let mut listed = Vec::new();
    while let Some(burst) = bursts.next().await {
        let (mut changes, mut failure) = (Vec::new(), None);
        for event in burst {
            match event {
                Ok(Event::Init) => listed.clear(),
                Ok(Event::InitApply(object)) => listed.push(object.item),
                Ok(Event::InitDone) => changes.push(Change::Listed(std::mem::take(&mut listed))),
                Ok(Event::Apply(object)) => changes.push(Change::Applied(object.item)),
                Ok(Event::Delete(object)) => changes.push(Change::Deleted(object.item)),
                Err(error) => failure = Some(describe(&error)),
            }
        }
        if !changes.is_empty() {
            apply(changes);
        }
        if let Some(failure) = failure {
            return failure;
        }
    }
    "the watch ended".into()
}

fn describe(error: &watcher::Error) -> String {
    use watcher::Error::{InitialListFailed, WatchError, WatchFailed, WatchStartFailed};
    match error {
        WatchError(status)
        | InitialListFailed(kube::Error::Api(status))
        | WatchStartFailed(kube::Error::Api(status)) => text::printable(&status.message),
        InitialListFailed(kube::Error::Service(error))
        | WatchStartFailed(kube::Error::Service(error)) => text::chain(&**error),
        WatchFailed(error) => text::chain(error),
        other => text::chain(other),
    }
}
