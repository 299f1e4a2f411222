//! A temporary folder of certificates, each as `NAME.crt` and `NAME.key`.

use std::{collections::HashMap, fs, ops::Range, path::PathBuf, sync::Arc};

use base64::{Engine, prelude::BASE64_STANDARD};
use parking_lot::Mutex;
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, IsCa, Issuer, KeyPair,
    SigningKey,
};
use rustls::{
    RootCertStore,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    sign::{CertifiedKey, SingleCertAndKey},
};
use x509_parser::asn1_rs::{Any, FromDer, Sequence, Tag, ToDer};

/// From the serial number to the public key: all but the version and the extensions.
const VERSION_1_FIELDS: Range<usize> = 1..7;

pub struct Pki {
    dir: tempfile::TempDir,
    issuers: Mutex<HashMap<String, Issuer<'static, KeyPair>>>,
}

pub fn provider() -> Arc<rustls::crypto::CryptoProvider> {
    Arc::new(rustls::crypto::aws_lc_rs::default_provider())
}

pub fn organization(name: &str) -> impl FnOnce(&mut CertificateParams) {
    move |params| {
        params
            .distinguished_name
            .push(DnType::OrganizationName, name);
    }
}

pub fn common_name(name: &str) -> impl FnOnce(&mut CertificateParams) {
    move |params| params.distinguished_name.push(DnType::CommonName, name)
}

pub fn expired(params: &mut CertificateParams) {
    params.not_after = rcgen::date_time_ymd(2001, 1, 1);
}

impl Pki {
    /// Has CAs for callers, front proxies and backends, a serving and a proxy certificate,
    /// certificates for admin and alice, and tokens for bob and nobody.
    pub fn new() -> Self {
        let pki = Self {
            dir: tempfile::tempdir().unwrap(),
            issuers: Mutex::default(),
        };

        for name in ["ca", "proxy-ca", "backend-ca"] {
            pki.authority(name, None);
        }

        let hosts = ["localhost", "127.0.0.1", "portico.apis.svc"];
        pki.server("serving", "ca", &hosts, |_| {});
        pki.issue("proxy", Some("proxy-ca"), |_| {});

        pki.issue("admin", Some("ca"), organization("system:masters"));
        pki.issue("alice", Some("ca"), organization("dev"));
        pki.write(
            "tokens.csv",
            "bob-token,bob,uid-bob,\"dev,qa\"\nnobody-token,nobody,uid-nobody\n",
        );

        pki
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    /// Replaces a file in one step.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();

        let staged = self.path(".staged");
        fs::write(&staged, content).unwrap();
        fs::rename(staged, path).unwrap();
    }

    pub fn copy(&self, from: &str, to: &str) {
        self.write(to, self.read(from));
    }

    pub fn concatenate(&self, from: &[&str], to: &str) {
        let content: String = from.iter().map(|name| self.read(name)).collect();
        self.write(to, content);
    }

    /// A certificate as the value of a `caBundle`.
    pub fn bundle(&self, name: &str) -> String {
        BASE64_STANDARD.encode(self.read(&format!("{name}.crt")))
    }

    /// The common name is `name`. With no `ca` it signs itself.
    pub fn issue(&self, name: &str, ca: Option<&str>, edit: impl FnOnce(&mut CertificateParams)) {
        let mut params = CertificateParams::default();
        params.distinguished_name = DistinguishedName::new();
        params.distinguished_name.push(DnType::CommonName, name);
        edit(&mut params);

        let key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap();
        let mut issuers = self.issuers.lock();
        let certificate = match ca {
            Some(ca) => params.signed_by(&key, &issuers[ca]),
            None => params.self_signed(&key),
        };

        self.write(&format!("{name}.key"), key.serialize_pem());
        self.write(&format!("{name}.crt"), certificate.unwrap().pem());
        issuers.insert(name.into(), Issuer::new(params, key));
    }

    pub fn authority(&self, name: &str, parent: Option<&str>) {
        self.issue(name, parent, |params| {
            params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        });
    }

    pub fn server(
        &self,
        name: &str,
        ca: &str,
        hosts: &[&str],
        edit: impl FnOnce(&mut CertificateParams),
    ) {
        let hosts: Vec<_> = hosts.iter().map(ToString::to_string).collect();
        let alt_names = CertificateParams::new(hosts).unwrap().subject_alt_names;

        self.issue(name, Some(ca), |params| {
            params.subject_alt_names = alt_names;
            edit(params);
        });
    }

    /// Signs a certificate again as X.509 version 1, which rcgen cannot write.
    pub fn downgrade(&self, name: &str, ca: &str) {
        self.sign_again(name, ca, |fields| {
            *fields = fields[VERSION_1_FIELDS].to_vec();
        });
    }

    /// Edits the encoded fields of a certificate's signed part.
    pub fn sign_again(&self, name: &str, ca: &str, edit: impl FnOnce(&mut Vec<Vec<u8>>)) {
        let parts = split_sequence(&self.chain(name)[0]);
        let [signed, algorithm, _signature] = parts.try_into().unwrap();

        let mut fields = split_sequence(&signed);
        edit(&mut fields);
        let signed = sequence(&fields);

        let signature = self.issuers.lock()[ca].key().sign(&signed).unwrap();
        let certificate = sequence(&[signed, algorithm, bit_string(&signature)]);

        let pem = format!(
            "-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n",
            BASE64_STANDARD.encode(certificate)
        );
        self.write(&format!("{name}.crt"), pem);
    }

    pub fn chain(&self, name: &str) -> Vec<CertificateDer<'static>> {
        let path = self.path(&format!("{name}.crt"));
        let certificates = CertificateDer::pem_file_iter(path).unwrap();
        certificates.map(Result::unwrap).collect()
    }

    /// Does not check that the key belongs to the certificate.
    pub fn identity(&self, name: &str) -> Arc<SingleCertAndKey> {
        let key = PrivateKeyDer::from_pem_file(self.path(&format!("{name}.key"))).unwrap();
        let signer = rustls::crypto::aws_lc_rs::sign::any_supported_type(&key).unwrap();
        Arc::new(CertifiedKey::new(self.chain(name), signer).into())
    }

    pub fn roots(&self, name: &str) -> Arc<RootCertStore> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(self.chain(name));
        Arc::new(roots)
    }
}

fn split_sequence(der: &[u8]) -> Vec<Vec<u8>> {
    let (_, sequence) = Any::from_der(der).unwrap();
    let mut unread = sequence.data;
    let mut elements = Vec::new();

    while let Ok((rest, element)) = Any::from_der(unread) {
        elements.push(element.to_der_vec().unwrap());
        unread = rest;
    }

    elements
}

fn sequence(elements: &[Vec<u8>]) -> Vec<u8> {
    let content = elements.concat();
    Sequence::new(content.into()).to_der_vec().unwrap()
}

fn bit_string(bytes: &[u8]) -> Vec<u8> {
    let unused_bits = [0];
    let content = [&unused_bits, bytes].concat();
    let element = Any::from_tag_and_data(Tag::BitString, &content);
    element.to_der_vec().unwrap()
}
