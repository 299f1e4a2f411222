//! The settings of `serve`, as data. Each doc comment is also the flag's help and its line in the manual.

use std::{
    net::{IpAddr, SocketAddr},
    num::NonZeroUsize,
    path::PathBuf,
    time::Duration,
};

use clap::{Arg, ArgAction, Args, ValueEnum};
use http::HeaderName;

use crate::{api::duration, net::address::Address};

#[derive(Clone, Debug, Args)]
pub(crate) struct Settings {
    /// YAML file of settings. A flag overrides its key
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    #[command(flatten)]
    pub serving: Serving,
    #[command(flatten)]
    pub cluster: Cluster,
    #[command(flatten)]
    pub routing: Routing,
    #[command(flatten)]
    pub callers: Callers,
    #[command(flatten)]
    pub limits: Limits,
    #[command(flatten)]
    pub shutdown: Shutdown,
    #[command(flatten)]
    pub telemetry: Telemetry,
}

#[derive(Clone, Debug, Args)]
#[command(next_help_heading = "Serving")]
pub(crate) struct Serving {
    /// Address to listen on. 0.0.0.0 and :: mean every address of both families
    #[arg(long, value_name = "IP", default_value = "0.0.0.0")]
    pub bind_address: IpAddr,
    /// Port to listen on. 0 picks a free one and logs it
    #[arg(long, value_name = "PORT", default_value = "6443")]
    pub secure_port: u16,
    /// Serving certificate, followed by any intermediates. Required
    #[arg(long, value_name = "FILE")]
    pub tls_cert_file: Option<PathBuf>,
    /// Key of the serving certificate. Required
    #[arg(long, value_name = "FILE")]
    pub tls_private_key_file: Option<PathBuf>,
    /// Threads that serve requests. The default is one for each CPU available
    #[arg(long, value_name = "N")]
    pub workers: Option<NonZeroUsize>,
    /// On Linux, let a waking worker wait its turn instead of interrupting another process, which can save CPU on a busy machine
    #[arg(long, go_bool = true)]
    pub batch_scheduling: bool,
}

#[derive(Clone, Debug, Args)]
#[command(next_help_heading = "Cluster")]
pub(crate) struct Cluster {
    /// The cluster, and portico's own credentials for it. Without this or --in-cluster there is no cluster
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// Context of the kubeconfig to use instead of its current one
    #[arg(long, value_name = "NAME")]
    pub context: Option<String>,
    /// Use the Pod's service account to reach the cluster
    #[arg(long, go_bool = false)]
    pub in_cluster: bool,
    /// A kube-apiserver to use instead of the kubeconfig's. Repeat it to balance over several
    #[arg(long, value_name = "URL", value_delimiter = ',', value_parser = Address::from_url)]
    pub apiserver: Vec<Address>,
    /// With a cluster, whether portico stands in front of kube-apiserver or is an APIService's Service behind it
    #[arg(long, value_name = "WHERE", value_enum, default_value = "front")]
    pub placement: Placement,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(crate) enum Placement {
    Front,
    Behind,
}

#[derive(Clone, Debug, Args)]
#[command(next_help_heading = "Routing")]
pub(crate) struct Routing {
    /// File or folder of APIServices, APIRoutes, Services and EndpointSlices. Repeatable
    #[arg(long, value_name = "PATH")]
    pub manifests: Vec<PathBuf>,
    /// Send to a random ready endpoint instead of the cluster IP
    #[arg(long, go_bool = false)]
    pub enable_aggregator_routing: bool,
    /// This node, for Services whose trafficDistribution is PreferSameNode
    #[arg(long, value_name = "NAME")]
    pub node_name: Option<String>,
    /// This zone, for Services that set trafficDistribution
    #[arg(long, value_name = "NAME")]
    pub zone: Option<String>,
    /// portico's certificate as a front proxy
    #[arg(long, value_name = "FILE")]
    pub proxy_client_cert_file: Option<PathBuf>,
    /// Key of the proxy certificate
    #[arg(long, value_name = "FILE")]
    pub proxy_client_key_file: Option<PathBuf>,
    #[command(flatten)]
    pub manifest_limits: ManifestLimits,
}

#[derive(Clone, Copy, Debug, Args)]
pub(crate) struct ManifestLimits {
    /// Largest manifest file
    #[arg(long, value_name = "BYTES", default_value = "67108864")]
    pub max_manifest_bytes: u64,
    /// Deepest nesting in a manifest, up to 100
    #[arg(long, value_name = "N", default_value = "64", value_parser = clap::value_parser!(u8).range(1..=100))]
    pub max_manifest_depth: u8,
}

#[derive(Clone, Debug, Args)]
#[command(next_help_heading = "Callers")]
pub(crate) struct Callers {
    /// CAs of client certificates. The default is the cluster's; in front, only if it has a single one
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
    /// Serve only callers whom a front proxy names, so that none can skip kube-apiserver. Health checks and /portico/ are exempt
    #[arg(long, go_bool = false)]
    pub front_proxies_only: bool,
    /// CAs of front proxies that may name the caller. The default is the cluster's; in front, only if it has a single one
    #[arg(long, value_name = "FILE")]
    pub requestheader_client_ca_file: Option<PathBuf>,
    /// Common names that a front proxy may have; empty allows any. The default is the cluster's list, if the CA is too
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

#[derive(Clone, Debug, Args)]
#[command(next_help_heading = "Limits")]
pub(crate) struct Limits {
    /// Longest wait for a response head (504). A response that has started is never cut
    #[arg(long, value_name = "DURATION", default_value = "60s", value_parser = duration::positive)]
    pub request_timeout: Duration,
    /// Longest TLS handshake
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = duration::positive)]
    pub tls_handshake_timeout: Duration,
    /// Longest wait for a connection's first request head, or for the rest of a begun one
    #[arg(long, value_name = "DURATION", default_value = "32s", value_parser = duration::positive)]
    pub header_timeout: Duration,
    /// How long a connection with no request stays open
    #[arg(long, value_name = "DURATION", default_value = "90s", value_parser = duration::positive)]
    pub idle_timeout: Duration,
    /// Largest request head, identity headers included (431)
    #[arg(long, value_name = "BYTES", default_value = "1048576", value_parser = clap::value_parser!(u32).range(1024..=1 << 26))]
    pub max_header_bytes: u32,
    /// Longest path and query (414), up to the default
    #[arg(long, value_name = "BYTES", default_value = "65534", value_parser = clap::value_parser!(u16).range(1..=65534))]
    pub max_uri_bytes: u16,
    /// Most client connections. Further ones wait to be accepted
    #[arg(long, value_name = "N", default_value = "100000", value_parser = clap::value_parser!(u32).range(1..=1 << 28))]
    pub max_connections: u32,
    /// Most open streams on one client connection
    #[arg(long, value_name = "N", default_value = "1000", value_parser = clap::value_parser!(u32).range(1..=8000))]
    pub http2_max_streams_per_connection: u32,
    /// Most requests that one connection may cancel within 10 s before it is closed
    #[arg(long, value_name = "N", default_value = "2000", value_parser = clap::value_parser!(u32).range(1..))]
    pub max_reset_streams: u32,
    /// Most short requests in flight to each backend of an APIService (429)
    #[arg(long, value_name = "N", default_value = "4096")]
    pub max_requests_per_apiservice: NonZeroUsize,
    /// Most watches, logs and tunnels open to each backend of an APIService (429)
    #[arg(long, value_name = "N", default_value = "100000")]
    pub max_watches_per_apiservice: NonZeroUsize,
}

