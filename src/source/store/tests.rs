use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;
use crate::{
    api::{
        field::Findings,
        origin::{ClusterId, Origin},
    },
    resolve::Settings,
    route::snapshot::Route,
    source::generations::Uid,
};

fn item<K: serde::de::DeserializeOwned, T>(
    name: &str,
    object: Value,
    read: fn(&K, Origin, &mut Findings) -> T,
) -> Item<T> {
    let value = read(
        &serde_json::from_value(object).unwrap(),
        Origin::cluster(ClusterId::HOME),
        &mut Findings::default(),
    );
    let edition = Edition {
        uid: Uid::new(name),
        generation: 1,
        created: 0,
    };
    Item {
        key: ObjectKey::new(ClusterId::HOME, "default", name),
        edition,
        value: Some(Arc::new(value)),
    }
}

fn service(name: &str) -> Item<Service> {
    item(
        name,
        json!({"spec": {"ports": [{"port": 443}]}}),
        Service::read,
    )
}

fn api_service(name: &str) -> Item<ApiService> {
    let spec =
        json!({"group": name, "version": "v1", "service": {"namespace": "default", "name": name}});
    let name = format!("v1.{name}");
    item(
        &name,
        json!({"metadata": {"name": name}, "spec": spec}),
        ApiService::read,
    )
}

/// The one slice of Service `a`. Its address spells its incarnation and generation.
fn slice(incarnation: u8, generation: u8) -> Item<EndpointSlice> {
    let object = json!({
        "metadata": {"labels": {"kubernetes.io/service-name": "a"}}, "addressType": "IPv4", "ports": [{"port": 1}],
        "endpoints": [{"addresses": [format!("198.18.{incarnation}.{generation}")]}],
    });
    let edition = Edition {
        uid: Uid::new(&incarnation.to_string()),
        generation: generation.into(),
        created: 0,
    };
    Item {
        edition,
        ..item("a-1", object, EndpointSlice::read)
    }
}

fn store() -> Store {
    let builder = Builder::new(
        Settings {
            endpoint_routing: true,
            ..Settings::default()
        },
        true,
    );
    let mut store = Store::new(
        builder,
        Arc::default(),
        vec![Kind::ApiServices, Kind::Services, Kind::Slices],
    );
    store.change_api_services(Change::Listed(vec![api_service("a"), api_service("b")]));
    store.change_services(Change::Listed(vec![service("a"), service("b")]));
    store.publish();
    assert!(
        store.registry.snapshot().built.is_none(),
        "nothing is published before every kind is listed"
    );
    store.change_slices(Change::Listed(Vec::new()));
    store.publish();
    store
}

fn route(store: &Store, name: &str) -> Arc<Route> {
    store
        .registry
        .snapshot()
        .find(&format!("/apis/{name}/v1"))
        .unwrap()
        .clone()
}

/// Applies a change, and returns `INCARNATION.GENERATION` of what then serves.
fn after(store: &mut Store, change: Change<EndpointSlice>) -> String {
    store.change_slices(change);
    store.publish();
    let route = route(store, "a");
    route.backends[0]
        .endpoints
        .iter()
        .map(|it| it.peer.authority.host().replace("198.18.", ""))
        .collect()
}

#[test]
fn a_lagging_server_turns_nothing_back() {
    let store = &mut store();
    assert_eq!(after(store, Change::Applied(slice(1, 2))), "1.2");
    assert_eq!(after(store, Change::Applied(slice(1, 1))), "1.2");
    assert_eq!(after(store, Change::Deleted(slice(1, 2))), "");
    assert_eq!(after(store, Change::Applied(slice(1, 2))), "");
    assert_eq!(after(store, Change::Applied(slice(2, 1))), "2.1");
    assert_eq!(after(store, Change::Deleted(slice(1, 2))), "2.1");
    assert_eq!(after(store, Change::Applied(slice(3, 1))), "3.1");
    assert_eq!(after(store, Change::Applied(slice(2, 5))), "3.1");
    assert_eq!(
        after(store, Change::Listed(vec![slice(1, 1)])),
        "1.1",
        "a list wins"
    );
}

#[test]
fn an_unseen_predecessor_does_not_bury_its_successor() {
    let store = &mut store();
    after(store, Change::Listed(vec![slice(2, 1)]));
    after(store, Change::Applied(slice(1, 1)));
    after(store, Change::Deleted(slice(1, 1)));
    assert_eq!(after(store, Change::Applied(slice(2, 1))), "2.1");
}

#[test]
fn deleting_a_service_drops_its_record() {
    let store = &mut store();
    after(store, Change::Applied(slice(1, 1)));
    after(store, Change::Deleted(slice(1, 1)));
    store.change_services(Change::Deleted(service("a")));
    store.change_services(Change::Applied(service("a")));
    assert_eq!(after(store, Change::Applied(slice(1, 1))), "1.1");
}

#[test]
fn a_change_rebuilds_only_what_uses_it() {
    let store = &mut store();
    let (untouched, revision) = (route(store, "b"), store.registry.revision());
    store.change_services(Change::Applied(service("unused")));
    store.publish();
    assert_eq!(store.registry.revision(), revision);
    after(store, Change::Applied(slice(1, 1)));
    assert!(Arc::ptr_eq(&untouched, &route(store, "b")));
}

proptest! {
    #![proptest_config(crate::seeded())]

    /// After each true event, any earlier ones may come again in any order.
    #[test]
    fn replays_change_nothing(script in prop::collection::vec((any::<bool>(), any::<[prop::sample::Index; 3]>()), 1..12)) {
        let store = &mut store();
        let change = |(incarnation, generation, deleted): (u8, u8, bool)| {
            if deleted { Change::Deleted(slice(incarnation, generation)) } else { Change::Applied(slice(incarnation, generation)) }
        };
        let mut history = Vec::new();
        for (delete, replays) in script {
            let event = match history.last().copied() {
                Some((incarnation, generation, false)) => (incarnation, generation + 1, delete),
                last => (last.map_or(1, |(incarnation, ..)| incarnation + 1), 1, false),
            };
            history.push(event);
            let truth = if event.2 { String::new() } else { format!("{}.{}", event.0, event.1) };
            prop_assert_eq!(&after(store, change(event)), &truth);
            for replay in replays {
                prop_assert_eq!(&after(store, change(*replay.get(&history))), &truth);
            }
        }
    }
}
