//! Prometheus metrics. Each scrape reads the current snapshot, so a deleted APIService's series go with
//! it, and no label holds anything that a caller chose.

use std::{
    convert::Infallible,
    fmt,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use bytes::Bytes;
use http::Response;
use http_body_util::Full;
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use jiff::Timestamp;
use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, EncodeGaugeValue, NoLabelSet, prometheus_text},
    metrics::MetricType,
    registry::Registry,
};
use tokio::{net::TcpListener, sync::Semaphore};

use super::Server;
use crate::{
    api::status::{self, Status},
    auth::authorities::published::Key,
    balance::endpoints::Endpoints,
    net::socket,
    telemetry::traffic::Traffic,
};

type Labels = Vec<(&'static str, String)>;

pub(super) async fn respond(server: Arc<Server>) -> Response<Bytes> {
    let render = move || {
        let (mut registry, mut text) = (Registry::default(), String::new());
        registry.register_collector(Box::new(Scrape(server)));
        prometheus_text::encode(&mut text, &registry)
            .ok()
            .map(|()| text)
    };
    match tokio::task::spawn_blocking(render).await {
        Ok(Some(text)) => status::response("text/plain; version=0.0.4; charset=utf-8", text),
        _ => Status::internal("the metrics could not be encoded").into_response(),
    }
}

/// The plain listener of `--metrics-address`: one request for each connection, and few at once.
pub(crate) async fn serve(server: Arc<Server>, listener: TcpListener) {
    let places = Arc::new(Semaphore::new(32));
    while let Ok(place) = places.clone().acquire_owned().await {
        let (stream, _) = socket::accept(&listener).await;
        let server = server.clone();
        let service = service_fn(move |request: http::Request<_>| {
            let (server, wanted) = (
                server.clone(),
                matches!(request.uri().path(), "/metrics" | "/portico/metrics"),
            );
            async move {
                Ok::<_, Infallible>(
                    if wanted {
                        respond(server).await
                    } else {
                        Status::not_found().into_response()
                    }
                    .map(Full::new),
                )
            }
        });
        tokio::task::spawn_local(async move {
            let connection = http1::Builder::new()
                .keep_alive(false)
                .max_buf_size(16 << 10)
                .serve_connection(TokioIo::new(stream), service);
            let _ = tokio::time::timeout(Duration::from_secs(10), connection).await;
            drop(place);
        });
    }
}

struct Scrape(Arc<Server>);

impl fmt::Debug for Scrape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Scrape")
    }
}

struct Writer<'a>(DescriptorEncoder<'a>);

impl Writer<'_> {
    fn gauge<T: EncodeGaugeValue>(
        &mut self,
        name: &str,
        help: &str,
        series: impl IntoIterator<Item = (Labels, T)>,
    ) -> fmt::Result {
        let mut metric = self
            .0
            .encode_descriptor(name, help, None, MetricType::Gauge)?;
        series.into_iter().try_for_each(|(labels, value)| {
            if labels.is_empty() {
                metric.encode_gauge(&value)
            } else {
                metric.encode_family(&labels)?.encode_gauge(&value)
            }
        })
    }

    /// The encoder adds `_total` to the name.
    fn counter(
        &mut self,
        name: &str,
        help: &str,
        series: impl IntoIterator<Item = (Labels, u64)>,
    ) -> fmt::Result {
        let mut metric = self
            .0
            .encode_descriptor(name, help, None, MetricType::Counter)?;
        series.into_iter().try_for_each(|(labels, value)| {
            metric
                .encode_family(&labels)?
                .encode_counter::<NoLabelSet, _, u64>(&value, None)
        })
    }
}

fn with(labels: &Labels, name: &'static str, value: impl Into<String>) -> Labels {
    labels
        .iter()
        .cloned()
        .chain([(name, value.into())])
        .collect()
}

fn label(name: &'static str, value: impl Into<String>) -> Labels {
    vec![(name, value.into())]
}

/// A backend, kube-apiserver, or portico itself.
struct Destination<'a> {
    labels: Labels,
    traffic: &'a Traffic,
    /// Its endpoints and open watches, unless it is portico.
    upstream: Option<(&'a Endpoints, usize)>,
}

