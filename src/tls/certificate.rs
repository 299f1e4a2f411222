//! Reading a certificate of any X.509 version.

use jiff::Timestamp;
use rustls::pki_types::{CertificateDer, ServerName, pem::PemObject};
use x509_parser::{
    asn1_rs::Tag,
    prelude::{AttributeTypeAndValue, FromDer, GeneralName, X509Certificate},
};

use crate::net::address::Host;

/// 1.3.6.1.4.1.57683.2, where Kubernetes puts a user's UID.
const UID_OID: &[u8] = &[0x2b, 6, 1, 4, 1, 0x83, 0xc2, 0x53, 2];

pub(crate) fn parse(der: &[u8]) -> Option<X509Certificate<'_>> {
    X509Certificate::from_der(der).ok().filter(|(rest, _)| rest.is_empty()).map(|(_, certificate)| certificate)
}

/// Tolerates the indentation that pasting into YAML leaves.
pub(crate) fn tidy_pem(pem: &[u8]) -> Vec<u8> {
    pem.split(|&byte| byte == b'\n').flat_map(|line| [line.trim_ascii(), b"\n"]).flatten().copied().collect()
}

#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum PemError {
    #[error("holds no PEM certificate")]
    Empty,
    #[error("holds a damaged or incomplete certificate")]
    Damaged,
}

pub(crate) fn read_pem(pem: &[u8]) -> Result<Vec<CertificateDer<'static>>, PemError> {
    let pem = tidy_pem(pem);
    let read = CertificateDer::pem_slice_iter(&pem).map(|der| der.ok().filter(|der| parse(der).is_some()));
    let certificates = read.collect::<Option<Vec<_>>>().ok_or(PemError::Damaged)?;
    if certificates.is_empty() { Err(PemError::Empty) } else { Ok(certificates) }
}

pub(crate) fn validity(certificate: &X509Certificate<'_>) -> std::ops::RangeInclusive<Timestamp> {
    let time =
        |seconds| Timestamp::from_second(seconds).unwrap_or(if seconds < 0 { Timestamp::MIN } else { Timestamp::MAX });
    time(certificate.validity().not_before.timestamp())..=time(certificate.validity().not_after.timestamp())
}

/// The parts of a subject that name a Kubernetes user.
#[derive(Debug)]
pub(crate) struct Subject {
    pub common_name: String,
    pub organizations: Vec<String>,
    pub uids: Vec<String>,
}

impl Subject {
    /// `None` if a value cannot be decoded: skipping it could change who the caller is.
    pub(crate) fn of(certificate: &X509Certificate<'_>) -> Option<Self> {
        let subject = certificate.subject();
        let uids = subject.iter_attributes().filter(|attribute| attribute.attr_type().as_bytes() == UID_OID);
        Some(Self {
            // Go keeps the last.
            common_name: subject.iter_common_name().last().map_or(Some(String::new()), decode)?,
            organizations: subject.iter_organization().map(decode).collect::<Option<_>>()?,
            uids: uids.map(decode).collect::<Option<_>>()?,
        })
    }
}

fn decode(attribute: &AttributeTypeAndValue<'_>) -> Option<String> {
    let value = attribute.attr_value();
    match value.tag() {
        Tag::T61String => Some(value.data.iter().copied().map(char::from).collect()),
        Tag::BmpString => {
            encoding_rs::UTF_16BE.decode_without_bom_handling_and_without_replacement(value.data).map(Into::into)
        }
        _ => attribute.as_str().ok().map(Into::into),
    }
}

/// The subject alternative names. Go never falls back to the common name.
pub(crate) fn hosts(certificate: &X509Certificate<'_>) -> Vec<Host> {
    let names = certificate.subject_alternative_name().ok().flatten();
    let host = |name: &GeneralName<'_>| match *name {
        GeneralName::DNSName(name) => Some(Host::Name(name.into())),
        GeneralName::IPAddress(bytes) => {
            let v4 = <[u8; 4]>::try_from(bytes).map(Into::into);
            v4.or_else(|_| <[u8; 16]>::try_from(bytes).map(Into::into)).ok().map(Host::Ip)
        }
        _ => None,
    };
    names.iter().flat_map(|names| &names.value.general_names).filter_map(host).collect()
}

pub(crate) fn covers(host: &Host, wanted: &ServerName<'_>) -> bool {
    match (host, wanted) {
        (Host::Ip(ip), ServerName::IpAddress(wanted)) => {
            ip.to_canonical() == std::net::IpAddr::from(*wanted).to_canonical()
        }
        (Host::Name(pattern), ServerName::DnsName(wanted)) => {
            let wanted = wanted.as_ref().trim_end_matches('.');
            let wildcard = pattern.strip_prefix("*.").zip(wanted.split_once('.'));
            pattern.eq_ignore_ascii_case(wanted)
                || wildcard.is_some_and(|(domain, (_, rest))| domain.eq_ignore_ascii_case(rest))
        }
        _ => false,
    }
}
