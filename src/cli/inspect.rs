//! `portico routes` and `portico explain`: ask a running portico, or work from manifests.

use std::{path::PathBuf, sync::Arc, time::Duration};

use arc_swap::ArcSwapOption;
use clap::{Args, ValueEnum};
use http::{HeaderMap, StatusCode};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Serialize, de::DeserializeOwned};

use super::{finding::Finding, print};
use crate::{
    admin::{
        explain::{Explainer, Explanation},
        routes::Routes,
    },
    api::text,
    app::{self, Error},
    cluster::{
        access::{Access, Source},
        apiservers::ApiServers,
        plugin::Attendance,
    },
    config::{GoBool, ManifestLimits},
    health::prober::Prober,
    net::address::Address,
    resolve,
    route::{builder::Builder, registry::Registry},
    source::{manifest_set::ManifestSet, store::Store},
    task::{self, Supervisor},
    tls::identity::Identity,
    upstream::Client,
};

#[derive(Debug, Args)]
pub(super) struct Options {
    /// Form of the output
    #[arg(short, long, value_enum, value_name = "FORMAT", default_value = "text")]
    output: Output,
    /// Kubeconfig whose server is a running portico. The default is kubectl's
    #[arg(long, value_name = "FILE", conflicts_with = "manifests")]
    kubeconfig: Option<PathBuf>,
    /// Context of the kubeconfig to use instead of its current one
    #[arg(long, value_name = "NAME", conflicts_with = "manifests")]
    context: Option<String>,
    /// Address of portico to use instead of the kubeconfig's server
    #[arg(short, long, value_name = "URL", value_parser = Address::from_url, conflicts_with = "manifests")]
    server: Option<Address>,
    #[command(flatten)]
    offline: Offline,
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Without a running portico")]
struct Offline {
    /// Try the backends in these files or folders from here. Repeatable
    #[arg(long, value_name = "PATH")]
    manifests: Vec<PathBuf>,
    /// Certificate to present to backends
    #[arg(long, value_name = "FILE", requires_all = ["manifests", "proxy_client_key_file"])]
    proxy_client_cert_file: Option<PathBuf>,
    /// Its key
    #[arg(long, value_name = "FILE", requires = "proxy_client_cert_file")]
    proxy_client_key_file: Option<PathBuf>,
    /// Use endpoints instead of cluster IPs
    #[arg(long, go_bool = false)]
    enable_aggregator_routing: bool,
    #[command(flatten)]
    limits: ManifestLimits,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum Output {
    Text,
    /// Text, with each verdict's message
    Wide,
    Json,
}

pub(super) fn routes(options: &Options) -> Result<Finding, Error> {
    let routes: Routes =
        options.obtain("/portico/routes", async |registry, client, identity| {
            Prober::new(
                registry.clone(),
                client,
                Arc::new(ArcSwapOption::new(identity)),
            )
            .run_once()
            .await;
            Ok(Routes::of(&registry.snapshot()))
        })?;
    options.show(&routes, || {
        print::routes(&routes, options.output == Output::Wide)
    });
    Ok(if routes.items.iter().all(|row| row.available) {
        Finding::Sound
    } else {
        Finding::Faulty
    })
}

pub(super) fn explain(path: &str, options: &Options) -> Result<Finding, Error> {
    let path = format!("/{}", path.strip_prefix('/').unwrap_or(path)).replace(' ', "%20");
    let url = format!(
        "/portico/explain?path={}",
        utf8_percent_encode(&path, NON_ALPHANUMERIC)
    );
    let explanation: Explanation = options.obtain(&url, async |registry, client, identity| {
        let explainer = Explainer {
            snapshot: &registry.snapshot(),
            client: &client,
            identity: identity.as_ref(),
            in_front: false,
            problems: &[],
        };
        explainer
            .explain(&path)
            .await
            .map_err(|status| Error(status.message().into()))
    })?;
    options.show(&explanation, || print::explanation(&explanation));
    Ok(if explanation.ok {
        Finding::Sound
    } else {
        Finding::Faulty
    })
}

impl Options {
    fn show(&self, report: &impl Serialize, as_text: impl FnOnce() -> String) {
        print::out(&if self.output == Output::Json {
            serde_json::to_string_pretty(report).unwrap_or_default() + "\n"
        } else {
            as_text()
        });
    }

    /// Gets a report from `url` of a running portico, or has `work_out` make it from manifests.
    fn obtain<T: DeserializeOwned>(
        &self,
        url: &str,
        work_out: impl AsyncFnOnce(Arc<Registry>, Client, Option<Arc<Identity>>) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let runtime = task::runtime()?;
        let report = runtime.block_on(async {
            if self.offline.manifests.is_empty() {
                self.ask(url).await
            } else {
                work_out(
                    self.offline.registry()?,
                    Client::new(&Supervisor::default()),
                    self.offline.identity()?,
                )
                .await
            }
        });
        runtime.shutdown_background();
        report
    }

    async fn ask<T: DeserializeOwned>(&self, url: &str) -> Result<T, Error> {
        let access = Access::load(
            &Source::Kubeconfig { path: self.kubeconfig.clone(), context: self.context.clone() },
            Attendance::Attended,
        )
        .map_err(|error| {
            Error(format!("{error}; give --kubeconfig for a running portico, or --manifests to work without one"))
        })?;
        let server = self.server.clone().unwrap_or(access.server.clone());
        let cluster = ApiServers::new(access, self.server.iter().cloned().collect());
        let response = cluster
            .fetch(
                &Client::new(&Supervisor::default()),
                url,
                HeaderMap::new(),
                None,
                Duration::from_secs(40),
            )
            .await;
        let response = response.map_err(|error| {
            Error(format!(
                "cannot reach portico at {server}: {}",
                text::chain(&error)
            ))
        })?;
        let not_portico = || {
            Error(format!(
                "{server} is not a portico; name one with --server or --context"
            ))
        };
        match response.status() {
            StatusCode::OK => serde_json::from_slice(response.body()).map_err(|_| not_portico()),
            StatusCode::NOT_FOUND => Err(not_portico()),
            code => {
                let status: serde_json::Value =
                    serde_json::from_slice(response.body()).unwrap_or_default();
                Err(Error(format!(
                    "{server} answered {code}: {}",
                    text::printable(status["message"].as_str().unwrap_or_default())
                )))
            }
        }
    }
}

impl Offline {
    fn registry(&self) -> Result<Arc<Registry>, Error> {
        let update = ManifestSet::new(self.manifests.clone(), self.limits).load_once();
        let errors: Vec<_> = update.errors().map(ToString::to_string).collect();
        if !errors.is_empty() {
            return Err(Error(errors.join("\n")));
        }
        let registry = Arc::new(Registry::default());
        let settings = resolve::Settings {
            endpoint_routing: self.enable_aggregator_routing,
            ..resolve::Settings::default()
        };
        Store::new(Builder::new(settings, true), registry.clone(), Vec::new())
            .set_manifests(update.objects);
        Ok(registry)
    }

    fn identity(&self) -> Result<Option<Arc<Identity>>, Error> {
        let paths = self
            .proxy_client_cert_file
            .as_deref()
            .zip(self.proxy_client_key_file.as_deref());
        let read = |(certificate, key)| {
            app::read_identity(
                ("--proxy-client-cert-file", certificate),
                ("--proxy-client-key-file", key),
            )
        };
        paths.map(read).transpose().map_err(Error)
    }
}
