//! To kube-apiserver, which authorizes for itself, in one of two lanes: a caller whom portico has
//! identified goes with the proxy certificate, and any other with its own credentials and no certificate.

use std::{cell::RefCell, time::Duration};

use http::{Response, StatusCode};
use quick_cache::unsync::Cache;

use super::{
    Inbound, Leg,
    headers::{self, Outbound, Recipient},
    refusal, send,
};
use crate::{
    api::{attributes::Attributes, status::Status},
    auth::{authenticate::Claim, authorities::Authorities},
    cluster::apiservers::{ApiServers, Relay},
    config::Limits,
    tls::Digest,
    upstream::{Body, Client},
};

/// Lets kube-apiserver's own 504 arrive first.
const TIMEOUT_MARGIN: Duration = Duration::from_secs(5);
/// `pods/proxy` and the like may answer late by design. Pings and the caller end a pointless wait.
const LONG_RUNNING_TIMEOUT: Duration = Duration::from_secs(24 * 3600);

/// Hashes of tokens that kube-apiserver has accepted. It closes an HTTP/2 connection after a 401, so
/// only these share one.
pub(crate) struct AcceptedTokens(RefCell<Cache<Digest, ()>>);

impl Default for AcceptedTokens {
    fn default() -> Self {
        Self(RefCell::new(Cache::new(20_000)))
    }
}

pub(crate) struct Pass<'a> {
    pub inbound: &'a Inbound,
    pub attributes: &'a Attributes<'a>,
    pub claim: &'a Claim<'a>,
    pub cluster: &'a ApiServers,
    pub authorities: &'a Authorities,
    pub limits: &'a Limits,
}

impl Pass<'_> {
    pub(crate) async fn send(
        &self,
        client: &Client,
        accepted: &AcceptedTokens,
    ) -> Result<Response<Body>, Status> {
        let (link, relay) = (
            self.cluster.link.load_full(),
            self.cluster.relay.load_full(),
        );
        let timeout = if self.attributes.is_long_running() {
            LONG_RUNNING_TIMEOUT
        } else {
            self.limits.request_timeout + TIMEOUT_MARGIN
        };
        let mut leg = Leg {
            endpoints: &link.endpoints,
            identity: None,
            outbound: Outbound {
                authorities: self.authorities,
                identity: None,
                recipient: Recipient::Apiserver,
            },
            target: self.inbound.target(),
            unshared: true,
            deadline: self.inbound.received + timeout,
        };
        match (self.claim, &*relay) {
            (Claim::Invalid, _) => return Err(Status::unauthorized()),
            (Claim::Nothing, _) => {}
            (Claim::Tokens(token, _), _) => {
                leg.unshared = accepted.0.borrow().get(&token.digest).is_none();
            }
            (
                Claim::Known(user),
                Relay::Proved {
                    identity,
                    endpoints,
                },
            ) => {
                (leg.endpoints, leg.identity, leg.unshared) =
                    (endpoints, Some(identity), user.is_anonymous);
                leg.outbound.identity = Some(headers::identity_of(user)?);
            }
            (Claim::Known(_), Relay::Unproved) => {
                return Err(Status::unavailable(
                    "error trying to reach kube-apiserver: it does not answer",
                )
                .retry_after(1));
            }
            (Claim::Known(_), Relay::Disproved) => {
                return Err(Status::unavailable(
                    "this caller cannot be passed on: kube-apiserver does not take portico as a front proxy",
                ));
            }
            (Claim::Known(_), Relay::NoCertificate) => {
                let message = "portico has no proxy certificate, so only a token that kube-apiserver knows can reach it";
                return Err(Status::new(StatusCode::UNAUTHORIZED, message));
            }
        }
        leg.outbound
            .check_size(self.inbound, self.limits.max_header_bytes)?;
        let response = send(client, self.inbound, self.attributes, &leg)
            .await
            .map_err(|failure| refusal(&failure, "kube-apiserver"))?;
        if let Claim::Tokens(token, _) = self.claim {
            if response.status() == StatusCode::UNAUTHORIZED {
                accepted.0.borrow_mut().remove(&token.digest);
            } else if leg.unshared && response.status().is_success() {
                accepted.0.borrow_mut().insert(token.digest, ());
            }
        }
        Ok(response)
    }
}
