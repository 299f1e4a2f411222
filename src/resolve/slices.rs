//! Chooses among the endpoints of a Service's slices.

use std::{collections::BTreeMap, num::NonZeroU16};

use super::{
    resolution::{Candidate, Distance, Error, Exclusion, Resolution, Tier, Via},
    settings::Settings,
};
use crate::{
    api::{
        endpoint_slice::{Condition, Endpoint, EndpointSlice},
        field::ObjectKey,
        origin::TrustLevel,
        service::{Distribution, Family, Kind, Port, Service},
    },
    net::address::{Address, Host},
};

/// The ready endpoints, or with none of those, the ones that still serve while they terminate.
pub(super) fn resolve(
    key: &ObjectKey,
    service: &Service,
    port: &Port,
    slices: &[&EndpointSlice],
    settings: &Settings,
) -> Resolution {
    let mut candidates = candidates(service, port, slices, settings);
    exclude_by_condition(&mut candidates);

    let is_chosen = |candidate: &Candidate| candidate.excluded.is_none();
    let headless = service.kind == Kind::Headless;

    let outcome = if candidates.iter().any(is_chosen) {
        Ok(Via::Endpoints)
    } else if slices.is_empty() {
        Err(Error::NoSlices {
            service: key.clone(),
            headless,
        })
    } else {
        Err(Error::NoEndpoints {
            service: key.clone(),
            port_name: port.name.clone(),
            headless,
        })
    };

    Resolution {
        outcome,
        candidates,
    }
}

/// One for each address. While an endpoint moves between slices, its best entry counts.
fn candidates(
    service: &Service,
    port: &Port,
    slices: &[&EndpointSlice],
    settings: &Settings,
) -> Vec<Candidate> {
    let mut by_address: BTreeMap<Address, Candidate> = BTreeMap::new();

    for slice in slices {
        let target_port = target_port(slice, &port.name);
        let excluded = match target_port {
            Some(_) => None,
            None => Some(Exclusion::NoPort),
        };

        for endpoint in &slice.endpoints {
            let address = Address {
                host: endpoint.host.clone(),
                port: target_port.unwrap_or(port.number),
            };
            let candidate = Candidate {
                address: address.clone(),
                trust_level: slice.trust_level,
                tier: tier(endpoint, service, settings),
                condition: endpoint.condition,
                excluded,
            };

            let known = by_address.get(&address);
            if known.is_none_or(|known| Rank::of(&candidate) < Rank::of(known)) {
                by_address.insert(address, candidate);
            }
        }
    }

    by_address.into_values().collect()
}

fn target_port(slice: &EndpointSlice, port_name: &str) -> Option<NonZeroU16> {
    let (_, number) = slice.ports.iter().find(|(name, _)| **name == *port_name)?;
    Some(*number)
}

/// Orders two entries for one address. Less is better.
#[derive(PartialEq, PartialOrd)]
struct Rank {
    is_excluded: bool,
    condition: Condition,
    tier: Tier,
    is_restricted: bool,
}

impl Rank {
    fn of(candidate: &Candidate) -> Self {
        Self {
            is_excluded: candidate.excluded.is_some(),
            condition: candidate.condition,
            tier: candidate.tier,
            is_restricted: candidate.trust_level == TrustLevel::Restricted,
        }
    }
}

fn exclude_by_condition(candidates: &mut [Candidate]) {
    let has_ready = candidates
        .iter()
        .any(|candidate| candidate.excluded.is_none() && candidate.condition == Condition::Ready);

    for candidate in candidates {
        if candidate.excluded.is_some() {
            continue;
        }

        candidate.excluded = match candidate.condition {
            Condition::NotReady => Some(Exclusion::NotReady),
            Condition::Draining if has_ready => Some(Exclusion::Terminating),
            Condition::Draining | Condition::Ready => None,
        };
    }
}

fn tier(endpoint: &Endpoint, service: &Service, settings: &Settings) -> Tier {
    let is_same_node = is_same(endpoint.node.as_deref(), settings.node.as_deref());
    let is_same_zone = is_same(endpoint.zone.as_deref(), settings.zone.as_deref());

    let distance = match service.distribution {
        Distribution::SameNode if is_same_node => Distance::SameNode,
        Distribution::SameNode | Distribution::SameZone if is_same_zone => Distance::SameZone,
        _ => Distance::Anywhere,
    };

    let other_family = match (&endpoint.host, service.primary_family) {
        (Host::Ip(ip), Some(primary)) => Family::of(*ip) != primary,
        _ => false,
    };

    Tier {
        other_family,
        distance,
    }
}

/// Two unknown locations are not the same one.
fn is_same(theirs: Option<&str>, ours: Option<&str>) -> bool {
    ours.is_some() && theirs == ours
}
