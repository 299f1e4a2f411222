//! The way of a request, as a tower stack that reads from top to bottom.
//!
//! A layer is a plain function in the file of its concern. Each gets only the state that it uses,
//! and leaves what it finds out on the [`Request`].

mod audit;
mod authenticate;
mod authorize;
pub(crate) mod body;
mod dispatch;
mod health;
mod layer;
mod metrics;
mod respond;
mod route;
mod trace;
mod validate;

use std::{cell::RefCell, convert::Infallible, rc::Rc, sync::Arc};

use arc_swap::ArcSwapOption;
use futures_util::future::LocalBoxFuture;
use tower::{Service, ServiceBuilder, util::UnsyncBoxService};

use crate::{
    admin::{health::Health, reports::Reports},
    audit::log::AuditLog,
    auth::Auth,
    cluster::apiservers::ApiServers,
    config::Limits,
    discovery::documents::Documents,
    proxy::{apiserver::ApiserverProxy, backend::BackendProxy},
    request::Request,
    route::registry::Registry,
    telemetry::traffic::Traffic,
    tls::identity::Identity,
    upstream::Client,
};
use body::Response;
use layer::{around, check};

/// What each worker builds its own pipeline from.
#[derive(Clone)]
pub(crate) struct Builder {
    pub limits: Limits,
    pub registry: Arc<Registry>,
    pub auth: Arc<Auth>,
    /// Set if portico is in front of them.
    pub apiservers: Option<Arc<ApiServers>>,
    pub proxy_identity: Arc<ArcSwapOption<Identity>>,
    pub documents: Arc<Documents>,
    pub reports: Arc<Reports>,
    pub health: Health,
    pub audit_log: Option<AuditLog>,
    /// Counts the requests that go to neither a backend nor kube-apiserver.
    pub own_traffic: Arc<Traffic>,
}

impl Builder {
    pub(crate) fn build(self, client: &Client) -> Pipeline {
        let dispatcher = self.dispatcher(client);
        let counters = metrics::Counters {
            own: self.own_traffic,
            apiservers: self.apiservers.clone(),
        };
        let router = route::Router {
            registry: self.registry.clone(),
            in_front: self.apiservers.is_some(),
        };
        let auth_client = authenticate::AuthClient {
            auth: self.auth.clone(),
            client: client.clone(),
        };

        let stack = ServiceBuilder::new()
            .layer(around((), respond::with_status_and_headers))
            .layer(around((), trace::in_span))
            .layer(around(self.audit_log, audit::record))
            .layer(around(counters, metrics::count))
            .layer(check(self.limits, validate::head))
            .layer(check(router, route::choose_destination))
            .layer(around(self.health, health::answer_checks))
            .layer(check(self.auth.clone(), authenticate::await_authorities))
            .layer(check(self.registry, route::refuse_loops))
            .layer(check(self.auth, authenticate::require_front_proxy))
            .layer(around(auth_client.clone(), authenticate::identify))
            .layer(around(auth_client.clone(), authorize::impersonation))
            .layer(around(auth_client, authorize::request))
            .service_fn(move |request| dispatcher.clone().dispatch(request));

        Pipeline(RefCell::new(UnsyncBoxService::new(stack)))
    }

    fn dispatcher(&self, client: &Client) -> Rc<dispatch::Dispatcher> {
        let backends = BackendProxy {
            client: client.clone(),
            certificate: self.proxy_identity.clone(),
            limits: self.limits.clone(),
        };
        let apiserver = self
            .apiservers
            .clone()
            .map(|servers| ApiserverProxy::new(client.clone(), servers, self.limits.clone()));

        Rc::new(dispatch::Dispatcher {
            backends,
            apiserver,
            documents: self.documents.clone(),
            reports: self.reports.clone(),
            client: client.clone(),
        })
    }
}

/// One worker's stack.
pub(crate) struct Pipeline(RefCell<UnsyncBoxService<Rc<Request>, Response, Infallible>>);

impl Pipeline {
    /// The whole stack is one future in one box, which is freed at the response head. Unboxed, it
    /// would stay part of a watch's task for the life of the watch.
    pub(crate) fn handle(
        &self,
        request: Rc<Request>,
    ) -> LocalBoxFuture<'static, Result<Response, Infallible>> {
        self.0.borrow_mut().call(request)
    }
}
