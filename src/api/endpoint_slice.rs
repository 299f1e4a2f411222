//! The parts of an EndpointSlice that resolving needs.

use std::{
    collections::HashSet,
    fmt::Display,
    net::{IpAddr, Ipv6Addr},
    num::NonZeroU16,
};

use k8s_openapi::api::discovery::v1 as k8s;

use super::{
    field::{self, Findings, ObjectKey, Syntax},
    names,
    origin::{Origin, TrustLevel},
};
use crate::net::address::{self, Host};

const SERVICE_LABEL: &str = "kubernetes.io/service-name";

/// kube-apiserver's limits.
const MAX_ENDPOINTS: usize = 1000;
const MAX_PORTS: usize = 20_000;
const MAX_ADDRESSES: usize = 100;
const MAX_ZONE_HINTS: usize = 8;

const ADDRESS_TYPE: Syntax = Syntax {
    accepts: |address_type| matches!(address_type, "IPv4" | "IPv6" | "FQDN"),
    message: "must be IPv4, IPv6 or FQDN",
};

const APP_PROTOCOL: Syntax = Syntax {
    accepts: names::is_qualified_name,
    message: "is not a qualified name",
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct EndpointSlice {
    pub trust_level: TrustLevel,
    pub service: Option<ObjectKey>,
    /// The number of each port, by its name.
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

impl Condition {
    /// As in Kubernetes, an endpoint is ready and serving unless it says otherwise.
    fn of(endpoint: &k8s::Endpoint) -> Self {
        let conditions = endpoint.conditions.clone().unwrap_or_default();
        let is_ready = conditions.ready.unwrap_or(true);
        let is_serving = conditions.serving.unwrap_or(true);
        let is_terminating = conditions.terminating.unwrap_or(false);

        if is_ready {
            Self::Ready
        } else if is_serving && is_terminating {
            Self::Draining
        } else {
            Self::NotReady
        }
    }
}

#[derive(Debug, thiserror::Error)]
enum InvalidAddress {
    #[error("must be an IPv4 address, as addressType says")]
    NotIpv4,
    #[error("must be an IPv6 address, as addressType says")]
    NotIpv6,
    #[error("must be a domain name of at least two labels")]
    NotDomainName,
    #[error("may not be unspecified, loopback, link-local or link-local multicast")]
    NodeLocal,
}

impl EndpointSlice {
    pub(crate) fn read(
        object: &k8s::EndpointSlice,
        origin: Origin,
        findings: &mut Findings,
    ) -> Self {
        let key = ObjectKey::of(origin.cluster, &object.metadata);
        findings.check("metadata.name", &key.name, Syntax::SUBDOMAIN);
        findings.check("metadata.namespace", &key.namespace, Syntax::LABEL);
        findings.labels(&object.metadata);

        let ports = object.ports.as_deref().unwrap_or_default();

        Self {
            trust_level: origin.trust_level,
            service: read_service(object, &key, findings),
            endpoints: read_endpoints(object, origin.trust_level, findings),
            ports: read_ports(ports, findings),
        }
    }
}

fn read_service(
    object: &k8s::EndpointSlice,
    slice: &ObjectKey,
    findings: &mut Findings,
) -> Option<ObjectKey> {
    let labels = object.metadata.labels.as_ref();
    let Some(name) = labels.and_then(|labels| labels.get(SERVICE_LABEL)) else {
        let message = format_args!("without {SERVICE_LABEL} the slice belongs to no Service");
        findings.warn("metadata.labels", message);
        return None;
    };

    Some(ObjectKey::new(slice.cluster, &slice.namespace, name))
}

fn read_ports(
    ports: &[k8s::EndpointPort],
    findings: &mut Findings,
) -> Box<[(Box<str>, NonZeroU16)]> {
    if ports.len() > MAX_PORTS {
        findings.error("ports", at_most(MAX_PORTS));
        return Box::default();
    }

    let mut names = HashSet::new();
    let mut usable = Vec::new();
    for (index, port) in ports.iter().enumerate() {
        let at = format_args!("ports[{index}]");
        let name = port.name.as_deref().unwrap_or_default();

        findings.port_entry(at, name, port.protocol.as_deref(), &mut names);
        if let Some(protocol) = &port.app_protocol {
            findings.check(format_args!("{at}.appProtocol"), protocol, APP_PROTOCOL);
        }

        // Kubernetes stores any number here, or none.
        if let Some(number) = port.port.and_then(field::port_number) {
            usable.push((name.into(), number));
        } else {
            let message = "is not between 1 and 65535, so the port is not used";
            findings.warn(format_args!("{at}.port"), message);
        }
    }

    usable.into()
}

fn read_endpoints(
    object: &k8s::EndpointSlice,
    trust_level: TrustLevel,
    findings: &mut Findings,
) -> Box<[Endpoint]> {
    findings.check("addressType", &object.address_type, ADDRESS_TYPE);
    if object.endpoints.len() > MAX_ENDPOINTS {
        findings.error("endpoints", at_most(MAX_ENDPOINTS));
    }

    let rules = AddressRules {
        address_type: &object.address_type,
        trust_level,
    };

    let mut usable = Vec::new();
    for (index, endpoint) in object.endpoints.iter().enumerate() {
        let at = format_args!("endpoints[{index}]");
        let host = rules.first_host(at, &endpoint.addresses, findings);
        check_topology(at, endpoint, findings);

        if let Some(host) = host {
            usable.push(Endpoint {
                host,
                condition: Condition::of(endpoint),
                node: endpoint.node_name.as_deref().map(Into::into),
                zone: endpoint.zone.as_deref().map(Into::into),
            });
        }
    }

    usable.into()
}

fn check_topology(at: impl Display, endpoint: &k8s::Endpoint, findings: &mut Findings) {
    if let Some(node) = &endpoint.node_name {
        findings.check(format_args!("{at}.nodeName"), node, Syntax::SUBDOMAIN);
    }
    if let Some(hostname) = &endpoint.hostname {
        findings.check(format_args!("{at}.hostname"), hostname, Syntax::LABEL);
    }

    if let Some(hints) = &endpoint.hints
        && let Some(zones) = &hints.for_zones
        && zones.len() > MAX_ZONE_HINTS
    {
        findings.error(format_args!("{at}.hints.forZones"), at_most(MAX_ZONE_HINTS));
    }
}

fn at_most(limit: usize) -> String {
    format!("may have at most {limit} items")
}

/// What the addresses of one slice may be.
struct AddressRules<'a> {
    address_type: &'a str,
    trust_level: TrustLevel,
}

impl AddressRules<'_> {
    /// All of an endpoint's addresses are checked, but only the first is used.
    fn first_host(
        &self,
        at: impl Display,
        addresses: &[String],
        findings: &mut Findings,
    ) -> Option<Host> {
        if !(1..=MAX_ADDRESSES).contains(&addresses.len()) {
            let message = format_args!("must have between 1 and {MAX_ADDRESSES} items");
            findings.error(format_args!("{at}.addresses"), message);
        }

        let mut first = None;
        for (index, text) in addresses.iter().enumerate() {
            match self.host(text) {
                Ok(host) if index == 0 => first = host,
                Ok(_) => {}
                Err(error) => {
                    let field = format_args!("{at}.addresses[{index}]");
                    findings.error(field, format_args!("{text:?} {error}"));
                }
            }
        }

        first
    }

    /// `None` if the address type is unknown, which is reported once for the slice.
    fn host(&self, text: &str) -> Result<Option<Host>, InvalidAddress> {
        let ip = match self.address_type {
            "IPv4" => IpAddr::V4(text.parse().map_err(|_| InvalidAddress::NotIpv4)?),
            "IPv6" => IpAddr::V6(parse_ipv6(text)?),
            "FQDN" if is_domain_name(text) => return Ok(Some(Host::parse(text))),
            "FQDN" => return Err(InvalidAddress::NotDomainName),
            _ => return Ok(None),
        };

        let is_allowed_loopback = ip.is_loopback() && self.trust_level == TrustLevel::Operator;
        if address::is_node_local(ip) && !is_allowed_loopback {
            return Err(InvalidAddress::NodeLocal);
        }
        Ok(Some(Host::Ip(ip)))
    }
}

fn parse_ipv6(text: &str) -> Result<Ipv6Addr, InvalidAddress> {
    match text.parse::<Ipv6Addr>() {
        Ok(ip) if ip.to_ipv4_mapped().is_none() => Ok(ip),
        _ => Err(InvalidAddress::NotIpv6),
    }
}

fn is_domain_name(text: &str) -> bool {
    let name = text.strip_suffix('.').unwrap_or(text);

    name.contains('.') && names::is_subdomain(name) && name.split('.').all(names::is_label)
}
