//! Warns when kubectl would go through the environment's proxy, which portico never does.

use std::env;

use ipnet::IpNet;

use super::apiservers::Link;
use crate::net::address::{Address, Host};

pub(super) fn warn_if_ignored(link: &Link) {
    if link.access.proxy.is_some() || variable("HTTPS_PROXY").is_none() {
        return;
    }

    let no_proxy = variable("NO_PROXY").unwrap_or_default();
    let mut addresses = link.addresses();

    // The proxy is not named, since its URL may hold a password.
    if let Some(address) = addresses.find(|address| would_be_proxied(address, &no_proxy)) {
        tracing::warn!(
            %address,
            "HTTPS_PROXY is set, but portico connects to kube-apiserver directly; \
             to use a proxy, set proxy-url in the kubeconfig"
        );
    }
}

/// Go reads the name in capitals first, and takes an empty value for none.
fn variable(name: &str) -> Option<String> {
    let read = |name: &str| env::var(name).ok().filter(|value| !value.is_empty());

    read(name).or_else(|| read(&name.to_lowercase()))
}

fn would_be_proxied(address: &Address, no_proxy: &str) -> bool {
    let is_loopback = match &address.host {
        Host::Ip(ip) => ip.to_canonical().is_loopback(),
        Host::Name(name) => &**name == "localhost",
    };

    let no_proxy = no_proxy.to_lowercase();
    let mut rules = no_proxy.split(',').map(str::trim);

    !is_loopback && !rules.any(|rule| exempts(rule, address))
}

/// A rule is `*`, a network, or a host with or without a port.
fn exempts(rule: &str, address: &Address) -> bool {
    if rule == "*" {
        return true;
    }
    if let Ok(network) = rule.parse::<IpNet>() {
        return matches!(&address.host, Host::Ip(ip) if network.contains(ip));
    }

    let port = format!(":{}", address.port);
    let host = rule.strip_suffix(&port).unwrap_or(rule);

    match &address.host {
        Host::Ip(_) => Host::parse(host) == address.host,
        Host::Name(name) => covers(host, &name.to_lowercase()),
    }
}

/// `example.com` covers itself and its subdomains. `.example.com` and `*.example.com` cover only
/// the subdomains.
fn covers(domain: &str, name: &str) -> bool {
    let parent = domain.strip_prefix("*.").or(domain.strip_prefix('.'));
    let suffix = format!(".{}", parent.unwrap_or(domain));

    !domain.is_empty() && (name == domain || name.ends_with(&suffix))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_proxied(host: &str, no_proxy: &str) -> bool {
        let address = Address::from_url(&format!("https://{host}")).unwrap();

        would_be_proxied(&address, no_proxy)
    }

    #[test]
    fn loopback_and_what_no_proxy_names_are_exempt() {
        for (host, no_proxy) in [
            ("localhost:6443", ""),
            ("127.0.0.2", ""),
            ("[::1]", ""),
            ("k8s.test", "*"),
            ("k8s.test", "other.test, K8S.test"),
            ("api.k8s.test", "k8s.test:443"),
            ("api.k8s.test", ".k8s.test"),
            ("api.k8s.test", "*.k8s.test"),
            ("192.0.2.1", "192.0.2.0/24"),
            ("192.0.2.1:6443", "192.0.2.1:6443"),
            ("[2001:db8::1]", "2001:db8::1"),
            ("[2001:db8::1]", "[2001:db8::1]:443"),
        ] {
            assert!(!is_proxied(host, no_proxy), "{host} with {no_proxy}");
        }
    }

    #[test]
    fn every_other_server_would_be_proxied() {
        for (host, no_proxy) in [
            ("k8s.test", ""),
            ("k8s.test", ".k8s.test"),
            ("k8s.test", "8s.test"),
            ("k8s.test", "k8s.test:6443"),
            ("192.0.2.1", "192.0.2.128/25,192.0.2.11"),
        ] {
            assert!(is_proxied(host, no_proxy), "{host} with {no_proxy}");
        }
    }
}
