//! Why a command could not run.

use super::{config_file, demo};
use crate::app;

#[derive(Debug, thiserror::Error)]
pub(super) enum Error {
    #[error(transparent)]
    Arguments(#[from] clap::Error),
    #[error(transparent)]
    ConfigFile(#[from] config_file::Error),
    #[error(transparent)]
    Serve(app::Error),
    #[error(transparent)]
    Demo(#[from] demo::Error),
    /// From `routes` or `explain`.
    #[error(transparent)]
    Inspect(app::Error),
}
