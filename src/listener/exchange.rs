//! One request into the pipeline, and its response back out, whichever protocol carries them.

use std::{
    pin::Pin,
    rc::Rc,
    task::{Context, Poll},
};

use bytes::Bytes;
use futures_util::{FutureExt, future::LocalBoxFuture};
use http::{StatusCode, request::Parts};
use http_body::{Frame, SizeHint};

use super::{
    connection::{Connection, OpenRequest},
    context::Settings,
    drain,
};
use crate::{
    pipeline,
    request::Request,
    upstream::{Cut, RequestBody},
};

pub(super) type Response = http::Response<Body>;

/// Dropping the future cancels the request.
pub(super) fn start(
    connection: &Rc<Connection>,
    head: Parts,
    body: RequestBody,
) -> impl Future<Output = Response> + Unpin + use<> {
    let open = OpenRequest::new(connection);
    let request = Rc::new(Request::new(head, body, connection.caller.clone()));

    let response = connection.context.pipeline.handle(request.clone());

    response.map(move |Ok(response)| {
        let stays_open = request.stays_open(response.status());
        let settings = &open.connection.context.settings;

        let is_tunnel = response.status() == StatusCode::SWITCHING_PROTOCOLS;
        let is_watch = request.attributes().is_watch() && !is_tunnel;
        let drain = stays_open.then(|| Drain::new(settings, is_watch));

        response.map(|content| Body {
            content,
            drain,
            _open: open.answered(stays_open),
        })
    })
}

/// A response body. The request counts as open until it is dropped.
pub(super) struct Body {
    content: pipeline::body::Body,
    drain: Option<Drain>,
    _open: OpenRequest,
}

/// How shutdown ends a long-running response.
struct Drain {
    moment: LocalBoxFuture<'static, ()>,
    /// A watch may simply end. Anything else must not look complete.
    is_watch: bool,
}

impl Drain {
    fn new(settings: &Settings, is_watch: bool) -> Self {
        let moment = drain::random_moment(settings.draining.clone(), settings.watch_grace_period);

        Self {
            moment: moment.boxed_local(),
            is_watch,
        }
    }
}

impl Body {
    /// Ready once, when shutdown ends this response.
    pub(super) fn poll_drained(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Cut>> {
        let is_due = |drain: &mut Drain| drain.moment.poll_unpin(cx).is_ready();
        let Some(drain) = self.drain.take_if(is_due) else {
            return Poll::Pending;
        };

        self.content.clear();
        Poll::Ready(if drain.is_watch { Ok(()) } else { Err(Cut) })
    }
}

impl http_body::Body for Body {
    type Data = Bytes;
    type Error = Cut;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Cut>>> {
        let frame = Pin::new(&mut self.content).poll_frame(cx);
        if frame.is_ready() {
            return frame;
        }

        // Only in a pause, which is almost always between two events.
        self.poll_drained(cx).map(|ended| ended.err().map(Err))
    }

    fn is_end_stream(&self) -> bool {
        self.content.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.content.size_hint()
    }
}
