//! Makes the values that threads share, and gives each part the ones that it uses.

use std::sync::{Arc, atomic::AtomicUsize};

use arc_swap::ArcSwapOption;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::{
    control::{self, Control},
    credentials::{self, Credential, FlagFile, KeyPair},
    error::Error,
    files::Files,
};
use crate::{
    admin::{
        health::Health,
        metrics::{
            Metrics,
            process::{Expiries, Process},
        },
        reports::Reports,
    },
    audit::log::AuditLog,
    auth::{Auth, authorities::Holder, reviews::Reviews, user::User},
    cluster::{access::Source, apiservers::ApiServers},
    config::{Placement, Settings},
    discovery::documents::Documents,
    listener, pipeline, resolve,
    route::{builder::Builder, registry::Registry},
    source::{manifest_set::ManifestSet, store::Store},
    task::Supervisor,
    telemetry::{audit_file::AuditFile, traffic::Traffic},
    tls::{handshake::Acceptor, identity::Identity},
};

/// Only the main thread sees this as a whole.
pub(super) struct Wiring<'a> {
    pub settings: &'a Settings,
    pub supervisor: Supervisor,
    pub audit_log: Option<AuditLog>,
    pub connections: Arc<AtomicUsize>,
    pub stopping: CancellationToken,
    pub draining: CancellationToken,
    /// `None` with no cluster.
    apiservers: Option<Arc<ApiServers>>,
    registry: Arc<Registry>,
    store: Arc<Mutex<Store>>,
    auth: Arc<Auth>,
    tls: Arc<ArcSwapOption<Acceptor>>,
    proxy_identity: Arc<ArcSwapOption<Identity>>,
    expiries: Arc<Expiries>,
    own_traffic: Arc<Traffic>,
}

impl<'a> Wiring<'a> {
    pub(super) fn new(settings: &'a Settings) -> Result<Self, Error> {
        let supervisor = Supervisor::default();
        let registry = Arc::new(Registry::default());
        let apiservers = apiservers(settings)?;

        let store = store(settings, registry.clone(), apiservers.as_deref());
        let auth = auth(settings, apiservers.as_ref());

        Ok(Self {
            settings,
            audit_log: audit_log(settings, &supervisor)?,
            supervisor,
            connections: Arc::default(),
            stopping: CancellationToken::new(),
            draining: CancellationToken::new(),
            apiservers,
            registry,
            store: Arc::new(Mutex::new(store)),
            auth: Arc::new(auth),
            tls: Arc::default(),
            proxy_identity: Arc::default(),
            expiries: Arc::default(),
            own_traffic: Arc::default(),
        })
    }

    pub(super) fn load_files(&self) -> Result<Files, Error> {
        let routing = &self.settings.routing;
        let manifests = ManifestSet::new(routing.manifests.clone(), routing.manifest_limits);

        Files::load(
            self.credentials(),
            self.expiries.clone(),
            manifests,
            self.store.clone(),
        )
    }

    pub(super) fn control(&self) -> Control {
        Control {
            registry: self.registry.clone(),
            store: self.store.clone(),
            authorities: self.auth.authorities.clone(),
            proxy_identity: self.proxy_identity.clone(),
            apiservers: self.apiservers.clone(),
            placement: self.settings.cluster.placement,
            supervisor: self.supervisor.clone(),
        }
    }

    pub(super) fn listener(&self) -> listener::context::Settings {
        let settings = self.settings;

        listener::context::Settings {
            limits: settings.limits.clone(),
            tls: self.tls.clone(),
            draining: self.draining.clone(),
            watch_grace_period: settings.shutdown.shutdown_watch_termination_grace_period,
            batch_scheduling: settings.serving.batch_scheduling,
        }
    }

    pub(super) fn pipeline(&self) -> pipeline::Builder {
        let documents = Documents::new(
            self.registry.clone(),
            self.proxy_identity.clone(),
            self.fronted_apiservers(),
        );

        pipeline::Builder {
            limits: self.settings.limits.clone(),
            registry: self.registry.clone(),
            auth: self.auth.clone(),
            apiservers: self.fronted_apiservers(),
            proxy_identity: self.proxy_identity.clone(),
            documents: Arc::new(documents),
            reports: Arc::new(self.reports()),
            health: self.health(),
            audit_log: self.audit_log.clone(),
            own_traffic: self.own_traffic.clone(),
        }
    }

    pub(super) fn metrics(&self) -> Arc<Metrics> {
        Arc::new(Metrics {
            registry: self.registry.clone(),
            auth: self.auth.clone(),
            apiservers: self.apiservers.clone(),
            in_front: self.fronted_apiservers().is_some(),
            own_traffic: self.own_traffic.clone(),
            process: Process {
                connections: self.connections.clone(),
                expiries: self.expiries.clone(),
                audit_log: self.audit_log.clone(),
            },
        })
    }

