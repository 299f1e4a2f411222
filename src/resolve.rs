//! Turns a Service reference into addresses: one pure function for both modes and both sources.

use std::{collections::BTreeMap, num::NonZeroU16};

use crate::{
    api::{
        api_service::{BackendSpec, Location, Routing},
        endpoint_slice::{Condition, Endpoint, EndpointSlice},
        field::ObjectKey,
        origin::{Source, TrustLevel},
        service::{Distribution, Family, Kind, Service},
    },
    net::address::{Address, Host},
};

/// What resolving depends on besides the objects.
#[derive(Clone, Debug, Default)]
pub(crate) struct Settings {
    pub endpoint_routing: bool,
    pub node: Option<String>,
    pub zone: Option<String>,
    /// Where `default/kubernetes:443` leads, if there is a cluster.
    pub apiservers: Vec<Address>,
}

/// How much an endpoint is wanted. Less is better.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Tier {
    pub other_family: bool,
    pub distance: Distance,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Distance {
    SameNode,
    SameZone,
    #[default]
    Anywhere,
}

/// Where the addresses came from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Via {
    Url,
    Apiserver,
    /// With what the Service's slices lack, which would explain a failure.
    ClusterIp(Option<Error>),
    ExternalName,
    UnknownService,
    /// The Service's manifest has neither a cluster IP nor slices.
    UnallocatedService,
    Endpoints,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Candidate {
    pub address: Address,
    pub trust_level: TrustLevel,
    pub tier: Tier,
    pub condition: Condition,
    /// Why the address gets no traffic.
    pub excluded: Option<Exclusion>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Exclusion {
    #[error("not ready")]
    NotReady,
    #[error("terminating, while others are ready")]
    Terminating,
    #[error("its slice has no port of that name")]
    NoPort,
}

/// The messages are those of Kubernetes' `Available` condition, where it has one.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Error {
    #[error("{} is not listening on port {port}", describe(service))]
    Port {
        service: ObjectKey,
        port: NonZeroU16,
        listed: Vec<NonZeroU16>,
    },
    #[error("{} has the unsupported type {kind:?}", describe(service))]
    UnsupportedType { service: ObjectKey, kind: Box<str> },
    #[error("cannot find endpointslices for {}{}", describe(service), headless_note(*headless))]
    NoSlices { service: ObjectKey, headless: bool },
    #[error("endpointslices for {} have no addresses with port name {port_name:?}{}", describe(service), headless_note(*headless))]
    NoEndpoints {
        service: ObjectKey,
        port_name: Box<str>,
        headless: bool,
    },
}

pub(crate) fn describe(service: &ObjectKey) -> String {
    format!("service/{} in {:?}", service.name, service.namespace)
}

