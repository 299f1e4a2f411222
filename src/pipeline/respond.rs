//! Turns a refusal into a Kubernetes `Status`, and adds the headers that every response has.

use std::{convert::Infallible, rc::Rc};

use futures_util::FutureExt;
use http::{HeaderValue, Method, StatusCode, header};
use http_body::Body as _;

use super::{
    body::{Body, Response},
    layer::{Next, Outcome},
};
use crate::{api::header as k8s, request::Request};

pub(super) fn with_status_and_headers(
    _: Rc<()>,
    request: Rc<Request>,
    mut next: impl Next,
) -> impl Future<Output = Result<Response, Infallible>> {
    let outcome = next.call(request.clone());

    outcome.map(move |outcome| Ok(response(&request, outcome)))
}

fn response(request: &Request, outcome: Outcome) -> Response {
    let mut response = match outcome {
        Ok(response) => response,
        Err(refusal) => refusal.into_response().map(Body::whole),
    };

    add_headers(request, &mut response);
    if request.head.method == Method::HEAD {
        leave_out_body(&mut response);
    }

    response
}

/// A server may fill a header map to the brim, hence no plain `insert`.
fn add_headers(request: &Request, response: &mut Response) {
    let is_upgraded = response.status() == StatusCode::SWITCHING_PROTOCOLS;
    let headers = response.headers_mut();

    let _ = headers.try_insert(k8s::AUDIT_ID, request.audit_id.clone());
    if is_upgraded {
        return;
    }

    if let Ok(entry) = headers.try_entry(header::CACHE_CONTROL) {
        let _ = entry.or_try_insert(const { HeaderValue::from_static("no-cache, private") });
    }

    // What follows a refused upgrade on this connection may be meant for the tunnel.
    if request.is_upgrade {
        let _ = headers.try_insert(header::CONNECTION, HeaderValue::from_static("close"));
    }
}

/// For portico's own responses. A server has done the same to its own.
fn leave_out_body(response: &mut Response) {
    let Some(length) = response.body().size_hint().exact() else {
        return;
    };

    response.body_mut().clear();
    let headers = response.headers_mut();
    headers.insert(header::CONTENT_LENGTH, length.into());
}
