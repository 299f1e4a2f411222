//! Decides when a credential is issued anew.

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;

use super::{
    credential::Credential,
    issuer::{Error, Grant},
};
use crate::net::backoff::Backoff;

/// The least time between two runs, which grows while their results do not work.
const PAUSES: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(8));
/// A credential that was refused after this long has worked.
const WORKED_AFTER: Duration = Duration::from_secs(60);

type Outcome = Result<Arc<Credential>, Error>;

pub(super) struct Schedule {
    last_run: Option<Run>,
    pauses: Backoff,
}

struct Run {
    outcome: Outcome,
    ended: Instant,
    lifetime: Option<Duration>,
    pause: Duration,
}

impl Default for Schedule {
    fn default() -> Self {
        Self {
            last_run: None,
            pauses: PAUSES,
        }
    }
}

impl Schedule {
    /// The outcome of the last run, or `None` if it is time for another.
    pub(super) fn current(&self) -> Option<Outcome> {
        let run = self.last_run.as_ref()?;
        if run.is_due_again() {
            return None;
        }

        Some(run.outcome.clone())
    }

    pub(super) fn record(&mut self, issued: Result<Grant, Error>) -> Outcome {
        if self.last_run.as_ref().is_some_and(Run::has_worked) {
            self.pauses.reset();
        }

        let lifetime = issued.as_ref().ok().and_then(|grant| grant.lifetime);
        let outcome = issued.map(|grant| Arc::new(grant.credential));

        self.last_run = Some(Run {
            outcome: outcome.clone(),
            ended: Instant::now(),
            lifetime,
            pause: self.pauses.next_pause(),
        });
        outcome
    }
}

impl Run {
    fn is_due_again(&self) -> bool {
        let age = self.ended.elapsed();
        let has_expired = self.lifetime.is_some_and(|lifetime| age >= lifetime);

        age >= self.pause && (has_expired || !self.is_usable())
    }

    fn is_usable(&self) -> bool {
        let came_expired = self.lifetime == Some(Duration::ZERO);

        match &self.outcome {
            Ok(credential) => !credential.is_rejected() && !came_expired,
            Err(_) => false,
        }
    }

    fn has_worked(&self) -> bool {
        self.is_usable() || self.ended.elapsed() >= WORKED_AFTER
    }
}
