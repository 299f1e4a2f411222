//! From one file's text to validated objects, with everything that is wrong with them.

use std::{fmt, sync::Arc};

use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_path_to_error::Segment;

use super::documents;
use crate::{
    api::{
        api_route::{self, ApiRoute},
        api_service::{ApiService, BackendSpec, TrustSpec},
        endpoint_slice::EndpointSlice,
        field::{Findings, ObjectKey, Severity},
        names,
        origin::{ClusterId, Origin},
        service::Service,
    },
    tls::pem,
};

/// The kinds that portico reads, with their API versions.
const KINDS: [(&str, &str); 4] = [
    ("APIService", "apiregistration.k8s.io/v1"),
    ("Service", "v1"),
    ("EndpointSlice", "discovery.k8s.io/v1"),
    ("APIRoute", api_route::API_VERSION),
];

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
            Self::ApiService(it) => write!(f, "APIService {}", it.name),
            Self::ApiRoute(it) => write!(f, "APIRoute {}", it.name),
            Self::Service(key, _) => write!(f, "Service {key}"),
            Self::Slice(key, _) => write!(f, "EndpointSlice {key}"),
        }
    }
}

#[derive(Debug, Default)]
pub(crate) struct Manifest {
    pub objects: Vec<Object>,
    pub problems: Vec<(Severity, String)>,
}

impl Manifest {
    pub(crate) fn parse(text: &str, max_depth: usize) -> Self {
        let mut manifest = Self::default();
        match documents::parse(text, max_depth) {
            Ok(documents) if documents.is_empty() => {
                manifest
                    .problems
                    .push((Severity::Warning, "holds no document".into()));
            }
            Ok(documents) => {
                for (index, document) in documents.into_iter().enumerate() {
                    manifest.read(document, &format!("document {}", index + 1), None);
                }
            }
            Err(error) => manifest.problems.push((Severity::Error, error.to_string())),
        }
        manifest
    }

    pub(crate) fn is_valid(&self) -> bool {
        self.problems
            .iter()
            .all(|(severity, _)| *severity == Severity::Warning)
    }

    /// The items of a typed list, such as a `ServiceList`, take their kind from it.
    fn read(&mut self, mut document: Value, place: &str, inherited: Option<(&str, &str)>) {
        let text = |field: &str| document[field].as_str().map(str::to_owned);
        let kind = text("kind")
            .or(inherited.map(|(kind, _)| kind.into()))
            .unwrap_or_default();
        let version = text("apiVersion")
            .or(inherited.map(|(_, version)| version.into()))
            .unwrap_or_default();
        let items = match &mut document {
            Value::Object(fields) if kind.ends_with("List") => fields.get_mut("items"),
            Value::Object(_) => None,
            Value::Array(_) => Some(&mut document),
            _ => {
                return self.problems.push((
                    Severity::Error,
                    format!("{place}: is not a Kubernetes object"),
                ));
            }
        };
        match items.map(Value::take) {
            Some(Value::Array(items)) => {
                let inherited = kind
                    .strip_suffix("List")
                    .filter(|kind| !kind.is_empty())
                    .map(|kind| (kind, &*version));
                for (index, item) in items.into_iter().enumerate() {
                    self.read(item, &format!("{place}, item {}", index + 1), inherited);
                }
            }
            Some(Value::Null) => {}
            Some(_) => self
                .problems
                .push((Severity::Error, format!("{place}: items: must be a list"))),
            None => self.read_object(document, place, &kind, &version),
        }
    }

    fn read_object(&mut self, document: Value, place: &str, kind: &str, version: &str) {
        let label = match (
            document["metadata"]["namespace"].as_str(),
            document["metadata"]["name"].as_str(),
        ) {
            (Some(namespace), Some(name)) if !kind.is_empty() => {
                format!("{kind} {namespace}/{name}")
            }
            (None, Some(name)) if !kind.is_empty() => format!("{kind} {name}"),
            _ => place.to_owned(),
        };
        let mut findings = Findings::default();
        if KINDS.contains(&(kind, version)) {
            self.objects.extend(convert(document, kind, &mut findings));
        } else {
            explain_skip(&document, kind, version, &mut findings);
        }
        let lines = findings.0.into_iter().map(|it| {
            (
                it.severity,
                format!("{label}: {}: {}", it.field, it.message),
            )
        });
        self.problems.extend(lines);
    }
}

/// Other kinds are skipped in silence, but a near miss would silently lose a route.
fn explain_skip(document: &Value, kind: &str, version: &str, findings: &mut Findings) {
    let group = |version: &'_ str| {
        version
            .split_once('/')
            .map_or(String::new(), |(group, _)| group.to_owned())
    };
    let namesake = KINDS
        .iter()
        .find(|(known, _)| known.eq_ignore_ascii_case(kind));
    let ours = KINDS
        .iter()
        .find(|(_, known)| *known != "v1" && group(known) == group(version));
    match (namesake, ours) {
        _ if kind.is_empty()
            && ["apiVersion", "metadata", "spec"]
                .iter()
                .any(|field| document.get(field).is_some()) =>
        {
            findings.error("kind", "is required");
        }
        _ if kind.is_empty() => findings.warn("kind", "is missing, so the document is skipped"),
        (Some((known, wanted)), _) if *known != kind && *wanted == version => {
            findings.error("kind", format_args!("must be spelt {known:?}"));
        }
        // Other groups have a kind named Service.
        (Some((known, wanted)), _) if *known != "Service" || group(version).is_empty() => {
            findings.error("apiVersion", format_args!("{version:?} must be {wanted:?}"));
        }
        (None, Some((known, _))) if kind != "Config" && !kind.ends_with("List") => {
            findings.error(
                "kind",
                format_args!(
                    "{kind:?} is not a kind of {version}{}",
                    names::suggestion(kind, [*known])
                ),
            );
        }
        _ => {}
    }
}

