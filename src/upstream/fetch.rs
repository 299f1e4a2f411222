//! Requests that portico makes for itself, read whole and within bounds.

use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, Method, Response, header, uri::PathAndQuery};
use http_body_util::BodyExt;
use tokio::{
    sync::Semaphore,
    time::{Instant, timeout_at},
};

use super::{
    body::{Body, Cut},
    pool::{Class, Client},
    request_body::RequestBody,
    send::{Failure, Message, SendOptions},
};
use crate::{
    balance::{endpoints::Endpoints, peer::Peer},
    tls::identity::Identity,
};

const MAX_DOCUMENT: usize = 64 << 20;
const LARGE_DOCUMENT: usize = 1 << 20;

/// Hundreds of fetches may run at once, but only these few may grow towards the limit.
static LARGE_READS: Semaphore = Semaphore::const_new(4);

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error(transparent)]
    Send(#[from] Failure),
    #[error(transparent)]
    Cut(#[from] Cut),
    #[error("the document is larger than 64 MiB")]
    TooLarge,
}

/// A request without side effects, so it may be sent twice whatever its method.
pub(crate) struct Fetch<'a> {
    pub endpoints: &'a Endpoints,
    pub identity: Option<&'a std::sync::Arc<Identity>>,
    pub path: &'a str,
    pub headers: HeaderMap,
    /// JSON. With it the method is POST.
    pub body: Option<Vec<u8>>,
    pub timeout: Duration,
}

/// A request that portico makes for itself.
pub(crate) struct OwnRequest {
    pub method: Method,
    pub target: PathAndQuery,
    pub headers: HeaderMap,
    pub body: RequestBody,
    pub is_repeatable: bool,
}

impl Message for OwnRequest {
    fn method(&self) -> &Method {
        &self.method
    }

    fn target(&self) -> &PathAndQuery {
        &self.target
    }

    fn headers(&self, _: &Peer) -> HeaderMap {
        self.headers.clone()
    }

    fn body(&self) -> &RequestBody {
        &self.body
    }

    fn is_repeatable(&self) -> bool {
        self.is_repeatable
    }
}

impl Client {
    pub(crate) async fn fetch(&self, mut fetch: Fetch<'_>) -> Result<Response<Bytes>, Error> {
        let deadline = Instant::now() + fetch.timeout;
        let target = PathAndQuery::try_from(fetch.path)
            .map_err(|error| Failure::Unsendable(error.to_string()))?;
        let method = if fetch.body.is_some() {
            Method::POST
        } else {
            Method::GET
        };
        if fetch.body.is_some() {
            fetch.headers.insert(
                header::CONTENT_TYPE,
                http::HeaderValue::from_static("application/json"),
            );
        }
        fetch.headers.insert(header::USER_AGENT, USER_AGENT);
        let options = SendOptions {
            endpoints: fetch.endpoints,
            identity: fetch.identity,
            class: Class::Short,
            deadline,
        };
        let body = RequestBody::full(fetch.body.unwrap_or_default());
        let request = OwnRequest {
            method,
            target,
            headers: fetch.headers,
            body,
            is_repeatable: true,
        };
        let (response, _) = self.send(&request, &options).await?;
        let (head, body) = response.into_parts();
        let body = timeout_at(deadline, collect(body))
            .await
            .map_err(|_| Failure::Timeout)??;
        Ok(Response::from_parts(head, body))
    }
}

pub(crate) const USER_AGENT: http::HeaderValue =
    http::HeaderValue::from_static(concat!("portico/", env!("CARGO_PKG_VERSION")));

async fn collect(mut body: Body) -> Result<Bytes, Error> {
    let (mut document, mut permit) = (Vec::new(), None);
    while let Some(frame) = body.frame().await {
        let data = frame?.into_data().unwrap_or_default();
        match document.len() + data.len() {
            size if size > MAX_DOCUMENT => return Err(Error::TooLarge),
            size if size > LARGE_DOCUMENT && permit.is_none() => {
                permit = Some(LARGE_READS.acquire().await);
            }
            _ => {}
        }
        document.extend_from_slice(&data);
    }
    document.shrink_to_fit();
    Ok(document.into())
}
