//! One thread's connections. hyper-util's pool is not used: it keeps one HTTP/2 connection per
//! authority, hangs at that connection's stream limit, and ignores trust settings in its key.

use std::{
    cell::{Cell, RefCell},
    pin::pin,
    rc::Rc,
    sync::{Arc, Weak},
    time::Duration,
};

use foldhash::HashMap;
use futures_util::{
    FutureExt,
    future::{LocalBoxFuture, Shared},
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    sync::Semaphore,
    task::spawn_local,
    time::timeout,
};

use super::{
    dial,
    dns::Dns,
    http1,
    http2::{self, Liveness},
};
use crate::{
    balance::peer::{Peer, PeerId},
    net::address::Host,
    task::{Supervisor, Task},
    tls::{
        certificate_request::{CertificateRequest, Recorder},
        handshake,
        identity::{Identity, IdentityId},
    },
};

const SWEEP_EVERY: Duration = Duration::from_secs(2);
/// 60 s without a request. A Go server closes at 90 s, and it is safer to close first.
const IDLE_SWEEPS: u32 = 30;
/// A dial that takes this long makes its peer suspect, so that requests go elsewhere meanwhile.
const SLOW_DIAL: Duration = Duration::from_secs(2);

/// One caller's burst of streams must not become as many handshakes at once.
const MAX_HTTP1_DIALS: usize = 16;

/// Which connections a request may share.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Class {
    Short,
    /// Kept apart, so that streams which stay open do not use up the connections of those that do not.
    LongRunning,
    /// portico's own watches, whose connections are pinged after any short silence.
    OwnWatch,
    /// HTTP/1.1, for callers after whose request a Go server may close an HTTP/2 connection.
    Unshared,
    /// A connection of its own, never reused.
    Upgrade,
}

/// A handle to this thread's pools.
#[derive(Clone)]
pub(crate) struct Client(Rc<Pools>);

struct Pools {
    by_key: RefCell<HashMap<Key, Rc<Pool>>>,
    dns: Dns,
    _sweeper: Task,
}

type Key = (PeerId, Option<IdentityId>, Class);
type Dial = Shared<LocalBoxFuture<'static, Result<(), dial::Error>>>;

pub(super) struct Pool {
    /// Weak, so that the pool goes when the last route to the peer does.
    peer: Weak<Peer>,
    identity: Option<Arc<Identity>>,
    class: Class,
    dns: Dns,
    shared: RefCell<Vec<Rc<http2::Connection>>>,
    pub idle: Rc<http1::Idle>,
    speaks_http1: Cell<bool>,
    http1_dials: Semaphore,
    dialling: RefCell<Option<Dial>>,
    checked: Cell<bool>,
    idle_sweeps: Cell<u32>,
}

pub(super) enum Connection {
    Http1(http1::Connection),
    Http2(Rc<http2::Connection>),
}

impl Client {
    /// Must be called on a local runtime.
    pub(crate) fn new(supervisor: &Supervisor) -> Self {
        Self(Rc::new_cyclic(|pools: &std::rc::Weak<Pools>| {
            let pools = pools.clone();
            let sweep = async move {
                loop {
                    tokio::time::sleep(SWEEP_EVERY).await;
                    let Some(pools) = pools.upgrade() else {
                        continue;
                    };
                    pools.by_key.borrow_mut().retain(|_, pool| pool.sweep());
                    pools.dns.sweep();
                }
            };
            Pools {
                by_key: RefCell::default(),
                dns: Dns::default(),
                _sweeper: supervisor.spawn("sweep connections", sweep),
            }
        }))
    }

