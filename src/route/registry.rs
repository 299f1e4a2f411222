//! The current snapshot, and the signals that say when it or its verdicts have changed.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering},
};

use arc_swap::{ArcSwap, Guard};
use tokio::sync::{Notify, watch};

use super::snapshot::Snapshot;

/// Holds the current snapshot, which a request reads without a lock.
#[derive(Default)]
pub(crate) struct Registry {
    snapshot: ArcSwap<Snapshot>,
    revision: AtomicU64,
    changes: watch::Sender<()>,
    /// Wakes the prober.
    pub published: Notify,
}

impl Registry {
    pub(crate) fn snapshot(&self) -> Guard<Arc<Snapshot>> {
        self.snapshot.load()
    }

    pub(crate) fn publish(&self, snapshot: Snapshot) {
        self.snapshot.store(Arc::new(snapshot));
        self.touch();
        self.published.notify_one();
    }

    /// Says that something which discovery shows has changed.
    pub(crate) fn touch(&self) {
        self.revision.fetch_add(1, Ordering::Release);
        self.notify_subscribers();
    }

    /// Enough for a change that only an APIService's status shows, such as a verdict's message.
    pub(crate) fn notify_subscribers(&self) {
        self.changes.send_replace(());
    }

    /// Signalled after every change to the snapshot or to a verdict.
    pub(crate) fn subscribe(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }

    /// Read this before the snapshot: what is derived from that snapshot holds until this moves.
    pub(crate) fn revision(&self) -> u64 {
        self.revision.load(Ordering::Acquire)
    }
}
