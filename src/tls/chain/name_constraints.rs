//! Whether a CA's name constraints allow the names below it, by Go's rules.
//!
//! They are wider than RFC 5280's in one way: a domain covers its subdomains for e-mail addresses
//! and URIs too.

use std::net::IpAddr;

use crate::tls::x509::{
    extensions::NameConstraints,
    host_names::{AltName, Subtree, is_domain, split_mailbox},
};

/// Go's bound on the work for one CA.
const MAX_COMPARISONS: usize = 250_000;

#[derive(Clone, Copy, PartialEq, Eq)]
enum List {
    Permitted,
    Excluded,
}

pub(super) fn allow(constraints: &NameConstraints<'_>, names: &[AltName<'_>]) -> bool {
    let subtrees = constraints.permitted.len() + constraints.excluded.len();

    subtrees.saturating_mul(names.len()) <= MAX_COMPARISONS
        && names.iter().all(|name| allow_one(constraints, *name))
}

/// A list with no subtree of the name's kind says nothing about it.
fn allow_one(constraints: &NameConstraints<'_>, name: AltName<'_>) -> bool {
    let verdicts = |subtrees: &[Subtree<'_>], list| -> Vec<bool> {
        subtrees
            .iter()
            .filter_map(|subtree| covers(*subtree, name, list))
            .collect()
    };
    let permitted = verdicts(&constraints.permitted, List::Permitted);
    let excluded = verdicts(&constraints.excluded, List::Excluded);

    is_valid(name)
        && !excluded.contains(&true)
        && (permitted.is_empty() || permitted.contains(&true))
}

fn is_valid(name: AltName<'_>) -> bool {
    match name {
        AltName::Dns(domain) => is_domain(domain),
        AltName::Email(mailbox) => split_mailbox(mailbox).is_some(),
        AltName::Uri(_) | AltName::Ip(_) => true,
    }
}

/// `None` if they are of different kinds.
fn covers(subtree: Subtree<'_>, name: AltName<'_>, list: List) -> Option<bool> {
    Some(match (subtree, name) {
        (Subtree::Dns(tree), AltName::Dns(domain))
        | (Subtree::Uri(tree), AltName::Uri(Some(domain))) => covers_domain(tree, domain, list),
        // A URI without a domain cannot be compared, so either list refuses it.
        (Subtree::Uri(_), AltName::Uri(None)) => list == List::Excluded,
        (Subtree::Email(tree), AltName::Email(mailbox)) => covers_mailbox(tree, mailbox, list),
        (Subtree::Ip { network, mask }, AltName::Ip(address)) => {
            covers_address(network, mask, address)
        }
        _ => return None,
    })
}

fn covers_domain(tree: &str, domain: &str, list: List) -> bool {
    fn labels_from_the_top(domain: &str) -> Vec<&str> {
        domain
            .rsplit('.')
            .filter(|label| !label.is_empty())
            .collect()
    }

    let mut wanted = labels_from_the_top(tree);
    let labels = labels_from_the_top(domain);

    let only_subdomains = tree.starts_with('.');
    if labels.len() < wanted.len() + usize::from(only_subdomains) {
        return false;
    }

    // `*.example.com` stands for `a.example.com` too, so an exclusion of that must catch it.
    if list == List::Excluded && domain.starts_with('*') && labels.len() > 1 {
        wanted.pop();
    }

    wanted
        .iter()
        .zip(labels)
        .all(|(wanted, label)| wanted.eq_ignore_ascii_case(label))
}

fn covers_mailbox(tree: &str, mailbox: &str, list: List) -> bool {
    let Some((local, domain)) = split_mailbox(mailbox) else {
        return false;
    };

    match split_mailbox(tree) {
        Some((wanted_local, wanted_domain)) => {
            local == wanted_local && domain.eq_ignore_ascii_case(wanted_domain)
        }
        None => covers_domain(tree, domain, list),
    }
}

fn covers_address(network: &[u8], mask: &[u8], address: IpAddr) -> bool {
    let octets = match address {
        IpAddr::V4(address) => address.octets().to_vec(),
        IpAddr::V6(address) => address.octets().to_vec(),
    };

    let mut differences = octets.iter().zip(network).map(|(a, b)| a ^ b).zip(mask);
    octets.len() == network.len() && differences.all(|(difference, mask)| difference & mask == 0)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn permits(subtree: Subtree<'_>, name: AltName<'_>) -> bool {
        allow(
            &NameConstraints {
                permitted: vec![subtree],
                excluded: vec![],
            },
            &[name],
        )
    }

    fn excludes(subtree: Subtree<'_>, name: AltName<'_>) -> bool {
        !allow(
            &NameConstraints {
                permitted: vec![],
                excluded: vec![subtree],
            },
            &[name],
        )
    }

    #[test]
    fn each_kind_of_name() {
        let network = Subtree::Ip {
            network: &[192, 0, 2, 0],
            mask: &[255, 255, 255, 0],
        };

        for (subtree, name, permitted) in [
            (Subtree::Dns("a.io"), AltName::Dns("A.io"), true),
            (Subtree::Dns(".a.io"), AltName::Dns("a.io"), false),
            (Subtree::Dns("a.io"), AltName::Dns("ba.io"), false),
            (Subtree::Dns("a.io"), AltName::Dns("b..a.io"), false),
            (Subtree::Dns("a.io"), AltName::Email("x@b.io"), true),
            (Subtree::Dns("a.io"), AltName::Email("no mailbox"), false),
            (Subtree::Email("a.io"), AltName::Email("x@b.a.io"), true),
            (Subtree::Email("x@a.io"), AltName::Email("x@A.io"), true),
            (Subtree::Email("x@a.io"), AltName::Email("X@a.io"), false),
            (Subtree::Uri("a.io"), AltName::Uri(Some("b.a.io")), true),
            (Subtree::Uri(""), AltName::Uri(None), false),
            (network, AltName::Ip([192, 0, 2, 9].into()), true),
            (network, AltName::Ip([192, 0, 3, 9].into()), false),
            (network, AltName::Ip([0; 16].into()), false),
        ] {
            assert_eq!(permits(subtree, name), permitted, "{subtree:?} {name:?}");
        }
    }

    #[test]
    fn an_exclusion_catches_what_might_be_in_it() {
        assert!(excludes(Subtree::Dns("b.a.io"), AltName::Dns("*.a.io")));
        assert!(excludes(Subtree::Uri("a.io"), AltName::Uri(None)));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_domain_covers_itself_and_what_is_below(
            tree in "[ab](\\.[ab]){0,2}",
            domain in "[ab]{1,2}(\\.[ab]){0,3}",
        ) {
            let is_within = domain == tree || domain.ends_with(&format!(".{tree}"));

            prop_assert_eq!(permits(Subtree::Dns(&tree), AltName::Dns(&domain)), is_within);
            prop_assert_eq!(excludes(Subtree::Dns(&tree), AltName::Dns(&domain)), is_within);
        }
    }
}
