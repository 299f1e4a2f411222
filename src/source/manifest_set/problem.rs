//! What can be wrong with one file of a set of manifests.

use std::{
    fmt, io,
    path::{Path, PathBuf},
};

use super::listing;
use crate::{
    api::{field::Severity, text},
    source::manifest::{self, Object},
};

#[derive(Debug)]
pub(crate) struct Problem {
    pub severity: Severity,
    pub path: PathBuf,
    fault: Fault,
}

impl Problem {
    pub(super) fn new(path: &Path, fault: Fault) -> Self {
        Self {
            severity: fault.severity(),
            path: path.into(),
            fault,
        }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let line = format!("{}: {}", self.path.display(), self.fault);

        f.write_str(&text::printable(&line))
    }
}

#[derive(Debug, thiserror::Error)]
pub(super) enum Fault {
    #[error(transparent)]
    List(listing::Error),
    #[error(transparent)]
    Read(io::Error),
    #[error("{0}; split it or raise --max-manifest-bytes")]
    TooLarge(io::Error),
    #[error(transparent)]
    Content(manifest::Problem),
    #[error("{object}: is also defined, differently, in {}", other.display())]
    Conflict { object: Object, other: PathBuf },
    #[error(
        "{0}: metadata.name: no manifest has that APIService, so the rules can match only if the \
         cluster has it"
    )]
    RouteWithoutApiService(Object),
    #[error("{0}: metadata.name: that APIService is local, so the rules can never match")]
    RouteOfLocalApiService(Object),
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::FileTooLarge => Self::TooLarge(error),
            _ => Self::Read(error),
        }
    }
}

impl Fault {
    fn severity(&self) -> Severity {
        match self {
            Self::Content(problem) => problem.severity(),
            Self::RouteWithoutApiService(_) | Self::RouteOfLocalApiService(_) => Severity::Warning,
            Self::List(_) | Self::Read(_) | Self::TooLarge(_) | Self::Conflict { .. } => {
                Severity::Error
            }
        }
    }
}
