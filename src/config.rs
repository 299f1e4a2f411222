//! The settings of `serve`, as data. Each doc comment is also the flag's help and its line in the
//! manual.

mod callers;
mod go_bool;
mod limits;

use std::{
    net::{IpAddr, SocketAddr},
    num::NonZeroUsize,
    path::PathBuf,
    time::Duration,
};

use clap::{Args, ValueEnum, value_parser};

use crate::{api::duration, net::address::Address};
pub(crate) use callers::Callers;
pub(crate) use go_bool::GoBool;
pub(crate) use limits::Limits;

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

    /// On Linux, let a waking worker wait its turn instead of interrupting another process, which
    /// can save CPU on a busy machine
    #[arg(long, go_bool = true)]
    pub batch_scheduling: bool,
}

#[derive(Clone, Debug, Args)]
#[command(next_help_heading = "Cluster")]
pub(crate) struct Cluster {
    /// The cluster, and portico's own credentials for it. Without this or --in-cluster there is no
    /// cluster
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

    /// With a cluster, whether portico stands in front of kube-apiserver or is an APIService's
    /// Service behind it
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
    #[arg(long, value_name = "N", default_value = "64")]
    #[arg(value_parser = value_parser!(u8).range(1..=100))]
    pub max_manifest_depth: u8,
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

    /// Send traces to this OTLP/HTTP URL, such as `http://localhost:4318/v1/traces`. Needs the otlp
    /// build feature
    #[arg(long, value_name = "URL")]
    pub otlp_endpoint: Option<String>,

    /// Of a million requests without a sampled traceparent, how many to trace
    #[arg(long, value_name = "N", default_value = "0")]
    #[arg(value_parser = value_parser!(u32).range(0..=1_000_000))]
    pub trace_samples_per_million: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(crate) enum LogFormat {
    Text,
    Json,
}

#[derive(Debug, thiserror::Error)]
#[error("expected IP:PORT or :PORT")]
struct InvalidListenAddress;

fn listen_address(text: &str) -> Result<SocketAddr, InvalidListenAddress> {
    let address = if text.starts_with(':') {
        format!("0.0.0.0{text}").parse()
    } else {
        text.parse()
    };

    address.map_err(|_| InvalidListenAddress)
}

/// A group of settings as it is when none of its flags is given.
#[cfg(test)]
pub(crate) fn defaults<T: Args>() -> T {
    let command = T::augment_args(clap::Command::new("portico"));

    T::from_arg_matches(&command.get_matches_from(["portico"])).unwrap()
}
