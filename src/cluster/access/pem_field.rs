//! A certificate or key, which a kubeconfig either holds in base64 or names as a file.

use base64::{
    Engine, alphabet,
    engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig},
};

use super::error::Error;
use crate::{
    cluster::kubeconfig::{Cluster, Text, User},
    net::file,
};

const LENIENT_BASE64: GeneralPurpose = GeneralPurpose::new(
    &alphabet::STANDARD,
    GeneralPurposeConfig::new()
        .with_decode_allow_trailing_bits(true)
        .with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

pub(super) struct PemField<'a> {
    data_field: &'static str,
    data: &'a Text,
    path: &'a Text,
}

impl<'a> PemField<'a> {
    pub(super) fn authority(cluster: &'a Cluster) -> Self {
        Self {
            data_field: "certificate-authority-data",
            data: &cluster.certificate_authority_data,
            path: &cluster.certificate_authority,
        }
    }

    pub(super) fn certificate(user: &'a User) -> Self {
        Self {
            data_field: "client-certificate-data",
            data: &user.client_certificate_data,
            path: &user.client_certificate,
        }
    }

    pub(super) fn key(user: &'a User) -> Self {
        Self {
            data_field: "client-key-data",
            data: &user.client_key_data,
            path: &user.client_key,
        }
    }

    /// The data wins over the file. `None` if there is neither.
    pub(super) fn read(&self) -> Result<Option<Vec<u8>>, Error> {
        let data = self.data.0.replace(char::is_whitespace, "");
        if !data.is_empty() {
            let field = self.data_field;
            let decoded = LENIENT_BASE64.decode(data);
            return decoded.map(Some).map_err(|_| Error::Base64 { field });
        }

        let Some(path) = self.path.get() else {
            return Ok(None);
        };
        let content = file::read(path.as_ref()).map_err(|error| Error::ReadFile {
            path: path.to_owned(),
            error,
        })?;

        Ok(Some(content))
    }
}
