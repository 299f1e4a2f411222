//! `portico demo`: certificates, two replicas of a small extension API, and the ordinary `serve` in front.

mod pki;
mod widgets;

use std::{
    fs, io,
    net::{Ipv4Addr, SocketAddr, TcpListener},
    path::{Path, PathBuf},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use clap::Args;

use super::{Command, print};
use crate::{
    app::{self, Error},
    config::LogFormat,
    telemetry::logs,
};

const USUAL_PORT: u16 = 8443;

#[derive(Debug, Args)]
pub(super) struct Options {
    /// Folder for the certificates, manifests and kubeconfig, kept afterwards. The default is a temporary one
    #[arg(long, value_name = "DIR")]
    dir: Option<PathBuf>,
    /// Port to listen on. The default is 8443, or a free one if that is taken
    #[arg(long, alias = "port", value_name = "PORT")]
    secure_port: Option<u16>,
}

pub(super) fn run(options: &Options) -> Result<(), Error> {
    logs::init(LogFormat::Text, tracing::Level::WARN);
    let temporary;
    let dir = if let Some(dir) = &options.dir {
        dir
    } else {
        temporary = tempfile::Builder::new().prefix("portico-demo-").tempdir()?;
        temporary.path()
    };
    let dir = &std::path::absolute(dir)?;
    prepare(dir).map_err(|error| {
        Error(format!(
            "cannot set up the demo in {}: {error}; choose another --dir",
            dir.display()
        ))
    })?;

    let is_free = || TcpListener::bind((Ipv4Addr::LOCALHOST, USUAL_PORT)).is_ok();
    let port = options
        .secure_port
        .unwrap_or_else(|| if is_free() { USUAL_PORT } else { 0 });
    let arguments = [
        "portico".into(),
        "serve".into(),
        "--config".into(),
        dir.join("portico.yaml").into(),
        format!("--secure-port={port}").into(),
    ];
    let Command::Serve(settings) = super::parse(arguments.into())? else {
        return Ok(());
    };
    app::serve(&settings, |address| {
        if let Err(error) = fs::write(dir.join("kubeconfig"), kubeconfig(address)) {
            tracing::error!(%error, "cannot write the kubeconfig");
        }
        print::out(&instructions(dir, address));
    })
}

/// In a folder from an earlier run, only the replicas' ports and the kubeconfig are written again.
fn prepare(dir: &Path) -> io::Result<()> {
    let is_earlier_demo = dir.join("portico.yaml").exists() && dir.join("widgets.crt").exists();
    if !is_earlier_demo {
        if fs::read_dir(dir).is_ok_and(|mut entries| entries.next().is_some()) {
            return Err(io::Error::other("the folder holds other files"));
        }
        fs::create_dir_all(dir.join("manifests"))?;
        pki::write(dir)?;
        let bundle = BASE64_STANDARD.encode(fs::read(dir.join("ca.crt"))?);
        fs::write(
            dir.join("manifests/widgets.yaml"),
            include_str!("demo/widgets.yaml").replace("CA_BUNDLE", &bundle),
        )?;
        fs::write(dir.join("portico.yaml"), include_str!("demo/portico.yaml"))?;
    }
    let slice = |(index, port): (usize, u16)| {
        include_str!("demo/replica.yaml")
            .replace("INDEX", &(index + 1).to_string())
            .replace("PORT", &port.to_string())
    };
    let slices: Vec<_> = widgets::start(dir)?
        .into_iter()
        .enumerate()
        .map(slice)
        .collect();
    fs::write(dir.join("manifests/replicas.yaml"), slices.join("---\n"))
}

fn kubeconfig(address: SocketAddr) -> String {
    include_str!("demo/kubeconfig.yaml").replace("ADDRESS", &address.to_string())
}

/// One word for a POSIX shell.
fn quote(path: &Path) -> String {
    let text = path.to_string_lossy();
    if text
        .bytes()
        .all(|byte| byte.is_ascii_alphanumeric() || b"/._-".contains(&byte))
    {
        text.into()
    } else {
        format!("'{}'", text.replace('\'', r"'\''"))
    }
}

fn instructions(dir: &Path, address: SocketAddr) -> String {
    let file = |name| quote(&dir.join(name));
    let curl = format!(
        "curl --cacert {} --cert {}",
        file("ca.crt"),
        file("alice.pem")
    );
    let (kubeconfig, manifests) = (file("kubeconfig"), file("manifests"));
    let program = std::env::current_exe().map_or("portico".into(), |path| quote(&path));
    let widgets = "/apis/demo.portico.dev/v1/namespaces/default/widgets";
    format!(
        "portico is serving https://{address}, in front of two replicas of a widget API.

List the widgets. The answer names the caller and the replica:
  {curl} https://{address}{widgets}

See which APIs there are:
  {curl} https://{address}/apis

With kubectl:
  kubectl --kubeconfig {kubeconfig} get apiservices
  kubectl --kubeconfig {kubeconfig} get widgets
  kubectl --kubeconfig {kubeconfig} explain widgets.spec

Follow a request. Then break something in {manifests} and ask again:
  {program} explain {widgets} --kubeconfig {kubeconfig}

Press Ctrl-C to stop.
"
    )
}
