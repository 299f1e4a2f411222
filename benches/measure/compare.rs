//! The proxies take turns at the same loads. portico reviews every caller with a real kube-apiserver.

use crate::{
    load::{SMALL, Target, in_turns, print_heading, print_row},
    peers::{self, Proxy},
    support::{
        backend::{Backend, Options},
        client::Client,
        control_plane::{ControlPlane, pod},
        objects::{self, things},
    },
};

const ROUNDS: usize = 15;
const TOKEN: &str = "bob-token";
const HANDSHAKES: usize = 100;

pub async fn run() {
    let plane = ControlPlane::start().await;
    let pki = &plane.pki;
    let ((_origin, [fast, _]), idle) = (
        peers::origin(pki).await,
        Backend::start(
            pki,
            "idle",
            Options {
                streams: 100,
                ..pod()
            },
        ),
    );
    plane
        .apply(
            &[
                objects::api(pki, "fast", &[fast]),
                objects::api(pki, "idle", &[idle.address]),
            ]
            .concat(),
        )
        .await;
    let (backends, kubeconfig) = ([fast, idle.address], "--kubeconfig=portico.kubeconfig");
    let mut columns = vec![
        ("nginx", peers::nginx_proxy(pki, backends).await),
        ("HAProxy", peers::haproxy(pki, backends, "--other").await),
        (
            "portico",
            peers::portico(pki, "PORTICO", &[kubeconfig]).await,
        ),
    ];
    if std::env::var_os("PORTICO_PGO").is_some() {
        columns.push((
            "portico, PGO",
            peers::portico(pki, "PORTICO_PGO", &[kubeconfig]).await,
        ));
    }
    columns.push((
        "HAProxy, batch",
        peers::haproxy(pki, backends, "--batch").await,
    ));
    columns.push((
        "portico, no batch",
        peers::portico(pki, "PORTICO", &[kubeconfig, "--batch-scheduling=false"]).await,
    ));
    let (names, proxies): (Vec<_>, Vec<_>) = columns.into_iter().unzip();
    let (targets, small) = (
        proxies.iter().map(|proxy| proxy.target).collect::<Vec<_>>(),
        things("fast", "/small"),
    );
    print_heading(&[&["Figure"], &names[..]].concat());
    for target in &targets {
        Client::new(pki, target.port, None)
            .token(TOKEN)
            .wait_for(&small, 200)
            .await;
    }
    print_row(
        "At rest, MiB",
        targets.iter().map(|target| target.kib() / 1024.0),
    );
    let mut per_watch = Vec::new();
    for target in &targets {
        per_watch.push(target.watches(pki, TOKEN, 5000).await.0);
        tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    }
    print_row("Idle watch, KiB", per_watch);

    for (label, thing, flags) in [
        ("1 KiB over HTTP/2", "/small", SMALL),
        ("1 KiB over HTTP/1.1", "/small", &["--h1", "--clients=64"]),
        ("One at a time", "/small", &["--clients=1"]),
        (
            "1 MiB",
            "/large",
            &["--clients=4", "--max-concurrent-streams=2"],
        ),
    ] {
        let paths = [things("fast", thing)];
        let [rate, cpu] = in_turns(ROUNDS, &targets, async |target| {
            target.h2load(pki, TOKEN, &paths, flags)
        })
        .await;
        print_row(&format!("{label}, CPU µs"), cpu);
        print_row(&format!("{label}, requests/s"), rate);
    }
    let [p99] = in_turns(
        ROUNDS / 2,
        &targets,
        async |target| [target.p99(pki, TOKEN)],
    )
    .await;
    print_row("p99 at 2,000 requests/s, µs", p99);

    let connect = async |proxy: &Proxy| {
        let alice = Client::new(pki, proxy.mutual_port, Some("alice")).http1(true);
        let all = async {
            for _ in 0..HANDSHAKES {
                assert_eq!(alice.status(&small).await, 200);
            }
        };
        [proxy.target.cost(HANDSHAKES, all).await]
    };
    let [per_connection] = in_turns(3, &proxies, connect).await;
    print_row(
        "New connection with a client certificate, CPU µs",
        per_connection,
    );

    let apiserver = Target {
        id: plane.apiserver.as_ref().unwrap().id(),
        port: plane.port,
    };
    let porticos = names
        .iter()
        .zip(targets)
        .filter(|(name, _)| matches!(**name, "portico" | "portico, PGO"));
    let (names, servers): (Vec<&str>, Vec<_>) = [(&"kube-apiserver", apiserver)]
        .into_iter()
        .chain(porticos)
        .unzip();
    let namespace = ["/api/v1/namespaces/default".into()];
    let [rate, cpu] = in_turns(5, &servers, async |target| {
        target.h2load(pki, TOKEN, &namespace, SMALL)
    })
    .await;
    print_heading(&[&["Reading a Namespace"], &names[..]].concat());
    print_row("Requests/s", rate);
    print_row("Own CPU µs", cpu);
}
