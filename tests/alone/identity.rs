//! Callers that portico can check alone.

use std::time::{Duration, SystemTime};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use rcgen::{DnType, ExtendedKeyUsagePurpose};
use serde_json::{Value, json};

use crate::support::{
    assert_lacks,
    backend::{Backend, Options, digest},
    chains,
    client::{Client, read_until},
    eventually,
    objects::{self, things},
    pki::{common_name, expired, organization},
    site::Site,
};

const IDENTITY_PREFIXES: [&str; 4] = ["x-remote", "authorization", "impersonate", "x-who"];

/// The subject attribute in which Kubernetes looks for a UID.
const UID_ATTRIBUTE: [u64; 8] = [1, 3, 6, 1, 4, 1, 57683, 2];

async fn site_with_backend(flags: &[&str]) -> (Site, Backend) {
    let site = Site::alone(flags).await;
    let [backend] = site.register("a", Options::default).await;
    (site, backend)
}

async fn status(client: &Client) -> u16 {
    client.status(&things("a", "")).await
}

/// The headers about identity that reach the backend.
async fn identity(client: &Client) -> Value {
    let reply = client.get(&things("a", "")).await;
    assert_eq!(reply.status, 200, "{}", reply.text());

    reply.echoed_headers(&IDENTITY_PREFIXES)
}

fn bob() -> Value {
    json!({
        "x-remote-user": ["bob"],
        "x-remote-uid": ["uid-bob"],
        "x-remote-group": ["dev", "qa", "system:authenticated"],
    })
}

#[tokio::test]
async fn a_version_1_certificate_under_an_intermediate_comes_before_a_token() {
    let (site, _backend) = site_with_backend(&[]).await;
    let pki = &site.pki;

    pki.authority("middle", Some("ca"));
    pki.issue("carol", Some("middle"), |params| {
        organization("ops")(params);
        let uid = DnType::from_oid(&UID_ATTRIBUTE);
        params.distinguished_name.push(uid, "uid-carol");
    });
    pki.downgrade("carol", "middle");
    pki.concatenate(&["carol.crt", "middle.crt"], "carol.crt");

    let credential_id = format!("X509SHA256={}", digest(&pki.chain("carol")[0]));
    let carol = json!({
        "x-remote-user": ["carol"],
        "x-remote-uid": ["uid-carol"],
        "x-remote-group": ["ops", "system:authenticated"],
        "x-remote-extra-authentication.kubernetes.io%2fcredential-id": [credential_id],
    });

    for version in rustls::ALL_VERSIONS {
        let client = Client::with_versions(pki, site.port, Some("carol"), &[version]);
        assert_eq!(identity(&client.token("bob-token")).await, carol);
    }
    assert_lacks(&site.process.log(), "bob-token");
}

#[tokio::test]
async fn a_certificate_without_its_key_fails_the_handshake() {
    let site = Site::alone(&[]).await;
    site.pki.copy("admin.crt", "thief.crt");
    site.pki.copy("alice.key", "thief.key");

    for version in rustls::ALL_VERSIONS {
        let thief = Client::with_versions(&site.pki, site.port, Some("thief"), &[version]);
        assert!(thief.try_send("GET", "/healthz", "").await.is_err());
    }
}

#[tokio::test]
async fn a_callers_own_identity_headers_count_for_nothing() {
    let (site, _backend) = site_with_backend(&[]).await;
    let claiming = site
        .anonymous()
        .header("x-remote-user", "admin")
        .header("x-remote-group", "system:masters")
        .header("x-remote-extra-a", "b");

    assert_eq!(status(&claiming).await, 403);
    assert_eq!(status(&claiming.token("wrong")).await, 401);

    // Nor can a caller have portico's headers removed as hop-by-hop.
    let stripping = claiming
        .token("bob-token")
        .http1(true)
        .header("connection", "X-Remote-User, X-Remote-Group");
    assert_eq!(identity(&stripping).await, bob());

    assert_lacks(&site.process.log(), "bob-token");
}

