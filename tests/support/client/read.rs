//! Reads from sockets and response bodies that fail instead of hanging.

use http_body_util::BodyExt;
use hyper::body::Incoming;
use tokio::{
    io::{AsyncRead, AsyncReadExt},
    time::timeout,
};

use crate::support::HANG_TIMEOUT;

pub async fn read_until(stream: &mut (impl AsyncRead + Unpin), end: &str) -> String {
    let mut seen = Vec::new();

    while !seen.ends_with(end.as_bytes()) {
        let byte = timeout(HANG_TIMEOUT, stream.read_u8()).await.unwrap();
        seen.push(byte.unwrap());
    }

    String::from_utf8(seen).unwrap()
}

/// Reads until the peer closes, however it does.
pub async fn read_rest(stream: &mut (impl AsyncRead + Unpin)) -> String {
    let mut rest = Vec::new();

    let closed = timeout(HANG_TIMEOUT, stream.read_to_end(&mut rest)).await;
    assert!(closed.is_ok(), "the connection stayed open");

    String::from_utf8_lossy(&rest).into()
}

/// Reads a body until `wanted` has come.
pub async fn receive(body: &mut Incoming, wanted: &str) {
    let mut seen = String::new();

    while !seen.contains(wanted) {
        let next = timeout(HANG_TIMEOUT, body.frame()).await.unwrap();
        let frame = next.expect("the body ended").unwrap();
        seen += &String::from_utf8_lossy(&frame.into_data().unwrap());
    }
}

/// Reads a body to its end, and says whether it was complete or broke off.
pub async fn ends_cleanly(body: Incoming) -> bool {
    let ended = timeout(HANG_TIMEOUT, body.collect()).await;
    ended.expect("the body stayed open").is_ok()
}
