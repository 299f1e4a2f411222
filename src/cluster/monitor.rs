//! Checks each kube-apiserver's `/readyz`, and proves that it takes the proxy certificate as a front
//! proxy's. A certificate that it took as a user's would lend that user's rights to every caller.

use std::{sync::Arc, time::Duration};

use arc_swap::ArcSwapOption;
use foldhash::HashMap;
use futures_util::future::join_all;
use http::{HeaderMap, HeaderValue, StatusCode};
use serde_json::{Value, json};
use tokio::time::{Instant, timeout};

use super::apiservers::{ApiServers, Link, Relay};
use crate::{
    api::{header, text},
    balance::{
        endpoints::{Endpoint, Endpoints, ProbeFailure},
        peer::PeerId,
    },
    tls::{
        certificate_request::CertificateRequest,
        identity::{Identity, IdentityId},
    },
    upstream::{
        Client, Failure, dial,
        fetch::{Error, Fetch},
    },
};

const PATIENCE: Duration = Duration::from_secs(2);
const ROUND: Duration = Duration::from_secs(1);
const ROUND_WHILE_DOWN: Duration = Duration::from_millis(200);
const PROVE_EVERY: Duration = Duration::from_secs(30);
const ASK_FOR_CAS_EVERY: Duration = Duration::from_secs(5);
const RETRY_DISPROVED: Duration = Duration::from_secs(3);

const PROOF_USER: &str = "system:portico:front-proxy-check";
/// So that the proof depends on no RBAC rule.
const PROOF_GROUP: &str = "system:masters";

#[derive(Clone, Copy)]
struct Proof {
    identity: IdentityId,
    holds: bool,
    at: Instant,
}

/// Without `proxy`, only readiness is checked. `round_done` is called after each round.
pub(crate) async fn run(
    cluster: Arc<ApiServers>,
    client: Client,
    proxy: Arc<ArcSwapOption<Identity>>,
    round_done: impl Fn(),
) {
    let mut proofs: HashMap<PeerId, Proof> = HashMap::default();
    loop {
        let (link, identity) = (cluster.link.load_full(), proxy.load_full());
        let checks = link.endpoints.iter().map(|endpoint| async {
            let only = Endpoints::only(endpoint);
            let reachable = check_ready(&client, &link, endpoint, &only).await;
            // A server that was away may have come back with other flags.
            let identity = identity.as_ref().filter(|_| reachable)?;
            let known = proofs
                .get(&endpoint.peer.id)
                .filter(|proof| proof.identity == identity.id)
                .copied();
            Some((
                endpoint.peer.id,
                renew(known, &client, identity, endpoint, &only).await?,
            ))
        });
        proofs = join_all(checks).await.into_iter().flatten().collect();

        let proved = link.endpoints.iter().filter(|endpoint| {
            proofs
                .get(&endpoint.peer.id)
                .is_some_and(|proof| proof.holds)
        });
        let endpoints = Endpoints::equal(proved.cloned(), link.endpoints.retries.clone());
        cluster.relay.store(Arc::new(match identity {
            None => Relay::NoCertificate,
            Some(identity) if endpoints.iter().len() > 0 => Relay::Proved {
                identity,
                endpoints,
            },
            Some(_) if proofs.is_empty() => Relay::Unproved,
            Some(_) => Relay::Disproved,
        }));
        round_done();
        let any_up = link.endpoints.iter().any(|endpoint| endpoint.is_usable());
        tokio::time::sleep(if any_up { ROUND } else { ROUND_WHILE_DOWN }).await;
    }
}

/// Keeps asking each kube-apiserver whose certificates it takes, since it reloads its CAs without a
/// restart. `changed` gets the answers of those that gave one, and never an empty list.
pub(crate) async fn follow_certificate_requests(
    cluster: Arc<ApiServers>,
    client: Client,
    changed: impl Fn(Vec<CertificateRequest>),
) {
    let mut known = Vec::new();

    loop {
        let link = cluster.link.load_full();
        let credential = link.credential(PATIENCE).await.unwrap_or_default();

        let asked = link.endpoints.iter().map(|endpoint| {
            timeout(
                ASK_FOR_CAS_EVERY,
                client.certificate_request(&endpoint.peer, credential.identity.as_deref()),
            )
        });
        let answers: Vec<_> = join_all(asked)
            .await
            .into_iter()
            .flatten()
            .flatten()
            .collect();

        if !answers.is_empty() && answers != known {
            known.clone_from(&answers);
            changed(answers);
        }

        tokio::time::sleep(if known.is_empty() {
            ROUND_WHILE_DOWN
        } else {
            ASK_FOR_CAS_EVERY
        })
        .await;
    }
}

