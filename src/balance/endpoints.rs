//! The endpoints of one backend, and the choice between them for one request.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
    time::Duration,
};

use parking_lot::{Mutex, MutexGuard};
use tokio::time::Instant;
use tower::retry::budget::{Budget, TpsBudget};

use super::peer::{Peer, PeerId};
use crate::resolve::Tier;

/// A peer in the service of one backend. Probes are per backend, since one server may serve one API
/// and fail another.
#[derive(Debug)]
pub(crate) struct Endpoint {
    pub peer: Arc<Peer>,
    /// `Probe::outcome` is an error. Kept apart so that a request takes no lock.
    failing: AtomicBool,
    probe: Mutex<Probe>,
}

#[derive(Debug, Default)]
pub(crate) struct Probe {
    pub running: bool,
    /// When the last probe ended, and how.
    pub outcome: Option<(Instant, Result<(), ProbeFailure>)>,
}

#[derive(Clone, Debug)]
pub(crate) struct ProbeFailure {
    /// Free of addresses, because callers see it.
    pub message: String,
    /// The server could not be reached at all.
    pub unreachable: bool,
}

impl Endpoint {
    pub(crate) fn new(peer: Arc<Peer>) -> Arc<Self> {
        Arc::new(Self {
            peer,
            failing: AtomicBool::new(false),
            probe: Mutex::default(),
        })
    }

    pub(crate) fn is_usable(&self) -> bool {
        self.doubt() == 0
    }

    fn doubt(&self) -> u8 {
        if self.peer.is_suspect() {
            2
        } else {
            self.failing.load(Ordering::Relaxed).into()
        }
    }

    pub(crate) fn probe(&self) -> MutexGuard<'_, Probe> {
        self.probe.lock()
    }

    /// Returns whether the endpoint went from passing to failing, or back.
    pub(crate) fn record(&self, outcome: Result<(), ProbeFailure>) -> bool {
        let failing = outcome.is_err();
        *self.probe() = Probe {
            running: false,
            outcome: Some((Instant::now(), outcome)),
        };
        self.failing.swap(failing, Ordering::Relaxed) != failing
    }
}

/// Bounds the retries that may add load to a backend.
#[derive(Debug)]
pub(crate) struct Retries {
    budget: TpsBudget,
    made: AtomicU64,
}

impl Default for Retries {
    /// Half of the last 10 s of requests, so that the loss of one endpoint in two is paid for by the
    /// requests in flight alone, plus 10 a second for a quiet backend.
    fn default() -> Self {
        Self {
            budget: TpsBudget::new(Duration::from_secs(10), 10, 0.5),
            made: AtomicU64::new(0),
        }
    }
}

impl Retries {
    pub(crate) fn earn(&self) {
        self.budget.deposit();
    }

    pub(crate) fn spend(&self) -> bool {
        self.budget.withdraw()
    }

    pub(crate) fn count(&self) {
        self.made.fetch_add(1, Ordering::Relaxed);
    }

    pub(crate) fn made(&self) -> u64 {
        self.made.load(Ordering::Relaxed)
    }
}

#[derive(Debug, Default)]
pub(crate) struct Endpoints {
    /// Best tier first.
    members: Vec<(Tier, Arc<Endpoint>)>,
    best: usize,
    pub retries: Arc<Retries>,
}

impl Endpoints {
    pub(crate) fn new(mut members: Vec<(Tier, Arc<Endpoint>)>, retries: Arc<Retries>) -> Self {
        members.sort_by_key(|(tier, _)| *tier);
        let best = members
            .iter()
            .take_while(|(tier, _)| *tier == members[0].0)
            .count();
        Self {
            members,
            best,
            retries,
        }
    }

    /// Endpoints with no preference between them.
    pub(crate) fn equal(
        members: impl IntoIterator<Item = Arc<Endpoint>>,
        retries: Arc<Retries>,
    ) -> Self {
        Self::new(
            members
                .into_iter()
                .map(|endpoint| (Tier::default(), endpoint))
                .collect(),
            retries,
        )
    }

    /// One endpoint with a budget of its own, for asking about that endpoint in particular.
    pub(crate) fn only(endpoint: &Arc<Endpoint>) -> Self {
        Self::equal([endpoint.clone()], Arc::default())
    }

    pub(crate) fn iter(&self) -> impl ExactSizeIterator<Item = &Arc<Endpoint>> {
        self.members.iter().map(|(_, endpoint)| endpoint)
    }

    /// A uniformly random one of the best endpoints not yet tried. Health counts before the tier, and
    /// a suspect endpoint is still better than none.
    pub(crate) fn pick(&self, tried: &[PeerId]) -> Option<&Arc<Endpoint>> {
        let untried = |endpoint: &Endpoint| !tried.contains(&endpoint.peer.id);
        let (_, guess) = self.members.get(fastrand::usize(..self.best.max(1)))?;
        if guess.is_usable() && untried(guess) {
            return Some(guess);
        }
        let candidates = self
            .members
            .iter()
            .filter(|(_, endpoint)| untried(endpoint));
        candidates
            .min_by_key(|(tier, endpoint)| (endpoint.doubt(), *tier, fastrand::u32(..)))
            .map(|(_, endpoint)| endpoint)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        api::{api_service::TrustSpec, origin::TrustLevel},
        balance::peer::PeerSpec,
        net::address::Address,
        tls::trust::Trust,
    };

    fn endpoints(last_resort: &[bool]) -> Endpoints {
        let member = |&other_family| {
            let trust = Trust {
                name: "a".try_into().unwrap(),
                roots: TrustSpec::Insecure,
            };
            let spec = PeerSpec::new(
                Address::from_url("https://a").unwrap(),
                trust,
                TrustLevel::Operator,
            );
            (
                Tier {
                    other_family,
                    ..Tier::default()
                },
                Endpoint::new(Peer::new(spec)),
            )
        };
        Endpoints::new(last_resort.iter().map(member).collect(), Arc::default())
    }

    /// Each endpoint's share of the picks, in sixths.
    fn shares(endpoints: &Endpoints) -> Vec<usize> {
        fastrand::seed(7);
        let picks: Vec<_> = (0..6000)
            .map(|_| endpoints.pick(&[]).unwrap().peer.id)
            .collect();
        endpoints
            .iter()
            .map(|it| (picks.iter().filter(|id| **id == it.peer.id).count() + 500) / 1000)
            .collect()
    }

    #[test]
    fn health_then_tier_then_chance() {
        let all = endpoints(&[false, false, false, true]);
        assert_eq!(shares(&all), [2, 2, 2, 0]);
        let expected = [[0, 3, 3, 0], [0, 0, 6, 0], [0, 0, 0, 6], [2, 2, 2, 0]];
        for (endpoint, expected) in all.iter().zip(expected) {
            endpoint.peer.suspect("test");
            assert_eq!(shares(&all), expected);
        }
        let tried: Vec<_> = all.iter().map(|it| it.peer.id).collect();
        assert!(all.pick(&tried).is_none() && endpoints(&[]).pick(&[]).is_none());
    }
}
