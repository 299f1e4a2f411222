//! A bounded cache of reviews: one review for concurrent callers, renewed early while an entry is busy.
//! The storage is `quick_cache`; the rest is here because no cache crate refreshes ahead of expiry.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use foldhash::HashMap;
use parking_lot::Mutex;
use quick_cache::sync::Cache;
use tokio::{sync::watch, task::spawn_local, time::Instant};

use crate::{api::status::Status, tls::Digest};

/// Refusals have their own, smaller store, so that no flood of them can evict a grant.
const MAX_GRANTS: usize = 100_000;
const MAX_REFUSALS: usize = 8192;
/// A failed early renewal is not tried again for this long.
const RENEW_PAUSE: Duration = Duration::from_millis(500);

pub(crate) enum Outcome<V> {
    Granted(V),
    Refused(V),
    /// A refusal that came with an error, and so may not last.
    Doubtful(V),
}

#[derive(Clone)]
struct Entry<V> {
    value: V,
    renew: Instant,
    expires: Instant,
}

type Pending<V> = watch::Receiver<Option<Result<V, Status>>>;

#[derive(Default)]
pub(crate) struct Counts {
    pub hits: AtomicU64,
    pub misses: AtomicU64,
    pub errors: AtomicU64,
}

pub(crate) struct ReviewCache<V> {
    grants: Cache<Digest, Entry<V>>,
    refusals: Cache<Digest, Entry<V>>,
    grant_ttl: Duration,
    refusal_ttl: Duration,
    pending: Mutex<HashMap<Digest, Pending<V>>>,
    pub counts: Counts,
}

impl<V: Clone + 'static> ReviewCache<V> {
    pub(crate) fn new(grant_ttl: Duration, refusal_ttl: Duration) -> Arc<Self> {
        let (grants, refusals) = (Cache::new(MAX_GRANTS), Cache::new(MAX_REFUSALS));
        Arc::new(Self {
            grants,
            refusals,
            grant_ttl,
            refusal_ttl,
            pending: Mutex::default(),
            counts: Counts::default(),
        })
    }

    pub(crate) fn len(&self) -> usize {
        self.grants.len() + self.refusals.len()
    }

    /// `review` is told whether the key was granted before. It must end by itself.
    pub(crate) async fn get<F>(
        self: &Arc<Self>,
        key: Digest,
        review: impl FnOnce(bool) -> F,
    ) -> Result<V, Status>
    where
        F: Future<Output = Result<Outcome<V>, Status>> + 'static,
    {
        let (now, grant) = (Instant::now(), self.grants.get(&key));
        let was_granted = grant.is_some();
        if let Some(entry) = grant
            .or_else(|| self.refusals.get(&key))
            .filter(|entry| now < entry.expires)
        {
            self.counts.hits.fetch_add(1, Relaxed);
            if was_granted && now >= entry.renew {
                let _ = self.grants.entry(&key, Some(Duration::ZERO), |_, entry| {
                    entry.renew = now + RENEW_PAUSE;
                    quick_cache::sync::EntryAction::Retain(())
                });
                self.start(key, || review(true));
            }
            return Ok(entry.value);
        }
        self.counts.misses.fetch_add(1, Relaxed);
        let mut pending = self.start(key, || review(was_granted));
        let answer = pending
            .wait_for(Option::is_some)
            .await
            .ok()
            .and_then(|answer| answer.clone());
        answer.unwrap_or_else(|| Err(Status::unavailable("the review was abandoned")))
    }

    /// The review is a task of its own, so that no caller's cancellation fails the others.
    fn start<F>(self: &Arc<Self>, key: Digest, review: impl FnOnce() -> F) -> Pending<V>
    where
        F: Future<Output = Result<Outcome<V>, Status>> + 'static,
    {
        let mut pending = self.pending.lock();
        let waiting = pending.entry(key).or_insert_with(|| {
            let (answer, waiting) = watch::channel(None);
            let (cache, review, asked) = (self.clone(), review(), Instant::now());
            spawn_local(async move {
                let outcome = review.await.map(|outcome| cache.store(key, outcome, asked));
                if outcome.is_err() {
                    cache.counts.errors.fetch_add(1, Relaxed);
                }
                cache.pending.lock().remove(&key);
                answer.send_replace(Some(outcome));
            });
            waiting
        });
        waiting.clone()
    }

    /// Life counts from the question, so that a slow answer cannot lengthen the revocation delay.
    fn store(&self, key: Digest, outcome: Outcome<V>, asked: Instant) -> V {
        // Renewals are spread, or callers who arrived together would renew together for ever.
        let entry = |value: &V, ttl: Duration| Entry {
            value: value.clone(),
            renew: asked + ttl.mul_f32(0.7 + fastrand::f32() / 5.0),
            expires: asked + ttl,
        };
        match outcome {
            Outcome::Granted(value) => {
                self.grants.insert(key, entry(&value, self.grant_ttl));
                self.refusals.remove(&key);
                value
            }
            Outcome::Refused(value) => {
                self.refusals.insert(key, entry(&value, self.refusal_ttl));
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
mod tests {
    use std::{cell::Cell, rc::Rc};

    use tokio::time::sleep;

    use super::*;

    /// A cache over a review that takes 100 ms and answers with its own number.
    struct Bench {
        cache: Arc<ReviewCache<u32>>,
        reviews: Rc<Cell<u32>>,
    }

    impl Bench {
        fn new() -> Self {
            Self {
                cache: ReviewCache::new(Duration::from_secs(10), Duration::from_secs(10)),
                reviews: Rc::default(),
            }
        }

        async fn get(
            &self,
            key: u32,
            answer: fn(u32) -> Result<Outcome<u32>, Status>,
        ) -> Option<u32> {
            let reviews = self.reviews.clone();
            let review = |_| async move {
                reviews.set(reviews.get() + 1);
                sleep(Duration::from_millis(100)).await;
                answer(reviews.get())
            };
            self.cache
                .get(crate::tls::sha256(&key.to_le_bytes()), review)
                .await
                .ok()
        }
    }

    const GRANT: fn(u32) -> Result<Outcome<u32>, Status> = |number| Ok(Outcome::Granted(number));
    const FAIL: fn(u32) -> Result<Outcome<u32>, Status> = |_| Err(Status::unavailable(""));

    #[tokio::test(flavor = "local", start_paused = true)]
    async fn shared_then_renewed_ahead_then_expired() {
        let bench = Bench::new();
        assert_eq!(
            tokio::join!(bench.get(0, GRANT), bench.get(0, GRANT)),
            (Some(1), Some(1))
        );
        sleep(Duration::from_millis(9200)).await;
        assert_eq!(
            bench.get(0, GRANT).await,
            Some(1),
            "the old answer serves while the new one is fetched"
        );
        sleep(Duration::from_secs(2)).await;
        assert_eq!(bench.get(0, FAIL).await, Some(2));
        sleep(Duration::from_secs(8)).await;
        assert_eq!(
            bench.get(0, FAIL).await,
            None,
            "an expired grant does not outlive a failed review"
        );
        assert_eq!(bench.get(0, GRANT).await, Some(4), "the error was not kept");
    }

    #[tokio::test(flavor = "local", start_paused = true)]
    async fn refusals_are_bounded_and_evict_no_grant() {
        let bench = Bench::new();
        bench.get(0, GRANT).await;
        futures_util::future::join_all(
            (1..20_000).map(|key| bench.get(key, |number| Ok(Outcome::Refused(number)))),
        )
        .await;
        assert!(bench.cache.len() <= MAX_REFUSALS + 1);
        assert_eq!(bench.get(0, FAIL).await, Some(1));
    }
}
