//! What callers and portico agree on in TLS.

use std::sync::Arc;

use rustls::{
    ClientConfig, HandshakeKind,
    crypto::aws_lc_rs::kx_group::{SECP256R1, SECP384R1, X25519, X25519MLKEM768},
    version::{TLS12, TLS13},
};
use tokio::{io::AsyncWriteExt, net::TcpStream};
use tokio_rustls::TlsConnector;

use crate::support::{client::read_until, pki::provider, site::Site};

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
        let mut provider = Arc::unwrap_or_clone(provider());
        provider.kx_groups = groups.into();
        let config = ClientConfig::builder_with_provider(provider.into())
            .with_protocol_versions(&[version])
            .unwrap()
            .with_root_certificates(site.pki.roots("ca"))
            .with_no_client_auth();
        let connector = TlsConnector::from(Arc::new(config));
        for kind in [HandshakeKind::Full, HandshakeKind::Resumed] {
            let socket = TcpStream::connect(("127.0.0.1", site.port)).await.unwrap();
            let mut stream = connector
                .connect("localhost".try_into().unwrap(), socket)
                .await
                .unwrap();
            stream
                .write_all(b"GET /healthz HTTP/1.1\r\nhost: a\r\n\r\n")
                .await
                .unwrap();
            read_until(&mut stream, "\r\n\r\nok").await;
            let tls = stream.get_ref().1;
            assert_eq!(tls.handshake_kind(), Some(kind), "{version:?} {groups:?}");
            if kind == HandshakeKind::Full {
                assert_eq!(
                    tls.negotiated_key_exchange_group().unwrap().name(),
                    groups[0].name()
                );
            }
        }
    }
}
