//! HTTP/1.1 from a caller.

use std::{convert::Infallible, future::poll_fn, pin::Pin, rc::Rc, task::Poll, time::Duration};

use futures_util::FutureExt;
use http::Request;
use hyper::{body::Incoming, server::conn::http1::Builder, service::service_fn};
use hyper_util::rt::TokioIo;
use tokio::{io, time::timeout};

use super::{
    connection::{Active, Connection, Stream},
    pipeline,
};
use crate::{net::batch, upstream::RequestBody};

/// One for each group, from a front proxy, can run to hundreds.
const MAX_HEADER_LINES: usize = 2048;
const LINGER: Duration = Duration::from_secs(1);

pub(super) async fn serve(connection: Rc<Connection>, mut stream: Box<Stream>) {
    // As much for one system call as over HTTP/2.
    stream
        .get_mut()
        .1
        .set_buffer_limit(Some(batch::SEND_BUFFER));
    let limit = connection.worker.server.limits.max_header_bytes as usize;
    let service = service_fn(|request: Request<Incoming>| {
        let (head, body) = request.into_parts();
        pipeline::handle(
            Active::new(connection.clone()),
            head,
            RequestBody::http1(body),
        )
        .map(Ok::<_, Infallible>)
    });
    let mut http = Builder::new()
        .max_headers(MAX_HEADER_LINES)
        .max_header_size(limit)
        .max_buf_size(limit.max(64 << 10))
        .serve_connection(TokioIo::new(stream), service)
        .with_upgrades();
    poll_fn(|cx| {
        if connection.must_close() {
            return Poll::Ready(());
        }
        if connection.take_order_to_finish() {
            Pin::new(&mut http).graceful_shutdown();
        }
        http.poll_unpin(cx).map(drop)
    })
    .await;
    // Closing with unread input sends a reset, which can overtake the refusal of a large request.
    if let Some(parts) = http.into_parts().filter(|_| !connection.must_close()) {
        let _ = timeout(
            LINGER,
            io::copy(&mut parts.io.into_inner(), &mut io::sink()),
        )
        .await;
    }
}
