//! Sends a body down an HTTP/2 stream as fast as the peer takes it.

use std::{future::poll_fn, pin::Pin, task::Poll};

use bytes::Bytes;
use h2::{Reason, SendStream};
use http_body::{Body, Frame};

/// The body broke off, or the peer no longer wants it.
struct Stopped;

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
        let next = poll_fn(|cx| match Pin::new(&mut *body).poll_frame(cx) {
            Poll::Ready(frame) => Poll::Ready(frame.transpose().map_err(|_| Stopped)),
            Poll::Pending => stream.poll_reset(cx).map(|_| Err(Stopped)),
        });
        let data = match next.await?.map(Frame::into_data) {
            Some(Ok(data)) if !body.is_end_stream() => data,
            // Nothing follows, so there is nothing to hold back.
            Some(Ok(last)) => return stream.send_data(last, true).map_err(|_| Stopped),
            Some(Err(other)) => match other.into_trailers() {
                Ok(trailers) => return stream.send_trailers(trailers).map_err(|_| Stopped),
                Err(_) => continue,
            },
            None => return stream.send_data(Bytes::new(), true).map_err(|_| Stopped),
        };
        if data.is_empty() {
            continue;
        }
        // Only with data in hand: held through a pause, even one byte of window could starve another stream.
        stream.reserve_capacity(1);
        while stream.capacity() == 0 {
            poll_fn(|cx| stream.poll_capacity(cx))
                .await
                .and_then(Result::ok)
                .ok_or(Stopped)?;
        }
        stream.send_data(data, false).map_err(|_| Stopped)?;
    }
}
