//! The listener, the workers, and the way of a request through them.

pub(crate) mod acceptor;
mod audit;
mod caller;
mod connection;
mod destination;
mod healthz;
mod http1;
mod http2;
pub(crate) mod metrics;
mod own;
mod pipeline;
mod reply;
pub(crate) mod worker;

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize},
    },
};

use arc_swap::ArcSwapOption;
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::{
    auth::Auth,
    cluster::apiservers::ApiServers,
    config::{Limits, Shutdown},
    discovery::{
        api_services::ApiServices,
        groups::Groups,
        openapi::{v2::V2, v3::V3},
    },
    route::registry::Registry,
    task::Supervisor,
    telemetry::{audit::AuditLog, traces::Tracer, traffic::Traffic},
    tls::{handshake::Acceptor, identity::Identity},
};

/// What all threads share.
pub(crate) struct Server {
    pub limits: Limits,
    pub shutdown: Shutdown,
    pub registry: Arc<Registry>,
    pub auth: Auth,
    pub cluster: Option<Arc<ApiServers>>,
    /// The cluster, if portico is in front of it.
    pub front_of: Option<Arc<ApiServers>>,
    pub tls: ArcSwapOption<Acceptor>,
    pub proxy_identity: Arc<ArcSwapOption<Identity>>,
    pub api_services: ApiServices,
    pub groups: Groups,
    pub openapi_v2: V2,
    pub openapi_v3: V3,
    pub audit: Option<AuditLog>,
    pub tracer: Option<Tracer>,
    pub state: State,
}

/// How the process is doing, for health checks and metrics.
#[derive(Default)]
pub(crate) struct State {
    /// SIGTERM has come.
    pub stopping: AtomicBool,
    /// The shutdown delay is over, and connections are being closed.
    pub draining: CancellationToken,
    pub supervisor: Supervisor,
    pub connections: AtomicUsize,
    /// Watches and tunnels open to kube-apiserver.
    pub passed_watches: AtomicUsize,
    /// Requests that went to neither a backend nor kube-apiserver.
    pub own_traffic: Traffic,
    /// By the flag that names the certificate.
    pub expiries: Mutex<BTreeMap<&'static str, Timestamp>>,
}
