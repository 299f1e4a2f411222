//! Who the caller is, and whether they may.

pub(crate) mod authenticate;
pub(crate) mod authorities;
pub(crate) mod authorize;
pub(crate) mod cache;
pub(crate) mod credentials;
pub(crate) mod impersonate;
pub(crate) mod reviews;
pub(crate) mod token_file;
pub(crate) mod user;

use std::sync::Arc;

/// Everything that authentication and authorization need, shared by all workers.
pub(crate) struct Auth {
    pub authorities: Arc<authorities::Holder>,
    /// `None` with no cluster.
    pub reviews: Option<Arc<reviews::Reviews>>,
    /// `None` if anonymous requests get 401.
    pub anonymous: Option<Arc<user::User>>,
    pub allow_anonymous: bool,
    pub front_proxies_only: bool,
}
