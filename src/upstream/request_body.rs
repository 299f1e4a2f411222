//! A request body that can be sent again while it is small. Nothing waits for its end.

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
const MAX_RECORDED: usize = 256 << 10;

#[derive(Debug, thiserror::Error)]
#[error("the request body broke off")]
pub(crate) struct Broken;

#[derive(Default)]
pub(crate) struct RequestBody {
    /// `None` if the body is empty, so that most requests allocate nothing here.
    recording: Option<Rc<RefCell<Recording>>>,
}

impl RequestBody {
    pub(crate) fn http1(body: Incoming) -> Self {
        Self::streamed(Source::Http1(body))
    }

    pub(crate) fn http2(stream: h2::RecvStream) -> Self {
        Self::streamed(Source::Http2(stream))
    }

    pub(crate) fn full(body: Vec<u8>) -> Self {
        if body.is_empty() {
            return Self::default();
        }

        let length = body.len() as u64;
        Self::new(None, body, Some(length))
    }

    fn streamed(source: Source) -> Self {
        if source.is_end_stream() {
            return Self::default();
        }

        let length = source.length();
        Self::new(Some(source), Vec::new(), length)
    }

    fn new(source: Option<Source>, recorded: Vec<u8>, length: Option<u64>) -> Self {
        let recording = Recording {
            source,
            recorded: Some(recorded),
            length,
            is_broken: false,
            attempt: 0,
        };

        Self {
            recording: Some(Rc::new(RefCell::new(recording))),
        }
    }

    pub(super) fn can_replay(&self) -> bool {
        match &self.recording {
            Some(recording) => recording.borrow().recorded.is_some(),
            None => true,
        }
    }

    /// Whether the caller, not the server, failed.
    pub(super) fn is_broken(&self) -> bool {
        match &self.recording {
            Some(recording) => recording.borrow().is_broken,
            None => false,
        }
    }

    /// Reads from the start. Earlier readers fail from now on.
    pub(super) fn reader(&self) -> Reader {
        let mut attempt = 0;
        if let Some(recording) = &self.recording {
            let mut recording = recording.borrow_mut();
            recording.attempt += 1;
            attempt = recording.attempt;
        }

        Reader {
            recording: self.recording.clone(),
            attempt,
            has_replayed: false,
        }
    }
}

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

    /// h2 does not tell, but it holds the caller to a `Content-Length`, which is passed on.
    fn length(&self) -> Option<u64> {
        match self {
            Self::Http1(body) => body.size_hint().exact(),
            Self::Http2(_) => None,
        }
    }

    /// Trailers are dropped: they would pass no check that headers pass.
    fn poll_data(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<Bytes, Broken>>> {
        match self {
            Self::Http1(body) => {
                let frame = Pin::new(body).poll_frame(cx).map_err(|_| Broken);
                frame.map_ok(|frame| frame.into_data().unwrap_or_default())
            }
            Self::Http2(stream) => {
                let polled = stream.poll_data(cx).map_err(|_| Broken);
                if let Poll::Ready(Some(Ok(data))) = &polled {
                    let _ = stream.flow_control().release_capacity(data.len());
                }
                polled
            }
        }
    }
}

struct Recording {
    /// `None` once it has ended.
    source: Option<Source>,
    /// Everything read so far, or `None` once that is too much.
    recorded: Option<Vec<u8>>,
    length: Option<u64>,
    is_broken: bool,
    /// The number of the newest reader, which alone may read.
    attempt: u32,
}

impl Recording {
    /// Reads the next chunk that is not empty, and records it.
    fn poll_source(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<Bytes, Broken>>> {
        while let Some(source) = &mut self.source {
            match ready!(source.poll_data(cx)) {
                Some(Ok(data)) => {
                    if source.is_end_stream() {
                        self.source = None;
                    }
                    if !data.is_empty() {
                        self.record(&data);
                        return Poll::Ready(Some(Ok(data)));
                    }
                }
                Some(Err(Broken)) => {
                    self.is_broken = true;
                    self.recorded = None;
                    return Poll::Ready(Some(Err(Broken)));
                }
                None => self.source = None,
            }
        }

        Poll::Ready(None)
    }

    fn record(&mut self, data: &[u8]) {
        let Some(recorded) = &mut self.recorded else {
            return;
        };

        if recorded.len() + data.len() <= MAX_RECORDED {
            recorded.extend_from_slice(data);
        } else {
            self.recorded = None;
        }
    }
}

/// The body of one attempt: what was recorded, and then the rest.
pub(super) struct Reader {
    recording: Option<Rc<RefCell<Recording>>>,
    attempt: u32,
    has_replayed: bool,
}

impl Reader {
    fn poll_data(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<Bytes, Broken>>> {
        let Some(recording) = &self.recording else {
            return Poll::Ready(None);
        };

        let mut recording = recording.borrow_mut();
        if recording.attempt != self.attempt || recording.is_broken {
            return Poll::Ready(Some(Err(Broken)));
        }

        if !self.has_replayed {
            self.has_replayed = true;

            let Some(recorded) = &recording.recorded else {
                return Poll::Ready(Some(Err(Broken)));
            };
            if !recorded.is_empty() {
                return Poll::Ready(Some(Ok(Bytes::copy_from_slice(recorded))));
            }
        }

        recording.poll_source(cx)
    }
}

impl Body for Reader {
    type Data = Bytes;
    type Error = Broken;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Broken>>> {
        self.get_mut().poll_data(cx).map_ok(Frame::data)
    }

    fn is_end_stream(&self) -> bool {
        let Some(recording) = &self.recording else {
            return true;
        };

        let recording = recording.borrow();
        self.has_replayed && recording.source.is_none() && recording.attempt == self.attempt
    }

    /// hyper asks only before the first read.
    fn size_hint(&self) -> SizeHint {
        let Some(recording) = &self.recording else {
            return SizeHint::with_exact(0);
        };

        match recording.borrow().length {
            Some(length) => SizeHint::with_exact(length),
            None => SizeHint::default(),
        }
    }
}
