//! One validated object of a manifest.

use std::{fmt, sync::Arc};

use serde_json::Value;

use super::{decode::decode, kind::Kind};
use crate::{
    api::{
        api_route::ApiRoute,
        api_service::{ApiService, BackendSpec, TrustSpec},
        endpoint_slice::EndpointSlice,
        field::{Findings, ObjectKey, Severity},
        origin::{ClusterId, Origin},
        service::Service,
    },
    tls::pem,
};

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Object {
    ApiService(Arc<ApiService>),
    ApiRoute(Arc<ApiRoute>),
    Service(ObjectKey, Arc<Service>),
    Slice(ObjectKey, Arc<EndpointSlice>),
}

/// Kind and name, which together identify the object.
impl fmt::Display for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::ApiService(api_service) => write!(f, "APIService {}", api_service.name),
            Self::ApiRoute(route) => write!(f, "APIRoute {}", route.name),
            Self::Service(key, _) => write!(f, "Service {key}"),
            Self::Slice(key, _) => write!(f, "EndpointSlice {key}"),
        }
    }
}

impl Object {
    /// `None` if the document cannot be decoded at all.
    pub(super) fn read(mut document: Value, kind: Kind, findings: &mut Findings) -> Option<Self> {
        join_wrapped_bundles(&mut document);

        let mut validation = Findings::default();
        let object = match kind {
            Kind::ApiService => {
                let decoded = decode(document, findings)?;
                let api_service = ApiService::read(&decoded, Origin::MANIFEST, &mut validation);
                if let Some(backend) = &api_service.backend {
                    check_bundle("spec", backend, &mut validation);
                }
                Self::ApiService(Arc::new(api_service))
            }
            Kind::ApiRoute => {
                let decoded = decode(document, findings)?;
                let route = ApiRoute::read(&decoded, &mut validation);
                for (name, backend) in &route.backends {
                    check_bundle(&format!("spec.backends.{name}"), backend, &mut validation);
                }
                Self::ApiRoute(Arc::new(route))
            }
            Kind::Service => {
                let decoded = decode(document, findings)?;
                let service = Service::read(&decoded, Origin::MANIFEST, &mut validation);
                let key = ObjectKey::of(ClusterId::HOME, &decoded.metadata);
                Self::Service(key, Arc::new(service))
            }
            Kind::EndpointSlice => {
                let decoded = decode(document, findings)?;
                let slice = EndpointSlice::read(&decoded, Origin::MANIFEST, &mut validation);
                let key = ObjectKey::of(ClusterId::HOME, &decoded.metadata);
                Self::Slice(key, Arc::new(slice))
            }
        };

        // A field that could not be decoded was left out, and need not be reported as missing too.
        for undecoded in &findings.0 {
            if undecoded.severity == Severity::Error {
                let field = &undecoded.field;
                validation.0.retain(|later| !later.field.starts_with(field));
            }
        }
        findings.0.extend(validation.0);

        Some(object)
    }
}

/// Go skips line breaks in base64, and people wrap long bundles.
fn join_wrapped_bundles(document: &mut Value) {
    let Some(spec) = document.get_mut("spec") else {
        return;
    };

    join_bundle(spec);
    if let Some(Value::Object(backends)) = spec.get_mut("backends") {
        backends.values_mut().for_each(join_bundle);
    }
}

fn join_bundle(backend: &mut Value) {
    if let Some(Value::String(bundle)) = backend.get_mut("caBundle") {
        bundle.retain(|character| !character.is_ascii_whitespace());
    }
}

fn check_bundle(at: &str, backend: &BackendSpec, findings: &mut Findings) {
    let TrustSpec::Bundle(bundle) = &backend.trust else {
        return;
    };

    let field = format!("{at}.caBundle");
    if let Err(error) = pem::bundle(bundle) {
        findings.warn(field, format_args!("{error}, so every request will fail"));
    } else if let Err(error) = pem::certificates(bundle) {
        findings.warn(field, format_args!("{error}, which is skipped"));
    }
}
