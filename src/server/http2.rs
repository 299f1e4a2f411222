//! HTTP/2 from a caller. It uses `h2` directly: hyper's layer above it would scrub each response's headers
//! a second time, and reserve window for a body that is already complete.

use std::{
    cell::RefCell,
    future::poll_fn,
    pin::pin,
    rc::Rc,
    task::{Poll, ready},
    time::{SystemTime, UNIX_EPOCH},
};

use bytes::Bytes;
use futures_util::FutureExt;
use h2::{
    Reason, SendStream,
    server::{Builder, SendResponse},
};
use http::{HeaderValue, header};
use http_body::Body;
use tokio::task::spawn_local;

use super::{
    connection::{Active, Connection, Stream},
    pipeline::{self, Response},
    reply::Reply,
};
use crate::{
    net::{
        batch::{self, Batched},
        pump,
    },
    upstream::RequestBody,
};

/// As in Go's API server, the connection's window is the sum of its streams'.
const STREAM_WINDOW: u32 = 256 << 10;

pub(super) async fn serve(connection: Rc<Connection>, stream: Box<Stream>) {
    let io = Batched::new(*stream);
    let mut accepting = pin!(accept(&connection, io.clone()));
    poll_fn(|cx| {
        if connection.must_close() {
            Poll::Ready(())
        } else {
            io.drive(accepting.as_mut(), cx).map(drop)
        }
    })
    .await;
}

async fn accept(connection: &Rc<Connection>, io: Batched<Stream>) {
    let limits = &connection.worker.server.limits;
    let handshake = Builder::new()
        .max_concurrent_streams(limits.http2_max_streams_per_connection)
        .initial_window_size(STREAM_WINDOW)
        .initial_connection_window_size(STREAM_WINDOW * limits.http2_max_streams_per_connection)
        .max_header_list_size(limits.max_header_bytes)
        .max_send_buffer_size(batch::SEND_BUFFER)
        .max_pending_accept_reset_streams(
            limits
                .max_reset_streams
                .min(limits.http2_max_streams_per_connection) as usize,
        )
        .handshake(io);
    let Ok(mut http) = Box::pin(handshake).await else {
        return;
    };
    poll_fn(|cx| {
        if connection.take_order_to_finish() {
            http.graceful_shutdown();
        }
        while let Some(Ok((request, respond))) = ready!(http.poll_accept(cx)) {
            let (head, body) = request.into_parts();
            let response = pipeline::handle(
                Active::new(connection.clone()),
                head,
                RequestBody::http2(body),
            );
            spawn_local(answer(response, respond));
        }
        Poll::Ready(())
    })
    .await;
}

/// A reset by the caller drops the work, which cancels it upstream.
async fn answer(
    mut response: impl Future<Output = Response> + Unpin,
    mut respond: SendResponse<Bytes>,
) {
    let begun = poll_fn(move |cx| match response.poll_unpin(cx) {
        Poll::Ready(response) => Poll::Ready(send_head(response, &mut respond)),
        Poll::Pending => respond.poll_reset(cx).map(|_| None),
    });
    let Some((mut body, mut stream)) = begun.await else {
        return;
    };
    pump::run(&mut body, &mut stream, Reason::INTERNAL_ERROR).await;
}

/// Returns the body, if one is to follow.
fn send_head(
    response: Response,
    respond: &mut SendResponse<Bytes>,
) -> Option<(Reply, SendStream<Bytes>)> {
    let (mut head, body) = response.into_parts();
    let complete = body.is_end_stream();
    // A server may fill a header map to the brim, hence no plain `insert`.
    if !head.headers.contains_key(header::DATE) {
        let _ = head.headers.try_insert(header::DATE, date());
    }
    if let Some(length) = body.size_hint().exact().filter(|_| !complete) {
        let _ = head
            .headers
            .try_insert(header::CONTENT_LENGTH, length.into());
    }
    let Ok(stream) = respond.send_response(http::Response::from_parts(head, ()), complete) else {
        respond.send_reset(Reason::INTERNAL_ERROR);
        return None;
    };
    (!complete).then_some((body, stream))
}

/// Formatted once a second.
fn date() -> HeaderValue {
    thread_local!(static LAST: RefCell<Option<(u64, HeaderValue)>> = const { RefCell::new(None) });
    let now = SystemTime::now();
    let second = now.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
    let format = || {
        httpdate::fmt_http_date(now)
            .try_into()
            .unwrap_or(HeaderValue::from_static(""))
    };
    LAST.with_borrow_mut(|last| {
        last.take_if(|(at, _)| *at != second);
        last.get_or_insert_with(|| (second, format())).1.clone()
    })
}
