//! One watch: a position in the shared history, which moves only as the client reads. So a slow
//! client queues nothing, and gets 410 once the history has left it behind.

use std::{mem, sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::{
    StreamExt,
    stream::{self, LocalBoxStream},
};
use serde_json::{Value, json};
use tokio::{
    sync::watch::Receiver,
    time::{Instant, sleep, sleep_until},
};

use super::{
    history::{Change, Entry, Expired},
    options::{Start, WatchOptions},
    store::Store,
    view::View,
};
use crate::api::status::{self, Status};

/// Every object is read again after a change, so the changes of this long share one read.
pub(super) const BATCH_DELAY: Duration = Duration::from_millis(100);

const BOOKMARK_INTERVAL: Duration = Duration::from_secs(60);
/// A last bookmark goes out this long before the deadline, for the client to resume from.
const LAST_BOOKMARK_LEAD: Duration = Duration::from_secs(2);

/// The lines of a watch's response.
pub(super) fn events(
    store: Arc<Store>,
    options: WatchOptions,
    view: View,
) -> LocalBoxStream<'static, Bytes> {
    let watch = Watch::start(store, options, view);
    let timeout = sleep_until(watch.deadline);

    let events = stream::unfold(watch, |mut watch| async move {
        let event = watch.next_event().await?;
        Some((event, watch))
    });
    events.take_until(timeout).boxed_local()
}

struct Watch {
    store: Arc<Store>,
    changes: Receiver<()>,
    options: WatchOptions,
    view: View,
    /// The objects that are still to be sent as initial events.
    initial: std::vec::IntoIter<Entry>,
    owes_initial_events_end: bool,
    /// The client has been sent every change up to this version.
    position: u64,
    has_expired: bool,
    next_bookmark: Option<Instant>,
    deadline: Instant,
}

impl Watch {
    fn start(store: Arc<Store>, options: WatchOptions, view: View) -> Self {
        let changes = store.subscribe();
        let history = store.refreshed();

        let position = match options.start {
            Start::InitialEvents | Start::Now => history.version(),
            Start::After(version) => version,
        };

        let sends_initial_events = options.start == Start::InitialEvents;
        let mut initial = Vec::new();
        if sends_initial_events {
            initial.extend(history.entries().cloned());
        }
        drop(history);

        // Oldest first, so that a client that is cut off among them can resume from the last one.
        initial.retain(|entry| options.selector.matches(&entry.object));
        initial.sort_unstable_by_key(|entry| entry.version);

        let mut watch = Self {
            store,
            changes,
            view,
            initial: initial.into_iter(),
            owes_initial_events_end: sends_initial_events && options.allows_bookmarks,
            position,
            has_expired: false,
            next_bookmark: None,
            deadline: Instant::now() + options.timeout,
            options,
        };
        watch.schedule_bookmark();
        watch
    }

    async fn next_event(&mut self) -> Option<Bytes> {
        if let Some(entry) = self.initial.next() {
            return Some(event("ADDED", &self.view.one(&entry)));
        }
        if mem::take(&mut self.owes_initial_events_end) {
            let bookmark = self.view.initial_events_end(self.position);
            return Some(event("BOOKMARK", &bookmark));
        }
        if self.has_expired {
            return None;
        }

        loop {
            if let Some(event) = self.next_recorded_event() {
                return Some(event);
            }

            let bookmark_time = self.next_bookmark.unwrap_or(self.deadline);
            tokio::select! {
                biased;
                () = sleep_until(bookmark_time), if self.next_bookmark.is_some() => {
                    self.schedule_bookmark();
                    return Some(event("BOOKMARK", &self.view.bookmark(self.position)));
                }
                signal = self.changes.changed() => signal.ok()?,
            }

            sleep(BATCH_DELAY).await;
            self.changes.mark_unchanged();
            drop(self.store.refreshed());
        }
    }

    /// Moves through the history, up to the next change that the client is to hear of.
    fn next_recorded_event(&mut self) -> Option<Bytes> {
        loop {
            let change = match self.store.change_after(self.position) {
                Ok(change) => change?,
                Err(expired) => {
                    self.has_expired = true;
                    return Some(error_event(expired));
                }
            };

            self.position = change.version;
            if let Some(event) = self.event_for(change) {
                return Some(event);
            }
        }
    }

    /// To a client, an object exists while it matches the selector.
    fn event_for(&self, change: Change) -> Option<Bytes> {
        let is_selected = |entry: &Entry| self.options.selector.matches(&entry.object);
        let before = change.before.filter(is_selected);
        let after = change.after.filter(is_selected);

        match (before, after) {
            (None, None) => None,
            (None, Some(entry)) => Some(event("ADDED", &self.view.one(&entry))),
            (Some(_), Some(entry)) => Some(event("MODIFIED", &self.view.one(&entry))),
            (Some(mut entry), None) => {
                entry.version = change.version;
                Some(event("DELETED", &self.view.one(&entry)))
            }
        }
    }

    fn schedule_bookmark(&mut self) {
        let now = Instant::now();
        let until_last = self.deadline.duration_since(now + LAST_BOOKMARK_LEAD);

        self.next_bookmark = if self.options.allows_bookmarks && !until_last.is_zero() {
            Some(now + until_last.min(BOOKMARK_INTERVAL))
        } else {
            None
        };
    }
}

fn event(event_type: &str, object: &Value) -> Bytes {
    status::json_line(&json!({"type": event_type, "object": object})).into()
}

/// As from kube-apiserver, the response is a 200 and the 410 is its last event.
fn error_event(expired: Expired) -> Bytes {
    let body = Status::from(expired).into_response().into_body();
    let status = serde_json::from_slice(&body).unwrap_or_default();

    event("ERROR", &status)
}
