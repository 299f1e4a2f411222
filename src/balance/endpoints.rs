//! The endpoints of one backend, and the choice between them for one request.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use parking_lot::{Mutex, MutexGuard};
use tokio::time::Instant;

use super::peer::{Peer, PeerId};
pub(crate) use super::retries::Retries;
use crate::resolve::Tier;

/// A peer in the service of one backend. Probes are per backend, since one server may serve one
/// API and fail another.
#[derive(Debug)]
pub(crate) struct Endpoint {
    pub peer: Arc<Peer>,
    /// `Probe::outcome` is an error. Kept apart so that a request takes no lock.
    fails_probes: AtomicBool,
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

/// Best first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Health {
    Usable,
    FailsProbes,
    Suspect,
}

impl Endpoint {
    pub(crate) fn new(peer: Arc<Peer>) -> Arc<Self> {
        Arc::new(Self {
            peer,
            fails_probes: AtomicBool::new(false),
            probe: Mutex::default(),
        })
    }

    pub(crate) fn is_usable(&self) -> bool {
        self.health() == Health::Usable
    }

    fn health(&self) -> Health {
        if self.peer.is_suspect() {
            Health::Suspect
        } else if self.fails_probes.load(Relaxed) {
            Health::FailsProbes
        } else {
            Health::Usable
        }
    }

    pub(crate) fn probe(&self) -> MutexGuard<'_, Probe> {
        self.probe.lock()
    }

    /// Returns whether the endpoint went from passing to failing, or back.
    pub(crate) fn record(&self, outcome: Result<(), ProbeFailure>) -> bool {
        let fails = outcome.is_err();
        *self.probe() = Probe {
            running: false,
            outcome: Some((Instant::now(), outcome)),
        };

        let failed_before = self.fails_probes.swap(fails, Relaxed);
        fails != failed_before
    }
}

#[derive(Debug, Default)]
pub(crate) struct Endpoints {
    /// Best tier first.
    members: Vec<(Tier, Arc<Endpoint>)>,
    best_tier_len: usize,
    pub retries: Arc<Retries>,
}

impl Endpoints {
    pub(crate) fn new(mut members: Vec<(Tier, Arc<Endpoint>)>, retries: Arc<Retries>) -> Self {
        members.sort_by_key(|(tier, _)| *tier);

        let best_tier = members.first().map(|(tier, _)| *tier);
        let best_tier_len = members.partition_point(|(tier, _)| Some(*tier) == best_tier);

        Self {
            members,
            best_tier_len,
            retries,
        }
    }

    /// Endpoints with no preference between them.
    pub(crate) fn equal(
        endpoints: impl IntoIterator<Item = Arc<Endpoint>>,
        retries: Arc<Retries>,
    ) -> Self {
        let members = endpoints
            .into_iter()
            .map(|endpoint| (Tier::default(), endpoint))
            .collect();

        Self::new(members, retries)
    }

    /// One endpoint with a budget of its own, for asking about that endpoint in particular.
    pub(crate) fn only(endpoint: &Arc<Endpoint>) -> Self {
        Self::equal([endpoint.clone()], Arc::default())
    }

    pub(crate) fn iter(&self) -> impl ExactSizeIterator<Item = &Arc<Endpoint>> {
        self.members.iter().map(|(_, endpoint)| endpoint)
    }

    pub(crate) fn has_several(&self) -> bool {
        self.members.len() > 1
    }

    pub(crate) fn has_usable(&self) -> bool {
        self.iter().any(|endpoint| endpoint.is_usable())
    }

    /// A uniformly random one of the best endpoints not yet tried. Health counts before the tier,
    /// and a suspect endpoint is still better than none.
    pub(crate) fn pick(&self, tried: &[PeerId]) -> Option<&Arc<Endpoint>> {
        let is_untried = |endpoint: &Endpoint| !tried.contains(&endpoint.peer.id);

        // Nearly every request ends here, without a pass over all the endpoints.
        let (_, guess) = fastrand::choice(&self.members[..self.best_tier_len])?;
        if guess.is_usable() && is_untried(guess) {
            return Some(guess);
        }

        let (_, best) = self
            .members
            .iter()
            .filter(|(_, endpoint)| is_untried(endpoint))
            .min_by_key(|(tier, endpoint)| (endpoint.health(), *tier, fastrand::u32(..)))?;
        Some(best)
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

    fn endpoint() -> Arc<Endpoint> {
        let address = Address::from_url("https://a").unwrap();
        let trust = Trust {
            name: "a".try_into().unwrap(),
            roots: TrustSpec::Insecure,
        };

        let spec = PeerSpec::new(address, trust, TrustLevel::Operator);
        Endpoint::new(Peer::new(spec))
    }

    fn three_and_a_last_resort() -> Endpoints {
        let best = Tier::default();
        let last_resort = Tier {
            other_family: true,
            ..Tier::default()
        };

        let members = [best, best, best, last_resort].map(|tier| (tier, endpoint()));
        Endpoints::new(members.into(), Arc::default())
    }

    /// Each endpoint's share of the picks, rounded to sixths.
    fn shares(endpoints: &Endpoints) -> Vec<usize> {
        const SIXTH: usize = 1000;

        fastrand::seed(7);
        let picks: Vec<_> = (0..6 * SIXTH)
            .map(|_| endpoints.pick(&[]).unwrap().peer.id)
            .collect();

        let share = |endpoint: &Arc<Endpoint>| {
            let count = picks.iter().filter(|id| **id == endpoint.peer.id).count();
            (count + SIXTH / 2) / SIXTH
        };
        endpoints.iter().map(share).collect()
    }

    #[test]
    fn health_then_tier_then_chance() {
        let endpoints = three_and_a_last_resort();
        let peers: Vec<_> = endpoints.iter().map(|endpoint| &endpoint.peer).collect();
        assert_eq!(shares(&endpoints), [2, 2, 2, 0]);

        peers[0].suspect("test");
        assert_eq!(shares(&endpoints), [0, 3, 3, 0]);

        peers[1].suspect("test");
        assert_eq!(shares(&endpoints), [0, 0, 6, 0]);

        peers[2].suspect("test");
        assert_eq!(shares(&endpoints), [0, 0, 0, 6]);

        peers[3].suspect("test");
        assert_eq!(shares(&endpoints), [2, 2, 2, 0]);
    }

    #[test]
    fn nothing_is_picked_when_all_were_tried() {
        let endpoints = three_and_a_last_resort();
        let tried: Vec<_> = endpoints.iter().map(|endpoint| endpoint.peer.id).collect();

        assert!(endpoints.pick(&tried).is_none());
        assert!(Endpoints::default().pick(&[]).is_none());
    }
}
