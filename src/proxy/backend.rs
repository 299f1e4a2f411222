//! To an APIService's backend, as a front proxy, once the caller has been authorized.

use std::{
    borrow::Cow,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use http::{HeaderValue, Response, StatusCode, header};

use super::{
    Inbound, Leg,
    headers::{self, Outbound, Recipient},
    refusal, send,
};
use crate::{
    api::{attributes::Attributes, duration, status::Status, target::Target},
    auth::{authorities::Authorities, user::User},
    config::Limits,
    route::{
        backend::{Backend, BackendState},
        snapshot::Route,
    },
    tls::identity::Identity,
    upstream::{Body, Client},
};

/// Kubernetes' deadline for `/apis/GROUP/VERSION`, which clients ask of every group in turn.
const DISCOVERY_TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) struct Forward<'a> {
    pub inbound: &'a Inbound,
    pub target: &'a Target,
    pub attributes: &'a Attributes<'a>,
    pub user: &'a User,
    pub route: &'a Route,
    pub backend: &'a Backend,
    pub identity: Option<&'a Arc<Identity>>,
    pub authorities: &'a Authorities,
    pub limits: &'a Limits,
}

/// A place among a backend's requests or watches.
pub(crate) struct Permit {
    state: Arc<BackendState>,
    long_running: bool,
}

impl Permit {
    fn counter(&self) -> &AtomicUsize {
        if self.long_running {
            &self.state.watches
        } else {
            &self.state.requests
        }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.counter().fetch_sub(1, Relaxed);
    }
}

impl std::fmt::Display for Forward<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        if self.route.is_shared() {
            write!(f, "backend {:?} of ", self.backend.name)?;
        }
        write!(f, "APIService {:?}", self.route.spec.name.as_str())
    }
}

impl Forward<'_> {
    pub(crate) async fn send(&self, client: &Client) -> Result<(Response<Body>, Permit), Status> {
        if let Err(error) = &self.backend.resolution.outcome {
            return Err(Status::unavailable(format!(
                "{self} is unavailable: {error}"
            )));
        }
        let leg = self.leg()?;
        let permit = self.admit()?;
        let mut response = send(client, self.inbound, self.attributes, &leg)
            .await
            .map_err(|failure| refusal(&failure, self))?;
        self.vet(&mut response)?;
        Ok((response, permit))
    }

    fn admit(&self) -> Result<Permit, Status> {
        let (spec, limits) = (&self.route.spec, self.limits);
        let long_running = self.attributes.is_long_running() || self.inbound.is_upgrade;
        let (limit, what) = if long_running {
            (
                spec.max_watches
                    .unwrap_or(limits.max_watches_per_apiservice.get()),
                "watches",
            )
        } else {
            (
                spec.max_requests
                    .unwrap_or(limits.max_requests_per_apiservice.get()),
                "requests",
            )
        };
        let permit = Permit {
            state: self.backend.state.clone(),
            long_running,
        };
        if permit.counter().fetch_add(1, Relaxed) >= limit {
            return Err(Status::too_many_requests(format!(
                "{self} has reached its limit of {limit} open {what}; try again"
            )));
        }
        Ok(permit)
    }

    fn leg(&self) -> Result<Leg<'_>, Status> {
        let identity = Some(headers::identity_of(self.user)?);
        let outbound = Outbound {
            authorities: self.authorities,
            identity,
            recipient: Recipient::Backend,
        };
        outbound.check_size(self.inbound, self.limits.max_header_bytes)?;
        let target = match self.target.safe_query() {
            None => Cow::Borrowed(self.target.raw()),
            Some(query) => {
                let target = format!("{}?{query}", self.inbound.head.uri.path());
                Cow::Owned(
                    target
                        .try_into()
                        .map_err(|_| Status::bad_request("the query is malformed"))?,
                )
            }
        };
        let deadline = self.inbound.received + self.timeout()?;
        Ok(Leg {
            endpoints: &self.backend.endpoints,
            identity: self.identity,
            outbound,
            target,
            unshared: self.user.is_anonymous,
            deadline,
        })
    }

    fn timeout(&self) -> Result<Duration, Status> {
        let mut timeout = self
            .route
            .spec
            .response_timeout
            .unwrap_or(self.limits.request_timeout);
        if self.attributes.resource.is_none() && self.target.path().starts_with("/apis/") {
            // With a second endpoint, there must be time to leave a frozen one.
            timeout = timeout.min(
                DISCOVERY_TIMEOUT
                    * if self.backend.endpoints.iter().len() > 1 {
                        2
                    } else {
                        1
                    },
            );
        }
        if let Some(asked) = self
            .target
            .parameter("timeout")
            .filter(|asked| !asked.is_empty() && !self.attributes.is_long_running())
        {
            let invalid = |error| {
                Status::bad_request(format!(
                    "invalid timeout specified in the request URL - {error}"
                ))
            };
            let length =
                duration::parse(asked.strip_prefix('-').unwrap_or(&asked)).map_err(invalid)?;
            if !length.is_zero() && !asked.starts_with('-') {
                timeout = timeout.min(length);
            }
        }
        Ok(timeout)
    }

    fn vet(&self, response: &mut Response<Body>) -> Result<(), Status> {
        let status = response.status();
        if self.inbound.is_upgrade
            && status != StatusCode::SWITCHING_PROTOCOLS
            && status.as_u16() < 400
        {
            return Err(Status::unavailable(format!(
                "{self} gave an invalid upgrade response: status code {}",
                status.as_u16()
            )));
        }
        if status.is_redirection()
            && response
                .headers()
                .get_all(header::LOCATION)
                .iter()
                .any(|to| !self.is_new_hash(to))
        {
            let message = format!(
                "{self}: the backend attempted to redirect this request, which is not permitted"
            );
            return Err(Status::new(StatusCode::BAD_GATEWAY, message));
        }
        Ok(())
    }

    /// An OpenAPI document's redirect to its own path with the current hash, which leads nowhere new.
    fn is_new_hash(&self, location: &HeaderValue) -> bool {
        let path = self.inbound.head.uri.path();
        let hash = location
            .as_bytes()
            .strip_prefix(path.as_bytes())
            .and_then(|rest| rest.strip_prefix(b"?hash="));
        path.starts_with("/openapi/v3/")
            && hash.is_some_and(|hash| hash.iter().all(u8::is_ascii_alphanumeric))
    }
}
