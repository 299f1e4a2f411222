use std::{cell::Cell, rc::Rc};

use futures_util::future::join_all;
use tokio::time::sleep;

use super::*;
use crate::tls;

const TTL: Duration = Duration::from_secs(10);

type Answer = fn(u32) -> Result<Outcome<u32>, Status>;

const GRANT: Answer = |number| Ok(Outcome::Granted(number));
const REFUSE: Answer = |number| Ok(Outcome::Refused(number));
const FAIL: Answer = |_| Err(Status::unavailable(""));

/// A cache over a review that takes 100 ms and answers with its own number.
struct Fixture {
    cache: Arc<ReviewCache<u32>>,
    reviews: Rc<Cell<u32>>,
}

impl Fixture {
    fn new() -> Self {
        Self {
            cache: ReviewCache::new(TTL, TTL),
            reviews: Rc::default(),
        }
    }

    async fn get(&self, key: u32, answer: Answer) -> Option<u32> {
        let reviews = self.reviews.clone();
        let review = |_| async move {
            reviews.update(|count| count + 1);
            sleep(Duration::from_millis(100)).await;
            answer(reviews.get())
        };

        let key = tls::sha256(&key.to_le_bytes());
        self.cache.get(key, review).await.ok()
    }
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn shared_then_renewed_ahead_then_expired() {
    let fixture = Fixture::new();

    let concurrent = join_all([fixture.get(0, GRANT), fixture.get(0, GRANT)]).await;
    assert_eq!(concurrent, [Some(1); 2]);

    sleep(Duration::from_millis(9200)).await;
    let renewing = fixture.get(0, GRANT).await;
    assert_eq!(renewing, Some(1), "the old answer serves meanwhile");

    sleep(Duration::from_secs(2)).await;
    assert_eq!(fixture.get(0, FAIL).await, Some(2));

    sleep(Duration::from_secs(8)).await;
    let expired = fixture.get(0, FAIL).await;
    assert_eq!(expired, None, "an expired grant is no fallback");

    let recovered = fixture.get(0, GRANT).await;
    assert_eq!(recovered, Some(4), "the error was not kept");
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn refusals_are_bounded_and_evict_no_grant() {
    let fixture = Fixture::new();
    fixture.get(0, GRANT).await;

    join_all((1..20_000).map(|key| fixture.get(key, REFUSE))).await;

    assert!(fixture.cache.len() <= MAX_REFUSALS + 1);
    assert_eq!(fixture.get(0, FAIL).await, Some(1));
}
