//! A thread with its own runtime, pipeline and upstream pools. A connection never leaves it.

use std::{
    cell::Cell,
    io,
    rc::Rc,
    sync::{Arc, atomic::AtomicUsize},
};

use tokio::{
    sync::{mpsc, oneshot},
    task::spawn_local,
};

use super::{
    caller,
    context::{Context, Settings},
    drain::WorkerDrain,
    permit::Accepted,
    scheduling,
};
use crate::{pipeline, task::Supervisor, upstream::Client};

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

            let settings = &context.settings;
            let drain = WorkerDrain {
                connections: &connections,
                short_requests: &context.short_requests,
                grace_period: settings.watch_grace_period,
                request_timeout: settings.limits.request_timeout,
            };
            drain.wait().await;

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
