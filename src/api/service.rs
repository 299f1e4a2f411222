//! The parts of a Service that resolving needs.

use std::{collections::HashSet, net::IpAddr, num::NonZeroU16};

use k8s_openapi::api::core::v1 as k8s;

use super::{
    field::{Findings, ObjectKey, Syntax},
    names,
    origin::Origin,
};

/// A subdomain, which may end in a dot.
const EXTERNAL_NAME: Syntax = Syntax {
    accepts: |name| names::is_subdomain(name.strip_suffix('.').unwrap_or(name)),
    ..Syntax::SUBDOMAIN
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Service {
    pub origin: Origin,
    pub kind: Kind,
    pub ports: Box<[Port]>,
    pub primary_family: Option<Family>,
    pub distribution: Distribution,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    /// `ClusterIP`, `NodePort` and `LoadBalancer`.
    ClusterIp(IpAddr),
    /// A manifest of a type with a cluster IP, before any cluster has given it one.
    Unallocated,
    Headless,
    ExternalName(Box<str>),
    Unsupported(Box<str>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Port {
    pub name: Box<str>,
    pub number: NonZeroU16,
    pub tcp: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Family {
    V4,
    V6,
}

impl Family {
    pub(crate) fn of(address: IpAddr) -> Self {
        if address.is_ipv4() {
            Self::V4
        } else {
            Self::V6
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Distribution {
    Anywhere,
    SameZone,
    SameNode,
}

impl Service {
    pub(crate) fn read(object: &k8s::Service, origin: Origin, findings: &mut Findings) -> Self {
        let key = ObjectKey::of(origin.cluster, &object.metadata);
        findings.check("metadata.name", &key.name, Syntax::LABEL);
        findings.check("metadata.namespace", &key.namespace, Syntax::LABEL);
        findings.labels(&object.metadata);

        let no_spec = k8s::ServiceSpec::default();
        let spec = object.spec.as_ref().unwrap_or(&no_spec);
        let kind = read_kind(spec, findings);

        let ports = spec.ports.as_deref().unwrap_or_default();
        if ports.is_empty() && matches!(kind, Kind::ClusterIp(_) | Kind::Unallocated) {
            findings.error("spec.ports", "is required");
        }

        Self {
            origin,
            ports: read_ports(ports, findings),
            primary_family: read_primary_family(spec, &kind, findings),
            distribution: read_distribution(spec, findings),
            kind,
        }
    }
}

fn read_kind(spec: &k8s::ServiceSpec, findings: &mut Findings) -> Kind {
    match spec.type_.as_deref().unwrap_or_default() {
        "" | "ClusterIP" | "NodePort" | "LoadBalancer" => read_cluster_ip(spec, findings),
        "ExternalName" => {
            let name = spec.external_name.as_deref().unwrap_or_default();
            findings.check("spec.externalName", name, EXTERNAL_NAME);
            Kind::ExternalName(name.into())
        }
        other => {
            let rule = "must be ClusterIP, NodePort, LoadBalancer or ExternalName";
            findings.error("spec.type", format_args!("{other:?} {rule}"));
            Kind::Unsupported(other.into())
        }
    }
}

fn read_cluster_ip(spec: &k8s::ServiceSpec, findings: &mut Findings) -> Kind {
    let cluster_ips = spec.cluster_ips.iter().flatten();
    let mut addresses = spec.cluster_ip.iter().chain(cluster_ips);
    let Some(address) = addresses.find(|address| !address.is_empty()) else {
        return Kind::Unallocated;
    };

    if address == "None" {
        Kind::Headless
    } else if let Ok(ip) = address.parse() {
        Kind::ClusterIp(ip)
    } else {
        let message = format_args!("{address:?} must be an IP address or \"None\"");
        findings.error("spec.clusterIP", message);
        Kind::Unallocated
    }
}

fn read_ports(ports: &[k8s::ServicePort], findings: &mut Findings) -> Box<[Port]> {
    let mut names = HashSet::new();
    let mut valid = Vec::new();

    for (index, port) in ports.iter().enumerate() {
        let at = format_args!("spec.ports[{index}]");
        let name = port.name.as_deref().unwrap_or_default();
        let protocol = port.protocol.as_deref();

        if name.is_empty() && ports.len() > 1 {
            let field = format_args!("{at}.name");
            findings.error(field, "is required when there are several ports");
        } else {
            findings.port_entry(at, name, protocol, &mut names);
        }

        if let Some(number) = findings.port(format_args!("{at}.port"), port.port) {
            valid.push(Port {
                name: name.into(),
                number,
                tcp: matches!(protocol, None | Some("" | "TCP")),
            });
        }
    }

    valid.into()
}

fn read_primary_family(
    spec: &k8s::ServiceSpec,
    kind: &Kind,
    findings: &mut Findings,
) -> Option<Family> {
    let Some(family) = spec.ip_families.iter().flatten().next() else {
        return match kind {
            Kind::ClusterIp(address) => Some(Family::of(*address)),
            _ => None,
        };
    };

    match family.as_str() {
        "IPv4" => Some(Family::V4),
        "IPv6" => Some(Family::V6),
        other => {
            let message = format_args!("{other:?} must be IPv4 or IPv6");
            findings.error("spec.ipFamilies[0]", message);
            None
        }
    }
}

fn read_distribution(spec: &k8s::ServiceSpec, findings: &mut Findings) -> Distribution {
    match spec.traffic_distribution.as_deref() {
        None => Distribution::Anywhere,
        Some("PreferClose" | "PreferSameZone") => Distribution::SameZone,
        Some("PreferSameNode") => Distribution::SameNode,
        Some(other) => {
            let rule = "must be PreferClose, PreferSameZone or PreferSameNode";
            findings.error("spec.trafficDistribution", format_args!("{other:?} {rule}"));
            Distribution::Anywhere
        }
    }
}
