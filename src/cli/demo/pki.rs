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

const OWNER_ONLY: u32 = 0o600;

/// Callers and the proxy have different CAs, as they must: otherwise any caller could name any
/// user.
pub(super) fn write(dir: &Path) -> io::Result<()> {
    let ca = Authority::create(dir, "ca")?;
    ca.issue("serving", &["localhost", "127.0.0.1"])?;
    ca.issue("widgets", &["widgets.demo.svc"])?;

    // curl takes the certificate and its key from one file.
    let alice = ca.issue("alice", &[])?;
    save(&dir.join("alice.pem"), &(alice.certificate + &alice.key))?;

    let proxy_ca = Authority::create(dir, "proxy-ca")?;
    proxy_ca.issue("proxy", &[])?;

    Ok(())
}

/// A CA that saves what it issues in `dir`. Its own key is never saved.
struct Authority<'a> {
    dir: &'a Path,
    issuer: Issuer<'static, KeyPair>,
}

/// Both in PEM.
struct Issued {
    certificate: String,
    key: String,
}

impl<'a> Authority<'a> {
    fn create(dir: &'a Path, name: &str) -> io::Result<Self> {
        let mut params = params(name, &[])?;
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);

        let key = KeyPair::generate().map_err(io::Error::other)?;
        let certificate = params.self_signed(&key).map_err(io::Error::other)?;
        save(&dir.join(format!("{name}.crt")), &certificate.pem())?;

        Ok(Self {
            dir,
            issuer: Issuer::new(params, key),
        })
    }

    /// Without hosts, the certificate is a client's.
    fn issue(&self, name: &str, hosts: &[&str]) -> io::Result<Issued> {
        let usage = if hosts.is_empty() {
            ExtendedKeyUsagePurpose::ClientAuth
        } else {
            ExtendedKeyUsagePurpose::ServerAuth
        };
        let mut params = params(name, hosts)?;
        params.extended_key_usages = vec![usage];
        params.use_authority_key_identifier_extension = true;

        let key = KeyPair::generate().map_err(io::Error::other)?;
        let certificate = params
            .signed_by(&key, &self.issuer)
            .map_err(io::Error::other)?;
        let issued = Issued {
            certificate: certificate.pem(),
            key: key.serialize_pem(),
        };

        save(&self.dir.join(format!("{name}.crt")), &issued.certificate)?;
        save(&self.dir.join(format!("{name}.key")), &issued.key)?;
        Ok(issued)
    }
}

fn params(common_name: &str, hosts: &[&str]) -> io::Result<CertificateParams> {
    let mut subject = DistinguishedName::new();
    subject.push(DnType::CommonName, common_name);

    let hosts: Vec<_> = hosts.iter().map(ToString::to_string).collect();
    let mut params = CertificateParams::new(hosts).map_err(io::Error::other)?;
    params.distinguished_name = subject;

    Ok(params)
}

fn save(path: &Path, pem: &str) -> io::Result<()> {
    let mut file = OpenOptions::new()
        .write(true)
        .create_new(true)
        .mode(OWNER_ONLY)
        .open(path)?;

    file.write_all(pem.as_bytes())
}
