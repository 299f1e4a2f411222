//! The answers that portico gives itself.

use std::sync::Arc;

use http::{Method, Response};
use serde_json::json;

use super::{destination::Own, metrics, pipeline::Parsed, reply::Payload};
use crate::{
    admin::{explain::Explainer, routes::Routes},
    api::status::{self, Status},
    auth::user::User,
    discovery::{api_services::Content, groups, openapi::v3::Document},
    route::snapshot::Route,
};

/// The Kubernetes release whose aggregator portico follows. kubectl and Helm compare versions with it.
const KUBERNETES_MINOR: &str = "34";

pub(super) enum Answer {
    Here(Response<Payload>),
    AskApiserver,
    AskBackend { route: Arc<Route>, immutable: bool },
}

pub(super) async fn answer(
    request: &Parsed<'_>,
    user: &User,
    own: Own<'_>,
) -> Result<Answer, Status> {
    let (server, client, headers) = (
        request.server,
        &request.connection.worker.client,
        &request.inbound.head.headers,
    );
    let snapshot = Arc::clone(&server.registry.snapshot());
    let response = match own {
        Own::Nothing => return Err(Status::not_found()),
        _ if !matches!(request.inbound.head.method, Method::GET | Method::HEAD) => {
            return Err(Status::method_not_allowed());
        }
        Own::Groups { always_legacy } => {
            if user.is_aggregator() {
                groups::refuse_aggregated(headers)?;
            }
            server.groups.list(headers, always_legacy, client).await?
        }
        Own::Group(name) => server.groups.group(name, headers, client).await?,
        Own::NoCore => groups::no_core(headers)?,
        Own::Resources(route) => {
            let is_probe = user.is_aggregator() && user.is_master;
            groups::version(&route, is_probe, headers)?
        }
        Own::OpenApiV2 => match server
            .openapi_v2
            .document(&snapshot, headers, client)
            .await?
        {
            Some(response) => response,
            None => return Ok(Answer::AskApiserver),
        },
        Own::OpenApiIndex => server.openapi_v3.index(&snapshot, client).await?,
        Own::OpenApiDocument(route) => {
            let asked = request
                .target
                .parameter("hash")
                .filter(|hash| !hash.is_empty());
            match server
                .openapi_v3
                .document(&route, asked.as_deref(), headers, client)
                .await?
            {
                Document::Built(response) => response,
                Document::AtBackend(hash) => {
                    return Ok(Answer::AskBackend {
                        route,
                        immutable: hash.is_some() && hash.as_deref() == asked.as_deref(),
                    });
                }
            }
        }
        Own::Version => status::json_response(&json!({
            "major": "1", "minor": KUBERNETES_MINOR,
            "gitVersion": format!("v1.{KUBERNETES_MINOR}.0+portico-{}", env!("CARGO_PKG_VERSION")),
            "gitCommit": "", "gitTreeState": "", "buildDate": "", "goVersion": "", "compiler": "rustc",
            "platform": format!("{}/{}", std::env::consts::OS, std::env::consts::ARCH),
        })),
        Own::ApiServices => {
            let response =
                server
                    .api_services
                    .answer(request.attributes, request.target, headers)?;
            return Ok(Answer::Here(response.map(|content| match content {
                Content::Whole(body) => Payload::Full(body),
                Content::Events(events) => Payload::Events(events),
            })));
        }
        Own::Metrics => metrics::respond(request.connection.worker.server.clone()).await,
        Own::Routes => status::json_response(&Routes::of(&snapshot)),
        Own::Explain => {
            let path = request
                .target
                .parameter("path")
                .ok_or_else(|| Status::bad_request("the parameter \"path\" is required"))?;
            let identity = server.proxy_identity.load_full();
            let authorities = Arc::clone(&server.auth.authorities.load());
            let explainer = Explainer {
                snapshot: &snapshot,
                client,
                identity: identity.as_ref(),
                in_front: server.front_of.is_some(),
                problems: &authorities.problems,
            };
            status::json_response(&explainer.explain(&path).await?)
        }
    };
    Ok(Answer::Here(response.map(Payload::Full)))
}
