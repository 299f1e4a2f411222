//! A document of kube-apiserver's that portico adds to. Every use asks for it again, by ETag where
//! there is one, so that portico's answer is never older than kube-apiserver's.

use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Response, StatusCode, header};
use parking_lot::Mutex;

use crate::{
    api::{status::Status, text},
    cluster::apiservers::ApiServers,
    telemetry::logs::LastError,
    upstream::Client,
};

/// Longer than it takes to leave a frozen server.
const TIMEOUT: Duration = Duration::from_secs(15);

/// It has no cause, which may be about portico's own credentials and so is for the log alone.
#[derive(Debug, thiserror::Error)]
#[error("cannot read {path} from kube-apiserver")]
pub(super) struct Unavailable {
    path: &'static str,
}

impl From<Unavailable> for Status {
    fn from(error: Unavailable) -> Self {
        Self::unavailable(error.to_string()).retry_after(1)
    }
}

pub(super) struct Base {
    path: &'static str,
    accept: &'static str,
    last: Mutex<Option<Fetched>>,
    last_error: Mutex<LastError>,
}

#[derive(Clone)]
struct Fetched {
    etag: Option<HeaderValue>,
    document: Bytes,
}

impl Base {
    pub(super) fn new(path: &'static str, accept: &'static str) -> Self {
        Self {
            path,
            accept,
            last: Mutex::default(),
            last_error: Mutex::default(),
        }
    }

    /// While kube-apiserver gives no answer, its last one serves. See [`is_unchanged`].
    pub(super) async fn get(
        &self,
        cluster: &ApiServers,
        client: &Client,
    ) -> Result<Bytes, Unavailable> {
        let last = self.last.lock().clone();

        let mut headers = HeaderMap::new();
        headers.insert(header::ACCEPT, HeaderValue::from_static(self.accept));
        if let Some(etag) = last.as_ref().and_then(|last| last.etag.clone()) {
            headers.insert(header::IF_NONE_MATCH, etag);
        }

        let outcome = cluster.fetch(client, self.path, headers, None, TIMEOUT);
        match outcome.await {
            Ok(response) => match response.status() {
                StatusCode::OK => return Ok(self.keep(response, last)),
                StatusCode::NOT_MODIFIED if last.is_some() => {
                    self.last_error.lock().clear();
                }
                status => self.warn(&format!("it answered {status}")),
            },
            Err(error) => self.warn(&text::chain(&error)),
        }

        let last = last.ok_or(Unavailable { path: self.path })?;
        Ok(last.document)
    }

    fn keep(&self, response: Response<Bytes>, last: Option<Fetched>) -> Bytes {
        let etag = response.headers().get(header::ETAG).cloned();
        let document = match last {
            Some(last) if last.document == response.body() => last.document,
            _ => response.into_body(),
        };

        *self.last.lock() = Some(Fetched {
            etag,
            document: document.clone(),
        });
        self.last_error.lock().clear();

        document
    }

    fn warn(&self, cause: &str) {
        if self.last_error.lock().is_new(cause) {
            tracing::warn!(path = self.path, %cause, "cannot read a document from kube-apiserver");
        }
    }
}

/// Compares two results of [`Base::get`], which are one allocation if the document is unchanged.
pub(super) fn is_unchanged(old: Option<&Bytes>, new: Option<&Bytes>) -> bool {
    let range = |document: &Bytes| document.as_ptr_range();
    old.map(range) == new.map(range)
}
