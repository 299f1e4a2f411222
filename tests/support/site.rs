//! A running portico with its certificates and a folder of manifests.

use std::sync::Arc;

use serde_json::Value;

use super::{
    backend::{Backend, Options},
    client::Client,
    objects::{self, things},
    pki::Pki,
    process::{PORTICO, Process},
};

pub const SERVE: [&str; 7] = [
    "serve",
    "--bind-address=127.0.0.1",
    "--secure-port=0",
    "--tls-cert-file=serving.crt",
    "--tls-private-key-file=serving.key",
    "--manifests=manifests",
    "--enable-aggregator-routing",
];
pub const PROXY: [&str; 2] = [
    "--proxy-client-cert-file=proxy.crt",
    "--proxy-client-key-file=proxy.key",
];
pub const CALLERS: [&str; 2] = ["--client-ca-file=ca.crt", "--token-auth-file=tokens.csv"];

pub struct Site {
    pub process: Process,
    pub port: u16,
    pub admin: Client,
    pub pki: Arc<Pki>,
}

impl Site {
    /// With no cluster.
    pub async fn alone(flags: &[&str]) -> Self {
        Self::ready(Arc::new(Pki::new()), &[&PROXY, &CALLERS, flags].concat()).await
    }

    pub async fn ready(pki: Arc<Pki>, flags: &[&str]) -> Self {
        let site = Self::listening(pki, flags).await;
        site.admin.wait_for("/readyz", 200).await;
        site
    }

    pub async fn listening(pki: Arc<Pki>, flags: &[&str]) -> Self {
        std::fs::create_dir_all(pki.path("manifests")).unwrap();
        let process = Process::start(&pki, PORTICO, &[&SERVE, flags].concat());
        Self::of(pki, process).await
    }

    pub async fn of(pki: Arc<Pki>, mut process: Process) -> Self {
        let port = process.port("serving address=").await;
        Self {
            process,
            port,
            admin: Client::new(&pki, port, Some("admin")),
            pki,
        }
    }

    pub fn client(&self, certificate: &str) -> Client {
        Client::new(&self.pki, self.port, Some(certificate))
    }

    pub fn anonymous(&self) -> Client {
        Client::new(&self.pki, self.port, None)
    }

    pub fn backend(&self, name: &str, options: Options) -> Backend {
        Backend::start(&self.pki, name, options)
    }

    /// Writes a manifest, and waits until it has been loaded.
    pub async fn apply(&self, file: &str, objects: &[Value]) {
        let reloads = || self.process.log().matches("manifests reloaded").count();
        let before = reloads();
        self.pki.write(
            &format!("manifests/{file}.yaml"),
            objects
                .iter()
                .map(Value::to_string)
                .collect::<Vec<_>>()
                .join("\n---\n"),
        );
        super::until("the manifest to load", async || reloads() > before).await;
    }

    /// Registers `NAME.example.com/v1` over new backends, and waits until it answers.
    pub async fn register<const N: usize>(
        &self,
        name: &str,
        options: impl Fn() -> Options,
    ) -> [Backend; N] {
        let backends = std::array::from_fn(|_| self.backend(name, options()));
        self.apply(
            name,
            &objects::api(
                &self.pki,
                name,
                &backends.each_ref().map(|it: &Backend| it.address),
            ),
        )
        .await;
        self.admin.wait_for(&things(name, ""), 200).await;
        backends
    }

    /// The `Available` condition's reason.
    pub async fn wait_for_reason(&self, name: &str, reason: &str) {
        super::until(&format!("{name} to be {reason}"), async || {
            let routes = self.admin.get("/portico/routes").await.json();
            routes["items"].as_array().unwrap().iter().any(|row| {
                row["name"] == format!("v1.{name}.example.com") && row["reason"] == reason
            })
        })
        .await;
    }
}
