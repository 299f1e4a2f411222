//! One HTTP/1.1 connection to a peer.

use std::{
    cell::RefCell,
    rc::{Rc, Weak},
    time::Duration,
};

use http::{Request, Response, StatusCode};
use hyper::client::conn::http1::{Builder, SendRequest};
use hyper_util::rt::TokioIo;
use tokio::{task::spawn_local, time::Instant};

use super::{
    body::Body,
    dial::{self, Stream},
    request_body::Reader,
    send::Failure,
};
use crate::api::text;

/// Below the 5 s after which Node.js and Apache close an idle connection. A write that crosses such a
/// close is lost, because nothing says whether it was read.
const MAX_IDLE_TIME: Duration = Duration::from_secs(4);
const MAX_IDLE: usize = 256;

pub(super) struct Connection(SendRequest<Reader>);

/// Connections between requests, the most recently used last.
#[derive(Default)]
pub(super) struct Idle(RefCell<Vec<(Connection, Instant)>>);

impl Idle {
    pub(crate) fn put(&self, connection: Connection) {
        let mut idle = self.0.borrow_mut();
        if idle.len() < MAX_IDLE {
            idle.push((connection, Instant::now()));
        }
    }

    pub(crate) fn take(&self) -> Option<Connection> {
        std::iter::from_fn(|| self.0.borrow_mut().pop())
            .find(is_fit)
            .map(|(connection, _)| connection)
    }

    /// Closes the old ones, and returns whether any are left.
    pub(crate) fn sweep(&self) -> bool {
        self.0.borrow_mut().retain(is_fit);
        !self.0.borrow().is_empty()
    }
}

fn is_fit((connection, since): &(Connection, Instant)) -> bool {
    connection.0.is_ready() && since.elapsed() < MAX_IDLE_TIME
}

impl Connection {
    pub(crate) async fn open(stream: Stream) -> Result<Self, dial::Error> {
        let failed = |error: hyper::Error| dial::Error::Handshake(text::chain(&error));
        let (mut sender, connection) = Builder::new()
            .max_headers(1000)
            .handshake(TokioIo::new(stream))
            .await
            .map_err(failed)?;
        // hyper ends the task when the sender is gone and nothing is in flight.
        spawn_local(connection.with_upgrades());
        sender.ready().await.map_err(failed)?;
        Ok(Self(sender))
    }

    /// The connection joins `home` after a complete response.
    pub(crate) async fn send(
        mut self,
        request: Request<Reader>,
        home: Option<&Rc<Idle>>,
    ) -> Result<Response<Body>, Failure> {
        let response = self
            .0
            .try_send_request(request)
            .await
            .map_err(|mut error| match error.take_message() {
                Some(_) => Failure::Unsent,
                None => Failure::Lost(text::chain(&error.into_error())),
            })?;
        let home = home
            .filter(|_| response.status() != StatusCode::SWITCHING_PROTOCOLS)
            .map(Rc::downgrade);
        let mut lease = Lease(home.map(|home| (self, home)));
        if http_body::Body::is_end_stream(response.body()) {
            lease.release();
        }
        Ok(response.map(|body| Body::Http1(body, lease)))
    }
}

/// A connection whose response is being read. Dropped early, it closes, which cancels the request.
pub(crate) struct Lease(Option<(Connection, Weak<Idle>)>);

impl Lease {
    pub(super) fn release(&mut self) {
        let Some((mut connection, home)) = self.0.take() else {
            return;
        };
        spawn_local(async move {
            if let (Ok(Ok(())), Some(home)) = (
                tokio::time::timeout(MAX_IDLE_TIME, connection.0.ready()).await,
                home.upgrade(),
            ) {
                home.put(connection);
            }
        });
    }
}
