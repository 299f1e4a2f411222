//! A request body that can be sent again while it is small. It still streams: nothing waits for its end.

use std::{
    cell::RefCell,
    pin::Pin,
    rc::Rc,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use hyper::body::Incoming;

/// Holds nearly every Kubernetes object, and equals one stream's flow-control window.
const KEEP: usize = 256 << 10;

#[derive(Debug, thiserror::Error)]
#[error("the request body broke off")]
pub(crate) struct Broken;

/// A caller's body, as it arrives.
enum Source {
    Http1(Incoming),
    Http2(h2::RecvStream),
}

impl Source {
    fn is_end_stream(&self) -> bool {
        match self {
            Self::Http1(body) => body.is_end_stream(),
            Self::Http2(stream) => stream.is_end_stream(),
        }
    }

    /// h2 does not tell, but it holds the caller to a `Content-Length`, and that header is passed on.
    fn length(&self) -> Option<u64> {
        match self {
            Self::Http1(body) => body.size_hint().exact(),
            Self::Http2(_) => None,
        }
    }

    /// Trailers are dropped: they would pass no check that headers pass.
    fn poll_data(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<Bytes, Broken>>> {
        match self {
            Self::Http1(body) => Pin::new(body)
                .poll_frame(cx)
                .map_ok(|frame| frame.into_data().unwrap_or_default())
                .map_err(|_| Broken),
            Self::Http2(stream) => stream.poll_data(cx).map_err(|_| Broken).map_ok(|data| {
                let _ = stream.flow_control().release_capacity(data.len());
                data
            }),
        }
    }
}

#[derive(Default)]
pub(crate) struct RequestBody(Option<Rc<RefCell<Recording>>>);

struct Recording {
    source: Option<Source>,
    /// Everything read so far, or `None` once that is too much.
    kept: Option<Vec<u8>>,
    length: Option<u64>,
    broken: bool,
    /// Only the newest reader may read.
    attempt: u32,
}

impl RequestBody {
    pub(crate) fn http1(body: Incoming) -> Self {
        Self::stream(Source::Http1(body))
    }

    pub(crate) fn http2(stream: h2::RecvStream) -> Self {
        Self::stream(Source::Http2(stream))
    }

    fn stream(body: Source) -> Self {
        if body.is_end_stream() {
            return Self(None);
        }
        let length = body.length();
        Self::of(Recording {
            source: Some(body),
            kept: Some(Vec::new()),
            length,
            broken: false,
            attempt: 0,
        })
    }

    pub(crate) fn full(body: Vec<u8>) -> Self {
        if body.is_empty() {
            return Self(None);
        }
        Self::of(Recording {
            source: None,
            length: Some(body.len() as u64),
            kept: Some(body),
            broken: false,
            attempt: 0,
        })
    }

    fn of(recording: Recording) -> Self {
        Self(Some(Rc::new(RefCell::new(recording))))
    }

    pub(super) fn can_replay(&self) -> bool {
        self.0
            .as_ref()
            .is_none_or(|recording| recording.borrow().kept.is_some())
    }

    /// Whether the caller, not the server, failed.
    pub(super) fn is_broken(&self) -> bool {
        self.0
            .as_ref()
            .is_some_and(|recording| recording.borrow().broken)
    }

    /// Reads from the start.
    pub(super) fn reader(&self) -> Reader {
        let attempt = self.0.as_ref().map_or(0, |recording| {
            let mut recording = recording.borrow_mut();
            recording.attempt += 1;
            recording.attempt
        });
        Reader {
            recording: self.0.clone(),
            attempt,
            caught_up: false,
        }
    }
}

pub(super) struct Reader {
    recording: Option<Rc<RefCell<Recording>>>,
    attempt: u32,
    caught_up: bool,
}

impl Body for Reader {
    type Data = Bytes;
    type Error = Broken;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Broken>>> {
        let this = self.get_mut();
        let Some(recording) = &this.recording else {
            return Poll::Ready(None);
        };
        let recording = &mut *recording.borrow_mut();
        if recording.attempt != this.attempt || recording.broken {
            return Poll::Ready(Some(Err(Broken)));
        }
        if !std::mem::replace(&mut this.caught_up, true) {
            match &recording.kept {
                None => return Poll::Ready(Some(Err(Broken))),
                Some(kept) if !kept.is_empty() => {
                    return Poll::Ready(Some(Ok(Frame::data(Bytes::copy_from_slice(kept)))));
                }
                Some(_) => {}
            }
        }
        while let Some(source) = &mut recording.source {
            let data = match ready!(source.poll_data(cx)) {
                Some(Ok(data)) => data,
                None => {
                    recording.source = None;
                    break;
                }
                Some(Err(Broken)) => {
                    (recording.broken, recording.kept) = (true, None);
                    return Poll::Ready(Some(Err(Broken)));
                }
            };
            if source.is_end_stream() {
                recording.source = None;
            }
            match &mut recording.kept {
                Some(kept) if kept.len() + data.len() <= KEEP => kept.extend_from_slice(&data),
                _ => recording.kept = None,
            }
            if !data.is_empty() {
                return Poll::Ready(Some(Ok(Frame::data(data))));
            }
        }
        Poll::Ready(None)
    }

    fn is_end_stream(&self) -> bool {
        self.recording.as_ref().is_none_or(|recording| {
            let recording = recording.borrow();
            self.caught_up && recording.source.is_none() && recording.attempt == self.attempt
        })
    }

    /// hyper asks only before the first read.
    fn size_hint(&self) -> SizeHint {
        let length = self
            .recording
            .as_ref()
            .map_or(Some(0), |recording| recording.borrow().length);
        length.map(SizeHint::with_exact).unwrap_or_default()
    }
}
