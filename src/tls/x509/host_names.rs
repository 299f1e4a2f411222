//! The four kinds of alternative name that Go knows, and the constraints on them.

use std::net::IpAddr;

use asn1::{Sequence, Tlv};
use fluent_uri::{UriRef, component::Host};

use super::{der, malformed::Malformed};

/// The tags of `GeneralName`.
const EMAIL: u8 = 0x81;
const DNS: u8 = 0x82;
const URI: u8 = 0x86;
const IP: u8 = 0x87;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum AltName<'a> {
    Dns(&'a str),
    Email(&'a str),
    /// A URI's host, if it has one and that is a domain.
    Uri(Option<&'a str>),
    Ip(IpAddr),
}

/// A set of names that a CA permits or excludes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Subtree<'a> {
    Dns(&'a str),
    /// A mailbox, or a domain of mailboxes.
    Email(&'a str),
    Uri(&'a str),
    Ip {
        network: &'a [u8],
        mask: &'a [u8],
    },
}

impl<'a> AltName<'a> {
    /// `None` for a kind that Go ignores.
    pub(super) fn parse(name: &Tlv<'a>) -> Result<Option<Self>, Malformed> {
        Ok(Some(match *name.tag_bytes() {
            [DNS] => Self::Dns(ascii(name)?),
            [EMAIL] => Self::Email(ascii(name)?),
            [URI] => Self::Uri(uri_domain(ascii(name)?)?),
            [IP] => Self::Ip(address(name.data())?),
            _ => return Ok(None),
        }))
    }
}

impl<'a> Subtree<'a> {
    /// `None` for a kind that Go does not enforce.
    pub(super) fn parse(subtree: &Tlv<'a>) -> Result<Option<Self>, Malformed> {
        subtree.parse::<Sequence<'_>>()?;
        let fields = der::elements(subtree.data())?;
        let base = fields.first().ok_or(Malformed::HostName)?;

        let subtree = match *base.tag_bytes() {
            [DNS] => Self::Dns(ascii(base)?),
            [EMAIL] => Self::Email(ascii(base)?),
            [URI] => Self::Uri(ascii(base)?),
            [IP] => {
                let (network, mask) = base.data().split_at(base.data().len() / 2);
                Self::Ip { network, mask }
            }
            _ => return Ok(None),
        };

        if subtree.is_valid() {
            Ok(Some(subtree))
        } else {
            Err(Malformed::HostName)
        }
    }

    fn is_valid(self) -> bool {
        // A leading dot means "only names below this one".
        let is_domain_tree =
            |text: &str| text != "." && is_domain(text.strip_prefix('.').unwrap_or(text));

        match self {
            Self::Email(mailbox) if mailbox.contains('@') => split_mailbox(mailbox).is_some(),
            Self::Dns(domain) | Self::Email(domain) => is_domain_tree(domain),
            Self::Uri(domain) => is_domain_tree(domain) && domain.parse::<IpAddr>().is_err(),
            Self::Ip { network, mask } => {
                network.len() == mask.len() && address(mask).is_ok_and(is_prefix)
            }
        }
    }
}

/// Labels of visible ASCII between single dots. As in Go, no label at all passes too.
pub(crate) fn is_domain(text: &str) -> bool {
    let is_label =
        |label: &str| !label.is_empty() && label.bytes().all(|byte| byte.is_ascii_graphic());

    text.is_empty() || text.split('.').all(is_label)
}

/// The local part and the domain. Go also takes a local part with quotes or backslashes.
pub(crate) fn split_mailbox(text: &str) -> Option<(&str, &str)> {
    let is_plain =
        |byte: u8| byte.is_ascii_alphanumeric() || b"!#$%&'*+-/=?^_`{|}~".contains(&byte);
    let is_atom = |atom: &str| !atom.is_empty() && atom.bytes().all(is_plain);

    let (local, domain) = text.split_once('@')?;
    (local.split('.').all(is_atom) && is_domain(domain)).then_some((local, domain))
}

fn ascii<'a>(name: &Tlv<'a>) -> Result<&'a str, Malformed> {
    let text = str::from_utf8(name.data()).ok();
    text.filter(|text| text.is_ascii())
        .ok_or(Malformed::HostName)
}

fn address(bytes: &[u8]) -> Result<IpAddr, Malformed> {
    let v4 = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
    let v6 = <[u8; 16]>::try_from(bytes).map(IpAddr::from);

    v4.or(v6).map_err(|_| Malformed::HostName)
}

/// Whether a mask is ones and then zeros.
fn is_prefix(mask: IpAddr) -> bool {
    match mask {
        IpAddr::V4(mask) => mask.to_bits().leading_ones() == mask.to_bits().count_ones(),
        IpAddr::V6(mask) => mask.to_bits().leading_ones() == mask.to_bits().count_ones(),
    }
}

fn uri_domain(text: &str) -> Result<Option<&str>, Malformed> {
    let uri = UriRef::parse(text).map_err(|_| Malformed::HostName)?;
    let Some(authority) = uri.authority() else {
        return Ok(None);
    };

    let host = authority.host();
    match authority.host_parsed() {
        Host::Ipv4 { .. } | Host::Ipv6 { .. } => Ok(None),
        Host::RegName(_) if host.is_empty() => Ok(None),
        Host::RegName(_) if is_domain(host) && !host.contains('%') => Ok(Some(host)),
        _ => Err(Malformed::HostName),
    }
}
