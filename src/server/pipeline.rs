//! The way of one request: parse, route, authenticate, impersonate, authorize, answer.
//!
//! It is one function and not a stack of layers, because each step borrows what the last one parsed.

use std::{pin::Pin, sync::Arc};

use bytes::Bytes;
use http::{HeaderValue, Method, Request, StatusCode, header, request::Parts};
use tokio::time::Instant;

use super::{
    Server,
    audit::Event,
    connection::{Active, Connection},
    destination::{self, Destination},
    healthz,
    own::{self, Answer},
    reply::{Ending, Holdings, Payload, Reply},
};
use crate::{
    api::{attributes::Attributes, header as k8s, status::Status, target::Target},
    auth::{authenticate::Claim, authorities::Authorities, impersonate, user::User},
    discovery::openapi::v3,
    proxy::{self, Inbound, apiserver::Pass, backend::Forward, tunnel},
    route::{backend::BackendState, snapshot::Route},
    upstream::RequestBody,
};

pub(super) type Response = http::Response<Reply>;
type Outcome = Result<http::Response<Payload>, Status>;

/// What the steps leave behind for the response, the metrics and the audit log.
struct Record {
    holdings: Holdings,
    counted: Counted,
    long_running: bool,
    is_watch: bool,
}

enum Counted {
    Own,
    Apiserver,
    Backend(Arc<Route>, Arc<BackendState>),
}

/// What the steps share once the request is parsed.
#[derive(Clone, Copy)]
pub(super) struct Parsed<'a> {
    pub connection: &'a Connection,
    pub server: &'a Server,
    pub inbound: &'a Inbound,
    pub target: &'a Target,
    pub attributes: &'a Attributes<'a>,
    authorities: &'a Authorities,
}

/// Not an `async fn`, whose future would hold the request twice. It is boxed so that it is freed at the
/// response head: a stream's task keeps the size of its largest state for the whole life of a watch.
pub(super) fn handle(
    active: Active,
    mut head: Parts,
    body: RequestBody,
) -> Pin<Box<impl Future<Output = Response>>> {
    let connection = active.connection.clone();
    let server = &connection.worker.server;
    let span = server.tracer.as_ref().map(|tracer| tracer.start(&mut head));
    let audit_id = head
        .headers
        .get(k8s::AUDIT_ID)
        .filter(|id| !id.is_empty())
        .cloned()
        .unwrap_or_else(new_audit_id);
    let inbound = Inbound {
        is_upgrade: proxy::is_upgrade(&head),
        head,
        body,
        received: Instant::now(),
        client_ip: connection.ip.clone(),
        audit_id,
    };
    let holdings = Holdings {
        active,
        permit: None,
        audit: server
            .audit
            .as_ref()
            .map(|log| Box::new(Event::new(log, &inbound))),
    };
    let mut record = Record {
        holdings,
        counted: Counted::Own,
        long_running: false,
        is_watch: false,
    };
    Box::pin(async move {
        let outcome = serve(&connection, &inbound, &mut record).await;
        let route = if let Counted::Backend(route, _) = &record.counted {
            span.as_ref().map(|_| route.clone())
        } else {
            None
        };
        let response = finish(&connection.worker.server, &inbound, record, outcome);
        if let Some(span) = span {
            span.end(
                response.status(),
                route.as_ref().map(|route| route.spec.name.as_str()),
            );
        }
        response
    })
}

fn new_audit_id() -> HeaderValue {
    let uuid = uuid::Builder::from_random_bytes(fastrand::u128(..).to_le_bytes()).into_uuid();
    let mut text = [0; 36];
    uuid.hyphenated().encode_lower(&mut text);
    let mut id = HeaderValue::from_maybe_shared(Bytes::from_owner(text))
        .unwrap_or(HeaderValue::from_static(""));
    // Keeps a value that never repeats from pushing useful ones out of the HPACK tables.
    id.set_sensitive(true);
    id
}

fn check_head(server: &Server, inbound: &Inbound) -> Result<(), Status> {
    let (head, longest) = (&inbound.head, server.limits.max_uri_bytes);
    if head
        .uri
        .path_and_query()
        .is_some_and(|target| target.as_str().len() > longest.into())
    {
        return Err(Status::new(
            StatusCode::URI_TOO_LONG,
            format!("the path and query are longer than {longest} bytes"),
        ));
    }
    if head.headers.keys_len() > k8s::MAX_NAMES {
        let message = format!(
            "the request has more than {} different headers",
            k8s::MAX_NAMES
        );
        return Err(Status::new(
            StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE,
            message,
        ));
    }
    if head.method == Method::CONNECT {
        return Err(Status::method_not_allowed());
    }
    Ok(())
}

