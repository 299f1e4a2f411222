//! Where a server listens.

use std::{
    fmt,
    net::{IpAddr, SocketAddr},
    num::NonZeroU16,
};

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum Host {
    Ip(IpAddr),
    Name(Box<str>),
}

impl Host {
    pub(crate) fn parse(text: &str) -> Self {
        text.trim_matches(['[', ']'])
            .parse()
            .map_or_else(|_| Self::Name(text.into()), Self::Ip)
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
        let authority: http::uri::Authority = rest
            .strip_suffix('/')
            .unwrap_or(rest)
            .parse()
            .map_err(|_| InvalidUrl)?;
        let port = match authority.as_str().strip_prefix(authority.host()) {
            _ if authority.host().is_empty() || authority.as_str().contains('@') => None,
            Some("") => NonZeroU16::new(443),
            _ => authority.port_u16().and_then(NonZeroU16::new),
        };
        Ok(Self {
            host: Host::parse(authority.host()),
            port: port.ok_or(InvalidUrl)?,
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

/// Whether the address means this machine or its link, where metadata services and sidecars listen.
pub(crate) fn is_node_local(ip: IpAddr) -> bool {
    match ip.to_canonical() {
        IpAddr::V4(ip) => matches!(ip.octets(), [0 | 127, ..] | [169, 254, ..] | [224, 0, 0, _]),
        IpAddr::V6(ip) => {
            ip.is_unspecified()
                || ip.is_loopback()
                || ip.is_unicast_link_local()
                || ip.segments()[0] & 0xff0f == 0xff02
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn urls() {
        for (url, address) in [
            ("https://a.io", "a.io:443"),
            ("https://[::1]:8/", "[::1]:8"),
        ] {
            assert_eq!(Address::from_url(url).unwrap().to_string(), address);
        }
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
        assert!(
            !is_node_local("192.0.2.1".parse().unwrap())
                && !is_node_local("2001:db8::1".parse().unwrap())
        );
    }
}
