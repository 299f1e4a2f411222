//! The plain listener of `--metrics-address`: one request for each connection, and few at once.

use std::{convert::Infallible, sync::Arc, time::Duration};

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::Full;
use hyper::{body::Incoming, server::conn::http1::Builder, service::service_fn};
use hyper_util::rt::TokioIo;
use tokio::{
    net::{TcpListener, TcpStream},
    sync::Semaphore,
    task::spawn_local,
    time::timeout,
};

use crate::{admin::metrics::Metrics, api::status::Status, net::socket};

const MAX_CONNECTIONS: usize = 32;
const MAX_HEAD_BYTES: usize = 16 << 10;
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) async fn serve(listener: TcpListener, metrics: Arc<Metrics>) {
    let permits = Arc::new(Semaphore::new(MAX_CONNECTIONS));

    while let Ok(permit) = permits.clone().acquire_owned().await {
        let (stream, _) = socket::accept(&listener).await;
        let connection = serve_connection(stream, metrics.clone());

        spawn_local(async move {
            let _ = timeout(CONNECTION_TIMEOUT, connection).await;
            drop(permit);
        });
    }
}

async fn serve_connection(stream: TcpStream, metrics: Arc<Metrics>) -> hyper::Result<()> {
    let service = service_fn(|request| respond(request, metrics.clone()));

    Builder::new()
        .keep_alive(false)
        .max_buf_size(MAX_HEAD_BYTES)
        .serve_connection(TokioIo::new(stream), service)
        .await
}

async fn respond(
    request: Request<Incoming>,
    metrics: Arc<Metrics>,
) -> Result<Response<Full<Bytes>>, Infallible> {
    let scraped = match request.uri().path() {
        "/metrics" | "/portico/metrics" => metrics.scrape().await,
        _ => Err(Status::not_found()),
    };

    Ok(scraped.unwrap_or_else(Status::into_response).map(Full::new))
}
