//! Starts the threads, and stops them in order.
//!
//! The main thread accepts connections and signals, and workers serve the connections. The control
//! thread watches the cluster and probes backends. The files thread polls manifests and
//! credentials.

mod control;
pub(crate) mod credentials;
mod error;
mod files;
mod flags;
mod shutdown;
mod wiring;

use std::{net::SocketAddr, num::NonZeroUsize, thread::available_parallelism};

use tokio::net::TcpListener;

use crate::{
    config::Settings,
    listener::{self, acceptor::Acceptor, worker::Worker},
    net::socket,
    task,
};
use control::ControlThread;
pub(crate) use error::Error;
use shutdown::{Shutdown, Signals};
use wiring::Wiring;

/// Serves until a signal. `on_listening` is called once connections are accepted.
pub(crate) fn serve(
    settings: &Settings,
    on_listening: impl FnOnce(SocketAddr),
) -> Result<(), Error> {
    flags::check(settings)?;

    // Each connection is an open file. If the limit cannot be raised, it still serves.
    let _ = rlimit::increase_nofile_limit(u64::MAX);

    let wiring = Wiring::new(settings)?;
    let files = wiring.load_files()?;
    let ports = Ports::open(settings)?;

    wiring.supervisor.spawn_thread("files", || files.follow())?;
    let control = wiring.control().spawn()?;
    let workers = spawn_workers(&wiring)?;

    let runtime = task::runtime()?;
    runtime.block_on(accept(&wiring, ports, workers, control, on_listening))?;
    runtime.shutdown_background();

    if let Some(audit_log) = &wiring.audit_log {
        audit_log.flush();
    }

    Ok(())
}

struct Ports {
    secure: std::net::TcpListener,
    metrics: Option<std::net::TcpListener>,
}

impl Ports {
    fn open(settings: &Settings) -> Result<Self, Error> {
        let listen = |flag, address| {
            socket::listen(address).map_err(|cause| Error::Listen {
                flag,
                address,
                cause,
            })
        };

        let serving = &settings.serving;
        let address = SocketAddr::new(serving.bind_address, serving.secure_port);
        let secure = listen("--bind-address or --secure-port", address)?;

        let metrics = match settings.telemetry.metrics_address {
            Some(address) => Some(listen("--metrics-address", address)?),
            None => None,
        };

        Ok(Self { secure, metrics })
    }
}

fn spawn_workers(wiring: &Wiring<'_>) -> Result<Vec<Worker>, Error> {
    let configured = wiring.settings.serving.workers;
    let count = configured.or(available_parallelism().ok());

    let listener = wiring.listener();
    let pipeline = wiring.pipeline();

    let mut workers = Vec::new();
    for index in 0..count.map_or(1, NonZeroUsize::get) {
        let worker = Worker::spawn(
            index,
            listener.clone(),
            pipeline.clone(),
            &wiring.supervisor,
        )?;
        workers.push(worker);
    }

    Ok(workers)
}

/// The main thread's work.
async fn accept(
    wiring: &Wiring<'_>,
    ports: Ports,
    workers: Vec<Worker>,
    control: ControlThread,
    on_listening: impl FnOnce(SocketAddr),
) -> Result<(), Error> {
    let settings = wiring.settings;
    let shutdown = Shutdown {
        signals: Signals::catch()?,
        delay: settings.shutdown.shutdown_delay_duration,
        stopping: wiring.stopping.clone(),
        draining: wiring.draining.clone(),
        control,
    };

    let mut _metrics_port = None;
    if let Some(port) = ports.metrics {
        tracing::info!(address = %port.local_addr()?, "serving metrics");

        let serving = listener::metrics::serve(TcpListener::from_std(port)?, wiring.metrics());
        _metrics_port = Some(wiring.supervisor.spawn("serve metrics", serving));
    }

    let address = ports.secure.local_addr()?;
    let version = env!("CARGO_PKG_VERSION");
    tracing::info!(%address, workers = workers.len(), version, "serving");
    on_listening(address);

    let acceptor = Acceptor {
        listener: TcpListener::from_std(ports.secure)?,
        max_connections: settings.limits.max_connections,
        connections: wiring.connections.clone(),
    };
    shutdown.accept_until_stopped(acceptor, workers).await;

    Ok(())
}
