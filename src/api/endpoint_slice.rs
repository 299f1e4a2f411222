//! The parts of an EndpointSlice that resolving needs.

use std::num::NonZeroU16;

use k8s_openapi::api::discovery::v1 as k8s;

use super::{
    field::{Findings, ObjectKey},
    names,
    origin::{Origin, TrustLevel},
};
use crate::net::address::{self, Host};

const SERVICE_LABEL: &str = "kubernetes.io/service-name";

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct EndpointSlice {
    pub trust_level: TrustLevel,
    pub service: Option<ObjectKey>,
    pub ports: Box<[(Box<str>, NonZeroU16)]>,
    pub endpoints: Box<[Endpoint]>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Endpoint {
    pub host: Host,
    pub condition: Condition,
    pub node: Option<Box<str>>,
    pub zone: Option<Box<str>>,
}

/// Ordered from most to least willing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Condition {
    Ready,
    /// Terminating, but still serving.
    Draining,
    NotReady,
}

impl EndpointSlice {
    pub(crate) fn read(
        object: &k8s::EndpointSlice,
        origin: Origin,
        findings: &mut Findings,
    ) -> Self {
        let key = ObjectKey::of(origin.cluster, &object.metadata);
        findings.check(
            "metadata.name",
            &key.name,
            names::is_subdomain,
            names::SUBDOMAIN_RULE,
        );
        findings.check(
            "metadata.namespace",
            &key.namespace,
            names::is_label,
            names::LABEL_RULE,
        );
        findings.labels(object.metadata.labels.as_ref());
        let service = object
            .metadata
            .labels
            .as_ref()
            .and_then(|labels| labels.get(SERVICE_LABEL));
        if service.is_none() {
            findings.warn(
                "metadata.labels",
                format_args!("without {SERVICE_LABEL} the slice belongs to no Service"),
            );
        }
        let known = |kind: &str| matches!(kind, "IPv4" | "IPv6" | "FQDN");
        findings.check(
            "addressType",
            &object.address_type,
            known,
            "must be IPv4, IPv6 or FQDN",
        );
        if object.endpoints.len() > 1000 {
            findings.error("endpoints", "may have at most 1000 items");
        }
        let endpoints = object.endpoints.iter().enumerate();
        let endpoints = endpoints
            .filter_map(|(index, endpoint)| {
                read_endpoint(index, endpoint, &object.address_type, origin, findings)
            })
            .collect();
        Self {
            trust_level: origin.trust_level,
            service: service.map(|name| ObjectKey::new(origin.cluster, &key.namespace, name)),
            ports: read_ports(object.ports.as_deref().unwrap_or_default(), findings),
            endpoints,
        }
    }
}

fn read_ports(
    ports: &[k8s::EndpointPort],
    findings: &mut Findings,
) -> Box<[(Box<str>, NonZeroU16)]> {
    if ports.len() > 20_000 {
        findings.error("ports", "may have at most 20000 items");
        return Box::default();
    }
    let (mut seen, mut kept) = (Vec::new(), Vec::new());
    for (index, port) in ports.iter().enumerate() {
        let (at, name) = (
            format_args!("ports[{index}]"),
            port.name.as_deref().unwrap_or_default(),
        );
        findings.port_entry(at, name, port.protocol.as_deref(), &mut seen);
        if let Some(protocol) = &port.app_protocol {
            findings.check(
                format_args!("{at}.appProtocol"),
                protocol,
                names::is_qualified_name,
                "is not a qualified name",
            );
        }
        // Kubernetes stores any number here, or none.
        match port
            .port
            .and_then(|number| NonZeroU16::new(number.try_into().ok()?))
        {
            Some(number) => kept.push((name.into(), number)),
            None => findings.warn(
                format_args!("{at}.port"),
                "is not between 1 and 65535, so the port is not used",
            ),
        }
    }
    kept.into()
}

fn read_endpoint(
    index: usize,
    endpoint: &k8s::Endpoint,
    address_type: &str,
    origin: Origin,
    findings: &mut Findings,
) -> Option<Endpoint> {
    let at = format_args!("endpoints[{index}]");
    if !(1..=100).contains(&endpoint.addresses.len()) {
        findings.error(
            format_args!("{at}.addresses"),
            "must have between 1 and 100 items",
        );
    }
    let mut first = None;
    for (position, text) in endpoint.addresses.iter().enumerate() {
        match read_host(text, address_type, origin) {
            Ok(host) if position == 0 => first = host,
            Ok(_) => {}
            Err(rule) => findings.error(
                format_args!("{at}.addresses[{position}]"),
                format_args!("{text:?} {rule}"),
            ),
        }
    }
    if let Some(node) = &endpoint.node_name {
        findings.check(
            format_args!("{at}.nodeName"),
            node,
            names::is_subdomain,
            names::SUBDOMAIN_RULE,
        );
    }
    if let Some(hostname) = &endpoint.hostname {
        findings.check(
            format_args!("{at}.hostname"),
            hostname,
            names::is_label,
            names::LABEL_RULE,
        );
    }
    if endpoint
        .hints
        .as_ref()
        .and_then(|hints| hints.for_zones.as_ref())
        .is_some_and(|zones| zones.len() > 8)
    {
        findings.error(
            format_args!("{at}.hints.forZones"),
            "may have at most 8 items",
        );
    }
    let conditions = endpoint.conditions.clone().unwrap_or_default();
    let condition = match (conditions.ready, conditions.serving, conditions.terminating) {
        (None | Some(true), _, _) => Condition::Ready,
        (_, None | Some(true), Some(true)) => Condition::Draining,
        _ => Condition::NotReady,
    };
    let text = |value: &Option<String>| value.as_deref().map(Into::into);
    Some(Endpoint {
        host: first?,
        condition,
        node: text(&endpoint.node_name),
        zone: text(&endpoint.zone),
    })
}

/// `None` if the address type is unknown, which is reported once for the slice.
fn read_host(text: &str, address_type: &str, origin: Origin) -> Result<Option<Host>, &'static str> {
    let ip = match address_type {
        "IPv4" => std::net::IpAddr::V4(
            text.parse()
                .map_err(|_| "must be an IPv4 address, as addressType says")?,
        ),
        "IPv6" => {
            let ip = text
                .parse()
                .ok()
                .filter(|ip: &std::net::Ipv6Addr| ip.to_ipv4_mapped().is_none());
            ip.ok_or("must be an IPv6 address, as addressType says")?
                .into()
        }
        "FQDN" => {
            let name = text.strip_suffix('.').unwrap_or(text);
            let valid = name.contains('.')
                && names::is_subdomain(name)
                && name.split('.').all(names::is_label);
            return if valid {
                Ok(Some(Host::parse(text)))
            } else {
                Err("must be a domain name of at least two labels")
            };
        }
        _ => return Ok(None),
    };
    if address::is_node_local(ip)
        && !(ip.is_loopback() && origin.trust_level == TrustLevel::Operator)
    {
        return Err("may not be unspecified, loopback, link-local or link-local multicast");
    }
    Ok(Some(Host::Ip(ip)))
}
