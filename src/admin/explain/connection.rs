//! The steps of `explain` that touch the network, tried on new connections to each endpoint.

use std::sync::Arc;

use futures_util::future::join_all;
use http::StatusCode;

use super::{Explainer, MAX_ENDPOINTS, Outcome, Stage, Step};
use crate::{
    api::api_service::{Name, TrustSpec},
    balance::{endpoints::Endpoint, peer::Peer},
    health::probe::{self, Probe},
    route::backend::Backend,
    tls::chain,
    upstream::dial,
};

pub(super) async fn walk(explainer: &Explainer<'_>, name: &Name, backend: &Backend) -> Vec<Step> {
    let attempts = backend
        .endpoints
        .iter()
        .take(MAX_ENDPOINTS)
        .map(|endpoint| async move {
            // A peer of its own has no pooled connection, and its failures leave the real one alone.
            let endpoint = Endpoint::new(Peer::unlogged(endpoint.peer.spec.clone()));
            (
                endpoint.peer.spec.address.clone(),
                attempt(explainer, name, &endpoint).await,
            )
        });
    let attempts = join_all(attempts).await;
    let resources = attempts
        .iter()
        .find_map(|(_, outcome)| outcome.as_ref().ok())
        .copied()
        .unwrap_or_default();
    let server_name = backend.spec.server_name.to_str();
    let passes = [
        (Stage::Tcp, "connected".to_owned()),
        (
            Stage::Tls,
            match backend.spec.trust {
                TrustSpec::Bundle(_) => format!("verified for {server_name} against the caBundle"),
                TrustSpec::SystemRoots => {
                    format!("verified for {server_name} against the system roots")
                }
                TrustSpec::Insecure => "not verified, because of insecureSkipTLSVerify".to_owned(),
            },
        ),
        (
            Stage::ProxyCertificate,
            explainer.identity.map_or(
                "none is set, and the backend answers without".into(),
                |it| format!("{} is accepted", it.subject),
            ),
        ),
        (
            Stage::Discovery,
            format!(
                "/{} lists {resources} resource{}",
                name.path(),
                if resources == 1 { "" } else { "s" }
            ),
        ),
    ];
    let mut left = attempts.len();
    let steps = passes.into_iter().map(|(stage, summary)| {
        let failures = attempts.iter().filter_map(|(address, outcome)| {
            Some((
                address,
                outcome.as_ref().err().filter(|it| it.stage == stage)?,
            ))
        });
        let failures: Vec<_> = failures.collect();
        let Some((_, first)) = failures.first() else {
            return Step::ok(stage, summary);
        };
        let details = failures
            .iter()
            .map(|(address, failure)| format!("{address}: {}", failure.summary))
            .collect();
        left -= failures.len();
        let (outcome, summary) = match left {
            0 => (
                Outcome::Failed,
                "no endpoint gets past this step".to_owned(),
            ),
            _ => (
                Outcome::Warning,
                format!(
                    "{} of {} endpoints fail here",
                    failures.len(),
                    left + failures.len()
                ),
            ),
        };
        Step {
            stage,
            outcome,
            summary,
            details,
            remedy: first.remedy.clone(),
        }
    });
    steps.collect()
}

/// How many resources the endpoint lists, or the step at which it fails.
async fn attempt(
    explainer: &Explainer<'_>,
    name: &Name,
    endpoint: &Arc<Endpoint>,
) -> Result<usize, Step> {
    let probe = Probe {
        client: explainer.client,
        identity: explainer.identity,
        name,
        endpoint,
    };
    let serve = format!(
        "the backend must answer GET /{} with an APIResourceList; see its logs",
        name.path()
    );
    let rejected = |summary: String| {
        let remedy = explainer.identity.map_or("set --proxy-client-cert-file and --proxy-client-key-file".into(), |identity| {
            format!("the backend's --requestheader-client-ca-file must hold the CA of {}, and its --requestheader-allowed-names that name", identity.subject)
        });
        Step::failed(Stage::ProxyCertificate, summary, remedy)
    };
    explainer
        .client
        .test_connection(&endpoint.peer, explainer.identity.map(AsRef::as_ref))
        .await
        .map_err(|error| match error {
            dial::Error::Rejected(_) => rejected(error.to_string()),
            _ => dial_failure(&error, &endpoint.peer),
        })?;
    let legacy = probe.check().await.map_err(|error| match error {
        probe::Error::Status(status @ (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN)) => {
            rejected(format!(
                "the backend answers {status} to a member of system:masters"
            ))
        }
        probe::Error::Loop => Step::failed(
            Stage::Discovery,
            error.to_string(),
            "point the manifest at the real backend's Service, not at portico's",
        ),
        other => Step::failed(Stage::Discovery, other.to_string(), &serve),
    })?;
    let discovered = probe
        .discover(legacy, None)
        .await
        .map_err(|error| Step::failed(Stage::Discovery, error.to_string(), serve))?;
    Ok(discovered.map_or(0, |(resources, _)| resources.len()))
}

fn dial_failure(error: &dial::Error, peer: &Peer) -> Step {
    let (stage, remedy) = match error {
        dial::Error::Dns(_) => (Stage::Tcp, "correct the name, or run portico where it resolves".to_owned()),
        dial::Error::NodeLocal => (Stage::Tcp, "describe this backend in a manifest if the address is meant".into()),
        dial::Error::Connect(_) => (Stage::Tcp, "check that the backend listens on this port, and that no firewall or NetworkPolicy is in the way".into()),
        dial::Error::Certificate(chain::Error::Name { expected, .. }) => {
            (Stage::Tls, format!("reissue the backend's certificate with {expected} as a subject alternative name"))
        }
        dial::Error::Certificate(chain::Error::Expired { .. } | chain::Error::NotYetValid { .. }) => {
            (Stage::Tls, "renew that certificate, or correct the clock".into())
        }
        dial::Error::Certificate(chain::Error::UnknownAuthority(issuer)) if peer.spec.trust.roots == TrustSpec::SystemRoots => {
            (Stage::Tls, format!("there is no caBundle, so only the system roots count; set caBundle to the CA {issuer:?}"))
        }
        dial::Error::Certificate(chain::Error::UnknownAuthority(issuer)) => (Stage::Tls, format!("set caBundle to the CA {issuer:?} that signed it")),
        dial::Error::Certificate(_) => (Stage::Tls, "reissue the backend's certificate for server authentication, from a CA in the caBundle".into()),
        _ => (Stage::Tls, "check that the caBundle is PEM, that this port speaks TLS 1.2 or later, and that the backend is not frozen".into()),
    };
    Step::failed(stage, error.detail(), remedy)
}
