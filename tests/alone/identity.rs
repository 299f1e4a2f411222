//! Callers that portico can check alone.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use rcgen::{DnType, ExtendedKeyUsagePurpose};
use serde_json::{Value, json};

use crate::support::{
    backend::{Options, digest},
    chains,
    client::{Client, read_until},
    objects::{self, things},
    pki::{expired, organization},
    site::Site,
};

/// The headers about identity that reach a backend, or the status of a refusal.
async fn seen(client: &Client) -> Value {
    let reply = client.get(&things("a", "")).await;
    if reply.status != 200 {
        return reply.status.into();
    }
    let mut headers = reply.json()["headers"].take();
    headers.as_object_mut().unwrap().retain(|name, _| {
        ["x-remote", "authorization", "impersonate", "x-who"]
            .iter()
            .any(|it| name.starts_with(it))
    });
    headers
}

#[tokio::test]
async fn certificates_and_tokens() {
    let site = Site::alone(&[]).await;
    let (_backend, pki) = (site.register::<1>("a", Options::default).await, &site.pki);
    pki.authority("middle", Some("ca"));
    pki.issue("carol", Some("middle"), |it| {
        organization("ops")(it);
        it.distinguished_name.push(
            DnType::CustomDnType(vec![1, 3, 6, 1, 4, 1, 57683, 2]),
            "uid-carol",
        );
    });
    pki.downgrade("carol", "middle");
    pki.write("carol.crt", pki.read("carol.crt") + &pki.read("middle.crt"));
    let carol = json!({
        "x-remote-user": ["carol"], "x-remote-uid": ["uid-carol"], "x-remote-group": ["ops", "system:authenticated"],
        "x-remote-extra-authentication.kubernetes.io%2fcredential-id": [format!("X509SHA256={}", digest(&pki.chain("carol")[0]))],
    });
    pki.write("thief.crt", pki.read("admin.crt"));
    pki.write("thief.key", pki.read("alice.key"));
    for version in rustls::ALL_VERSIONS {
        assert_eq!(
            seen(
                &Client::with_versions(pki, site.port, Some("carol"), &[version])
                    .token("bob-token")
            )
            .await,
            carol
        );
        assert!(
            Client::with_versions(pki, site.port, Some("thief"), &[version])
                .try_send("GET", "/healthz", "")
                .await
                .is_err()
        );
    }

    let bob = json!({"x-remote-user": ["bob"], "x-remote-uid": ["uid-bob"], "x-remote-group": ["dev", "qa", "system:authenticated"]});
    let claims = site
        .anonymous()
        .header("x-remote-user", "admin")
        .header("x-remote-group", "system:masters")
        .header("x-remote-extra-a", "b");
    assert_eq!(
        seen(
            &claims
                .token("bob-token")
                .http1(true)
                .header("connection", "X-Remote-User, X-Remote-Group")
        )
        .await,
        bob
    );
    assert_eq!(
        (seen(&claims).await, seen(&claims.token("wrong")).await),
        (json!(403), json!(401))
    );

    pki.issue(
        "foreign",
        Some("backend-ca"),
        organization("system:masters"),
    );
    pki.issue("old", Some("ca"), expired);
    pki.issue("for-servers", Some("ca"), |it| {
        it.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    });
    pki.issue("nameless", Some("ca"), |it| {
        it.distinguished_name.push(DnType::CommonName, "");
    });
    pki.issue("under-alice", Some("alice"), organization("system:masters"));
    pki.write(
        "under-alice.crt",
        pki.read("under-alice.crt") + &pki.read("alice.crt"),
    );
    for name in [
        "foreign",
        "old",
        "for-servers",
        "nameless",
        "under-alice",
        "proxy",
    ] {
        assert_eq!(seen(&site.client(name)).await, 401, "{name}");
        assert_eq!(
            seen(&site.client(name).token("bob-token")).await,
            bob,
            "{name}"
        );
    }
    for name in ["admin ", "a\nb"] {
        pki.issue("odd", Some("ca"), |it| {
            it.distinguished_name.push(DnType::CommonName, name);
        });
        assert_eq!(seen(&site.client("odd")).await, 403, "{name:?}");
    }

    let offered = format!(
        "base64url.bearer.authorization.k8s.io.{}, v5.channel.k8s.io",
        BASE64_URL_SAFE_NO_PAD.encode("bob-token")
    );
    let (_, mut socket) = site
        .anonymous()
        .header("sec-websocket-protocol", &offered)
        .upgrade(&things("a", "/x/exec"), "websocket")
        .await;
    let headers =
        serde_json::from_str::<Value>(&read_until(&mut socket, "\n").await).unwrap()["headers"]
            .take();
    assert_eq!(
        (
            &headers["x-remote-user"],
            &headers["sec-websocket-protocol"]
        ),
        (&json!(["bob"]), &json!(["v5.channel.k8s.io"]))
    );
    assert!(!site.process.log().contains("bob-token"));
}