fn route<'a>(
    server: &Server,
    inbound: &Inbound,
    attributes: &Attributes<'a>,
    authorities: &Authorities,
) -> Result<Destination<'a>, Status> {
    let (snapshot, is_own) = (
        server.registry.snapshot(),
        attributes.path.starts_with("/portico/"),
    );
    // A 404 now would make the garbage collector delete things.
    if !authorities.complete || (snapshot.built.is_none() && attributes.path != "/portico/metrics")
    {
        let message = "the request has been made before all known HTTP paths have been installed, please try again";
        return Err(Status::unavailable(message).retry_after(5));
    }
    // Before authentication, which a request in a loop may well fail for no telling reason.
    if !is_own
        && k8s::list(&inbound.head.headers, &header::VIA).any(|hop| hop == k8s::via().as_bytes())
    {
        let route = snapshot
            .find(attributes.path)
            .map_or("this path".into(), |route| {
                format!("APIService {:?}", route.spec.name.as_str())
            });
        return Err(Status::new(
            StatusCode::LOOP_DETECTED,
            format!("loop detected: the route for {route} leads back to portico itself"),
        ));
    }
    Ok(destination::of(
        attributes.path,
        attributes.resource.is_some(),
        &snapshot,
        server.front_of.is_some(),
    ))
}

async fn serve(connection: &Connection, inbound: &Inbound, record: &mut Record) -> Outcome {
    let server = &*connection.worker.server;
    check_head(server, inbound)?;
    let target =
        Target::parse(&inbound.head.uri).map_err(|error| Status::bad_request(error.to_string()))?;
    if let Some(response) = healthz::answer(server, &target) {
        return Ok(response.map(Payload::Full));
    }
    let attributes = Attributes::parse(&inbound.head.method, &target)
        .map_err(|error| Status::internal(error.to_string()))?;
    (record.long_running, record.is_watch) = (attributes.is_long_running(), attributes.is_watch());
    record.audit(|event| event.attributes(&attributes));
    let authorities = Arc::clone(&server.auth.authorities.load());
    let request = Parsed {
        connection,
        server,
        inbound,
        target: &target,
        attributes: &attributes,
        authorities: &authorities,
    };

    let destination = route(server, inbound, &attributes, &authorities)?;

    // kube-apiserver has no way to portico's own paths, so a direct call to them skips nothing.
    let needs_front_proxy =
        server.auth.front_proxies_only && !attributes.path.starts_with("/portico/");
    if needs_front_proxy
        && !connection
            .session
            .is_relayed(&inbound.head.headers, &authorities)
    {
        return Err(Status::unauthorized());
    }

    // The rarer ways are boxed, which keeps the future of a request to a backend small.
    match destination {
        Destination::Apiserver => Box::pin(request.pass(record)).await,
        Destination::Own(own) => Box::pin(request.answer(own, record)).await,
        Destination::Backend(route) => {
            let user = request.admit(record).await?;
            request.forward(route, &user, record).await
        }
    }
}

impl Record {
    fn audit(&mut self, note: impl FnOnce(&mut Event)) {
        if let Some(event) = &mut self.holdings.audit {
            note(event);
        }
    }
}

