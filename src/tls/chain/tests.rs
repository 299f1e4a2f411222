//! Chains that Go accepts, and chains that it refuses.

use proptest::prelude::*;
use rcgen::{
    BasicConstraints, CertificateParams, CustomExtension, DnType,
    ExtendedKeyUsagePurpose as Purpose, GeneralSubtree, IsCa, Issuer, KeyPair, KeyUsagePurpose,
    NameConstraints,
};

use super::*;

/// A certificate's signed part follows a tag and a length of three bytes.
const SIGNED_PART_OFFSET: usize = 4;

/// A certificate, with what it takes to sign others.
struct Issued {
    der: CertificateDer<'static>,
    issuer: Issuer<'static, KeyPair>,
}

/// Without a parent it is self-signed.
fn issue(name: &str, parent: Option<&Issued>, edit: impl FnOnce(&mut CertificateParams)) -> Issued {
    let mut params = CertificateParams::new([format!("{name}.apis.svc")]).unwrap();
    params.distinguished_name.push(DnType::CommonName, name);
    edit(&mut params);

    let key = KeyPair::generate().unwrap();
    let certificate = match parent {
        Some(parent) => params.signed_by(&key, &parent.issuer),
        None => params.self_signed(&key),
    };

    Issued {
        der: certificate.unwrap().der().clone(),
        issuer: Issuer::new(params, key),
    }
}

fn ca(name: &str, parent: Option<&Issued>, edit: impl FnOnce(&mut CertificateParams)) -> Issued {
    issue(name, parent, |params| {
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        edit(params);
    })
}

fn plain(_: &mut CertificateParams) {}

fn expired(params: &mut CertificateParams) {
    params.not_after = rcgen::date_time_ymd(2001, 1, 1);
}

fn verify(root: &Issued, chain: &[&Issued]) -> Result<Timestamp, Error> {
    let roots = Roots::new(vec![root.der.clone()]);
    let presented: Vec<_> = chain.iter().map(|issued| issued.der.clone()).collect();

    let chain = Chain::parse(&presented[0], &presented[1..])?;
    chain.verify(&roots, Usage::Server, Timestamp::now())
}

/// Why a sound leaf that `root` has signed is refused.
fn refusal_under(root: &Issued) -> Error {
    let leaf = issue("leaf", Some(root), plain);

    verify(root, &[&leaf]).unwrap_err()
}

#[test]
fn accepts_what_go_accepts() {
    let root = ca("root", None, plain);
    let middle = ca("middle", Some(&root), |params| {
        params.not_after = rcgen::date_time_ymd(2200, 1, 1);
    });
    let leaf = issue("leaf", Some(&middle), |params| {
        params.extended_key_usages = vec![Purpose::Any];
    });

    let out_of_order = verify(&root, &[&leaf, &root, &middle]);
    assert_eq!(out_of_order, Ok("2200-01-01T00:00:00Z".parse().unwrap()));

    verify(&middle, &[&leaf]).expect("an intermediate as the root");
    verify(&leaf, &[&leaf]).expect("a pinned leaf");
    verify(&root, &[&root]).expect("a self-signed CA as its own leaf");
    verify(&root, &[&middle]).expect("a leaf with the CA flag");
}

#[test]
fn refuses_an_expired_root() {
    let root = ca("root", None, expired);

    assert!(matches!(refusal_under(&root), Error::Expired { .. }));
}

#[test]
fn refuses_a_root_that_may_not_issue() {
    let without_ca_flag = issue("root", None, plain);
    let no_ca = issue("root", None, |params| params.is_ca = IsCa::ExplicitNoCa);
    let signs_no_certificates = ca("root", None, |params| {
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    });

    for root in [without_ca_flag, no_ca, signs_no_certificates] {
        assert!(matches!(refusal_under(&root), Error::NotAnAuthority(_)));
    }
}

#[test]
fn refuses_a_root_that_is_for_clients_only() {
    let root = ca("root", None, |params| {
        params.extended_key_usages = vec![Purpose::ClientAuth];
    });

    assert!(matches!(refusal_under(&root), Error::Usage(_)));
}

#[test]
fn refuses_a_namesake_of_the_root() {
    let root = ca("root", None, plain);
    let namesake = ca("root", None, plain);
    let leaf = issue("leaf", Some(&namesake), plain);

    let outcome = verify(&root, &[&leaf, &namesake]);
    assert!(matches!(outcome, Err(Error::UnknownAuthority(_))));
}

#[test]
fn refuses_an_intermediate_that_may_not_issue() {
    let root = ca("root", None, |params| {
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    });
    let too_deep = ca("too-deep", Some(&root), plain);
    let no_ca = issue("no-ca", Some(&root), plain);

    for middle in [too_deep, no_ca] {
        let leaf = issue("leaf", Some(&middle), plain);

        let outcome = verify(&root, &[&leaf, &middle]);
        assert!(matches!(outcome, Err(Error::NotAnAuthority(_))));
    }
}

#[test]
fn refuses_an_expired_leaf_even_if_it_is_pinned() {
    let root = ca("root", None, plain);
    let leaf = issue("leaf", Some(&root), expired);

    let outcome = verify(&leaf, &[&leaf]);
    assert!(matches!(outcome, Err(Error::Expired { .. })));
}

#[test]
fn refuses_an_unknown_critical_extension() {
    let asn1_null = vec![5, 0];
    let mut extension = CustomExtension::from_oid_content(&[1, 3, 9999], asn1_null);
    extension.set_criticality(true);

    let root = ca("root", None, plain);
    let leaf = issue("leaf", Some(&root), |params| {
        params.custom_extensions = vec![extension];
    });

    let outcome = verify(&root, &[&leaf]);
    assert!(matches!(outcome, Err(Error::CriticalExtension { .. })));
}

#[test]
fn name_constraints_hold() {
    let root = ca("root", None, |params| {
        params.name_constraints = Some(NameConstraints {
            permitted_subtrees: vec![GeneralSubtree::DnsName("in.apis.svc".into())],
            excluded_subtrees: vec![],
        });
    });
    let inside = issue("in", Some(&root), plain);
    let outside = issue("out", Some(&root), plain);

    assert!(verify(&root, &[&inside]).is_ok());

    let outcome = verify(&root, &[&outside]);
    assert!(matches!(outcome, Err(Error::NameConstraint(_))));
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn no_flipped_bit_in_the_signed_part_passes(position: prop::sample::Index, bit in 0..8u8) {
        let root = ca("root", None, plain);
        let mut leaf = issue("leaf", Some(&root), plain);
        let signed_length = certificate::parse(&leaf.der).unwrap().tbs_certificate.as_ref().len();

        let mut der = leaf.der.to_vec();
        der[SIGNED_PART_OFFSET + position.index(signed_length)] ^= 1u8 << bit;
        leaf.der = der.into();

        prop_assert!(verify(&root, &[&leaf]).is_err());
    }
}
