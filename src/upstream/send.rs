//! Sends one request to one of several endpoints, and to another whenever that is safe.

use std::{
    cell::{Cell, OnceCell},
    pin::{Pin, pin},
    rc::Rc,
    sync::Arc,
    time::Duration,
};

use http::{
    HeaderMap, Method, Request, Response, Uri, Version, header,
    uri::{PathAndQuery, Scheme},
};
use tokio::time::{Instant, Sleep, sleep_until};

use super::{
    body::Body,
    dial,
    http2::Vitals,
    pool::{Class, Client, Connection, Pool},
    request_body::RequestBody,
};
use crate::{
    balance::{
        endpoints::{Endpoint, Endpoints},
        peer::{Peer, PeerId},
    },
    tls::identity::Identity,
};

/// When a waiting request first looks at its endpoint's health, and how often after that.
const FIRST_LOOK: Duration = Duration::from_secs(1);
const NEXT_LOOK: Duration = Duration::from_millis(200);

/// How often a read that a server may have seen is sent again. A request that crashes its server must
/// not visit every replica.
const MAX_RESENDS: u8 = 2;
/// How often a request is offered again to connections that turned it away unread.
const MAX_BOUNCES: u8 = 8;
/// How often an address that could not be dialled is tried again, once no other is left.
const MAX_REDIALS: u8 = 2;

/// How an attempt ended without a response.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Failure {
    #[error(transparent)]
    Dial(#[from] dial::Error),
    #[error("the connection closed before the request was read")]
    Unsent,
    #[error("the server refused the stream")]
    Refused,
    /// The server may have acted on the request.
    #[error("no response: {0}")]
    Lost(String),
    #[error("no response: the server switched protocols unasked")]
    UnaskedUpgrade,
    #[error("the server stopped answering")]
    Abandoned,
    #[error("the request cannot be sent: {0}")]
    Unsendable(String),
    #[error("the request body broke off")]
    CallerBody,
    #[error("no endpoint is available")]
    NoEndpoint,
    #[error("no response in time")]
    Timeout,
}

/// A request, as each attempt reads it.
pub(crate) trait Message {
    fn method(&self) -> &Method;

    fn target(&self) -> &PathAndQuery;

    /// Built for each attempt, which is cheaper than keeping a copy for a rare retry.
    fn headers(&self, peer: &Peer) -> HeaderMap;

    fn body(&self) -> &RequestBody;

    /// Whether sending it twice does no harm.
    fn is_repeatable(&self) -> bool;
}

/// Where a request may go, on which connections, and by when.
pub(crate) struct SendOptions<'a> {
    pub endpoints: &'a Endpoints,
    pub identity: Option<&'a Arc<Identity>>,
    pub class: Class,
    /// For the response head.
    pub deadline: Instant,
}

/// How far an attempt has come.
#[derive(Default)]
struct Progress {
    sent: Cell<bool>,
    http2: OnceCell<Rc<Vitals>>,
}

#[derive(Default)]
struct Attempts {
    tried: Vec<PeerId>,
    resends: u8,
    bounces: u8,
    redials: u8,
}

impl Client {
    pub(crate) async fn send<'a>(
        &self,
        message: &impl Message,
        call: &SendOptions<'a>,
    ) -> Result<(Response<Body>, &'a Arc<Endpoint>), Failure> {
        let body = message.body();
        call.endpoints.retries.earn();
        let mut timer = pin!(sleep_until(call.deadline.min(Instant::now() + FIRST_LOOK)));
        let mut attempts = Attempts::default();
        loop {
            let untried = call.endpoints.pick(&attempts.tried);
            // A healthy endpoint that failed once is a better bet than an untried one known to be down.
            let again = || {
                call.endpoints
                    .pick(&[])
                    .filter(|it| untried.is_none() || it.is_usable())
            };
            let endpoint = untried
                .filter(|it| it.is_usable())
                .or_else(again)
                .or(untried)
                .ok_or(Failure::NoEndpoint)?;
            let pool = self.pool(&endpoint.peer, call.identity, call.class);
            let progress = Progress::default();
            let failure = tokio::select! {
                biased;
                outcome = attempt(&pool, &endpoint.peer, call, message, &progress) => match outcome {
                    Ok(response) => return Ok((response, endpoint)),
                    Err(failure) => failure,
                },
                failure = supervise(timer.as_mut(), &pool, endpoint, call, message, &progress, &attempts) => failure,
            };
            if body.is_broken() {
                return Err(Failure::CallerBody);
            }
            tracing::debug!(address = %endpoint.peer.authority, %failure, "attempt failed");
            if !body.can_replay()
                || !attempts.allow(&failure, endpoint, call, message.is_repeatable())
            {
                return Err(failure);
            }
            call.endpoints.retries.count();
        }
    }
}

