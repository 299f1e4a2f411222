//! The command line: which commands there are, and their help.

use std::{ffi::OsString, path::PathBuf};

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use super::{config_file, demo, error::Error, inspect};
use crate::config::{ManifestLimits, Settings};

const EXAMPLES: &str = "Examples:
  portico demo
  portico serve --config portico.yaml
  portico check manifests/
  portico explain /apis/metrics.k8s.io/v1beta1/nodes

Exit codes: 0 success, 1 a fault was found, 2 the command could not run.";

const SERVE_EXAMPLES: &str = "Examples:
  Alone:
    portico serve --tls-cert-file tls.crt --tls-private-key-file tls.key \
--token-auth-file tokens.csv \\
      --proxy-client-cert-file proxy.crt --proxy-client-key-file proxy.key --manifests manifests/
  In front of a cluster:
    portico serve --tls-cert-file tls.crt --tls-private-key-file tls.key \
--kubeconfig portico.kubeconfig \\
      --proxy-client-cert-file proxy.crt --proxy-client-key-file proxy.key";

const DEMO_EXAMPLES: &str = "Examples:
  portico demo
  portico demo --dir demo --secure-port 9443";

const CHECK_EXAMPLES: &str = "Examples:
  portico check manifests/
  kubectl get apiservices -o yaml | portico check -";

const ROUTES_EXAMPLES: &str = "Examples:
  portico routes --context production
  portico routes --manifests manifests/ -o json";

const EXPLAIN_EXAMPLES: &str = "Examples:
  portico explain /apis/metrics.k8s.io/v1beta1/nodes
  portico explain /apis/example.com/v1/things --manifests manifests/ \\
    --proxy-client-cert-file proxy.crt --proxy-client-key-file proxy.key";

const COMPLETIONS_EXAMPLE: &str = "Example:
  source <(portico completions bash)";

/// Where the flags of `portico serve` begin. No option can precede the word `serve`.
const FIRST_SERVE_FLAG: usize = 2;

/// A Kubernetes API aggregation proxy: routes API groups to the APIServices that serve them.
#[derive(Debug, Parser)]
#[command(name = "portico", version, after_help = EXAMPLES)]
#[command(args_override_self = true, max_term_width = 120)]
pub(super) struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, Subcommand)]
pub(super) enum Command {
    /// Run the proxy
    #[command(after_help = SERVE_EXAMPLES)]
    Serve(Box<Settings>),

    /// Run portico with a small extension API and certificates of its own, on loopback
    #[command(after_help = DEMO_EXAMPLES)]
    Demo(demo::Options),

    /// Validate manifests, and report every fault
    #[command(after_help = CHECK_EXAMPLES)]
    Check {
        /// Files or folders. "-" is standard input
        #[arg(required = true, value_name = "PATH")]
        paths: Vec<PathBuf>,
        #[command(flatten)]
        limits: ManifestLimits,
    },

    /// List the APIServices with their backends and verdicts
    #[command(after_help = ROUTES_EXAMPLES)]
    Routes(inspect::Options),

    /// Walk one request to its backend, and show the step that fails
    #[command(after_help = EXPLAIN_EXAMPLES)]
    Explain {
        /// The request's path, with any query
        path: String,
        #[command(flatten)]
        options: inspect::Options,
    },

    /// Print a completion script for a shell
    #[command(after_help = COMPLETIONS_EXAMPLE)]
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

/// Reads the arguments, and any config file that they name. On a wrong flag or a request for help,
/// clap prints its message and exits.
pub(super) fn parse(mut arguments: Vec<OsString>) -> Result<Command, Error> {
    let mut matches = Cli::command().get_matches_from(&arguments);

    if let Some(given) = matches.subcommand_matches("serve")
        && let Some(path) = given.get_one::<PathBuf>("config")
    {
        let from_file = config_file::arguments(path, given)?;
        arguments.splice(FIRST_SERVE_FLAG..FIRST_SERVE_FLAG, from_file);
        matches = Cli::command().get_matches_from(arguments);
    }

    let cli = Cli::from_arg_matches(&matches)?;
    Ok(cli.command)
}