impl Parsed<'_> {
    fn claim(&self) -> Claim<'_> {
        self.connection
            .session
            .claim(&self.inbound.head, self.authorities)
    }

    /// The user on whose behalf the request may go ahead.
    async fn admit(&self, record: &mut Record) -> Result<Arc<User>, Status> {
        let (auth, client) = (&self.server.auth, &self.connection.worker.client);
        let mut user = auth
            .authenticate(self.claim(), &self.connection.session, client)
            .await?;
        record.audit(|event| event.user(&user));
        if let Some(wanted) = impersonate::requested(&self.inbound.head.headers)? {
            user = Box::pin(auth.impersonate(&user, wanted, client)).await?;
            record.audit(|event| event.impersonated(&user));
        }
        let decision = auth.authorize(&user, self.attributes, client).await?;
        record.audit(|event| event.decision(&decision));
        decision.into_result(&user, self.attributes)?;
        Ok(user)
    }

    async fn forward(&self, route: Arc<Route>, user: &User, record: &mut Record) -> Outcome {
        let (backend, _) = route
            .choose(self.attributes.resource.as_ref())
            .ok_or_else(Status::not_found)?;
        record.counted = Counted::Backend(route.clone(), backend.state.clone());
        let (
            Self {
                inbound,
                target,
                attributes,
                authorities,
                server,
                ..
            },
            identity,
        ) = (*self, self.server.proxy_identity.load_full());
        let forward = Forward {
            inbound,
            target,
            attributes,
            user,
            route: &route,
            backend,
            identity: identity.as_ref(),
            authorities,
            limits: &server.limits,
        };
        let (response, permit) = forward.send(&self.connection.worker.client).await?;
        record.holdings.permit = Some(permit);
        Ok(response.map(Payload::Upstream))
    }

    async fn pass(&self, record: &mut Record) -> Outcome {
        let (
            Self {
                inbound,
                attributes,
                authorities,
                server,
                ..
            },
            worker,
        ) = (*self, &self.connection.worker);
        let (cluster, claim) = (
            server.front_of.as_ref().ok_or_else(Status::not_found)?,
            self.claim(),
        );
        match &claim {
            Claim::Known(user) => record.audit(|event| event.user(user)),
            Claim::Nothing if server.auth.anonymous.is_none() => return Err(Status::unauthorized()),
            _ => {}
        }
        record.counted = Counted::Apiserver;
        let pass = Pass {
            inbound,
            attributes,
            claim: &claim,
            cluster,
            authorities,
            limits: &server.limits,
        };
        let response = pass.send(&worker.client, &worker.accepted_tokens).await?;
        record.audit(Event::discard);
        record.holdings.audit = None;
        Ok(response.map(Payload::Upstream))
    }

    async fn answer(&self, own: destination::Own<'_>, record: &mut Record) -> Outcome {
        let user = self.admit(record).await?;
        match own::answer(self, &user, own).await? {
            Answer::Here(response) => Ok(response),
            Answer::AskApiserver => self.pass(record).await,
            Answer::AskBackend { route, immutable } => {
                let mut response = self.forward(route, &user, record).await?;
                if immutable
                    && response.status() == StatusCode::OK
                    && !response.headers().contains_key(header::CACHE_CONTROL)
                {
                    v3::mark_immutable(response.headers_mut());
                }
                Ok(response)
            }
        }
    }
}

fn finish(
    server: &Arc<Server>,
    inbound: &Inbound,
    mut record: Record,
    outcome: Outcome,
) -> Response {
    let mut response = outcome.unwrap_or_else(|status| {
        tracing::debug!(reason = status.reason(), message = ?status.message(), "refused a request");
        record.audit(|event| event.refused(&status));
        status.into_response().map(Payload::Full)
    });
    let (code, passed) = (
        response.status(),
        matches!(record.counted, Counted::Apiserver),
    );
    let traffic = match (&record.counted, &server.front_of) {
        (Counted::Backend(_, state), _) => &state.traffic,
        (Counted::Apiserver, Some(cluster)) => &cluster.traffic,
        _ => &server.state.own_traffic,
    };
    traffic.record(code, inbound.received.elapsed());

    let switched = code == StatusCode::SWITCHING_PROTOCOLS;
    let long_running = switched || (record.long_running && code.is_success());
    record.holdings.active.answered(long_running);
    record.audit(|event| event.answered(code, long_running));
    let ending = long_running.then(|| Ending::new(server, record.is_watch, passed));

    // A server may fill a header map to the brim, hence no plain `insert`.
    let headers = response.headers_mut();
    let _ = headers.try_insert(k8s::AUDIT_ID, inbound.audit_id.clone());
    if switched {
        let tunnel = tunnel::run(
            hyper::upgrade::on(Request::from_parts(inbound.head.clone(), ())),
            hyper::upgrade::on(&mut response),
        );
        tokio::task::spawn_local(async move {
            let _holdings = record.holdings;
            tokio::select! {
                () = tunnel => {}
                Some(()) = futures_util::future::OptionFuture::from(ending.map(Ending::wait)) => {}
            }
        });
        return response.map(|_| Reply {
            payload: Payload::Full(Bytes::new()),
            ending: None,
            _holdings: None,
        });
    }
    if let Ok(entry) = headers.try_entry(header::CACHE_CONTROL) {
        let _ = entry.or_try_insert(const { HeaderValue::from_static("no-cache, private") });
    }
    // What follows a refused upgrade on this connection may be meant for the tunnel.
    if inbound.is_upgrade {
        let _ = headers.try_insert(header::CONNECTION, HeaderValue::from_static("close"));
    }
    if let (&Method::HEAD, Payload::Full(body)) = (&inbound.head.method, response.body_mut()) {
        let length = std::mem::take(body).len();
        response
            .headers_mut()
            .insert(header::CONTENT_LENGTH, length.into());
    }
    response.map(|payload| Reply {
        payload,
        ending,
        _holdings: Some(record.holdings),
    })
}
