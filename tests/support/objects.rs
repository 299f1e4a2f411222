//! Kubernetes objects. Every backend lives in the namespace `apis`.

use std::net::SocketAddr;

use serde_json::{Value, json};

use super::pki::Pki;

pub const AGGREGATED_DISCOVERY: &str =
    "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";

/// The path of the things in `NAME.example.com/v1`, followed by `rest`.
pub fn things(name: &str, rest: &str) -> String {
    format!("/apis/{name}.example.com/v1/namespaces/default/things{rest}")
}

pub fn api_service(pki: &Pki, name: &str) -> Value {
    json!({
        "apiVersion": "apiregistration.k8s.io/v1",
        "kind": "APIService",
        "metadata": {"name": format!("v1.{name}.example.com")},
        "spec": {
            "group": format!("{name}.example.com"),
            "version": "v1",
            "groupPriorityMinimum": 1000,
            "versionPriority": 10,
            "service": {"namespace": "apis", "name": name},
            "caBundle": pki.bundle("backend-ca"),
        },
    })
}

/// Moves an APIService to another group and version.
pub fn set_group_version(api_service: &mut Value, group: &str, version: &str) {
    api_service["metadata"]["name"] = format!("{version}.{group}").into();
    api_service["spec"]["group"] = group.into();
    api_service["spec"]["version"] = version.into();
}

pub fn api_route(name: &str, spec: &Value) -> Value {
    json!({
        "apiVersion": "portico/v1",
        "kind": "APIRoute",
        "metadata": {"name": name},
        "spec": spec,
    })
}

pub fn service(name: &str) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {"namespace": "apis", "name": name},
        "spec": {"ports": [{"name": "https", "port": 443}]},
    })
}

/// A slice of one ready endpoint.
pub fn slice(name: &str, index: usize, address: SocketAddr) -> Value {
    json!({
        "apiVersion": "discovery.k8s.io/v1",
        "kind": "EndpointSlice",
        "metadata": {
            "namespace": "apis",
            "name": format!("{name}-{index}"),
            "labels": {"kubernetes.io/service-name": name},
        },
        "addressType": "IPv4",
        "ports": [{"name": "https", "port": address.port()}],
        "endpoints": [{"addresses": [address.ip()]}],
    })
}

/// The objects behind `NAME.example.com/v1`, for a test that edits them.
#[derive(Clone)]
pub struct Api {
    pub api_service: Value,
    pub service: Value,
    /// One for each address.
    pub slices: Vec<Value>,
}

impl Api {
    pub fn new(pki: &Pki, name: &str, addresses: &[SocketAddr]) -> Self {
        let mut slices = Vec::new();
        for (index, address) in addresses.iter().enumerate() {
            slices.push(slice(name, index, *address));
        }

        Self {
            api_service: api_service(pki, name),
            service: service(name),
            slices,
        }
    }

    /// Replaces the annotations of the APIService.
    pub fn annotate(&mut self, annotations: Value) {
        self.api_service["metadata"]["annotations"] = annotations;
    }

    pub fn objects(&self) -> Vec<Value> {
        let mut objects = vec![self.api_service.clone(), self.service.clone()];
        objects.extend_from_slice(&self.slices);
        objects
    }
}

/// An APIService, its Service, and a slice for each address, in that order.
pub fn api(pki: &Pki, name: &str, addresses: &[SocketAddr]) -> Vec<Value> {
    Api::new(pki, name, addresses).objects()
}

/// Points an APIService at a Service that is not there. No DNS label is this long, so the lookup
/// fails without leaving the machine.
pub fn lose_service(api_service: &mut Value) {
    api_service["spec"]["service"]["name"] = "x".repeat(64).into();
    api_service["metadata"]["annotations"] = json!({"portico/server-name": "a.apis.svc"});
}

/// A role and its binding to one user.
pub fn grant(name: &str, user: &str, rules: &Value) -> [Value; 2] {
    const GROUP: &str = "rbac.authorization.k8s.io";

    let role = json!({
        "apiVersion": format!("{GROUP}/v1"),
        "kind": "ClusterRole",
        "metadata": {"name": name},
        "rules": rules,
    });
    let binding = json!({
        "apiVersion": format!("{GROUP}/v1"),
        "kind": "ClusterRoleBinding",
        "metadata": {"name": name},
        "roleRef": {"apiGroup": GROUP, "kind": "ClusterRole", "name": name},
        "subjects": [{"apiGroup": GROUP, "kind": "User", "name": user}],
    });

    [role, binding]
}

pub fn kubeconfig(port: u16, user: &Value) -> String {
    let cluster = json!({
        "server": format!("https://127.0.0.1:{port}"),
        "certificate-authority": "ca.crt",
    });
    let config = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "test",
        "users": [{"name": "test", "user": user}],
        "clusters": [{"name": "test", "cluster": cluster}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
    });

    config.to_string()
}

pub fn certificate_user(name: &str) -> Value {
    json!({
        "client-certificate": format!("{name}.crt"),
        "client-key": format!("{name}.key"),
    })
}
