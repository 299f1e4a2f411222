//! The ConfigMap in which kube-apiservers publish whom they trust.

use std::collections::BTreeMap;

use http::HeaderName;

use crate::{
    api::text,
    tls::{pem, roots::Roots},
};

pub(crate) const NAMESPACE: &str = "kube-system";
pub(crate) const NAME: &str = "extension-apiserver-authentication";

/// A key of the ConfigMap. Each is also the name of the flag that replaces it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Key {
    ClientCa,
    FrontProxyCa,
    AllowedNames,
    UsernameHeaders,
    UidHeaders,
    GroupHeaders,
    ExtraPrefixes,
}

impl Key {
    pub(crate) const ALL: [Self; 7] = [
        Self::ClientCa,
        Self::FrontProxyCa,
        Self::AllowedNames,
        Self::UsernameHeaders,
        Self::UidHeaders,
        Self::GroupHeaders,
        Self::ExtraPrefixes,
    ];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::ClientCa => "client-ca-file",
            Self::FrontProxyCa => "requestheader-client-ca-file",
            Self::AllowedNames => "requestheader-allowed-names",
            Self::UsernameHeaders => "requestheader-username-headers",
            Self::UidHeaders => "requestheader-uid-headers",
            Self::GroupHeaders => "requestheader-group-headers",
            Self::ExtraPrefixes => "requestheader-extra-headers-prefix",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Unreadable {
    pub key: Key,
    pub cause: Cause,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Cause {
    #[error(transparent)]
    Pem(pem::Error),
    #[error("is not a JSON list of strings")]
    NotAList,
    #[error("has {:?}, which is not a header name", text::printable(.0))]
    HeaderName(String),
    #[error("is missing beside a front-proxy CA")]
    Missing,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Published {
    pub client_ca: Roots,
    pub front_proxy_ca: Roots,
    /// Empty allows any.
    pub allowed_names: Vec<String>,
    pub headers: IdentityHeaders,
}

/// Where a front proxy puts the caller's identity.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct IdentityHeaders {
    pub username: Vec<HeaderName>,
    pub uid: Vec<HeaderName>,
    pub groups: Vec<HeaderName>,
    pub extra_prefixes: Vec<HeaderName>,
}

impl IdentityHeaders {
    pub(crate) fn all(&self) -> impl Iterator<Item = &HeaderName> {
        [
            &self.username,
            &self.uid,
            &self.groups,
            &self.extra_prefixes,
        ]
        .into_iter()
        .flatten()
    }
}

impl Published {
    pub(crate) fn parse(data: &BTreeMap<String, String>) -> Result<Self, Unreadable> {
        let data = Data(data);
        let front_proxy_ca = data.roots(Key::FrontProxyCa)?;

        // kube-apiserver writes the two together, and to take no list for an empty one would let
        // any name in.
        if data.get(Key::FrontProxyCa).is_some() && data.get(Key::AllowedNames).is_none() {
            return Err(Unreadable {
                key: Key::AllowedNames,
                cause: Cause::Missing,
            });
        }

        Ok(Self {
            client_ca: data.roots(Key::ClientCa)?,
            front_proxy_ca,
            allowed_names: data.list(Key::AllowedNames)?,
            headers: IdentityHeaders {
                username: data.headers(Key::UsernameHeaders)?,
                uid: data.headers(Key::UidHeaders)?,
                groups: data.headers(Key::GroupHeaders)?,
                extra_prefixes: data.headers(Key::ExtraPrefixes)?,
            },
        })
    }
}

struct Data<'a>(&'a BTreeMap<String, String>);

impl Data<'_> {
    fn get(&self, key: Key) -> Option<&String> {
        self.0.get(key.name()).filter(|text| !text.is_empty())
    }

    fn roots(&self, key: Key) -> Result<Roots, Unreadable> {
        let Some(text) = self.get(key) else {
            return Ok(Roots::default());
        };

        Roots::from_pem(text.as_bytes()).map_err(|error| Unreadable {
            key,
            cause: Cause::Pem(error),
        })
    }

    fn list(&self, key: Key) -> Result<Vec<String>, Unreadable> {
        let Some(text) = self.get(key) else {
            return Ok(Vec::new());
        };

        // Go writes an empty list as `null`.
        let list = serde_json::from_str::<Option<Vec<String>>>(text);
        list.map(Option::unwrap_or_default).map_err(|_| Unreadable {
            key,
            cause: Cause::NotAList,
        })
    }

    /// Two spellings of one name count once.
    fn headers(&self, key: Key) -> Result<Vec<HeaderName>, Unreadable> {
        let mut names = Vec::new();

        for text in self.list(key)? {
            let Ok(name) = text.trim().parse() else {
                return Err(Unreadable {
                    key,
                    cause: Cause::HeaderName(text),
                });
            };
            if !names.contains(&name) {
                names.push(name);
            }
        }

        Ok(names)
    }
}
