//! What an operator must be told about the authentication ConfigMap.

use std::fmt;

use super::published::{Key, NAME, NAMESPACE, Unreadable};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Problem {
    /// kube-apiserver takes client certificates, so it has settings to publish.
    Missing,
    Unreadable(Unreadable),
    /// The key has several entries, of which any may be retired.
    Ambiguous(Key),
    /// The same for allowed names, which are believed because flags give the CAs.
    UnconfirmedNames,
    /// The key has a CA that kube-apiserver does not name in its handshake.
    Retired(Key),
    /// The key has gained an entry since portico first read it.
    Grown(Key),
}

impl Problem {
    pub(crate) fn concerns(&self, wanted: Key) -> bool {
        self.key().is_none_or(|key| key == wanted)
    }

    fn key(&self) -> Option<Key> {
        match self {
            Self::Missing => None,
            Self::Unreadable(unreadable) => Some(unreadable.key),
            Self::UnconfirmedNames => Some(Key::AllowedNames),
            Self::Ambiguous(key) | Self::Retired(key) | Self::Grown(key) => Some(*key),
        }
    }

    pub(crate) fn remedy(&self) -> String {
        let Some(key) = self.key() else {
            return "see kube-apiserver's log for why it does not write the ConfigMap".into();
        };

        // Once deleted, the ConfigMap is written anew from kube-apiserver's flags.
        match self {
            Self::Unreadable(_) => "correct the key, or delete the ConfigMap".into(),
            _ => format!(
                "set --{} to what kube-apiserver has now, \
                 or delete the ConfigMap and restart portico",
                key.name()
            ),
        }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(key) = self.key() {
            write!(f, "{} in ", key.name())?;
        }
        write!(f, "the ConfigMap {NAMESPACE}/{NAME} ")?;

        match self {
            Self::Missing => f.write_str("is missing"),
            Self::Unreadable(unreadable) => write!(f, "{}", unreadable.cause),
            Self::Ambiguous(Key::ClientCa) => f.write_str(
                "has several CAs and keeps retired ones, so client certificates get 401",
            ),
            Self::Ambiguous(_) => {
                f.write_str("has several entries and keeps retired ones, so front proxies get 401")
            }
            Self::UnconfirmedNames => {
                f.write_str("has several names and keeps retired ones, and all are believed")
            }
            Self::Retired(_) => f.write_str(
                "has a CA that kube-apiserver does not take, so that one is not believed",
            ),
            Self::Grown(_) => {
                f.write_str("has grown since portico started, and what is new is not believed")
            }
        }
    }
}
