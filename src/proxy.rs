//! Forwards one request, to a backend or to kube-apiserver.

pub(crate) mod apiserver;
pub(crate) mod backend;
mod headers;
pub(crate) mod tunnel;

use std::{borrow::Cow, sync::Arc};

use http::{
    HeaderValue, Method, Response, StatusCode, Version, header, request::Parts, uri::PathAndQuery,
};
use tokio::time::Instant;

use crate::{
    api::{attributes::Attributes, header::asks_to_upgrade, status::Status},
    balance::{endpoints::Endpoints, peer::Peer},
    tls::identity::Identity,
    upstream::{Body, Class, Client, Failure, Message, RequestBody, SendOptions},
};
use headers::Outbound;

/// A request as it arrived. Nothing edits its headers: each attempt builds its own from them.
pub(crate) struct Inbound {
    pub head: Parts,
    pub body: RequestBody,
    pub is_upgrade: bool,
    pub received: Instant,
    pub client_ip: HeaderValue,
    pub audit_id: HeaderValue,
}

pub(crate) fn is_upgrade(head: &Parts) -> bool {
    head.version == Version::HTTP_11
        && head.headers.contains_key(header::UPGRADE)
        && asks_to_upgrade(&head.headers)
}

impl Inbound {
    fn target(&self) -> Cow<'_, PathAndQuery> {
        self.head
            .uri
            .path_and_query()
            .map_or_else(|| Cow::Owned(PathAndQuery::from_static("/")), Cow::Borrowed)
    }
}

/// Where and how one request is sent.
struct Leg<'a> {
    endpoints: &'a Endpoints,
    identity: Option<&'a Arc<Identity>>,
    outbound: Outbound<'a>,
    target: Cow<'a, PathAndQuery>,
    /// A Go server may answer this caller by closing the connection.
    unshared: bool,
    deadline: Instant,
}

struct Forwarded<'a> {
    inbound: &'a Inbound,
    leg: &'a Leg<'a>,
    repeatable: bool,
}

impl Message for Forwarded<'_> {
    fn method(&self) -> &Method {
        &self.inbound.head.method
    }

    fn target(&self) -> &PathAndQuery {
        &self.leg.target
    }

    fn headers(&self, peer: &Peer) -> http::HeaderMap {
        self.leg.outbound.build(self.inbound, peer)
    }

    fn body(&self) -> &RequestBody {
        &self.inbound.body
    }

    fn is_repeatable(&self) -> bool {
        self.repeatable
    }
}

async fn send(
    client: &Client,
    inbound: &Inbound,
    attributes: &Attributes<'_>,
    leg: &Leg<'_>,
) -> Result<Response<Body>, Failure> {
    let (method, upgrade) = (&inbound.head.method, inbound.is_upgrade);
    let class = match () {
        () if upgrade => Class::Upgrade,
        () if leg.unshared => Class::Unshared,
        () if attributes.is_long_running() => Class::LongRunning,
        () => Class::Short,
    };
    // `exec` over a WebSocket is a GET that runs a command.
    let repeatable = matches!(*method, Method::GET | Method::HEAD) && !upgrade;
    let options = SendOptions {
        endpoints: leg.endpoints,
        identity: leg.identity,
        class,
        deadline: leg.deadline,
    };
    let (mut response, _) = client
        .send(
            &Forwarded {
                inbound,
                leg,
                repeatable,
            },
            &options,
        )
        .await?;
    match (
        response.status() == StatusCode::SWITCHING_PROTOCOLS,
        upgrade,
    ) {
        (true, true) => {}
        (true, false) => {
            return Err(Failure::UnaskedUpgrade);
        }
        (false, _) => leg.outbound.scrub_response(response.headers_mut()),
    }
    Ok(response)
}

/// The caller's view of a failure to reach `whom`.
fn refusal(failure: &Failure, whom: impl std::fmt::Display) -> Status {
    match failure {
        Failure::Timeout => Status::new(
            StatusCode::GATEWAY_TIMEOUT,
            format!("Timeout: {whom} did not answer within the allotted timeout"),
        ),
        Failure::CallerBody | Failure::Unsendable(_) => Status::bad_request(failure.to_string()),
        // No `Retry-After`: client-go would send a write again that may have been applied.
        _ => Status::unavailable(format!("error trying to reach {whom}: {failure}")),
    }
}
