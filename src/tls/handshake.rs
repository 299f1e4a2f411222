//! rustls configurations for both sides.

use std::{io, sync::Arc};

use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, DistinguishedName, Error, NamedGroup,
    OtherError, ServerConfig, SignatureScheme,
    client::{
        ResolvesClientCert, Resumption,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    },
    crypto::CryptoProvider,
    pki_types::{CertificateDer, ServerName, SubjectPublicKeyInfoDer, UnixTime},
    server::danger::{ClientCertVerified, ClientCertVerifier},
    sign::SingleCertAndKey,
};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::{LazyConfigAcceptor, server::TlsStream};

use super::{
    certificate, chain,
    identity::Identity,
    provider::{PROVIDER, signature_schemes},
    roots::Roots,
    trust::{self, Trust},
};

pub(crate) const H2: &[u8] = b"h2";
const HTTP1: &[u8] = b"http/1.1";

/// Asks for a client certificate and takes any whose key the client holds. Whether it is trusted is
/// decided for each request, so that a bad one gets a 401.
pub(crate) struct Acceptor {
    usual: Arc<ServerConfig>,
    /// rustls takes P-384 from any client that merely lists it, at the price of a second round trip and
    /// several times the CPU. So it is on offer only to those who put it first.
    with_p384: Arc<ServerConfig>,
}

impl Acceptor {
    pub(crate) fn new(identity: &Identity) -> Result<Self, Error> {
        let ticketer = rustls::crypto::aws_lc_rs::Ticketer::new()?;
        let config = |provider| {
            let mut config = ServerConfig::builder_with_provider(provider)
                .with_safe_default_protocol_versions()?
                .with_client_cert_verifier(Arc::new(AnyClient))
                .with_cert_resolver(Arc::new(SingleCertAndKey::from(identity.key.clone())));
            config.alpn_protocols = vec![H2.into(), HTTP1.into()];
            config.ignore_client_order = true;
            config.ticketer = ticketer.clone();
            config.send_tls13_tickets = 1;
            Ok::<_, Error>(Arc::new(config))
        };
        let mut usual = CryptoProvider::clone(&PROVIDER);
        usual
            .kx_groups
            .retain(|group| group.name() != NamedGroup::secp384r1);
        Ok(Self {
            usual: config(Arc::new(usual))?,
            with_p384: config(PROVIDER.clone())?,
        })
    }

    pub(crate) async fn accept<T: AsyncRead + AsyncWrite + Unpin>(
        &self,
        stream: T,
    ) -> io::Result<TlsStream<T>> {
        let start = LazyConfigAcceptor::new(rustls::server::Acceptor::default(), stream).await?;
        let is_curve = |group: &&_| {
            matches!(
                group,
                NamedGroup::X25519 | NamedGroup::secp256r1 | NamedGroup::secp384r1
            )
        };
        let first = start
            .client_hello()
            .named_groups()
            .and_then(|groups| groups.iter().find(is_curve).copied());
        start
            .into_stream(
                if first == Some(NamedGroup::secp384r1) {
                    &self.with_p384
                } else {
                    &self.usual
                }
                .clone(),
            )
            .await
    }
}

pub(crate) fn client_config(
    trust: &Trust,
    certificate: Option<Arc<dyn ResolvesClientCert>>,
    offer_h2: bool,
) -> Result<Arc<ClientConfig>, Error> {
    let roots = trust
        .load()
        .map_err(|error| Error::General(format!("the CA bundle {error}")))?;
    let builder = ClientConfig::builder_with_provider(PROVIDER.clone())
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(GoRules(roots)));
    let mut config = match certificate {
        Some(resolver) => builder.with_client_cert_resolver(resolver),
        None => builder.with_no_client_auth(),
    };
    config.alpn_protocols = if offer_h2 {
        vec![H2.into(), HTTP1.into()]
    } else {
        vec![HTTP1.into()]
    };
    // A resumed session would skip the check of the server's certificate, and carry an old one of ours.
    config.resumption = Resumption::disabled();
    Ok(Arc::new(config))
}

/// Why a server's certificate was refused, if that is what ended a handshake.
pub(crate) fn certificate_error(error: &Error) -> Option<&chain::Error> {
    match error {
        Error::InvalidCertificate(CertificateError::Other(other)) => other.0.downcast_ref(),
        _ => None,
    }
}

/// rustls's own checks of a handshake signature parse the certificate with webpki, which refuses
/// version 1. These take only the key from it.
fn public_key(der: &CertificateDer<'_>) -> Result<SubjectPublicKeyInfoDer<'static>, Error> {
    Ok(certificate::parse(der)
        .ok_or(CertificateError::BadEncoding)?
        .public_key()
        .raw
        .to_vec()
        .into())
}

fn verify_tls12(
    message: &[u8],
    der: &CertificateDer<'_>,
    signed: &DigitallySignedStruct,
) -> Result<HandshakeSignatureValid, Error> {
    let key = public_key(der)?;
    let key =
        webpki::RawPublicKeyEntity::try_from(&key).map_err(|_| CertificateError::BadEncoding)?;
    let schemes = PROVIDER
        .signature_verification_algorithms
        .mapping
        .iter()
        .filter(|(scheme, _)| *scheme == signed.scheme);
    let mut algorithms = schemes.flat_map(|(_, algorithms)| *algorithms);
    if algorithms.any(|algorithm| {
        key.verify_signature(*algorithm, message, signed.signature())
            .is_ok()
    }) {
        Ok(HandshakeSignatureValid::assertion())
    } else {
        Err(CertificateError::BadSignature.into())
    }
}

fn verify_tls13(
    message: &[u8],
    der: &CertificateDer<'_>,
    signed: &DigitallySignedStruct,
) -> Result<HandshakeSignatureValid, Error> {
    let algorithms = &PROVIDER.signature_verification_algorithms;
    rustls::crypto::verify_tls13_signature_with_raw_key(
        message,
        &public_key(der)?,
        signed,
        algorithms,
    )
}

/// The methods that rustls's two verifier traits have in common.
macro_rules! signature_checks {
    () => {
        fn verify_tls12_signature(
            &self,
            message: &[u8],
            der: &CertificateDer<'_>,
            signed: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            verify_tls12(message, der, signed)
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            der: &CertificateDer<'_>,
            signed: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            verify_tls13(message, der, signed)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            signature_schemes()
        }
    };
}

#[derive(Debug)]
struct AnyClient;

impl ClientCertVerifier for AnyClient {
    fn client_auth_mandatory(&self) -> bool {
        false
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        Ok(ClientCertVerified::assertion())
    }

    signature_checks!();
}

#[derive(Debug)]
struct GoRules(Option<Arc<Roots>>);

impl ServerCertVerifier for GoRules {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if let Some(roots) = &self.0 {
            trust::verify_server(roots, leaf, intermediates, name)
                .map_err(|error| CertificateError::Other(OtherError(Arc::new(error))))?;
        }
        Ok(ServerCertVerified::assertion())
    }

    signature_checks!();
}
