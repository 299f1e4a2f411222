//! What callers and portico agree on in TLS.

use std::sync::Arc;

use rustls::{
    ClientConfig, ClientConnection, HandshakeKind, SupportedProtocolVersion,
    crypto::{
        SupportedKxGroup,
        aws_lc_rs::kx_group::{SECP256R1, SECP384R1, X25519, X25519MLKEM768},
    },
    version::{TLS12, TLS13},
};
use tokio::{io::AsyncWriteExt, net::TcpStream};
use tokio_rustls::TlsConnector;

use crate::support::{client::read_until, pki::provider, site::Site};

fn connector(
    site: &Site,
    version: &'static SupportedProtocolVersion,
    groups: &[&'static dyn SupportedKxGroup],
) -> TlsConnector {
    let mut provider = Arc::unwrap_or_clone(provider());
    provider.kx_groups = groups.into();

    let config = ClientConfig::builder_with_provider(provider.into())
        .with_protocol_versions(&[version])
        .unwrap()
        .with_root_certificates(site.pki.roots("ca"))
        .with_no_client_auth();

    TlsConnector::from(Arc::new(config))
}

/// Also reads a response, because the session ticket comes after the handshake.
async fn handshake(site: &Site, connector: &TlsConnector) -> ClientConnection {
    let socket = TcpStream::connect(("127.0.0.1", site.port)).await.unwrap();
    let server_name = "localhost".try_into().unwrap();
    let mut stream = connector.connect(server_name, socket).await.unwrap();

    let request = b"GET /healthz HTTP/1.1\r\nhost: a\r\n\r\n";
    stream.write_all(request).await.unwrap();
    read_until(&mut stream, "\r\n\r\nok").await;

    let (_, connection) = stream.into_inner();
    connection
}

#[tokio::test]
async fn the_callers_first_key_share_is_taken_and_sessions_resume() {
    let site = Site::alone(&[]).await;

    for (version, groups) in [
        (&TLS13, &[X25519MLKEM768, SECP384R1, X25519][..]),
        (&TLS13, &[X25519, SECP256R1, SECP384R1]),
        (&TLS13, &[SECP256R1, SECP384R1]),
        (&TLS13, &[SECP384R1, X25519]),
        (&TLS13, &[SECP384R1]),
        (&TLS12, &[X25519, SECP384R1]),
        (&TLS12, &[SECP384R1]),
    ] {
        let case = format!("{version:?} {groups:?}");
        let connector = connector(&site, version, groups);

        let first = handshake(&site, &connector).await;
        let agreed = first.negotiated_key_exchange_group().unwrap();
        assert_eq!(first.handshake_kind(), Some(HandshakeKind::Full), "{case}");
        assert_eq!(agreed.name(), groups[0].name(), "{case}");

        let second = handshake(&site, &connector).await.handshake_kind();
        assert_eq!(second, Some(HandshakeKind::Resumed), "{case}");
    }
}
