//! Client certificate chains on which verifiers disagree, each with Go's verdict.

use rcgen::{BasicConstraints, CertificateParams, CustomExtension, DnType, DnValue, IsCa};

use super::pki::Pki;

const EMAIL: u8 = 0x81;
const DNS: u8 = 0x82;
const URI: u8 = 0x86;
const OTHER_NAME: u8 = 0xa0;
const DIRECTORY_NAME: u8 = 0xa4;
const PERMITTED: u8 = 0xa0;
const EXCLUDED: u8 = 0xa1;

const INTEGER: u8 = 0x02;
const OCTET_STRING: u8 = 0x04;
const NULL: u8 = 0x05;
const UTF8_STRING: u8 = 0x0c;
const SEQUENCE: u8 = 0x30;
const REQUIRE_EXPLICIT_POLICY: u8 = 0x80;
const INHIBIT_POLICY_MAPPING: u8 = 0x81;
const OTHER_NAME_VALUE: u8 = 0xa0;

// Extensions, by their number under 2.5.29.
const SUBJECT_KEY_ID: u64 = 14;
const SUBJECT_ALT_NAME: u64 = 17;
const NAME_CONSTRAINTS: u64 = 30;
const CERTIFICATE_POLICIES: u64 = 32;
const POLICY_MAPPINGS: u64 = 33;
const POLICY_CONSTRAINTS: u64 = 36;
const INHIBIT_ANY_POLICY: u64 = 54;

/// Its place among the fields of a certificate's signed part.
const SERIAL_NUMBER: usize = 1;

// The policies 2.999.1, 2.999.2 and anyPolicy.
const ONE: &[u8] = &[6, 3, 0x88, 0x37, 1];
const TWO: &[u8] = &[6, 3, 0x88, 0x37, 2];
const ANY: &[u8] = &[6, 4, 0x55, 0x1d, 0x20, 0];

fn der(tag: u8, content: impl AsRef<[u8]>) -> Vec<u8> {
    let content = content.as_ref();
    [&[tag, content.len().try_into().unwrap()], content].concat()
}

fn sequence(content: impl AsRef<[u8]>) -> Vec<u8> {
    der(SEQUENCE, content)
}

fn critical(id: u64, value: Vec<u8>) -> CustomExtension {
    let mut extension = CustomExtension::from_oid_content(&[2, 5, 29, id], value);
    extension.set_criticality(true);
    extension
}

fn optional(mut extension: CustomExtension) -> CustomExtension {
    extension.set_criticality(false);
    extension
}

fn alt_name(kind: u8, name: impl AsRef<[u8]>) -> CustomExtension {
    critical(SUBJECT_ALT_NAME, sequence(der(kind, name)))
}

fn constraint(list: u8, kind: u8, name: impl AsRef<[u8]>) -> CustomExtension {
    let subtree = sequence(der(kind, name));
    critical(NAME_CONSTRAINTS, sequence(der(list, subtree)))
}

fn policy(id: &[u8]) -> CustomExtension {
    critical(CERTIFICATE_POLICIES, sequence(sequence(id)))
}

fn mapping(from: &[u8], to: &[u8]) -> CustomExtension {
    critical(POLICY_MAPPINGS, sequence(sequence([from, to].concat())))
}

fn require_policy(after: u8) -> CustomExtension {
    let requirement = der(REQUIRE_EXPLICIT_POLICY, [after]);
    critical(POLICY_CONSTRAINTS, sequence(requirement))
}

fn inhibit_mapping() -> CustomExtension {
    let inhibition = der(INHIBIT_POLICY_MAPPING, [0]);
    critical(POLICY_CONSTRAINTS, sequence(inhibition))
}

fn inhibit_any() -> CustomExtension {
    critical(INHIBIT_ANY_POLICY, der(INTEGER, [0]))
}

/// A chain for alice below `ca`, described by the extensions of its certificates.
struct Chain {
    name: &'static str,
    is_accepted: bool,
    /// From the top down.
    intermediates: Vec<Vec<CustomExtension>>,
    leaf: Vec<CustomExtension>,
}

fn accepted(name: &'static str) -> Chain {
    Chain {
        name,
        is_accepted: true,
        intermediates: Vec::new(),
        leaf: Vec::new(),
    }
}

fn refused(name: &'static str) -> Chain {
    Chain {
        is_accepted: false,
        ..accepted(name)
    }
}

impl Chain {
    fn intermediate(mut self, extensions: impl Into<Vec<CustomExtension>>) -> Self {
        self.intermediates.push(extensions.into());
        self
    }

    fn leaf(mut self, extensions: impl Into<Vec<CustomExtension>>) -> Self {
        self.leaf = extensions.into();
        self
    }

    /// Returns the name and the verdict.
    fn issue(self, pki: &Pki, edit_leaf: impl FnOnce(&mut CertificateParams)) -> (String, bool) {
        let mut parent = "ca".to_owned();
        let mut intermediates = String::new();

        for (index, extensions) in self.intermediates.into_iter().enumerate() {
            let authority = format!("{}-{index}", self.name);
            pki.issue(&authority, Some(&parent), |params| {
                params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
                params.custom_extensions = extensions;
            });

            intermediates += &pki.read(&format!("{authority}.crt"));
            parent = authority;
        }

        pki.issue(self.name, Some(&parent), |params| {
            params.distinguished_name.push(DnType::CommonName, "alice");
            params.custom_extensions = self.leaf;
            edit_leaf(params);
        });

        let file = format!("{}.crt", self.name);
        pki.write(&file, pki.read(&file) + &intermediates);

        (self.name.into(), self.is_accepted)
    }
}

