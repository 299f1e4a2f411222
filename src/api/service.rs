//! The parts of a Service that resolving needs.

use std::{net::IpAddr, num::NonZeroU16};

use k8s_openapi::api::core::v1 as k8s;

use super::{
    field::{Findings, ObjectKey},
    names,
    origin::Origin,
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
        findings.check(
            "metadata.name",
            &key.name,
            names::is_label,
            names::LABEL_RULE,
        );
        findings.check(
            "metadata.namespace",
            &key.namespace,
            names::is_label,
            names::LABEL_RULE,
        );
        findings.labels(object.metadata.labels.as_ref());
        let empty = k8s::ServiceSpec::default();
        let spec = object.spec.as_ref().unwrap_or(&empty);
        let kind = read_kind(spec, findings);
        let ports = read_ports(spec.ports.as_deref().unwrap_or_default(), findings);
        if spec.ports.as_ref().is_none_or(Vec::is_empty)
            && matches!(kind, Kind::ClusterIp(_) | Kind::Unallocated)
        {
            findings.error("spec.ports", "is required");
        }
        let primary_family = match (
            spec.ip_families.iter().flatten().next().map(String::as_str),
            &kind,
        ) {
            (Some("IPv4"), _) => Some(Family::V4),
            (Some("IPv6"), _) => Some(Family::V6),
            (Some(other), _) => {
                findings.error(
                    "spec.ipFamilies[0]",
                    format_args!("{other:?} must be IPv4 or IPv6"),
                );
                None
            }
            (None, Kind::ClusterIp(address)) => Some(Family::of(*address)),
            (None, _) => None,
        };
        let distribution = match spec.traffic_distribution.as_deref() {
            None => Distribution::Anywhere,
            Some("PreferClose" | "PreferSameZone") => Distribution::SameZone,
            Some("PreferSameNode") => Distribution::SameNode,
            Some(other) => {
                let rule = "must be PreferClose, PreferSameZone or PreferSameNode";
                findings.error("spec.trafficDistribution", format_args!("{other:?} {rule}"));
                Distribution::Anywhere
            }
        };
        Self {
            origin,
            kind,
            ports,
            primary_family,
            distribution,
        }
    }
}

fn read_kind(spec: &k8s::ServiceSpec, findings: &mut Findings) -> Kind {
    match spec.type_.as_deref().unwrap_or_default() {
        "" | "ClusterIP" | "NodePort" | "LoadBalancer" => {
            let mut addresses = spec
                .cluster_ip
                .iter()
                .chain(spec.cluster_ips.iter().flatten());
            match addresses
                .find(|address| !address.is_empty())
                .map(String::as_str)
            {
                None => Kind::Unallocated,
                Some("None") => Kind::Headless,
                Some(address) => address.parse().map_or_else(
                    |_| {
                        findings.error(
                            "spec.clusterIP",
                            format_args!("{address:?} must be an IP address or \"None\""),
                        );
                        Kind::Unallocated
                    },
                    Kind::ClusterIp,
                ),
            }
        }
        "ExternalName" => {
            let name = spec.external_name.as_deref().unwrap_or_default();
            let valid = |name: &str| names::is_subdomain(name.strip_suffix('.').unwrap_or(name));
            findings.check("spec.externalName", name, valid, names::SUBDOMAIN_RULE);
            Kind::ExternalName(name.into())
        }
        other => {
            findings.error(
                "spec.type",
                format_args!("{other:?} must be ClusterIP, NodePort, LoadBalancer or ExternalName"),
            );
            Kind::Unsupported(other.into())
        }
    }
}

fn read_ports(ports: &[k8s::ServicePort], findings: &mut Findings) -> Box<[Port]> {
    let mut seen = Vec::new();
    let mut kept = Vec::new();
    for (index, port) in ports.iter().enumerate() {
        let name = port.name.as_deref().unwrap_or_default();
        let at = format_args!("spec.ports[{index}]");
        if name.is_empty() && ports.len() > 1 {
            findings.error(
                format_args!("{at}.name"),
                "is required when there are several ports",
            );
        } else {
            findings.port_entry(at, name, port.protocol.as_deref(), &mut seen);
        }
        if let Some(number) = findings.port(format_args!("{at}.port"), port.port) {
            let tcp = matches!(port.protocol.as_deref(), None | Some("" | "TCP"));
            kept.push(Port {
                name: name.into(),
                number,
                tcp,
            });
        }
    }
    kept.into()
}
