//! Sends a body down an HTTP/2 stream as fast as the peer takes it.

use std::{
    future::poll_fn,
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use h2::{Reason, SendStream};
use http_body::{Body, Frame};

/// The body broke off, or the peer no longer wants it.
struct Stopped;

impl From<h2::Error> for Stopped {
    fn from(_: h2::Error) -> Self {
        Self
    }
}

/// Anything but the body's true end resets the stream with `reason`.
pub(crate) async fn run<B>(body: &mut B, stream: &mut SendStream<Bytes>, reason: Reason)
where
    B: Body<Data = Bytes> + Unpin,
{
    if send(body, stream).await.is_err() {
        stream.send_reset(reason);
    }
}

async fn send<B>(body: &mut B, stream: &mut SendStream<Bytes>) -> Result<(), Stopped>
where
    B: Body<Data = Bytes> + Unpin,
{
    loop {
        let Some(frame) = poll_fn(|cx| poll_frame(body, stream, cx)).await? else {
            return Ok(stream.send_data(Bytes::new(), true)?);
        };
        let data = match frame.into_data() {
            Ok(data) => data,
            Err(other) => match other.into_trailers() {
                Ok(trailers) => return Ok(stream.send_trailers(trailers)?),
                Err(_) => continue,
            },
        };

        if body.is_end_stream() {
            // Nothing follows, so there is nothing to hold back.
            return Ok(stream.send_data(data, true)?);
        }
        if data.is_empty() {
            continue;
        }

        // Only with data in hand: held through a pause, even one byte of window could starve
        // another stream.
        stream.reserve_capacity(1);
        poll_fn(|cx| poll_window(stream, cx)).await?;
        stream.send_data(data, false)?;
    }
}

/// The body's next frame, unless the peer resets the stream first.
fn poll_frame<B>(
    body: &mut B,
    stream: &mut SendStream<Bytes>,
    cx: &mut Context<'_>,
) -> Poll<Result<Option<Frame<Bytes>>, Stopped>>
where
    B: Body<Data = Bytes> + Unpin,
{
    match Pin::new(body).poll_frame(cx) {
        Poll::Ready(frame) => Poll::Ready(frame.transpose().map_err(|_| Stopped)),
        Poll::Pending => stream.poll_reset(cx).map(|_| Err(Stopped)),
    }
}

/// Ready once the stream may send at least a byte.
fn poll_window(stream: &mut SendStream<Bytes>, cx: &mut Context<'_>) -> Poll<Result<(), Stopped>> {
    while stream.capacity() == 0 {
        let Some(Ok(_)) = ready!(stream.poll_capacity(cx)) else {
            return Poll::Ready(Err(Stopped));
        };
    }

    Poll::Ready(Ok(()))
}
