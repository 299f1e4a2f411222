//! Proves that a kube-apiserver takes the proxy certificate as a front proxy's. A certificate that
//! it took as a user's would lend that user's rights to every caller.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Response, StatusCode};
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::{
    api::{header, text},
    balance::endpoints::{Endpoint, Endpoints},
    tls::identity::{Identity, IdentityId},
    upstream::{Client, fetch::Fetch},
};

const REVIEW_TIMEOUT: Duration = Duration::from_secs(2);
const RENEW_AFTER: Duration = Duration::from_secs(30);
const RETRY_DISPROVED_AFTER: Duration = Duration::from_secs(3);

const USER: &str = "system:portico:front-proxy-check";
/// So that the proof depends on no RBAC rule.
const GROUP: &str = "system:masters";

/// What one server last made of one certificate.
#[derive(Clone, Copy)]
pub(super) struct Proof {
    identity: IdentityId,
    holds: bool,
    made: Instant,
}

#[derive(Debug, thiserror::Error)]
enum Disproof {
    #[error("it ignores X-Remote-Group")]
    GroupIgnored,
    #[error("it takes the certificate as the user {0:?}")]
    OtherUser(String),
    #[error("a SelfSubjectReview got {0}")]
    Refused(StatusCode),
}

impl Proof {
    pub(super) fn holds(&self) -> bool {
        self.holds
    }

    fn is_fresh(&self) -> bool {
        let lifetime = if self.holds {
            RENEW_AFTER
        } else {
            RETRY_DISPROVED_AFTER
        };

        self.made.elapsed() < lifetime
    }
}

/// Keeps `known` while it is fresh, and when the server gives no verdict.
pub(super) async fn renew(
    known: Option<Proof>,
    client: &Client,
    identity: &Arc<Identity>,
    endpoint: &Arc<Endpoint>,
) -> Option<Proof> {
    let known = known.filter(|proof| proof.identity == identity.id);
    if known.is_some_and(|proof| proof.is_fresh()) {
        return known;
    }

    let Some(response) = review_self(client, identity, endpoint).await else {
        return known;
    };
    let verdict = judge(&response);

    let address = &endpoint.peer.authority;
    let subject = text::printable(&identity.subject);
    let was_disproved = known.is_some_and(|proof| !proof.holds);
    match &verdict {
        Err(cause) if !was_disproved => tracing::error!(
            %address, %subject, %cause,
            "kube-apiserver does not take the proxy certificate as a front proxy's, \
             so callers that portico identifies are refused; \
             issue it from its --requestheader-client-ca-file, \
             with a name in its --requestheader-allowed-names"
        ),
        Ok(()) if was_disproved => {
            tracing::info!(%address, %subject, "kube-apiserver now takes the proxy certificate");
        }
        _ => {}
    }

    Some(Proof {
        identity: identity.id,
        holds: verdict.is_ok(),
        made: Instant::now(),
    })
}

/// Claims to speak for a user, and asks whom the server sees. `None` if it cannot say just now.
async fn review_self(
    client: &Client,
    identity: &Arc<Identity>,
    endpoint: &Arc<Endpoint>,
) -> Option<Response<Bytes>> {
    let mut headers = HeaderMap::new();
    headers.insert(header::REMOTE_USER, HeaderValue::from_static(USER));
    headers.insert(header::REMOTE_GROUP, HeaderValue::from_static(GROUP));

    let review = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"});
    let fetch = Fetch {
        endpoints: &Endpoints::only(endpoint),
        identity: Some(identity),
        path: "/apis/authentication.k8s.io/v1/selfsubjectreviews",
        headers,
        body: Some(review.to_string().into()),
        timeout: REVIEW_TIMEOUT,
    };

    let response = client.fetch(fetch).await.ok()?;
    let status = response.status();
    if status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS {
        return None;
    }

    Some(response)
}

fn judge(response: &Response<Bytes>) -> Result<(), Disproof> {
    let review: Value = serde_json::from_slice(response.body()).unwrap_or_default();
    let user = &review["status"]["userInfo"];

    let mut groups = user["groups"].as_array().into_iter().flatten();
    let has_group = groups.any(|group| group == GROUP);

    match user["username"].as_str() {
        Some(USER) if has_group => Ok(()),
        Some(USER) => Err(Disproof::GroupIgnored),
        Some(other) => Err(Disproof::OtherUser(other.to_owned())),
        None => Err(Disproof::Refused(response.status())),
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::advance;

    use super::*;
    use crate::upstream::testing::self_signed;

    #[tokio::test(start_paused = true)]
    async fn a_disproof_is_tried_again_sooner_than_a_proof_is_renewed() {
        let proof = Proof {
            identity: self_signed("proxy").id,
            holds: true,
            made: Instant::now(),
        };
        let disproof = Proof {
            holds: false,
            ..proof
        };
        assert!(disproof.is_fresh());

        advance(RETRY_DISPROVED_AFTER).await;
        assert!(!disproof.is_fresh());
        assert!(proof.is_fresh());

        advance(RENEW_AFTER.saturating_sub(RETRY_DISPROVED_AFTER)).await;
        assert!(!proof.is_fresh());
    }
}
