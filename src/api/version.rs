//! Kubernetes' order of API versions. kube's `Version` takes `v1beta` for a beta, which Go does not.

use std::cmp::Reverse;

/// Sorts the preferred version first.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Rank<'a> {
    Stable(Reverse<u64>),
    Beta(Reverse<(u64, u64)>),
    Alpha(Reverse<(u64, u64)>),
    Other(&'a str),
}

pub(crate) fn rank(version: &str) -> Rank<'_> {
    let number = |digits: &str| {
        digits
            .bytes()
            .all(|b| b.is_ascii_digit())
            .then(|| digits.parse().ok())?
    };
    let known = version.strip_prefix('v').and_then(|rest| {
        let staged = |stage| {
            let (major, minor) = rest.split_once(stage)?;
            Some(Reverse((number(major)?, number(minor)?)))
        };
        let stable = number(rest).map(|major| Rank::Stable(Reverse(major)));
        stable
            .or_else(|| staged("beta").map(Rank::Beta))
            .or_else(|| staged("alpha").map(Rank::Alpha))
    });
    known.unwrap_or(Rank::Other(version))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    const ORDER: [&str; 11] = [
        "v10", "v2", "v1", "v11beta2", "v3beta10", "v3beta2", "v9alpha1", "v1alpha3", "foo1",
        "foo10", "v1beta",
    ];

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_shuffle_sorts_the_same(mut versions in Just(ORDER.to_vec()).prop_shuffle()) {
            versions.sort_by_key(|version| super::rank(version));
            prop_assert_eq!(versions, ORDER);
        }
    }
}
