//! Gets one new credential, from a plugin or an `auth-provider`.

use std::{collections::HashMap, time::Duration};

use http::{HeaderValue, Request, Response, Uri, header::AUTHORIZATION};
use jiff::Timestamp;
use kube::{
    client::{Body, ConfigExt},
    config::AuthProviderConfig,
};
use tokio::{task::spawn_blocking, time::timeout};
use tower::{BoxError, Layer, ServiceExt};

use super::credential::{Credential, InvalidToken, bearer};
use crate::cluster::{
    kubeconfig::AuthProvider,
    plugin::{self, Plugin},
};

const PROVIDER_TIMEOUT: Duration = Duration::from_secs(30);

/// For the log only. No caller may see one.
#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("the credential plugin {name:?} {error}")]
    Plugin { name: String, error: plugin::Error },
    #[error("the kubeconfig's auth-provider {0}; replace it with an exec plugin")]
    Provider(#[from] ProviderError),
    #[error(transparent)]
    Token(#[from] InvalidToken),
    #[error("the kubeconfig has changed or is no longer in use")]
    Stopped,
}

/// Without kube's own errors, which would quote what the provider's command printed.
#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum ProviderError {
    #[error("did not finish within {} s", PROVIDER_TIMEOUT.as_secs())]
    Timeout,
    #[error("crashed")]
    Crashed,
    #[error("is unknown, misconfigured or failing")]
    Load,
    #[error("could not refresh its token")]
    Refresh,
    #[error("gave no token")]
    NoToken,
}

pub(crate) enum Issuer {
    Plugin(Box<Plugin>),
    /// The `auth-provider` that plugins have replaced.
    Provider(AuthProviderConfig),
}

pub(super) struct Grant {
    pub credential: Credential,
    /// `None` if the issuer does not say.
    pub lifetime: Option<Duration>,
}

impl Issuer {
    pub(in crate::cluster) fn provider(provider: &AuthProvider) -> Self {
        let mut config = HashMap::new();
        for (key, value) in &provider.config.0 {
            config.insert(key.clone(), value.0.clone());
        }

        Self::Provider(AuthProviderConfig {
            name: provider.name.0.clone(),
            config,
            other: [].into(),
        })
    }

    pub(super) fn is_same_plugin(&self, other: &Self) -> bool {
        matches!((self, other), (Self::Plugin(one), Self::Plugin(other)) if one == other)
    }

    /// Adds what is issued to a copy of `base`.
    pub(super) async fn issue(&self, base: &Credential) -> Result<Grant, Error> {
        let credential = Credential::new(base.headers.clone(), base.identity.clone());

        match self {
            Self::Plugin(plugin) => ask_plugin(plugin, credential).await,
            Self::Provider(provider) => ask_provider(provider, credential).await,
        }
    }
}

async fn ask_plugin(plugin: &Plugin, mut credential: Credential) -> Result<Grant, Error> {
    let output = plugin.run().await.map_err(|error| Error::Plugin {
        name: plugin.name(),
        error,
    })?;

    if let Some(token) = output.token {
        credential.headers.insert(AUTHORIZATION, bearer(&token)?);
    }
    credential.identity = output.identity;

    let expiries = [output.expires, credential.certificate_expiry()];
    let first_expiry = expiries.into_iter().flatten().min();

    Ok(Grant {
        credential,
        lifetime: first_expiry.map(time_until),
    })
}

/// Zero if `moment` has passed.
fn time_until(moment: Timestamp) -> Duration {
    let remaining = Timestamp::now().duration_until(moment);

    remaining.try_into().unwrap_or_default()
}

async fn ask_provider(
    provider: &AuthProviderConfig,
    mut credential: Credential,
) -> Result<Grant, Error> {
    let answer = timeout(PROVIDER_TIMEOUT, provider_authorization(provider)).await;
    let authorization = answer.map_err(|_| ProviderError::Timeout)??;

    credential.headers.insert(AUTHORIZATION, authorization);
    Ok(Grant {
        credential,
        lifetime: None,
    })
}

/// kube offers a provider's token only as a layer, so a request is sent through that to read it.
async fn provider_authorization(
    provider: &AuthProviderConfig,
) -> Result<HeaderValue, ProviderError> {
    let mut config = Box::new(kube::Config::new(Uri::default()));
    config.auth_info.auth_provider = Some(provider.clone());

    let layer = match spawn_blocking(move || config.auth_layer()).await {
        Ok(Ok(Some(layer))) => layer,
        Ok(Ok(None)) => return Err(ProviderError::NoToken),
        Ok(Err(_)) => return Err(ProviderError::Load),
        Err(_) => return Err(ProviderError::Crashed),
    };

    let read_header = tower::service_fn(|mut request: Request<Body>| async move {
        let authorization = request.headers_mut().remove(AUTHORIZATION);
        Ok::<_, BoxError>(Response::new(authorization))
    });
    let service = layer.layer(read_header);

    let response = service.oneshot(Request::new(Body::empty())).await;
    let response = response.map_err(|_| ProviderError::Refresh)?;

    response.into_body().ok_or(ProviderError::NoToken)
}
