//! The objects with their resource versions, and the last changes that led to them. No I/O.

use std::{
    collections::{BTreeMap, VecDeque},
    ops::Range,
    sync::Arc,
};

use http::StatusCode;

use super::kind::Object;
use crate::api::status::Status;

/// How many changes are kept.
pub(super) const CAPACITY: usize = 1024;

/// Each history counts on from a random one of these. So the chance that another process's version
/// is among the 2^10 that this one accepts is 2^-52, and versions stay numbers that fit an `int64`.
const FIRST_VERSIONS: Range<u64> = 1 << 60..5 << 60;

/// The version is too old, or was never this history's.
#[derive(Debug, thiserror::Error)]
#[error("too old resource version: {asked} ({oldest})")]
pub(super) struct Expired {
    asked: u64,
    oldest: u64,
}

impl From<Expired> for Status {
    fn from(error: Expired) -> Self {
        Self::new(StatusCode::GONE, error.to_string())
    }
}

#[derive(Clone)]
pub(super) struct Entry {
    pub version: u64,
    pub object: Arc<Object>,
}

/// What happened to one object. At least one side is there.
#[derive(Clone)]
pub(super) struct Change {
    pub version: u64,
    pub before: Option<Entry>,
    pub after: Option<Entry>,
}

pub(super) struct History {
    /// That of the last change.
    version: u64,
    entries: BTreeMap<String, Entry>,
    /// Oldest first, with consecutive versions.
    changes: VecDeque<Change>,
}

impl History {
    pub(super) fn new() -> Self {
        Self {
            version: first_version(),
            entries: BTreeMap::new(),
            changes: VecDeque::new(),
        }
    }

    pub(super) fn version(&self) -> u64 {
        self.version
    }

    pub(super) fn get(&self, name: &str) -> Option<&Entry> {
        self.entries.get(name)
    }

    pub(super) fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.entries.values()
    }

    /// The objects as they were at `version`, by name.
    pub(super) fn entries_at(&self, version: u64) -> Result<Vec<Entry>, Expired> {
        let later_changes = self.changes.range(self.index_after(version)?..);

        let mut entries = self.entries.clone();
        for change in later_changes.rev() {
            if let Some(after) = &change.after {
                entries.remove(&after.object.name);
            }
            if let Some(before) = &change.before {
                entries.insert(before.object.name.clone(), before.clone());
            }
        }

        Ok(entries.into_values().collect())
    }

    /// `None` if `version` is the current one.
    pub(super) fn change_after(&self, version: u64) -> Result<Option<Change>, Expired> {
        Ok(self.changes.get(self.index_after(version)?).cloned())
    }

    /// Makes `objects` the contents, with one change for each object that differs.
    pub(super) fn replace(&mut self, objects: Vec<Object>) {
        let objects: BTreeMap<String, Object> = objects
            .into_iter()
            .map(|object| (object.name.clone(), object))
            .collect();

        let deleted: Vec<_> = self
            .entries
            .extract_if(.., |name, _| !objects.contains_key(name))
            .collect();
        for (_, entry) in deleted {
            self.record(Some(entry), None);
        }

        for (name, object) in objects {
            if self.get(&name).is_some_and(|old| *old.object == object) {
                continue;
            }

            let entry = Entry {
                version: self.version + 1,
                object: Arc::new(object),
            };
            let before = self.entries.insert(name, entry.clone());
            self.record(before, Some(entry));
        }
    }

    fn record(&mut self, before: Option<Entry>, after: Option<Entry>) {
        if self.changes.len() == CAPACITY {
            self.changes.pop_front();
        }

        self.version += 1;
        self.changes.push_back(Change {
            version: self.version,
            before,
            after,
        });
    }

    /// Where the changes that follow `version` begin.
    fn index_after(&self, version: u64) -> Result<usize, Expired> {
        let oldest = self.version - self.changes.len() as u64;
        if !(oldest..=self.version).contains(&version) {
            return Err(Expired {
                asked: version,
                oldest,
            });
        }

        Ok(self
            .changes
            .partition_point(|change| change.version <= version))
    }
}

fn first_version() -> u64 {
    // fastrand seeds itself from a clock and a thread's number, which two replicas may share.
    let mut seed = [0; 8];
    match aws_lc_rs::rand::fill(&mut seed) {
        Ok(()) => fastrand::Rng::with_seed(u64::from_le_bytes(seed)).u64(FIRST_VERSIONS),
        Err(_) => fastrand::u64(FIRST_VERSIONS),
    }
}
