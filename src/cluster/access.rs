//! portico's own way into a cluster, from a kubeconfig or a service account. kube reads the file and
//! supplies tokens; TLS is portico's, since kube's refuses version 1 certificates.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use futures_util::FutureExt;
use http::{HeaderMap, Request, Response};
use kube::{
    client::{
        Body, ConfigExt,
        middleware::{AuthLayer, ExtraHeadersLayer},
    },
    config::{KubeConfigOptions, Kubeconfig},
};
use rustls::pki_types::ServerName;
use secrecy::ExposeSecret;
use tower::{BoxError, Layer, ServiceExt};

use crate::{
    api::{api_service::TrustSpec, text},
    net::{address::Address, file},
    tls::{self, certificate, identity::Identity},
};

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct Error(String);

impl Error {
    /// The first line only: a YAML error goes on to quote the file, tokens and all.
    fn of(error: impl std::error::Error) -> Self {
        Self(text::printable(error.to_string().lines().next().unwrap_or_default()))
    }

    fn at(what: impl std::fmt::Display, error: impl std::fmt::Display) -> Self {
        Self(format!("{what}: {error}"))
    }
}

#[derive(Clone, Debug)]
pub(crate) enum Source {
    /// Without a path, `KUBECONFIG` or `~/.kube/config`, which only the client commands allow.
    Kubeconfig {
        path: Option<PathBuf>,
        context: Option<String>,
    },
    InCluster,
}

pub(crate) struct Access {
    pub server: Address,
    pub server_name: Option<ServerName<'static>>,
    pub roots: TrustSpec,
    pub identity: Option<Arc<Identity>>,
    /// A change to any of these calls for loading again.
    pub files: Vec<PathBuf>,
    /// The identity came from a plugin, so no file says when there is a new one.
    pub from_plugin: bool,
    auth: Option<AuthLayer>,
    impersonation: ExtraHeadersLayer,
}

impl Access {
    /// Blocks, and may run the kubeconfig's credential plugin.
    pub(crate) fn load(source: &Source) -> Result<Self, Error> {
        let (config, mut files) = match source {
            Source::InCluster => (kube::Config::incluster().map_err(Error::of)?, Vec::new()),
            Source::Kubeconfig { path, context } => read_kubeconfig(path.as_deref(), context.clone())?,
        };
        let user = &config.auth_info;
        let named = [&user.client_certificate, &user.client_key, &user.token_file];
        files.extend(named.into_iter().flatten().map(PathBuf::from).chain(config.root_cert_file.clone()));
        let url = config.cluster_url.to_string();
        let server_name = config.tls_server_name.clone().map(ServerName::try_from).transpose();
        let identity = read_identity(&config)?;
        Ok(Self {
            server: Address::from_url(&url).map_err(|error| Error::at("the cluster's server", error))?,
            server_name: server_name.map_err(|error| Error::at("tls-server-name", error))?,
            roots: match &config.root_cert {
                _ if config.accept_invalid_certs => TrustSpec::Insecure,
                Some(certificates) => TrustSpec::Bundle(to_pem(certificates)?.into()),
                None => TrustSpec::SystemRoots,
            },
            from_plugin: identity.is_some() && user.exec.is_some(),
            identity,
            files,
            auth: auth_layer(&config)?,
            impersonation: config.extra_headers_layer().map_err(Error::of)?,
        })
    }

    /// `Authorization` and whatever else the kubeconfig adds to a request.
    pub(crate) async fn headers(&self) -> Result<HeaderMap, Error> {
        let capture = tower::service_fn(|request: Request<Body>| async {
            Ok::<_, BoxError>(Response::new(request.into_parts().0.headers))
        });
        let service = self.impersonation.layer(capture);
        let captured = match &self.auth {
            Some(auth) => auth.layer(service).oneshot(Request::new(Body::empty())).await,
            None => service.oneshot(Request::new(Body::empty())).await,
        };
        captured
            .map(Response::into_body)
            .map_err(|error| Error::at("cannot get portico's credentials", Error::of(&*error)))
    }
}

/// kube reads a token file once a minute and keeps its newline. portico reloads on a change instead.
fn auth_layer(config: &kube::Config) -> Result<Option<AuthLayer>, Error> {
    let mut config = config.clone();
    let user = &mut config.auth_info;
    if let Some(path) = user.token_file.take().filter(|_| user.token.is_none()) {
        user.token = Some(file::read_text(path.as_ref()).map_err(|error| Error::at(&path, error))?.into());
    }
    if let Some(token) = user.token.as_ref().map(|token| token.expose_secret().trim().to_owned()) {
        if token.is_empty() || http::HeaderValue::from_str(&token).is_err() {
            return Err(Error("the token is empty, or has characters that no header may hold".into()));
        }
        user.token = Some(token.into());
    }
    config.auth_layer().map_err(Error::of)
}

fn read_kubeconfig(path: Option<&Path>, context: Option<String>) -> Result<(kube::Config, Vec<PathBuf>), Error> {
    let kubeconfig = match path {
        Some(path) => {
            file::read_text(path).map_err(Error::of)?;
            Kubeconfig::read_from(path)
        }
        None => Kubeconfig::read(),
    };
    let kubeconfig = kubeconfig.map_err(Error::of)?;
    let authorities =
        kubeconfig.clusters.iter().filter_map(|named| named.cluster.as_ref()?.certificate_authority.as_ref());
    let files = authorities.map(PathBuf::from).chain(path.map(PathBuf::from)).collect();
    let options = KubeConfigOptions { context, ..KubeConfigOptions::default() };
    // Async only in its signature.
    let config = kube::Config::from_custom_kubeconfig(kubeconfig, &options).now_or_never();
    Ok((config.ok_or_else(|| Error("the kubeconfig could not be loaded".into()))?.map_err(Error::of)?, files))
}

fn read_identity(config: &kube::Config) -> Result<Option<Arc<Identity>>, Error> {
    let read = |data: Option<&str>, path: &Option<String>, what: &str| match (data, path) {
        (Some(data), _) => BASE64_STANDARD
            .decode(data.replace(char::is_whitespace, ""))
            .map(Some)
            .map_err(|_| Error::at(what, "is not base64")),
        (None, Some(path)) => {
            file::read_text(path.as_ref()).map(|text| Some(text.into_bytes())).map_err(|error| Error::at(path, error))
        }
        (None, None) => Ok(None),
    };
    let user = &config.auth_info;
    let certificate =
        read(user.client_certificate_data.as_deref(), &user.client_certificate, "client-certificate-data")?;
    let key =
        read(user.client_key_data.as_ref().map(ExposeSecret::expose_secret), &user.client_key, "client-key-data")?;
    let identity = match (certificate, key) {
        (None, None) if user.exec.is_some() => {
            let plugin = config.rustls_client_config().map_err(Error::of)?.client_auth_cert_resolver;
            plugin.resolve(&[], &tls::signature_schemes()).map(Identity::new)
        }
        (None, None) => None,
        (certificate, key) => Some(Identity::from_pem(&certificate.unwrap_or_default(), &key.unwrap_or_default())),
    };
    identity.transpose().map_err(|error| Error::at("the client certificate", error))
}

fn to_pem(certificates: &[Vec<u8>]) -> Result<String, Error> {
    let block = |der: &Vec<u8>| {
        format!("-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n", BASE64_STANDARD.encode(der))
    };
    let pem: String = certificates.iter().map(block).collect();
    certificate::read_pem(pem.as_bytes()).map_err(|error| Error::at("the certificate authority", error))?;
    Ok(pem)
}
