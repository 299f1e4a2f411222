//! Whether a caller may do what a request asks.

use std::sync::Arc;

use super::{Auth, reviews::Decision, user::User};
use crate::{
    api::{attributes::Attributes, status::Status},
    upstream::Client,
};

impl Decision {
    pub(crate) fn into_result(
        self,
        user: &User,
        attributes: &Attributes<'_>,
    ) -> Result<(), Status> {
        if self.allowed {
            Ok(())
        } else {
            Err(attributes.forbidden(
                &user.info.username,
                self.reason.as_deref().unwrap_or_default(),
            ))
        }
    }
}

impl Auth {
    /// An error means that no decision could be had.
    pub(crate) async fn authorize(
        &self,
        user: &Arc<User>,
        attributes: &Attributes<'_>,
        client: &Client,
    ) -> Result<Decision, Status> {
        match &self.reviews {
            _ if user.is_master => Ok(Decision {
                allowed: true,
                reason: None,
            }),
            Some(reviews) => reviews.access(user, attributes, client).await,
            None => Ok(Decision {
                allowed: !user.is_anonymous || self.allow_anonymous,
                reason: None,
            }),
        }
    }
}
