//! Turns a Service reference into addresses: one pure function for both modes and both sources.

mod resolution;
mod settings;
mod slices;
#[cfg(test)]
mod tests;

use std::num::NonZeroU16;

pub(crate) use self::{
    resolution::{Candidate, Distance, Error, Resolution, Tier, Via, describe},
    settings::Settings,
};
use crate::{
    api::{
        api_service::{BackendSpec, Location, Routing},
        endpoint_slice::EndpointSlice,
        field::ObjectKey,
        origin::{Source, TrustLevel},
        service::{Kind, Port, Service},
    },
    net::address::{Address, Host},
};

const HTTPS_PORT: u16 = 443;

/// `service` and `slices` are those that the backend refers to, as far as they are known.
pub(crate) fn resolve(
    backend: &BackendSpec,
    service: Option<&Service>,
    slices: &[&EndpointSlice],
    settings: &Settings,
) -> Resolution {
    let (key, port) = match &backend.location {
        Location::Service { key, port } => (key, *port),
        Location::Url(address) => {
            return Resolution::direct(Via::Url, backend.trust_level, [address.clone()]);
        }
    };

    if is_apiserver(key, port) && !settings.apiservers.is_empty() {
        let addresses = settings.apiservers.iter().cloned();
        return Resolution::direct(Via::Apiserver, TrustLevel::Operator, addresses);
    }

    let Some(service) = service else {
        let host = dns_name(key);
        let address = Address { host, port };
        return Resolution::direct(Via::UnknownService, backend.trust_level, [address]);
    };

    let uses_endpoints = match backend.routing {
        Some(routing) => routing == Routing::Endpoints,
        None => settings.endpoint_routing,
    };
    resolve_service(key, port, service, slices, uses_endpoints, settings)
}

fn resolve_service(
    key: &ObjectKey,
    port: NonZeroU16,
    service: &Service,
    slices: &[&EndpointSlice],
    uses_endpoints: bool,
    settings: &Settings,
) -> Resolution {
    let trust_level = service.origin.trust_level;
    let one_host = |via, host| Resolution::direct(via, trust_level, [Address { host, port }]);

    match &service.kind {
        Kind::ExternalName(name) => return one_host(Via::ExternalName, Host::parse(name)),
        Kind::Unsupported(kind) => {
            return Resolution::failed(Error::UnsupportedType {
                service: key.clone(),
                kind: kind.clone(),
            });
        }
        _ => {}
    }

    let Some(service_port) = find_port(service, port) else {
        return Resolution::failed(Error::Port {
            service: key.clone(),
            port,
            listed: service.ports.iter().map(|listed| listed.number).collect(),
        });
    };

    let endpoints = slices::resolve(key, service, service_port, slices, settings);
    if uses_endpoints {
        return endpoints;
    }

    match service.kind {
        Kind::ClusterIp(ip) => {
            // A manifest may well leave the slices out.
            let expects_slices = service.origin.source == Source::Cluster || !slices.is_empty();
            let slice_error = match endpoints.outcome {
                Err(error) if expects_slices => Some(error),
                _ => None,
            };

            one_host(Via::ClusterIp(slice_error), Host::Ip(ip))
        }
        Kind::Unallocated if slices.is_empty() => one_host(Via::UnallocatedService, dns_name(key)),
        _ => endpoints,
    }
}

fn is_apiserver(key: &ObjectKey, port: NonZeroU16) -> bool {
    &*key.namespace == "default" && &*key.name == "kubernetes" && port.get() == HTTPS_PORT
}

fn dns_name(key: &ObjectKey) -> Host {
    Host::Name(format!("{}.{}.svc", key.name, key.namespace).into())
}

/// TCP and UDP may share a number, and then the TCP port is meant.
fn find_port(service: &Service, number: NonZeroU16) -> Option<&Port> {
    let with_number = service.ports.iter().filter(|port| port.number == number);
    with_number.min_by_key(|port| !port.tcp)
}