impl Collector for Scrape {
    fn encode(&self, encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let out = &mut Writer(encoder);
        self.traffic(out)?;
        self.availability(out)?;
        self.authorities(out)?;
        self.reviews(out)?;
        self.process(out)
    }
}

impl Scrape {
    fn traffic(&self, out: &mut Writer<'_>) -> fmt::Result {
        let (server, snapshot) = (&self.0, self.0.registry.snapshot());
        let labels = |apiservice: &str, backend: &str| {
            with(&label("apiservice", apiservice), "backend", backend)
        };
        let backends = || {
            snapshot.sorted().into_iter().flat_map(|route| {
                route
                    .backends
                    .iter()
                    .map(|it| (labels(route.spec.name.as_str(), &it.name), it))
            })
        };
        let link = server
            .front_of
            .as_ref()
            .map(|cluster| (cluster, cluster.link.load_full()));
        let mut all = vec![Destination {
            labels: labels("", "portico"),
            traffic: &server.state.own_traffic,
            upstream: None,
        }];
        all.extend(link.iter().map(|(cluster, link)| Destination {
            labels: labels("", "kube-apiserver"),
            traffic: &cluster.traffic,
            upstream: Some((&link.endpoints, server.state.passed_watches.load(Relaxed))),
        }));
        all.extend(backends().map(|(labels, it)| Destination {
            labels,
            traffic: &it.state.traffic,
            upstream: Some((&it.endpoints, it.state.watches.load(Relaxed))),
        }));

        let requests = all.iter().flat_map(|it| {
            it.traffic
                .codes()
                .map(|(code, count)| (with(&it.labels, "code", code), count))
        });
        out.counter("portico_requests", "Requests answered.", requests)?;
        let help = "Time from a request's head to its response's head.";
        let mut histogram = out.0.encode_descriptor(
            "portico_request_duration_seconds",
            help,
            None,
            MetricType::Histogram,
        )?;
        for it in &all {
            let (sum, buckets) = it.traffic.latency();
            let count = buckets.iter().map(|(_, count)| count).sum();
            if count > 0 {
                histogram
                    .encode_family(&it.labels)?
                    .encode_histogram::<NoLabelSet>(sum, count, &buckets, None)?;
            }
        }
        let upstreams = || {
            all.iter()
                .filter_map(|it| Some((it.labels.clone(), it.upstream?)))
        };
        out.counter(
            "portico_retries",
            "Attempts after a request's first.",
            upstreams().map(|(labels, (it, _))| (labels, it.retries.made())),
        )?;
        out.gauge(
            "portico_open_watches",
            "Open watches, logs and tunnels.",
            upstreams().map(|(labels, (_, open))| (labels, open as u64)),
        )?;
        let in_flight =
            backends().map(|(labels, it)| (labels, it.state.requests.load(Relaxed) as u64));
        out.gauge(
            "portico_requests_in_flight",
            "Short requests open to a backend.",
            in_flight,
        )?;
        let endpoints = upstreams().flat_map(|(labels, (endpoints, _))| {
            let healthy = endpoints
                .iter()
                .filter(|endpoint| endpoint.is_usable())
                .count();
            [
                ("healthy", healthy),
                ("suspect", endpoints.iter().len() - healthy),
            ]
            .map(|(state, count)| (with(&labels, "state", state), count as u64))
        });
        out.gauge(
            "portico_endpoints",
            "Endpoints, by whether they get new requests.",
            endpoints,
        )
    }

