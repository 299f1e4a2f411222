//! A TokenReview's question and answer.

use std::{collections::BTreeMap, sync::Arc};

use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    api::json::{Nullable, nullable},
    auth::{
        cache::Outcome,
        credentials::Token,
        user::{User, UserInfo},
    },
};

/// Far above any real token, and a bound on what a queued review holds.
const MAX_TOKEN_BYTES: usize = 128 << 10;

/// What kube-apiserver reports when no authenticator knows a token and none failed. The API has no
/// field for that.
const UNKNOWN_TOKEN: &str = "invalid bearer token";

/// `None` if no review can ask about this token.
pub(super) fn reviewable_text<'a>(token: &'a Token<'_>) -> Option<&'a str> {
    if token.secret.len() > MAX_TOKEN_BYTES {
        return None;
    }

    // JSON cannot carry other bytes, and replacing them would ask about another token.
    str::from_utf8(&token.secret).ok()
}

pub(super) fn spec(token: &str) -> Value {
    json!({"token": token})
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct TokenStatus {
    #[serde(deserialize_with = "nullable")]
    authenticated: bool,
    #[serde(deserialize_with = "nullable")]
    user: ReviewedUser,
    #[serde(deserialize_with = "nullable")]
    error: String,
}

impl TokenStatus {
    pub(super) fn into_outcome(self) -> Outcome<Option<Arc<User>>> {
        let names_a_user = self.authenticated && !self.user.username.0.is_empty();

        match self.error.as_str() {
            "" if names_a_user => Outcome::Granted(Some(User::authenticated(self.user.into()))),
            "" | UNKNOWN_TOKEN => Outcome::Refused(None),
            _ => Outcome::Doubtful(None),
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ReviewedUser {
    username: Nullable<String>,
    uid: Nullable<String>,
    groups: NullableList,
    extra: Nullable<BTreeMap<String, NullableList>>,
}

type NullableList = Nullable<Vec<Nullable<String>>>;

impl From<ReviewedUser> for UserInfo {
    fn from(user: ReviewedUser) -> Self {
        let extra = user.extra.0.into_iter();
        let extra = extra.map(|(key, values)| (key, into_strings(values)));

        Self {
            username: user.username.0,
            uid: user.uid.0,
            groups: into_strings(user.groups),
            extra: extra.collect(),
        }
    }
}

fn into_strings(list: NullableList) -> Vec<String> {
    list.0.into_iter().map(|item| item.0).collect()
}