#[tokio::test]
async fn chains_get_the_verdict_of_go() {
    let site = Site::alone(&[]).await;

    for (name, is_accepted) in chains::all(&site.pki) {
        let status = site
            .client(&name)
            .try_send("GET", "/apis", "")
            .await
            .map_or(401, |reply| reply.status);
        assert_eq!(status, if is_accepted { 200 } else { 401 }, "{name}");
    }
}

#[tokio::test]
async fn a_certificate_expires_on_an_open_connection() {
    let site = Site::alone(&[]).await;
    site.pki.issue("brief", Some("ca"), |it| {
        it.not_after = (std::time::SystemTime::now() + std::time::Duration::from_secs(4)).into();
    });
    let client = site.client("brief");
    assert_eq!(client.status("/apis").await, 200);
    client.wait_for("/apis", 401).await;
}

#[tokio::test]
async fn a_front_proxy_names_callers_of_any_size() {
    let flags = [
        "--requestheader-client-ca-file=proxy-ca.crt",
        "--requestheader-allowed-names=front",
        "--requestheader-username-headers=X-Who",
    ];
    let site = Site::alone(&flags).await;
    let _backend = site.register::<1>("a", Options::default).await;
    site.pki.issue("front", Some("proxy-ca"), |_| {});
    let mut groups: Vec<_> = (0..700)
        .map(|index| format!("grüppe, {index:040}"))
        .collect();
    let front = groups.iter().fold(site.client("front"), |client, group| {
        client.header("x-remote-group", group)
    });
    let front = front
        .header("x-who", "Zoë")
        .header("x-remote-uid", "untrusted")
        .header("x-remote-extra-%41.io%2f%c3%a9", "ü");
    groups.push("system:authenticated".into());
    for client in [front.http1(true), front] {
        assert_eq!(
            seen(&client).await,
            json!({"x-remote-user": ["Zoë"], "x-remote-group": groups, "x-remote-extra-%41.io%2f%c3%a9": ["ü"]})
        );
    }
    assert_eq!(seen(&site.client("front")).await, 401, "it named nobody");
    assert_eq!(
        seen(&site.client("proxy").header("x-who", "admin")).await,
        401,
        "its name is not allowed"
    );
    let alice = seen(&site.client("alice").header("x-who", "admin")).await;
    assert_eq!(
        (&alice["x-remote-user"], &alice["x-who"]),
        (&json!(["alice"]), &Value::Null)
    );
}

#[tokio::test]
async fn impersonation_is_honoured_or_refused() {
    let site = Site::alone(&[]).await;
    let _backend = site.register::<1>("a", Options::default).await;
    let robot = site
        .admin
        .header("impersonate-user", "system:serviceaccount:n:robot")
        .http1(true)
        .header("connection", "impersonate-user");
    let groups = [
        "system:serviceaccounts",
        "system:serviceaccounts:n",
        "system:authenticated",
    ];
    assert_eq!(
        seen(&robot).await,
        json!({"x-remote-user": ["system:serviceaccount:n:robot"], "x-remote-group": groups})
    );
    for (client, status) in [
        (
            site.client("alice").header("impersonate-user", "admin"),
            403,
        ),
        (
            site.admin.header("impersonate-user", "system:anonymous"),
            403,
        ),
        (site.admin.header("impersonate-group", "dev"), 500),
        (
            site.admin
                .header("impersonate-user", "a")
                .header("impersonate-user", "b"),
            400,
        ),
        (site.admin.header("impersonate-users", "a"), 400),
    ] {
        assert_eq!(seen(&client).await, status);
    }
}

#[tokio::test]
async fn anonymous_callers_get_in_only_on_request() {
    let closed = Site::alone(&["--anonymous-auth=false"]).await;
    assert_eq!(
        (
            closed.anonymous().status("/apis").await,
            closed.anonymous().status("/livez").await
        ),
        (401, 200)
    );

    let open = Site::alone(&["--allow-anonymous"]).await;
    let backend = open.backend("a", Options::default());
    open.apply("a", &objects::api(&open.pki, "a", &[backend.address]))
        .await;
    let seen = open.anonymous().get(&things("a", "")).await.json();
    assert_eq!(
        (&seen["headers"]["x-remote-user"], &seen["http"]),
        (&json!(["system:anonymous"]), &json!("HTTP/1.1"))
    );
}