impl Attempts {
    /// Records a failure, and decides whether the request is sent again.
    fn allow(
        &mut self,
        failure: &Failure,
        endpoint: &Endpoint,
        call: &SendOptions<'_>,
        repeatable: bool,
    ) -> bool {
        let take = |used: &mut u8, most| {
            *used += 1;
            *used <= most
        };
        let first_time = !self.tried.contains(&endpoint.peer.id);
        if first_time {
            self.tried.push(endpoint.peer.id);
        }
        // Only what reached a server can add to an overload, so only that draws on the budget.
        match failure {
            Failure::Dial(_) if first_time && self.tried.len() < call.endpoints.iter().len() => {
                true
            }
            Failure::Dial(error) => {
                (error.may_pass() || call.endpoints.iter().len() > 1)
                    && take(&mut self.redials, MAX_REDIALS)
            }
            Failure::Unsent => take(&mut self.bounces, MAX_BOUNCES),
            Failure::Refused => {
                take(&mut self.bounces, MAX_BOUNCES) && call.endpoints.retries.spend()
            }
            Failure::Lost(_) => {
                repeatable && take(&mut self.resends, MAX_RESENDS) && call.endpoints.retries.spend()
            }
            Failure::Abandoned => take(&mut self.resends, MAX_RESENDS),
            Failure::Unsendable(_)
            | Failure::UnaskedUpgrade
            | Failure::CallerBody
            | Failure::NoEndpoint
            | Failure::Timeout => false,
        }
    }
}

async fn attempt(
    pool: &Rc<Pool>,
    peer: &Peer,
    call: &SendOptions<'_>,
    message: &impl Message,
    progress: &Progress,
) -> Result<Response<Body>, Failure> {
    let connection = match pool.ready() {
        Some(connection) => connection,
        // Boxed, because a TLS handshake would be most of every request's future.
        None => Box::pin(pool.connect()).await?,
    };
    progress.sent.set(true);
    let head = |version| {
        let mut request = Request::new(());
        *request.method_mut() = message.method().clone();
        *request.version_mut() = version;
        *request.headers_mut() = message.headers(peer);
        let mut uri = http::uri::Parts::default();
        let target = peer.target(message.target());
        uri.path_and_query = Some(target.map_err(|error| Failure::Unsendable(error.to_string()))?);
        if version == Version::HTTP_2 {
            (uri.scheme, uri.authority) = (Some(Scheme::HTTPS), Some(peer.authority.clone()));
        } else {
            request
                .headers_mut()
                .insert(header::HOST, peer.host.clone());
        }
        *request.uri_mut() =
            Uri::from_parts(uri).map_err(|error| Failure::Unsendable(error.to_string()))?;
        Ok::<_, Failure>(request)
    };
    match connection {
        Connection::Http2(connection) => {
            progress.http2.get_or_init(|| connection.vitals.clone());
            let sent = connection.send(head(Version::HTTP_2)?, message.body().reader())?;
            sent.response().await
        }
        Connection::Http1(connection) => {
            let home = (call.class != Class::Upgrade).then_some(&pool.idle);
            let response = Box::pin(connection.send(
                head(Version::HTTP_11)?.map(|()| message.body().reader()),
                home,
            ));
            response.await
        }
    }
}

/// Ends an attempt at the deadline, or when its endpoint is stuck and the request can go elsewhere.
async fn supervise(
    mut timer: Pin<&mut Sleep>,
    pool: &Rc<Pool>,
    endpoint: &Endpoint,
    call: &SendOptions<'_>,
    message: &impl Message,
    progress: &Progress,
    attempts: &Attempts,
) -> Failure {
    loop {
        timer.as_mut().await;
        let now = Instant::now();
        if now >= call.deadline {
            return Failure::Timeout;
        }
        timer.as_mut().reset(call.deadline.min(now + NEXT_LOOK));

        let stalled = progress
            .http2
            .get()
            .is_some_and(|vitals| vitals.stalled.get());
        let stuck = stalled || (endpoint.peer.is_suspect() && progress.http2.get().is_none());
        let elsewhere = || call.endpoints.iter().any(|other| other.is_usable());
        let movable = message.is_repeatable() && message.body().can_replay();
        if !progress.sent.get() {
            if stuck && elsewhere() {
                return Failure::Dial(dial::Error::Silent);
            }
        } else if stuck && movable && attempts.resends < MAX_RESENDS && elsewhere() {
            // Without budget for the move, waiting is still better than failing.
            if call.endpoints.retries.spend() {
                return Failure::Abandoned;
            }
        } else if progress.http2.get().is_none() && call.endpoints.iter().len() > 1 {
            // HTTP/1.1 has no ping.
            pool.check();
        }
    }
}
