//! One HTTP/2 connection to a peer. It uses `h2` directly: hyper's client costs a task and three
//! channels per request, hides the stream limit, and hides which failures are safe to retry.

use std::{
    cell::Cell,
    future::poll_fn,
    net::IpAddr,
    pin::{Pin, pin},
    rc::Rc,
    time::Duration,
};

use bytes::Bytes;
use futures_util::FutureExt;
use h2::{
    Ping, PingPong, Reason,
    client::{ResponseFuture, SendRequest},
};
use http::{Request, Response};
use http_body::Body as _;
use tokio::{
    io::AsyncReadExt,
    sync::Notify,
    task::spawn_local,
    time::{Instant, sleep, timeout},
};
use tokio_util::task::AbortOnDropHandle;

use super::{
    body::Body,
    dial::{self, HANDSHAKE_TIMEOUT, Stream},
    request_body::Reader,
    send::Failure,
};
use crate::{
    api::text,
    net::{batch::Batched, pump, read_ahead::Reads},
};

/// The most streams on one connection, whatever the peer allows.
const MAX_STREAMS: u32 = 250;
/// What one stalled reader can make portico hold. The connection's window is the sum of its streams',
/// so stalled readers never block the others.
const STREAM_WINDOW: u32 = 256 << 10;
/// h2 charges each unread frame up to 256 bytes and closes the connection at this sum. A stalled log
/// follower's window of 20-byte lines comes to 3 MiB, so this covers about 170 of them.
const SMALL_FRAME_BUDGET: usize = 512 << 20;

const TICK: Duration = Duration::from_millis(250);
const PING_WAITING_AFTER: Duration = Duration::from_secs(2);
const PING_IDLE_AFTER: Duration = Duration::from_secs(30);
const SUSPECT_AFTER: Duration = Duration::from_secs(3);
/// Long, because a CPU-throttled backend must not lose its watches and writes.
const CLOSE_AFTER: Duration = Duration::from_secs(30);

pub(super) struct Connection {
    sender: SendRequest<Bytes>,
    io: Batched<Stream>,
    pub ip: IpAddr,
    streams: Cell<usize>,
    /// The peer's stream limit when last read.
    limit: Cell<usize>,
    /// Set by each request and cleared by the pool's sweep.
    pub used: Cell<bool>,
    pub vitals: Rc<Vitals>,
    _task: AbortOnDropHandle<()>,
    _watchdog: AbortOnDropHandle<()>,
}

/// What a connection's watchdog shares with its requests.
#[derive(Default)]
pub(super) struct Vitals {
    /// Requests with no response head yet.
    waiting: Cell<usize>,
    /// A ping has gone unanswered.
    pub stalled: Cell<bool>,
    /// It takes no new stream, though its open ones may go on.
    pub retired: Cell<bool>,
    dozing: Cell<bool>,
    wake: Notify,
}

/// What a connection reports to its pool.
pub(super) enum Liveness {
    Stalled,
    Recovered,
    /// The peer closed the connection, or it broke.
    Closed,
}

impl Connection {
    /// `eager` pings as if a request were always waiting.
    pub(crate) async fn open(
        stream: Stream,
        ip: IpAddr,
        eager: bool,
        report: impl Fn(Liveness) + Clone + 'static,
    ) -> Result<Rc<Self>, dial::Error> {
        let failed = |error: h2::Error| match error.get_io() {
            Some(error) => dial::Error::of_handshake(error),
            None => dial::Error::Handshake(text::chain(&error)),
        };
        let reads = stream.get_ref().0.reads();
        let io = Batched::new(stream);
        let (sender, mut connection) = h2::client::Builder::new()
            .enable_push(false)
            .initial_window_size(STREAM_WINDOW)
            .initial_connection_window_size(STREAM_WINDOW * MAX_STREAMS)
            .data_frame_budget(SMALL_FRAME_BUDGET)
            .max_frame_size(64 << 10)
            .max_header_list_size(1 << 20)
            .max_send_buffer_size(64 << 10)
            .max_concurrent_reset_streams(4 * MAX_STREAMS as usize)
            // Late frames for streams that callers cancelled count here, for the connection's whole life.
            .max_local_error_reset_streams(None)
            .handshake(io.clone())
            .await
            .map_err(failed)?;
        let closed = || dial::Error::Handshake("the server closed the connection".into());
        let mut pings = connection.ping_pong().ok_or_else(closed)?;

        // The first pong follows the peer's settings and its verdict on our certificate. Waiting for it
        // means that no request is risked on a connection that was never going to work.
        let greeting = async {
            tokio::select! {
                biased;
                ended = poll_fn(|cx| io.drive(Pin::new(&mut connection), cx)) => Err(match ended {
                    Ok(Ok(())) => closed(),
                    Ok(Err(error)) => failed(error),
                    Err(error) => dial::Error::of_handshake(&error),
                }),
                pong = pings.ping(Ping::opaque()) => pong.map_err(failed),
            }
        };
        if let Err(error) = timeout(HANDSHAKE_TIMEOUT, greeting)
            .await
            .map_err(|_| dial::Error::Silent)?
        {
            // A write may have failed before the alert that explains it was read.
            let alert = io
                .clone()
                .read_u8()
                .now_or_never()
                .and_then(Result::err)
                .map(|alert| dial::Error::of_handshake(&alert));
            return Err(alert
                .filter(|alert| matches!(alert, dial::Error::Rejected(_)))
                .unwrap_or(error));
        }

        let vitals = Rc::new(Vitals::default());
        let task = spawn_local({
            let (io, vitals, report) = (io.clone(), vitals.clone(), report.clone());
            async move {
                let _ = poll_fn(|cx| io.drive(Pin::new(&mut connection), cx)).await;
                vitals.retired.set(true);
                report(Liveness::Closed);
            }
        });
        let watchdog = spawn_local({
            let (vitals, task) = (vitals.clone(), task.abort_handle());
            async move {
                if watch(&vitals, &reads, pings, eager, report).await.is_err() {
                    vitals.retired.set(true);
                    task.abort();
                }
            }
        });
        Ok(Rc::new(Self {
            sender,
            io,
            ip,
            streams: Cell::new(0),
            limit: Cell::new(1),
            used: Cell::new(true),
            vitals,
            _task: AbortOnDropHandle::new(task),
            _watchdog: AbortOnDropHandle::new(watchdog),
        }))
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.streams.get() == 0
    }

