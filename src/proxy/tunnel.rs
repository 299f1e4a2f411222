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

    let (from_caller, to_caller) = io::split(TokioIo::new(caller));
    let (from_server, to_server) = io::split(TokioIo::new(server));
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
