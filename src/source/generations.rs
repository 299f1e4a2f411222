//! Keeps a lagging kube-apiserver from turning EndpointSlices back.

use std::{collections::VecDeque, hash::BuildHasher};

use foldhash::{HashMap, quality::FixedState};

use crate::api::field::ObjectKey;

/// Enough for a rollout that replaces every slice of a Service of 6,400 endpoints.
const MAX_TOMBSTONES: usize = 64;

/// A hash of an object's UID, which is only ever compared.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Uid(u64);

impl Uid {
    pub(crate) fn new(text: &str) -> Self {
        Self(FixedState::default().hash_one(text))
    }
}

/// Which object of its name this is, and how often it has been changed.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Revision {
    pub uid: Uid,
    pub generation: i64,
    /// Seconds. Orders two slices of one name when the older one was never seen.
    pub created: i64,
}

impl Revision {
    fn is_older_than(self, other: Self) -> bool {
        if self.uid == other.uid {
            self.generation < other.generation
        } else {
            self.created < other.created
        }
    }
}

/// A slice that must not come back.
#[derive(Debug)]
struct Tombstone {
    name: Box<str>,
    uid: Uid,
    removal: Removal,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Removal {
    Deleted,
    /// It gave way to another of the same name.
    Replaced,
}

/// What is known of one cluster's slices. In each method, `service` is the slice's Service, or
/// `None` if no tombstone should be kept.
#[derive(Debug, Default)]
pub(super) struct Generations {
    live: HashMap<ObjectKey, Revision>,
    /// By Service, the oldest first.
    tombstones: HashMap<ObjectKey, VecDeque<Tombstone>>,
}

impl Generations {
    /// Whether an added or changed slice is news.
    pub(super) fn admit(
        &mut self,
        key: &ObjectKey,
        service: Option<&ObjectKey>,
        revision: Revision,
    ) -> bool {
        if service.is_some_and(|service| self.has_tombstone(service, revision.uid)) {
            return false;
        }

        if let Some(live) = self.live.get(key).copied() {
            if revision.is_older_than(live) {
                return false;
            }
            if let Some(service) = service
                && live.uid != revision.uid
            {
                self.add_tombstone(key, service, live.uid, Removal::Replaced);
            }
        }

        self.live.insert(key.clone(), revision);
        true
    }

    /// Whether a deletion is of the slice in use.
    pub(super) fn delete(
        &mut self,
        key: &ObjectKey,
        service: Option<&ObjectKey>,
        uid: Uid,
    ) -> bool {
        let is_live = self.live.get(key).is_some_and(|live| live.uid == uid);
        if is_live {
            self.live.remove(key);
        }

        let Some(service) = service else {
            return is_live;
        };

        // If the slice that gave way was in truth the newer, its own event follows this one.
        if is_live && let Some(tombstones) = self.tombstones.get_mut(service) {
            tombstones.retain(|old| old.removal == Removal::Deleted || old.name != key.name);
        }

        self.add_tombstone(key, service, uid, Removal::Deleted);
        is_live
    }

    /// The slices that were admitted and have not been deleted.
    pub(super) fn into_live_slices(self) -> impl Iterator<Item = ObjectKey> {
        self.live.into_keys()
    }

    pub(super) fn forget_service(&mut self, service: &ObjectKey) {
        self.tombstones.remove(service);
    }

    pub(super) fn retain_services(&mut self, exists: impl Fn(&ObjectKey) -> bool) {
        self.tombstones.retain(|service, _| exists(service));
    }

    fn has_tombstone(&self, service: &ObjectKey, uid: Uid) -> bool {
        let mut tombstones = self.tombstones.get(service).into_iter().flatten();

        tombstones.any(|tombstone| tombstone.uid == uid)
    }

    fn add_tombstone(&mut self, key: &ObjectKey, service: &ObjectKey, uid: Uid, removal: Removal) {
        let tombstones = self.tombstones.entry(service.clone()).or_default();

        tombstones.retain(|tombstone| tombstone.uid != uid);
        if tombstones.len() == MAX_TOMBSTONES {
            tombstones.pop_front();
        }

        tombstones.push_back(Tombstone {
            name: key.name.clone(),
            uid,
            removal,
        });
    }
}
