use std::collections::BTreeSet;

use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;
use crate::api::{
    api_service::TrustSpec,
    field::Findings,
    origin::{ClusterId, Origin},
};

fn backend(namespace: &str, name: &str, routing: Option<Routing>) -> BackendSpec {
    let location = Location::Service {
        key: ObjectKey::new(ClusterId::HOME, namespace, name),
        port: 443.try_into().unwrap(),
    };
    BackendSpec {
        trust_level: TrustLevel::Operator,
        location,
        server_name: "a".try_into().unwrap(),
        trust: TrustSpec::Insecure,
        routing,
    }
}

fn service(mut spec: Value) -> Service {
    if spec.get("ports").is_none() {
        spec["ports"] = json!([{"name": "quic", "port": 443, "protocol": "UDP"}, {"name": "https", "port": 443}]);
    }
    Service::read(
        &serde_json::from_value(json!({"spec": spec})).unwrap(),
        Origin::MANIFEST,
        &mut Findings::default(),
    )
}

fn slice(address_type: &str, endpoints: &Value) -> EndpointSlice {
    let ports = json!([{"name": "quic", "port": 1}, {"name": "https", "port": 8443}]);
    let object = json!({"addressType": address_type, "ports": ports, "endpoints": endpoints});
    EndpointSlice::read(
        &serde_json::from_value(object).unwrap(),
        Origin::MANIFEST,
        &mut Findings::default(),
    )
}

/// The addresses in use, best first, or the error.
fn show(resolution: &Resolution) -> String {
    let mut chosen: Vec<_> = resolution.chosen().collect();
    chosen.sort_by_key(|candidate| candidate.tier);
    let addresses: Vec<_> = chosen
        .iter()
        .map(|candidate| candidate.address.to_string())
        .collect();
    resolution
        .outcome
        .as_ref()
        .map_or_else(ToString::to_string, |_| addresses.join(" "))
}

#[test]
fn each_kind_of_service() {
    let pods = slice("IPv4", &json!([{"addresses": ["192.0.2.1", "192.0.2.2"]}]));
    let ip = "198.51.100.1";
    for (spec, routing, with_slice, expected) in [
        (json!({"clusterIP": ip}), None, true, "198.51.100.1:443"),
        (
            json!({"clusterIPs": [ip], "type": "NodePort"}),
            None,
            false,
            "198.51.100.1:443",
        ),
        (
            json!({"clusterIP": ip}),
            Some(Routing::Endpoints),
            true,
            "192.0.2.1:8443",
        ),
        (json!({"clusterIP": "None"}), None, true, "192.0.2.1:8443"),
        (json!({"clusterIP": "None"}), None, false, "it is headless"),
        (json!({}), None, true, "192.0.2.1:8443"),
        (json!({}), None, false, "a.n.svc:443"),
        (
            json!({"type": "ExternalName", "externalName": "x.io"}),
            Some(Routing::Endpoints),
            false,
            "x.io:443",
        ),
        (
            json!({"clusterIP": ip, "ports": [{"port": 80}]}),
            None,
            true,
            "is not listening on port 443",
        ),
        (
            json!({"ports": [{"name": "other", "port": 443}]}),
            None,
            true,
            "no addresses with port name \"other\"",
        ),
        (
            json!({"type": "Future"}),
            None,
            true,
            "unsupported type \"Future\"",
        ),
    ] {
        let slices = if with_slice { vec![&pods] } else { vec![] };
        let shown = show(&resolve(
            &backend("n", "a", routing),
            Some(&service(spec.clone())),
            &slices,
            &Settings::default(),
        ));
        assert!(shown.contains(expected), "{spec}: {shown}");
    }
}

#[test]
fn unknown_services() {
    let cluster = Settings {
        apiservers: vec![Address::from_url("https://api:6443").unwrap()],
        ..Settings::default()
    };
    assert_eq!(
        show(&resolve(&backend("n", "a", None), None, &[], &cluster)),
        "a.n.svc:443"
    );
    assert_eq!(
        show(&resolve(
            &backend("default", "kubernetes", None),
            None,
            &[],
            &cluster
        )),
        "api:6443"
    );
}

#[test]
fn family_then_node_then_zone() {
    let v4 = slice(
        "IPv4",
        &json!([{"addresses": ["192.0.2.1"], "nodeName": "here", "zone": "z"}]),
    );
    let v6 = slice(
        "IPv6",
        &json!([
            {"addresses": ["2001:db8::1"]}, {"addresses": ["2001:db8::2"], "zone": "z"},
            {"addresses": ["2001:db8::3"], "zone": "z", "nodeName": "here"},
        ]),
    );
    let settings = Settings {
        node: Some("here".into()),
        zone: Some("z".into()),
        ..Settings::default()
    };
    for (distribution, order) in [
        (json!("PreferSameNode"), [3, 2, 1]),
        (json!("PreferClose"), [2, 3, 1]),
        (json!(null), [1, 2, 3]),
    ] {
        let service =
            service(json!({"ipFamilies": ["IPv6", "IPv4"], "trafficDistribution": distribution}));
        let expected = order.map(|n| format!("[2001:db8::{n}]:8443")).join(" ") + " 192.0.2.1:8443";
        assert_eq!(
            show(&resolve(
                &backend("n", "a", None),
                Some(&service),
                &[&v4, &v6],
                &settings
            )),
            expected
        );
    }
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn the_ready_else_the_draining_each_once(
        groups in prop::collection::vec(prop::collection::vec((1..6u8, any::<[Option<bool>; 3]>()), 0..4), 1..4),
    ) {
        let endpoint = |(host, [ready, serving, terminating]): &(u8, [Option<bool>; 3])| json!({
            "addresses": [format!("192.0.2.{host}")], "conditions": {"ready": ready, "serving": serving, "terminating": terminating},
        });
        let slices: Vec<_> = groups.iter().map(|group| slice("IPv4", &group.iter().map(endpoint).collect())).collect();
        let hosts = |wanted: fn([Option<bool>; 3]) -> bool| -> BTreeSet<_> {
            groups.iter().flatten().filter(|(_, it)| wanted(*it)).map(|(host, _)| format!("192.0.2.{host}:8443")).collect()
        };
        let ready = hosts(|[ready, ..]| ready != Some(false));
        let expected = if ready.is_empty() { hosts(|[_, serving, end]| serving != Some(false) && end == Some(true)) } else { ready };

        let run = |slices: Vec<_>| resolve(&backend("n", "a", None), Some(&service(json!({}))), &slices, &Settings::default());
        let resolution = run(slices.iter().collect());
        prop_assert_eq!(resolution.outcome.is_err(), expected.is_empty());
        prop_assert_eq!(resolution.chosen().map(|it| it.address.to_string()).collect::<Vec<_>>(), Vec::from_iter(expected));
        prop_assert_eq!(resolution, run(slices.iter().rev().collect()));
    }
}
