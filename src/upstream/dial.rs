//! From a peer to a verified TLS stream.

use std::{
    io,
    net::{IpAddr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use rustls::client::ResolvesClientCert;
use tokio::{net::TcpStream, time::timeout};
use tokio_rustls::TlsConnector;

use super::{dns::Dns, transport::Transport, tunnel};
use crate::{
    api::{origin::TrustLevel, text},
    balance::peer::Peer,
    net::{
        address::{self, Address, Host},
        read_ahead::ReadAhead,
        socket,
    },
    tls::{chain, handshake},
};

/// Room for one lost SYN. After that a fresh attempt beats the kernel's growing pauses.
const CONNECT_TIMEOUT: Duration = Duration::from_millis(1900);
pub(super) const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) type Stream = tokio_rustls::client::TlsStream<Transport>;

/// No request was sent. The messages hold no address, because callers see them.
#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("the name does not resolve: {0}")]
    Dns(String),
    #[error("the cluster may not send portico to a loopback or link-local address")]
    NodeLocal,
    #[error("cannot connect: {0}")]
    Connect(String),
    #[error("no answer to the handshake")]
    Silent,
    #[error("{}", without_names(.0))]
    Certificate(chain::Error),
    #[error("the server refused portico's client certificate ({0})")]
    Rejected(String),
    #[error("the handshake failed: {0}")]
    Handshake(String),
    #[error(transparent)]
    Proxy(#[from] tunnel::Error),
}

fn without_names(error: &chain::Error) -> String {
    match error {
        chain::Error::Name { .. } => "the server's certificate is for another name".into(),
        other => other.to_string(),
    }
}

impl Error {
    /// Classifies a failure during a handshake, or right after one: under TLS 1.3 a server's verdict on
    /// our certificate comes with the first read.
    pub(super) fn of_handshake(error: &io::Error) -> Self {
        let tls = error
            .get_ref()
            .and_then(|inner| inner.downcast_ref::<rustls::Error>());
        if let Some(refused) = tls.and_then(handshake::certificate_error) {
            return Self::Certificate(refused.clone());
        }
        // h2 keeps only the text of an I/O error.
        let message = text::chain(error);
        match message.strip_prefix("received fatal alert: ") {
            Some(alert)
                if alert.contains("Certificate")
                    || matches!(alert, "UnknownCA" | "AccessDenied" | "DecryptError") =>
            {
                Self::Rejected(alert.into())
            }
            _ => Self::Handshake(message),
        }
    }

    /// Whether the same address might do better at once, as a cluster IP with several Pods can.
    pub(super) fn may_pass(&self) -> bool {
        matches!(self, Self::Connect(_) | Self::Silent | Self::Handshake(_))
    }

    /// With the names that a certificate presented, for logs and `explain`.
    pub(crate) fn detail(&self) -> String {
        match self {
            Self::Certificate(error) => error.to_string(),
            other => other.to_string(),
        }
    }
}

pub(super) async fn dial(
    peer: &Peer,
    certificate: Option<Arc<dyn ResolvesClientCert>>,
    offer_h2: bool,
    dns: &Dns,
) -> Result<(Stream, IpAddr), Error> {
    let proxy = peer.spec.proxy.as_ref();
    let first_hop = proxy.map_or(&peer.spec.address, |proxy| &proxy.address);
    let (tcp, ip) = connect(first_hop, peer.spec.trust_level, dns).await?;
    let transport = match proxy {
        Some(proxy) => Box::pin(tunnel::open(tcp, proxy, peer)).await?,
        None => Transport::Tcp(ReadAhead::new(tcp)),
    };
    let config =
        handshake::client_config(&peer.spec.trust, certificate, offer_h2).map_err(|error| {
            match error {
                rustls::Error::General(message) => Error::Handshake(message),
                other => Error::Handshake(other.to_string()),
            }
        })?;
    let handshake = TlsConnector::from(config).connect(peer.spec.trust.name.clone(), transport);
    let stream = timeout(HANDSHAKE_TIMEOUT, handshake)
        .await
        .map_err(|_| Error::Silent)?;
    Ok((stream.map_err(|error| Error::of_handshake(&error))?, ip))
}

async fn connect(
    address: &Address,
    trust_level: TrustLevel,
    dns: &Dns,
) -> Result<(TcpStream, IpAddr), Error> {
    let mut ips = match &address.host {
        Host::Ip(ip) => vec![*ip],
        Host::Name(name) => dns.lookup(name).await.map_err(Error::Dns)?.to_vec(),
    };
    // Keep the resolver's choice of family, and spread over the addresses within it.
    let v4_first = ips.first().is_some_and(IpAddr::is_ipv4);
    fastrand::shuffle(&mut ips);
    ips.sort_by_key(|ip| ip.is_ipv4() != v4_first);

    let mut failure = Error::NodeLocal;
    // This judges the address that is dialled, so no later DNS answer can slip past it.
    for ip in ips
        .into_iter()
        .filter(|ip| trust_level == TrustLevel::Operator || !address::is_node_local(*ip))
        .take(16)
    {
        let attempt = timeout(
            CONNECT_TIMEOUT,
            TcpStream::connect(SocketAddr::new(ip, address.port.get())),
        )
        .await;
        let attempt = attempt.unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into()));
        match attempt.and_then(|stream| socket::tune(&stream).map(|()| stream)) {
            Ok(stream) => return Ok((stream, ip)),
            Err(error) => failure = Error::Connect(error.to_string().to_lowercase()),
        }
    }
    Err(failure)
}
