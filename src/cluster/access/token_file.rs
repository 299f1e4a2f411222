//! A user's `tokenFile`, and the last token that was read from it.

use http::HeaderValue;

use super::error::Error;
use crate::{
    cluster::{credentials::bearer, kubeconfig::User},
    net::file,
};

pub(super) struct TokenFile {
    pub path: String,
    /// `None` if the file has never held a token.
    pub authorization: Option<HeaderValue>,
}

impl TokenFile {
    /// `None` if the user has none, or has a password, which wins. The file may be missing or empty
    /// if a `token` stands in for it.
    pub(super) fn read(user: &User) -> Result<Option<Self>, Error> {
        let Some(path) = user.token_file.get() else {
            return Ok(None);
        };
        if user.username.get().is_some() && user.password.get().is_some() {
            return Ok(None);
        }

        let authorization = match read_bearer(path) {
            Ok(authorization) => Some(authorization),
            Err(_) if user.token.get().is_some() => None,
            Err(error) => return Err(error),
        };

        Ok(Some(Self {
            path: path.to_owned(),
            authorization,
        }))
    }
}

fn read_bearer(path: &str) -> Result<HeaderValue, Error> {
    let token = file::read_text(path.as_ref()).map_err(|error| Error::ReadFile {
        path: path.to_owned(),
        error,
    })?;

    Ok(bearer(&token)?)
}
