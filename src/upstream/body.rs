//! A response body from either protocol. Dropping it cancels the request upstream.

use std::{
    pin::Pin,
    task::{Context, Poll},
};

use bytes::Bytes;
use http_body::Frame;

use super::{failure::Cut, http1, http2};

pub(crate) enum Body {
    Http1(http1::ResponseBody),
    Http2(http2::ResponseBody),
}

impl Body {
    /// Whether its connection has stopped answering pings.
    pub(crate) fn is_stalled(&self) -> bool {
        match self {
            Self::Http1(_) => false,
            Self::Http2(body) => body.is_stalled(),
        }
    }
}

impl http_body::Body for Body {
    type Data = Bytes;
    type Error = Cut;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Cut>>> {
        match self.get_mut() {
            Self::Http1(body) => body.poll_frame(cx),
            Self::Http2(body) => body.poll_frame(cx),
        }
    }

    fn is_end_stream(&self) -> bool {
        match self {
            Self::Http1(body) => body.is_end_stream(),
            Self::Http2(body) => body.is_end_stream(),
        }
    }
}