    /// Opens a connection only to hear what the server thinks of `identity`. Under TLS 1.3 a refusal
    /// follows the handshake, where a request would race with it.
    pub(crate) async fn test_connection(
        &self,
        peer: &Peer,
        identity: Option<&Identity>,
    ) -> Result<(), dial::Error> {
        let (mut stream, _) =
            dial::dial(peer, identity.map(Identity::as_client), true, &self.0.dns).await?;
        match timeout(Duration::from_millis(250), stream.read_u8()).await {
            Ok(Err(error)) => Err(match dial::Error::of_handshake(&error) {
                refused @ dial::Error::Rejected(_) => refused,
                _ => dial::Error::Rejected("it hung up right after the handshake".into()),
            }),
            _ => Ok(()),
        }
    }

    /// Opens a connection only to hear whose certificates the server asks for.
    pub(crate) async fn certificate_request(
        &self,
        peer: &Peer,
        identity: Option<&Identity>,
    ) -> Result<CertificateRequest, dial::Error> {
        let recorder = Arc::new(Recorder::new(identity.map(Identity::as_client)));
        let (mut stream, _) = dial::dial(peer, Some(recorder.clone()), true, &self.0.dns).await?;

        // A Go server logs a connection that ends without a goodbye.
        let _ = timeout(Duration::from_millis(250), stream.shutdown()).await;

        Ok(recorder.request())
    }

    pub(super) fn pool(
        &self,
        peer: &Arc<Peer>,
        identity: Option<&Arc<Identity>>,
        class: Class,
    ) -> Rc<Pool> {
        let mut pools = self.0.by_key.borrow_mut();
        let pool = pools
            .entry((peer.id, identity.map(|identity| identity.id), class))
            .or_insert_with(|| {
                Rc::new(Pool {
                    peer: Arc::downgrade(peer),
                    identity: identity.cloned(),
                    class,
                    dns: self.0.dns.clone(),
                    shared: RefCell::default(),
                    idle: Rc::default(),
                    speaks_http1: Cell::new(matches!(class, Class::Unshared | Class::Upgrade)),
                    http1_dials: Semaphore::new(MAX_HTTP1_DIALS),
                    dialling: RefCell::default(),
                    checked: Cell::new(false),
                    idle_sweeps: Cell::new(0),
                })
            });
        pool.idle_sweeps.set(0);
        pool.clone()
    }
}

impl Pool {
    /// A connection with room, if one is open.
    pub(crate) fn ready(&self) -> Option<Connection> {
        let shared = self
            .shared
            .borrow()
            .iter()
            .rev()
            .find(|connection| connection.has_room())
            .cloned();
        shared
            .map(Connection::Http2)
            .or_else(|| self.idle.take().map(Connection::Http1))
    }

    /// Dials until there is a connection with room. HTTP/2 callers share one dial at a time.
    pub(crate) async fn connect(self: &Rc<Self>) -> Result<Connection, dial::Error> {
        loop {
            if self.speaks_http1.get() {
                let _turn = self.http1_dials.acquire().await;
                if let Some(connection) = self.ready() {
                    return Ok(connection);
                }
                match self.open().await? {
                    connection @ Connection::Http1(_) => return Ok(connection),
                    Connection::Http2(connection) => self.shared.borrow_mut().push(connection),
                }
            } else {
                self.dial().await?;
            }
            if let Some(connection) = self.ready() {
                return Ok(connection);
            }
            // Others may have filled the new connection. If none is left at all, dialling again would spin.
            if !self.speaks_http1.get()
                && self
                    .shared
                    .borrow()
                    .last()
                    .is_none_or(|newest| newest.vitals.retired.get())
            {
                return Err(dial::Error::Handshake(
                    "the server closed the connection".into(),
                ));
            }
        }
    }

    /// Asks whether the server lives by opening a connection. At most once between sweeps.
    pub(crate) fn check(self: &Rc<Self>) {
        if !self.checked.replace(true) {
            drop(self.dial());
        }
    }

