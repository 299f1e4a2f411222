//! `/healthz`, `/livez` and `/readyz`, in Kubernetes' format. No backend has a say in them.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use bytes::Bytes;
use http::{Response, StatusCode};
use tokio_util::sync::CancellationToken;

use crate::{
    api::{status, target::Target},
    auth::authorities::Holder,
    cluster::apiservers::ApiServers,
    route::{
        health_check::{Check, HealthChecks},
        registry::Registry,
    },
    task::Supervisor,
};

const PLAIN_TEXT: &str = "text/plain; charset=utf-8";

#[derive(Clone)]
pub(crate) struct Health {
    pub supervisor: Supervisor,
    pub registry: Arc<Registry>,
    pub authorities: Arc<Holder>,
    /// Set if portico is in front of them.
    pub apiservers: Option<Arc<ApiServers>>,
    /// Cancelled at the first signal.
    pub stopping: CancellationToken,
}

impl Health {
    pub(crate) fn report(&self, asked: &HealthChecks, target: &Target) -> Response<Bytes> {
        let mut lines = Vec::new();
        let mut all_pass = true;

        for &check in asked.checks {
            let name = check.name();

            if target.parameters("exclude").any(|it| it == name) {
                lines.push(format!("[+]{name} excluded: ok\n"));
            } else if self.passes(check) {
                lines.push(format!("[+]{name} ok\n"));
            } else {
                lines.push(format!("[-]{name} failed: reason withheld\n"));
                all_pass = false;
            }
        }

        if all_pass && target.parameter("verbose").is_none() {
            return status::response(PLAIN_TEXT, "ok");
        }

        let (code, verdict) = if all_pass {
            (StatusCode::OK, "passed")
        } else {
            (StatusCode::INTERNAL_SERVER_ERROR, "failed")
        };
        lines.push(format!("{} check {verdict}\n", asked.endpoint));

        let mut response = status::response(PLAIN_TEXT, lines.concat());
        *response.status_mut() = code;
        response
    }

    fn passes(&self, check: Check) -> bool {
        match check {
            Check::Ping => true,
            Check::Tasks => self.supervisor.all_alive(),
            Check::Routes => self.registry.snapshot().built.is_some(),
            Check::Authentication => self.authorities.load().complete,
            Check::FrontProxy => match &self.apiservers {
                Some(apiservers) => apiservers.checked.load(Relaxed),
                None => true,
            },
            Check::Shutdown => !self.stopping.is_cancelled(),
        }
    }
}
