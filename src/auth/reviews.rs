//! TokenReviews and SubjectAccessReviews, cached and paced.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use http::{HeaderMap, StatusCode};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};
use tokio::{
    sync::Semaphore,
    time::{Instant, sleep, timeout},
};

use super::{
    cache::{Outcome, ReviewCache},
    credentials::Token,
    user::{User, UserInfo},
};
use crate::{
    api::{
        attributes::Attributes,
        json::{Nullable, nullable},
        selector::{Operator, Requirement},
        status::Status,
        text,
    },
    cluster::apiservers::ApiServers,
    config::Callers,
    tls::{self, Digest},
    upstream::Client,
};

/// For one review, queueing and retries included. Longer than it takes to leave a frozen server.
const PATIENCE: Duration = Duration::from_secs(9);
const RETRY_PAUSES: [Duration; 3] = [
    Duration::from_millis(100),
    Duration::from_millis(400),
    Duration::from_secs(1),
];
/// Far above any real token, and a bound on what a queued review holds.
const MAX_TOKEN_BYTES: usize = 128 << 10;

/// What kube-apiserver reports when no authenticator knows a token and none failed.
const UNKNOWN_TOKEN: &str = "invalid bearer token";

#[derive(Clone, Debug)]
pub(crate) struct Decision {
    pub allowed: bool,
    pub reason: Option<Arc<str>>,
}

pub(crate) struct Reviews {
    cluster: Arc<ApiServers>,
    pub tokens: Arc<ReviewCache<Option<Arc<User>>>>,
    pub access: Arc<ReviewCache<Decision>>,
    /// Reviews of what was granted before, which no flood of strangers can delay.
    renewals: Lane,
    new_tokens: Lane,
    new_access: Lane,
    /// Tokens from connections that have sent a bad one, and anonymous callers' access.
    doubtful: Lane,
    failing: AtomicBool,
}

struct Lane {
    running: Semaphore,
    admitted: Semaphore,
    /// The least time that a review holds its place.
    pace: Duration,
}

