//! The report behind `portico routes`.

use serde::{Deserialize, Serialize};

use crate::{
    api::origin::Source,
    route::{
        backend::Backend,
        snapshot::{Route, Snapshot},
        verdict::{Reason, Verdict},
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
        let mut items = Vec::new();

        for route in snapshot.sorted() {
            if !route.is_remote() {
                items.push(Row::local(route));
            }
            for backend in &route.backends {
                items.push(Row::remote(route, backend));
            }
        }

        Self { items }
    }
}

impl Row {
    fn local(route: &Route) -> Self {
        Self::new(route, "Local".into(), &route.verdict())
    }

    fn remote(route: &Route, backend: &Backend) -> Self {
        let target = backend.spec.location.to_string();
        let ready = backend.endpoints.iter().filter(|it| it.is_usable());

        let mut row = Self {
            backend: route.is_shared().then(|| backend.name.to_string()),
            ready_endpoints: ready.count(),
            endpoints: backend.resolution.candidates.len(),
            ..Self::new(route, target, &backend.state.verdict.load())
        };

        if row.available
            && let Some(error) = &backend.state.discovery.lock().error
        {
            row.message = format!("discovery is stale: {error}");
        }

        row
    }

    fn new(route: &Route, target: String, verdict: &Verdict) -> Self {
        Self {
            name: route.spec.name.to_string(),
            source: route.spec.source,
            backend: None,
            target,
            ready_endpoints: 0,
            endpoints: 0,
            available: verdict.reason.is_available(),
            reason: verdict.reason,
            message: verdict.message.clone(),
        }
    }
}