fn headless_note(headless: bool) -> &'static str {
    if headless {
        ", and it is headless, so it has no cluster IP"
    } else {
        ""
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Resolution {
    pub outcome: Result<Via, Error>,
    /// Every address considered, each once.
    pub candidates: Vec<Candidate>,
}

impl Resolution {
    fn direct(
        via: Via,
        trust_level: TrustLevel,
        addresses: impl IntoIterator<Item = Address>,
    ) -> Self {
        let candidate = |address| Candidate {
            address,
            trust_level,
            tier: Tier::default(),
            condition: Condition::Ready,
            excluded: None,
        };
        Self {
            outcome: Ok(via),
            candidates: addresses.into_iter().map(candidate).collect(),
        }
    }

    fn failed(error: Error) -> Self {
        Self {
            outcome: Err(error),
            candidates: Vec::new(),
        }
    }

    pub(crate) fn chosen(&self) -> impl Iterator<Item = &Candidate> {
        self.candidates
            .iter()
            .filter(|candidate| candidate.excluded.is_none())
    }
}

pub(crate) fn resolve(
    backend: &BackendSpec,
    service: Option<&Service>,
    slices: &[&EndpointSlice],
    settings: &Settings,
) -> Resolution {
    let (key, port) = match &backend.location {
        Location::Url(address) => {
            return Resolution::direct(Via::Url, backend.trust_level, [address.clone()]);
        }
        Location::Service { key, port } => (key, *port),
    };
    if (&*key.namespace, &*key.name, port.get()) == ("default", "kubernetes", 443)
        && !settings.apiservers.is_empty()
    {
        return Resolution::direct(
            Via::Apiserver,
            TrustLevel::Operator,
            settings.apiservers.iter().cloned(),
        );
    }
    let single =
        |via, trust_level, host| Resolution::direct(via, trust_level, [Address { host, port }]);
    let dns_name = || Host::Name(format!("{}.{}.svc", key.name, key.namespace).into());
    let Some(service) = service else {
        return single(Via::UnknownService, backend.trust_level, dns_name());
    };
    match &service.kind {
        Kind::ExternalName(name) => {
            return single(
                Via::ExternalName,
                service.origin.trust_level,
                Host::parse(name),
            );
        }
        Kind::Unsupported(kind) => {
            return Resolution::failed(Error::UnsupportedType {
                service: key.clone(),
                kind: kind.clone(),
            });
        }
        _ => {}
    }
    // TCP and UDP may share a number.
    let Some(named) = service
        .ports
        .iter()
        .filter(|it| it.number == port)
        .min_by_key(|it| !it.tcp)
    else {
        let listed = service.ports.iter().map(|it| it.number).collect();
        return Resolution::failed(Error::Port {
            service: key.clone(),
            port,
            listed,
        });
    };
    let endpoints = from_slices(key, service, &named.name, port, slices, settings);
    let endpoint_routing = backend
        .routing
        .map_or(settings.endpoint_routing, |routing| {
            routing == Routing::Endpoints
        });
    match service.kind {
        Kind::ClusterIp(ip) if !endpoint_routing => {
            let slices_expected = service.origin.source == Source::Cluster || !slices.is_empty();
            single(
                Via::ClusterIp(endpoints.outcome.err().filter(|_| slices_expected)),
                service.origin.trust_level,
                Host::Ip(ip),
            )
        }
        Kind::Unallocated if !endpoint_routing && slices.is_empty() => single(
            Via::UnallocatedService,
            service.origin.trust_level,
            dns_name(),
        ),
        _ => endpoints,
    }
}

fn from_slices(
    key: &ObjectKey,
    service: &Service,
    port_name: &str,
    service_port: NonZeroU16,
    slices: &[&EndpointSlice],
    settings: &Settings,
) -> Resolution {
    let mut merged: BTreeMap<Address, Candidate> = BTreeMap::new();
    for slice in slices {
        let port = slice
            .ports
            .iter()
            .find(|(name, _)| **name == *port_name)
            .map(|(_, number)| *number);
        for endpoint in &slice.endpoints {
            let candidate = Candidate {
                address: Address {
                    host: endpoint.host.clone(),
                    port: port.unwrap_or(service_port),
                },
                trust_level: slice.trust_level,
                tier: tier(endpoint, service, settings),
                condition: endpoint.condition,
                excluded: port.is_none().then_some(Exclusion::NoPort),
            };
            // While an endpoint moves between slices, its best showing counts.
            let worth = |it: &Candidate| {
                (
                    it.excluded.is_some(),
                    it.condition,
                    it.tier,
                    it.trust_level == TrustLevel::Restricted,
                )
            };
            if merged
                .get(&candidate.address)
                .is_none_or(|known| worth(&candidate) < worth(known))
            {
                merged.insert(candidate.address.clone(), candidate);
            }
        }
    }
    let mut candidates: Vec<_> = merged.into_values().collect();
    let best = candidates
        .iter()
        .filter(|it| it.excluded.is_none())
        .map(|it| it.condition)
        .min();
    for candidate in &mut candidates {
        candidate.excluded = candidate.excluded.or(match candidate.condition {
            Condition::NotReady => Some(Exclusion::NotReady),
            Condition::Draining if best == Some(Condition::Ready) => Some(Exclusion::Terminating),
            _ => None,
        });
    }
    let (service, headless) = (key.clone(), service.kind == Kind::Headless);
    let outcome = match best {
        Some(Condition::Ready | Condition::Draining) => Ok(Via::Endpoints),
        _ if slices.is_empty() => Err(Error::NoSlices { service, headless }),
        _ => Err(Error::NoEndpoints {
            service,
            port_name: port_name.into(),
            headless,
        }),
    };
    Resolution {
        outcome,
        candidates,
    }
}

fn tier(endpoint: &Endpoint, service: &Service, settings: &Settings) -> Tier {
    let same = |theirs: &Option<Box<str>>, ours: &Option<String>| {
        ours.is_some() && theirs.as_deref() == ours.as_deref()
    };
    let distance = match service.distribution {
        Distribution::SameNode if same(&endpoint.node, &settings.node) => Distance::SameNode,
        Distribution::SameNode | Distribution::SameZone if same(&endpoint.zone, &settings.zone) => {
            Distance::SameZone
        }
        _ => Distance::Anywhere,
    };
    let other_family = matches!((&endpoint.host, service.primary_family), (Host::Ip(ip), Some(primary)) if Family::of(*ip) != primary);
    Tier {
        other_family,
        distance,
    }
}

#[cfg(test)]
mod tests;
