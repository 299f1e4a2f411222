//! An APIService, with the settings that its `portico/` annotations give.

use std::{collections::BTreeMap, fmt, num::NonZeroU16, str::FromStr, time::Duration};

use bytes::Bytes;
use k8s_openapi::kube_aggregator::pkg::apis::apiregistration::v1 as k8s;
use rustls::pki_types::ServerName;

use super::{
    duration,
    field::{Findings, ObjectKey, Severity},
    names,
    origin::{Origin, Source, TrustLevel},
};
use crate::net::address::Address;

pub(crate) const GROUP: &str = "apiregistration.k8s.io";

const ANNOTATIONS: [&str; 7] = [
    "portico/routing",
    "portico/url",
    "portico/server-name",
    "portico/response-timeout",
    "portico/max-requests",
    "portico/max-watches",
    "portico/keep-discovery",
];

/// `VERSION.GROUP`, the name of an APIService.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Name(std::sync::Arc<str>);

impl Name {
    pub(crate) fn new(name: &str) -> Self {
        Self(name.into())
    }

    pub(crate) fn as_str(&self) -> &str {
        &self.0
    }

    pub(crate) fn version(&self) -> &str {
        self.0
            .split_once('.')
            .map_or(&self.0, |(version, _)| version)
    }

    pub(crate) fn group(&self) -> &str {
        self.0.split_once('.').map_or("", |(_, group)| group)
    }

