//! A kube client for lists and watches that sends through portico's pools, so that it fails over as
//! every other request does. kube wants `Send` types and the pools are local, hence the channels.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use http::{Request, Response, header, request::Parts};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use tokio::{
    sync::{mpsc, oneshot},
    task::spawn_local,
    time::{Instant, timeout},
};
use tower::BoxError;

use super::apiservers::ApiServers;
use crate::{
    balance::endpoints::{Endpoint, Endpoints},
    upstream::{
        Body, Class, Client, RequestBody, SendOptions,
        fetch::{OwnRequest, USER_AGENT},
    },
};

const HEAD_TIMEOUT: Duration = Duration::from_secs(30);
/// How long one page of a list may take.
const LIST_TIMEOUT: Duration = Duration::from_secs(60);
/// Bounds a page or an event, which kube buffers whole. 500 objects of 256 KiB fit.
const MAX_LINE: usize = 128 << 20;

type Chunk = Result<Frame<Bytes>, BoxError>;
type Reply = oneshot::Sender<Result<Response<mpsc::Receiver<Chunk>>, BoxError>>;

/// Must be called on a local runtime.
pub(crate) fn kube_client(cluster: Arc<ApiServers>, client: Client) -> kube::Client {
    let (requests, mut queue) = mpsc::channel::<(Parts, Reply)>(16);
    spawn_local(async move {
        while let Some((request, reply)) = queue.recv().await {
            spawn_local(exchange(cluster.clone(), client.clone(), request, reply));
        }
    });
    let service = tower::service_fn(move |request: Request<kube::client::Body>| {
        let requests = requests.clone();
        async move {
            let (reply, response) = oneshot::channel();
            requests.send((request.into_parts().0, reply)).await?;
            let response = response.await??;
            Ok::<_, BoxError>(response.map(|mut chunks| {
                StreamBody::new(futures_util::stream::poll_fn(move |cx| {
                    chunks.poll_recv(cx)
                }))
            }))
        }
    });
    kube::Client::new(service, "default")
}

async fn exchange(cluster: Arc<ApiServers>, client: Client, mut request: Parts, reply: Reply) {
    let link = cluster.link.load_full();
    let is_watch = request
        .uri
        .query()
        .is_some_and(|query| query.contains("watch=true"));
    let sending = async {
        let credential = link.access.credentials.get().await?;
        request.headers.extend(credential.headers.clone());
        request.headers.insert(header::USER_AGENT, USER_AGENT);
        let options = SendOptions {
            endpoints: &link.endpoints,
            identity: credential.identity.as_ref(),
            class: Class::OwnWatch,
            deadline: Instant::now() + HEAD_TIMEOUT,
        };
        let request = OwnRequest {
            target: request
                .uri
                .path_and_query()
                .ok_or("a request without a path")?
                .clone(),
            method: request.method,
            headers: request.headers,
            body: RequestBody::default(),
            is_repeatable: true,
        };
        let (response, endpoint) = client.send(&request, &options).await?;
        if response.status() == http::StatusCode::UNAUTHORIZED {
            credential.reject();
        }
        Ok::<_, BoxError>((response, endpoint.clone()))
    };
    let (response, endpoint) = match sending.await {
        Ok(sent) => sent,
        Err(error) => return drop(reply.send(Err(error))),
    };
    let (head, body) = response.into_parts();
    let (chunks, receiver) = mpsc::channel(4);
    let _ = reply.send(Ok(Response::from_parts(head, receiver)));
    let deadline = (!is_watch).then(|| Instant::now() + LIST_TIMEOUT);
    if let Err(error) = relay(body, &chunks, &endpoint, &link.endpoints, deadline).await {
        let _ = chunks.send(Err(error)).await;
    }
}

async fn relay(
    mut body: Body,
    chunks: &mpsc::Sender<Chunk>,
    endpoint: &Endpoint,
    all: &Endpoints,
    deadline: Option<Instant>,
) -> Result<(), BoxError> {
    let mut line = 0;
    while !chunks.is_closed() {
        if deadline.is_some_and(|deadline| Instant::now() > deadline) {
            return Err("the list took too long".into());
        }
        let Ok(frame) = timeout(Duration::from_millis(500), body.frame()).await else {
            if (body.is_stalled() || !endpoint.is_usable())
                && all.iter().any(|other| other.is_usable())
            {
                return Err("this kube-apiserver stopped answering".into());
            }
            continue;
        };
        let Some(frame) = frame.transpose()? else {
            break;
        };
        let data = frame.into_data().unwrap_or_default();
        line = if deadline.is_none() && data.contains(&b'\n') {
            0
        } else {
            line + data.len()
        };
        if line > MAX_LINE {
            return Err("a page or event is larger than 128 MiB".into());
        }
        let _ = chunks.send(Ok(Frame::data(data))).await;
    }
    Ok(())
}
