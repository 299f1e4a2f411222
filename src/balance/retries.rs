//! The budget for retries that may add load to a backend.

use std::{
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use tower::retry::budget::{Budget, TpsBudget};

/// How long a request counts towards the budget.
const WINDOW: Duration = Duration::from_secs(10);
/// Half, so that the loss of one endpoint in two is paid for by the requests in flight alone.
const RETRIES_PER_REQUEST: f32 = 0.5;
/// On top of that, for a quiet backend.
const RETRIES_PER_SECOND: u32 = 10;

#[derive(Debug)]
pub(crate) struct Retries {
    budget: TpsBudget,
    made: AtomicU64,
}

impl Default for Retries {
    fn default() -> Self {
        Self {
            budget: TpsBudget::new(WINDOW, RETRIES_PER_SECOND, RETRIES_PER_REQUEST),
            made: AtomicU64::new(0),
        }
    }
}

impl Retries {
    /// Adds one request's share to the budget.
    pub(crate) fn earn(&self) {
        self.budget.deposit();
    }

    /// Takes one retry from the budget, and returns whether there was one.
    pub(crate) fn spend(&self) -> bool {
        self.budget.withdraw()
    }

    /// Counts a retry for the metrics, whether or not it drew on the budget.
    pub(crate) fn count(&self) {
        self.made.fetch_add(1, Relaxed);
    }

    pub(crate) fn made(&self) -> u64 {
        self.made.load(Relaxed)
    }
}
