//! Sends one request to one of several endpoints, and to another whenever that is safe.

use std::{pin::pin, sync::Arc};

use http::Response;
use tokio::time::{Instant, sleep_until};

use super::{
    attempt::{Attempt, FIRST_CHECK},
    body::Body,
    client::Client,
    failure::Failure,
    message::{Message, SendOptions},
    retry::Attempts,
};
use crate::balance::endpoints::Endpoint;

impl Client {
    /// Returns the response's head, and the endpoint that gave it.
    pub(crate) async fn send<'a>(
        &self,
        message: &impl Message,
        options: &SendOptions<'a>,
    ) -> Result<(Response<Body>, &'a Arc<Endpoint>), Failure> {
        let endpoints = options.endpoints;
        endpoints.retries.earn();

        // One timer serves the deadline and the health checks of every attempt.
        let first_check = Instant::now() + FIRST_CHECK;
        let mut timer = pin!(sleep_until(first_check.min(options.deadline)));
        let mut attempts = Attempts::default();

        loop {
            let Some(endpoint) = attempts.next_endpoint(endpoints) else {
                return Err(Failure::NoEndpoint);
            };
            let peer = &endpoint.peer;
            let pool = self.pool(peer, options.identity, options.class);
            let attempt = Attempt::new(message, options, peer, pool);

            let outcome = tokio::select! {
                biased;
                outcome = attempt.run() => outcome,
                failure = attempt.supervise(timer.as_mut(), &attempts) => Err(failure),
            };
            let failure = match outcome {
                Ok(response) => return Ok((response, endpoint)),
                Err(failure) => failure,
            };

            if message.body().is_broken() {
                return Err(Failure::CallerBody);
            }
            tracing::debug!(address = %peer.authority, %failure, "attempt failed");

            let may_retry = message.body().can_replay()
                && attempts.allow_retry(&failure, peer.id, endpoints, message.is_repeatable());
            if !may_retry {
                return Err(failure);
            }
            endpoints.retries.count();
        }
    }
}

#[cfg(test)]
mod tests;
