//! A response body, with what must last as long as it does.

use std::{
    mem,
    pin::Pin,
    task::{Context, Poll},
};

use bytes::Bytes;
use futures_util::{StreamExt, stream::LocalBoxStream};
use http_body::{Frame, SizeHint};

use crate::{
    audit::trail::Answered,
    proxy::{Forwarded, permit::Permit},
    upstream::{self, Cut},
};

pub(crate) type Response = http::Response<Body>;

#[derive(Default)]
pub(crate) struct Body {
    content: Content,
    _permit: Option<Permit>,
    pub(super) audit: Option<Box<Answered>>,
}

enum Content {
    Whole(Bytes),
    Upstream(upstream::Body),
    /// A watch that portico serves itself.
    Events(LocalBoxStream<'static, Bytes>),
}

impl Default for Content {
    fn default() -> Self {
        Self::Whole(Bytes::new())
    }
}

impl Body {
    fn new(content: Content, permit: Option<Permit>) -> Self {
        Self {
            content,
            _permit: permit,
            audit: None,
        }
    }

    pub(super) fn whole(bytes: Bytes) -> Self {
        Self::new(Content::Whole(bytes), None)
    }

    pub(super) fn events(events: LocalBoxStream<'static, Bytes>) -> Self {
        Self::new(Content::Events(events), None)
    }

    /// Drops what is left of the content, which cancels it upstream.
    pub(crate) fn clear(&mut self) {
        self.content = Content::default();
    }
}

pub(super) fn from_upstream(forwarded: Forwarded) -> Response {
    let Forwarded { response, permit } = forwarded;

    response.map(|body| Body::new(Content::Upstream(body), permit))
}

impl http_body::Body for Body {
    type Data = Bytes;
    type Error = Cut;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Cut>>> {
        match &mut self.get_mut().content {
            Content::Upstream(body) => Pin::new(body).poll_frame(cx),
            Content::Whole(bytes) if bytes.is_empty() => Poll::Ready(None),
            Content::Whole(bytes) => Poll::Ready(Some(Ok(Frame::data(mem::take(bytes))))),
            Content::Events(events) => {
                let event = std::task::ready!(events.poll_next_unpin(cx));
                Poll::Ready(event.map(Frame::data).map(Ok))
            }
        }
    }

    fn is_end_stream(&self) -> bool {
        match &self.content {
            Content::Upstream(body) => body.is_end_stream(),
            Content::Whole(bytes) => bytes.is_empty(),
            Content::Events(_) => false,
        }
    }

    /// Exact only for portico's own bodies. A server's length passes in its `Content-Length`.
    fn size_hint(&self) -> SizeHint {
        match &self.content {
            Content::Whole(bytes) => SizeHint::with_exact(bytes.len() as u64),
            Content::Upstream(_) | Content::Events(_) => SizeHint::default(),
        }
    }
}