/// The name of each chain, and whether Go takes it.
pub fn all(pki: &Pki) -> Vec<(String, bool)> {
    let mut chains = Vec::new();

    for group in [policies(), name_constraints(), odd_extensions()] {
        for chain in group {
            chains.push(chain.issue(pki, |_| {}));
        }
    }

    chains.push(refused("universal-string").issue(pki, |params| {
        let value = DnValue::UniversalString("here".try_into().unwrap());
        params.distinguished_name.push(DnType::LocalityName, value);
    }));

    chains.push(refused("negative-serial").issue(pki, |_| {}));
    pki.sign_again("negative-serial", "ca", |fields| {
        fields[SERIAL_NUMBER] = der(INTEGER, (-5_i8).to_be_bytes());
    });

    chains
}

fn policies() -> Vec<Chain> {
    let strict = || [policy(ONE), require_policy(0)];
    let mapped = || [policy(ONE), mapping(ONE, TWO)];

    vec![
        accepted("plain").intermediate([]),
        accepted("critical-policy-extensions").intermediate([
            inhibit_mapping(),
            inhibit_any(),
            mapping(ONE, TWO),
        ]),
        accepted("policy-met")
            .intermediate(strict())
            .leaf([policy(ONE)]),
        accepted("policy-met-by-any")
            .intermediate(strict())
            .leaf([policy(ANY)]),
        refused("policy-absent").intermediate(strict()),
        refused("policy-other")
            .intermediate(strict())
            .leaf([policy(TWO)]),
        refused("policy-absent-in-ca")
            .intermediate([optional(require_policy(0))])
            .leaf([policy(ONE)]),
        refused("policy-due-at-leaf").intermediate([require_policy(1)]),
        accepted("policy-due-later").intermediate([require_policy(2)]),
        refused("policy-required-by-leaf")
            .intermediate([])
            .leaf([require_policy(0)]),
        refused("any-inhibited")
            .intermediate([policy(ONE), require_policy(0), inhibit_any()])
            .leaf([policy(ANY)]),
        accepted("mapped")
            .intermediate(strict())
            .intermediate(mapped())
            .leaf([policy(TWO)]),
        refused("mapped-away")
            .intermediate(strict())
            .intermediate(mapped())
            .leaf([policy(ONE)]),
        refused("mapping-inhibited")
            .intermediate(strict())
            .intermediate([policy(ONE), inhibit_mapping()])
            .intermediate(mapped())
            .leaf([policy(TWO)]),
    ]
}

fn name_constraints() -> Vec<Chain> {
    let directory = || constraint(PERMITTED, DIRECTORY_NAME, sequence([]));

    vec![
        accepted("email-in")
            .intermediate([constraint(PERMITTED, EMAIL, "example.com")])
            .leaf([alt_name(EMAIL, "alice@a.example.com")]),
        refused("email-out")
            .intermediate([constraint(PERMITTED, EMAIL, "example.com")])
            .leaf([alt_name(EMAIL, "alice@example.org")]),
        refused("email-excluded")
            .intermediate([constraint(EXCLUDED, EMAIL, "alice@example.com")])
            .leaf([alt_name(EMAIL, "alice@EXAMPLE.com")]),
        accepted("uri-in")
            .intermediate([constraint(PERMITTED, URI, "example.com")])
            .leaf([alt_name(URI, "spiffe://example.com:1/alice")]),
        refused("uri-out")
            .intermediate([constraint(PERMITTED, URI, "example.com")])
            .leaf([alt_name(URI, "spiffe://example.com@example.org/")]),
        refused("uri-without-host")
            .intermediate([constraint(EXCLUDED, URI, "example.com")])
            .leaf([alt_name(URI, "urn:alice")]),
        refused("wildcard-excluded")
            .intermediate([constraint(EXCLUDED, DNS, "a.example.com")])
            .leaf([alt_name(DNS, "*.example.com")]),
        accepted("constraint-without-names").intermediate([constraint(
            PERMITTED,
            DNS,
            "example.com",
        )]),
        refused("constraint-invalid").intermediate([optional(constraint(PERMITTED, DNS, "a..b"))]),
        refused("constraint-of-unknown-kind").intermediate([directory()]),
        accepted("optional-constraint-of-unknown-kind").intermediate([optional(directory())]),
    ]
}

fn odd_extensions() -> Vec<Chain> {
    let value = der(OTHER_NAME_VALUE, der(UTF8_STRING, "alice"));
    let other_name = || alt_name(OTHER_NAME, [ONE, &value].concat());
    let huge_id = CustomExtension::from_oid_content(&[2, 25, 1 << 40], der(NULL, []));

    vec![
        refused("only-unknown-names").leaf([other_name()]),
        accepted("optional-unknown-names").leaf([optional(other_name())]),
        refused("invalid-uri").leaf([alt_name(URI, "https://example.com:port")]),
        refused("critical-key-id").leaf([critical(SUBJECT_KEY_ID, der(OCTET_STRING, [1]))]),
        refused("repeated-extension").leaf([policy(ONE), policy(ONE)]),
        refused("huge-extension-id").leaf([huge_id]),
    ]
}
