//! The control thread: the cluster's watches, kube-apiserver's health, and probes of backends.

use std::{
    collections::BTreeMap,
    io,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use parking_lot::Mutex;
use tokio::task::spawn_local;

use crate::{
    api::field::ObjectKey,
    auth::authorities::published,
    cluster::{Cluster, bridge, monitor},
    health::prober::Prober,
    server::{Server, worker},
    source::{
        store::{Change, Store},
        watch::{self, Watched},
    },
    upstream::pool::Client,
};

pub(super) fn spawn(
    server: Arc<Server>,
    store: Arc<Mutex<Store>>,
    cluster: Option<Arc<Cluster>>,
) -> io::Result<()> {
    let (started, startup) = std::sync::mpsc::channel();
    std::thread::Builder::new()
        .name("control".into())
        .spawn(move || match worker::runtime() {
            Err(error) => drop(started.send(Err(error))),
            Ok(runtime) => runtime.block_on(async {
                let _ = started.send(Ok(()));
                let client = Client::new();
                if let Some(cluster) = cluster {
                    follow_cluster(&server, &store, cluster, &client);
                }
                Prober::new(
                    server.registry.clone(),
                    client,
                    server.proxy_identity.clone(),
                )
                .run()
                .await;
            }),
        })?;
    startup.recv().map_err(io::Error::other)?
}

fn follow_cluster(
    server: &Arc<Server>,
    store: &Arc<Mutex<Store>>,
    cluster: Arc<Cluster>,
    client: &Client,
) {
    let watches = Watches {
        server,
        store,
        kube: bridge::kube_client(cluster.clone(), client.clone()),
    };
    watches.routes("services", Store::change_services);
    watches.routes("endpointslices", Store::change_slices);
    // Behind kube-apiserver, the cluster's APIServices are the ones that point at portico.
    if server.front_of.is_some() {
        watches.routes("apiservices", Store::change_api_services);
    }
    watches.authentication();

    let trusting = server.clone();
    spawn_local(monitor::follow_certificate_requests(
        cluster.clone(),
        client.clone(),
        move |requests| {
            trusting
                .auth
                .authorities
                .update(|inputs| inputs.certificate_requests = requests);
        },
    ));

    let to_prove = if server.front_of.is_some() {
        server.proxy_identity.clone()
    } else {
        Arc::default()
    };
    let server = server.clone();
    spawn_local(monitor::run(cluster, client.clone(), to_prove, move || {
        server.state.cluster_checked.store(true, Relaxed);
    }));
}

struct Watches<'a> {
    server: &'a Arc<Server>,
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
        self.server.state.watches_up.lock().insert(name, up.clone());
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

    fn authentication(&self) {
        let (server, key) = (
            self.server.clone(),
            ObjectKey::new(published::NAMESPACE, published::NAME),
        );
        self.start::<BTreeMap<String, String>>("configmaps", Some(key), move |changes| {
            for change in changes {
                let data = match change {
                    Change::Listed(mut items) => items.pop().and_then(|item| item.value),
                    Change::Applied(item) => item.value,
                    Change::Deleted(_) => None,
                };
                server
                    .auth
                    .authorities
                    .update(|inputs| inputs.publish(data.as_deref()));
            }
        });
    }
}
