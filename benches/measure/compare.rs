//! The proxies take turns at the same loads. portico reviews every caller with a real kube-apiserver.

use crate::{
    load::{SMALL, Target, median, print_heading, print_row},
    peers,
    support::{
        backend::{Backend, Options},
        client::Client,
        control_plane::{ControlPlane, pod},
        objects::{self, things},
    },
};

const ROUNDS: usize = 7;
const TOKEN: &str = "bob-token";
const HANDSHAKES: usize = 300;

pub async fn run() {
    let plane = ControlPlane::start().await;
    let pki = &plane.pki;
    let ((_origin, [fast, _]), idle) =
        (peers::origin(pki).await, Backend::start(pki, "idle", Options { streams: 100, ..pod() }));
    plane.apply(&[objects::api(pki, "fast", &[fast]), objects::api(pki, "idle", &[idle.address])].concat()).await;
    let (backends, kubeconfig) = ([fast, idle.address], "--kubeconfig=portico.kubeconfig");
    let proxies = [
        peers::nginx_proxy(pki, backends).await,
        peers::haproxy(pki, backends, "--other").await,
        peers::portico(pki, &[kubeconfig]).await,
        peers::haproxy(pki, backends, "--batch").await,
        peers::portico(pki, &[kubeconfig, "--batch-scheduling=false"]).await,
    ];
    let (targets, small) = (proxies.each_ref().map(|proxy| proxy.target), things("fast", "/small"));
    print_heading(&["Figure", "nginx", "HAProxy", "portico", "HAProxy, batch", "portico, no batch"]);
    for target in targets {
        Client::new(pki, target.port, None).token(TOKEN).wait_for(&small, 200).await;
    }
    print_row("At rest, MiB", targets.map(|target| target.kib() / 1024.0));
    let mut per_watch = Vec::new();
    for target in targets {
        per_watch.push(target.watches(pki, TOKEN, 5000).await.0);
        tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    }
    print_row("Idle watch, KiB", per_watch);

    for (label, thing, flags) in [
        ("1 KiB over HTTP/2", "/small", SMALL),
        ("1 KiB over HTTP/1.1", "/small", &["--h1", "--clients=64"]),
        ("One at a time", "/small", &["--clients=1"]),
        ("1 MiB", "/large", &["--clients=4", "--max-concurrent-streams=2"]),
    ] {
        let rounds: Vec<_> = (0..ROUNDS)
            .map(|_| targets.map(|target| target.h2load(pki, TOKEN, &[things("fast", thing)], flags)))
            .collect();
        for (figure, unit) in [(1, "CPU µs"), (0, "requests/s")] {
            print_row(
                &format!("{label}, {unit}"),
                (0..targets.len()).map(|index| median(rounds.iter().map(|round| round[index][figure]).collect())),
            );
        }
    }
    print_row(
        "p99 at 2,000 requests/s, µs",
        targets.map(|target| median((0..3).map(|_| target.p99(pki, TOKEN)).collect())),
    );

    let mut per_connection = Vec::new();
    for proxy in &proxies {
        let alice = Client::new(pki, proxy.mutual_port, Some("alice")).http1(true);
        let connect = async {
            for _ in 0..HANDSHAKES {
                assert_eq!(alice.status(&small).await, 200);
            }
        };
        per_connection.push(proxy.target.cost(HANDSHAKES, connect).await);
    }
    print_row("New connection with a client certificate, CPU µs", per_connection);

    let apiserver = Target { id: plane.apiserver.as_ref().unwrap().id(), port: plane.port };
    let reads =
        [apiserver, targets[2]].map(|target| target.h2load(pki, TOKEN, &["/api/v1/namespaces/default".into()], SMALL));
    print_heading(&["Reading a Namespace", "kube-apiserver, directly", "portico, passing it on"]);
    print_row("Requests/s", reads.map(|[rate, _]| rate));
    print_row("Own CPU µs", reads.map(|[_, cpu]| cpu));
}
