//! Kubernetes' order of API versions. kube's `Version` takes `v1beta` for a beta, which Go does
//! not.

use std::cmp::Reverse;

/// Sorts the preferred version first.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Rank<'a> {
    Stable(Reverse<u64>),
    Beta(Reverse<Prerelease>),
    Alpha(Reverse<Prerelease>),
    Other(&'a str),
}

/// The numbers of `v1beta2`.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Prerelease {
    major: u64,
    minor: u64,
}

pub(crate) fn rank(version: &str) -> Rank<'_> {
    let Some(rest) = version.strip_prefix('v') else {
        return Rank::Other(version);
    };

    if let Some(major) = number(rest) {
        Rank::Stable(Reverse(major))
    } else if let Some(beta) = prerelease(rest, "beta") {
        Rank::Beta(Reverse(beta))
    } else if let Some(alpha) = prerelease(rest, "alpha") {
        Rank::Alpha(Reverse(alpha))
    } else {
        Rank::Other(version)
    }
}

fn prerelease(text: &str, stage: &str) -> Option<Prerelease> {
    let (major, minor) = text.split_once(stage)?;

    Some(Prerelease {
        major: number(major)?,
        minor: number(minor)?,
    })
}

/// Unlike `parse` alone, this takes no sign.
fn number(digits: &str) -> Option<u64> {
    if !digits.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }

    digits.parse().ok()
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
