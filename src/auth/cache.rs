//! A bounded cache of reviews. Concurrent callers share one, and a busy entry is renewed early.
//! The storage is `quick_cache`. The rest is here because no cache crate renews ahead of expiry.

use std::{
    ops::Range,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use foldhash::HashMap;
use parking_lot::Mutex;
use quick_cache::sync::{Cache, EntryAction};
use tokio::{sync::watch, time::Instant};

use crate::{api::status::Status, task, tls::Digest};

const MAX_GRANTS: usize = 100_000;
const MAX_REFUSALS: usize = 8192;
/// The part of its life in which a grant falls due for renewal. It is a range, or callers who
/// arrived together would renew together for ever.
const RENEWAL_WINDOW: Range<f32> = 0.7..0.9;
/// A failed early renewal is not tried again for this long.
const RENEWAL_BACKOFF: Duration = Duration::from_millis(500);

pub(crate) enum Outcome<V> {
    Granted(V),
    Refused(V),
    /// A refusal that came with an error, and so may not last.
    Doubtful(V),
}

#[derive(Default)]
pub(crate) struct Counts {
    pub hits: AtomicU64,
    pub misses: AtomicU64,
    pub errors: AtomicU64,
}

#[derive(Clone)]
struct Entry<V> {
    value: V,
    renew_at: Instant,
    expires_at: Instant,
}

impl<V> Entry<V> {
    /// Life counts from the question, so that a slow answer cannot lengthen the revocation delay.
    fn new(value: V, asked_at: Instant, ttl: Duration) -> Self {
        let Range { start, end } = RENEWAL_WINDOW;
        let renew_after = ttl.mul_f32(start + fastrand::f32() * (end - start));

        Self {
            value,
            renew_at: asked_at + renew_after,
            expires_at: asked_at + ttl,
        }
    }
}

/// A review in flight. It holds `None` until that is over.
type Pending<V> = watch::Receiver<Option<Result<V, Status>>>;

pub(crate) struct ReviewCache<V> {
    grants: Cache<Digest, Entry<V>>,
    /// A smaller store of their own, so that no flood of refusals can evict a grant.
    refusals: Cache<Digest, Entry<V>>,
    grant_ttl: Duration,
    refusal_ttl: Duration,
    pending: Mutex<HashMap<Digest, Pending<V>>>,
    pub counts: Counts,
}

impl<V: Clone + 'static> ReviewCache<V> {
    pub(crate) fn new(grant_ttl: Duration, refusal_ttl: Duration) -> Arc<Self> {
        Arc::new(Self {
            grants: Cache::new(MAX_GRANTS),
            refusals: Cache::new(MAX_REFUSALS),
            grant_ttl,
            refusal_ttl,
            pending: Mutex::default(),
            counts: Counts::default(),
        })
    }

    pub(crate) fn len(&self) -> usize {
        self.grants.len() + self.refusals.len()
    }

    /// `review` is told whether the key was granted before. Its future becomes a task that nobody
    /// owns, so it must have a timeout.
    pub(crate) async fn get<F>(
        self: &Arc<Self>,
        key: Digest,
        review: impl FnOnce(bool) -> F,
    ) -> Result<V, Status>
    where
        F: Future<Output = Result<Outcome<V>, Status>> + 'static,
    {
        let now = Instant::now();
        let grant = self.grants.get(&key);
        let was_granted = grant.is_some();

        if let Some(entry) = grant.or_else(|| self.refusals.get(&key))
            && now < entry.expires_at
        {
            self.counts.hits.fetch_add(1, Relaxed);

            if was_granted && now >= entry.renew_at {
                self.postpone_renewal(&key, now);
                self.join_or_start(key, || review(was_granted));
            }
            return Ok(entry.value);
        }

        self.counts.misses.fetch_add(1, Relaxed);
        let mut pending = self.join_or_start(key, || review(was_granted));

        if let Ok(answer) = pending.wait_for(Option::is_some).await
            && let Some(answer) = &*answer
        {
            return answer.clone();
        }
        Err(Status::unavailable("the review was abandoned"))
    }

    fn postpone_renewal(&self, key: &Digest, now: Instant) {
        let _ = self.grants.entry(key, Some(Duration::ZERO), |_, entry| {
            entry.renew_at = now + RENEWAL_BACKOFF;
            EntryAction::Retain(())
        });
    }

    fn join_or_start<F>(self: &Arc<Self>, key: Digest, review: impl FnOnce() -> F) -> Pending<V>
    where
        F: Future<Output = Result<Outcome<V>, Status>> + 'static,
    {
        let mut pending = self.pending.lock();
        let start = || self.start(key, review());

        pending.entry(key).or_insert_with(start).clone()
    }

    /// The review is a task of its own, so that no caller's cancellation fails the others.
    fn start<F>(self: &Arc<Self>, key: Digest, review: F) -> Pending<V>
    where
        F: Future<Output = Result<Outcome<V>, Status>> + 'static,
    {
        let (sender, pending) = watch::channel(None);
        let cache = self.clone();
        let asked_at = Instant::now();

        let work = async move {
            let answer = match review.await {
                Ok(outcome) => Ok(cache.store(key, outcome, asked_at)),
                Err(status) => {
                    cache.counts.errors.fetch_add(1, Relaxed);
                    Err(status)
                }
            };

            cache.pending.lock().remove(&key);
            sender.send_replace(Some(answer));
        };
        task::spawn_brief("review", work);

        pending
    }

    fn store(&self, key: Digest, outcome: Outcome<V>, asked_at: Instant) -> V {
        match outcome {
            Outcome::Granted(value) => {
                let entry = Entry::new(value.clone(), asked_at, self.grant_ttl);
                self.grants.insert(key, entry);
                self.refusals.remove(&key);
                value
            }
            Outcome::Refused(value) => {
                let entry = Entry::new(value.clone(), asked_at, self.refusal_ttl);
                self.refusals.insert(key, entry);
                self.grants.remove(&key);
                value
            }
            Outcome::Doubtful(value) => {
                self.grants.remove(&key);
                value
            }
        }
    }
}

#[cfg(test)]
mod tests;
