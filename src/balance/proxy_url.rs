//! A forward proxy on the way to a peer, as a kubeconfig's `proxy-url` names it.

use std::{fmt, num::NonZeroU16, str::FromStr};

use http::uri::Authority;
use percent_encoding::percent_decode_str;

use crate::net::address::{Address, Host};

/// Neither `Debug` nor `Display` shows the credentials.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ProxyUrl {
    pub scheme: Scheme,
    pub address: Address,
    pub credentials: Option<Credentials>,
}

/// The schemes that client-go takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Scheme {
    Http,
    Https,
    Socks5,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Credentials {
    pub user: Box<str>,
    pub password: Box<str>,
}

/// No variant quotes the URL, because any part of a malformed one may be a password.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Error {
    #[error("the scheme must be http, https or socks5")]
    Scheme,
    #[error("the host is not valid")]
    Host,
    #[error("the port must be between 1 and 65535")]
    Port,
    #[error("the user and password must be percent-encoded UTF-8")]
    Credentials,
}

impl FromStr for ProxyUrl {
    type Err = Error;

    /// As in Go, a path or a query is ignored.
    fn from_str(url: &str) -> Result<Self, Error> {
        let (scheme, rest) = url.split_once("://").ok_or(Error::Scheme)?;
        let scheme: Scheme = scheme.parse()?;

        let end = rest.find(['/', '?', '#']).unwrap_or(rest.len());
        let (authority, ignored) = rest.split_at(end);
        if ignored.contains('@') {
            // A password with a bare slash, whose start would pass for a port.
            return Err(Error::Credentials);
        }

        let (credentials, host_and_port) = match authority.rsplit_once('@') {
            Some((user_info, rest)) => (Some(user_info.parse()?), rest),
            None => (None, authority),
        };

        Ok(Self {
            scheme,
            address: parse_address(host_and_port, scheme)?,
            credentials,
        })
    }
}

fn parse_address(host_and_port: &str, scheme: Scheme) -> Result<Address, Error> {
    let authority: Authority = host_and_port.parse().map_err(|_| Error::Host)?;
    let host = authority.host();
    if host.is_empty() {
        return Err(Error::Host);
    }

    let port = match host_and_port.strip_prefix(host) {
        Some("" | ":") => Some(scheme.default_port()),
        _ => authority.port_u16(),
    };

    Ok(Address {
        host: Host::parse(host),
        port: port.and_then(NonZeroU16::new).ok_or(Error::Port)?,
    })
}

impl fmt::Display for ProxyUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}", self.scheme.name(), self.address)
    }
}

impl Scheme {
    fn name(self) -> &'static str {
        match self {
            Self::Http => "http",
            Self::Https => "https",
            Self::Socks5 => "socks5",
        }
    }

    fn default_port(self) -> u16 {
        match self {
            Self::Http => 80,
            Self::Https => 443,
            Self::Socks5 => 1080,
        }
    }
}

impl FromStr for Scheme {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        [Self::Http, Self::Https, Self::Socks5]
            .into_iter()
            .find(|scheme| scheme.name().eq_ignore_ascii_case(name))
            .ok_or(Error::Scheme)
    }
}

impl FromStr for Credentials {
    type Err = Error;

    fn from_str(user_info: &str) -> Result<Self, Error> {
        let (user, password) = user_info.split_once(':').unwrap_or((user_info, ""));

        Ok(Self {
            user: decode(user)?,
            password: decode(password)?,
        })
    }
}

fn decode(encoded: &str) -> Result<Box<str>, Error> {
    let decoded = percent_decode_str(encoded).decode_utf8();
    decoded.map(Box::from).map_err(|_| Error::Credentials)
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Credentials").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_scheme_has_its_default_port() {
        for (url, shown) in [
            ("http://proxy", "http://proxy:80"),
            ("HTTPS://proxy:/", "https://proxy:443"),
            ("socks5://[::1]", "socks5://[::1]:1080"),
            ("http://proxy:3128/path?query", "http://proxy:3128"),
        ] {
            assert_eq!(url.parse::<ProxyUrl>().unwrap().to_string(), shown);
        }
    }

    #[test]
    fn credentials_are_decoded_and_never_shown() {
        let url: ProxyUrl = "http://alice:s3cret%2F:@x@proxy".parse().unwrap();

        let shown = format!("{url} {url:?}");
        assert!(!shown.contains("alice"), "{shown}");
        assert!(!shown.contains("s3cret"), "{shown}");

        let credentials = url.credentials.unwrap();
        assert_eq!(&*credentials.user, "alice");
        assert_eq!(&*credentials.password, "s3cret/:@x");
    }

    #[test]
    fn malformed_urls_are_refused() {
        for (url, error) in [
            ("proxy:3128", Error::Scheme),
            ("socks4://proxy", Error::Scheme),
            ("http://", Error::Host),
            ("http://:80", Error::Host),
            ("http://a b", Error::Host),
            ("http://proxy:0", Error::Port),
            ("http://proxy:65536", Error::Port),
            ("http://alice:%ff@proxy", Error::Credentials),
            ("http://alice:12/34@proxy", Error::Credentials),
        ] {
            assert_eq!(url.parse::<ProxyUrl>(), Err(error), "{url}");
        }
    }
}
