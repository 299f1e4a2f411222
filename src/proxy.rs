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
    registry::endpoints::Endpoints,
    tls::identity::Identity,
    upstream::{
        body::Body,
        outgoing::Outgoing,
        pool::{Class, Client},
        send::{Call, Failure},
    },
};
use headers::Outbound;

/// A request as it arrived. Nothing edits its headers: each attempt builds its own from them.
pub(crate) struct Inbound {
    pub head: Parts,
    pub body: Outgoing,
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
    let call = Call {
        endpoints: leg.endpoints,
        identity: leg.identity,
        class,
        method,
        target: &leg.target,
        repeatable,
        deadline: leg.deadline,
    };
    let (mut response, _) = client
        .send(
            &call,
            |peer| leg.outbound.build(inbound, peer),
            &inbound.body,
        )
        .await?;
    match (
        response.status() == StatusCode::SWITCHING_PROTOCOLS,
        upgrade,
    ) {
        (true, true) => {}
        (true, false) => {
            return Err(Failure::Lost(
                "the server switched protocols unasked".into(),
            ));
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
