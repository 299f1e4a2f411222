//! `portico check`: loads manifests once, and prints what is wrong with them.

use std::path::PathBuf;

use super::{
    finding::Finding,
    print::{self, Colour},
};
use crate::{api::field::Severity, config::ManifestLimits, source::manifest_set::ManifestSet};

pub(super) fn run(paths: Vec<PathBuf>, limits: ManifestLimits) -> Finding {
    let update = ManifestSet::new(paths, limits).load_once();

    for problem in &update.problems {
        let level = match problem.severity {
            Severity::Error => Colour::Red.paint("error"),
            Severity::Warning => Colour::Yellow.paint("warning"),
        };
        print::out(&format!("{level}: {problem}\n"));
    }

    let errors = update.errors().count();
    let warnings = update.problems.len() - errors;
    print::out(&format!(
        "{}, {}, {}\n",
        counted(update.count, "valid object"),
        counted(errors, "error"),
        counted(warnings, "warning"),
    ));

    if errors == 0 {
        Finding::Sound
    } else {
        Finding::Faulty
    }
}

fn counted(number: usize, noun: &str) -> String {
    let plural = if number == 1 { "" } else { "s" };

    format!("{number} {noun}{plural}")
}