fn convert(mut document: Value, kind: &str, findings: &mut Findings) -> Option<Object> {
    join_wrapped_bundles(&mut document);
    let mut rules = Findings::default();
    let object = match kind {
        "APIService" => {
            let api_service =
                ApiService::read(&decode(document, findings)?, Origin::MANIFEST, &mut rules);
            check_bundle("spec", api_service.backend.as_ref(), &mut rules);
            Object::ApiService(Arc::new(api_service))
        }
        "APIRoute" => {
            let route = ApiRoute::read(&decode(document, findings)?, &mut rules);
            for (name, backend) in &route.backends {
                check_bundle(&format!("spec.backends.{name}"), Some(backend), &mut rules);
            }
            Object::ApiRoute(Arc::new(route))
        }
        "Service" => {
            let object = decode(document, findings)?;
            let service = Service::read(&object, Origin::MANIFEST, &mut rules);
            Object::Service(
                ObjectKey::of(ClusterId::HOME, &object.metadata),
                Arc::new(service),
            )
        }
        _ => {
            let object = decode(document, findings)?;
            let slice = EndpointSlice::read(&object, Origin::MANIFEST, &mut rules);
            Object::Slice(
                ObjectKey::of(ClusterId::HOME, &object.metadata),
                Arc::new(slice),
            )
        }
    };
    // A field that could not be decoded was left out, and need not be reported as missing too.
    let undecoded: Vec<_> = findings
        .0
        .iter()
        .filter(|it| it.severity == Severity::Error)
        .map(|it| it.field.clone())
        .collect();
    findings.0.extend(
        rules
            .0
            .into_iter()
            .filter(|it| !undecoded.iter().any(|field| it.field.starts_with(field))),
    );
    Some(object)
}

/// Go skips line breaks in base64, and people wrap long bundles.
fn join_wrapped_bundles(document: &mut Value) {
    fn join(holder: &mut Value) {
        if let Some(Value::String(bundle)) = holder.get_mut("caBundle") {
            bundle.retain(|character| !character.is_ascii_whitespace());
        }
    }
    let Some(spec) = document.get_mut("spec") else {
        return;
    };
    join(spec);
    if let Some(Value::Object(backends)) = spec.get_mut("backends") {
        backends.values_mut().for_each(join);
    }
}

fn check_bundle(at: &str, backend: Option<&BackendSpec>, findings: &mut Findings) {
    let Some(BackendSpec {
        trust: TrustSpec::Bundle(bundle),
        ..
    }) = backend
    else {
        return;
    };

    let field = format!("{at}.caBundle");
    if let Err(error) = pem::bundle(bundle) {
        findings.warn(field, format_args!("{error}, so every request will fail"));
    } else if let Err(error) = pem::certificates(bundle) {
        findings.warn(field, format_args!("{error}, which is skipped"));
    }
}

/// Decodes with a warning for each unknown field. A field of the wrong type is reported and taken out,
/// so that the next fault can be found.
fn decode<T: DeserializeOwned>(mut document: Value, findings: &mut Findings) -> Option<T> {
    for _ in 0..32 {
        let mut unknown = Vec::new();
        let mut note = |path: serde_ignored::Path<'_>| unknown.push(field_path(&path));
        let error = match serde_path_to_error::deserialize(serde_ignored::Deserializer::new(
            &document, &mut note,
        )) {
            Ok(object) => {
                for field in unknown.iter().filter(|field| !field.starts_with("status")) {
                    findings.warn(field, "unknown field, ignored");
                }
                return Some(object);
            }
            Err(error) => error,
        };
        let field = error.path().to_string();
        if field.ends_with("caBundle") {
            findings.error(
                field,
                "must be the base64 of a PEM file, as `base64 ca.crt` prints it",
            );
        } else {
            findings.error(field, error.inner());
        }
        remove(&mut document, &error.path().iter().collect::<Vec<_>>())?;
    }
    None
}

fn remove(value: &mut Value, path: &[&Segment]) -> Option<()> {
    match path {
        [Segment::Map { key }] => value.as_object_mut()?.remove(key).map(drop),
        [Segment::Map { key }, rest @ ..] => remove(value.get_mut(key)?, rest),
        [Segment::Seq { index }, rest @ ..] => remove(value.get_mut(index)?, rest),
        _ => None,
    }
}

fn field_path(path: &serde_ignored::Path<'_>) -> String {
    use serde_ignored::Path;
    match path {
        Path::Root => String::new(),
        Path::Seq { parent, index } => format!("{}[{index}]", field_path(parent)),
        Path::Map { parent, key } => format!("{}.{key}", field_path(parent))
            .trim_start_matches('.')
            .to_owned(),
        Path::Some { parent }
        | Path::NewtypeStruct { parent }
        | Path::NewtypeVariant { parent } => field_path(parent),
    }
}
