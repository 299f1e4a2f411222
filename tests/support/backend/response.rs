//! The responses of a backend, and of the handlers that tests give it.

use std::io;

use bytes::Bytes;
use futures_util::stream::{self, BoxStream, Stream, StreamExt, TryStreamExt};
use http::{Response, StatusCode};
use http_body::Frame;
use http_body_util::StreamBody;
use tokio::sync::broadcast;

pub type Body = StreamBody<BoxStream<'static, io::Result<Frame<Bytes>>>>;

pub fn streamed(chunks: impl Stream<Item = io::Result<Bytes>> + Send + 'static) -> Response<Body> {
    let frames = chunks.map_ok(Frame::data).boxed();

    Response::builder()
        .header("content-type", "application/json")
        .body(StreamBody::new(frames))
        .unwrap()
}

pub fn reply(status: u16, body: &impl ToString) -> Response<Body> {
    let chunk = Bytes::from(body.to_string());

    let mut response = streamed(stream::iter([Ok(chunk)]));
    *response.status_mut() = StatusCode::from_u16(status).unwrap();
    response
}

pub fn with_headers(
    mut response: Response<Body>,
    headers: &[(&'static str, &str)],
) -> Response<Body> {
    for (name, value) in headers {
        response.headers_mut().append(*name, value.parse().unwrap());
    }

    response
}

/// A chunk for each event.
pub fn follow(events: broadcast::Receiver<Bytes>) -> impl Stream<Item = io::Result<Bytes>> {
    stream::unfold(events, |mut events| async {
        let event = events.recv().await.ok()?;
        Some((Ok(event), events))
    })
}
