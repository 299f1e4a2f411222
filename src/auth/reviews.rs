//! TokenReviews and SubjectAccessReviews, cached and paced.

mod access;
mod queue;
mod reviewer;
mod token;

use std::sync::Arc;

use super::{cache::ReviewCache, credentials::Token, user::User};
use crate::{
    api::{attributes::Attributes, status::Status},
    cluster::apiservers::ApiServers,
    config::Callers,
    upstream::Client,
};
use access::AccessStatus;
pub(crate) use access::Decision;
use reviewer::{Kind, Priority, Reviewer};
use token::TokenStatus;

pub(crate) struct Reviews {
    pub tokens: Arc<ReviewCache<Option<Arc<User>>>>,
    pub access: Arc<ReviewCache<Decision>>,
    reviewer: Arc<Reviewer>,
}

impl Reviews {
    pub(crate) fn new(apiservers: Arc<ApiServers>, flags: &Callers) -> Arc<Self> {
        let token_ttl = flags.authentication_token_webhook_cache_ttl;
        let allowed_ttl = flags.authorization_webhook_cache_authorized_ttl;
        let denied_ttl = flags.authorization_webhook_cache_unauthorized_ttl;

        Arc::new(Self {
            tokens: ReviewCache::new(token_ttl, token_ttl),
            access: ReviewCache::new(allowed_ttl, denied_ttl),
            reviewer: Arc::new(Reviewer::new(apiservers)),
        })
    }

    /// `None` if the cluster does not accept the token.
    pub(super) async fn token(
        &self,
        token: &Token<'_>,
        is_suspect: bool,
        client: &Client,
    ) -> Result<Option<Arc<User>>, Status> {
        let Some(text) = token::reviewable_text(token) else {
            return Ok(None);
        };

        let review = move |was_granted| {
            let priority = Priority::new(was_granted, is_suspect);
            let spec = token::spec(text);
            let reviewer = self.reviewer.clone();
            let client = client.clone();

            async move {
                let status = reviewer.ask(Kind::Token, spec, priority, &client).await;
                status.map(TokenStatus::into_outcome)
            }
        };

        self.tokens.get(token.digest, review).await
    }

    pub(super) async fn access(
        &self,
        user: &User,
        attributes: &Attributes<'_>,
        client: &Client,
    ) -> Result<Decision, Status> {
        let review = move |was_granted| {
            let priority = Priority::new(was_granted, user.is_anonymous);
            let spec = access::spec(&user.info, attributes);
            let reviewer = self.reviewer.clone();
            let client = client.clone();

            async move {
                let status = reviewer.ask(Kind::Access, spec, priority, &client).await;
                status.map(AccessStatus::into_outcome)
            }
        };

        self.access.get(access::key(user, attributes), review).await
    }
}