/// Returns false if the server is gone, as opposed to slow or unready.
async fn check_ready(client: &Client, link: &Link, endpoint: &Endpoint, only: &Endpoints) -> bool {
    // Without a credential, the answer still shows whether the server is up.
    let credential = link.credential(PATIENCE).await.unwrap_or_default();
    let headers = credential.headers.clone();
    let identity = credential.identity.as_ref();
    let answer = client
        .fetch(Fetch {
            endpoints: only,
            identity,
            path: "/readyz",
            headers,
            body: None,
            timeout: PATIENCE,
        })
        .await;
    let unreachable = matches!(
        answer,
        Err(Error::Send(Failure::Dial(dial::Error::Connect(_))))
    );
    let outcome = match answer {
        Ok(response) if response.status().is_server_error() => {
            Err(format!("/readyz answered {}", response.status()))
        }
        Ok(_) => Ok(()),
        Err(error) => Err(error.to_string()),
    };
    if endpoint.record(outcome.clone().map_err(|message| ProbeFailure {
        message,
        unreachable,
    })) {
        let address = &endpoint.peer.authority;
        if let Err(cause) = outcome {
            tracing::warn!(%address, %cause, "kube-apiserver is not ready");
        } else {
            tracing::info!(%address, "kube-apiserver is ready");
        }
    }
    !unreachable
}

async fn renew(
    known: Option<Proof>,
    client: &Client,
    identity: &Arc<Identity>,
    endpoint: &Endpoint,
    only: &Endpoints,
) -> Option<Proof> {
    if known.is_some_and(|proof| {
        proof.at.elapsed()
            < if proof.holds {
                PROVE_EVERY
            } else {
                RETRY_DISPROVED
            }
    }) {
        return known;
    }
    let Some(outcome) = prove(client, identity, only).await else {
        return known;
    };
    let (address, subject) = (&endpoint.peer.authority, text::printable(&identity.subject));
    match (&outcome, known.map(|proof| proof.holds)) {
        (Err(cause), None | Some(true)) => tracing::error!(
            %address, %subject, %cause,
            "kube-apiserver does not take the proxy certificate as a front proxy's, so callers that portico identifies are refused; \
             issue it from its --requestheader-client-ca-file, with a name in its --requestheader-allowed-names"
        ),
        (Ok(()), Some(false)) => {
            tracing::info!(%address, %subject, "kube-apiserver now takes the proxy certificate");
        }
        _ => {}
    }
    Some(Proof {
        identity: identity.id,
        holds: outcome.is_ok(),
        at: Instant::now(),
    })
}

/// `None` if the server gave no verdict.
async fn prove(
    client: &Client,
    identity: &Arc<Identity>,
    only: &Endpoints,
) -> Option<Result<(), String>> {
    let review = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"});
    let claims = [
        (header::REMOTE_USER, PROOF_USER),
        (header::REMOTE_GROUP, PROOF_GROUP),
    ];
    let fetch = Fetch {
        endpoints: only,
        identity: Some(identity),
        path: "/apis/authentication.k8s.io/v1/selfsubjectreviews",
        headers: HeaderMap::from_iter(
            claims.map(|(name, value)| (name, HeaderValue::from_static(value))),
        ),
        body: Some(review.to_string().into()),
        timeout: PATIENCE,
    };
    let response = client.fetch(fetch).await.ok()?;
    if response.status().is_server_error() || response.status() == StatusCode::TOO_MANY_REQUESTS {
        return None;
    }
    let review: Value = serde_json::from_slice(response.body()).unwrap_or_default();
    let seen = &review["status"]["userInfo"];
    let has_group = seen["groups"]
        .as_array()
        .is_some_and(|groups| groups.iter().any(|group| group == PROOF_GROUP));
    Some(match seen["username"].as_str() {
        Some(PROOF_USER) if has_group => Ok(()),
        Some(PROOF_USER) => Err("it ignores X-Remote-Group".into()),
        Some(other) => Err(format!("it takes the certificate as the user {other:?}")),
        None => Err(format!("a SelfSubjectReview got {}", response.status())),
    })
}
