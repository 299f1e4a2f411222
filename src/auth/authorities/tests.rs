use clap::{Args, Command, FromArgMatches};
use proptest::prelude::*;
use serde_json::json;

use super::*;
use crate::tls::roots::Root;

/// A CA, as PEM and as portico holds it.
struct Ca {
    pem: String,
    root: Root,
}

fn ca(subject: &str) -> Ca {
    certify(subject, &rcgen::KeyPair::generate().unwrap())
}

/// Each call gives another certificate, since signatures are random.
fn certify(subject: &str, key: &rcgen::KeyPair) -> Ca {
    let mut params = rcgen::CertificateParams::default();
    params
        .distinguished_name
        .push(rcgen::DnType::CommonName, subject);

    let pem = params.self_signed(key).unwrap().pem();
    let roots = Roots::from_pem(pem.as_bytes()).unwrap();
    let root = roots.iter().next().unwrap().clone();

    Ca { pem, root }
}

fn roots(cas: &[&Ca]) -> Roots {
    cas.iter().map(|ca| ca.root.clone()).collect()
}

fn bundle(cas: &[&Ca]) -> String {
    cas.iter().map(|ca| ca.pem.as_str()).collect()
}

/// A portico that has reached a kube-apiserver, which does not say whose certificates it takes.
fn holder(placement: Placement, flags: &[&str]) -> Holder {
    let command = Callers::augment_args(Command::new("serve").no_binary_name(true));
    let flags = Callers::from_arg_matches(&command.get_matches_from(flags)).unwrap();

    let holder = Holder::new(flags, Some(placement));
    holder.update(|inputs| inputs.certificate_requests = vec![CertificateRequest::Open]);
    holder
}

fn publish(holder: &Holder, data: &[(Key, &str)]) -> Arc<Authorities> {
    let data = data
        .iter()
        .map(|(key, text)| (key.name().to_owned(), (*text).to_owned()))
        .collect();

    holder.update(|inputs| inputs.publish(Some(&data)));
    holder.load().clone()
}

fn handshake_names(holder: &Holder, cas: &[&Ca]) -> Arc<Authorities> {
    let subjects = cas.iter().map(|ca| ca.root.subject.clone()).collect();

    holder.update(|inputs| inputs.certificate_requests = vec![CertificateRequest::From(subjects)]);
    holder.load().clone()
}

#[test]
fn of_several_cas_only_one_that_must_be_current_is_believed() {
    let old = ca("old");
    let new = ca("new");
    let both = bundle(&[&old, &new]);

    let front = holder(Placement::Front, &[]);
    let seen = publish(&front, &[(Key::ClientCa, &both)]);
    assert_eq!(seen.client_ca, roots(&[]));
    assert_eq!(seen.problems, [Problem::Ambiguous(Key::ClientCa)]);
    assert_eq!(handshake_names(&front, &[&old, &new]).client_ca, roots(&[]));

    let seen = handshake_names(&front, &[&new]);
    assert_eq!(seen.client_ca, roots(&[&new]));
    assert_eq!(seen.problems, [Problem::Retired(Key::ClientCa)]);

    let seen = publish(&holder(Placement::Behind, &[]), &[(Key::ClientCa, &both)]);
    assert_eq!(seen.client_ca, roots(&[&old, &new]));
    assert_eq!(seen.problems, []);
}

#[test]
fn a_rotation_to_a_namesake_ends_trust_in_the_old_ca() {
    let old = ca("kubernetes");
    let new = ca("kubernetes");
    let front = holder(Placement::Front, &[]);
    publish(&front, &[(Key::ClientCa, &old.pem)]);
    handshake_names(&front, &[&old, &new]);

    let during = publish(&front, &[(Key::ClientCa, &bundle(&[&old, &new]))]);
    assert_eq!(during.client_ca, roots(&[&old]));
    assert_eq!(during.problems, [Problem::Grown(Key::ClientCa)]);

    let after = handshake_names(&front, &[&new]);
    assert_eq!(after.client_ca, roots(&[]));
    assert_eq!(after.problems, [Problem::Ambiguous(Key::ClientCa)]);
}

