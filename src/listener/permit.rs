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
    _within_limit: OwnedSemaphorePermit,
    /// The process's count of connections, and the worker's.
    counts: [Arc<AtomicUsize>; 2],
}

impl Permit {
    pub(super) fn new(within_limit: OwnedSemaphorePermit, counts: [Arc<AtomicUsize>; 2]) -> Self {
        for count in &counts {
            count.fetch_add(1, Relaxed);
        }

        Self {
            _within_limit: within_limit,
            counts,
        }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        for count in &self.counts {
            count.fetch_sub(1, Relaxed);
        }
    }
}