impl Lane {
    fn new(running: usize, admitted: usize, pace: Duration) -> Self {
        Self {
            running: Semaphore::new(running),
            admitted: Semaphore::new(admitted),
            pace,
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct TokenStatus {
    #[serde(deserialize_with = "nullable")]
    authenticated: bool,
    #[serde(deserialize_with = "nullable")]
    user: ReviewedUser,
    #[serde(deserialize_with = "nullable")]
    error: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ReviewedUser {
    username: Nullable<String>,
    uid: Nullable<String>,
    groups: Texts,
    extra: Nullable<BTreeMap<String, Texts>>,
}

type Texts = Nullable<Vec<Nullable<String>>>;

impl From<ReviewedUser> for UserInfo {
    fn from(user: ReviewedUser) -> Self {
        let texts = |list: Texts| list.0.into_iter().map(|text| text.0).collect();

        Self {
            username: user.username.0,
            uid: user.uid.0,
            groups: texts(user.groups),
            extra: user
                .extra
                .0
                .into_iter()
                .map(|(key, values)| (key, texts(values)))
                .collect(),
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct AccessStatus {
    #[serde(deserialize_with = "nullable")]
    allowed: bool,
    #[serde(deserialize_with = "nullable")]
    denied: bool,
    #[serde(deserialize_with = "nullable")]
    reason: String,
    #[serde(deserialize_with = "nullable")]
    evaluation_error: String,
}

impl Reviews {
    pub(crate) fn new(cluster: Arc<ApiServers>, flags: &Callers) -> Arc<Self> {
        let token_ttl = flags.authentication_token_webhook_cache_ttl;
        Arc::new(Self {
            cluster,
            tokens: ReviewCache::new(token_ttl, token_ttl),
            access: ReviewCache::new(
                flags.authorization_webhook_cache_authorized_ttl,
                flags.authorization_webhook_cache_unauthorized_ttl,
            ),
            renewals: Lane::new(64, 16_384, Duration::ZERO),
            new_tokens: Lane::new(16, 4096, Duration::ZERO),
            new_access: Lane::new(32, 8192, Duration::ZERO),
            // 4 every 20 ms is 200 a second, and the queue is 5 s of that.
            doubtful: Lane::new(4, 1000, Duration::from_millis(20)),
            failing: AtomicBool::new(false),
        })
    }

    /// `None` if the cluster does not accept the token.
    pub(crate) async fn token(
        self: &Arc<Self>,
        token: &Token<'_>,
        doubtful: bool,
        client: &Client,
    ) -> Result<Option<Arc<User>>, Status> {
        // JSON cannot carry other bytes, and replacing them would ask about another token.
        if token.secret.len() > MAX_TOKEN_BYTES || str::from_utf8(&token.secret).is_err() {
            return Ok(None);
        }
        let review = |known| {
            let spec = json!({"token": String::from_utf8_lossy(&token.secret)});
            let (this, client) = (self.clone(), client.clone());
            async move {
                let lane = this.lane(known, doubtful).unwrap_or(&this.new_tokens);
                let status: TokenStatus = this
                    .ask(
                        lane,
                        &client,
                        "authentication.k8s.io/v1",
                        "TokenReview",
                        spec,
                    )
                    .await?;
                Ok(match &*status.error {
                    "" if status.authenticated && !status.user.username.0.is_empty() => {
                        Outcome::Granted(Some(User::authenticated(status.user.into())))
                    }
                    "" | UNKNOWN_TOKEN => Outcome::Refused(None),
                    _ => Outcome::Doubtful(None),
                })
            }
        };
        self.tokens.get(token.digest, review).await
    }

    pub(crate) async fn access(
        self: &Arc<Self>,
        user: &User,
        attributes: &Attributes<'_>,
        client: &Client,
    ) -> Result<Decision, Status> {
        let review = |known| {
            let (this, client, spec, doubtful) = (
                self.clone(),
                client.clone(),
                access_spec(&user.info, attributes),
                user.is_anonymous,
            );
            async move {
                let lane = this.lane(known, doubtful).unwrap_or(&this.new_access);
                let status: AccessStatus = this
                    .ask(
                        lane,
                        &client,
                        "authorization.k8s.io/v1",
                        "SubjectAccessReview",
                        spec,
                    )
                    .await?;
                let reason = (!status.reason.is_empty()).then(|| status.reason.into());
                let decision = Decision {
                    allowed: status.allowed && !status.denied,
                    reason,
                };
                Ok(match decision {
                    Decision { allowed: true, .. } => Outcome::Granted(decision),
                    _ if status.evaluation_error.is_empty() => Outcome::Refused(decision),
                    _ => Outcome::Doubtful(decision),
                })
            }
        };
        self.access.get(access_key(user, attributes), review).await
    }

    /// `None` for an ordinary first review.
    fn lane(&self, known: bool, doubtful: bool) -> Option<&Lane> {
        known
            .then_some(&self.renewals)
            .or(doubtful.then_some(&self.doubtful))
    }

    async fn ask<T: DeserializeOwned + Default>(
        &self,
        lane: &Lane,
        client: &Client,
        version: &str,
        kind: &str,
        spec: Value,
    ) -> Result<T, Status> {
        let busy = || Status::too_many_requests(format!("too many {kind}s are waiting; try again"));
        let _admitted = lane.admitted.try_acquire().map_err(|_| busy())?;
        let deadline = Instant::now() + PATIENCE;
        let _running = timeout(PATIENCE, lane.running.acquire())
            .await
            .map_err(|_| busy())?;
        let body = json!({"apiVersion": version, "kind": kind, "spec": spec})
            .to_string()
            .into_bytes();
        let path = format!("/apis/{version}/{}s", kind.to_lowercase());
        let (answer, ()) = tokio::join!(
            tokio::time::timeout_at(deadline, self.post(client, &path, &body)),
            async {
                if !lane.pace.is_zero() {
                    sleep(lane.pace).await;
                }
            }
        );
        let answer = answer.unwrap_or_else(|_| Err("no answer in time".into()));
        match (&answer, self.failing.swap(answer.is_err(), Relaxed)) {
            (Err(cause), false) => {
                tracing::warn!(%kind, %cause, "reviews are failing, so callers that are not cached are refused");
            }
            (Ok(_), true) => tracing::info!("reviews work again"),
            _ => {}
        }
        answer.map_err(|_| {
            Status::unavailable(format!(
                "the caller cannot be checked, because a {kind} could not be had"
            ))
            .retry_after(1)
        })
    }

    async fn post<T: DeserializeOwned + Default>(
        &self,
        client: &Client,
        path: &str,
        body: &[u8],
    ) -> Result<T, String> {
        #[derive(Deserialize)]
        struct Review<T> {
            status: Option<T>,
        }
        let mut pauses = RETRY_PAUSES.into_iter();
        loop {
            // Only the code is reported: the body of an error could quote the token.
            let failure = match self
                .cluster
                .fetch(
                    client,
                    path,
                    HeaderMap::new(),
                    Some(body.to_vec()),
                    PATIENCE,
                )
                .await
            {
                Ok(response) if response.status().is_success() => {
                    let review = serde_json::from_slice::<Review<T>>(response.body());
                    return review
                        .map(|review| review.status.unwrap_or_default())
                        .map_err(|_| "the answer is not a review".into());
                }
                Ok(response)
                    if response.status().is_server_error()
                        || response.status() == StatusCode::TOO_MANY_REQUESTS =>
                {
                    format!("kube-apiserver answered {}", response.status())
                }
                Ok(response) => {
                    return Err(format!(
                        "kube-apiserver answered {}; check portico's credentials and RBAC",
                        response.status()
                    ));
                }
                Err(error) => text::chain(&error),
            };
            sleep(pauses.next().ok_or(failure)?).await;
        }
    }
}

fn access_spec(user: &UserInfo, attributes: &Attributes<'_>) -> Value {
    let mut spec =
        json!({"user": user.username, "uid": user.uid, "groups": user.groups, "extra": user.extra});
    let Some(it) = &attributes.resource else {
        spec["nonResourceAttributes"] = json!({"path": attributes.path, "verb": attributes.verb});
        return spec;
    };
    let mut resource = json!({
        "verb": attributes.verb, "group": it.group, "version": it.version, "namespace": it.namespace,
        "resource": it.resource, "subresource": it.subresource, "name": it.name,
    });
    for (field, terms) in [("fieldSelector", &it.fields), ("labelSelector", &it.labels)] {
        // Leaving a term out only widens what must be allowed.
        let expressible = |term: &&Requirement| {
            !term.key.is_empty()
                && !matches!(term.operator, Operator::GreaterThan | Operator::LessThan)
        };
        let terms: Vec<_> = terms.iter().filter(expressible).collect();
        if !terms.is_empty() {
            resource[field] = json!({"requirements": terms});
        }
    }
    spec["resourceAttributes"] = resource;
    spec
}

/// Covers all of `access_spec`. No text holds the bytes from 0xfd up, so no two requests run together.
fn access_key(user: &User, attributes: &Attributes<'_>) -> Digest {
    let mut key = Vec::with_capacity(192);
    key.extend(user.digest);
    let mut push = |text: &str, end: u8| {
        key.extend_from_slice(text.as_bytes());
        key.push(end);
    };
    push(&attributes.verb, 0xff);
    match &attributes.resource {
        None => push(attributes.path, 0xfe),
        Some(it) => {
            for part in [
                it.group,
                it.version,
                it.namespace,
                it.resource,
                it.subresource,
                &it.name,
            ] {
                push(part, 0xff);
            }
            if !(it.fields.is_empty() && it.labels.is_empty()) {
                push(
                    &serde_json::to_string(&(&it.fields, &it.labels)).unwrap_or_default(),
                    0xfd,
                );
            }
        }
    }
    tls::sha256(&key)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::api::target::Target;

    fn review(uri: &str) -> (Value, Digest) {
        let (user, uri) = (User::anonymous(), uri.parse().unwrap());
        let target = Target::parse(&uri).unwrap();
        let attributes = Attributes::parse(&http::Method::GET, &target).unwrap();
        (
            access_spec(&user.info, &attributes),
            access_key(&user, &attributes),
        )
    }

    #[test]
    fn selectors_become_requirements() {
        let (spec, _) =
            review("/apis/g/v/things?labelSelector=b+in+(y,x),n%3E1,!a&fieldSelector=spec.x!=1");
        let labels = json!([{"key": "a", "operator": "DoesNotExist"}, {"key": "b", "operator": "In", "values": ["x", "y"]}]);
        assert_eq!(
            spec["resourceAttributes"]["labelSelector"]["requirements"],
            labels
        );
        assert_eq!(
            spec["resourceAttributes"]["fieldSelector"]["requirements"],
            json!([{"key": "spec.x", "operator": "NotIn", "values": ["1"]}])
        );
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn one_key_is_one_review(uris in prop::collection::vec("/apis(/(a|aa|namespaces|)){2,6}(\\?(labelSelector|fieldSelector|watch)=(a|a=a|0))?", 40)) {
            let mut seen = std::collections::HashMap::new();
            for (spec, key) in uris.iter().map(|uri| review(uri)) {
                prop_assert_eq!(&*seen.entry(key).or_insert(spec.clone()), &spec);
            }
        }
    }
}