#[tokio::test]
async fn a_bad_certificate_is_401_unless_a_token_comes_with_it() {
    let (site, _backend) = site_with_backend(&[]).await;
    let pki = &site.pki;

    pki.issue(
        "foreign",
        Some("backend-ca"),
        organization("system:masters"),
    );
    pki.issue("old", Some("ca"), expired);
    pki.issue("nameless", Some("ca"), common_name(""));
    pki.issue("for-servers", Some("ca"), |params| {
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    });
    pki.issue("under-alice", Some("alice"), organization("system:masters"));
    pki.concatenate(&["under-alice.crt", "alice.crt"], "under-alice.crt");

    for name in [
        "foreign",
        "old",
        "for-servers",
        "nameless",
        "under-alice",
        "proxy",
    ] {
        assert_eq!(status(&site.client(name)).await, 401, "{name}");

        let with_token = site.client(name).token("bob-token");
        assert_eq!(identity(&with_token).await, bob(), "{name}");
    }
    assert_lacks(&site.process.log(), "bob-token");
}

#[tokio::test]
async fn a_name_that_no_header_can_carry_is_403() {
    let (site, _backend) = site_with_backend(&[]).await;

    for name in ["admin ", "a\nb"] {
        site.pki.issue("odd", Some("ca"), common_name(name));
        assert_eq!(status(&site.client("odd")).await, 403, "{name:?}");
    }
}

#[tokio::test]
async fn a_token_among_websocket_protocols_is_used_and_removed() {
    let (site, _backend) = site_with_backend(&[]).await;

    let token = BASE64_URL_SAFE_NO_PAD.encode("bob-token");
    let offered = format!("base64url.bearer.authorization.k8s.io.{token}, v5.channel.k8s.io");
    let browser = site.anonymous().header("sec-websocket-protocol", &offered);

    let (_, mut socket) = browser.upgrade(&things("a", "/x/exec"), "websocket").await;
    let seen: Value = serde_json::from_str(&read_until(&mut socket, "\n").await).unwrap();

    let headers = &seen["headers"];
    assert_eq!(headers["x-remote-user"], json!(["bob"]));
    assert_eq!(
        headers["sec-websocket-protocol"],
        json!(["v5.channel.k8s.io"])
    );
    assert_lacks(&site.process.log(), "bob-token");
}

#[tokio::test]
async fn chains_get_the_verdict_of_go() {
    let site = Site::alone(&[]).await;

    for (name, is_accepted) in chains::all(&site.pki) {
        // A failed handshake is a refusal too.
        let reply = site.client(&name).try_send("GET", "/apis", "").await;
        let status = reply.map_or(401, |reply| reply.status);

        let expected = if is_accepted { 200 } else { 401 };
        assert_eq!(status, expected, "{name}");
    }
}

#[tokio::test]
async fn a_certificate_expires_on_an_open_connection() {
    /// A certificate's times are cut to whole seconds.
    const ROUNDING: Duration = Duration::from_secs(1);

    let site = Site::alone(&[]).await;

    // If the machine is too slow to use a certificate in time, the next lives twice as long.
    let mut lifetime = Duration::from_secs(2);
    let client = eventually("a certificate to be used in time", async || {
        let expiry = SystemTime::now() + lifetime;
        site.pki.issue("brief", Some("ca"), |params| {
            params.not_after = expiry.into();
        });

        let client = site.client("brief");
        let status = client.status("/apis").await;
        if status == 401 && SystemTime::now() >= expiry - ROUNDING {
            lifetime *= 2;
            return None;
        }

        assert_eq!(status, 200);
        Some(client)
    })
    .await;

    client.wait_for("/apis", 401).await;
}

/// Believes `X-Who` from the certificate `front`.
async fn site_with_front_proxy() -> (Site, Backend) {
    let flags = [
        "--requestheader-client-ca-file=proxy-ca.crt",
        "--requestheader-allowed-names=front",
        "--requestheader-username-headers=X-Who",
    ];
    let (site, backend) = site_with_backend(&flags).await;
    site.pki.issue("front", Some("proxy-ca"), |_| {});

    (site, backend)
}