    /// Starts a dial unless one is under way. It outlives its callers, so its verdict on the peer counts.
    fn dial(self: &Rc<Self>) -> Dial {
        let start = || {
            let pool = self.clone();
            let task = spawn_local(async move {
                let opened = pool.open().await;
                pool.dialling.take();
                match opened? {
                    Connection::Http1(connection) => pool.idle.put(connection),
                    Connection::Http2(connection) => pool.shared.borrow_mut().push(connection),
                }
                Ok(())
            });
            task.map(|outcome| outcome.unwrap_or(Err(dial::Error::Silent)))
                .boxed_local()
                .shared()
        };
        self.dialling.borrow_mut().get_or_insert_with(start).clone()
    }

    async fn open(self: &Rc<Self>) -> Result<Connection, dial::Error> {
        let peer = self
            .peer
            .upgrade()
            .ok_or_else(|| dial::Error::Connect("the endpoint has left".into()))?;
        let mut opening = pin!(self.handshake(&peer));
        let opened = if let Ok(opened) = timeout(SLOW_DIAL, &mut opening).await {
            opened
        } else {
            peer.suspect("it is slow to accept a connection");
            opening.await
        };
        match &opened {
            Ok(_) => peer.clear(),
            Err(error) => peer.suspect(error.detail()),
        }
        opened
    }

    async fn handshake(self: &Rc<Self>, peer: &Peer) -> Result<Connection, dial::Error> {
        let offer_h2 = !matches!(self.class, Class::Unshared | Class::Upgrade);
        let (stream, ip) = dial::dial(
            peer,
            self.identity.as_deref().map(Identity::as_client),
            offer_h2,
            &self.dns,
        )
        .await?;
        let http2 = stream.get_ref().1.alpn_protocol() == Some(handshake::H2);
        self.speaks_http1.set(!http2);
        if !http2 {
            return http1::Connection::open(stream).await.map(Connection::Http1);
        }
        let (pool, peer) = (Rc::downgrade(self), self.peer.clone());
        let report = move |liveness| match (liveness, peer.upgrade()) {
            (Liveness::Stalled, Some(peer)) => {
                peer.suspect("it does not answer pings");
                // Behind a cluster IP, or after a lost NAT entry, a new connection may well work.
                drop(pool.upgrade().map(|pool| pool.dial()));
            }
            (Liveness::Recovered, Some(peer)) => peer.clear(),
            // If the server has died, this finds out before a request or the next probe does.
            (Liveness::Closed, Some(_)) => pool.upgrade().iter().for_each(Pool::check),
            (_, None) => {}
        };
        let connection =
            http2::Connection::open(stream, ip, self.class == Class::OwnWatch, report).await?;
        if connection.read_limit() == 0 {
            return Err(dial::Error::Handshake(
                "the server allows no streams".into(),
            ));
        }
        Ok(Connection::Http2(connection))
    }

    /// Lets go of what is no longer wanted, and returns whether the pool still is. A connection that is
    /// let go closes after its last stream.
    fn sweep(self: &Rc<Self>) -> bool {
        let Some(peer) = self.peer.upgrade() else {
            return false;
        };
        let sweeps = self
            .idle_sweeps
            .replace(self.idle_sweeps.get().saturating_add(1));
        self.checked.set(false);
        let mut shared = self.shared.borrow_mut();
        // One unused connection stays for the next request; the rest of a burst's go at once.
        let mut spare = sweeps < IDLE_SWEEPS;
        shared.retain(|connection| {
            connection.read_limit();
            let busy = connection.used.replace(false) || !connection.is_idle();
            !connection.vitals.retired.get() && (busy || std::mem::take(&mut spare))
        });
        if let Host::Name(name) = &peer.spec.address.host
            && peer.spec.proxy.is_none()
            && !shared.is_empty()
        {
            let (pool, name) = (self.clone(), name.clone());
            spawn_local(async move {
                if let Ok(ips) = pool.dns.lookup(&name).await {
                    pool.shared
                        .borrow_mut()
                        .retain(|connection| ips.contains(&connection.ip));
                }
            });
        }
        self.idle.sweep()
            || !shared.is_empty()
            || sweeps < IDLE_SWEEPS
            || Rc::strong_count(self) > 1
    }
}