    fn availability(&self, out: &mut Writer<'_>) -> fmt::Result {
        let snapshot = self.0.registry.snapshot();
        let routes = snapshot.sorted();
        let unavailable = routes.iter().map(|route| {
            (
                label("name", route.spec.name.as_str()),
                u64::from(!route.verdict().reason.is_available()),
            )
        });
        out.gauge(
            "aggregator_unavailable_apiservice",
            "1 if an APIService is unavailable.",
            unavailable,
        )?;
        let outages = routes.iter().flat_map(|route| {
            let mut sums = std::collections::BTreeMap::new();
            for (reason, count) in route
                .backends
                .iter()
                .flat_map(|backend| backend.state.outages.lock().clone())
            {
                *sums.entry(reason).or_default() += count;
            }
            sums.into_iter().map(|(reason, count)| {
                (
                    with(
                        &label("name", route.spec.name.as_str()),
                        "reason",
                        format!("{reason:?}"),
                    ),
                    count,
                )
            })
        });
        out.counter(
            "aggregator_unavailable_apiservice",
            "Times that a backend of an APIService became unavailable.",
            outages,
        )?;
        let age = snapshot.built.map(|built| {
            (
                Labels::new(),
                Timestamp::now().duration_since(built).as_secs_f64(),
            )
        });
        out.gauge(
            "portico_snapshot_age_seconds",
            "Time since the routes last changed.",
            age,
        )
    }

    fn authorities(&self, out: &mut Writer<'_>) -> fmt::Result {
        let authorities = self.0.auth.authorities.load();
        let keys = self.0.cluster.iter().flat_map(|_| Key::ALL);
        let problems = keys.map(|key| {
            let has_problem = authorities
                .problems
                .iter()
                .any(|problem| problem.concerns(key));
            (label("key", key.name()), u64::from(has_problem))
        });

        let help = "1 while a key of extension-apiserver-authentication needs the operator.";
        out.gauge("portico_authentication_configmap_problem", help, problems)
    }

    fn reviews(&self, out: &mut Writer<'_>) -> fmt::Result {
        let caches = self.0.auth.reviews.iter().flat_map(|it| {
            [
                ("token", &it.tokens.counts, it.tokens.len()),
                ("access", &it.access.counts, it.access.len()),
            ]
        });
        let caches: Vec<_> = caches
            .map(|(name, counts, size)| (label("cache", name), counts, size as u64))
            .collect();
        let lookups = caches.iter().flat_map(|(labels, counts, _)| {
            [("hit", &counts.hits), ("miss", &counts.misses)]
                .map(|(result, count)| (with(labels, "result", result), count.load(Relaxed)))
        });
        out.counter(
            "portico_review_cache_lookups",
            "Lookups in the caches of token and access reviews.",
            lookups,
        )?;
        out.gauge(
            "portico_review_cache_entries",
            "Entries in those caches.",
            caches
                .iter()
                .map(|(labels, _, size)| (labels.clone(), *size)),
        )?;
        let errors = caches
            .iter()
            .map(|(labels, counts, _)| (labels.clone(), counts.errors.load(Relaxed)));
        out.counter(
            "portico_review_errors",
            "Reviews that could not be had.",
            errors,
        )
    }

    fn process(&self, out: &mut Writer<'_>) -> fmt::Result {
        let state = &self.0.state;
        out.gauge(
            "portico_build_info",
            "Always 1.",
            [(label("version", env!("CARGO_PKG_VERSION")), 1_u64)],
        )?;
        out.gauge(
            "portico_connections",
            "Open client connections.",
            [(Labels::new(), state.connections.load(Relaxed) as u64)],
        )?;
        let watches = self
            .0
            .cluster
            .iter()
            .flat_map(|cluster| cluster.watches_up.lock().clone())
            .map(|(name, up)| (label("resource", name), u64::from(up.load(Relaxed))));
        out.gauge(
            "portico_cluster_watch_up",
            "1 while portico's own watch of a resource works.",
            watches,
        )?;
        let mut expiries = state.expiries.lock().clone();
        let own = self
            .0
            .cluster
            .as_ref()
            .and_then(|cluster| cluster.certificate_expiry());
        expiries.extend(own.map(|at| ("kubeconfig", at)));
        let expiries = expiries
            .into_iter()
            .map(|(name, at)| (label("certificate", name), at.as_second()));
        out.gauge(
            "portico_certificate_expiry_timestamp_seconds",
            "When a certificate in use expires.",
            expiries,
        )?;
        let events = self.0.audit.iter().flat_map(|log| {
            [
                ("written", &log.counts.written),
                ("dropped", &log.counts.dropped),
            ]
        });
        out.counter(
            "portico_audit_events",
            "Audit events, by what became of them.",
            events.map(|(result, count)| (label("result", result), count.load(Relaxed))),
        )
    }
}