    fn reports(&self) -> Reports {
        Reports {
            metrics: self.metrics(),
            registry: self.registry.clone(),
            authorities: self.auth.authorities.clone(),
            proxy_identity: self.proxy_identity.clone(),
            in_front: self.fronted_apiservers().is_some(),
        }
    }

    fn health(&self) -> Health {
        Health {
            supervisor: self.supervisor.clone(),
            registry: self.registry.clone(),
            authorities: self.auth.authorities.clone(),
            apiservers: self.fronted_apiservers(),
            stopping: self.stopping.clone(),
        }
    }

    /// The cluster's, if portico is in front of them.
    fn fronted_apiservers(&self) -> Option<Arc<ApiServers>> {
        match self.settings.cluster.placement {
            Placement::Front => self.apiservers.clone(),
            Placement::Behind => None,
        }
    }

    fn credentials(&self) -> Vec<Credential> {
        let Settings {
            serving,
            routing,
            callers,
            ..
        } = self.settings;
        let authorities = || self.auth.authorities.clone();
        let mut credentials = Vec::new();

        let certificate = serving.tls_cert_file.as_deref();
        let key = serving.tls_private_key_file.as_deref();
        if let Some(pair) = KeyPair::serving(certificate, key) {
            credentials.push(Credential::Serving(pair, self.tls.clone()));
        }

        let certificate = routing.proxy_client_cert_file.as_deref();
        let key = routing.proxy_client_key_file.as_deref();
        if let Some(pair) = KeyPair::proxy(certificate, key) {
            credentials.push(Credential::Proxy(pair, self.proxy_identity.clone()));
        }

        let path = callers.client_ca_file.as_deref();
        if let Some(file) = FlagFile::given("--client-ca-file", path) {
            credentials.push(Credential::ClientCa(file, authorities()));
        }

        let path = callers.requestheader_client_ca_file.as_deref();
        if let Some(file) = FlagFile::given("--requestheader-client-ca-file", path) {
            credentials.push(Credential::FrontProxyCa(file, authorities()));
        }

        let path = callers.token_auth_file.as_deref();
        if let Some(file) = FlagFile::given("--token-auth-file", path) {
            credentials.push(Credential::Tokens(file, authorities()));
        }

        if let Some(source) = cluster_source(self.settings)
            && let Some(apiservers) = &self.apiservers
        {
            credentials.push(Credential::Cluster(source, apiservers.clone()));
        }

        credentials
    }
}

fn cluster_source(settings: &Settings) -> Option<Source> {
    let cluster = &settings.cluster;
    if cluster.in_cluster {
        return Some(Source::InCluster);
    }

    cluster.kubeconfig.is_some().then(|| Source::Kubeconfig {
        path: cluster.kubeconfig.clone(),
        context: cluster.context.clone(),
    })
}

fn apiservers(settings: &Settings) -> Result<Option<Arc<ApiServers>>, Error> {
    let Some(source) = cluster_source(settings) else {
        return Ok(None);
    };

    let access = credentials::load_access(&source)?;
    let addresses = settings.cluster.apiserver.clone();

    Ok(Some(Arc::new(ApiServers::new(access, addresses))))
}

fn auth(settings: &Settings, apiservers: Option<&Arc<ApiServers>>) -> Auth {
    let callers = &settings.callers;
    let placement = apiservers.map(|_| settings.cluster.placement);

    Auth {
        authorities: Arc::new(Holder::new(callers.clone(), placement)),
        reviews: apiservers.map(|apiservers| Reviews::new(apiservers.clone(), callers)),
        anonymous: callers.anonymous_auth.then(User::anonymous),
        allow_anonymous: callers.allow_anonymous,
        front_proxies_only: callers.front_proxies_only,
    }
}

fn store(settings: &Settings, registry: Arc<Registry>, apiservers: Option<&ApiServers>) -> Store {
    let routing = &settings.routing;
    let resolving = resolve::Settings {
        endpoint_routing: routing.enable_aggregator_routing,
        node: routing.node_name.clone(),
        zone: routing.zone.clone(),
        apiservers: apiservers.map(ApiServers::addresses).unwrap_or_default(),
    };
    let builder = Builder::new(resolving, routing.proxy_client_cert_file.is_some());

    let awaited = match apiservers {
        Some(_) => control::watched_kinds(settings.cluster.placement).to_vec(),
        None => Vec::new(),
    };

    Store::new(builder, registry, awaited)
}

fn audit_log(settings: &Settings, supervisor: &Supervisor) -> Result<Option<AuditLog>, Error> {
    let Some(path) = &settings.telemetry.audit_log_path else {
        return Ok(None);
    };

    let file = AuditFile::open(path, &settings.telemetry).map_err(|cause| Error::AuditLog {
        path: path.clone(),
        cause,
    })?;

    Ok(Some(AuditLog::start(file, supervisor)?))
}
