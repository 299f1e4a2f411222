//! How a test sets up a backend.

use std::{
    net::{Ipv4Addr, SocketAddr},
    sync::Arc,
};

use http::{Response, request::Parts};
use serde_json::{Value, json};

use super::{response::Body, state::State};

/// Answers a request in place of the usual behaviours, or returns `None`.
pub type Handler = Arc<dyn Fn(&Parts, &[u8]) -> Option<Response<Body>> + Send + Sync>;

/// For a test that runs over both protocols: a name for the API, and `Options::http1`.
pub const PROTOCOLS: [(&str, bool); 2] = [("two", false), ("one", true)];

#[derive(Clone)]
pub struct Options {
    pub address: SocketAddr,
    /// The default is a new one for `NAME.apis.svc`.
    pub certificate: Option<&'static str>,
    pub client_ca: &'static str,
    /// Whether to offer only HTTP/1.1.
    pub http1: bool,
    /// The limit for each HTTP/2 connection.
    pub streams: u32,
    /// What discovery lists.
    pub resources: Value,
    pub handler: Option<Handler>,
    pub state: Arc<State>,
}

impl Default for Options {
    fn default() -> Self {
        let things = json!({
            "name": "things",
            "namespaced": true,
            "kind": "Thing",
            "verbs": ["get", "list", "watch"],
        });

        Self {
            address: (Ipv4Addr::LOCALHOST, 0).into(),
            certificate: None,
            client_ca: "proxy-ca",
            http1: false,
            streams: 1000,
            resources: json!([things]),
            handler: None,
            state: Arc::default(),
        }
    }
}

impl Options {
    pub fn answering(
        handler: impl Fn(&Parts, &[u8]) -> Option<Response<Body>> + Send + Sync + 'static,
    ) -> Self {
        Self {
            handler: Some(Arc::new(handler)),
            ..Self::default()
        }
    }

    pub fn with_http1(http1: bool) -> Self {
        Self {
            http1,
            ..Self::default()
        }
    }

    pub fn presenting(certificate: &'static str) -> Self {
        Self {
            certificate: Some(certificate),
            ..Self::default()
        }
    }
}
