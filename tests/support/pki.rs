//! A temporary folder of certificates, each as `NAME.crt` and `NAME.key`.

use std::{collections::HashMap, fs, path::PathBuf, sync::Arc};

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
use x509_parser::asn1_rs::{Any, FromDer, ToDer};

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

pub fn expired(params: &mut CertificateParams) {
    params.not_after = rcgen::date_time_ymd(2001, 1, 1);
}

impl Pki {
    pub fn new() -> Self {
        let pki = Self {
            dir: tempfile::tempdir().unwrap(),
            issuers: Mutex::default(),
        };
        for name in ["ca", "proxy-ca", "backend-ca"] {
            pki.authority(name, None);
        }
        pki.server(
            "serving",
            "ca",
            &["localhost", "127.0.0.1", "portico.apis.svc"],
            |_| {},
        );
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
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(".staged"), content).unwrap();
        fs::rename(self.path(".staged"), self.path(name)).unwrap();
    }

    pub fn bundle(&self, name: &str) -> String {
        BASE64_STANDARD.encode(self.read(&format!("{name}.crt")))
    }

    /// The common name is `name`. With no `ca` it signs itself.
    pub fn issue(&self, name: &str, ca: Option<&str>, edit: impl FnOnce(&mut CertificateParams)) {
        let mut params = CertificateParams::default();
        params.distinguished_name = DistinguishedName::new();
        params.distinguished_name.push(DnType::CommonName, name);
        edit(&mut params);
        let (key, mut issuers) = (
            KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap(),
            self.issuers.lock(),
        );
        let certificate = ca.map_or_else(
            || params.self_signed(&key),
            |ca| params.signed_by(&key, &issuers[ca]),
        );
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
        let hosts =
            CertificateParams::new(hosts.iter().map(ToString::to_string).collect::<Vec<_>>())
                .unwrap();
        self.issue(name, Some(ca), |params| {
            params.subject_alt_names = hosts.subject_alt_names;
            edit(params);
        });
    }

    /// Signs a certificate again as X.509 version 1, which rcgen cannot write.
    pub fn downgrade(&self, name: &str, ca: &str) {
        // Serial number to public key: all but the version and the extensions.
        self.sign_again(name, ca, |fields| *fields = fields[1..7].to_vec());
    }

    /// Edits the encoded fields of a certificate's signed part.
    pub fn sign_again(&self, name: &str, ca: &str, edit: impl FnOnce(&mut Vec<Vec<u8>>)) {
        fn children(mut der: &[u8]) -> Vec<Vec<u8>> {
            der = Any::from_der(der).unwrap().1.data;
            let next = || {
                Any::from_der(der)
                    .ok()
                    .map(|(rest, child)| (der = rest, child.to_der_vec().unwrap()).1)
            };
            std::iter::from_fn(next).collect()
        }
        let wrap = |tag, content: &[u8]| Any::from_tag_and_data(tag, content).to_der_vec().unwrap();
        let sequence = |parts: &[Vec<u8>]| {
            x509_parser::asn1_rs::Sequence::new(parts.concat().into())
                .to_der_vec()
                .unwrap()
        };
        let outer = children(&self.chain(name)[0]);
        let mut fields = children(&outer[0]);
        edit(&mut fields);
        let body = sequence(&fields);
        let signature = [vec![0], self.issuers.lock()[ca].key().sign(&body).unwrap()].concat();
        let der = sequence(&[
            body,
            outer[1].clone(),
            wrap(x509_parser::asn1_rs::Tag::BitString, &signature),
        ]);
        let pem = format!(
            "-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n",
            BASE64_STANDARD.encode(der)
        );
        self.write(&format!("{name}.crt"), pem);
    }

    pub fn chain(&self, name: &str) -> Vec<CertificateDer<'static>> {
        CertificateDer::pem_file_iter(self.path(&format!("{name}.crt")))
            .unwrap()
            .map(Result::unwrap)
            .collect()
    }

    /// Does not check that the key belongs to the certificate.
    pub fn identity(&self, name: &str) -> Arc<SingleCertAndKey> {
        let key = PrivateKeyDer::from_pem_file(self.path(&format!("{name}.key"))).unwrap();
        let key = rustls::crypto::aws_lc_rs::sign::any_supported_type(&key).unwrap();
        Arc::new(CertifiedKey::new(self.chain(name), key).into())
    }

    pub fn roots(&self, name: &str) -> Arc<RootCertStore> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(self.chain(name));
        Arc::new(roots)
    }
}
