//! Gathers an HTTP/2 connection's writes above TLS and sends them once per poll.
//!
//! h2 flushes after each frame, which costs a TLS record and a system call apiece and passes straight
//! through a `BufWriter`. Here h2's flush does nothing; whoever polls the connection flushes instead.

use std::{
    cell::{Cell, RefCell},
    io::{self, IoSlice},
    pin::Pin,
    rc::Rc,
    task::{Context, Poll, ready},
};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

/// Eight full TLS records. With this much gathered, a write waits for the socket.
pub(crate) const HIGH_WATER: usize = 128 << 10;

thread_local! {
    static SPARE: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

/// A stream, and by cloning, the handle that flushes it.
pub(crate) struct Batched<T>(Rc<RefCell<State<T>>>);

struct State<T> {
    stream: T,
    gathered: Vec<u8>,
    sent: usize,
    unflushed: bool,
    writes: u64,
}

impl<T> Clone for Batched<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T: AsyncWrite + Unpin> Batched<T> {
    pub(crate) fn new(stream: T) -> Self {
        Self(Rc::new(RefCell::new(State { stream, gathered: Vec::new(), sent: 0, unflushed: false, writes: 0 })))
    }

    /// How many writes have been tried. If that has not moved, nothing was sent or waits to be.
    pub(crate) fn writes(&self) -> u64 {
        self.0.borrow().writes
    }

    /// Polls the connection that owns the stream, then sends what it wrote.
    pub(crate) fn drive<F: Future>(
        &self,
        connection: Pin<&mut F>,
        cx: &mut Context<'_>,
    ) -> Poll<io::Result<F::Output>> {
        let outcome = connection.poll(cx);
        match (outcome, self.0.borrow_mut().poll_send(cx)) {
            (Poll::Ready(output), _) => Poll::Ready(Ok(output)),
            (_, Poll::Ready(Err(error))) => Poll::Ready(Err(error)),
            // h2 was told to wait, but the socket has made room since and will not say so again.
            (_, Poll::Ready(Ok(Sent::Backlog))) => {
                cx.waker().wake_by_ref();
                Poll::Pending
            }
            _ => Poll::Pending,
        }
    }
}

enum Sent {
    Batch,
    Backlog,
}

impl<T: AsyncWrite + Unpin> State<T> {
    fn poll_drain(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while self.sent < self.gathered.len() {
            match ready!(Pin::new(&mut self.stream).poll_write(cx, &self.gathered[self.sent..]))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                written => self.sent += written,
            }
        }
        self.gathered.clear();
        self.sent = 0;
        Poll::Ready(Ok(()))
    }

    fn poll_send(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<Sent>> {
        if !self.unflushed {
            return Poll::Ready(Ok(Sent::Batch));
        }
        let was_full = self.gathered.len() >= HIGH_WATER;
        ready!(self.poll_drain(cx))?;
        if self.gathered.capacity() > 0 {
            SPARE.set(std::mem::take(&mut self.gathered));
        }
        ready!(Pin::new(&mut self.stream).poll_flush(cx))?;
        self.unflushed = false;
        Poll::Ready(Ok(if was_full { Sent::Backlog } else { Sent::Batch }))
    }
}

impl<T: AsyncRead + Unpin> AsyncRead for Batched<T> {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, out: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0.borrow_mut().stream).poll_read(cx, out)
    }
}

impl<T: AsyncWrite + Unpin> AsyncWrite for Batched<T> {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, data: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(data)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        data: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let state = &mut *self.0.borrow_mut();
        state.writes += 1;
        if state.gathered.len() >= HIGH_WATER {
            ready!(state.poll_drain(cx))?;
        }
        if state.gathered.capacity() == 0 {
            state.gathered = SPARE.take();
        }
        let before = state.gathered.len();
        for slice in data {
            let room = HIGH_WATER - state.gathered.len();
            state.gathered.extend_from_slice(&slice[..slice.len().min(room)]);
        }
        state.unflushed = true;
        Poll::Ready(Ok(state.gathered.len() - before))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let state = &mut *self.0.borrow_mut();
        ready!(state.poll_send(cx))?;
        Pin::new(&mut state.stream).poll_shutdown(cx)
    }
}

#[cfg(test)]
mod tests {
    use std::{future::poll_fn, pin::pin};

    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    #[tokio::test]
    async fn everything_arrives_in_order_through_a_narrow_pipe() {
        let (near, mut far) = tokio::io::duplex(1000);
        let data: Vec<u8> = (0..300_000u32).map(|n| n.to_le_bytes()[0] ^ n.to_le_bytes()[1]).collect();
        let batched = Batched::new(near);
        let mut stream = batched.clone();
        let mut writer = pin!(async {
            for chunk in data.chunks(7001) {
                stream.write_all(chunk).await.unwrap();
            }
            stream.shutdown().await.unwrap();
        });
        let mut received = Vec::new();
        let (written, read) =
            tokio::join!(poll_fn(|cx| batched.drive(writer.as_mut(), cx)), far.read_to_end(&mut received));
        assert!(written.is_ok() && read.is_ok());
        assert!(received == data);
    }
}
