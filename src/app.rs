//! Wires everything together, and owns the threads and the order of shutdown.
//!
//! The main thread accepts connections and signals. Workers serve them. The control thread watches the
//! cluster and probes backends, and the files thread polls manifests and credentials.

mod control;
mod files;

use std::{
    net::SocketAddr,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use arc_swap::ArcSwapOption;
use parking_lot::Mutex;
use tokio::{
    net::TcpListener,
    signal::unix::{Signal, SignalKind, signal},
};

use crate::{
    auth::{Auth, authorities::Holder, reviews::Reviews, user::User},
    cluster::{
        access::{self, Access},
        apiservers::ApiServers,
        plugin::Attendance,
    },
    config::{Placement, Settings},
    discovery::{
        api_services::ApiServices,
        groups::Groups,
        openapi::{Specs, v2::V2, v3::V3},
    },
    net::socket,
    resolve,
    route::{builder::Builder, registry::Registry},
    server::{self, Server, State, worker},
    source::store::{Kind, Store},
    task,
    telemetry::{audit::AuditLog, audit_file::AuditFile, traces::Tracer},
};
use files::Files;
pub(crate) use files::read_identity;

/// Why portico cannot start. The message names the flag, the file and the remedy.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct Error(pub String);

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self(format!("cannot start: {error}"))
    }
}

/// Serves until a signal. `listening` is called once connections are accepted.
pub(crate) fn serve(settings: &Settings, listening: impl FnOnce(SocketAddr)) -> Result<(), Error> {
    check_combinations(settings)?;
    let _ = rlimit::increase_nofile_limit(u64::MAX);
    let source = cluster_source(settings);
    let access = source.as_ref().map(|source| {
        Access::load(source, Attendance::Unattended)
            .map_err(|error| Error(files::describe_access_error(source, &error)))
    });
    let cluster = access
        .transpose()?
        .map(|access| Arc::new(ApiServers::new(access, settings.cluster.apiserver.clone())));
    let server = Arc::new(build_server(settings, cluster.as_ref())?);
    let store = Arc::new(Mutex::new(build_store(
        settings,
        cluster.as_deref(),
        &server,
    )));
    let files = Files::load(settings, &server, &store, cluster.clone().zip(source))?;

    let listen = |flag, address| {
        socket::listen(address).map_err(|error| {
            Error(format!(
                "cannot listen on {address}: {error}; choose another {flag}"
            ))
        })
    };
    let listener = listen(
        "--bind-address or --secure-port",
        SocketAddr::new(settings.serving.bind_address, settings.serving.secure_port),
    )?;
    let metrics = settings
        .telemetry
        .metrics_address
        .map(|address| listen("--metrics-address", address))
        .transpose()?;

    std::thread::Builder::new()
        .name("files".into())
        .spawn(move || files.follow())?;
    let control = control::Control {
        registry: server.registry.clone(),
        store,
        authorities: server.auth.authorities.clone(),
        proxy_identity: server.proxy_identity.clone(),
        apiservers: cluster,
        placement: settings.cluster.placement,
        supervisor: server.state.supervisor.clone(),
    };
    control.spawn()?;
    let count = settings
        .serving
        .workers
        .or(std::thread::available_parallelism().ok())
        .map_or(1, Into::into);
    let workers = (0..count)
        .map(|index| {
            worker::Handle::spawn(server.clone(), index, settings.serving.batch_scheduling)
        })
        .collect::<Result<Vec<_>, _>>()?;

    let runtime = task::runtime()?;
    runtime.block_on(async {
        let signals = [
            signal(SignalKind::terminate())?,
            signal(SignalKind::interrupt())?,
        ];
        if let Some(metrics) = metrics {
            tracing::info!(address = %metrics.local_addr()?, "serving metrics");
            tokio::task::spawn_local(server::metrics::serve(
                server.clone(),
                TcpListener::from_std(metrics)?,
            ));
        }
        let address = listener.local_addr()?;
        tracing::info!(%address, workers = count, version = env!("CARGO_PKG_VERSION"), "serving");
        listening(address);
        run(&server, TcpListener::from_std(listener)?, workers, signals).await;
        Ok::<_, Error>(())
    })?;
    runtime.shutdown_background();
    server.audit.iter().for_each(AuditLog::flush);
    server.tracer.iter().for_each(Tracer::flush);
    Ok(())
}

/// A second signal skips whatever is left.
async fn run(
    server: &Arc<Server>,
    listener: TcpListener,
    workers: Vec<worker::Handle>,
    [mut terminate, mut interrupt]: [Signal; 2],
) {
    let (signalled, mut signals) = tokio::sync::watch::channel(0);
    let count = async {
        for count in 1..=2 {
            tokio::select! {
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
            }
            signalled.send_replace(count);
        }
    };
    let serve = async {
        let delay = async {
            let _ = signals.changed().await;
            tracing::info!("shutting down");
            server.state.stopping.store(true, Relaxed);
            tokio::time::sleep(server.shutdown.shutdown_delay_duration).await;
        };
        tokio::select! {
            () = server::acceptor::run(server, listener, &workers) => {}
            () = delay => {}
        }
        server.state.draining.cancel();
        futures_util::future::join_all(workers.into_iter().map(worker::Handle::finish)).await;
    };
    tokio::select! {
        () = count => {}
        () = serve => {}
    }
}