    /// `apis/GROUP/VERSION`, or `api/v1` for the core group.
    pub(crate) fn path(&self) -> String {
        match self.group() {
            "" => format!("api/{}", self.version()),
            group => format!("apis/{group}/{}", self.version()),
        }
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct ApiService {
    pub name: Name,
    pub source: Source,
    pub labels: BTreeMap<String, String>,
    pub group_priority: i32,
    pub version_priority: i32,
    /// `None` for a local APIService.
    pub backend: Option<BackendSpec>,
    pub response_timeout: Option<Duration>,
    pub max_requests: Option<usize>,
    pub max_watches: Option<usize>,
    pub keep_discovery: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct BackendSpec {
    pub trust_level: TrustLevel,
    pub location: Location,
    pub server_name: ServerName<'static>,
    pub trust: TrustSpec,
    pub routing: Option<Routing>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Location {
    Service { key: ObjectKey, port: NonZeroU16 },
    Url(Address),
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Service { key, port } => write!(f, "{key}:{port}"),
            Self::Url(address) => write!(f, "https://{address}"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum TrustSpec {
    SystemRoots,
    /// PEM.
    Bundle(Bytes),
    Insecure,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Routing {
    ClusterIp,
    Endpoints,
}

impl FromStr for Routing {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.to_ascii_lowercase().as_str() {
            "cluster-ip" | "clusterip" => Ok(Self::ClusterIp),
            "endpoints" | "endpoint" => Ok(Self::Endpoints),
            _ => Err("expected cluster-ip or endpoints"),
        }
    }
}

/// A backend as an APIService or an `APIRoute` spells it. The last two have their field names.
pub(crate) struct BackendFields<'a> {
    pub at: &'a str,
    pub service: Option<&'a k8s::ServiceReference>,
    pub ca_bundle: &'a [u8],
    pub insecure: bool,
    pub routing: Option<Routing>,
    pub url: (&'a str, Option<&'a str>),
    pub server_name: (&'a str, Option<&'a str>),
}

impl BackendFields<'_> {
    /// `None` if they name no backend, or name one wrongly.
    pub(crate) fn read(&self, origin: Origin, findings: &mut Findings) -> Option<BackendSpec> {
        let at = self.at;
        if self.insecure && !self.ca_bundle.is_empty() {
            findings.error(
                format_args!("{at}.insecureSkipTLSVerify"),
                "may not be true if caBundle is present",
            );
        }
        let (location, default_name) = match (self.url, self.service) {
            ((field, Some(url)), _) => {
                let address = Address::from_url(url)
                    .map_err(|error| findings.error(field, format_args!("{url:?} {error}")))
                    .ok()?;
                let name = address.host.to_string();
                (Location::Url(address), name)
            }
            (_, Some(service)) => {
                let mut required = |field, value: &Option<String>| {
                    let value = value.clone().unwrap_or_default();
                    findings.check(
                        format_args!("{at}.service.{field}"),
                        &value,
                        |value| !value.is_empty(),
                        "",
                    );
                    value
                };
                let key = ObjectKey::new(
                    origin.cluster,
                    &required("namespace", &service.namespace),
                    &required("name", &service.name),
                );
                let port = findings.port(
                    format_args!("{at}.service.port"),
                    service.port.unwrap_or(443),
                )?;
                if key.name.is_empty() || key.namespace.is_empty() {
                    return None;
                }
                let name = format!("{}.{}.svc", key.name, key.namespace);
                (Location::Service { key, port }, name)
            }
            _ => return None,
        };
        let name = self.server_name.1.unwrap_or(&default_name);
        let server_name = ServerName::try_from(name.to_owned()).unwrap_or_else(|_| {
            let field = self
                .server_name
                .1
                .map_or(format!("{at}.service"), |_| self.server_name.0.to_owned());
            findings.error(
                field,
                format_args!("{name:?} is not a valid TLS server name"),
            );
            // No certificate is for this address, so the route answers 503 instead of vanishing.
            std::net::Ipv4Addr::UNSPECIFIED.into()
        });
        let trust = match (self.ca_bundle, self.insecure) {
            ([], true) => TrustSpec::Insecure,
            ([], false) => TrustSpec::SystemRoots,
            (pem, _) => TrustSpec::Bundle(Bytes::copy_from_slice(pem)),
        };
        Some(BackendSpec {
            trust_level: origin.trust_level,
            location,
            server_name,
            trust,
            routing: self.routing,
        })
    }
}

struct Annotations<'a> {
    all: &'a BTreeMap<String, String>,
    origin: Origin,
}

impl<'a> Annotations<'a> {
    fn field(key: &str) -> String {
        format!("metadata.annotations[{key}]")
    }

    fn parse<T, E: fmt::Display>(
        &self,
        key: &str,
        parse: fn(&str) -> Result<T, E>,
        findings: &mut Findings,
    ) -> Option<T> {
        let text = self.all.get(key)?;
        // kube-apiserver has accepted a cluster's object, so a bad value costs only its setting.
        let severity = if self.origin.source == Source::Manifest {
            Severity::Error
        } else {
            Severity::Warning
        };
        parse(text)
            .map_err(|error| {
                findings.add(
                    severity,
                    Self::field(key),
                    format_args!("{text:?}: {error}"),
                );
            })
            .ok()
    }

    /// An annotation that could aim the proxy certificate somewhere new.
    fn manifest_only(&self, key: &str, findings: &mut Findings) -> Option<&'a str> {
        let text = self.all.get(key)?;
        if self.origin.trust_level == TrustLevel::Restricted {
            findings.warn(Self::field(key), "is ignored: it works in manifests only");
            return None;
        }
        Some(text)
    }
}

impl ApiService {
    pub(crate) fn read(object: &k8s::APIService, origin: Origin, findings: &mut Findings) -> Self {
        let (no_spec, no_annotations) = (k8s::APIServiceSpec::default(), BTreeMap::new());
        let spec = object.spec.as_ref().unwrap_or(&no_spec);
        let name = read_name(
            object.metadata.name.as_deref().unwrap_or_default(),
            spec,
            findings,
        );
        findings.labels(object.metadata.labels.as_ref());
        for (field, value, most) in [
            ("groupPriorityMinimum", spec.group_priority_minimum, 20_000),
            ("versionPriority", spec.version_priority, 1000),
        ] {
            if !(1..=most).contains(&value) {
                findings.error(
                    format_args!("spec.{field}"),
                    format_args!("must be positive and less than {most}"),
                );
            }
        }

        let annotations = Annotations {
            all: object
                .metadata
                .annotations
                .as_ref()
                .unwrap_or(&no_annotations),
            origin,
        };
        for key in annotations
            .all
            .keys()
            .filter(|key| key.starts_with("portico/") && !ANNOTATIONS.contains(&key.as_str()))
        {
            findings.warn(
                Annotations::field(key),
                format_args!("unknown annotation{}", names::suggestion(key, ANNOTATIONS)),
            );
        }
        let fields = BackendFields {
            at: "spec",
            service: spec.service.as_ref(),
            ca_bundle: spec.ca_bundle.as_ref().map_or(&[], |bundle| &bundle.0),
            insecure: spec.insecure_skip_tls_verify.unwrap_or_default(),
            routing: annotations.parse("portico/routing", str::parse, findings),
            url: (
                &Annotations::field("portico/url"),
                annotations.manifest_only("portico/url", findings),
            ),
            server_name: (
                &Annotations::field("portico/server-name"),
                annotations.manifest_only("portico/server-name", findings),
            ),
        };
        let backend = if fields.service.is_some() || fields.url.1.is_some() {
            if name.group() == GROUP {
                findings.warn(
                    "spec.group",
                    format_args!("{GROUP} is always local, so its backend is not used"),
                );
            }
            fields
                .read(origin, findings)
                .filter(|_| name.group() != GROUP)
        } else {
            if !fields.ca_bundle.is_empty() {
                findings.error("spec.caBundle", "local APIServices may not have a caBundle");
            }
            if fields.insecure {
                findings.error(
                    "spec.insecureSkipTLSVerify",
                    "local APIServices may not have insecureSkipTLSVerify",
                );
            }
            None
        };
        let mut limit = |key| {
            annotations
                .parse(key, str::parse::<std::num::NonZeroUsize>, findings)
                .map(Into::into)
        };
        Self {
            name,
            source: origin.source,
            labels: object.metadata.labels.clone().unwrap_or_default(),
            group_priority: spec.group_priority_minimum,
            version_priority: spec.version_priority,
            backend,
            max_requests: limit("portico/max-requests"),
            max_watches: limit("portico/max-watches"),
            response_timeout: annotations.parse(
                "portico/response-timeout",
                duration::positive,
                findings,
            ),
            keep_discovery: annotations
                .parse("portico/keep-discovery", str::parse, findings)
                .unwrap_or_default(),
        }
    }
}

fn read_name(name: &str, spec: &k8s::APIServiceSpec, findings: &mut Findings) -> Name {
    let (group, version) = (
        spec.group.as_deref().unwrap_or_default(),
        spec.version.as_deref().unwrap_or_default(),
    );
    let expected = format!("{version}.{group}");
    if name != expected {
        findings.error(
            "metadata.name",
            format_args!("must be `spec.version+\".\"+spec.group`: {expected:?}"),
        );
    }
    if !group.is_empty() {
        findings.check(
            "spec.group",
            group,
            names::is_subdomain,
            names::SUBDOMAIN_RULE,
        );
    } else if version != "v1" {
        findings.error(
            "spec.group",
            "only v1 may have an empty group and it better be legacy kube",
        );
    }
    findings.check(
        "spec.version",
        version,
        names::is_letter_label,
        names::LETTER_LABEL_RULE,
    );
    Name::new(name)
}
