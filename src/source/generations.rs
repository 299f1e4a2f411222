//! Keeps a lagging kube-apiserver from turning EndpointSlices back.

use std::collections::VecDeque;

use foldhash::HashMap;

use crate::api::field::ObjectKey;

/// Enough for a rollout that replaces every slice of a Service of 6,400 endpoints.
const MAX_GONE: usize = 64;

/// A hash of an object's UID, which is only ever compared.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Uid(u64);

impl Uid {
    pub(crate) fn new(text: &str) -> Self {
        Self(std::hash::BuildHasher::hash_one(
            &foldhash::quality::FixedState::default(),
            text,
        ))
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Edition {
    pub uid: Uid,
    pub generation: i64,
    /// Seconds. Orders two slices of one name when the older one was never seen.
    pub created: i64,
}

#[derive(Debug)]
struct Gone {
    name: Box<str>,
    uid: Uid,
    /// False if it only gave way to a namesake.
    deleted: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Generations {
    live: HashMap<ObjectKey, Edition>,
    gone: HashMap<ObjectKey, VecDeque<Gone>>,
}

impl Generations {
    /// Whether an added or changed slice is news.
    pub(crate) fn admit(
        &mut self,
        key: &ObjectKey,
        service: Option<&ObjectKey>,
        edition: Edition,
    ) -> bool {
        if service
            .and_then(|service| self.gone.get(service))
            .is_some_and(|gone| gone.iter().any(|it| it.uid == edition.uid))
        {
            return false;
        }
        match self.live.get(key).copied() {
            Some(live) if live.uid == edition.uid && edition.generation < live.generation => {
                return false;
            }
            Some(live) if live.uid != edition.uid && edition.created < live.created => {
                return false;
            }
            Some(live) if live.uid != edition.uid => self.bury(key, service, live.uid, false),
            _ => {}
        }
        self.live.insert(key.clone(), edition);
        true
    }

    /// Whether a deletion is of the slice in use. `service` is `None` if nothing should be remembered.
    pub(crate) fn delete(
        &mut self,
        key: &ObjectKey,
        service: Option<&ObjectKey>,
        uid: Uid,
    ) -> bool {
        let current = self.live.get(key).is_some_and(|live| live.uid == uid);
        if current {
            self.live.remove(key);
            // If the slice that gave way was in truth the newer, its own event follows this one.
            if let Some(gone) = service.and_then(|service| self.gone.get_mut(service)) {
                gone.retain(|it| it.deleted || it.name != key.name);
            }
        }
        self.bury(key, service, uid, true);
        current
    }

    pub(crate) fn forget(&mut self, service: &ObjectKey) {
        self.gone.remove(service);
    }

    pub(crate) fn retain(&mut self, exists: impl Fn(&ObjectKey) -> bool) {
        self.gone.retain(|service, _| exists(service));
    }

    fn bury(&mut self, key: &ObjectKey, service: Option<&ObjectKey>, uid: Uid, deleted: bool) {
        let Some(service) = service else { return };
        let gone = self.gone.entry(service.clone()).or_default();
        gone.retain(|it| it.uid != uid);
        if gone.len() == MAX_GONE {
            gone.pop_front();
        }
        gone.push_back(Gone {
            name: key.name.clone(),
            uid,
            deleted,
        });
    }
}
