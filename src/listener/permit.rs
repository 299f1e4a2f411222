//! Counts a connection, or the tunnel that it became, for as long as it lives.

use std::{
    net::{IpAddr, TcpStream},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use tokio::sync::OwnedSemaphorePermit;

/// A connection on its way from the acceptor to a worker.
pub(super) struct Accepted {
    pub stream: TcpStream,
    pub ip: IpAddr,
    pub permit: Permit,
}

pub(super) struct Permit {
    pub _within_limit: OwnedSemaphorePermit,
    pub _in_process: Counted,
    pub _on_worker: Counted,
}

/// Adds one to a count of connections until it is dropped.
pub(super) struct Counted(Arc<AtomicUsize>);

impl Counted {
    pub(super) fn new(count: &Arc<AtomicUsize>) -> Self {
        count.fetch_add(1, Relaxed);

        Self(count.clone())
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}
