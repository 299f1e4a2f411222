//! Serves one accepted socket: the TLS handshake, then the protocol that it chose.

use std::{future::poll_fn, net::IpAddr, rc::Rc, task::Poll};

use http::HeaderValue;
use tokio::{net::TcpStream, task::spawn_local, time::timeout};
use tokio_util::task::AbortOnDropHandle;

use super::{
    activity::Activity,
    connection::{Connection, Stream},
    context::{Context, Settings},
    http1, http2,
    permit::Accepted,
    watchdog::Watchdog,
};
use crate::{
    auth::authenticate::Session, net::read_ahead::ReadAhead, request::Caller, tls::handshake,
};

/// Each stage is boxed, so that the task does not keep the size of the largest one.
pub(super) async fn serve(context: Rc<Context>, accepted: Accepted) {
    let Accepted { stream, ip, permit } = accepted;
    let Some(stream) = Box::pin(shake_hands(&context.settings, stream, ip)).await else {
        return;
    };
    let Ok(ip) = HeaderValue::try_from(ip.to_string()) else {
        return;
    };

    let (socket, tls) = stream.get_ref();
    let is_http2 = tls.alpn_protocol() == Some(handshake::H2);
    let session = Session::new(tls.peer_certificates().unwrap_or_default().to_vec());

    let this_task = poll_fn(|cx| Poll::Ready(cx.waker().clone())).await;
    let connection = Rc::new(Connection {
        context,
        caller: Rc::new(Caller { ip, session }),
        activity: Activity::new(socket.reads(), this_task),
        _permit: permit,
    });

    // A task of its own, so that traffic does not poll its timer.
    let watchdog = spawn_local(watch(connection.clone(), is_http2));
    let _watchdog = AbortOnDropHandle::new(watchdog);

    if is_http2 {
        Box::pin(http2::serve(connection, stream)).await;
    } else {
        Box::pin(http1::serve(connection, stream)).await;
    }
}

async fn shake_hands(
    settings: &Settings,
    stream: std::net::TcpStream,
    ip: IpAddr,
) -> Option<Box<Stream>> {
    let socket = ReadAhead::new(TcpStream::from_std(stream).ok()?);
    let acceptor = settings.tls.load_full()?;

    let handshake = acceptor.accept(socket);
    match timeout(settings.limits.tls_handshake_timeout, handshake).await {
        Ok(Ok(stream)) => return Some(Box::new(stream)),
        Ok(Err(error)) => tracing::debug!(%ip, %error, "TLS handshake failed"),
        Err(_) => tracing::debug!(%ip, "TLS handshake timed out"),
    }

    None
}

async fn watch(connection: Rc<Connection>, is_http2: bool) {
    let settings = &connection.context.settings;
    let watchdog = Watchdog {
        activity: &connection.activity,
        header_timeout: settings.limits.header_timeout,
        idle_timeout: settings.limits.idle_timeout,
        draining: &settings.draining,
        is_http2,
    };

    watchdog.run().await;
}
