//! The merged OpenAPI v2 document.

use std::{cmp::Reverse, io::Write, sync::Arc};

use bytes::Bytes;
use flate2::{Compression, write::GzEncoder};
use futures_util::future::join_all;
use http::{HeaderMap, HeaderValue, Response, header};
use serde_json::Value;
use tokio::sync::Mutex;

use super::{
    gnostic, spec,
    store::{Form, Specs},
};
use crate::{
    api::{accept, api_service::Name, header::list, origin::Source, status::Status, text},
    cluster::apiservers::ApiServers,
    discovery::{Base, encode::Tagged, is_same, offload},
    route::snapshot::Snapshot,
    upstream::Client,
};

const JSON: &str = "application/json";
const PROTOBUF: &str = "application/com.github.proto-openapi.spec.v2.v1.0+protobuf";
const PROTOBUF_OLD: &str = "application/com.github.proto-openapi.spec.v2@v1.0+protobuf";

pub(crate) struct V2 {
    specs: Arc<Specs>,
    cluster: Option<Arc<ApiServers>>,
    base: Base,
    /// Locked while a document is built, so that concurrent clients cause one build.
    built: Arc<Mutex<Option<Built>>>,
}

/// What one APIService has to add.
#[derive(PartialEq)]
struct Part {
    name: Name,
    /// kube-apiserver cannot know this route, so whatever it says of it is wrong.
    replaces: bool,
    documents: Vec<Bytes>,
}

struct Built {
    base: Option<Bytes>,
    parts: Vec<Part>,
    /// JSON and protobuf, each plain and gzipped. `None` if there is nothing to add.
    forms: Option<[[Tagged; 2]; 2]>,
}

impl V2 {
    pub(crate) fn new(specs: Arc<Specs>, cluster: Option<Arc<ApiServers>>) -> Self {
        Self {
            specs,
            cluster,
            base: Base::new("/openapi/v2", JSON),
            built: Arc::default(),
        }
    }

    /// `None` if kube-apiserver's own document is the answer.
    pub(crate) async fn document(
        &self,
        snapshot: &Snapshot,
        request: &HeaderMap,
        client: &Client,
    ) -> Result<Option<Response<Bytes>>, Status> {
        let offered = [(JSON, 0), (PROTOBUF, 1), (PROTOBUF_OLD, 1)];
        let wanted = accept::clauses(request)
            .iter()
            .find_map(|clause| offered.into_iter().find(|(media, _)| clause.allows(media)));
        let (_, form) =
            wanted.ok_or_else(|| Status::not_acceptable(&format!("{JSON}, {PROTOBUF}")))?;

        let parts = self.parts(snapshot, client).await;
        let base = match &self.cluster {
            Some(_) if parts.is_empty() => return Ok(None),
            Some(cluster) => Some(self.base.get(cluster, client).await?),
            None => None,
        };
        let mut built = self.built.clone().lock_owned().await;
        let same_base = |old: &Built| {
            old.base
                .as_ref()
                .zip(base.as_ref())
                .is_none_or(|(a, b)| is_same(a, b))
        };
        if !built
            .as_ref()
            .is_some_and(|old| same_base(old) && old.parts == parts)
        {
            // The lock goes with the work, which a cancelled request does not stop.
            let work = move || {
                *built = Some(Built {
                    forms: build(base.as_deref(), &parts),
                    base,
                    parts,
                });
                built
            };
            built = offload(work).await?;
        }
        let Some(forms) = built.as_ref().and_then(|built| built.forms.as_ref()) else {
            return Ok(None);
        };
        let gzip = list(request, &header::ACCEPT_ENCODING).any(|coding| coding == b"gzip");
        let mut response = forms[form][usize::from(gzip)].respond(request, [JSON, PROTOBUF][form]);
        response
            .headers_mut()
            .append(header::VARY, HeaderValue::from_static("Accept-Encoding"));
        if gzip && response.status().is_success() {
            response
                .headers_mut()
                .insert(header::CONTENT_ENCODING, HeaderValue::from_static("gzip"));
        }
        Ok(Some(response))
    }

    async fn parts(&self, snapshot: &Snapshot, client: &Client) -> Vec<Part> {
        self.specs.forget_deleted();
        let mut routes: Vec<_> = snapshot.remote().collect();
        routes.sort_by_key(|route| (Reverse(route.spec.group_priority), &route.spec.name));
        let parts = routes.into_iter().map(|route| async move {
            let documents = self
                .specs
                .of(route, Form::V2, client)
                .await
                .into_iter()
                .filter_map(|spec| spec.document)
                .collect();
            Part {
                name: route.spec.name.clone(),
                replaces: route.spec.source == Source::Manifest || route.is_shared(),
                documents,
            }
        });
        join_all(parts)
            .await
            .into_iter()
            .filter(|part| part.replaces || !part.documents.is_empty())
            .collect()
    }
}

fn build(base: Option<&[u8]>, parts: &[Part]) -> Option<[[Tagged; 2]; 2]> {
    let unusable = |cause: &str| tracing::warn!(cause = %text::printable(cause), "kube-apiserver's OpenAPI v2 cannot be merged, so it is served as it is");
    let mut merged: Value = base
        .map_or(Ok(spec::empty_v2()), serde_json::from_slice)
        .map_err(|error| unusable(&error.to_string()))
        .ok()?;
    let is_known = |part: &Part| {
        let prefix = part.name.path();
        merged["paths"]
            .as_object()
            .is_some_and(|paths| paths.keys().any(|path| spec::is_under(path, &prefix)))
    };
    let news: Vec<_> = parts
        .iter()
        .filter(|part| {
            if is_known(part) {
                part.replaces
            } else {
                !part.documents.is_empty()
            }
        })
        .collect();
    if news.is_empty() && base.is_some() {
        return None;
    }
    let prefixes: Vec<_> = news.iter().map(|part| part.name.path()).collect();
    spec::retain_paths(&mut merged, spec::V2_SECTIONS, |path| {
        !prefixes.iter().any(|prefix| spec::is_under(path, prefix))
    });
    for (part, document) in news
        .iter()
        .flat_map(|part| part.documents.iter().map(move |document| (part, document)))
    {
        let parsed = serde_json::from_slice(document).map_err(|error| error.to_string());
        if let Err(cause) =
            parsed.and_then(|document| spec::merge(&mut merged, document, spec::V2_SECTIONS))
        {
            tracing::warn!(apiservice = %part.name, %cause, "an OpenAPI document is left out");
        }
    }
    let protobuf = gnostic::encode(&merged)
        .map_err(|cause| unusable(&cause))
        .ok()?;
    Some([merged.to_string().into_bytes(), protobuf].map(|plain| {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
        let gzipped = encoder
            .write_all(&plain)
            .and_then(|()| encoder.finish())
            .unwrap_or_default();
        let plain = Tagged::new(plain.into());
        [
            plain.clone(),
            Tagged {
                body: gzipped.into(),
                ..plain
            },
        ]
    }))
}
