//! Who answers a path.

use std::sync::Arc;

use crate::{
    api::api_service,
    route::snapshot::{Route, Snapshot},
};

pub(super) enum Destination<'a> {
    Backend(Arc<Route>),
    Apiserver,
    Own(Own<'a>),
}

/// What portico answers itself, to an authorized caller.
pub(super) enum Own<'a> {
    Groups {
        always_legacy: bool,
    },
    Group(&'a str),
    NoCore,
    /// `/apis/GROUP/VERSION`, from the backends' last discovery.
    Resources(Arc<Route>),
    OpenApiV2,
    OpenApiIndex,
    OpenApiDocument(Arc<Route>),
    Version,
    ApiServices,
    Metrics,
    Routes,
    Explain,
    Nothing,
}

pub(super) fn of<'a>(
    path: &'a str,
    is_resource: bool,
    snapshot: &Snapshot,
    in_front: bool,
) -> Destination<'a> {
    let remote = |path| {
        snapshot
            .find(path)
            .filter(|route| route.is_remote())
            .cloned()
    };
    if let Some(route) = remote(path) {
        let from_memory = !is_resource && (route.is_shared() || route.keeps_discovery());
        return if from_memory {
            Destination::Own(Own::Resources(route))
        } else {
            Destination::Backend(route)
        };
    }
    // In front of a cluster, portico answers only where it has something to add.
    let adds = || !in_front || snapshot.remote().next().is_some();
    let has_group = |group| {
        snapshot
            .remote()
            .any(|route| route.spec.name.group() == group)
    };
    let group = path
        .strip_prefix("/apis/")
        .map(|rest| rest.split_once('/').unwrap_or((rest, "")));
    let document = path
        .strip_prefix("/openapi/v3")
        .and_then(|key| remote(key).filter(|route| key[1..] == route.spec.name.path()));
    Destination::Own(match (path, group, document) {
        ("/portico/metrics", ..) => Own::Metrics,
        ("/portico/routes", ..) => Own::Routes,
        ("/portico/explain", ..) => Own::Explain,
        _ if path.starts_with("/portico/") => Own::Nothing,
        ("/apis" | "/apis/", ..) if adds() => Own::Groups {
            always_legacy: path.ends_with('/'),
        },
        ("/openapi/v2", ..) if adds() => Own::OpenApiV2,
        ("/openapi/v3" | "/openapi/v3/", ..) if adds() => Own::OpenApiIndex,
        (_, _, Some(route)) => Own::OpenApiDocument(route),
        (_, Some((group, "")), _) if !group.is_empty() && (!in_front || has_group(group)) => {
            Own::Group(group)
        }
        _ if in_front => return Destination::Apiserver,
        ("/api" | "/api/", ..) => Own::NoCore,
        ("/version" | "/version/", ..) => Own::Version,
        (_, Some((api_service::GROUP, _)), _) => Own::ApiServices,
        _ => Own::Nothing,
    })
}
