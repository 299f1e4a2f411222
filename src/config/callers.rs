//! The settings that say who a caller is, and how long that is remembered.

use std::{path::PathBuf, time::Duration};

use clap::Args;
use http::HeaderName;

use super::go_bool::GoBool;
use crate::api::duration;

#[derive(Clone, Debug, Args)]
#[command(next_help_heading = "Callers")]
pub(crate) struct Callers {
    /// CAs of client certificates. The default is the cluster's; in front, only if it has a single
    /// one
    #[arg(long, value_name = "FILE")]
    pub client_ca_file: Option<PathBuf>,

    /// CSV of token, user, UID and optional groups
    #[arg(long, value_name = "FILE")]
    pub token_auth_file: Option<PathBuf>,

    /// Take a request without credentials as system:anonymous. If false, it gets 401
    #[arg(long, go_bool = true)]
    pub anonymous_auth: bool,

    /// With no cluster, let anonymous callers do everything that authenticated ones may
    #[arg(long, go_bool = false)]
    pub allow_anonymous: bool,

    /// Serve only callers whom a front proxy names, so that none can skip kube-apiserver. Health
    /// checks and /portico/ are exempt
    #[arg(long, go_bool = false)]
    pub front_proxies_only: bool,

    /// CAs of front proxies that may name the caller. The default is the cluster's; in front, only
    /// if it has a single one
    #[arg(long, value_name = "FILE")]
    pub requestheader_client_ca_file: Option<PathBuf>,

    /// Common names that a front proxy may have; empty allows any. The default is the cluster's
    /// list, if the CA is too
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    pub requestheader_allowed_names: Option<Vec<String>>,

    /// Headers with a front proxy's user name. The default is the cluster's, else X-Remote-User
    #[arg(long, value_name = "HEADERS", value_delimiter = ',')]
    pub requestheader_username_headers: Option<Vec<HeaderName>>,

    /// Headers with the UID. The default is the cluster's, else none
    #[arg(long, value_name = "HEADERS", value_delimiter = ',')]
    pub requestheader_uid_headers: Option<Vec<HeaderName>>,

    /// Headers with groups. The default is the cluster's, else X-Remote-Group
    #[arg(long, value_name = "HEADERS", value_delimiter = ',')]
    pub requestheader_group_headers: Option<Vec<HeaderName>>,

    /// Prefixes of headers with extras. The default is the cluster's, else X-Remote-Extra-
    #[arg(long, value_name = "PREFIXES", value_delimiter = ',')]
    pub requestheader_extra_headers_prefix: Option<Vec<HeaderName>>,

    /// How long the answer to a TokenReview is kept
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = duration::parse)]
    pub authentication_token_webhook_cache_ttl: Duration,

    /// How long a permission is kept
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = duration::parse)]
    pub authorization_webhook_cache_authorized_ttl: Duration,

    /// How long a denial is kept
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = duration::parse)]
    pub authorization_webhook_cache_unauthorized_ttl: Duration,
}
