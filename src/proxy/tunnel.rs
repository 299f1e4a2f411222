//! The byte tunnel that follows a 101.

use std::{pin::pin, time::Duration};

use futures_util::future::{Either, select};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio::{
    io::{self, AsyncRead, AsyncWrite, AsyncWriteExt},
    time::timeout,
};

/// How long one direction may go on after the other has ended.
const LINGER: Duration = Duration::from_secs(5);

pub(crate) async fn run(caller: OnUpgrade, server: OnUpgrade) {
    let Ok((caller, server)) = tokio::try_join!(caller, server) else {
        return;
    };

    both_ways(TokioIo::new(caller), TokioIo::new(server)).await;
}

async fn both_ways(caller: impl AsyncRead + AsyncWrite, server: impl AsyncRead + AsyncWrite) {
    let (from_caller, to_caller) = io::split(caller);
    let (from_server, to_server) = io::split(server);
    let up = pin!(one_way(from_caller, to_server));
    let down = pin!(one_way(from_server, to_caller));

    // Not `copy_bidirectional`, which would wait for ever on a peer that never closes its half.
    let _ = match select(up, down).await {
        Either::Left(((), down)) => timeout(LINGER, down).await,
        Either::Right(((), up)) => timeout(LINGER, up).await,
    };
}

async fn one_way(mut from: impl AsyncRead + Unpin, mut to: impl AsyncWrite + Unpin) {
    let _ = io::copy(&mut from, &mut to).await;
    let _ = timeout(LINGER, to.shutdown()).await;
}

#[cfg(test)]
mod tests {
    use tokio::{io::AsyncReadExt, time::Instant};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn one_direction_outlives_the_other_only_briefly() {
        let (mut caller, caller_end) = io::duplex(64);
        let (mut server, server_end) = io::duplex(64);
        let tunnel = tokio::spawn(both_ways(caller_end, server_end));

        tokio::time::sleep(100 * LINGER).await;
        caller.shutdown().await.unwrap();
        let half_closed = Instant::now();

        server.read_to_end(&mut Vec::new()).await.unwrap();
        server.write_u8(7).await.unwrap();
        assert_eq!(caller.read_u8().await.unwrap(), 7);

        tunnel.await.unwrap();
        assert_eq!(half_closed.elapsed(), LINGER);
    }
}
