//! The report behind `portico routes`.

use serde::{Deserialize, Serialize};

use crate::{
    api::origin::Source,
    route::{
        snapshot::{Route, Snapshot},
        verdict::Reason,
    },
};

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Routes {
    pub items: Vec<Row>,
}

/// One backend of one APIService.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Row {
    pub name: String,
    pub source: Source,
    /// The backend's name, if the APIService has several.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub backend: Option<String>,
    /// A Service and port, a URL, or `Local`.
    pub target: String,
    pub ready_endpoints: usize,
    pub endpoints: usize,
    pub available: bool,
    pub reason: Reason,
    pub message: String,
}

impl Routes {
    pub(crate) fn of(snapshot: &Snapshot) -> Self {
        Self {
            items: snapshot
                .sorted()
                .into_iter()
                .flat_map(|route| rows(route))
                .collect(),
        }
    }
}

fn rows(route: &Route) -> Vec<Row> {
    let row = |target, verdict: &crate::route::verdict::Verdict| Row {
        name: route.spec.name.to_string(),
        source: route.spec.source,
        backend: None,
        target,
        ready_endpoints: 0,
        endpoints: 0,
        available: verdict.reason.is_available(),
        reason: verdict.reason,
        message: verdict.message.clone(),
    };
    if !route.is_remote() {
        return vec![row("Local".into(), &route.verdict())];
    }
    let rows = route.backends.iter().map(|backend| {
        let mut row = Row {
            backend: route.is_shared().then(|| backend.name.to_string()),
            ready_endpoints: backend
                .endpoints
                .iter()
                .filter(|endpoint| endpoint.is_usable())
                .count(),
            endpoints: backend.resolution.candidates.len(),
            ..row(
                backend.spec.location.to_string(),
                &backend.state.verdict.load(),
            )
        };
        if let Some(error) = backend
            .state
            .discovery
            .lock()
            .error
            .as_ref()
            .filter(|_| row.available)
        {
            row.message = format!("discovery is stale: {error}");
        }
        row
    });
    rows.collect()
}
