//! Kubernetes objects. Every backend lives in the namespace `apis`.

use std::net::SocketAddr;

use serde_json::{Value, json};

use super::pki::Pki;

pub fn things(name: &str, rest: &str) -> String {
    format!("/apis/{name}.example.com/v1/namespaces/default/things{rest}")
}

pub fn api_service(pki: &Pki, name: &str) -> Value {
    json!({
        "apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService", "metadata": {"name": format!("v1.{name}.example.com")},
        "spec": {
            "group": format!("{name}.example.com"), "version": "v1", "groupPriorityMinimum": 1000, "versionPriority": 10,
            "service": {"namespace": "apis", "name": name}, "caBundle": pki.bundle("backend-ca"),
        },
    })
}

pub fn service(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Service", "metadata": {"namespace": "apis", "name": name}, "spec": {"ports": [{"name": "https", "port": 443}]}})
}

/// A slice of one ready endpoint.
pub fn slice(name: &str, index: usize, address: SocketAddr) -> Value {
    json!({
        "apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice",
        "metadata": {"namespace": "apis", "name": format!("{name}-{index}"), "labels": {"kubernetes.io/service-name": name}},
        "addressType": "IPv4", "ports": [{"name": "https", "port": address.port()}], "endpoints": [{"addresses": [address.ip()]}],
    })
}

/// An APIService, its Service, and a slice for each address, in that order.
pub fn api(pki: &Pki, name: &str, addresses: &[SocketAddr]) -> Vec<Value> {
    let slices = addresses
        .iter()
        .enumerate()
        .map(|(index, address)| slice(name, index, *address));
    [api_service(pki, name), service(name)]
        .into_iter()
        .chain(slices)
        .collect()
}

/// Points an APIService at a Service that is not there. No DNS label is this long, so the lookup fails
/// without leaving the machine.
pub fn lose_service(api_service: &mut Value) {
    api_service["spec"]["service"]["name"] = "x".repeat(64).into();
    api_service["metadata"]["annotations"] = json!({"portico/server-name": "a.apis.svc"});
}

/// A role and its binding to one user.
pub fn grant(name: &str, user: &str, rules: &Value) -> [Value; 2] {
    let (group, version) = ("rbac.authorization.k8s.io", "rbac.authorization.k8s.io/v1");
    [
        json!({"apiVersion": version, "kind": "ClusterRole", "metadata": {"name": name}, "rules": rules}),
        json!({
            "apiVersion": version, "kind": "ClusterRoleBinding", "metadata": {"name": name},
            "roleRef": {"apiGroup": group, "kind": "ClusterRole", "name": name}, "subjects": [{"apiGroup": group, "kind": "User", "name": user}],
        }),
    ]
}

pub fn kubeconfig(port: u16, user: &Value) -> String {
    let config = json!({
        "apiVersion": "v1", "kind": "Config", "current-context": "test", "users": [{"name": "test", "user": user}],
        "clusters": [{"name": "test", "cluster": {"server": format!("https://127.0.0.1:{port}"), "certificate-authority": "ca.crt"}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
    });
    config.to_string()
}

pub fn certificate_user(name: &str) -> Value {
    json!({"client-certificate": format!("{name}.crt"), "client-key": format!("{name}.key")})
}
