//! Callers are who kube-apiserver says, and may do what it allows.

use serde_json::{Value, json};

use crate::support::{
    assert_has,
    client::Client,
    control_plane::ControlPlane,
    objects::{self, things},
    pki::{expired, organization},
    site::Site,
};

type Headers<'a> = &'a [(&'a str, &'a str)];

/// The caller as kube-apiserver and as a backend see it, or their refusals.
async fn identity(client: &Client) -> [Value; 2] {
    let review =
        json!({"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}).to_string();
    let reviewed = client
        .header("content-type", "application/json")
        .send(
            "POST",
            "/apis/authentication.k8s.io/v1/selfsubjectreviews",
            review,
        )
        .await;
    [reviewed, client.get(&things("a", "")).await].map(|reply| match reply.status {
        201 => reply.json()["status"]["userInfo"].take(),
        200 => {
            let mut headers = reply.json()["headers"].take();
            headers.as_object_mut().unwrap().retain(|name, _| {
                ["x-remote", "authorization", "impersonate"]
                    .iter()
                    .any(|it| name.starts_with(it))
            });
            headers
        }
        403 => reply.json()["message"].take(),
        status => status.into(),
    })
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn every_kind_of_caller_is_the_same_with_and_without_portico() {
    let plane = ControlPlane::start().await;
    let (site, pki) = (
        plane
            .portico(&["--requestheader-allowed-names=proxy,aggregator"])
            .await,
        &plane.pki,
    );
    let _backend = plane.register(&site, "a").await;
    let only_bob = json!([{"apiGroups": [""], "resources": ["users"], "resourceNames": ["bob"], "verbs": ["impersonate"]}]);
    plane
        .apply(&objects::grant("carol", "carol", &only_bob))
        .await;
    plane
        .apply(&objects::grant(
            "robot",
            "system:serviceaccount:apis:robot",
            &json!([{"apiGroups": ["*"], "resources": ["things"], "verbs": ["list"]}]),
        ))
        .await;
    plane
        .run(
            "kubectl",
            site.port,
            &["-n", "apis", "create", "serviceaccount", "robot"],
        )
        .success();
    let robot = format!(
        "Bearer {}",
        plane
            .run(
                "kubectl",
                site.port,
                &["-n", "apis", "create", "token", "robot"]
            )
            .success()
            .trim()
    );
    pki.issue("carol", Some("ca"), |_| {});
    pki.downgrade("carol", "ca");
    pki.issue("old", Some("ca"), expired);
    pki.issue("unlisted", Some("proxy-ca"), organization("system:masters"));

    let (bob, as_bob) = (
        ("authorization", "Bearer bob-token"),
        ("impersonate-user", "bob"),
    );
    let claims = [
        ("x-remote-user", "alice"),
        ("x-remote-uid", "7"),
        ("x-remote-group", "a, b"),
        ("x-remote-extra-a.io%2fb", "c"),
    ];
    let callers: &[(Option<&str>, Headers<'_>)] = &[
        (Some("alice"), &[]),
        (Some("alice"), &[bob]),
        (Some("carol"), &[]),
        (Some("old"), &[]),
        (Some("old"), &[bob]),
        (None, &[]),
        (None, &[bob]),
        (None, &[("authorization", &robot)]),
        (None, &[("authorization", "Bearer wrong")]),
        (None, &[("authorization", "Bearer nobody-token")]),
        (None, &[("authorization", "Basic eA==")]),
        (None, &[("authorization", "Bearer \u{a0}")]),
        (None, &[("authorization", "\u{2003}Bearer bob-token\u{a0}")]),
        (None, &claims),
        (Some("admin"), &claims),
        (Some("aggregator"), &claims),
        (Some("aggregator"), &[]),
        (Some("unlisted"), &claims),
        (
            Some("alice"),
            &[
                as_bob,
                ("impersonate-group", "x"),
                ("impersonate-uid", "1"),
                ("impersonate-extra-a.io%2fb", "c"),
            ],
        ),
        (
            None,
            &[
                bob,
                ("impersonate-user", "system:serviceaccount:apis:robot"),
            ],
        ),
        (Some("admin"), &[("impersonate-user", "system:anonymous")]),
        (Some("carol"), &[as_bob]),
        (Some("carol"), &[("impersonate-user", "admin")]),
        (
            Some("carol"),
            &[("impersonate-user", "system:serviceaccount:a:b")],
        ),
        (
            Some("carol"),
            &[as_bob, ("impersonate-group", "system:masters")],
        ),
        (Some("carol"), &[as_bob, ("impersonate-uid", "0")]),
        (
            Some("carol"),
            &[as_bob, ("impersonate-extra-scopes", "all")],
        ),
        (Some("admin"), &[("impersonate-group", "x")]),
    ];
    for (certificate, headers) in callers {
        let [direct, through] = [plane.port, site.port].map(|port| {
            headers
                .iter()
                .fold(Client::new(pki, port, *certificate), |it, (name, value)| {
                    it.header(name, value)
                })
        });
        assert_eq!(
            identity(&through).await,
            identity(&direct).await,
            "{certificate:?} {headers:?}"
        );
    }
    let whoami = |port| {
        plane
            .run(
                "kubectl",
                port,
                &["auth", "whoami", "--as=bob", "--as-group=x"],
            )
            .success()
    };
    assert_eq!(whoami(site.port), whoami(plane.port));
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn generated_requests_get_the_real_servers_403() {
    let plane = ControlPlane::start().await;
    let site = plane.portico(&[]).await;
    let _backend = plane.register(&site, "a").await;
    let (direct, through) = (
        plane.client(None).token("nobody-token"),
        site.anonymous().token("nobody-token"),
    );
    let segments = [
        "things",
        "things",
        "namespaces",
        "namespaces",
        "watch",
        "proxy",
        "status",
        "finalize",
        "a",
        "",
        "a%2Fb",
        "%3C%22%26",
        "%C3%A9%0A",
        "w%61tch",
        "a+b",
    ];
    let parameters = [
        "watch",
        "watch=0",
        "watch=False",
        "w%61tch=no",
        "watch=1;a",
        "watch=%zz",
        "limit=5",
        "limit=x",
        "limit=%2B5",
        "timeoutSeconds=",
        "continue=x",
        "fieldSelector=metadata.name%3Dx",
        "fieldSelector=metadata.name==y,metadata.name=x",
        "fieldSelector=metadata.name!=x",
        "fieldSelector=metadata.name=a%5C,b",
        "fieldSelector=metadata.name=..",
        "fieldSelector=metadata.name=x,y",
        "fieldSelector=+metadata.name=x",
        "sendInitialEvents=x",
    ];
    let selector_words = [
        "a", "a", "b.io/c", "in", "notin", "+", "+", ",", ",", "(", ")", "=", "!=", "!", "%3E",
        "1", "-", "+in+(a,", "+in+(,,",
    ];
    let mut random = fastrand::Rng::with_seed(6443);
    let mut words = |from: &[&'static str], most: usize| {
        (0..random.usize(..=most))
            .map(|_| from[random.usize(..from.len())])
            .collect::<Vec<_>>()
    };
    for index in 0..2000 {
        let method = [
            "GET", "GET", "GET", "GET", "DELETE", "POST", "PATCH", "PUT", "OPTIONS",
        ][index % 9];
        // A name from the field selector shows whether the label selector beside it was taken as valid.
        let uri = match index % 2 {
            0 => {
                format!(
                    "/apis/a.example.com/v1/{}?{}",
                    words(&segments, 5).join("/"),
                    words(&parameters, 3).join("&")
                )
            }
            _ => things(
                "a",
                &format!(
                    "?fieldSelector=metadata.name=x&labelSelector={}",
                    words(&selector_words, 4).concat()
                ),
            ),
        };
        let (theirs, ours) = (
            direct.send(method, &uri, "").await,
            through.send(method, &uri, "").await,
        );
        assert_eq!(ours.status, theirs.status, "{method} {uri}");
        if theirs.status == 403 {
            assert_eq!(ours.json(), theirs.json(), "{method} {uri}");
        }
    }
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn revocation_a_misissued_certificate_and_none_at_all() {
    let plane = ControlPlane::start().await;
    let site = plane
        .portico(&["--authorization-webhook-cache-authorized-ttl=1s"])
        .await;
    let _backend = plane.register(&site, "a").await;
    assert_eq!(site.client("alice").status(&things("a", "")).await, 200);
    plane
        .admin
        .send(
            "DELETE",
            "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings/alice",
            "",
        )
        .await;
    site.client("alice").wait_for(&things("a", ""), 403).await;

    let misissued = plane
        .portico(&[
            "--proxy-client-cert-file=admin.crt",
            "--proxy-client-key-file=admin.key",
        ])
        .await;
    assert_has(&misissued.process.log(), "CN=admin");
    assert_eq!(
        misissued.client("alice").status("/api/v1/secrets").await,
        503
    );
    assert_eq!(misissued.anonymous().status("/api/v1/secrets").await, 403);

    let managed = Site::ready(plane.pki.clone(), &["--kubeconfig=portico.kubeconfig"]).await;
    let seen = managed
        .anonymous()
        .token("bob-token")
        .get(&things("a", ""))
        .await
        .json();
    assert_eq!(
        (&seen["peer"], &seen["headers"]["x-remote-user"]),
        (&json!("CN=aggregator"), &json!(["bob"]))
    );
    assert_has(
        &managed.admin.get("/api/v1/secrets").await.message(401),
        "no proxy certificate",
    );
}
