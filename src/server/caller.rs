//! Serves one accepted socket: the TLS handshake, then the protocol that it chose.

use std::rc::Rc;

use http::HeaderValue;
use tokio::{net::TcpStream, task::spawn_local, time::timeout};
use tokio_util::task::AbortOnDropHandle;

use super::{
    connection::Connection,
    http1, http2,
    worker::{Accepted, Worker},
};
use crate::{auth::authenticate::Session, net::read_ahead::ReadAhead, tls::handshake};

pub(super) async fn serve(worker: Rc<Worker>, Accepted { stream, ip, place }: Accepted) {
    let (Ok(stream), Some(tls)) = (TcpStream::from_std(stream), worker.server.tls.load_full())
    else {
        return;
    };
    let stream = ReadAhead::new(stream);
    let reads = stream.reads();
    let handshake = timeout(worker.server.limits.tls_handshake_timeout, async move {
        tls.accept(stream).await
    });
    let stream = match Box::pin(handshake).await {
        Ok(Ok(stream)) => Box::new(stream),
        Ok(Err(error)) => return tracing::debug!(%ip, %error, "TLS handshake failed"),
        Err(_) => return tracing::debug!(%ip, "TLS handshake timed out"),
    };
    let tls = stream.get_ref().1;
    let is_http2 = tls.alpn_protocol() == Some(handshake::H2);
    let Ok(ip) = HeaderValue::try_from(ip.to_string()) else {
        return;
    };
    let session = Session::new(tls.peer_certificates().unwrap_or_default().to_vec());
    let connection = Connection::new(worker, session, ip, reads, place).await;
    // A task of its own, so that traffic does not poll its timer.
    let _watchdog = AbortOnDropHandle::new(spawn_local(connection.clone().watch(is_http2)));
    if is_http2 {
        Box::pin(http2::serve(connection, stream)).await;
    } else {
        Box::pin(http1::serve(connection, stream)).await;
    }
}
