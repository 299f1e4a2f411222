//! The servers of the demo's extension API. Like any extension server, they believe
//! `X-Remote-User` only from the proxy certificate.

use std::{convert::Infallible, fs, io, net::Ipv4Addr, path::Path, rc::Rc, time::Duration};

use futures_util::future::try_join_all;
use hyper::{
    server::conn::{http1, http2},
    service::service_fn,
};
use hyper_util::rt::{TokioIo, tokio::TokioLocalExecutor};
use jiff::Timestamp;
use rustls::ServerConnection;
use tokio::{
    net::{TcpListener, TcpStream},
    task::JoinSet,
    time::timeout,
};

use super::{store::Store, widgets::Api};
use crate::{
    net::socket,
    task::Supervisor,
    tls::{
        chain::{Chain, Usage},
        handshake::{self, Acceptor},
        identity::Identity,
        roots::Roots,
    },
};

const REPLICAS: usize = 2;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

/// Starts the replicas on a thread that ends with the process, and returns their ports.
pub(super) fn start(dir: &Path) -> io::Result<Vec<u16>> {
    let tls = Tls::load(dir)?;

    let mut listeners = Vec::new();
    let mut ports = Vec::new();
    for _ in 0..REPLICAS {
        let listener = socket::listen((Ipv4Addr::LOCALHOST, 0).into())?;
        ports.push(listener.local_addr()?.port());
        listeners.push(listener);
    }

    Supervisor::default().spawn_runtime("widgets", async move || {
        if let Err(error) = serve_all(listeners, tls).await {
            tracing::error!(%error, "cannot serve the widget API");
        }
    })?;

    Ok(ports)
}

async fn serve_all(listeners: Vec<std::net::TcpListener>, tls: Tls) -> io::Result<()> {
    let tls = Rc::new(tls);
    let store = Rc::new(Store::with_examples());

    let replicas = (1..).zip(listeners).map(|(number, listener)| {
        let replica = Replica {
            tls: tls.clone(),
            api: Rc::new(Api::new(store.clone(), number)),
        };
        replica.serve(listener)
    });

    try_join_all(replicas).await?;
    Ok(())
}

struct Tls {
    acceptor: Acceptor,
    proxy_ca: Roots,
}

impl Tls {
    fn load(dir: &Path) -> io::Result<Self> {
        let certificate = fs::read(dir.join("widgets.crt"))?;
        let key = fs::read(dir.join("widgets.key"))?;
        let identity = Identity::from_pem(&certificate, &key).map_err(io::Error::other)?;

        let proxy_ca = fs::read(dir.join("proxy-ca.crt"))?;

        Ok(Self {
            acceptor: Acceptor::new(&identity).map_err(io::Error::other)?,
            proxy_ca: Roots::from_pem(&proxy_ca).map_err(io::Error::other)?,
        })
    }

    fn is_from_proxy(&self, session: &ServerConnection) -> bool {
        let Some([leaf, intermediates @ ..]) = session.peer_certificates() else {
            return false;
        };
        let Ok(chain) = Chain::parse(leaf, intermediates) else {
            return false;
        };

        chain
            .verify(&self.proxy_ca, Usage::Client, Timestamp::now())
            .is_ok()
    }
}

#[derive(Clone)]
struct Replica {
    tls: Rc<Tls>,
    api: Rc<Api>,
}

impl Replica {
    async fn serve(self, listener: std::net::TcpListener) -> io::Result<Infallible> {
        let listener = TcpListener::from_std(listener)?;
        let mut connections = JoinSet::new();

        loop {
            let (stream, _) = socket::accept(&listener).await;
            connections.spawn_local(self.clone().serve_connection(stream));

            // The set holds on to a connection that has ended until it is joined.
            while connections.try_join_next().is_some() {}
        }
    }

    async fn serve_connection(self, stream: TcpStream) {
        let _ = socket::tune(&stream);

        let handshake = self.tls.acceptor.accept(stream);
        let Ok(Ok(stream)) = timeout(HANDSHAKE_TIMEOUT, handshake).await else {
            return;
        };

        let (_, session) = stream.get_ref();
        let is_from_proxy = self.tls.is_from_proxy(session);
        let is_http2 = session.alpn_protocol() == Some(handshake::H2);

        let service = service_fn(move |request| {
            let api = self.api.clone();
            async move { Ok::<_, Infallible>(api.respond(request, is_from_proxy).await) }
        });

        let stream = TokioIo::new(stream);
        if is_http2 {
            let server = http2::Builder::new(TokioLocalExecutor::new());
            let _ = server.serve_connection(stream, service).await;
        } else {
            let server = http1::Builder::new();
            let _ = server.serve_connection(stream, service).await;
        }
    }
}