    pub(crate) fn read_limit(&self) -> usize {
        self.limit.set(
            self.sender
                .current_max_send_streams()
                .min(MAX_STREAMS as usize),
        );
        self.limit.get()
    }

    pub(crate) fn has_room(&self) -> bool {
        let streams = self.streams.get();
        !self.vitals.retired.get()
            && !self.vitals.stalled.get()
            && streams < self.limit.get()
            && streams < self.read_limit()
    }

    /// Queues the request. Not part of a future, which would keep room for it throughout the wait.
    pub(crate) fn send(
        self: Rc<Self>,
        request: Request<()>,
        mut body: Reader,
    ) -> Result<Sent, Failure> {
        let writes_before = self.io.writes();
        let (response, mut upload) = self
            .sender
            .clone()
            .send_request(request, body.is_end_stream())
            .map_err(|error| {
                if error.reason().is_none()
                    && !error.is_io()
                    && !error.to_string().contains("stream ID")
                {
                    return Failure::Unsendable(text::chain(&error));
                }
                self.vitals.retired.set(true);
                Failure::Unsent
            })?;
        let upload = (!body.is_end_stream()).then(|| {
            AbortOnDropHandle::new(spawn_local(async move {
                pump::run(&mut body, &mut upload, Reason::CANCEL).await;
            }))
        });
        self.streams.set(self.streams.get() + 1);
        self.used.set(true);
        Ok(Sent {
            response,
            writes_before,
            slot: Slot {
                connection: self,
                _upload: upload,
            },
        })
    }
}

/// A request that has no response yet.
pub(super) struct Sent {
    response: ResponseFuture,
    writes_before: u64,
    slot: Slot,
}

impl Sent {
    pub(crate) async fn response(mut self) -> Result<Response<Body>, Failure> {
        let connection = &self.slot.connection;
        let waiting = Waiting::new(&connection.vitals);
        let response = (&mut self.response).await.map_err(|error| {
            if !error.is_reset() {
                connection.vitals.retired.set(true);
            }
            match error.reason() {
                _ if connection.io.writes() == self.writes_before && !error.is_reset() => {
                    Failure::Unsent
                }
                // h2 gives this only to streams above the GOAWAY's last id.
                _ if error.is_go_away() && error.is_remote() => Failure::Unsent,
                Some(Reason::REFUSED_STREAM) if error.is_remote() => Failure::Refused,
                _ => Failure::Lost(text::chain(&error)),
            }
        })?;
        drop(waiting);
        Ok(response.map(|stream| Body::Http2(stream, self.slot)))
    }
}

/// One of a connection's streams. The last one to go closes a connection that has left its pool.
pub(crate) struct Slot {
    pub(super) connection: Rc<Connection>,
    _upload: Option<AbortOnDropHandle<()>>,
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.connection
            .streams
            .set(self.connection.streams.get() - 1);
    }
}

struct Waiting<'a>(&'a Vitals);

impl<'a> Waiting<'a> {
    fn new(vitals: &'a Vitals) -> Self {
        vitals.waiting.set(vitals.waiting.get() + 1);
        if vitals.dozing.replace(false) {
            vitals.wake.notify_one();
        }
        Self(vitals)
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.waiting.set(self.0.waiting.get() - 1);
    }
}

struct Dead;

/// Pings a silent connection, and returns when it is beyond hope.
async fn watch(
    vitals: &Vitals,
    reads: &Reads,
    mut pings: PingPong,
    eager: bool,
    report: impl Fn(Liveness),
) -> Result<(), Dead> {
    let (mut heard, mut silent_since) = (reads.count(), Instant::now());
    // Stays set through the silence, since requests that give up prove nothing about the peer.
    let mut expected = eager;
    loop {
        if expected {
            sleep(TICK).await;
        } else {
            vitals.dozing.set(true);
            if vitals.waiting.get() > 0
                || timeout(PING_IDLE_AFTER, vitals.wake.notified())
                    .await
                    .is_ok()
            {
                vitals.dozing.set(false);
                (heard, silent_since, expected) = (reads.count(), Instant::now(), true);
                continue;
            }
        }
        if reads.count() != heard {
            (heard, silent_since, expected) = (
                reads.count(),
                Instant::now(),
                eager || vitals.waiting.get() > 0,
            );
            continue;
        }
        if silent_since.elapsed() < PING_WAITING_AFTER {
            continue;
        }
        let mut pong = pin!(pings.ping(Ping::opaque()));
        loop {
            // Any byte is as good as the pong, which may be queued behind a long response.
            let patience = if vitals.stalled.get() {
                CLOSE_AFTER
            } else {
                SUSPECT_AFTER
            };
            match timeout(patience, &mut pong).await {
                Ok(Ok(_)) => break,
                Ok(Err(_)) => return Ok(()),
                Err(_) if reads.count() != heard => heard = reads.count(),
                Err(_) if vitals.stalled.replace(true) => return Err(Dead),
                Err(_) => report(Liveness::Stalled),
            }
        }
        if vitals.stalled.replace(false) {
            report(Liveness::Recovered);
        }
    }
}
