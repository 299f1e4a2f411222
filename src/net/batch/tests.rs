//! Batched writes over TLS, on a pipe in memory.

use std::{future::poll_fn, pin::pin, sync::Arc, task::Waker};

use futures_util::FutureExt;
use proptest::prelude::*;
use rustls::{ClientConfig, RootCertStore, ServerConfig, crypto::aws_lc_rs};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use super::*;

/// How many bytes a pipe holds.
const NARROW: usize = 1000;
const WIDE: usize = 1 << 20;

/// What TLS 1.3 adds to each record.
const RECORD_OVERHEAD: usize = 22;

type Client = client::TlsStream<DuplexStream>;
type Server = server::TlsStream<DuplexStream>;

/// Both ends of a TLS connection over a pipe that holds `width` bytes.
async fn connect(width: usize) -> (Client, Server) {
    let provider = Arc::new(aws_lc_rs::default_provider());
    let identity = rcgen::generate_simple_self_signed(["a".into()]).unwrap();
    let certificate = identity.cert.der();
    let key = identity.signing_key.serialize_der().try_into().unwrap();

    let mut roots = RootCertStore::empty();
    roots.add(certificate.clone()).unwrap();
    let client = ClientConfig::builder_with_provider(provider.clone())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(roots)
        .with_no_client_auth();

    let mut server = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![certificate.clone()], key)
        .unwrap();
    server.send_tls13_tickets = 0;

    let (near, far) = tokio::io::duplex(width);
    let connect = TlsConnector::from(Arc::new(client)).connect("a".try_into().unwrap(), near);
    let accept = TlsAcceptor::from(Arc::new(server)).accept(far);
    tokio::try_join!(connect, accept).unwrap()
}

#[tokio::test]
async fn small_writes_share_one_record() {
    let (client, server) = connect(WIDE).await;
    let (mut wire, _) = server.into_inner();
    let batched = Batched::new(client);

    let mut stream = batched.clone();
    let writer = pin!(async {
        for _ in 0..10 {
            stream.write_all(&[7; 100]).await.unwrap();
            stream.flush().await.unwrap();
        }
    });
    let outcome = batched.drive(writer, &mut Context::from_waker(Waker::noop()));
    assert!(outcome.is_ready());

    let sent = wire.read(&mut [0; 2000]).await.unwrap();
    assert_eq!(sent, 10 * 100 + RECORD_OVERHEAD);
}

#[tokio::test]
async fn a_peer_that_does_not_read_stops_the_writer() {
    for size in [1, RECORD + 9, 16 << 20] {
        let (client, _server) = connect(NARROW).await;
        let mut batched = Batched::new(client);
        let data = vec![0; size];

        let mut taken = 0;
        while let Some(written) = batched.write(&data).now_or_never() {
            taken += written.unwrap();
            assert!(taken <= HIGH_WATER + SEND_BUFFER, "{size}");
        }
    }
}

/// The lengths of the two slices in which h2 writes a frame.
#[derive(Clone, Copy, Debug)]
struct FrameSize {
    head: usize,
    payload: usize,
}

fn frame_size() -> impl Strategy<Value = FrameSize> {
    let payload = prop_oneof![0..300usize, RECORD - 300..RECORD + 2, 0..3 * SEND_BUFFER];

    (0..300usize, payload).prop_map(|(head, payload)| FrameSize { head, payload })
}

/// Sends `data` in frames of these sizes, and returns what arrived.
async fn transfer(mut data: &[u8], frames: &[FrameSize], width: usize) -> Vec<u8> {
    let (client, mut server) = connect(width).await;
    let batched = Batched::new(client);

    let mut stream = batched.clone();
    let mut writer = pin!(async {
        for size in frames {
            let head = data.split_off(..size.head).unwrap();
            let payload = data.split_off(..size.payload).unwrap();
            let mut frame = Buf::chain(head, payload);
            stream.write_all_buf(&mut frame).await.unwrap();
        }
        stream.shutdown().await.unwrap();
    });

    let mut received = Vec::new();
    let send = poll_fn(|cx| batched.drive(writer.as_mut(), cx));
    tokio::try_join!(send, server.read_to_end(&mut received)).unwrap();

    received
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 40, ..crate::seeded() })]

    #[test]
    fn everything_arrives_in_order(
        width in prop_oneof![Just(NARROW), Just(WIDE)],
        frames in prop::collection::vec(frame_size(), 0..12),
    ) {
        let length = frames.iter().map(|size| size.head + size.payload).sum();
        let mut data = vec![0; length];
        fastrand::Rng::with_seed(1).fill(&mut data);

        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        let received = runtime.block_on(transfer(&data, &frames, width));

        prop_assert!(received == data);
    }
}
