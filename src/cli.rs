//! The commands, and their output for people.

mod check;
mod command;
mod config_file;
mod demo;
mod error;
mod finding;
mod inspect;
mod print;

use std::process::ExitCode;

use clap::CommandFactory;
use clap_complete::Shell;

use crate::{
    api::text,
    app,
    config::Settings,
    telemetry::{self, traces::Exporter},
};
use command::{Cli, Command};
use error::Error;
use finding::Finding;

/// The exit code of a command that could not run. clap uses the same for a wrong flag.
const COULD_NOT_RUN: u8 = 2;

pub(crate) fn run() -> ExitCode {
    let arguments = std::env::args_os().collect();

    match command::parse(arguments).and_then(execute) {
        Ok(Finding::Sound) => ExitCode::SUCCESS,
        Ok(Finding::Faulty) => ExitCode::FAILURE,
        Err(error) => {
            report(&error);
            ExitCode::from(COULD_NOT_RUN)
        }
    }
}

fn execute(command: Command) -> Result<Finding, Error> {
    match command {
        Command::Serve(settings) => {
            serve(&settings)?;
            Ok(Finding::Sound)
        }
        Command::Demo(options) => {
            demo::run(&options)?;
            Ok(Finding::Sound)
        }
        Command::Check { paths, limits } => Ok(check::run(paths, limits)),
        Command::Routes(options) => Ok(inspect::routes(&options)?),
        Command::Explain { path, options } => Ok(inspect::explain(&path, &options)?),
        Command::Completions { shell } => {
            print_completions(shell);
            Ok(Finding::Sound)
        }
    }
}

fn serve(settings: &Settings) -> Result<(), Error> {
    let flags = &settings.telemetry;
    let exporter = match &flags.otlp_endpoint {
        Some(endpoint) => Some(Exporter::new(endpoint, flags.trace_samples_per_million)?),
        None => None,
    };
    telemetry::init(flags.logging_format, flags.log_level, exporter.as_ref());

    app::serve(settings, |_| {})?;

    if let Some(exporter) = exporter {
        exporter.flush();
    }

    Ok(())
}

fn print_completions(shell: Shell) {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "portico", &mut script);

    print::out(&String::from_utf8_lossy(&script));
}

/// Line breaks are kept, because some errors list several problems.
fn report(error: &Error) {
    let message = error.to_string();
    let lines: Vec<_> = message.lines().map(text::printable).collect();

    eprintln!("error: {}", lines.join("\n"));
}

#[cfg(test)]
mod tests;
