//! The history that all of a kind's clients share, brought up to date by whichever asks first.

use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use tokio::sync::watch::Receiver;

use super::{
    history::{Change, Expired, History},
    kind::Object,
};

type Read = Box<dyn Fn() -> Vec<Object> + Send + Sync>;

pub(super) struct Store {
    read: Read,
    state: Mutex<State>,
}

struct State {
    history: History,
    /// Has an unseen signal while the history may be behind.
    changes: Receiver<()>,
}

impl Store {
    pub(super) fn new(mut changes: Receiver<()>, read: Read) -> Self {
        changes.mark_changed();
        let history = History::new();

        Self {
            read,
            state: Mutex::new(State { history, changes }),
        }
    }

    /// The history, with every change that has been signalled.
    pub(super) fn refreshed(&self) -> MappedMutexGuard<'_, History> {
        let mut state = self.state.lock();

        // The signal is taken first, so that a change during the read is not lost.
        let is_behind = state.changes.borrow_and_update().has_changed();
        if is_behind {
            state.history.replace((self.read)());
        }

        MutexGuard::map(state, |state| &mut state.history)
    }

    /// Looks only at what is recorded already.
    pub(super) fn change_after(&self, version: u64) -> Result<Option<Change>, Expired> {
        self.state.lock().history.change_after(version)
    }

    /// Wakes for every change that is not recorded yet.
    pub(super) fn subscribe(&self) -> Receiver<()> {
        self.state.lock().changes.clone()
    }
}
