//! The extensions that Go acts on.

use std::collections::HashSet;

use asn1::{Asn1Read, BitString, ObjectIdentifier, Sequence, SequenceOf, Tlv, oid, parse_single};

use super::{
    der,
    host_names::{AltName, Subtree},
    malformed::Malformed,
};

const SUBJECT_KEY_ID: ObjectIdentifier = oid!(2, 5, 29, 14);
const KEY_USAGE: ObjectIdentifier = oid!(2, 5, 29, 15);
const ALT_NAMES: ObjectIdentifier = oid!(2, 5, 29, 17);
const BASIC_CONSTRAINTS: ObjectIdentifier = oid!(2, 5, 29, 19);
const NAME_CONSTRAINTS: ObjectIdentifier = oid!(2, 5, 29, 30);
const CRL_DISTRIBUTION_POINTS: ObjectIdentifier = oid!(2, 5, 29, 31);
const POLICIES: ObjectIdentifier = oid!(2, 5, 29, 32);
const POLICY_MAPPINGS: ObjectIdentifier = oid!(2, 5, 29, 33);
const AUTHORITY_KEY_ID: ObjectIdentifier = oid!(2, 5, 29, 35);
const POLICY_CONSTRAINTS: ObjectIdentifier = oid!(2, 5, 29, 36);
const EXTENDED_KEY_USAGE: ObjectIdentifier = oid!(2, 5, 29, 37);
const INHIBIT_ANY_POLICY: ObjectIdentifier = oid!(2, 5, 29, 54);
const AUTHORITY_INFO_ACCESS: ObjectIdentifier = oid!(1, 3, 6, 1, 5, 5, 7, 1, 1);

const KEY_USAGE_BITS: usize = 9;
const KEY_CERT_SIGN: usize = 5;

#[derive(Default)]
pub(crate) struct Extensions<'a> {
    pub basic_constraints: Option<BasicConstraints>,
    /// It lists key usages, and signing certificates is not among them.
    pub may_not_sign: bool,
    /// Empty allows any.
    pub extended_usages: Vec<ObjectIdentifier>,
    pub alt_names: Vec<AltName<'a>>,
    pub name_constraints: Option<NameConstraints<'a>>,
    pub policies: Vec<ObjectIdentifier>,
    pub policy_mappings: Vec<PolicyMapping>,
    pub policy_constraints: PolicyConstraints,
    pub inhibit_any_policy: Option<u32>,
    /// A critical extension that Go does not act on. The certificate may then be on no chain.
    pub unhandled: Option<ObjectIdentifier>,
}

#[derive(Asn1Read)]
pub(super) struct Extension<'a> {
    id: ObjectIdentifier,
    critical: Option<bool>,
    value: &'a [u8],
}

#[derive(Asn1Read)]
pub(crate) struct BasicConstraints {
    pub ca: Option<bool>,
    pub path_length: Option<u32>,
}

pub(crate) struct NameConstraints<'a> {
    pub permitted: Vec<Subtree<'a>>,
    pub excluded: Vec<Subtree<'a>>,
}

#[derive(Asn1Read, Clone, Debug)]
pub(crate) struct PolicyMapping {
    pub issuer: ObjectIdentifier,
    pub subject: ObjectIdentifier,
}

/// Each is the number of further certificates after which it applies.
#[derive(Asn1Read, Default)]
pub(crate) struct PolicyConstraints {
    #[implicit(0)]
    pub require_explicit_policy: Option<u32>,
    #[implicit(1)]
    pub inhibit_policy_mapping: Option<u32>,
}

#[derive(Asn1Read)]
struct Subtrees<'a> {
    #[implicit(0)]
    permitted: Option<SequenceOf<'a, Tlv<'a>>>,
    #[implicit(1)]
    excluded: Option<SequenceOf<'a, Tlv<'a>>>,
}

#[derive(Asn1Read)]
struct Policy<'a> {
    id: ObjectIdentifier,
    _qualifiers: Option<Sequence<'a>>,
}

#[derive(Asn1Read)]
struct DistributionPoint<'a> {
    /// Go takes only a full name here.
    #[explicit(0)]
    _name: Option<FullName<'a>>,
    #[implicit(1)]
    _reasons: Option<BitString<'a>>,
    #[implicit(2)]
    _issuer: Option<Sequence<'a>>,
}

type FullName<'a> = asn1::Implicit<SequenceOf<'a, Tlv<'a>>, 0>;

#[derive(Asn1Read)]
struct AccessDescription<'a> {
    method: ObjectIdentifier,
    _location: Tlv<'a>,
}

