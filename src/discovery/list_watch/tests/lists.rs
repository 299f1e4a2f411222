//! Gets, lists, Tables and refusals.

use super::*;

fn two_ships() -> Server {
    let server = Server::new();
    server.put("b", "blue", 2);
    server.put("a", "red", 1);
    server
}

#[test]
fn an_object_and_a_list_of_it() {
    let server = two_ships();

    let ship = server.get("ships/a");
    let expected = json!({
        "kind": "Ship",
        "apiVersion": "example.com/v1",
        "metadata": {
            "name": "a",
            "labels": {"colour": "red"},
            "resourceVersion": version_of(&ship),
            "creationTimestamp": "1970-01-01T00:00:00Z",
        },
        "spec": {"cargo": 1},
        "status": {},
    });
    assert_eq!(ship, expected);

    let list = server.get("ships");
    assert_eq!(list["kind"], "ShipList");
    assert_eq!(items(&list)[0], ship);
}

#[test]
fn nothing_else_is_found() {
    let server = two_ships();

    let missing = server.get("ships/c");
    assert_eq!(missing["message"], r#"ships.example.com "c" not found"#);

    for path in [
        "ships/c",
        "ships/a/scale",
        "ships/c/status",
        "watch/ships/a/status",
        "namespaces/default/ships",
        "proxy/ships",
        "boats",
    ] {
        assert_eq!(server.get(path)["code"], 404, "{path}");
    }
}

#[test]
fn selectors_choose_objects() {
    let server = two_ships();

    for (query, expected) in [
        ("limit=1", "a b"),
        ("labelSelector=colour%3Dblue", "b"),
        ("labelSelector=!colour", ""),
        ("fieldSelector=metadata.name%3Da", "a"),
        ("fieldSelector=metadata.name!%3Da", "b"),
        ("fieldSelector=metadata.namespace%3D", "a b"),
        ("fieldSelector=metadata.name%3Da&labelSelector=!colour", ""),
    ] {
        let list = server.get(&format!("ships?{query}"));
        let names: Vec<_> = items(&list).iter().map(name_of).collect();
        assert_eq!(names.join(" "), expected, "{query}");
    }
}

#[test]
fn a_version_moves_only_with_its_object() {
    let server = two_ships();
    let first = server.get("ships");

    server.put("a", "red", 1);
    assert_eq!(server.get("ships"), first);

    server.put("b", "blue", 3);
    let second = server.get("ships");
    assert_ne!(version_of(&second), version_of(&first));
    assert_eq!(items(&second)[0], items(&first)[0]);
    assert_eq!(version_of(&items(&second)[1]), version_of(&second));
}

#[test]
fn an_exact_list_is_the_old_one_until_it_expires() {
    let server = two_ships();
    let old = server.get("ships");
    let at_old = format!("ships?resourceVersion={}", version_of(&old));
    let exact = format!("{at_old}&resourceVersionMatch=Exact");

    server.delete("a");
    server.put("b", "red", 3);
    server.churn(3);
    assert_eq!(server.get(&exact), old);
    assert_eq!(server.get(&format!("{at_old}&limit=500")), old);

    server.churn(history::CAPACITY);
    assert_eq!(server.get(&exact)["reason"], "Expired");
    assert_eq!(server.get(&at_old), server.get("ships"));
}

#[test]
fn tables_include_what_is_asked_for() {
    let server = two_ships();

    let table = server.get_as("ships", TABLE);
    assert_eq!(version_of(&table), server.version());
    assert_eq!(table["columnDefinitions"][1]["name"], "Cargo");
    assert_eq!(table["rows"][1]["cells"][0], "b");
    assert_eq!(table["rows"][1]["cells"][1], "2");

    let included = |query| {
        let table = server.get_as(&format!("ships/a?includeObject={query}"), TABLE);
        table["rows"][0]["object"].clone()
    };
    assert_eq!(included("")["kind"], "PartialObjectMetadata");
    assert_eq!(included("Object"), server.get("ships/a"));
    assert_eq!(included("None"), Value::Null);
    assert_eq!(server.get_as("ships?includeObject=x", TABLE)["code"], 400);
}

#[test]
fn unreadable_options_get_400() {
    let server = two_ships();

    for path in [
        "ships?labelSelector=a%20b",
        "ships?fieldSelector=a",
        "ships?fieldSelector=spec.cargo%3D1",
        "ships?limit=x",
        "ships?continue=x",
        "ships?resourceVersion=x",
        "ships?watch=true&resourceVersion=-1",
        "ships?watch=true&timeoutSeconds=1s",
        "watch/ships/a?fieldSelector=metadata.name%3Db",
    ] {
        assert_eq!(server.get(path)["code"], 400, "{path}");
    }
}

#[test]
fn invalid_combinations_get_422() {
    let server = two_ships();

    for (query, expected) in [
        ("sendInitialEvents=false", "is forbidden for list"),
        ("resourceVersionMatch=Exact", "unless resourceVersion is"),
        ("resourceVersionMatch=Exact&resourceVersion=0", "\"exact\""),
        ("resourceVersionMatch=x&resourceVersion=1", "value: \"x\""),
        ("resourceVersionMatch=Exact&continue=x", "when continue is"),
        ("watch=1&sendInitialEvents=true", "requires setting"),
        ("watch=1&resourceVersionMatch=NotOlderThan", "for watch"),
        ("watch=1&resourceVersionMatch=Exact", "value: \"Exact\""),
        (&format!("watch=1&{STREAMING}&continue=x"), "when continue"),
    ] {
        let status = server.get(&format!("ships?{query}"));
        assert_eq!(status["code"], 422, "{query}");
        assert_eq!(status["reason"], "Invalid");

        let message = status["message"].as_str().unwrap();
        assert!(message.contains(expected), "{query}: {message}");
    }
}
