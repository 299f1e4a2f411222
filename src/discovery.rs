//! The documents that describe the APIs: discovery, OpenAPI, and the APIServices themselves.

pub(crate) mod api_services;
mod encode;
pub(crate) mod groups;
mod merge;
pub(crate) mod openapi;
mod protobuf;

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, StatusCode, header};
use parking_lot::Mutex;

use crate::{
    api::{status::Status, text},
    cluster::apiservers::ApiServers,
    telemetry::logs::LastError,
    upstream::Client,
};

/// One of kube-apiserver's documents. Every use asks again, by ETag where there is one, so that portico's
/// answer is never older than kube-apiserver's.
struct Base {
    path: &'static str,
    accept: &'static str,
    last: Mutex<Option<(Option<HeaderValue>, Bytes)>>,
    last_error: Mutex<LastError>,
}

impl Base {
    /// Longer than it takes to leave a frozen server.
    const PATIENCE: Duration = Duration::from_secs(15);

    fn new(path: &'static str, accept: &'static str) -> Self {
        Self {
            path,
            accept,
            last: Mutex::default(),
            last_error: Mutex::default(),
        }
    }

    /// While kube-apiserver gives no answer, its last one serves. An unchanged document is the same
    /// allocation as before.
    async fn get(&self, cluster: &Arc<ApiServers>, client: &Client) -> Result<Bytes, Status> {
        let last = self.last.lock().clone();
        let mut headers =
            HeaderMap::from_iter([(header::ACCEPT, HeaderValue::from_static(self.accept))]);
        headers.extend(
            last.as_ref()
                .and_then(|(etag, _)| Some((header::IF_NONE_MATCH, etag.clone()?))),
        );
        let cause = match cluster
            .fetch(client, self.path, headers, None, Self::PATIENCE)
            .await
        {
            Ok(response) if response.status() == StatusCode::OK => {
                let etag = response.headers().get(header::ETAG).cloned();
                let document = last
                    .map(|(_, old)| old)
                    .filter(|old| old == response.body())
                    .unwrap_or(response.into_body());
                *self.last.lock() = Some((etag, document.clone()));
                self.last_error.lock().clear();
                return Ok(document);
            }
            Ok(response) => format!("it answered {}", response.status()),
            Err(error) => text::chain(&error),
        };

        // The cause may be about portico's own credentials, so it is for the log alone.
        if self.last_error.lock().is_new(&cause) {
            tracing::warn!(path = self.path, %cause, "cannot read a document from kube-apiserver");
        }
        let unavailable = || {
            Status::unavailable(format!("cannot read {} from kube-apiserver", self.path))
                .retry_after(1)
        };
        last.map(|(_, document)| document).ok_or_else(unavailable)
    }
}

fn is_same(a: &Bytes, b: &Bytes) -> bool {
    (a.as_ptr(), a.len()) == (b.as_ptr(), b.len())
}

/// Runs heavy work off the request threads.
async fn offload<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Status> {
    tokio::task::spawn_blocking(work)
        .await
        .map_err(|error| Status::internal(error.to_string()))
}
