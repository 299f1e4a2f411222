//! `portico check`.

use std::path::PathBuf;

use super::{
    Finding,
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
    let count = |number: usize, noun: &str| {
        format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
    };
    let errors = update.errors().count();
    let summary = [
        count(update.count, "valid object"),
        count(errors, "error"),
        count(update.problems.len() - errors, "warning"),
    ];
    print::out(&format!("{}\n", summary.join(", ")));
    if errors == 0 {
        Finding::Sound
    } else {
        Finding::Faulty
    }
}