#[derive(Clone, Copy, Debug, Args)]
#[command(next_help_heading = "Shutdown")]
pub(crate) struct Shutdown {
    /// How long to go on serving after SIGTERM while /readyz fails
    #[arg(long, value_name = "DURATION", default_value = "0s", value_parser = duration::parse)]
    pub shutdown_delay_duration: Duration,
    /// The period after that over which watches and tunnels are ended
    #[arg(long, value_name = "DURATION", default_value = "5s", value_parser = duration::parse)]
    pub shutdown_watch_termination_grace_period: Duration,
}

#[derive(Clone, Debug, Args)]
#[command(next_help_heading = "Telemetry")]
pub(crate) struct Telemetry {
    /// Format of the log on standard error
    #[arg(long, value_name = "FORMAT", value_enum, default_value = "text")]
    pub logging_format: LogFormat,
    /// Least severe level to log: error, warn, info or debug
    #[arg(long, value_name = "LEVEL", default_value = "info")]
    pub log_level: tracing::Level,
    /// Also serve /metrics here, over plain HTTP and to anyone. ":PORT" means every address
    #[arg(long, value_name = "IP:PORT", value_parser = listen_address)]
    pub metrics_address: Option<SocketAddr>,
    /// File for audit events. "-" is standard output
    #[arg(long, value_name = "FILE")]
    pub audit_log_path: Option<PathBuf>,
    /// Size at which the audit log is rotated. 0 means never
    #[arg(long, value_name = "MEGABYTES", default_value = "100")]
    pub audit_log_maxsize: u32,
    /// Most rotated audit logs to keep. 0 keeps all
    #[arg(long, value_name = "N", default_value = "10")]
    pub audit_log_maxbackup: usize,
    /// Age at which a rotated audit log is deleted. 0 means never
    #[arg(long, value_name = "DAYS", default_value = "0")]
    pub audit_log_maxage: u16,
    /// Send traces to this OTLP/HTTP URL, such as `http://localhost:4318/v1/traces`. Needs the otlp build feature
    #[arg(long, value_name = "URL")]
    pub otlp_endpoint: Option<String>,
    /// Of a million requests without a sampled traceparent, how many to trace
    #[arg(long, value_name = "N", default_value = "0", value_parser = clap::value_parser!(u32).range(0..=1_000_000))]
    pub trace_samples_per_million: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(crate) enum LogFormat {
    Text,
    Json,
}

fn listen_address(text: &str) -> Result<SocketAddr, &'static str> {
    let address = if text.starts_with(':') {
        format!("0.0.0.0{text}").parse()
    } else {
        text.parse()
    };
    address.map_err(|_| "expected IP:PORT or :PORT")
}

/// Lets `#[arg(go_bool = DEFAULT)]` declare a flag that takes `--flag` and `--flag=false`.
pub(crate) trait GoBool {
    fn go_bool(self, default: bool) -> Self;
}

impl GoBool for Arg {
    fn go_bool(self, default: bool) -> Self {
        let parse = |text: &str| match text {
            "1" | "t" | "T" | "true" | "True" | "TRUE" => Ok(true),
            "0" | "f" | "F" | "false" | "False" | "FALSE" => Ok(false),
            _ => Err("expected true or false"),
        };
        let flag = self
            .action(ArgAction::Set)
            .required(false)
            .value_name("BOOL")
            .num_args(0..=1)
            .require_equals(true);
        flag.default_missing_value("true")
            .default_value(default.to_string())
            .value_parser(parse)
    }
}
