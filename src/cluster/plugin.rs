//! A kubeconfig's credential plugin, run as client-go runs it.
//!
//! kube can run one too, but it puts the plugin's output in its errors, waits for ever on one that
//! hangs, runs it for every request in a token's last minute, and never after a 401.

use std::{
    collections::HashMap,
    io::{self, IsTerminal},
    process::{ExitStatus, Stdio},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;
use kube::config::{ExecConfig, ExecInteractiveMode};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::{io::AsyncReadExt, process::Command, time::timeout};

use crate::{
    api::text,
    tls::identity::{self, Identity},
};

/// Cloud providers' tools take a few seconds.
const TIMEOUT: Duration = Duration::from_secs(30);
/// Time for a person to log in.
const INTERACTIVE_TIMEOUT: Duration = Duration::from_secs(300);
const MAX_OUTPUT: u64 = 1 << 20;

/// No message holds anything that the plugin printed, which may be a token.
#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("cannot be run: {0}")]
    Run(Arc<io::Error>),
    #[error("needs a terminal (interactiveMode is Always)")]
    NeedsTerminal,
    #[error("did not finish within {} s", .0.as_secs())]
    Timeout(Duration),
    #[error("failed ({0}); run it by hand to see why")]
    Failed(ExitStatus),
    #[error("printed more than 1 MiB")]
    TooLarge,
    #[error("did not print an ExecCredential of the kubeconfig's apiVersion")]
    Malformed,
    #[error("gave neither a token nor a certificate")]
    Empty,
    #[error("gave a certificate and key that cannot be used: {0}")]
    Identity(identity::Error),
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::Run(Arc::new(error))
    }
}

/// Whether a person is there to see a plugin's prompts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Attendance {
    /// A server, whose standard error is its log.
    Unattended,
    /// A command that someone typed.
    Attended,
}

pub(super) struct Plugin {
    config: ExecConfig,
    attendance: Attendance,
}

pub(super) struct Output {
    pub token: Option<String>,
    pub identity: Option<Arc<Identity>>,
    pub expires: Option<Timestamp>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ExecCredential {
    api_version: Option<String>,
    status: ExecStatus,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ExecStatus {
    token: Option<String>,
    client_certificate_data: Option<String>,
    client_key_data: Option<String>,
    expiration_timestamp: Option<String>,
}

impl Plugin {
    pub(super) fn new(config: ExecConfig, attendance: Attendance) -> Self {
        Self { config, attendance }
    }

    /// Without its arguments, which may hold a secret.
    pub(super) fn name(&self) -> String {
        text::printable(self.config.command.as_deref().unwrap_or_default())
    }

    pub(super) async fn run(&self) -> Result<Output, Error> {
        let has_terminal = self.attendance == Attendance::Attended && io::stderr().is_terminal();
        let interactive = match self.config.interactive_mode {
            Some(ExecInteractiveMode::Never) => false,
            _ => has_terminal && io::stdin().is_terminal(),
        };
        if !interactive && self.config.interactive_mode == Some(ExecInteractiveMode::Always) {
            return Err(Error::NeedsTerminal);
        }

        let mut command = self.command(interactive);
        command.stdin(if interactive {
            Stdio::inherit()
        } else {
            Stdio::null()
        });
        command.stderr(if has_terminal {
            Stdio::inherit()
        } else {
            Stdio::null()
        });

        let limit = if has_terminal {
            INTERACTIVE_TIMEOUT
        } else {
            TIMEOUT
        };
        let printed = timeout(limit, standard_output(command))
            .await
            .map_err(|_| Error::Timeout(limit))??;

        self.decode(&printed)
    }

    fn command(&self, interactive: bool) -> Command {
        fn variable(entry: &HashMap<String, String>) -> Option<(&str, &str)> {
            Some((
                entry.get("name")?,
                entry.get("value").map_or("", String::as_str),
            ))
        }

        let mut spec = json!({"interactive": interactive});
        if self.config.provide_cluster_info {
            spec["cluster"] = json!(self.config.cluster);
        }
        let info: Value =
            json!({"apiVersion": self.config.api_version, "kind": "ExecCredential", "spec": spec});

        let mut command = Command::new(self.config.command.as_deref().unwrap_or_default());
        command.args(self.config.args.iter().flatten());
        command.envs(self.config.env.iter().flatten().filter_map(variable));
        command.env("KUBERNETES_EXEC_INFO", info.to_string());
        command
    }

    fn decode(&self, printed: &[u8]) -> Result<Output, Error> {
        // client-go takes JSON or YAML, and YAML covers both.
        let credential: ExecCredential =
            serde_saphyr::from_slice(printed).map_err(|_| Error::Malformed)?;
        let versions = credential
            .api_version
            .as_ref()
            .zip(self.config.api_version.as_ref());
        if versions.is_some_and(|(printed, wanted)| printed != wanted) {
            return Err(Error::Malformed);
        }

        let status = credential.status;
        let expires = status
            .expiration_timestamp
            .map(|text| text.parse())
            .transpose()
            .map_err(|_| Error::Malformed)?;

        let certificate = status.client_certificate_data.unwrap_or_default();
        let key = status.client_key_data.unwrap_or_default();
        let identity = if certificate.is_empty() && key.is_empty() {
            None
        } else {
            Some(
                Identity::from_pem(certificate.as_bytes(), key.as_bytes())
                    .map_err(Error::Identity)?,
            )
        };

        let token = status.token.filter(|token| !token.is_empty());
        if token.is_none() && identity.is_none() {
            return Err(Error::Empty);
        }

        Ok(Output {
            token,
            identity,
            expires,
        })
    }
}

/// Dropping the future kills the process.
async fn standard_output(mut command: Command) -> Result<Vec<u8>, Error> {
    let mut child = command.stdout(Stdio::piped()).kill_on_drop(true).spawn()?;

    let mut printed = Vec::new();
    if let Some(pipe) = child.stdout.take() {
        pipe.take(MAX_OUTPUT + 1).read_to_end(&mut printed).await?;
    }
    if printed.len() as u64 > MAX_OUTPUT {
        return Err(Error::TooLarge);
    }

    let status = child.wait().await?;
    if status.success() {
        Ok(printed)
    } else {
        Err(Error::Failed(status))
    }
}
