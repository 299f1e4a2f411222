//! The OpenAPI v3 index, and the group documents that no single backend can serve.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use bytes::Bytes;
use futures_util::future::join_all;
use http::{HeaderMap, HeaderValue, Response, StatusCode, header};
use serde_json::{Value, json};

use super::{
    spec,
    store::{Form, Spec, Specs},
};
use crate::{
    api::{
        accept,
        origin::Source,
        status::{self, Status},
    },
    cluster::apiservers::ApiServers,
    discovery::{
        Base,
        encode::{self, Tagged},
        offload,
    },
    route::snapshot::{Route, Snapshot},
    upstream::Client,
};

pub(crate) struct V3 {
    specs: Arc<Specs>,
    cluster: Option<Arc<ApiServers>>,
    base: Base,
}

pub(crate) enum Document {
    Built(Response<Bytes>),
    /// The backend serves it, to the caller. The hash is the one in the index.
    AtBackend(Option<String>),
}

impl V3 {
    pub(crate) fn new(specs: Arc<Specs>, cluster: Option<Arc<ApiServers>>) -> Self {
        Self {
            specs,
            cluster,
            base: Base::new("/openapi/v3", "application/json"),
        }
    }

    async fn specs(&self, route: &Route, client: &Client) -> (Vec<Spec>, Option<String>) {
        let specs = self
            .specs
            .of(
                route,
                if route.is_shared() {
                    Form::V3Document
                } else {
                    Form::V3Hash
                },
                client,
            )
            .await;
        let hash = match &specs[..] {
            [] => None,
            [only] => Some(only.hash.clone()),
            all => Some(encode::hash(
                all.iter()
                    .map(|spec| &*spec.hash)
                    .collect::<String>()
                    .as_bytes(),
            )),
        };
        (specs, hash)
    }

    pub(crate) async fn index(
        &self,
        snapshot: &Snapshot,
        client: &Client,
    ) -> Result<Response<Bytes>, Status> {
        self.specs.forget_deleted();
        let base = async {
            let Some(cluster) = &self.cluster else {
                return Ok(None);
            };
            Ok::<_, Status>(
                serde_json::from_slice::<Value>(&self.base.get(cluster, client).await?).ok(),
            )
        };
        let own = snapshot
            .remote()
            .map(|route| async move { (route, self.specs(route, client).await.1) });
        let (base, own) = tokio::join!(base, join_all(own));
        let mut paths = base?
            .and_then(|mut index| index.get_mut("paths")?.as_object_mut().map(std::mem::take))
            .unwrap_or_default();
        for (route, hash) in own {
            let key = route.spec.name.path();
            match hash {
                Some(hash) => drop(paths.insert(
                    key.clone(),
                    json!({"serverRelativeURL": format!("/openapi/v3/{key}?hash={hash}")}),
                )),
                // kube-apiserver's entry describes the APIService that the manifest replaces.
                None if route.spec.source == Source::Manifest => drop(paths.remove(&key)),
                None => {}
            }
        }
        Ok(status::json_response(&json!({"paths": paths})))
    }

    pub(crate) async fn document(
        &self,
        route: &Route,
        asked: Option<&str>,
        request: &HeaderMap,
        client: &Client,
    ) -> Result<Document, Status> {
        let (specs, hash) = self.specs(route, client).await;
        let documents: Vec<_> = specs.into_iter().filter_map(|spec| spec.document).collect();
        let Some(hash) = hash.clone().filter(|_| !documents.is_empty()) else {
            return if route.is_shared() {
                Err(Status::not_found())
            } else {
                Ok(Document::AtBackend(hash))
            };
        };
        if !accept::clauses(request)
            .iter()
            .any(|clause| clause.allows("application/json"))
        {
            return Err(Status::not_acceptable("application/json"));
        }
        if asked.is_some_and(|asked| asked != hash) {
            let location = format!("/openapi/v3/{}?hash={hash}", route.spec.name.path());
            let redirect = Response::builder()
                .status(StatusCode::MOVED_PERMANENTLY)
                .header(header::LOCATION, location)
                .body(Bytes::new());
            return redirect
                .map(Document::Built)
                .map_err(|error| Status::internal(error.to_string()));
        }
        let body = offload(move || union(&documents)).await?;
        let mut response = Tagged { body, hash }.respond(request, "application/json");
        if asked.is_some() {
            mark_immutable(response.headers_mut());
        }
        Ok(Document::Built(response))
    }
}

/// For a document that was asked for by its hash.
pub(crate) fn mark_immutable(headers: &mut HeaderMap) {
    headers.insert(
        header::CACHE_CONTROL,
        HeaderValue::from_static("public, immutable"),
    );
    let expires = httpdate::fmt_http_date(SystemTime::now() + Duration::from_secs(365 * 86_400));
    headers.extend(
        HeaderValue::try_from(expires)
            .ok()
            .map(|expires| (header::EXPIRES, expires)),
    );
}

fn union(documents: &[Bytes]) -> Bytes {
    if let [only] = documents {
        return only.clone();
    }
    let parsed = documents
        .iter()
        .filter_map(|document| serde_json::from_slice::<Value>(document).ok());
    let merged = parsed.reduce(|mut merged, next| {
        if let Err(cause) = spec::merge(&mut merged, next, spec::V3_SECTIONS) {
            tracing::debug!(%cause, "an OpenAPI document is left out");
        }
        merged
    });
    merged.unwrap_or_default().to_string().into()
}
