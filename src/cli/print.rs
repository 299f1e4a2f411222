//! Reports as text. Whatever came from a server or a file is escaped on its way to the terminal.

use std::{fmt::Write as _, io::Write as _};

use tabwriter::TabWriter;

use crate::{
    admin::{
        explain::{Explanation, Outcome, Stage},
        routes::Routes,
    },
    api::{origin::Source, text::printable},
    telemetry::logs,
};

/// Unlike `print!`, this does not panic when the reader has gone, as `head` does.
pub(super) fn out(text: &str) {
    let mut stdout = std::io::stdout();
    let _ = stdout
        .write_all(text.as_bytes())
        .and_then(|()| stdout.flush());
}

#[derive(Clone, Copy)]
pub(super) enum Colour {
    Red = 31,
    Green = 32,
    Yellow = 33,
}

impl Colour {
    pub(crate) fn paint(self, text: &str) -> String {
        if logs::wants_colour(&std::io::stdout()) {
            format!("\x1b[{}m{text}\x1b[0m", self as u8)
        } else {
            text.into()
        }
    }
}

fn columns(rows: &str, padding: usize) -> String {
    let mut writer = TabWriter::new(Vec::new()).padding(padding).ansi(true);
    let _ = writer.write_all(rows.as_bytes());
    String::from_utf8_lossy(&writer.into_inner().unwrap_or_default()).into()
}

pub(super) fn routes(routes: &Routes, wide: bool) -> String {
    let mut rows = format!(
        "NAME\tSOURCE\tBACKEND\tREADY\tAVAILABLE\tREASON{}\n",
        if wide { "\tMESSAGE" } else { "" }
    );
    for row in &routes.items {
        let source = if row.source == Source::Manifest {
            "manifest"
        } else {
            "cluster"
        };
        let backend = row
            .backend
            .as_ref()
            .map_or(row.target.clone(), |name| format!("{name}={}", row.target));
        let ready = if row.target == "Local" {
            "-".into()
        } else {
            format!("{}/{}", row.ready_endpoints, row.endpoints)
        };
        let available = if row.available {
            Colour::Green
        } else {
            Colour::Red
        }
        .paint(row.reason.status());
        let message = if wide {
            format!("\t{}", printable(&row.message))
        } else {
            String::new()
        };
        let _ = writeln!(
            rows,
            "{}\t{source}\t{}\t{ready}\t{available}\t{:?}{message}",
            printable(&row.name),
            printable(&backend),
            row.reason
        );
    }
    columns(&rows, 3)
}

pub(super) fn explanation(explanation: &Explanation) -> String {
    let mut rows = String::new();
    for step in &explanation.steps {
        let mark = match step.outcome {
            Outcome::Ok => Colour::Green.paint("ok"),
            Outcome::Warning => Colour::Yellow.paint("WARN"),
            Outcome::Failed => Colour::Red.paint("FAIL"),
        };
        let stage = match step.stage {
            Stage::Authentication => "Authentication",
            Stage::Apiservice => "APIService",
            Stage::Rule => "Rule",
            Stage::Service => "Service",
            Stage::Port => "Port",
            Stage::Endpoints => "Endpoints",
            Stage::Tcp => "TCP",
            Stage::Tls => "TLS",
            Stage::ProxyCertificate => "Proxy certificate",
            Stage::Discovery => "Discovery",
        };
        let _ = writeln!(rows, "{mark}\t{stage}\t{}", printable(&step.summary));
        for line in step
            .details
            .iter()
            .cloned()
            .chain(step.remedy.iter().map(|remedy| format!("To fix: {remedy}")))
        {
            let _ = writeln!(rows, "\t\t{}", printable(&line));
        }
    }
    columns(&rows, 2)
}