#[test]
fn renewals_of_one_ca_count_as_that_ca() {
    let key = rcgen::KeyPair::generate().unwrap();
    let old = certify("kubernetes", &key);
    let renewed = certify("kubernetes", &key);

    let front = holder(Placement::Front, &[]);
    handshake_names(&front, &[&renewed]);
    let seen = publish(&front, &[(Key::ClientCa, &bundle(&[&old, &renewed]))]);
    assert_eq!(seen.client_ca, roots(&[&old, &renewed]));

    let by_flag = holder(Placement::Front, &[]);
    by_flag.update(|inputs| inputs.front_proxy_ca = Some(roots(&[&renewed])));
    let data = [
        (Key::FrontProxyCa, &*old.pem),
        (Key::AllowedNames, r#"["a"]"#),
    ];
    assert!(
        !publish(&by_flag, &data)
            .front_proxy
            .allowed_names
            .allows("b")
    );
}

#[test]
fn a_ca_that_had_both_roles_is_not_confirmed_by_the_one_that_it_keeps() {
    let shared = ca("shared");
    let separate = ca("separate");
    let front = holder(Placement::Front, &[]);
    let with_front_proxy_cas = |cas: &[&Ca]| {
        handshake_names(&front, cas);
        let data = [
            (Key::ClientCa, &*shared.pem),
            (Key::FrontProxyCa, &bundle(cas)),
            (Key::AllowedNames, "[]"),
        ];
        publish(&front, &data)
    };

    assert_eq!(
        with_front_proxy_cas(&[&shared]).front_proxy.ca,
        roots(&[&shared])
    );

    let after = with_front_proxy_cas(&[&shared, &separate]);
    assert_eq!(after.front_proxy.ca, roots(&[]));
    assert_eq!(after.client_ca, roots(&[&shared]));
}

#[test]
fn a_second_name_or_header_puts_the_first_in_doubt() {
    for key in [Key::AllowedNames, Key::GroupHeaders] {
        let front = holder(Placement::Front, &[]);
        assert_eq!(publish(&front, &[(key, r#"["a"]"#)]).problems, []);

        let seen = publish(&front, &[(key, r#"["a","b"]"#)]);
        assert_eq!(seen.problems, [Problem::Ambiguous(key)]);
        assert!(!seen.front_proxy.allowed_names.allows("a"));
    }
}

#[test]
fn several_names_are_believed_only_beside_a_ca_flag() {
    let proxy_ca = ca("proxy");
    let front = holder(Placement::Front, &[]);

    let seen = publish(
        &front,
        &[
            (Key::FrontProxyCa, &proxy_ca.pem),
            (Key::AllowedNames, r#"["a","b"]"#),
        ],
    );
    assert!(!seen.front_proxy.allowed_names.allows("a"));
    assert_eq!(seen.problems, [Problem::Ambiguous(Key::AllowedNames)]);

    front.update(|inputs| inputs.front_proxy_ca = Some(roots(&[&proxy_ca])));
    assert_eq!(
        front.load().front_proxy.allowed_names,
        AllowedNames::Only(vec!["a".into(), "b".into()])
    );
    assert_eq!(front.load().problems, [Problem::UnconfirmedNames]);

    let seen = publish(&front, &[]);
    assert!(
        !seen.front_proxy.allowed_names.allows("c"),
        "an emptied ConfigMap lifts no limit"
    );
}

#[test]
fn a_header_that_may_be_retired_is_stripped_and_never_believed() {
    let proxy_ca = ca("proxy");
    let data = [
        (Key::FrontProxyCa, proxy_ca.pem.as_str()),
        (Key::AllowedNames, "[]"),
        (Key::GroupHeaders, r#"["X-Team","X-Remote-Group"]"#),
    ];

    let seen = publish(&holder(Placement::Front, &[]), &data);
    assert_eq!(seen.front_proxy.ca, roots(&[]));
    assert_eq!(seen.problems, [Problem::Ambiguous(Key::GroupHeaders)]);
    assert!(seen.is_identity_header("x-team"));

    let seen = publish(
        &holder(
            Placement::Front,
            &["--requestheader-group-headers=X-Remote-Group"],
        ),
        &data,
    );
    assert_eq!(seen.front_proxy.ca, roots(&[&proxy_ca]));
    assert_eq!(
        seen.front_proxy.headers.all().collect::<Vec<_>>(),
        ["x-remote-group"]
    );
    assert!(seen.is_identity_header("x-team"));
}

#[test]
fn nothing_is_served_until_every_key_can_be_read() {
    let proxy_ca = ca("proxy");
    let faults = Key::ALL.map(|key| (key, (key, "X-Remote-User")));
    let others = [
        (Key::UidHeaders, (Key::UidHeaders, r#"["a b"]"#)),
        (Key::AllowedNames, (Key::FrontProxyCa, &proxy_ca.pem)),
    ];

    for (blamed, entry) in faults.into_iter().chain(others) {
        for placement in [Placement::Front, Placement::Behind] {
            let holder = holder(placement, &[]);

            let seen = publish(&holder, &[entry]);
            assert!(!seen.complete);
            assert!(
                seen.problems[0].to_string().starts_with(blamed.name()),
                "{}",
                seen.problems[0]
            );

            publish(&holder, &[(Key::ClientCa, &proxy_ca.pem)]);
            assert_eq!(
                publish(&holder, &[entry]).client_ca,
                roots(&[&proxy_ca]),
                "the last good content stays"
            );
        }
    }
}

#[test]
fn only_a_cluster_without_certificates_may_lack_the_config_map() {
    let front = holder(Placement::Front, &[]);
    assert!(!front.load().complete);

    front.update(|inputs| inputs.publish(None));
    assert!(!front.load().complete);
    assert_eq!(front.load().problems, [Problem::Missing]);

    front.update(|inputs| inputs.certificate_requests.clear());
    assert!(!front.load().complete);

    front.update(|inputs| inputs.certificate_requests = vec![CertificateRequest::Absent]);
    assert!(front.load().complete);
    assert_eq!(front.load().problems, []);
}

fn chosen<T>(all: [T; 3], choice: [bool; 3]) -> Vec<T> {
    let pairs = all.into_iter().zip(choice);
    pairs
        .filter_map(|(item, is_chosen)| is_chosen.then_some(item))
        .collect()
}

fn is_within(now: &Roots, then: &Roots) -> bool {
    now.iter().all(|root| then.iter().any(|it| it == root))
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, ..crate::seeded() })]

    /// Each edit is three choices of CAs, names and headers, out of three of each.
    #[test]
    fn no_edit_widens_trust(
        edits in prop::collection::vec(any::<[[bool; 3]; 3]>(), 2..6),
        by_flag: bool,
    ) {
        let cas = [ca("a"), ca("b"), ca("c")];
        let front = holder(Placement::Front, &[]);
        front.update(|inputs| inputs.client_ca = by_flag.then(Roots::default));

        let mut first = None;
        for [which_cas, names, headers] in edits {
            let cas = bundle(&chosen(cas.each_ref(), which_cas));
            let names = json!(chosen(["a", "b", "c"], names)).to_string();
            let headers = json!(chosen(["a", "b", "c"], headers)).to_string();
            let seen = publish(&front, &[
                (Key::ClientCa, &cas),
                (Key::FrontProxyCa, &cas),
                (Key::AllowedNames, &names),
                (Key::GroupHeaders, &headers),
            ]);

            let first = first.get_or_insert(seen.clone());

            prop_assert!(is_within(&seen.client_ca, &first.client_ca));

            let now = &seen.front_proxy;
            let then = &first.front_proxy;
            prop_assert!(is_within(&now.ca, &then.ca));
            prop_assert!(now.headers.groups.iter().all(|it| then.headers.groups.contains(it)));
            for name in ["a", "b", "c", "d"] {
                prop_assert!(then.allowed_names.allows(name) || !now.allowed_names.allows(name));
            }
        }
    }
}
