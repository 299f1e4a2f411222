//! Decides when each endpoint is probed, and keeps the verdicts up to date.

use std::{sync::Arc, time::Duration};

use arc_swap::ArcSwapOption;
use tokio::{
    sync::Semaphore,
    task::spawn_local,
    time::{Instant, timeout},
};

use super::probe::Probe;
use crate::{
    api::api_service::Name,
    balance::endpoints::Endpoint,
    route::{backend::Backend, registry::Registry, verdict::Reason},
    tls::identity::Identity,
    upstream::Client,
};

const SCAN_EVERY: Duration = Duration::from_millis(200);
const HEALTHY_EVERY: Duration = Duration::from_secs(8);
/// Beyond 800 healthy endpoints their interval grows, which holds them to 100 probes a second.
const HEALTHY_PACE: Duration = Duration::from_millis(10);
const FAILING_EVERY: Duration = Duration::from_millis(800);
/// Beyond 200 failing endpoints their interval grows, which holds them to 250 probes a second.
const FAILING_PACE: Duration = Duration::from_millis(4);

/// A probe holds one of these places until it ends or `PLACE_HELD` has passed. That paces probes
/// without letting silent backends starve the others.
const PLACES: usize = 64;
const PLACE_HELD: Duration = Duration::from_millis(250);

#[derive(Clone)]
pub(crate) struct Prober {
    registry: Arc<Registry>,
    client: Client,
    identity: Arc<ArcSwapOption<Identity>>,
    places: Arc<Semaphore>,
}

impl Prober {
    pub(crate) fn new(
        registry: Arc<Registry>,
        client: Client,
        identity: Arc<ArcSwapOption<Identity>>,
    ) -> Self {
        Self {
            registry,
            client,
            identity,
            places: Arc::new(Semaphore::new(PLACES)),
        }
    }

    pub(crate) async fn run(self) {
        let (mut healthy, mut failing, mut published) = (0, 0, true);
        loop {
            let intervals = (
                HEALTHY_EVERY.max(HEALTHY_PACE * healthy),
                FAILING_EVERY.max(FAILING_PACE * failing),
            );
            let now = Instant::now();
            (healthy, failing) = (0, 0);
            for route in self.registry.snapshot().remote() {
                for backend in &route.backends {
                    if published {
                        self.judge(&route.spec.name, backend);
                    }
                    for endpoint in backend.endpoints.iter() {
                        *if endpoint.is_usable() {
                            &mut healthy
                        } else {
                            &mut failing
                        } += 1;
                        if claim_if_due(endpoint, now, intervals) {
                            spawn_local(self.clone().probe(
                                route.spec.name.clone(),
                                backend.clone(),
                                endpoint.clone(),
                            ));
                        }
                    }
                }
            }
            published = timeout(SCAN_EVERY, self.registry.published.notified())
                .await
                .is_ok();
        }
    }

    /// Probes every endpoint once.
    pub(crate) async fn run_once(self) {
        let snapshot = Arc::clone(&self.registry.snapshot());
        let mut probes = Vec::new();
        for (name, backend) in snapshot.remote().flat_map(|route| {
            route
                .backends
                .iter()
                .map(|backend| (&route.spec.name, backend))
        }) {
            self.judge(name, backend);
            probes.extend(backend.endpoints.iter().map(|endpoint| {
                self.clone()
                    .probe(name.clone(), backend.clone(), endpoint.clone())
            }));
        }
        futures_util::future::join_all(probes).await;
    }

    async fn probe(self, name: Name, backend: Arc<Backend>, endpoint: Arc<Endpoint>) {
        let place = self.places.acquire().await;
        let identity = self.identity.load_full();
        let probe = Probe {
            client: &self.client,
            identity: identity.as_ref(),
            name: &name,
            endpoint: &endpoint,
        };
        // Boxed, so that a queued probe is small.
        let mut running = Box::pin(probe.run(&backend));
        let early = timeout(PLACE_HELD, &mut running).await;
        drop(place);
        if if let Ok(changed) = early {
            changed
        } else {
            running.await
        } {
            self.registry.touch();
        }
        // The endpoints may have changed meanwhile, and the verdict is about the current ones.
        let snapshot = self.registry.snapshot();
        if let Some(current) = snapshot
            .get(&name)
            .and_then(|route| route.backends.iter().find(|it| it.name == backend.name))
        {
            self.judge(&name, current);
        }
    }

    fn judge(&self, apiservice: &Name, backend: &Backend) {
        let Some(before) = backend.update_verdict() else {
            return;
        };
        self.registry.touch();
        let (verdict, backend) = (backend.state.verdict.load(), &backend.name);
        if !verdict.reason.is_available() {
            tracing::warn!(%apiservice, %backend, reason = ?verdict.reason, cause = %verdict.message, "APIService is unavailable");
        } else if before != Reason::Pending {
            tracing::info!(%apiservice, %backend, "APIService is available");
        }
    }
}

fn claim_if_due(
    endpoint: &Endpoint,
    now: Instant,
    (healthy_every, failing_every): (Duration, Duration),
) -> bool {
    let mut probe = endpoint.probe();
    let due = probe.outcome.as_ref().is_none_or(|(at, outcome)| {
        let interval = match outcome {
            // Another route or a request has reached the server since.
            Err(failure) if failure.unreachable && !endpoint.peer.is_suspect() => FAILING_EVERY,
            Ok(()) if !endpoint.peer.is_suspect() => healthy_every,
            // A stretched interval is only the mean. Chance spreads the probes, so that when many routes
            // share a server, one of them soon finds it back and releases the rest.
            _ if fastrand::f32()
                < SCAN_EVERY.div_duration_f32(
                    (failing_every + SCAN_EVERY).saturating_sub(FAILING_EVERY),
                ) =>
            {
                FAILING_EVERY
            }
            _ => return false,
        };
        now.duration_since(*at) >= interval
    });
    due && !std::mem::replace(&mut probe.running, true)
}
