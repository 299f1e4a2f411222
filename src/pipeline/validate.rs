//! Refuses a request whose head is too large or cannot be understood.

use http::{Method, StatusCode, uri::PathAndQuery};

use crate::{
    api::{header::MAX_NAMES, status::Status},
    config::Limits,
    request::Request,
};

pub(super) fn head(limits: &Limits, request: &Request) -> Result<(), Status> {
    let head = &request.head;

    let target = head.uri.path_and_query().map_or("", PathAndQuery::as_str);
    let longest = limits.max_uri_bytes;
    if target.len() > longest.into() {
        return Err(Status::new(
            StatusCode::URI_TOO_LONG,
            format!("the path and query are longer than {longest} bytes"),
        ));
    }

    if head.headers.keys_len() > MAX_NAMES {
        return Err(Status::new(
            StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE,
            format!("the request has more than {MAX_NAMES} different headers"),
        ));
    }

    if head.method == Method::CONNECT {
        return Err(Status::method_not_allowed());
    }

    match &request.malformed {
        Some(refusal) => Err(refusal.clone()),
        None => Ok(()),
    }
}
