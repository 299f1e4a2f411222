//! A kube client that sends through portico's pools, so that it fails over as every other request
//! does. kube wants `Send` types and the pools are local, hence the channels.

use std::{future::pending, sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::{Stream, stream};
use http::{Method, Request, Response, StatusCode, header::USER_AGENT};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use tokio::{
    sync::{mpsc, oneshot},
    task::JoinSet,
    time::{Instant, timeout},
};
use tracing::Instrument;

use super::{
    apiservers::{ApiServers, Link},
    credentials,
};
use crate::{
    balance::endpoints::Endpoint,
    task,
    upstream::{
        Body, Class, Client, Cut, Failure, RequestBody, SendOptions,
        fetch::{self, OwnRequest},
    },
};

const HEAD_TIMEOUT: Duration = Duration::from_secs(30);
/// For any body but a watch's, such as one page of a list.
const BODY_TIMEOUT: Duration = Duration::from_secs(60);
/// How often a silent response looks at the health of its server.
const HEALTH_CHECK_INTERVAL: Duration = Duration::from_millis(500);
/// Bounds a page or an event, which is buffered whole. 500 objects of 256 KiB fit.
const MAX_DOCUMENT_SIZE: usize = 128 << 20;

const QUEUED_REQUESTS: usize = 16;
const QUEUED_CHUNKS: usize = 16;

/// What the kube client's `kube::Error::Service` holds.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("the request body cannot be read")]
    ReadRequest(#[source] Box<kube::Error>),
    #[error("a request without a path")]
    NoPath,
    #[error(transparent)]
    Credentials(#[from] credentials::Error),
    #[error(transparent)]
    Send(#[from] Failure),
    #[error(transparent)]
    Cut(#[from] Cut),
    #[error("the list took too long")]
    BodyTimeout,
    #[error("this kube-apiserver stopped answering")]
    Stalled,
    #[error("a page or event is larger than 128 MiB")]
    TooLarge,
    #[error("the cluster is no longer in use")]
    Dropped,
}

/// `None` marks the end of a body, so that one whose sender was dropped never looks complete.
type Chunk = Result<Option<Bytes>, Error>;

/// A request, and where its response goes.
struct Exchange {
    request: Request<Bytes>,
    reply: oneshot::Sender<Result<Response<mpsc::Receiver<Chunk>>, Error>>,
}

/// The local end of a kube client.
pub(super) struct Bridge {
    apiservers: Arc<ApiServers>,
    client: Client,
    queue: mpsc::Receiver<Exchange>,
}

/// The kube client works while the bridge runs.
pub(super) fn new(apiservers: Arc<ApiServers>, client: Client) -> (kube::Client, Bridge) {
    let (sender, queue) = mpsc::channel(QUEUED_REQUESTS);
    let service = tower::service_fn(move |request| submit(sender.clone(), request));

    let bridge = Bridge {
        apiservers,
        client,
        queue,
    };
    (kube::Client::new(service, "default"), bridge)
}

async fn submit(
    queue: mpsc::Sender<Exchange>,
    request: Request<kube::client::Body>,
) -> Result<Response<StreamBody<impl Stream<Item = Result<Frame<Bytes>, Error>>>>, Error> {
    let (head, body) = request.into_parts();
    let body = body.collect_bytes().await;
    let body = body.map_err(|error| Error::ReadRequest(Box::new(error)))?;

    let (reply, response) = oneshot::channel();
    let request = Request::from_parts(head, body);
    let queued = queue.send(Exchange { request, reply }).await;
    queued.map_err(|_| Error::Dropped)?;

    let response = response.await.map_err(|_| Error::Dropped)??;
    Ok(response.map(|chunks| StreamBody::new(frames(chunks))))
}

fn frames(chunks: mpsc::Receiver<Chunk>) -> impl Stream<Item = Result<Frame<Bytes>, Error>> {
    let frames = stream::try_unfold(chunks, |mut chunks| async {
        match chunks.recv().await.ok_or(Error::Dropped)?? {
            Some(data) => Ok(Some((Frame::data(data), chunks))),
            None => Ok(None),
        }
    });

    Box::pin(frames)
}

impl Bridge {
    /// Never returns. Dropping the future ends every exchange.
    pub(super) async fn run(mut self) {
        let mut exchanges = JoinSet::new();

        while let Some(exchange) = self.queue.recv().await {
            while exchanges.try_join_next().is_some() {}

            let link = self.apiservers.link.load_full();
            let work = exchange.run(link, self.client.clone());
            exchanges.spawn_local(work.instrument(task::span("call kube-apiserver")));
        }

        // Responses may outlive the last kube client.
        pending::<()>().await;
    }
}

impl Exchange {
    async fn run(mut self, link: Arc<Link>, client: Client) {
        let asks_for_watch = is_watch(&self.request);

        let sent = tokio::select! {
            sent = send(self.request, &link, &client) => sent,
            () = self.reply.closed() => return,
        };
        let (response, endpoint) = match sent {
            Ok(sent) => sent,
            Err(error) => {
                let _ = self.reply.send(Err(error));
                return;
            }
        };

        // The body of a refusal is one document, whatever was asked for.
        let is_watch = asks_for_watch && response.status().is_success();

        let (head, body) = response.into_parts();
        let (chunks, receiver) = mpsc::channel(QUEUED_CHUNKS);
        let _ = self.reply.send(Ok(Response::from_parts(head, receiver)));

        let mut reader = BodyReader {
            body,
            link: &link,
            endpoint: &endpoint,
            is_watch,
            deadline: Instant::now() + BODY_TIMEOUT,
            document_size: 0,
        };
        tokio::select! {
            () = reader.forward_to(&chunks) => {}
            () = chunks.closed() => {}
        }
    }
}

fn is_watch(request: &Request<Bytes>) -> bool {
    let query = request.uri().query().unwrap_or_default();

    query.split('&').any(|pair| pair == "watch=true")
}

async fn send(
    request: Request<Bytes>,
    link: &Link,
    client: &Client,
) -> Result<(Response<Body>, Arc<Endpoint>), Error> {
    let (mut head, body) = request.into_parts();
    let target = head.uri.path_and_query().ok_or(Error::NoPath)?.clone();

    let credential = link.access.credentials.get().await?;
    head.headers.extend(credential.headers.clone());
    head.headers.insert(USER_AGENT, fetch::USER_AGENT);

    let request = OwnRequest {
        is_repeatable: matches!(head.method, Method::GET | Method::HEAD),
        method: head.method,
        target,
        headers: head.headers,
        body: RequestBody::full(body.into()),
    };
    let options = SendOptions {
        endpoints: &link.endpoints,
        identity: credential.identity.as_ref(),
        class: Class::OwnWatch,
        deadline: Instant::now() + HEAD_TIMEOUT,
    };

    let (response, endpoint) = client.send(&request, &options).await?;
    if response.status() == StatusCode::UNAUTHORIZED {
        credential.reject();
    }

    Ok((response, endpoint.clone()))
}

/// Reads a response body within bounds of size and time.
struct BodyReader<'a> {
    body: Body,
    link: &'a Link,
    endpoint: &'a Endpoint,
    is_watch: bool,
    /// A watch has none.
    deadline: Instant,
    /// Of the whole body, or of a watch's current event.
    document_size: usize,
}

impl BodyReader<'_> {
    async fn forward_to(&mut self, chunks: &mpsc::Sender<Chunk>) {
        loop {
            let chunk = self.next_chunk().await;
            let has_more = matches!(chunk, Ok(Some(_)));

            if chunks.send(chunk).await.is_err() || !has_more {
                return;
            }
        }
    }

    async fn next_chunk(&mut self) -> Chunk {
        loop {
            if !self.is_watch && Instant::now() > self.deadline {
                return Err(Error::BodyTimeout);
            }

            match timeout(HEALTH_CHECK_INTERVAL, self.body.frame()).await {
                Ok(Some(frame)) => {
                    let data = frame?.into_data().unwrap_or_default();
                    self.count(&data)?;
                    return Ok(Some(data));
                }
                Ok(None) => return Ok(None),
                Err(_) if self.should_fail_over() => return Err(Error::Stalled),
                Err(_) => {}
            }
        }
    }

    fn count(&mut self, data: &[u8]) -> Result<(), Error> {
        if self.is_watch && data.contains(&b'\n') {
            self.document_size = 0;
        }

        self.document_size += data.len();
        if self.document_size > MAX_DOCUMENT_SIZE {
            return Err(Error::TooLarge);
        }

        Ok(())
    }

    fn should_fail_over(&self) -> bool {
        let is_stuck = self.body.is_stalled() || !self.endpoint.is_usable();

        is_stuck && self.link.endpoints.iter().any(|other| other.is_usable())
    }
}

#[cfg(test)]
mod tests;
