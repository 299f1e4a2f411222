//! What `explain` reports.

use serde::{Deserialize, Serialize};

/// How many endpoints are listed, and how many are tried.
pub(super) const MAX_ENDPOINTS: usize = 50;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Stage {
    Authentication,
    Apiservice,
    Rule,
    Service,
    Port,
    Endpoints,
    Tcp,
    Tls,
    ProxyCertificate,
    Discovery,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Outcome {
    Ok,
    /// Some endpoints or callers fail here, and others do not.
    Warning,
    Failed,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Step {
    #[serde(rename = "step")]
    pub stage: Stage,
    pub outcome: Outcome,
    pub summary: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub details: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub remedy: Option<String>,
}

/// The steps that were reached. Only the last can have failed.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Explanation {
    pub path: String,
    pub ok: bool,
    pub steps: Vec<Step>,
}

impl Explanation {
    /// Leaves out the steps after the first that failed.
    pub(super) fn new(path: &str, mut steps: Vec<Step>) -> Self {
        let first_failure = steps.iter().position(Step::has_failed);
        if let Some(index) = first_failure {
            steps.truncate(index + 1);
        }

        Self {
            path: path.into(),
            ok: first_failure.is_none(),
            steps,
        }
    }
}

impl Step {
    pub(super) fn ok(stage: Stage, summary: impl Into<String>) -> Self {
        Self {
            stage,
            outcome: Outcome::Ok,
            summary: summary.into(),
            details: Vec::new(),
            remedy: None,
        }
    }

    pub(super) fn failed(
        stage: Stage,
        summary: impl Into<String>,
        remedy: impl Into<String>,
    ) -> Self {
        Self {
            outcome: Outcome::Failed,
            remedy: Some(remedy.into()),
            ..Self::ok(stage, summary)
        }
    }

    pub(super) fn has_failed(&self) -> bool {
        self.outcome == Outcome::Failed
    }
}
