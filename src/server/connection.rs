//! One client connection: TLS, HTTP, and the timeouts that hyper lacks.

use std::{
    cell::Cell,
    convert::Infallible,
    future::poll_fn,
    pin::{Pin, pin},
    rc::Rc,
    task::{Context, Poll, Waker},
    time::Duration,
};

use futures_util::FutureExt;
use http::HeaderValue;
use hyper::{
    server::conn::{http1, http2},
    service::service_fn,
};
use hyper_util::rt::{TokioIo, tokio::TokioLocalExecutor};
use tokio::{
    net::TcpStream,
    task::spawn_local,
    time::{Instant, sleep, timeout},
};
use tokio_rustls::{TlsAcceptor, server::TlsStream};
use tokio_util::task::AbortOnDropHandle;

use super::{
    pipeline,
    worker::{Accepted, Place, Worker},
};
use crate::{
    auth::authenticate::Session,
    net::{
        batch::{self, Batched},
        read_ahead::{ReadAhead, Reads},
    },
    tls::handshake,
};

/// As in Go's API server, the connection's window is the sum of its streams'.
const STREAM_WINDOW: u32 = 256 << 10;
/// HTTP/1.1 header lines. One for each group, from a front proxy, can run to hundreds.
const MAX_HEADER_LINES: usize = 2048;
const LINGER: Duration = Duration::from_secs(1);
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
    fn new(connection: Rc<Connection>) -> Self {
        connection.requests.update(|count| count + 1);
        connection.worker.short_requests.update(|count| count + 1);
        Self { connection, short: true, answered: false }
    }

    pub(crate) fn answered(&mut self, long_running: bool) {
        self.answered = true;
        if long_running && std::mem::take(&mut self.short) {
            self.connection.worker.short_requests.update(|count| count - 1);
        }
    }
}

