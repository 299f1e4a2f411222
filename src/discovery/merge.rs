//! Lays portico's own view of remote APIServices over a list of groups.

use std::{
    cmp::Reverse,
    collections::{HashMap, HashSet},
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

/// The priorities of a CRD, which is what a group is if its APIService has not been seen yet.
const CRD_PRIORITIES: (i32, i32) = (1000, 100);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Form {
    /// Groups of equal priority sort by APIService name, and versions carry no resources.
    Legacy,
    /// They sort by group name.
    Aggregated,
}

/// kube-apiserver's order stands, except for the groups whose place it cannot know.
pub(crate) fn merge(mut groups: Vec<Group>, snapshot: &Snapshot, form: Form) -> Vec<Group> {
    let mut positions: HashMap<String, usize> = groups
        .iter()
        .enumerate()
        .map(|(index, it)| (it.metadata.name.clone(), index))
        .collect();
    let mut to_place = HashSet::new();
    for route in snapshot
        .remote()
        .filter(|route| !route.spec.name.group().is_empty())
    {
        let name = route.spec.name.group();
        let position = *positions.entry(name.into()).or_insert_with(|| {
            groups.push(Group {
                metadata: Metadata { name: name.into() },
                versions: Vec::new(),
            });
            groups.len() - 1
        });
        let (versions, ours) = (&mut groups[position].versions, own_version(route, form));
        let listed = versions.iter().position(|it| it.version == ours.version);
        if listed.is_none() || route.spec.source == Source::Manifest {
            to_place.insert(name);
        }
        match listed {
            Some(index) => versions[index] = ours,
            None => versions.push(ours),
        }
    }

    let priorities = |group: &str, version: &Version| {
        let name = Name::new(&format!("{}.{group}", version.version));
        (
            snapshot.get(&name).map_or(CRD_PRIORITIES, |route| {
                (route.spec.group_priority, route.spec.version_priority)
            }),
            name,
        )
    };
    let rank = |group: &Group| {
        let name = &group.metadata.name;
        let ranks = group
            .versions
            .iter()
            .map(|version| priorities(name, version))
            .map(|((priority, _), api_service)| {
                (
                    Reverse(priority),
                    if form == Form::Legacy {
                        api_service.to_string()
                    } else {
                        name.clone()
                    },
                )
            });
        (name != api_service::GROUP, ranks.min())
    };
    let (mut moving, fixed): (Vec<_>, Vec<_>) = groups
        .into_iter()
        .partition(|it| to_place.contains(&*it.metadata.name));
    for Group { metadata, versions } in &mut moving {
        let priority = |it| Reverse(priorities(&metadata.name, it).0.1);
        let mut order: Vec<_> = versions
            .iter()
            .map(|it| ((priority(it), version::rank(&it.version)), it))
            .collect();
        order.sort_by(|a, b| a.0.cmp(&b.0));
        *versions = order.into_iter().map(|(_, it)| it.clone()).collect();
    }
    moving.sort_by_cached_key(rank);
    let (mut merged, mut moving) = (Vec::new(), moving.into_iter().peekable());
    for group in fixed {
        merged.extend(std::iter::from_fn(|| {
            moving.next_if(|next| rank(next) < rank(&group))
        }));
        merged.push(group);
    }
    merged.extend(moving);
    merged
}

/// A dead backend stays listed, because a group that vanished would orphan its objects.
fn own_version(route: &Route, form: Form) -> Version {
    let resources = if form == Form::Aggregated {
        route.resources()
    } else {
        None
    };
    let freshness = if resources.is_some() {
        Freshness::Current
    } else {
        Freshness::Stale
    };
    Version {
        version: route.spec.name.version().into(),
        resources: resources.unwrap_or_default(),
        freshness,
    }
}
