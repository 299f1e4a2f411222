//! The commands, and their output for people.

mod check;
mod config_file;
mod demo;
mod inspect;
mod print;

use std::{ffi::OsString, path::PathBuf, process::ExitCode};

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::{
    api::text,
    app::{self, Error},
    config::{ManifestLimits, Settings},
    telemetry::logs,
};

/// A Kubernetes API aggregation proxy: routes API groups to the APIServices that serve them.
#[derive(Debug, Parser)]
#[command(
    name = "portico",
    version,
    args_override_self = true,
    max_term_width = 120
)]
#[command(after_help = "Examples:
  portico demo
  portico serve --config portico.yaml
  portico check manifests/
  portico explain /apis/metrics.k8s.io/v1beta1/nodes

Exit codes: 0 success, 1 a fault was found, 2 the command could not run.")]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Run the proxy
    #[command(after_help = "Examples:
  Alone:
    portico serve --tls-cert-file tls.crt --tls-private-key-file tls.key --token-auth-file tokens.csv \\
      --proxy-client-cert-file proxy.crt --proxy-client-key-file proxy.key --manifests manifests/
  In front of a cluster:
    portico serve --tls-cert-file tls.crt --tls-private-key-file tls.key --kubeconfig portico.kubeconfig \\
      --proxy-client-cert-file proxy.crt --proxy-client-key-file proxy.key")]
    Serve(Box<Settings>),
    /// Run portico with a small extension API and certificates of its own, on loopback
    #[command(
        after_help = "Examples:\n  portico demo\n  portico demo --dir demo --secure-port 9443"
    )]
    Demo(demo::Options),
    /// Validate manifests, and report every fault
    #[command(
        after_help = "Examples:\n  portico check manifests/\n  kubectl get apiservices -o yaml | portico check -"
    )]
    Check {
        /// Files or folders. "-" is standard input
        #[arg(required = true, value_name = "PATH")]
        paths: Vec<PathBuf>,
        #[command(flatten)]
        limits: ManifestLimits,
    },
    /// List the APIServices with their backends and verdicts
    #[command(
        after_help = "Examples:\n  portico routes --context production\n  portico routes --manifests manifests/ -o json"
    )]
    Routes(inspect::Options),
    /// Walk one request to its backend, and show the step that fails
    #[command(after_help = "Examples:
  portico explain /apis/metrics.k8s.io/v1beta1/nodes
  portico explain /apis/example.com/v1/things --manifests manifests/ \\
    --proxy-client-cert-file proxy.crt --proxy-client-key-file proxy.key")]
    Explain {
        /// The request's path, with any query
        path: String,
        #[command(flatten)]
        options: inspect::Options,
    },
    /// Print a completion script for a shell
    #[command(after_help = "Example:\n  source <(portico completions bash)")]
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

/// Whether a command found everything in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Finding {
    Sound,
    Faulty,
}

pub(crate) fn run() -> ExitCode {
    match parse(std::env::args_os().collect()).and_then(execute) {
        Ok(Finding::Sound) => ExitCode::SUCCESS,
        Ok(Finding::Faulty) => ExitCode::FAILURE,
        Err(Error(message)) => {
            eprintln!(
                "error: {}",
                message
                    .lines()
                    .map(text::printable)
                    .collect::<Vec<_>>()
                    .join("\n")
            );
            ExitCode::from(2)
        }
    }
}

fn parse(mut arguments: Vec<OsString>) -> Result<Command, Error> {
    let mut matches = Cli::command().get_matches_from(&arguments);
    if let Some(given) = matches.subcommand_matches("serve")
        && let Some(path) = given.get_one::<PathBuf>("config")
    {
        // They go right after the word `serve`, which no option can precede.
        arguments.splice(2..2, config_file::arguments(path, given)?);
        matches = Cli::command().get_matches_from(arguments);
    }
    Cli::from_arg_matches(&matches)
        .map(|cli| cli.command)
        .map_err(|error| Error(error.to_string()))
}

fn execute(command: Command) -> Result<Finding, Error> {
    match command {
        Command::Serve(settings) => {
            logs::init(
                settings.telemetry.logging_format,
                settings.telemetry.log_level,
            );
            app::serve(&settings, |_| {}).map(|()| Finding::Sound)
        }
        Command::Demo(options) => demo::run(&options).map(|()| Finding::Sound),
        Command::Check { paths, limits } => Ok(check::run(paths, limits)),
        Command::Routes(options) => inspect::routes(&options),
        Command::Explain { path, options } => inspect::explain(&path, &options),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "portico", &mut script);
            print::out(&String::from_utf8_lossy(&script));
            Ok(Finding::Sound)
        }
    }
}

#[cfg(test)]
mod tests;