#[tokio::test]
async fn a_front_proxy_names_callers_of_any_size() {
    let (site, _backend) = site_with_front_proxy().await;

    let mut front = site.client("front");
    let mut groups = Vec::new();
    for index in 0..700 {
        let group = format!("grüppe, {index:040}");
        front = front.header("x-remote-group", &group);
        groups.push(group);
    }
    let front = front
        .header("x-who", "Zoë")
        .header("x-remote-uid", "untrusted")
        .header("x-remote-extra-%41.io%2f%c3%a9", "ü");

    groups.push("system:authenticated".into());
    let expected = json!({
        "x-remote-user": ["Zoë"],
        "x-remote-group": groups,
        "x-remote-extra-%41.io%2f%c3%a9": ["ü"],
    });

    for http1 in [true, false] {
        assert_eq!(identity(&front.http1(http1)).await, expected);
    }
}

#[tokio::test]
async fn only_an_allowed_front_proxy_that_names_somebody_is_believed() {
    let (site, _backend) = site_with_front_proxy().await;

    let names_nobody = site.client("front");
    assert_eq!(status(&names_nobody).await, 401);

    let not_allowed = site.client("proxy").header("x-who", "admin");
    assert_eq!(status(&not_allowed).await, 401);

    let alice = identity(&site.client("alice").header("x-who", "admin")).await;
    assert_eq!(alice["x-remote-user"], json!(["alice"]));
    assert_eq!(alice["x-who"], Value::Null);
}

#[tokio::test]
async fn an_impersonated_service_account_gets_its_groups() {
    let (site, _backend) = site_with_backend(&[]).await;
    let robot = site
        .admin
        .http1(true)
        .header("impersonate-user", "system:serviceaccount:n:robot")
        .header("connection", "impersonate-user");

    let expected = json!({
        "x-remote-user": ["system:serviceaccount:n:robot"],
        "x-remote-group": [
            "system:serviceaccounts",
            "system:serviceaccounts:n",
            "system:authenticated",
        ],
    });
    assert_eq!(identity(&robot).await, expected);
}

#[tokio::test]
async fn impersonation_that_is_forbidden_or_malformed_is_refused() {
    let (site, _backend) = site_with_backend(&[]).await;
    let admin = &site.admin;

    let without_the_right = site.client("alice").header("impersonate-user", "admin");
    assert_eq!(status(&without_the_right).await, 403);

    let as_anonymous = admin.header("impersonate-user", "system:anonymous");
    assert_eq!(status(&as_anonymous).await, 403);

    let group_without_user = admin.header("impersonate-group", "dev");
    assert_eq!(status(&group_without_user).await, 500);

    let two_users = admin
        .header("impersonate-user", "a")
        .header("impersonate-user", "b");
    assert_eq!(status(&two_users).await, 400);

    let unknown_header = admin.header("impersonate-users", "a");
    assert_eq!(status(&unknown_header).await, 400);
}

#[tokio::test]
async fn without_anonymous_auth_health_is_still_open() {
    let site = Site::alone(&["--anonymous-auth=false"]).await;

    assert_eq!(site.anonymous().status("/apis").await, 401);
    assert_eq!(site.anonymous().status("/livez").await, 200);
}

#[tokio::test]
async fn anonymous_callers_get_in_on_request() {
    let site = Site::alone(&["--allow-anonymous"]).await;
    let backend = site.backend("a", Options::default());
    let api = objects::api(&site.pki, "a", &[backend.address]);
    site.apply("a", &api).await;

    let seen = site.anonymous().json(&things("a", "")).await;

    assert_eq!(
        seen["headers"]["x-remote-user"],
        json!(["system:anonymous"])
    );
    assert_eq!(seen["http"], "HTTP/1.1");
}
