//! What portico presents to its cluster, and when it gets that anew.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use http::{HeaderMap, HeaderValue, Request, Response, header::AUTHORIZATION};
use jiff::Timestamp;
use kube::client::{Body, ConfigExt};
use tokio::{
    sync::Mutex,
    task::{spawn_blocking, spawn_local},
    time::{Instant, timeout},
};
use tower::{BoxError, Layer, ServiceExt};

use super::plugin::{self, Plugin};
use crate::{net::backoff::Backoff, tls::identity::Identity};

/// The least time between two runs, which grows while their results do not work.
const PAUSE: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(8));
/// A credential that was refused after this long has worked.
const WORKED_AFTER: Duration = Duration::from_secs(60);
const PROVIDER_TIMEOUT: Duration = Duration::from_secs(30);

/// For the log only. No caller may see one.
#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("the credential plugin {name:?} {error}")]
    Plugin { name: String, error: plugin::Error },
    /// kube's own error would quote what the provider's command printed.
    #[error("the kubeconfig's auth-provider gave no token; replace it with an exec plugin")]
    Provider,
    #[error("the token is empty, or has characters that no header may hold")]
    Token,
    #[error("portico is shutting down")]
    Stopped,
}

/// Everything that identifies portico in one request.
#[derive(Default)]
pub(crate) struct Credential {
    pub headers: HeaderMap,
    pub identity: Option<Arc<Identity>>,
    rejected: AtomicBool,
}

impl Credential {
    pub(super) fn new(headers: HeaderMap, identity: Option<Arc<Identity>>) -> Self {
        Self {
            headers,
            identity,
            rejected: AtomicBool::new(false),
        }
    }

    /// Notes a 401.
    pub(crate) fn reject(&self) {
        self.rejected.store(true, Relaxed);
    }
}

pub(super) fn bearer(token: &str) -> Result<HeaderValue, Error> {
    let token = token.trim();
    let value = HeaderValue::try_from(format!("Bearer {token}"))
        .ok()
        .filter(|_| !token.is_empty());

    let mut value = value.ok_or(Error::Token)?;
    value.set_sensitive(true);
    Ok(value)
}

pub(crate) enum Credentials {
    Fixed(Arc<Credential>),
    Issued(Arc<Issued>),
}

pub(super) enum Issuer {
    Plugin(Box<Plugin>),
    /// The `auth-provider` that plugins have replaced.
    Provider(Box<kube::Config>),
}

/// A credential that is fetched when first needed, and again once it has expired or been refused.
pub(crate) struct Issued {
    issuer: Issuer,
    /// What the kubeconfig itself adds to every request.
    base: Credential,
    /// Locked during a run, so that concurrent requests share it.
    state: Arc<Mutex<State>>,
    certificate_expiry: parking_lot::Mutex<Option<Timestamp>>,
}

struct State {
    last: Option<Run>,
    pause: Backoff,
}

struct Run {
    outcome: Result<Arc<Credential>, Error>,
    ended: Instant,
    lifetime: Option<Duration>,
    pause: Duration,
}

impl Credentials {
    pub(super) fn issued(issuer: Issuer, base: Credential) -> Self {
        let state = Arc::new(Mutex::new(State {
            last: None,
            pause: PAUSE,
        }));

        Self::Issued(Arc::new(Issued {
            issuer,
            base,
            state,
            certificate_expiry: parking_lot::Mutex::default(),
        }))
    }

    /// Must be called on a local runtime.
    pub(crate) async fn get(&self) -> Result<Arc<Credential>, Error> {
        match self {
            Self::Fixed(credential) => Ok(credential.clone()),
            Self::Issued(issued) => issued.get().await,
        }
    }

    pub(crate) fn certificate_expiry(&self) -> Option<Timestamp> {
        match self {
            Self::Fixed(credential) => credential
                .identity
                .as_ref()
                .map(|identity| identity.not_after),
            Self::Issued(issued) => *issued.certificate_expiry.lock(),
        }
    }
}

impl Issued {
    async fn get(self: &Arc<Self>) -> Result<Arc<Credential>, Error> {
        let mut state = self.state.clone().lock_owned().await;
        if let Some(run) = state.last.as_ref().filter(|run| !run.is_due()) {
            return run.outcome.clone();
        }

        // A task of its own, or a plugin that is slower than a request's deadline would never finish.
        let this = self.clone();
        let run = spawn_local(async move {
            if state.last.as_ref().is_some_and(Run::has_worked) {
                state.pause.reset();
            }

            let (outcome, lifetime) = match this.issue().await {
                Ok((credential, lifetime)) => (Ok(Arc::new(credential)), lifetime),
                Err(error) => (Err(error), None),
            };

            let pause = state.pause.next_pause();
            state.last = Some(Run {
                outcome: outcome.clone(),
                ended: Instant::now(),
                lifetime,
                pause,
            });
            outcome
        });

        run.await.unwrap_or(Err(Error::Stopped))
    }

    /// A new credential, and how long it lasts if the issuer says so.
    async fn issue(&self) -> Result<(Credential, Option<Duration>), Error> {
        let mut credential = Credential::new(self.base.headers.clone(), self.base.identity.clone());
        let mut expiries = Vec::new();

        match &self.issuer {
            Issuer::Plugin(plugin) => {
                let output = plugin.run().await.map_err(|error| Error::Plugin {
                    name: plugin.name(),
                    error,
                })?;

                if let Some(token) = output.token {
                    credential.headers.insert(AUTHORIZATION, bearer(&token)?);
                }
                expiries.extend(output.expires);
                expiries.extend(output.identity.as_ref().map(|identity| identity.not_after));
                credential.identity = output.identity;
            }
            Issuer::Provider(config) => {
                let authorization = timeout(PROVIDER_TIMEOUT, ask_provider(config.clone())).await;
                credential.headers.insert(
                    AUTHORIZATION,
                    authorization.ok().flatten().ok_or(Error::Provider)?,
                );
            }
        }

        *self.certificate_expiry.lock() = credential
            .identity
            .as_ref()
            .map(|identity| identity.not_after);

        let left = |expiry| {
            Timestamp::now()
                .duration_until(expiry)
                .try_into()
                .unwrap_or_default()
        };
        Ok((credential, expiries.into_iter().min().map(left)))
    }
}

impl Run {
    fn is_due(&self) -> bool {
        let age = self.ended.elapsed();
        let has_expired = self.lifetime.is_some_and(|lifetime| age >= lifetime);

        age >= self.pause && (has_expired || self.is_useless())
    }

    fn is_useless(&self) -> bool {
        match &self.outcome {
            Ok(credential) => {
                credential.rejected.load(Relaxed) || self.lifetime == Some(Duration::ZERO)
            }
            Err(_) => true,
        }
    }

    fn has_worked(&self) -> bool {
        !self.is_useless() || self.ended.elapsed() >= WORKED_AFTER
    }
}

/// kube offers a provider's token only as a layer, so a request is sent through that to read it.
async fn ask_provider(config: Box<kube::Config>) -> Option<HeaderValue> {
    let layer = spawn_blocking(move || config.auth_layer())
        .await
        .ok()?
        .ok()??;

    let read_header = tower::service_fn(|mut request: Request<Body>| async move {
        Ok::<_, BoxError>(Response::new(request.headers_mut().remove(AUTHORIZATION)))
    });
    let response = layer
        .layer(read_header)
        .oneshot(Request::new(Body::empty()))
        .await;

    response.ok()?.into_body()
}
