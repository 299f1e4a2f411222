//! Certificate policies, as RFC 5280 section 6.1 processes them.
//!
//! Kubernetes asks for no policy in particular. So all that matters is whether some policy is valid
//! for the whole chain when a CA requires one, and the standard's tree shrinks to its last level.

use std::collections::{HashMap, HashSet};

use asn1::{ObjectIdentifier, oid};

use crate::tls::x509::{Certificate, extensions::Extensions};

const ANY_POLICY: ObjectIdentifier = oid!(2, 5, 29, 32, 0);

/// How many more certificates may come before a restriction applies.
#[derive(Clone, Copy)]
struct Countdown(u32);

impl Countdown {
    const NEVER: Self = Self(u32::MAX);

    fn applies(self) -> bool {
        self.0 == 0
    }

    fn tick(&mut self) {
        self.0 = self.0.saturating_sub(1);
    }

    fn lower_to(&mut self, limit: Option<u32>) {
        self.0 = self.0.min(limit.unwrap_or(u32::MAX));
    }
}

struct State<'a> {
    /// The policies that are valid so far, under the names that the next certificate must use.
    valid: HashSet<&'a ObjectIdentifier>,
    policy_required: Countdown,
    mapping_inhibited: Countdown,
    any_policy_inhibited: Countdown,
}

/// `chain` runs from the leaf to the root, whose own policies do not count.
pub(super) fn are_met(chain: &[&Certificate<'_>]) -> bool {
    let [leaf, intermediates @ .., _root] = chain else {
        return true;
    };

    let mut state = State {
        valid: HashSet::from([&ANY_POLICY]),
        policy_required: Countdown::NEVER,
        mapping_inhibited: Countdown::NEVER,
        any_policy_inhibited: Countdown::NEVER,
    };

    for intermediate in intermediates.iter().rev() {
        if maps_any_policy(&intermediate.extensions) {
            return false;
        }
        state.pass_intermediate(&intermediate.extensions, intermediate.is_self_issued());
    }

    state.narrow(
        &leaf.extensions.policies,
        !state.any_policy_inhibited.applies(),
    );
    state.policy_required.tick();

    let leaf_requires_one = leaf.extensions.policy_constraints.require_explicit_policy == Some(0);
    let is_required = state.policy_required.applies() || leaf_requires_one;

    !is_required || !state.valid.is_empty()
}

fn maps_any_policy(extensions: &Extensions<'_>) -> bool {
    let mut mappings = extensions.policy_mappings.iter();
    mappings.any(|mapping| mapping.issuer == ANY_POLICY || mapping.subject == ANY_POLICY)
}

impl<'a> State<'a> {
    fn pass_intermediate(&mut self, extensions: &'a Extensions<'_>, is_self_issued: bool) {
        self.narrow(
            &extensions.policies,
            is_self_issued || !self.any_policy_inhibited.applies(),
        );
        self.map(extensions);

        if !is_self_issued {
            self.policy_required.tick();
            self.mapping_inhibited.tick();
            self.any_policy_inhibited.tick();
        }

        let constraints = &extensions.policy_constraints;
        self.policy_required
            .lower_to(constraints.require_explicit_policy);
        self.mapping_inhibited
            .lower_to(constraints.inhibit_policy_mapping);
        self.any_policy_inhibited
            .lower_to(extensions.inhibit_any_policy);
    }

    /// Keeps what a certificate asserts too.
    fn narrow(&mut self, asserted: &'a [ObjectIdentifier], any_policy_counts: bool) {
        let all_are_valid = self.valid.contains(&ANY_POLICY);
        let named = asserted.iter().filter(|policy| **policy != ANY_POLICY);
        let mut kept: HashSet<_> = named
            .filter(|policy| all_are_valid || self.valid.contains(policy))
            .collect();

        if any_policy_counts && asserted.contains(&ANY_POLICY) {
            kept.extend(&self.valid);
        }

        self.valid = kept;
    }

    /// Renames the policies that a CA maps, or drops them if mapping is inhibited.
    fn map(&mut self, extensions: &'a Extensions<'_>) {
        let mut renamed: HashMap<_, Vec<_>> = HashMap::new();
        for mapping in &extensions.policy_mappings {
            renamed
                .entry(&mapping.issuer)
                .or_default()
                .push(&mapping.subject);
        }

        let all_are_valid = self.valid.contains(&ANY_POLICY);
        renamed.retain(|old, _| self.valid.remove(old) || all_are_valid);

        if !self.mapping_inhibited.applies() {
            self.valid.extend(renamed.into_values().flatten());
        }
    }
}