impl<'a> Extensions<'a> {
    pub(super) fn parse(all: impl Iterator<Item = Extension<'a>>) -> Result<Self, Malformed> {
        let mut extensions = Self::default();
        let mut seen = HashSet::new();

        for extension in all {
            der::check_oid(&extension.id).map_err(|_| Malformed::Extension)?;
            if !seen.insert(extension.id.clone()) {
                return Err(Malformed::Extension);
            }

            let is_handled = extensions.read(&extension).map_err(|error| match error {
                Malformed::Encoding => Malformed::Extension,
                other => other,
            })?;
            if extension.critical == Some(true) && !is_handled {
                extensions.unhandled = Some(extension.id);
            }
        }

        Ok(extensions)
    }

    /// Returns whether Go acts on all that the extension says.
    fn read(&mut self, extension: &Extension<'a>) -> Result<bool, Malformed> {
        let value = extension.value;

        match extension.id {
            BASIC_CONSTRAINTS => self.basic_constraints = Some(parse_single(value)?),
            KEY_USAGE => self.may_not_sign = forbids_signing(&parse_single(value)?),
            EXTENDED_KEY_USAGE => {
                self.extended_usages = parse_single::<SequenceOf<'_, _>>(value)?.collect();
                self.extended_usages.iter().try_for_each(der::check_oid)?;
            }
            ALT_NAMES => return self.read_alt_names(value),
            NAME_CONSTRAINTS => return self.read_name_constraints(value),
            POLICIES => self.policies = read_policies(value)?,
            POLICY_MAPPINGS => {
                self.policy_mappings = parse_single::<SequenceOf<'_, _>>(value)?.collect();
            }
            POLICY_CONSTRAINTS => self.policy_constraints = parse_single(value)?,
            INHIBIT_ANY_POLICY => self.inhibit_any_policy = Some(parse_single(value)?),

            // The rest decide nothing, but Go refuses a certificate in which they are invalid.
            SUBJECT_KEY_ID | AUTHORITY_KEY_ID | AUTHORITY_INFO_ACCESS
                if extension.critical == Some(true) =>
            {
                return Err(Malformed::Extension);
            }
            SUBJECT_KEY_ID => _ = parse_single::<&[u8]>(value)?,
            AUTHORITY_KEY_ID => _ = parse_single::<SequenceOf<'_, Tlv<'_>>>(value)?,
            CRL_DISTRIBUTION_POINTS => {
                _ = parse_single::<SequenceOf<'_, DistributionPoint<'_>>>(value)?;
            }
            AUTHORITY_INFO_ACCESS => {
                for access in parse_single::<SequenceOf<'_, AccessDescription<'_>>>(value)? {
                    der::check_oid(&access.method)?;
                }
            }
            _ => return Ok(false),
        }

        Ok(true)
    }

    /// Returns whether there is a name of a kind that Go knows.
    fn read_alt_names(&mut self, value: &'a [u8]) -> Result<bool, Malformed> {
        let list: Tlv<'_> = parse_single(value)?;
        list.parse::<Sequence<'_>>()?;

        for name in der::elements(list.data())? {
            self.alt_names.extend(AltName::parse(&name)?);
        }

        Ok(!self.alt_names.is_empty())
    }

    /// Returns whether every subtree is of a kind that Go enforces.
    fn read_name_constraints(&mut self, value: &'a [u8]) -> Result<bool, Malformed> {
        let read = |list: Option<SequenceOf<'a, Tlv<'a>>>| {
            let subtrees = list
                .into_iter()
                .flatten()
                .map(|subtree| Subtree::parse(&subtree));
            subtrees.collect::<Result<Vec<_>, _>>()
        };

        let subtrees: Subtrees<'_> = parse_single(value)?;
        let permitted = read(subtrees.permitted)?;
        let excluded = read(subtrees.excluded)?;
        if permitted.is_empty() && excluded.is_empty() {
            return Err(Malformed::Extension);
        }

        let all_known = permitted.iter().chain(&excluded).all(Option::is_some);
        self.name_constraints = Some(NameConstraints {
            permitted: permitted.into_iter().flatten().collect(),
            excluded: excluded.into_iter().flatten().collect(),
        });

        Ok(all_known)
    }
}

fn forbids_signing(usages: &BitString<'_>) -> bool {
    let has_any = (0..KEY_USAGE_BITS).any(|bit| usages.has_bit_set(bit));

    has_any && !usages.has_bit_set(KEY_CERT_SIGN)
}

fn read_policies(value: &[u8]) -> Result<Vec<ObjectIdentifier>, Malformed> {
    let policies = parse_single::<SequenceOf<'_, Policy<'_>>>(value)?;
    let ids: Vec<_> = policies.map(|policy| policy.id).collect();

    let distinct: HashSet<_> = ids.iter().collect();
    if distinct.len() < ids.len() {
        return Err(Malformed::Extension);
    }

    Ok(ids)
}
