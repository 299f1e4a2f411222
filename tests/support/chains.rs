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

/// 2.999.1, 2.999.2 and anyPolicy.
const ONE: &[u8] = &[6, 3, 0x88, 0x37, 1];
const TWO: &[u8] = &[6, 3, 0x88, 0x37, 2];
const ANY: &[u8] = &[6, 4, 0x55, 0x1d, 0x20, 0];

fn der(tag: u8, content: impl AsRef<[u8]>) -> Vec<u8> {
    let content = content.as_ref();
    [&[tag, content.len().try_into().unwrap()], content].concat()
}

fn sequence(content: impl AsRef<[u8]>) -> Vec<u8> {
    der(0x30, content)
}

/// An extension under 2.5.29.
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
    critical(17, sequence(der(kind, name)))
}

fn constraint(list: u8, kind: u8, name: impl AsRef<[u8]>) -> CustomExtension {
    critical(30, sequence(der(list, sequence(der(kind, name)))))
}

fn policy(id: &[u8]) -> CustomExtension {
    critical(32, sequence(sequence(id)))
}

fn mapping(from: &[u8], to: &[u8]) -> CustomExtension {
    critical(33, sequence(sequence([from, to].concat())))
}

fn require_policy(after: u8) -> CustomExtension {
    critical(36, sequence(der(0x80, [after])))
}

fn inhibit_mapping() -> CustomExtension {
    critical(36, sequence(der(0x81, [0])))
}

fn inhibit_any() -> CustomExtension {
    critical(54, der(2, [0]))
}

/// Issues a chain for alice below `ca` and returns its name. `extensions` has a list for each
/// certificate, from the top intermediate to the leaf.
fn issue(
    pki: &Pki,
    name: &str,
    mut extensions: Vec<Vec<CustomExtension>>,
    edit_leaf: impl FnOnce(&mut CertificateParams),
) -> String {
    let of_leaf = extensions.pop().unwrap();
    let mut parent = "ca".to_owned();
    let mut intermediates = String::new();

    for (index, of_authority) in extensions.into_iter().enumerate() {
        let authority = format!("{name}-{index}");
        pki.issue(&authority, Some(&parent), |params| {
            params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
            params.custom_extensions = of_authority;
        });
        intermediates += &pki.read(&format!("{authority}.crt"));
        parent = authority;
    }

    pki.issue(name, Some(&parent), |params| {
        params.distinguished_name.push(DnType::CommonName, "alice");
        params.custom_extensions = of_leaf;
        edit_leaf(params);
    });

    let file = format!("{name}.crt");
    pki.write(&file, pki.read(&file) + &intermediates);
    name.into()
}

/// The name of each chain, and whether Go takes it.
pub fn all(pki: &Pki) -> Vec<(String, bool)> {
    let by_extensions = policies().into_iter().chain(names());
    let mut chains: Vec<_> = by_extensions
        .map(|(name, extensions, verdict)| (issue(pki, name, extensions, |_| {}), verdict))
        .collect();

    let universal = issue(pki, "universal-string", vec![vec![]], |params| {
        let value = DnValue::UniversalString("here".try_into().unwrap());
        params.distinguished_name.push(DnType::LocalityName, value);
    });
    chains.push((universal, false));

    let negative = issue(pki, "negative-serial", vec![vec![]], |_| {});
    pki.sign_again(&negative, "ca", |fields| fields[1] = der(2, [0xfb]));
    chains.push((negative, false));

    chains
}

