//! The demo's certificates.

use std::{
    fs::OpenOptions,
    io::{self, Write},
    os::unix::fs::OpenOptionsExt,
    path::Path,
};

use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair,
};

/// Callers and the proxy have different CAs, as they must: otherwise any caller could name any user.
pub(super) fn write(dir: &Path) -> io::Result<()> {
    let ca = issue(dir, "ca", None, &[])?;
    issue(dir, "serving", Some(&ca), &["localhost", "127.0.0.1"])?;
    issue(dir, "widgets", Some(&ca), &["widgets.demo.svc"])?;
    issue(dir, "alice", Some(&ca), &[])?;
    let proxy_ca = issue(dir, "proxy-ca", None, &[])?;
    issue(dir, "proxy", Some(&proxy_ca), &[]).map(drop)
}

/// Without a parent it is a CA, and without hosts a client's.
fn issue(
    dir: &Path,
    name: &str,
    parent: Option<&Issuer<'_, KeyPair>>,
    hosts: &[&str],
) -> io::Result<Issuer<'static, KeyPair>> {
    let mut params =
        CertificateParams::new(hosts.iter().map(ToString::to_string).collect::<Vec<_>>())
            .map_err(io::Error::other)?;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    let key = KeyPair::generate().map_err(io::Error::other)?;
    let certificate = if let Some(parent) = parent {
        params.extended_key_usages = vec![if hosts.is_empty() {
            ExtendedKeyUsagePurpose::ClientAuth
        } else {
            ExtendedKeyUsagePurpose::ServerAuth
        }];
        params.use_authority_key_identifier_extension = true;
        params.signed_by(&key, parent)
    } else {
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.self_signed(&key)
    };
    let save = |extension, pem: &str| {
        OpenOptions::new()
            .write(true)
            .create_new(true)
            .mode(0o600)
            .open(dir.join(name).with_extension(extension))?
            .write_all(pem.as_bytes())
    };
    let (certificate, secret) = (
        certificate.map_err(io::Error::other)?.pem(),
        key.serialize_pem(),
    );
    save("crt", &certificate)?;
    if parent.is_some() {
        save("key", &secret)?;
    }
    if name == "alice" {
        save("pem", &(certificate + &secret))?;
    }
    Ok(Issuer::new(params, key))
}
