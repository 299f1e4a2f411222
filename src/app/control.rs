//! The control thread: the cluster's watches, kube-apiserver's health, and probes of backends.

use std::{collections::BTreeMap, io, sync::Arc};

use arc_swap::ArcSwapOption;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::{
    api::{field::ObjectKey, origin::ClusterId},
    auth::authorities::{Holder, published},
    cluster::{Cluster, apiservers::ApiServers},
    config::Placement,
    health::prober::Prober,
    route::registry::Registry,
    source::{
        feed,
        store::{Change, Kind, Store},
        watch,
    },
    task::{RuntimeThread, Supervisor},
    tls::identity::Identity,
    upstream::Client,
};

pub(super) struct Control {
    pub registry: Arc<Registry>,
    pub store: Arc<Mutex<Store>>,
    pub authorities: Arc<Holder>,
    pub proxy_identity: Arc<ArcSwapOption<Identity>>,
    /// `None` with no cluster.
    pub apiservers: Option<Arc<ApiServers>>,
    pub placement: Placement,
    pub supervisor: Supervisor,
}

/// The main thread's end of the control thread.
pub(super) struct ControlThread {
    stop: oneshot::Sender<()>,
    thread: RuntimeThread,
}

impl ControlThread {
    /// Ends the cluster, and with it a credential plugin that would outlive the process. Its routes
    /// go too, so this must come after the last request.
    pub(super) async fn finish(self) {
        drop(self.stop);
        self.thread.join().await;
    }
}

impl Control {
    pub(super) fn spawn(self) -> io::Result<ControlThread> {
        let (stop, stopped) = oneshot::channel();

        let supervisor = self.supervisor.clone();
        let work = async move || self.run_until(stopped).await;
        let thread = supervisor.spawn_runtime("control", work)?;

        Ok(ControlThread { stop, thread })
    }

    async fn run_until(self, stopped: oneshot::Receiver<()>) {
        let apiservers = self.apiservers.clone();
        let _cluster = apiservers.map(|apiservers| self.start_cluster(apiservers));

        let client = Client::new(&self.supervisor);
        let prober = Prober::new(self.registry, client, self.proxy_identity);
        let _prober = self.supervisor.spawn("probe backends", prober.run());

        let _ = stopped.await;
    }

    fn start_cluster(&self, apiservers: Arc<ApiServers>) -> Cluster {
        // Behind kube-apiserver, no caller is passed back to it.
        let proxy_identity = match self.placement {
            Placement::Front => self.proxy_identity.clone(),
            Placement::Behind => Arc::default(),
        };

        let mut cluster = Cluster::start(
            ClusterId::HOME,
            apiservers,
            proxy_identity,
            &self.supervisor,
        );
        feed::objects(&mut cluster, &self.store, watched_kinds(self.placement));
        feed::apiserver_addresses(&mut cluster, &self.store);
        follow_published_authorities(&mut cluster, self.authorities.clone());

        let authorities = self.authorities.clone();
        cluster.follow_certificate_requests(move |requests| {
            authorities.update(|inputs| inputs.certificate_requests = requests);
        });

        cluster
    }
}

/// What routes are built from. Behind kube-apiserver, the cluster's APIServices are the ones that
/// point at portico.
pub(super) fn watched_kinds(placement: Placement) -> &'static [Kind] {
    match placement {
        Placement::Front => &[Kind::Services, Kind::Slices, Kind::ApiServices],
        Placement::Behind => &[Kind::Services, Kind::Slices],
    }
}

fn follow_published_authorities(cluster: &mut Cluster, authorities: Arc<Holder>) {
    let key = ObjectKey::new(cluster.id(), published::NAMESPACE, published::NAME);

    watch::follow::<BTreeMap<String, String>>(cluster, Some(&key), move |changes| {
        for change in changes {
            let data = match change {
                Change::Listed { mut items, .. } => items.pop().and_then(|item| item.value),
                Change::Applied(item) => item.value,
                Change::Deleted(_) => None,
            };

            authorities.update(|inputs| inputs.publish(data.as_deref()));
        }
    });
}
