//! A read buffer under TLS, because rustls asks the socket for only 4 KiB at a time.
//! Unlike tokio's `BufReader`, an idle connection holds no buffer.

use std::{
    cell::Cell,
    io::{self, IoSlice},
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    task::{Context, Poll, ready},
};

use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::TcpStream,
};

const CAPACITY: usize = 128 << 10;

thread_local! {
    static SPARE: Cell<Option<Box<[u8]>>> = const { Cell::new(None) };
}

/// Counts a socket's reads, which is how a watchdog hears that the peer is alive.
#[derive(Clone, Debug, Default)]
pub(crate) struct Reads(Arc<AtomicU64>);

impl Reads {
    pub(crate) fn count(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }
}

#[derive(Debug)]
pub(crate) struct ReadAhead {
    socket: TcpStream,
    buffer: Option<Box<[u8]>>,
    unread: std::ops::Range<usize>,
    reads: Reads,
}

impl ReadAhead {
    pub(crate) fn new(socket: TcpStream) -> Self {
        Self {
            socket,
            buffer: None,
            unread: 0..0,
            reads: Reads::default(),
        }
    }

    pub(crate) fn reads(&self) -> Reads {
        self.reads.clone()
    }
}

impl AsyncRead for ReadAhead {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        out: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        let buffer = if let Some(buffer) = this.buffer.take() {
            buffer
        } else {
            let mut buffer = SPARE.take().unwrap_or_else(|| vec![0; CAPACITY].into());
            let mut space = ReadBuf::new(&mut buffer);
            let outcome = Pin::new(&mut this.socket).poll_read(cx, &mut space);
            this.unread = 0..space.filled().len();
            if this.unread.is_empty() {
                SPARE.set(Some(buffer));
                ready!(outcome)?;
                return Poll::Ready(Ok(()));
            }
            this.reads
                .0
                .store(this.reads.count() + 1, Ordering::Relaxed);
            buffer
        };
        let end = this.unread.end.min(this.unread.start + out.remaining());
        out.put_slice(&buffer[this.unread.start..end]);
        this.unread.start = end;
        if this.unread.is_empty() {
            SPARE.set(Some(buffer));
        } else {
            this.buffer = Some(buffer);
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for ReadAhead {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        data: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write(cx, data)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        data: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write_vectored(cx, data)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(cx)
    }
}