fn check_combinations(settings: &Settings) -> Result<(), Error> {
    let (cluster, callers, routing) = (&settings.cluster, &settings.callers, &settings.routing);
    let has_cluster = cluster.in_cluster || cluster.kubeconfig.is_some();
    let has_proxy_certificate = routing.proxy_client_cert_file.is_some();
    let no_callers = [
        &callers.client_ca_file,
        &callers.token_auth_file,
        &callers.requestheader_client_ca_file,
    ]
    .iter()
    .all(|file| file.is_none());
    let faults = [
        (
            settings.serving.tls_cert_file.is_none()
                || settings.serving.tls_private_key_file.is_none(),
            "--tls-cert-file and --tls-private-key-file are both required; to try portico without certificates, run `portico demo`",
        ),
        (
            has_proxy_certificate != routing.proxy_client_key_file.is_some(),
            "give both --proxy-client-cert-file and --proxy-client-key-file, or neither",
        ),
        (
            cluster.in_cluster && cluster.kubeconfig.is_some(),
            "give --kubeconfig or --in-cluster, not both",
        ),
        (
            cluster.context.is_some() && cluster.kubeconfig.is_none(),
            "--context needs --kubeconfig",
        ),
        (
            !cluster.apiserver.is_empty() && !has_cluster,
            "--apiserver needs --kubeconfig or --in-cluster, for the CA and portico's credentials",
        ),
        (
            callers.allow_anonymous && has_cluster,
            "--allow-anonymous is for running alone; with a cluster, grant system:anonymous what it needs through RBAC",
        ),
        (
            callers.front_proxies_only
                && !has_cluster
                && callers.requestheader_client_ca_file.is_none(),
            "--front-proxies-only needs a cluster or --requestheader-client-ca-file, to know the front proxies",
        ),
        (
            callers.allow_anonymous && !callers.anonymous_auth,
            "--allow-anonymous contradicts --anonymous-auth=false; drop one",
        ),
    ];
    if let Some((_, message)) = faults.into_iter().find(|(applies, _)| *applies) {
        return Err(Error(message.into()));
    }
    let doubts = [
        (
            !has_cluster && routing.manifests.is_empty(),
            "there are no routes; give --manifests, --kubeconfig or --in-cluster",
        ),
        (
            !has_cluster && no_callers && !callers.allow_anonymous,
            "nobody can get in; give --client-ca-file or --token-auth-file",
        ),
        (
            !has_proxy_certificate && !routing.manifests.is_empty(),
            "without --proxy-client-cert-file, backends have no reason to believe who is calling",
        ),
    ];
    for (_, message) in doubts.into_iter().filter(|(applies, _)| *applies) {
        tracing::warn!("{message}");
    }
    Ok(())
}

fn cluster_source(settings: &Settings) -> Option<access::Source> {
    let cluster = &settings.cluster;
    let kubeconfig = cluster
        .kubeconfig
        .clone()
        .map(|path| access::Source::Kubeconfig {
            path: Some(path),
            context: cluster.context.clone(),
        });
    kubeconfig.or(cluster.in_cluster.then_some(access::Source::InCluster))
}

fn build_server(settings: &Settings, cluster: Option<&Arc<ApiServers>>) -> Result<Server, Error> {
    let (callers, telemetry) = (&settings.callers, &settings.telemetry);
    let (registry, proxy_identity) = (
        Arc::new(Registry::default()),
        Arc::new(ArcSwapOption::empty()),
    );
    let front_of = cluster
        .filter(|_| settings.cluster.placement == Placement::Front)
        .cloned();
    let specs = Specs::new(proxy_identity.clone());
    let audit = telemetry.audit_log_path.as_ref().map(|path| {
        let failed = |error| {
            Error(format!(
                "--audit-log-path {}: {error}; name a file in a folder that portico may write to",
                path.display()
            ))
        };
        AuditFile::open(path, telemetry)
            .and_then(AuditLog::start)
            .map_err(failed)
    });
    let tracer = telemetry
        .otlp_endpoint
        .as_ref()
        .map(|url| Tracer::new(url, telemetry.trace_samples_per_million));
    Ok(Server {
        limits: settings.limits.clone(),
        shutdown: settings.shutdown,
        auth: Auth {
            authorities: Arc::new(Holder::new(
                callers.clone(),
                cluster.map(|_| settings.cluster.placement),
            )),
            reviews: cluster.map(|cluster| Reviews::new(cluster.clone(), callers)),
            anonymous: callers.anonymous_auth.then(User::anonymous),
            allow_anonymous: callers.allow_anonymous,
            front_proxies_only: callers.front_proxies_only,
        },
        api_services: ApiServices::new(registry.clone()),
        groups: Groups::new(registry.clone(), front_of.clone()),
        openapi_v2: V2::new(specs.clone(), front_of.clone()),
        openapi_v3: V3::new(specs, front_of.clone()),
        audit: audit.transpose()?,
        tracer: tracer
            .transpose()
            .map_err(|error| Error(format!("--otlp-endpoint: {error}")))?,
        tls: ArcSwapOption::empty(),
        state: State::default(),
        registry,
        cluster: cluster.cloned(),
        front_of,
        proxy_identity,
    })
}

fn build_store(settings: &Settings, cluster: Option<&ApiServers>, server: &Server) -> Store {
    let routing = &settings.routing;
    let resolving = resolve::Settings {
        endpoint_routing: routing.enable_aggregator_routing,
        node: routing.node_name.clone(),
        zone: routing.zone.clone(),
        apiservers: cluster.map(ApiServers::addresses).unwrap_or_default(),
    };
    let mut awaited = cluster.map_or(Vec::new(), |_| vec![Kind::Services, Kind::Slices]);
    awaited.extend(server.front_of.as_ref().map(|_| Kind::ApiServices));
    Store::new(
        Builder::new(resolving, routing.proxy_client_cert_file.is_some()),
        server.registry.clone(),
        awaited,
    )
}