impl Drop for Active {
    fn drop(&mut self) {
        let connection = &self.connection;
        connection.worker.short_requests.update(|count| count - usize::from(self.short));
        connection.requests.update(|count| count - 1);
        if connection.requests.get() == 0 {
            connection.idle.set(Some((Instant::now(), connection.reads.count())));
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

pub(super) async fn serve(worker: Rc<Worker>, Accepted { stream, ip, place }: Accepted) {
    let (Ok(stream), Some(config)) = (TcpStream::from_std(stream), worker.server.tls.load_full()) else { return };
    let stream = ReadAhead::new(stream);
    let reads = stream.reads();
    let handshake = timeout(worker.server.limits.tls_handshake_timeout, TlsAcceptor::from(config).accept(stream));
    let mut stream = match Box::pin(handshake).await {
        Ok(Ok(stream)) => Box::new(stream),
        Ok(Err(error)) => return tracing::debug!(%ip, %error, "TLS handshake failed"),
        Err(_) => return tracing::debug!(%ip, "TLS handshake timed out"),
    };
    let tls = stream.get_mut().1;
    // One batch is one system call.
    tls.set_buffer_limit(Some(batch::HIGH_WATER));
    let is_http2 = tls.alpn_protocol() == Some(handshake::H2);
    let Ok(ip) = HeaderValue::try_from(ip.to_string()) else { return };
    let session = Session::new(tls.peer_certificates().unwrap_or_default().to_vec());
    let connection = Rc::new(Connection {
        worker,
        session,
        ip,
        reads,
        requests: Cell::new(0),
        idle: Cell::new(None),
        cancels: Cell::new((Instant::now(), 0)),
        order: Cell::new(None),
        task: poll_fn(|cx| Poll::Ready(cx.waker().clone())).await,
        _place: place,
    });
    // A task of its own, so that traffic does not poll its timer.
    let _watchdog = AbortOnDropHandle::new(spawn_local(connection.clone().watch(is_http2)));
    if is_http2 { Box::pin(connection.http2(stream)).await } else { Box::pin(connection.http1(stream)).await }
}

type Stream = Box<TlsStream<ReadAhead>>;

impl Connection {
    fn give(&self, order: Order) {
        if self.order.get() != Some(Order::Close) {
            self.order.set(Some(order));
        }
        self.task.wake_by_ref();
    }

    /// The future is boxed so that it is freed at the response head: hyper keeps a stream's task, at the
    /// size of its largest state, for the whole life of a watch.
    fn request(
        self: &Rc<Self>,
        request: http::Request<hyper::body::Incoming>,
    ) -> impl Future<Output = Result<pipeline::Response, Infallible>> + use<> {
        Box::pin(pipeline::handle(Active::new(self.clone()), request)).map(Ok)
    }

    async fn drive<C>(
        &self,
        mut http: Pin<&mut C>,
        finish: fn(Pin<&mut C>),
        poll: impl Fn(Pin<&mut C>, &mut Context<'_>) -> Poll<()>,
    ) {
        poll_fn(|cx| {
            match self.order.get() {
                Some(Order::Close) => return Poll::Ready(()),
                Some(Order::Finish) => {
                    self.order.set(None);
                    finish(http.as_mut());
                }
                None => {}
            }
            poll(http.as_mut(), cx)
        })
        .await;
    }

    async fn http1(self: Rc<Self>, stream: Stream) {
        let limit = self.worker.server.limits.max_header_bytes as usize;
        let mut http = http1::Builder::new()
            .max_headers(MAX_HEADER_LINES)
            .max_header_size(limit)
            .max_buf_size(limit.max(64 << 10))
            .serve_connection(TokioIo::new(stream), service_fn(|request| self.request(request)))
            .with_upgrades();
        self.drive(Pin::new(&mut http), http1::UpgradeableConnection::graceful_shutdown, |http, cx| {
            http.poll(cx).map(drop)
        })
        .await;
        // Closing with unread input sends a reset, which can overtake the refusal of a large request.
        if let Some(parts) = http.into_parts().filter(|_| self.order.get() != Some(Order::Close)) {
            let _ = timeout(LINGER, tokio::io::copy(&mut parts.io.into_inner(), &mut tokio::io::sink())).await;
        }
    }

    async fn http2(self: Rc<Self>, stream: Stream) {
        let (limits, io, this) = (&self.worker.server.limits, Batched::new(stream), self.clone());
        let http = http2::Builder::new(TokioLocalExecutor::new())
            .max_concurrent_streams(limits.http2_max_streams_per_connection)
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(STREAM_WINDOW * limits.http2_max_streams_per_connection)
            .max_header_list_size(limits.max_header_bytes)
            .max_send_buf_size(batch::HIGH_WATER)
            .max_pending_accept_reset_streams(
                limits.max_reset_streams.min(limits.http2_max_streams_per_connection) as usize
            )
            .serve_connection(TokioIo::new(io.clone()), service_fn(move |request| this.request(request)));
        self.drive(pin!(http), http2::Connection::graceful_shutdown, |http, cx| io.drive(http, cx).map(drop)).await;
    }

    /// Ends a connection that is idle, slow with a request head, or being drained. hyper's own header
    /// timeout would also cut idle connections short, and HTTP/2 has none.
    async fn watch(self: Rc<Self>, is_http2: bool) {
        let server = &self.worker.server;
        let (header_timeout, idle_timeout) = (server.limits.header_timeout, server.limits.idle_timeout);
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
                Some((since, _)) if since.elapsed() >= idle_timeout + header_timeout => return self.give(Order::Close),
                Some((since, _)) if since.elapsed() >= idle_timeout => self.give(Order::Finish),
                Some((since, reads)) if !is_http2 && reads != self.reads.count() => {
                    let begun: Instant = head_begun.filter(|begun| *begun > since).unwrap_or_else(Instant::now);
                    if head_begun.insert(begun).elapsed() >= header_timeout {
                        return self.give(Order::Close);
                    }
                }
                _ => {}
            }
        }
    }
}
