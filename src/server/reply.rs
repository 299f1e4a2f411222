//! A response body, and what must live until it ends.

use std::{
    pin::Pin,
    sync::{Arc, atomic::Ordering::Relaxed},
    task::{Context, Poll},
};

use bytes::Bytes;
use futures_util::{FutureExt, StreamExt, future::LocalBoxFuture, stream::LocalBoxStream};
use http_body::{Body, Frame, SizeHint};

use super::{Server, audit::Event, connection::Active};
use crate::{
    proxy::backend::Permit,
    upstream::{self, Cut},
};

pub(super) enum Payload {
    Full(Bytes),
    Upstream(upstream::Body),
    Events(LocalBoxStream<'static, Bytes>),
}

/// Released when the response or tunnel ends.
pub(super) struct Holdings {
    pub active: Active,
    pub permit: Option<Permit>,
    pub audit: Option<Box<Event>>,
}

/// Ends a long-running response at a random moment of the shutdown's grace period, so that its callers
/// do not all come back at once.
pub(super) struct Ending {
    moment: LocalBoxFuture<'static, ()>,
    /// A watch may simply end. Anything else must not look complete.
    is_watch: bool,
}

impl Ending {
    pub(crate) fn new(server: &Arc<Server>, is_watch: bool, passed: bool) -> Self {
        struct Counted(Arc<Server>, usize);
        impl Drop for Counted {
            fn drop(&mut self) {
                self.0.state.passed_watches.fetch_sub(self.1, Relaxed);
            }
        }
        server
            .state
            .passed_watches
            .fetch_add(passed.into(), Relaxed);
        let counted = Counted(server.clone(), passed.into());
        let moment = async move {
            let Counted(server, _) = &counted;
            server.state.draining.cancelled().await;
            tokio::time::sleep(
                server
                    .shutdown
                    .shutdown_watch_termination_grace_period
                    .mul_f64(fastrand::f64()),
            )
            .await;
        };
        Self {
            moment: moment.boxed_local(),
            is_watch,
        }
    }

    pub(crate) async fn wait(self) {
        self.moment.await;
    }
}

pub(super) struct Reply {
    pub payload: Payload,
    pub ending: Option<Ending>,
    pub _holdings: Option<Holdings>,
}

impl Body for Reply {
    type Data = Bytes;
    type Error = Cut;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Cut>>> {
        let this = self.get_mut();
        let frame = match &mut this.payload {
            Payload::Full(body) => {
                Poll::Ready((!body.is_empty()).then(|| Ok(Frame::data(std::mem::take(body)))))
            }
            Payload::Upstream(body) => Pin::new(body).poll_frame(cx),
            Payload::Events(events) => events
                .poll_next_unpin(cx)
                .map(|event| event.map(|event| Ok(Frame::data(event)))),
        };
        // Only in a pause, which is almost always between two events.
        if frame.is_pending()
            && let Some(ending) = this
                .ending
                .take_if(|ending| ending.moment.poll_unpin(cx).is_ready())
        {
            this.payload = Payload::Full(Bytes::new());
            return Poll::Ready((!ending.is_watch).then_some(Err(Cut)));
        }
        frame
    }

    fn is_end_stream(&self) -> bool {
        match &self.payload {
            Payload::Full(body) => body.is_empty(),
            Payload::Upstream(body) => body.is_end_stream(),
            Payload::Events(_) => false,
        }
    }

    fn size_hint(&self) -> SizeHint {
        match &self.payload {
            Payload::Full(body) => SizeHint::with_exact(body.len() as u64),
            _ => SizeHint::default(),
        }
    }
}
