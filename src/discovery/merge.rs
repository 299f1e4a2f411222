//! Lays portico's own view of remote APIServices over a list of groups.

use std::{
    cmp::Reverse,
    collections::{HashMap, HashSet},
    mem,
};

use crate::{
    api::{
        api_service::{self, Name},
        discovery::{Freshness, Group, Metadata, Version},
        origin::Source,
        version,
    },
    route::snapshot::{Route, Snapshot},
};

/// A group whose APIService has not been seen yet is a CRD's.
const CRD_PRIORITIES: Priorities = Priorities {
    group: 1000,
    version: 100,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Form {
    /// Groups of equal priority sort by APIService name, and versions carry no resources.
    Legacy,
    /// They sort by group name.
    Aggregated,
}

struct Priorities {
    group: i32,
    version: i32,
}

/// Groups are listed in this order.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct GroupRank {
    /// `apiregistration.k8s.io` comes first.
    is_ordinary: bool,
    best_version: Option<VersionRank>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct VersionRank {
    group_priority: Reverse<i32>,
    name: String,
}

/// kube-apiserver's order stands, except for the groups whose position it cannot know.
pub(super) fn merge(mut groups: Vec<Group>, snapshot: &Snapshot, form: Form) -> Vec<Group> {
    let unordered_names = overlay(&mut groups, snapshot, form);
    let (mut unordered, ordered): (Vec<_>, Vec<_>) = groups
        .into_iter()
        .partition(|group| unordered_names.contains(&*group.metadata.name));

    let rank = |group: &Group| rank(group, snapshot, form);
    for group in &mut unordered {
        sort_versions(group, snapshot);
    }
    unordered.sort_by_cached_key(rank);

    let mut merged = Vec::new();
    let mut unordered = unordered.into_iter().peekable();
    for group in ordered {
        while let Some(earlier) = unordered.next_if(|next| rank(next) < rank(&group)) {
            merged.push(earlier);
        }
        merged.push(group);
    }
    merged.extend(unordered);

    merged
}

/// Adds or replaces a version for each remote route. Returns the groups whose priorities
/// kube-apiserver does not know.
fn overlay<'a>(groups: &mut Vec<Group>, snapshot: &'a Snapshot, form: Form) -> HashSet<&'a str> {
    let mut positions: HashMap<String, usize> = groups
        .iter()
        .enumerate()
        .map(|(position, group)| (group.metadata.name.clone(), position))
        .collect();
    let mut unordered = HashSet::new();

    for route in snapshot.remote() {
        let name = route.spec.name.group();
        if name.is_empty() {
            continue;
        }

        let position = *positions.entry(name.into()).or_insert(groups.len());
        if position == groups.len() {
            groups.push(Group {
                metadata: Metadata { name: name.into() },
                versions: Vec::new(),
            });
        }

        let was_listed = put_version(&mut groups[position], own_version(route, form));
        if !was_listed || route.spec.source == Source::Manifest {
            unordered.insert(name);
        }
    }

    unordered
}

/// Returns whether it replaced one.
fn put_version(group: &mut Group, version: Version) -> bool {
    let mut versions = group.versions.iter_mut();

    if let Some(listed) = versions.find(|listed| listed.version == version.version) {
        *listed = version;
        return true;
    }

    group.versions.push(version);
    false
}

/// A dead backend stays listed, because a group that vanished would orphan its objects.
fn own_version(route: &Route, form: Form) -> Version {
    let resources = match form {
        Form::Aggregated => route.resources(),
        Form::Legacy => None,
    };
    let freshness = match resources {
        Some(_) => Freshness::Current,
        None => Freshness::Stale,
    };

    Version {
        version: route.spec.name.version().into(),
        resources: resources.unwrap_or_default(),
        freshness,
    }
}

fn sort_versions(group: &mut Group, snapshot: &Snapshot) {
    let versions = mem::take(&mut group.versions);

    let mut sorted: Vec<&Version> = versions.iter().collect();
    sorted.sort_by_cached_key(|version| {
        let priority = priorities(&api_service_name(group, version), snapshot).version;
        (Reverse(priority), version::rank(&version.version))
    });

    group.versions = sorted.into_iter().cloned().collect();
}

fn rank(group: &Group, snapshot: &Snapshot, form: Form) -> GroupRank {
    let version_rank = |version| {
        let api_service = api_service_name(group, version);
        let name = match form {
            Form::Legacy => api_service.to_string(),
            Form::Aggregated => group.metadata.name.clone(),
        };

        VersionRank {
            group_priority: Reverse(priorities(&api_service, snapshot).group),
            name,
        }
    };

    GroupRank {
        is_ordinary: group.metadata.name != api_service::GROUP,
        best_version: group.versions.iter().map(version_rank).min(),
    }
}

fn api_service_name(group: &Group, version: &Version) -> Name {
    Name::new(&format!("{}.{}", version.version, group.metadata.name))
}

fn priorities(api_service: &Name, snapshot: &Snapshot) -> Priorities {
    match snapshot.get(api_service) {
        Some(route) => Priorities {
            group: route.spec.group_priority,
            version: route.spec.version_priority,
        },
        None => CRD_PRIORITIES,
    }
}
