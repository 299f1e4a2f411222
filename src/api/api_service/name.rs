//! The name of an APIService, which is also its group and version.

use std::{fmt, sync::Arc};

/// `VERSION.GROUP`, the name of an APIService.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Name(Arc<str>);

impl Name {
    pub(crate) fn new(name: &str) -> Self {
        Self(name.into())
    }

    pub(crate) fn as_str(&self) -> &str {
        &self.0
    }

    pub(crate) fn version(&self) -> &str {
        match self.0.split_once('.') {
            Some((version, _)) => version,
            None => &self.0,
        }
    }

    pub(crate) fn group(&self) -> &str {
        match self.0.split_once('.') {
            Some((_, group)) => group,
            None => "",
        }
    }

    /// `apis/GROUP/VERSION`, or `api/v1` for the core group.
    pub(crate) fn path(&self) -> String {
        match self.group() {
            "" => format!("api/{}", self.version()),
            group => format!("apis/{group}/{}", self.version()),
        }
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
