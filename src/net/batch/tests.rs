use std::{future::poll_fn, pin::pin, sync::Arc};

use futures_util::FutureExt;
use proptest::prelude::*;
use rustls::{ClientConfig, RootCertStore, ServerConfig, crypto::aws_lc_rs};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use super::*;

/// Both ends of a TLS connection over a pipe that holds `width` bytes.
async fn connect(
    width: usize,
) -> (
    client::TlsStream<DuplexStream>,
    server::TlsStream<DuplexStream>,
) {
    let provider = Arc::new(aws_lc_rs::default_provider());
    let rcgen::CertifiedKey { cert, signing_key } =
        rcgen::generate_simple_self_signed(["a".into()]).unwrap();
    let mut roots = RootCertStore::empty();
    roots.add(cert.der().clone()).unwrap();
    let client = ClientConfig::builder_with_provider(provider.clone())
        .with_safe_default_protocol_versions()
        .unwrap();
    let client = TlsConnector::from(Arc::new(
        client.with_root_certificates(roots).with_no_client_auth(),
    ));
    let server = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap();
    let key = signing_key.serialize_der().try_into().unwrap();
    let mut server = server
        .with_no_client_auth()
        .with_single_cert(vec![cert.der().clone()], key)
        .unwrap();
    server.send_tls13_tickets = 0;
    let (near, far) = tokio::io::duplex(width);
    let accept = TlsAcceptor::from(Arc::new(server)).accept(far);
    tokio::try_join!(client.connect("a".try_into().unwrap(), near), accept).unwrap()
}

#[tokio::test]
async fn small_writes_share_one_record() {
    let (near, far) = connect(1 << 20).await;
    let (batched, mut wire) = (Batched::new(near), far.into_inner().0);
    let mut stream = batched.clone();
    let writer = pin!(async {
        for _ in 0..10 {
            stream.write_all(&[7; 100]).await.unwrap();
            stream.flush().await.unwrap();
        }
    });
    assert!(
        batched
            .drive(writer, &mut Context::from_waker(std::task::Waker::noop()))
            .is_ready()
    );
    // TLS 1.3 adds 22 bytes to each record.
    assert_eq!(wire.read(&mut [0; 2000]).await.unwrap(), 1022);
}

#[tokio::test]
async fn a_peer_that_does_not_read_stops_the_writer() {
    for size in [1, RECORD + 9, 16 << 20] {
        let (near, _far) = connect(1000).await;
        let (mut batched, data, mut taken) = (Batched::new(near), vec![0; size], 0);
        while let Some(written) = batched.write(&data).now_or_never() {
            taken += written.unwrap();
            assert!(taken <= HIGH_WATER + SEND_BUFFER, "{size}");
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 40, ..crate::seeded() })]

    #[test]
    fn everything_arrives_in_order(
        width in prop_oneof![Just(1000), Just(1 << 20)],
        writes in prop::collection::vec((0..300usize, prop_oneof![0..300usize, RECORD - 300..RECORD + 2, 0..3 * SEND_BUFFER]), 0..12),
    ) {
        let mut data = vec![0; writes.iter().map(|(head, body)| head + body).sum()];
        fastrand::Rng::with_seed(1).fill(&mut data);
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        let received = runtime.block_on(async {
            let (near, mut far) = connect(width).await;
            let batched = Batched::new(near);
            let (mut stream, mut rest, mut received) = (batched.clone(), &data[..], Vec::new());
            let mut writer = pin!(async {
                for (head, body) in writes {
                    let (head, body) = (rest.split_off(..head).unwrap(), rest.split_off(..body).unwrap());
                    stream.write_all_buf(&mut Buf::chain(head, body)).await.unwrap();
                }
                stream.shutdown().await.unwrap();
            });
            tokio::try_join!(poll_fn(|cx| batched.drive(writer.as_mut(), cx)), far.read_to_end(&mut received)).unwrap();
            received
        });
        prop_assert!(received == data);
    }
}
