//! A kubeconfig's credential plugin, run as client-go runs it.
//!
//! kube can run one too, but it puts the plugin's output in its errors, waits for ever on one that
//! hangs, runs it for every request in a token's last minute, and never after a 401.

use std::{
    io::{self, IsTerminal},
    ops::Not,
    process::{ExitStatus, Stdio},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::{io::AsyncReadExt, process::Command, time::timeout};

use super::kubeconfig::Exec;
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

/// Two that are equal would be given the same credential.
#[derive(PartialEq)]
pub(crate) struct Plugin {
    exec: Exec,
    cluster: ClusterInfo,
    attendance: Attendance,
}

/// The cluster, as a plugin that asks for it is told.
#[derive(Default, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(super) struct ClusterInfo {
    pub server: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tls_server_name: Option<String>,
    #[serde(skip_serializing_if = "Not::not")]
    pub insecure_skip_tls_verify: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub certificate_authority_data: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub proxy_url: Option<String>,
    #[serde(skip_serializing_if = "Not::not")]
    pub disable_compression: bool,
    pub config: Option<Value>,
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
    pub(super) fn new(exec: Exec, cluster: ClusterInfo, attendance: Attendance) -> Self {
        Self {
            exec,
            cluster,
            attendance,
        }
    }

    /// Without its arguments, which may hold a secret.
    pub(super) fn name(&self) -> String {
        text::printable(&self.exec.command.0)
    }

    pub(super) async fn run(&self) -> Result<Output, Error> {
        let mode = self.exec.interactive_mode.get();
        let has_terminal = self.attendance == Attendance::Attended && io::stderr().is_terminal();
        let is_interactive = mode != Some("Never") && has_terminal && io::stdin().is_terminal();
        if mode == Some("Always") && !is_interactive {
            return Err(Error::NeedsTerminal);
        }

        let mut command = self.command(is_interactive);
        command.stdin(inherit_if(is_interactive));
        command.stderr(inherit_if(has_terminal));

        let limit = if has_terminal {
            INTERACTIVE_TIMEOUT
        } else {
            TIMEOUT
        };
        let Ok(printed) = timeout(limit, standard_output(command)).await else {
            return Err(Error::Timeout(limit));
        };

        self.decode(&printed?)
    }

    fn command(&self, is_interactive: bool) -> Command {
        let mut command = Command::new(&self.exec.command.0);
        command.args(self.exec.args.iter());

        for variable in self.exec.env.iter() {
            if let Some(name) = variable.name.get() {
                command.env(name, &variable.value.0);
            }
        }

        let mut info = json!({
            "apiVersion": self.exec.api_version.get(),
            "kind": "ExecCredential",
            "spec": {"interactive": is_interactive},
        });
        if self.exec.provide_cluster_info.0 {
            info["spec"]["cluster"] = json!(self.cluster);
        }
        command.env("KUBERNETES_EXEC_INFO", info.to_string());

        command
    }

    fn decode(&self, printed: &[u8]) -> Result<Output, Error> {
        // client-go takes JSON or YAML, and YAML covers both.
        let credential = serde_saphyr::from_slice::<ExecCredential>(printed);
        let credential = credential.map_err(|_| Error::Malformed)?;

        if let Some(version) = &credential.api_version
            && let Some(wanted) = self.exec.api_version.get()
            && version != wanted
        {
            return Err(Error::Malformed);
        }

        let status = credential.status;
        let expires = status.expiration_timestamp.as_deref().map(str::parse);
        let expires = expires.transpose().map_err(|_| Error::Malformed)?;

        let identity = status.identity()?;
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

impl ExecStatus {
    fn identity(&self) -> Result<Option<Arc<Identity>>, Error> {
        let certificate = self.client_certificate_data.as_deref().unwrap_or_default();
        let key = self.client_key_data.as_deref().unwrap_or_default();
        if certificate.is_empty() && key.is_empty() {
            return Ok(None);
        }

        let identity = Identity::from_pem(certificate.as_bytes(), key.as_bytes());
        identity.map(Some).map_err(Error::Identity)
    }
}

fn inherit_if(condition: bool) -> Stdio {
    if condition {
        Stdio::inherit()
    } else {
        Stdio::null()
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
    if !status.success() {
        return Err(Error::Failed(status));
    }

    Ok(printed)
}
