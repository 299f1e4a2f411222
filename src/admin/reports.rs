//! Serves the paths under `/portico/`.

use std::sync::Arc;

use arc_swap::ArcSwapOption;
use bytes::Bytes;
use http::Response;

use super::{
    explain::{Explainer, report::Explanation},
    metrics::Metrics,
    routes::Routes,
};
use crate::{
    api::status::{Status, json_response},
    auth::authorities::Holder,
    request::Request,
    route::{destination::Report, registry::Registry},
    tls::identity::Identity,
    upstream::Client,
};

pub(crate) struct Reports {
    pub metrics: Arc<Metrics>,
    pub registry: Arc<Registry>,
    pub authorities: Arc<Holder>,
    pub proxy_identity: Arc<ArcSwapOption<Identity>>,
    pub in_front: bool,
}

impl Reports {
    pub(crate) async fn get(
        &self,
        request: &Request,
        report: Report,
        client: &Client,
    ) -> Result<Response<Bytes>, Status> {
        match report {
            Report::Metrics => self.metrics.clone().scrape().await,
            Report::Routes => Ok(json_response(&Routes::of(&self.registry.snapshot()))),
            Report::Explain => Ok(json_response(&self.explain(request, client).await?)),
        }
    }

    async fn explain(&self, request: &Request, client: &Client) -> Result<Explanation, Status> {
        let Some(path) = request.target().parameter("path") else {
            return Err(Status::bad_request("the parameter \"path\" is required"));
        };

        let snapshot = Arc::clone(&self.registry.snapshot());
        let authorities = Arc::clone(&self.authorities.load());
        let identity = self.proxy_identity.load_full();

        let explainer = Explainer {
            snapshot: &snapshot,
            client,
            identity: identity.as_ref(),
            in_front: self.in_front,
            problems: &authorities.problems,
        };

        let explanation = explainer.explain(&path).await;
        explanation.map_err(|error| Status::bad_request(error.to_string()))
    }
}
