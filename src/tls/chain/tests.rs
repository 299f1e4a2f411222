use proptest::prelude::*;
use rcgen::{
    BasicConstraints, CertificateParams, CustomExtension, DnType,
    ExtendedKeyUsagePurpose as Purpose, GeneralSubtree, IsCa, Issuer, KeyPair, KeyUsagePurpose,
    NameConstraints,
};

use super::*;

struct Made {
    der: CertificateDer<'static>,
    issuer: Issuer<'static, KeyPair>,
}

fn make(name: &str, parent: Option<&Made>, edit: impl FnOnce(&mut CertificateParams)) -> Made {
    let mut params = CertificateParams::new([format!("{name}.apis.svc")]).unwrap();
    params.distinguished_name.push(DnType::CommonName, name);
    edit(&mut params);
    let key = KeyPair::generate().unwrap();
    let certificate = parent.map_or_else(
        || params.self_signed(&key),
        |parent| params.signed_by(&key, &parent.issuer),
    );
    Made {
        der: certificate.unwrap().der().clone(),
        issuer: Issuer::new(params, key),
    }
}

fn ca(name: &str, parent: Option<&Made>, edit: impl FnOnce(&mut CertificateParams)) -> Made {
    make(name, parent, |params| {
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        edit(params);
    })
}

fn verify(root: &Made, chain: &[&Made]) -> Result<Timestamp, Error> {
    let chain: Vec<_> = chain.iter().map(|made| made.der.clone()).collect();
    Chain::parse(&chain[0], &chain[1..])?.verify(
        &Roots::new(vec![root.der.clone()]),
        Usage::Server,
        Timestamp::now(),
    )
}

fn expire(params: &mut CertificateParams) {
    params.not_after = rcgen::date_time_ymd(2001, 1, 1);
}

#[test]
fn accepts_what_go_accepts() {
    let root = ca("root", None, |_| {});
    let middle = ca("middle", Some(&root), |it| {
        it.not_after = rcgen::date_time_ymd(2200, 1, 1);
    });
    let leaf = make("leaf", Some(&middle), |it| {
        it.extended_key_usages = vec![Purpose::Any];
    });
    assert_eq!(
        verify(&root, &[&leaf, &root, &middle]),
        Ok("2200-01-01T00:00:00Z".parse().unwrap())
    );
    assert!(
        verify(&middle, &[&leaf]).is_ok(),
        "an intermediate as the root"
    );
    assert!(verify(&leaf, &[&leaf]).is_ok(), "a pinned leaf");
    assert!(
        verify(&root, &[&root]).is_ok(),
        "a self-signed CA as its own leaf"
    );
    assert!(verify(&root, &[&middle]).is_ok(), "a leaf with the CA flag");
}

#[test]
fn refuses_a_root_that_may_not_issue() {
    let under = |root: Made| verify(&root, &[&make("leaf", Some(&root), |_| {})]);
    assert!(matches!(
        under(ca("root", None, expire)),
        Err(Error::Expired { .. })
    ));
    assert!(matches!(
        under(make("root", None, |_| {})),
        Err(Error::NotAnAuthority(_))
    ));
    assert!(matches!(
        under(make("root", None, |it| it.is_ca = IsCa::ExplicitNoCa)),
        Err(Error::NotAnAuthority(_))
    ));
    let signs_nothing = ca("root", None, |it| {
        it.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    });
    assert!(matches!(
        under(signs_nothing),
        Err(Error::NotAnAuthority(_))
    ));
    assert!(matches!(
        under(ca("root", None, |it| it.extended_key_usages =
            vec![Purpose::ClientAuth])),
        Err(Error::Usage(_))
    ));
}

#[test]
fn refuses_a_broken_chain() {
    let root = ca("root", None, |it| {
        it.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    });
    let namesake = ca("root", None, |_| {});
    let forged = make("leaf", Some(&namesake), |_| {});
    assert!(matches!(
        verify(&root, &[&forged, &namesake]),
        Err(Error::UnknownAuthority(_))
    ));
    for middle in [
        ca("too-deep", Some(&root), |_| {}),
        make("no-ca", Some(&root), |_| {}),
    ] {
        let leaf = make("leaf", Some(&middle), |_| {});
        assert!(matches!(
            verify(&root, &[&leaf, &middle]),
            Err(Error::NotAnAuthority(_))
        ));
    }
    let expired = make("leaf", Some(&root), expire);
    assert!(
        matches!(verify(&expired, &[&expired]), Err(Error::Expired { .. })),
        "pinning does not excuse it"
    );
    let mut critical = CustomExtension::from_oid_content(&[1, 3, 9999], vec![5, 0]);
    critical.set_criticality(true);
    let unhandled = make("leaf", Some(&root), |it| {
        it.custom_extensions = vec![critical];
    });
    assert!(matches!(
        verify(&root, &[&unhandled]),
        Err(Error::CriticalExtension { .. })
    ));
}

#[test]
fn name_constraints_hold() {
    let permitted_subtrees = vec![GeneralSubtree::DnsName("in.apis.svc".into())];
    let root = ca("root", None, |it| {
        it.name_constraints = Some(NameConstraints {
            permitted_subtrees,
            excluded_subtrees: vec![],
        });
    });
    assert!(verify(&root, &[&make("in", Some(&root), |_| {})]).is_ok());
    assert!(matches!(
        verify(&root, &[&make("out", Some(&root), |_| {})]),
        Err(Error::NameConstraint(_))
    ));
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn no_flipped_bit_in_the_signed_part_passes(position: prop::sample::Index, bit in 0..8u8) {
        let root = ca("root", None, |_| {});
        let mut leaf = make("leaf", Some(&root), |_| {});
        let signed = certificate::parse(&leaf.der).unwrap().tbs_certificate.as_ref().len();
        let mut der = leaf.der.to_vec();
        der[4 + position.index(signed)] ^= 1u8 << bit;
        leaf.der = der.into();
        prop_assert!(verify(&root, &[&leaf]).is_err());
    }
}
