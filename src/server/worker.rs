//! A thread with its own runtime and upstream pools. A connection never leaves its worker.

use std::{
    cell::Cell,
    io,
    net::{IpAddr, TcpStream},
    rc::Rc,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use tokio::{
    sync::{OwnedSemaphorePermit, mpsc, oneshot},
    time::Instant,
};

use super::{Server, caller};
use crate::{proxy::apiserver::AcceptedTokens, task, upstream::Client};

/// How long the end of a response may take to leave the buffers.
const FLUSH_TIME: Duration = Duration::from_secs(1);

pub(super) struct Worker {
    pub server: Arc<Server>,
    pub client: Client,
    pub accepted_tokens: AcceptedTokens,
    /// Requests in flight that end by themselves.
    pub short_requests: Cell<usize>,
}

/// The acceptor's end of a worker.
pub(crate) struct Handle {
    /// Bounded by the connection limit.
    pub(super) inbox: mpsc::UnboundedSender<Accepted>,
    pub(super) load: Arc<AtomicUsize>,
    done: oneshot::Receiver<()>,
}

pub(super) struct Accepted {
    pub stream: TcpStream,
    pub ip: IpAddr,
    pub place: Place,
}

/// Counts a connection, or the tunnel that it became, for as long as it lives.
pub(super) struct Place {
    server: Arc<Server>,
    load: Arc<AtomicUsize>,
    _permit: OwnedSemaphorePermit,
}

impl Place {
    pub(crate) fn new(
        server: Arc<Server>,
        load: Arc<AtomicUsize>,
        permit: OwnedSemaphorePermit,
    ) -> Self {
        server.state.connections.fetch_add(1, Relaxed);
        load.fetch_add(1, Relaxed);
        Self {
            server,
            load,
            _permit: permit,
        }
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.server.state.connections.fetch_sub(1, Relaxed);
        self.load.fetch_sub(1, Relaxed);
    }
}

/// With `SCHED_BATCH` the thread keeps its full share of CPU, and still runs at once on an idle core. On a
/// busy one it does not preempt at each packet, so it finds several requests when its turn comes.
fn schedule_as_batch() {
    #[cfg(target_os = "linux")]
    {
        use thread_priority::{
            NormalThreadSchedulePolicy::{Batch, Other},
            ThreadPriority, ThreadPriorityOsValue,
            ThreadSchedulePolicy::Normal,
        };
        // A policy or niceness that the operator chose stays.
        if thread_priority::thread_schedule_policy() == Ok(Normal(Other))
            && rustix::process::getpriority_process(None) == Ok(0)
        {
            let niceness = ThreadPriority::Os(ThreadPriorityOsValue::default());
            if let Err(error) = thread_priority::set_thread_priority_and_policy(
                thread_priority::thread_native_id(),
                niceness,
                Normal(Batch),
            ) {
                tracing::debug!(%error, "batch scheduling is not available");
            }
        }
    }
}

impl Handle {
    pub(crate) fn spawn(
        server: Arc<Server>,
        index: usize,
        batch_scheduling: bool,
    ) -> io::Result<Self> {
        let (inbox, connections) = mpsc::unbounded_channel();
        let (finished, done) = oneshot::channel();
        let (started, startup) = std::sync::mpsc::channel();
        let load = Arc::new(AtomicUsize::new(0));
        let own_load = load.clone();
        std::thread::Builder::new()
            .name(format!("worker-{index}"))
            .spawn(move || match task::runtime() {
                Ok(runtime) => {
                    let _ = started.send(Ok(()));
                    if batch_scheduling {
                        schedule_as_batch();
                    }
                    runtime.block_on(work(server, connections, &own_load));
                    // Dropping what is still open writes its audit events.
                    runtime.shutdown_background();
                    let _ = finished.send(());
                }
                Err(error) => drop(started.send(Err(error))),
            })?;
        startup.recv().map_err(io::Error::other)??;
        Ok(Self { inbox, load, done })
    }

    /// Tells the worker that no connection will follow, and returns a future of its end.
    pub(crate) fn finish(self) -> oneshot::Receiver<()> {
        self.done
    }
}

async fn work(
    server: Arc<Server>,
    mut connections: mpsc::UnboundedReceiver<Accepted>,
    load: &AtomicUsize,
) {
    let worker = Rc::new(Worker {
        client: Client::new(&server.state.supervisor),
        server,
        accepted_tokens: AcceptedTokens::default(),
        short_requests: Cell::new(0),
    });
    while let Some(accepted) = connections.recv().await {
        tokio::task::spawn_local(caller::serve(worker.clone(), accepted));
    }

    // Whoever is still connected after the grace period, with no short request open, has stopped reading.
    let grace = worker
        .server
        .shutdown
        .shutdown_watch_termination_grace_period;
    let (began, mut last_busy) = (Instant::now(), Instant::now());
    while load.load(Relaxed) > 0
        && began.elapsed() < grace.max(worker.server.limits.request_timeout) + FLUSH_TIME
    {
        if worker.short_requests.get() > 0 || began.elapsed() < grace {
            last_busy = Instant::now();
        } else if last_busy.elapsed() > FLUSH_TIME {
            break;
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}
