//! Serves one connection of a backend, over the protocol that TLS agreed on.

use std::{pin::pin, sync::Arc};

use hyper::{
    server::conn::{http1, http2},
    service::service_fn,
};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::net::TcpStream;
use tokio_rustls::{Accept, server::TlsStream};

use super::{
    behaviour::{Link, answer},
    options::Options,
    state::Counted,
};

// Far above what any test sends, so that it meets portico's limits and not these.
const MAX_HEADERS: usize = 2000;
const MAX_HEADER_BYTES: u32 = 1 << 20;
const MAX_RESET_STREAMS: usize = 10_000;

pub(super) async fn serve(handshake: Accept<TcpStream>, options: Arc<Options>) {
    let Ok(stream) = handshake.await else { return };
    let _open = Counted::new(&options.state, |state| &state.connections);

    let (_, tls) = stream.get_ref();
    let link = Link::new(tls);

    if tls.alpn_protocol() == Some(b"h2") {
        serve_http2(stream, link, options).await;
    } else {
        serve_http1(stream, link, options).await;
    }
}

async fn serve_http2(stream: TlsStream<TcpStream>, link: Link, options: Arc<Options>) {
    let service = service_fn(|request| answer(request, link.clone(), options.clone()));
    let connection = http2::Builder::new(TokioExecutor::new())
        .max_concurrent_streams(options.streams)
        .max_header_list_size(MAX_HEADER_BYTES)
        .max_pending_accept_reset_streams(MAX_RESET_STREAMS)
        .serve_connection(TokioIo::new(stream), service);
    let mut connection = pin!(connection);

    loop {
        tokio::select! {
            _ = &mut connection => return,
            () = link.crash.notified() => return,
            () = link.go_away.notified() => connection.as_mut().graceful_shutdown(),
        }
    }
}

async fn serve_http1(stream: TlsStream<TcpStream>, link: Link, options: Arc<Options>) {
    let service = service_fn(|request| answer(request, link.clone(), options.clone()));
    let connection = http1::Builder::new()
        .max_headers(MAX_HEADERS)
        .serve_connection(TokioIo::new(stream), service)
        .with_upgrades();

    tokio::select! {
        _ = connection => {}
        () = link.crash.notified() => {}
    }
}