type Case = (&'static str, Vec<Vec<CustomExtension>>, bool);

fn policies() -> Vec<Case> {
    let strict = || vec![policy(ONE), require_policy(0)];
    let mapped = || vec![policy(ONE), mapping(ONE, TWO)];

    vec![
        ("plain", vec![vec![], vec![]], true),
        (
            "critical-policy-extensions",
            vec![
                vec![inhibit_mapping(), inhibit_any(), mapping(ONE, TWO)],
                vec![],
            ],
            true,
        ),
        ("policy-met", vec![strict(), vec![policy(ONE)]], true),
        ("policy-met-by-any", vec![strict(), vec![policy(ANY)]], true),
        ("policy-absent", vec![strict(), vec![]], false),
        ("policy-other", vec![strict(), vec![policy(TWO)]], false),
        (
            "policy-absent-in-ca",
            vec![vec![optional(require_policy(0))], vec![policy(ONE)]],
            false,
        ),
        (
            "policy-due-at-leaf",
            vec![vec![require_policy(1)], vec![]],
            false,
        ),
        (
            "policy-due-later",
            vec![vec![require_policy(2)], vec![]],
            true,
        ),
        (
            "policy-required-by-leaf",
            vec![vec![], vec![require_policy(0)]],
            false,
        ),
        (
            "any-inhibited",
            vec![[strict(), vec![inhibit_any()]].concat(), vec![policy(ANY)]],
            false,
        ),
        ("mapped", vec![strict(), mapped(), vec![policy(TWO)]], true),
        (
            "mapped-away",
            vec![strict(), mapped(), vec![policy(ONE)]],
            false,
        ),
        (
            "mapping-inhibited",
            vec![
                strict(),
                vec![policy(ONE), inhibit_mapping()],
                mapped(),
                vec![policy(TWO)],
            ],
            false,
        ),
    ]
}

fn names() -> Vec<Case> {
    let under = |list, kind, tree: &str, name: &str| {
        vec![
            vec![constraint(list, kind, tree)],
            vec![alt_name(kind, name)],
        ]
    };
    let other_name = || alt_name(OTHER_NAME, [ONE, &der(0xa0, der(12, "alice"))].concat());
    let directory = || constraint(PERMITTED, DIRECTORY_NAME, sequence([]));
    let huge_id = CustomExtension::from_oid_content(&[2, 25, 1 << 40], der(5, []));

    vec![
        (
            "email-in",
            under(PERMITTED, EMAIL, "example.com", "alice@a.example.com"),
            true,
        ),
        (
            "email-out",
            under(PERMITTED, EMAIL, "example.com", "alice@example.org"),
            false,
        ),
        (
            "email-excluded",
            under(EXCLUDED, EMAIL, "alice@example.com", "alice@EXAMPLE.com"),
            false,
        ),
        (
            "uri-in",
            under(
                PERMITTED,
                URI,
                "example.com",
                "spiffe://example.com:1/alice",
            ),
            true,
        ),
        (
            "uri-out",
            under(
                PERMITTED,
                URI,
                "example.com",
                "spiffe://example.com@example.org/",
            ),
            false,
        ),
        (
            "uri-without-host",
            under(EXCLUDED, URI, "example.com", "urn:alice"),
            false,
        ),
        (
            "wildcard-excluded",
            under(EXCLUDED, DNS, "a.example.com", "*.example.com"),
            false,
        ),
        (
            "constraint-without-names",
            vec![vec![constraint(PERMITTED, DNS, "example.com")], vec![]],
            true,
        ),
        (
            "constraint-invalid",
            vec![vec![optional(constraint(PERMITTED, DNS, "a..b"))], vec![]],
            false,
        ),
        (
            "constraint-of-unknown-kind",
            vec![vec![directory()], vec![]],
            false,
        ),
        (
            "optional-constraint-of-unknown-kind",
            vec![vec![optional(directory())], vec![]],
            true,
        ),
        ("only-unknown-names", vec![vec![other_name()]], false),
        (
            "optional-unknown-names",
            vec![vec![optional(other_name())]],
            true,
        ),
        (
            "invalid-uri",
            vec![vec![alt_name(URI, "https://example.com:port")]],
            false,
        ),
        (
            "critical-key-id",
            vec![vec![critical(14, der(4, [1]))]],
            false,
        ),
        (
            "repeated-extension",
            vec![vec![policy(ONE), policy(ONE)]],
            false,
        ),
        ("huge-extension-id", vec![vec![huge_id]], false),
    ]
}
