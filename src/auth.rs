//! Who the caller is, and whether they may.

pub(crate) mod authenticate;
pub(crate) mod authorities;
pub(crate) mod cache;
mod certificate;
pub(crate) mod credentials;
mod front_proxy;
pub(crate) mod impersonate;
pub(crate) mod reviews;
pub(crate) mod token_file;
pub(crate) mod user;

use std::sync::Arc;

use crate::{
    api::{attributes::Attributes, status::Status},
    upstream::Client,
};
use authenticate::{Claim, Session};
use credentials::Token;
use reviews::{Decision, Reviews};
use user::{User, UserInfo};

/// Everything that authentication and authorization need, shared by all workers.
pub(crate) struct Auth {
    pub authorities: Arc<authorities::Holder>,
    /// `None` with no cluster.
    pub reviews: Option<Arc<Reviews>>,
    /// `None` if anonymous requests get 401.
    pub anonymous: Option<Arc<User>>,
    pub allow_anonymous: bool,
    pub front_proxies_only: bool,
}

impl Auth {
    /// Settles a claim, asking the cluster about tokens that portico does not know.
    pub(crate) async fn authenticate(
        &self,
        claim: Claim<'_>,
        session: &Session,
        client: &Client,
    ) -> Result<Arc<User>, Status> {
        let (first, second) = match claim {
            Claim::Known(user) => return Ok(user),
            Claim::Invalid => return Err(Status::unauthorized()),
            Claim::Nothing => return self.anonymous.clone().ok_or_else(Status::unauthorized),
            Claim::Tokens(ref first, ref second) => (first, second),
        };

        // The claim has looked for the first token in the token file already.
        if let Some(user) = self.review_token(first, session, client).await? {
            return Ok(user);
        }

        let Some(second) = second else {
            return Err(Status::unauthorized());
        };
        if let Some(user) = self.authorities.load().tokens.get(&second.digest) {
            return Ok(user.clone());
        }

        let user = self.review_token(second, session, client).await?;
        user.ok_or_else(Status::unauthorized)
    }

    async fn review_token(
        &self,
        token: &Token<'_>,
        session: &Session,
        client: &Client,
    ) -> Result<Option<Arc<User>>, Status> {
        let Some(reviews) = &self.reviews else {
            return Ok(None);
        };

        let is_suspect = session.has_sent_bad_token();
        let user = reviews.token(token, is_suspect, client).await?;
        if user.is_none() {
            session.note_bad_token();
        }

        Ok(user)
    }

    /// An error means that no decision could be had.
    pub(crate) async fn authorize(
        &self,
        user: &Arc<User>,
        attributes: &Attributes<'_>,
        client: &Client,
    ) -> Result<Decision, Status> {
        if user.is_master {
            return Ok(Decision::without_reason(true));
        }

        let Some(reviews) = &self.reviews else {
            let allowed = !user.is_anonymous || self.allow_anonymous;
            return Ok(Decision::without_reason(allowed));
        };

        reviews.access(user, attributes, client).await
    }

    /// Returns the identity that `real` asks for, if they may take on every part of it.
    pub(crate) async fn impersonate(
        &self,
        real: &Arc<User>,
        wanted: UserInfo,
        client: &Client,
    ) -> Result<Arc<User>, Status> {
        for attributes in &impersonate::required_access(&wanted) {
            // With no cluster to ask, being let in must not mean being able to become anyone.
            if self.reviews.is_none() && !real.is_master {
                let reason = "with no cluster, only system:masters may impersonate";
                return Err(attributes.forbidden(&real.info.username, reason));
            }

            let decision = self.authorize(real, attributes, client).await?;
            decision.require_allowed(real, attributes)?;
        }

        Ok(impersonate::with_implied_groups(wanted))
    }
}
