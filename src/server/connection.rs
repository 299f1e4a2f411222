//! What is known of one caller's connection, and the timeouts that hyper and h2 lack.

use std::{
    cell::Cell,
    future::poll_fn,
    rc::Rc,
    task::{Poll, Waker},
    time::Duration,
};

use http::HeaderValue;
use tokio::time::{Instant, sleep};
use tokio_rustls::server::TlsStream;

use super::worker::{Place, Worker};
use crate::{
    auth::authenticate::Session,
    net::read_ahead::{ReadAhead, Reads},
};

const CANCEL_WINDOW: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Order {
    Finish,
    Close,
}

pub(super) struct Connection {
    pub worker: Rc<Worker>,
    pub session: Session,
    pub ip: HeaderValue,
    reads: Reads,
    requests: Cell<usize>,
    /// When the last request ended, and the socket's read count then. `None` before the first.
    idle: Cell<Option<(Instant, u64)>>,
    cancels: Cell<(Instant, u32)>,
    order: Cell<Option<Order>>,
    task: Waker,
    _place: Place,
}

/// A request, from its head to the end of its response or tunnel.
pub(super) struct Active {
    pub connection: Rc<Connection>,
    short: bool,
    answered: bool,
}

impl Active {
    pub(crate) fn new(connection: Rc<Connection>) -> Self {
        connection.requests.update(|count| count + 1);
        connection.worker.short_requests.update(|count| count + 1);
        Self {
            connection,
            short: true,
            answered: false,
        }
    }

    pub(crate) fn answered(&mut self, long_running: bool) {
        self.answered = true;
        if long_running && std::mem::take(&mut self.short) {
            self.connection
                .worker
                .short_requests
                .update(|count| count - 1);
        }
    }
}

impl Drop for Active {
    fn drop(&mut self) {
        let connection = &self.connection;
        connection
            .worker
            .short_requests
            .update(|count| count - usize::from(self.short));
        connection.requests.update(|count| count - 1);
        if connection.requests.get() == 0 {
            connection
                .idle
                .set(Some((Instant::now(), connection.reads.count())));
        }
        // Each cancellation becomes a reset on a connection that other callers share.
        if !self.answered {
            let (since, count) = Some(connection.cancels.get())
                .filter(|(since, _)| since.elapsed() < CANCEL_WINDOW)
                .unwrap_or((Instant::now(), 0));
            connection.cancels.set((since, count.saturating_add(1)));
            if count >= connection.worker.server.limits.max_reset_streams {
                connection.give(Order::Close);
            }
        }
    }
}

pub(super) type Stream = TlsStream<ReadAhead>;

impl Connection {
    /// Must be awaited by the task that will serve the connection, since orders wake that task.
    pub(crate) async fn new(
        worker: Rc<Worker>,
        session: Session,
        ip: HeaderValue,
        reads: Reads,
        place: Place,
    ) -> Rc<Self> {
        Rc::new(Self {
            task: poll_fn(|cx| Poll::Ready(cx.waker().clone())).await,
            worker,
            session,
            ip,
            reads,
            requests: Cell::new(0),
            idle: Cell::new(None),
            cancels: Cell::new((Instant::now(), 0)),
            order: Cell::new(None),
            _place: place,
        })
    }

    fn give(&self, order: Order) {
        if !self.must_close() {
            self.order.set(Some(order));
        }
        self.task.wake_by_ref();
    }

    pub(crate) fn must_close(&self) -> bool {
        self.order.get() == Some(Order::Close)
    }

    /// Whether to stop taking requests now, and close after the open ones.
    pub(crate) fn take_order_to_finish(&self) -> bool {
        let ordered = self.order.get() == Some(Order::Finish);
        if ordered {
            self.order.set(None);
        }
        ordered
    }

    /// Ends a connection that is idle, slow with a request head, or being drained. hyper's own header
    /// timeout would also cut idle connections short, and HTTP/2 has none.
    pub(crate) async fn watch(self: Rc<Self>, is_http2: bool) {
        let server = &self.worker.server;
        let (header_timeout, idle_timeout) =
            (server.limits.header_timeout, server.limits.idle_timeout);
        let (opened, mut head_begun, mut finishing) = (Instant::now(), None, false);
        loop {
            tokio::select! {
                () = sleep(header_timeout.min(idle_timeout) / 8) => {}
                () = server.state.draining.cancelled(), if !finishing => {
                    finishing = true;
                    // A connection accepted a moment ago has its request on the way, and HTTP/1.1 has no GOAWAY.
                    if !is_http2 && self.idle.get().is_none() && self.requests.get() == 0 {
                        sleep(Duration::from_millis(500)).await;
                    }
                    self.give(Order::Finish);
                }
            }
            if self.requests.get() > 0 {
                continue;
            }
            match self.idle.get() {
                None if opened.elapsed() >= header_timeout => return self.give(Order::Close),
                Some((since, _)) if since.elapsed() >= idle_timeout + header_timeout => {
                    return self.give(Order::Close);
                }
                Some((since, _)) if since.elapsed() >= idle_timeout => self.give(Order::Finish),
                Some((since, reads)) if !is_http2 && reads != self.reads.count() => {
                    let begun: Instant = head_begun
                        .filter(|begun| *begun > since)
                        .unwrap_or_else(Instant::now);
                    if head_begun.insert(begun).elapsed() >= header_timeout {
                        return self.give(Order::Close);
                    }
                }
                _ => {}
            }
        }
    }
}
