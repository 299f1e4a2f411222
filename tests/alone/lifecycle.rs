//! Rotation and shutdown.

use http_body_util::BodyExt;

use crate::support::{
    assert_has,
    backend::Options,
    client::{read_rest, receive},
    objects::things,
    site::Site,
    until,
};

#[tokio::test]
async fn credentials_rotate_under_an_open_watch() {
    let site = Site::alone(&[]).await;
    let ([backend], pki, path) = (
        site.register("a", Options::default).await,
        &site.pki,
        things("a", ""),
    );
    let alice = site.client("alice");
    let mut watch = alice.stream(&things("a", "?watch=true")).await;
    let install = |from: &str, to: &str, kind: &str| {
        pki.write(&format!("{to}.{kind}"), pki.read(&format!("{from}.{kind}")));
    };
    pki.issue("next-proxy", Some("proxy-ca"), |_| {});
    pki.server("next", "ca", &["localhost"], |_| {});

    install("next-proxy", "proxy", "key");
    install("next", "serving", "key");
    site.process
        .logs("serving.key: the key does not belong")
        .await;
    assert_eq!(
        site.client("alice").get(&path).await.json()["peer"],
        "CN=proxy"
    );
    install("next-proxy", "proxy", "crt");
    install("next", "serving", "crt");
    until("the new proxy certificate", async || {
        alice.get(&path).await.json()["peer"] == "CN=next-proxy"
    })
    .await;
    until("the new serving certificate", async || {
        alice
            .connect("h2")
            .await
            .unwrap()
            .get_ref()
            .1
            .peer_certificates()
            .unwrap()
            == pki.chain("next")
    })
    .await;

    pki.write("tokens.csv", "secret-without-a-user\n");
    site.process.logs("tokens.csv: line 1").await;
    assert_eq!(site.anonymous().token("bob-token").status(&path).await, 200);
    pki.write("tokens.csv", "new-token,carol,1\n");
    site.anonymous()
        .token("new-token")
        .wait_for(&path, 200)
        .await;
    assert_eq!(site.anonymous().token("bob-token").status(&path).await, 401);
    assert!(!site.process.log().contains("secret"));

    install("backend-ca", "ca", "crt");
    alice.wait_for(&path, 401).await;
    backend.state.emit("still here");
    receive(&mut watch, "still here").await;
}

#[tokio::test]
async fn sigterm_drains_in_order() {
    let mut site = Site::alone(&[
        "--shutdown-delay-duration=3s",
        "--shutdown-watch-termination-grace-period=1s",
    ])
    .await;
    let ([backend], other) = (
        site.register("a", Options::default).await,
        site.register::<1>("b", Options::default).await,
    );
    let watch = site.admin.stream(&things("b", "?watch=true")).await;
    let log = site.admin.stream(&things("b", "/x/log?watch=true")).await;
    let (_, mut tunnel) = site
        .admin
        .upgrade(&things("b", "/x/exec"), "websocket")
        .await;
    let _stalled = site
        .client("alice")
        .stream(&things("b", "/x/proxy/big?mib=1000"))
        .await;
    let shut_down = async {
        until("the held request", async || {
            backend.state.marked("held") == 1
        })
        .await;
        site.process.signal("TERM");
        assert_has(
            &site.anonymous().wait_for("/readyz", 500).await.text(),
            "[-]shutdown failed",
        );
        assert_eq!(
            site.client("alice").status(&things("b", "")).await,
            200,
            "it serves through the delay"
        );
        assert!(watch.collect().await.is_ok() && log.collect().await.is_err());
        read_rest(&mut tunnel).await;
        assert!(site.admin.connect("h2").await.is_err());
        backend.state.emit("");
    };
    let path = things("a", "/hold?mark=held");
    assert_eq!(
        tokio::join!(site.admin.send("POST", &path, "{}"), shut_down)
            .0
            .status,
        200
    );
    assert_eq!(site.process.exit_code().await, Some(0));
    drop(other);
}
