//! A thread with its own runtime, pipeline and upstream pools. A connection never leaves it.

use std::{
    cell::Cell,
    io,
    rc::Rc,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use tokio::{
    sync::{mpsc, oneshot},
    task::spawn_local,
    time::{Instant, sleep},
};

use super::{
    caller,
    context::{Context, Settings},
    permit::Accepted,
    scheduling,
};
use crate::{pipeline, task::Supervisor, upstream::Client};

/// How long the end of a response may take to leave the buffers.
const FLUSH_TIME: Duration = Duration::from_secs(1);

const DRAIN_POLL_INTERVAL: Duration = Duration::from_millis(20);

/// The acceptor's end of a worker.
pub(crate) struct Worker {
    /// Bounded by the connection limit.
    inbox: mpsc::UnboundedSender<Accepted>,
    pub(super) connections: Arc<AtomicUsize>,
    ended: oneshot::Receiver<()>,
}

impl Worker {
    pub(crate) fn spawn(
        index: usize,
        settings: Settings,
        pipeline: pipeline::Builder,
        supervisor: &Supervisor,
    ) -> io::Result<Self> {
        let (inbox, mut accepted) = mpsc::unbounded_channel();
        let (running, ended) = oneshot::channel();
        let worker = Self {
            inbox,
            connections: Arc::default(),
            ended,
        };

        let connections = worker.connections.clone();
        let for_client = supervisor.clone();

        supervisor.spawn_runtime(&format!("worker-{index}"), async move || {
            if settings.batch_scheduling {
                scheduling::use_batch_policy();
            }

            let context = Rc::new(Context {
                settings,
                pipeline: pipeline.build(&Client::new(&for_client)),
                short_requests: Cell::new(0),
            });

            while let Some(connection) = accepted.recv().await {
                spawn_local(caller::serve(context.clone(), connection));
            }
            drain(&context, &connections).await;

            // Dropped after what is still open, which by then has written its audit events.
            running
        })?;

        Ok(worker)
    }

    pub(super) fn serve(&self, connection: Accepted) {
        // It fails only if the worker has died, which `/livez` reports.
        let _ = self.inbox.send(connection);
    }

    /// Tells the worker that no connection will follow, and waits for its end.
    pub(crate) async fn finish(self) {
        drop(self.inbox);
        let _ = self.ended.await;
    }
}

/// Waits for the connections to close. Whoever is still connected after the grace period, with no
/// short request open, has stopped reading and is not waited for.
async fn drain(context: &Context, connections: &AtomicUsize) {
    let settings = &context.settings;
    let began = Instant::now();
    let end_of_grace = began + settings.watch_grace_period;
    let deadline = end_of_grace.max(began + settings.limits.request_timeout) + FLUSH_TIME;

    let mut last_busy = began;
    while connections.load(Relaxed) > 0 {
        let now = Instant::now();
        if context.short_requests.get() > 0 || now < end_of_grace {
            last_busy = now;
        }

        if now >= deadline || now > last_busy + FLUSH_TIME {
            return;
        }

        sleep(DRAIN_POLL_INTERVAL).await;
    }
}
