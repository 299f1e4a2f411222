//! Where a server listens.

use std::{
    fmt,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    num::NonZeroU16,
};

use http::uri::Authority;

const HTTPS_PORT: u16 = 443;

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum Host {
    Ip(IpAddr),
    Name(Box<str>),
}

impl Host {
    pub(crate) fn parse(text: &str) -> Self {
        match text.trim_matches(['[', ']']).parse() {
            Ok(ip) => Self::Ip(ip),
            Err(_) => Self::Name(text.into()),
        }
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ip(ip) => ip.fmt(f),
            Self::Name(name) => name.fmt(f),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Address {
    pub host: Host,
    pub port: NonZeroU16,
}

#[derive(Debug, thiserror::Error)]
#[error("must be https://HOST or https://HOST:PORT, with no user, path or query")]
pub(crate) struct InvalidUrl;

impl Address {
    pub(crate) fn from_url(url: &str) -> Result<Self, InvalidUrl> {
        let rest = url.strip_prefix("https://").ok_or(InvalidUrl)?;
        let rest = rest.strip_suffix('/').unwrap_or(rest);

        let authority: Authority = rest.parse().map_err(|_| InvalidUrl)?;
        let host = authority.host();
        if host.is_empty() || rest.contains('@') {
            return Err(InvalidUrl);
        }

        // `port_u16` does not tell a missing port from an invalid one.
        let port = if rest == host {
            HTTPS_PORT
        } else {
            authority.port_u16().ok_or(InvalidUrl)?
        };

        Ok(Self {
            host: Host::parse(host),
            port: NonZeroU16::new(port).ok_or(InvalidUrl)?,
        })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.host {
            Host::Ip(ip) => SocketAddr::new(*ip, self.port.get()).fmt(f),
            Host::Name(name) => write!(f, "{name}:{}", self.port),
        }
    }
}

/// Whether the address means this machine or its link, where metadata services and sidecars
/// listen.
pub(crate) fn is_node_local(ip: IpAddr) -> bool {
    match ip.to_canonical() {
        IpAddr::V4(ip) => is_node_local_v4(ip),
        IpAddr::V6(ip) => is_node_local_v6(ip),
    }
}

fn is_node_local_v4(ip: Ipv4Addr) -> bool {
    let is_this_network = matches!(ip.octets(), [0, ..]);
    let is_link_local_multicast = matches!(ip.octets(), [224, 0, 0, _]);

    is_this_network || ip.is_loopback() || ip.is_link_local() || is_link_local_multicast
}

fn is_node_local_v6(ip: Ipv6Addr) -> bool {
    // The mask leaves out the four flag bits between the multicast prefix and the scope.
    let is_link_local_multicast = ip.segments()[0] & 0xff0f == 0xff02;

    ip.is_unspecified() || ip.is_loopback() || ip.is_unicast_link_local() || is_link_local_multicast
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_gives_its_host_and_port() {
        for (url, address) in [
            ("https://a.io", "a.io:443"),
            ("https://[::1]:8/", "[::1]:8"),
        ] {
            assert_eq!(Address::from_url(url).unwrap().to_string(), address);
        }
    }

    #[test]
    fn a_url_with_anything_else_is_refused() {
        for url in [
            "http://a",
            "a:443",
            "https://",
            "https://u@a",
            "https://a/b",
            "https://a?b",
            "https://a:0",
            "https://a:99999",
        ] {
            assert!(Address::from_url(url).is_err(), "{url}");
        }
    }

    #[test]
    fn node_local_addresses() {
        for ip in [
            "127.1.2.3",
            "0.0.0.0",
            "169.254.0.1",
            "224.0.0.9",
            "::",
            "::1",
            "fe80::1",
            "ff02::1",
            "::ffff:127.0.0.1",
        ] {
            assert!(is_node_local(ip.parse().unwrap()), "{ip}");
        }

        for ip in ["192.0.2.1", "2001:db8::1"] {
            assert!(!is_node_local(ip.parse().unwrap()), "{ip}");
        }
    }
}
