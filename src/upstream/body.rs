//! A response body from either protocol. Dropping it cancels the request upstream.

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use http_body::Frame;
use hyper::body::Incoming;

use super::{http1::Lease, http2::Slot};

/// It has no cause on purpose: passed on, a backend's `NO_ERROR` would make a cut response look complete.
#[derive(Debug, thiserror::Error)]
#[error("the response was cut short")]
pub(crate) struct Cut;

pub(crate) enum Body {
    Http1(Incoming, Lease),
    Http2(h2::RecvStream, Slot),
}

impl Body {
    /// Whether its connection has stopped answering pings.
    pub(crate) fn is_stalled(&self) -> bool {
        matches!(self, Self::Http2(_, slot) if slot.connection.vitals.stalled.get())
    }
}

impl http_body::Body for Body {
    type Data = Bytes;
    type Error = Cut;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Cut>>> {
        Poll::Ready(match self.get_mut() {
            Self::Http1(body, lease) => {
                let frame = ready!(Pin::new(&mut *body).poll_frame(cx));
                if frame
                    .as_ref()
                    .is_none_or(|frame| frame.is_ok() && body.is_end_stream())
                {
                    lease.release();
                }
                frame.map(|frame| frame.map_err(|_| Cut))
            }
            Self::Http2(stream, _) => match ready!(stream.poll_data(cx)) {
                Some(Ok(data)) => {
                    // Credit returns only as the caller reads, which is the back-pressure.
                    let _ = stream.flow_control().release_capacity(data.len());
                    Some(Ok(Frame::data(data)))
                }
                Some(Err(_)) => Some(Err(Cut)),
                None => ready!(stream.poll_trailers(cx))
                    .map_err(|_| Cut)
                    .transpose()
                    .map(|it| it.map(Frame::trailers)),
            },
        })
    }

    fn is_end_stream(&self) -> bool {
        match self {
            Self::Http1(body, _) => body.is_end_stream(),
            Self::Http2(stream, _) => stream.is_end_stream(),
        }
    }
}
