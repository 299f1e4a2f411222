//! portico's own way into a cluster, from a kubeconfig or a service account. kube reads the file;
//! TLS is portico's, since kube's refuses version 1 certificates.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use futures_util::FutureExt;
use http::{HeaderMap, Request, Response, header::AUTHORIZATION};
use kube::{
    client::{Body, ConfigExt},
    config::{KubeConfigOptions, Kubeconfig},
};
use rustls::pki_types::ServerName;
use secrecy::ExposeSecret;
use tower::{BoxError, Layer, ServiceExt};

use super::{
    credentials::{self, Credential, Credentials, Issuer},
    plugin::{Attendance, Plugin},
};
use crate::{
    api::{api_service::TrustSpec, text},
    net::{address::Address, file},
    tls::{identity::Identity, pem},
};

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct Error(String);

impl Error {
    /// The first line only: a YAML error goes on to quote the file, tokens and all.
    fn of(error: impl std::error::Error) -> Self {
        Self(text::printable(
            error.to_string().lines().next().unwrap_or_default(),
        ))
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
    pub credentials: Credentials,
    /// A change to any of these calls for loading again.
    pub files: Vec<PathBuf>,
}

impl Access {
    /// Reads files, but runs no plugin.
    pub(crate) fn load(source: &Source, attendance: Attendance) -> Result<Self, Error> {
        let (config, mut files) = match source {
            Source::InCluster => (kube::Config::incluster().map_err(Error::of)?, Vec::new()),
            Source::Kubeconfig { path, context } => {
                read_kubeconfig(path.as_deref(), context.clone())?
            }
        };
        let user = &config.auth_info;
        let named = [&user.client_certificate, &user.client_key, &user.token_file];
        files.extend(
            named
                .into_iter()
                .flatten()
                .map(PathBuf::from)
                .chain(config.root_cert_file.clone()),
        );
        let url = config.cluster_url.to_string();
        let server_name = config
            .tls_server_name
            .clone()
            .map(ServerName::try_from)
            .transpose();
        Ok(Self {
            server: Address::from_url(&url)
                .map_err(|error| Error::at("the cluster's server", error))?,
            server_name: server_name.map_err(|error| Error::at("tls-server-name", error))?,
            roots: match &config.root_cert {
                _ if config.accept_invalid_certs => TrustSpec::Insecure,
                Some(certificates) => TrustSpec::Bundle(to_pem(certificates)?.into()),
                None => TrustSpec::SystemRoots,
            },
            credentials: read_credentials(&config, attendance)?,
            files,
        })
    }
}

/// As in client-go, a plugin runs only if the kubeconfig has no other credential.
fn read_credentials(config: &kube::Config, attendance: Attendance) -> Result<Credentials, Error> {
    let user = &config.auth_info;

    let mut headers = impersonation_headers(config)?;
    if let Some(authorization) = authorization(user)? {
        headers.insert(AUTHORIZATION, authorization);
    }
    let credential = Credential::new(headers, read_identity(config)?);

    let is_enough = credential.identity.is_some() || credential.headers.contains_key(AUTHORIZATION);
    Ok(match &user.exec {
        _ if user.auth_provider.is_some() => {
            Credentials::issued(Issuer::Provider(config.clone().into()), credential)
        }
        Some(exec) if !is_enough => Credentials::issued(
            Issuer::Plugin(Plugin::new(exec.clone(), attendance).into()),
            credential,
        ),
        _ => Credentials::Fixed(Arc::new(credential)),
    })
}

fn authorization(user: &kube::config::AuthInfo) -> Result<Option<http::HeaderValue>, Error> {
    if let (Some(name), Some(password)) = (&user.username, &user.password) {
        let pair = BASE64_STANDARD.encode(format!("{name}:{}", password.expose_secret()));
        return format!("Basic {pair}")
            .try_into()
            .map(Some)
            .map_err(Error::of);
    }

    let token = match (&user.token, &user.token_file) {
        (Some(token), _) => token.expose_secret().to_owned(),
        (None, Some(path)) => {
            file::read_text(path.as_ref()).map_err(|error| Error::at(path, error))?
        }
        (None, None) => return Ok(None),
    };
    credentials::bearer(&token).map(Some).map_err(Error::of)
}

fn impersonation_headers(config: &kube::Config) -> Result<HeaderMap, Error> {
    let read_headers = tower::service_fn(|request: Request<Body>| async {
        Ok::<_, BoxError>(Response::new(request.into_parts().0.headers))
    });
    let service = config
        .extra_headers_layer()
        .map_err(Error::of)?
        .layer(read_headers);

    let response = service
        .oneshot(Request::new(Body::empty()))
        .now_or_never()
        .and_then(Result::ok);
    response
        .map(Response::into_body)
        .ok_or_else(|| Error("the user to impersonate could not be read".into()))
}

fn read_kubeconfig(
    path: Option<&Path>,
    context: Option<String>,
) -> Result<(kube::Config, Vec<PathBuf>), Error> {
    let kubeconfig = match path {
        Some(path) => {
            file::read_text(path).map_err(Error::of)?;
            Kubeconfig::read_from(path)
        }
        None => Kubeconfig::read(),
    };
    let kubeconfig = kubeconfig.map_err(Error::of)?;
    let authorities = kubeconfig
        .clusters
        .iter()
        .filter_map(|named| named.cluster.as_ref()?.certificate_authority.as_ref());
    let files = authorities
        .map(PathBuf::from)
        .chain(path.map(PathBuf::from))
        .collect();
    let options = KubeConfigOptions {
        context,
        ..KubeConfigOptions::default()
    };
    // Async only in its signature.
    let config = kube::Config::from_custom_kubeconfig(kubeconfig, &options).now_or_never();
    Ok((
        config
            .ok_or_else(|| Error("the kubeconfig could not be loaded".into()))?
            .map_err(Error::of)?,
        files,
    ))
}

fn read_identity(config: &kube::Config) -> Result<Option<Arc<Identity>>, Error> {
    let read = |data: Option<&str>, path: &Option<String>, what: &str| match (data, path) {
        (Some(data), _) => BASE64_STANDARD
            .decode(data.replace(char::is_whitespace, ""))
            .map(Some)
            .map_err(|_| Error::at(what, "is not base64")),
        (None, Some(path)) => file::read(path.as_ref())
            .map(Some)
            .map_err(|error| Error::at(path, error)),
        (None, None) => Ok(None),
    };
    let user = &config.auth_info;
    let certificate = read(
        user.client_certificate_data.as_deref(),
        &user.client_certificate,
        "client-certificate-data",
    )?;
    let key = read(
        user.client_key_data
            .as_ref()
            .map(ExposeSecret::expose_secret),
        &user.client_key,
        "client-key-data",
    )?;
    let identity = match (certificate, key) {
        (None, None) => None,
        (certificate, key) => Some(Identity::from_pem(
            &certificate.unwrap_or_default(),
            &key.unwrap_or_default(),
        )),
    };
    identity
        .transpose()
        .map_err(|error| Error::at("the client certificate", error))
}

fn to_pem(certificates: &[Vec<u8>]) -> Result<String, Error> {
    let block = |der: &Vec<u8>| {
        format!(
            "-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n",
            BASE64_STANDARD.encode(der)
        )
    };
    let bundle: String = certificates.iter().map(block).collect();
    pem::bundle(bundle.as_bytes())
        .map_err(|error| Error::at("the certificate authority", error))?;
    Ok(bundle)
}
