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

use jiff::{Timestamp, fmt::temporal::Pieces};
use rustix::process::{Pid, Signal, kill_process_group};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::{
    io::AsyncReadExt,
    process::{Child, Command},
    time::timeout,
};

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
/// Go's zero time, 0001-01-01T00:00:00Z, which client-go takes for no expiry.
const GO_ZERO_TIME: Timestamp = Timestamp::constant(-62_135_596_800, 0);
/// `Timestamp` ends a day before this year does, and its last second is a common way to say never.
const LAST_YEAR: i16 = 9999;

/// No message holds anything that the plugin printed, which may be a token.
#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("cannot be run: {0}")]
    Run(Arc<io::Error>),
    #[error("was not found: {}", text::printable(.install_hint.trim()))]
    NotInstalled { install_hint: String },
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
        let is_attended = self.attendance == Attendance::Attended;
        let has_terminal = is_attended && io::stderr().is_terminal();
        let is_interactive = mode != Some("Never") && has_terminal && io::stdin().is_terminal();
        if mode == Some("Always") && !is_interactive {
            return Err(Error::NeedsTerminal);
        }

        let mut command = self.command(is_interactive);
        command.stdin(inherit_if(is_interactive));
        // A plugin may print its token there too, which must not reach a server's log.
        command.stderr(inherit_if(is_attended));

        // Outside the terminal's process group, a plugin could neither prompt nor get Ctrl-C.
        let shares_terminal = has_terminal || (is_attended && io::stdin().is_terminal());
        let process = Process::spawn(command, !shares_terminal);
        let process = process.map_err(|error| self.spawn_error(error))?;

        let limit = if has_terminal {
            INTERACTIVE_TIMEOUT
        } else {
            TIMEOUT
        };
        let Ok(printed) = timeout(limit, process.standard_output()).await else {
            return Err(Error::Timeout(limit));
        };

        self.decode(&printed?)
    }

    fn spawn_error(&self, error: io::Error) -> Error {
        match self.exec.install_hint.get() {
            Some(hint) if error.kind() == io::ErrorKind::NotFound => Error::NotInstalled {
                install_hint: hint.to_owned(),
            },
            _ => error.into(),
        }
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
        let expires = status.expiry()?;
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
    fn expiry(&self) -> Result<Option<Timestamp>, Error> {
        let Some(text) = &self.expiration_timestamp else {
            return Ok(None);
        };

        let pieces = Pieces::parse(text).map_err(|_| Error::Malformed)?;
        if pieces.date().year() == LAST_YEAR {
            return Ok(None);
        }

        let expiry: Timestamp = text.parse().map_err(|_| Error::Malformed)?;
        Ok((expiry != GO_ZERO_TIME).then_some(expiry))
    }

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

/// Dropping it before it has ended kills it, and its children if it has a group of its own.
struct Process {
    child: Child,
    has_own_group: bool,
}

impl Process {
    fn spawn(mut command: Command, has_own_group: bool) -> io::Result<Self> {
        if has_own_group {
            command.process_group(0);
        }
        let child = command.stdout(Stdio::piped()).kill_on_drop(true).spawn()?;

        Ok(Self {
            child,
            has_own_group,
        })
    }

    async fn standard_output(mut self) -> Result<Vec<u8>, Error> {
        let mut printed = Vec::new();
        if let Some(pipe) = self.child.stdout.take() {
            pipe.take(MAX_OUTPUT + 1).read_to_end(&mut printed).await?;
        }
        if printed.len() as u64 > MAX_OUTPUT {
            return Err(Error::TooLarge);
        }

        let status = self.child.wait().await?;
        if !status.success() {
            return Err(Error::Failed(status));
        }

        Ok(printed)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // A child has an id only until it is reaped, so this cannot be another process's group.
        if self.has_own_group
            && let Some(id) = self.child.id()
            && let Some(group) = Pid::from_raw(id.cast_signed())
        {
            let _ = kill_process_group(group, Signal::KILL);
        }
    }
}
