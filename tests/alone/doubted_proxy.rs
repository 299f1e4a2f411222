//! A front proxy that kube-apiserver believes and portico does not.

use std::sync::Arc;

use serde_json::json;

use crate::support::{
    fake_apiserver::{FakeApiserver, published},
    pki::Pki,
    site::{PROXY, Site},
};

#[tokio::test]
async fn it_does_not_lend_its_own_rights_to_its_callers() {
    let pki = Arc::new(Pki::new());
    let one_ca_for_both_roles = json!({
        "requestheader-client-ca-file": pki.read("ca.crt"),
        "requestheader-allowed-names": r#"["admin","other"]"#,
    });
    let _fake = FakeApiserver::start(&pki, vec![published(&pki, &one_ca_for_both_roles)]);

    let flags = [&PROXY[..], &["--kubeconfig=fake.kubeconfig"]].concat();
    let site = Site::ready(pki, &flags).await;
    let path = "/api/v1/namespaces/a/pods";

    let relaying = site.admin.header("x-remote-user", "nobody");
    assert_eq!(relaying.status(path).await, 401);
    assert_eq!(site.admin.status(path).await, 200);

    let no_proxy = site.client("alice").header("x-remote-user", "nobody");
    assert_eq!(no_proxy.status(path).await, 200);
}
