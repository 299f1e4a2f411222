//! The control thread: the cluster's watches, kube-apiserver's health, and probes of backends.

use std::{
    collections::BTreeMap,
    io,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use arc_swap::ArcSwapOption;
use parking_lot::Mutex;
use tokio::task::spawn_local;

use crate::{
    api::{field::ObjectKey, origin::ClusterId},
    auth::authorities::{Holder, published},
    cluster::{apiservers::ApiServers, bridge, monitor},
    config::Placement,
    health::prober::Prober,
    route::registry::Registry,
    source::{
        store::{Change, Store},
        watch::{self, Watched},
    },
    task::Supervisor,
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

impl Control {
    pub(super) fn spawn(self) -> io::Result<()> {
        self.supervisor
            .clone()
            .spawn_runtime("control", async move || {
                let client = Client::new(&self.supervisor);
                if let Some(cluster) = &self.apiservers {
                    self.follow_cluster(cluster, &client);
                }

                let prober = Prober::new(self.registry, client, self.proxy_identity);
                let _prober = self.supervisor.spawn("probe backends", prober.run());
                std::future::pending::<()>().await;
            })
    }

    fn follow_cluster(&self, cluster: &Arc<ApiServers>, client: &Client) {
        let in_front = self.placement == Placement::Front;
        let watches = Watches {
            cluster,
            store: &self.store,
            kube: bridge::kube_client(cluster.clone(), client.clone()),
        };
        watches.routes("services", Store::change_services);
        watches.routes("endpointslices", Store::change_slices);
        // Behind kube-apiserver, the cluster's APIServices are the ones that point at portico.
        if in_front {
            watches.routes("apiservices", Store::change_api_services);
        }
        watches.authentication(self.authorities.clone());

        let authorities = self.authorities.clone();
        spawn_local(monitor::follow_certificate_requests(
            cluster.clone(),
            client.clone(),
            move |requests| {
                authorities.update(|inputs| inputs.certificate_requests = requests);
            },
        ));

        let to_prove = if in_front {
            self.proxy_identity.clone()
        } else {
            Arc::default()
        };
        let checked = cluster.clone();
        spawn_local(monitor::run(
            cluster.clone(),
            client.clone(),
            to_prove,
            move || checked.checked.store(true, Relaxed),
        ));
    }
}

struct Watches<'a> {
    cluster: &'a ApiServers,
    store: &'a Arc<Mutex<Store>>,
    kube: kube::Client,
}

impl Watches<'_> {
    fn start<T: Watched>(
        &self,
        name: &'static str,
        only: Option<ObjectKey>,
        apply: impl FnMut(Vec<Change<T>>) + 'static,
    ) {
        let up = Arc::new(AtomicBool::new(false));
        self.cluster.watches_up.lock().insert(name, up.clone());
        spawn_local(watch::follow(self.kube.clone(), only, up, apply));
    }

    fn routes<T: Watched>(&self, name: &'static str, apply: fn(&mut Store, Change<T>)) {
        let store = self.store.clone();
        self.start(name, None, move |changes| {
            let mut store = store.lock();
            for change in changes {
                apply(&mut store, change);
            }
            store.publish();
        });
    }

    fn authentication(&self, authorities: Arc<Holder>) {
        let key = ObjectKey::new(ClusterId::HOME, published::NAMESPACE, published::NAME);
        self.start::<BTreeMap<String, String>>("configmaps", Some(key), move |changes| {
            for change in changes {
                let data = match change {
                    Change::Listed(mut items) => items.pop().and_then(|item| item.value),
                    Change::Applied(item) => item.value,
                    Change::Deleted(_) => None,
                };
                authorities.update(|inputs| inputs.publish(data.as_deref()));
            }
        });
    }
}
