//! A real etcd and kube-apiserver from `KUBEBUILDER_ASSETS`, inside the network namespace of `tests/sandbox.sh`.

use std::{net::SocketAddr, path::PathBuf, sync::Arc};

use serde_json::{Value, json};

use super::{
    backend::{Backend, Options},
    client::Client,
    objects::{self, things},
    pki::Pki,
    process::{self, Output, Process, free_port},
    site::{PROXY, Site},
    until,
};

/// kube-apiserver refuses loopback endpoints, so the sandbox makes this address local.
pub const POD_IP: [u8; 4] = [198, 51, 100, 1];

pub fn tool(name: &str) -> PathBuf {
    PathBuf::from(
        std::env::var_os("KUBEBUILDER_ASSETS").expect("run this through tests/cluster.sh"),
    )
    .join(name)
}

pub fn pod() -> Options {
    Options {
        address: SocketAddr::from((POD_IP, 0)),
        ..Options::default()
    }
}

pub struct ControlPlane {
    pub apiserver: Option<Process>,
    pub port: u16,
    pub admin: Client,
    _etcd: Process,
    etcd_url: String,
    pub pki: Arc<Pki>,
}

impl ControlPlane {
    /// alice and bob may do anything, nobody may do nothing, and portico has the rights of `config/rbac.yaml`.
    pub async fn start() -> Self {
        std::net::TcpListener::bind(SocketAddr::from((POD_IP, 0)))
            .expect("run this through tests/cluster.sh");
        let pki = Arc::new(Pki::new());
        pki.issue("portico", Some("ca"), |_| {});
        pki.issue("aggregator", Some("proxy-ca"), |_| {});
        let (etcd_url, port) = (format!("http://127.0.0.1:{}", free_port()), free_port());
        let etcd = Process::start(
            &pki,
            tool("etcd"),
            &[
                "--data-dir=etcd",
                "--unsafe-no-fsync",
                "--experimental-watch-progress-notify-interval=500ms",
                &format!("--listen-client-urls={etcd_url}"),
                &format!("--advertise-client-urls={etcd_url}"),
                &format!("--listen-peer-urls=http://127.0.0.1:{}", free_port()),
            ],
        );
        let mut plane = Self {
            apiserver: None,
            port,
            admin: Client::new(&pki, port, Some("admin")),
            _etcd: etcd,
            etcd_url,
            pki,
        };
        plane.apiserver = Some(plane.start_apiserver(port, &[]).await);
        plane.pki.write(
            "portico.kubeconfig",
            objects::kubeconfig(port, &objects::certificate_user("portico")),
        );
        let everything = json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}]);
        plane
            .apply(&[
                json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "apis"}}),
            ])
            .await;
        plane
            .apply(
                &[
                    objects::grant("alice", "alice", &everything),
                    objects::grant("bob", "bob", &everything),
                ]
                .concat(),
            )
            .await;
        plane
            .apply(
                &serde_saphyr::from_multiple::<Value>(include_str!("../../config/rbac.yaml"))
                    .unwrap(),
            )
            .await;
        plane
    }

    /// Later flags override earlier ones.
    pub async fn start_apiserver(&self, port: u16, flags: &[&str]) -> Process {
        let usual = [
            &format!("--etcd-servers={}", self.etcd_url),
            &format!("--secure-port={port}"),
            "--advertise-address=198.51.100.1",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=192.0.2.0/24",
            "--enable-aggregator-routing",
            "--tls-cert-file=serving.crt",
            "--tls-private-key-file=serving.key",
            "--client-ca-file=ca.crt",
            "--token-auth-file=tokens.csv",
            "--service-account-issuer=https://localhost",
            "--service-account-key-file=serving.crt",
            "--service-account-signing-key-file=serving.key",
            "--authorization-mode=RBAC",
            "--requestheader-client-ca-file=proxy-ca.crt",
            "--requestheader-allowed-names=proxy,aggregator",
            "--requestheader-username-headers=X-Remote-User",
            "--requestheader-uid-headers=X-Remote-Uid",
            "--requestheader-group-headers=X-Remote-Group",
            "--requestheader-extra-headers-prefix=X-Remote-Extra-",
            "--proxy-client-cert-file=aggregator.crt",
            "--proxy-client-key-file=aggregator.key",
        ];
        let process = Process::start(&self.pki, tool("kube-apiserver"), &[&usual, flags].concat());
        Client::new(&self.pki, port, Some("admin"))
            .wait_for("/readyz", 200)
            .await;
        process
    }

    pub async fn portico(&self, flags: &[&str]) -> Site {
        Site::ready(
            self.pki.clone(),
            &[&PROXY, &["--kubeconfig=portico.kubeconfig"][..], flags].concat(),
        )
        .await
    }

    pub fn client(&self, certificate: Option<&str>) -> Client {
        Client::new(&self.pki, self.port, certificate)
    }

    pub fn path_of(object: &Value) -> String {
        let text = |value: &Value| value.as_str().unwrap().to_owned();
        let root = if object["apiVersion"] == "v1" {
            "api"
        } else {
            "apis"
        };
        let scope = object["metadata"]["namespace"]
            .as_str()
            .map(|namespace| format!("/namespaces/{namespace}"))
            .unwrap_or_default();
        format!(
            "/{root}/{}{scope}/{}s/{}",
            text(&object["apiVersion"]),
            text(&object["kind"]).to_lowercase(),
            text(&object["metadata"]["name"])
        )
    }

    pub async fn apply(&self, objects: &[Value]) {
        let client = self
            .admin
            .header("content-type", "application/apply-patch+yaml");
        for object in objects {
            let reply = client
                .send(
                    "PATCH",
                    &format!("{}?fieldManager=test&force=true", Self::path_of(object)),
                    object.to_string(),
                )
                .await;
            assert!(reply.status < 300, "{}", reply.text());
        }
    }

    /// Registers `NAME.example.com/v1` in the cluster, and waits until both kube-apiserver and `site` serve it.
    pub async fn register(&self, site: &Site, name: &str) -> Backend {
        let backend = Backend::start(&self.pki, name, pod());
        self.apply(&objects::api(&self.pki, name, &[backend.address]))
            .await;
        self.admin.wait_for(&things(name, ""), 200).await;
        until("portico to route it", async || {
            site.admin.get(&things(name, "")).await.json()["peer"] == "CN=proxy"
        })
        .await;
        backend
    }

    /// Runs kubectl or Helm as the administrator against a port, with no cache.
    pub fn run(&self, program: &str, port: u16, arguments: &[&str]) -> Output {
        let _ = std::fs::remove_dir_all(self.pki.path(".kube"));
        self.pki.write(
            "admin.kubeconfig",
            objects::kubeconfig(port, &objects::certificate_user("admin")),
        );
        process::run(
            &self.pki,
            tool(program),
            &[&["--kubeconfig=admin.kubeconfig"], arguments].concat(),
        )
    }
}
