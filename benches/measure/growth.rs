//! Each size beside ten times it. A scripted kube-apiserver supplies the objects and reviews, since a real
//! one would use up the machine.

use std::{
    net::SocketAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::{StreamExt, stream};
use serde_json::Value;

use crate::{
    load::{SMALL, Target, in_turns, print_heading, print_row},
    peers::{self, Proxy},
    support::{
        backend::Backend,
        client::Client,
        control_plane::pod,
        fake_apiserver::FakeApiserver,
        objects::{self, things},
        pki::Pki,
    },
};

const TOKEN: &str = "good-bob";
const ROUNDS: usize = 9;

/// A portico at one size, with a cluster and a backend of its own.
struct Rig {
    count: usize,
    target: Target,
    client: Client,
    fake: FakeApiserver,
    origin: [SocketAddr; 2],
    _servers: [Proxy; 2],
    pki: Arc<Pki>,
}

/// Both sizes run at once and are measured in turns, because the machine's speed drifts.
struct Pair([Rig; 2]);

pub async fn run() {
    api_services().await;
    services().await;
    watches().await;
    callers().await;
}

async fn api_services() {
    let names = |count| (1..count).map(|index| format!("api{index}"));
    let apis = |count, pki: &Pki, origin| {
        names(count)
            .flat_map(|name| objects::api(pki, &name, &[origin]))
            .collect()
    };
    let pair = Pair::start("APIServices", 100, &[], apis).await;
    pair.memory().await;
    let probing = async |rig: &Rig| {
        rig.target
            .cost(10_000, tokio::time::sleep(Duration::from_secs(10)))
            .await
    };
    pair.row("Probing, CPU ms a second", 1, probing).await;
    pair.one_route().await;
    pair.row(
        "Slice change to traffic, worst of 11, ms",
        1,
        Rig::change_delay,
    )
    .await;
    let spread = |rig: &Rig, over| {
        rig.request_cost(
            &names(over)
                .map(|name| things(&name, "/small"))
                .collect::<Vec<_>>(),
        )
    };
    pair.row(
        "1 KiB requests spread over 100, CPU µs",
        ROUNDS,
        async |rig| spread(rig, 100),
    )
    .await;
    pair.row(
        "1 KiB requests spread over all, CPU µs",
        ROUNDS,
        async |rig| spread(rig, rig.count),
    )
    .await;
}

async fn services() {
    let with_slice =
        |name: String, origin| [objects::service(&name), objects::slice(&name, 0, origin)];
    let all = |count, _: &Pki, origin| {
        (0..count)
            .flat_map(|index| with_slice(format!("s{index}"), origin))
            .collect()
    };
    let pair = Pair::start("Services, each with a slice", 5000, &[], all).await;
    pair.memory().await;
    pair.one_route().await;
    let churn = async |rig: &Rig| {
        for index in 0..5000 {
            rig.fake
                .emit(
                    "MODIFIED",
                    objects::slice(&format!("s{index}"), 0, rig.origin[1]),
                )
                .await;
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    };
    pair.row("Change to an unused slice, CPU µs", 1, async |rig| {
        rig.target.cost(5000, churn(rig)).await
    })
    .await;
    pair.row(
        "Slice change to traffic, worst of 11, ms",
        1,
        Rig::change_delay,
    )
    .await;
}

async fn watches() {
    let pair = Pair::start("Watches", 5000, &[], |_, _, _| Vec::new()).await;
    let mut open = Vec::new();
    let watch = async |rig: &Rig| {
        let idle = Backend::start(&rig.pki, "idle", pod());
        for object in objects::api(&rig.pki, "idle", &[idle.address]) {
            rig.fake.emit("ADDED", object).await;
        }
        rig.client.wait_for(&things("idle", ""), 200).await;
        let (each, watches) = rig.target.watches(&rig.pki, TOKEN, rig.count).await;
        open.push((watches, idle));
        each
    };
    pair.row("Memory for each, KiB", 1, watch).await;
    pair.one_route().await;
}

async fn callers() {
    let long_lives = [
        "--authentication-token-webhook-cache-ttl=1h",
        "--authorization-webhook-cache-authorized-ttl=1h",
    ];
    let pair = Pair::start("Callers", 1000, &long_lives, |_, _, _| Vec::new()).await;
    let call = async |rig: &Rig, requests| {
        let (anonymous, path) = (
            &Client::new(&rig.pki, rig.target.port, None),
            &things("fast", "/small"),
        );
        let all = stream::iter((0..rig.count).cycle().take(requests)).for_each_concurrent(
            32,
            |index| async move {
                assert_eq!(
                    anonymous
                        .token(&format!("good-user{index}"))
                        .status(path)
                        .await,
                    200
                );
            },
        );
        rig.target.cost(requests, all).await
    };
    pair.row(
        "First request, with its two reviews, CPU µs",
        1,
        async |rig| call(rig, rig.count).await,
    )
    .await;
    pair.row("Later requests, CPU µs", 3, async |rig| {
        call(rig, 10_000).await
    })
    .await;
    pair.memory().await;
}

impl Pair {
    /// `objects` gives a cluster of a size, given the backend's address.
    async fn start(
        what: &str,
        usual: usize,
        flags: &[&str],
        objects: impl Fn(usize, &Pki, SocketAddr) -> Vec<Value>,
    ) -> Self {
        print_heading(&[what, &usual.to_string(), &(10 * usual).to_string()]);
        Self([
            Rig::start(usual, flags, &objects).await,
            Rig::start(10 * usual, flags, &objects).await,
        ])
    }

    async fn row(&self, label: &str, rounds: usize, mut measure: impl AsyncFnMut(&Rig) -> f64) {
        let [figures] = in_turns(rounds, &self.0, async |rig| [measure(rig).await]).await;
        print_row(label, figures);
    }

    async fn memory(&self) {
        self.row("Memory, MiB", 1, async |rig| rig.target.kib() / 1024.0)
            .await;
    }

    async fn one_route(&self) {
        self.row("1 KiB request, CPU µs", ROUNDS, async |rig| {
            rig.request_cost(&[things("fast", "/small")])
        })
        .await;
    }
}

impl Rig {
    async fn start(
        count: usize,
        flags: &[&str],
        more: impl Fn(usize, &Pki, SocketAddr) -> Vec<Value>,
    ) -> Self {
        let pki = Arc::new(Pki::new());
        let (nginx, origin) = peers::origin(&pki).await;
        let all = more(count, &pki, origin[0]).into_iter().chain(objects::api(
            &pki,
            "fast",
            &origin[..1],
        ));
        let fake = FakeApiserver::start(&pki, all.collect());
        let portico = peers::portico(
            &pki,
            "PORTICO",
            &[&["--kubeconfig=fake.kubeconfig"], flags].concat(),
        )
        .await;
        let client = Client::new(&pki, portico.target.port, None).token(TOKEN);
        while client
            .get("/portico/routes")
            .await
            .text()
            .contains("Pending")
        {
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
        tokio::time::sleep(Duration::from_secs(2)).await;
        Self {
            count,
            target: portico.target,
            client,
            fake,
            origin,
            _servers: [portico, nginx],
            pki,
        }
    }

    fn request_cost(&self, paths: &[String]) -> f64 {
        self.target.h2load(&self.pki, TOKEN, paths, SMALL)[1]
    }

    async fn change_delay(&self) -> f64 {
        let mut worst = Duration::ZERO;
        for address in self.origin.iter().cycle().skip(1).take(11) {
            let began = Instant::now();
            self.fake
                .emit("MODIFIED", objects::slice("fast", 0, *address))
                .await;
            while self.client.get(&things("fast", "/port")).await.text()
                != address.port().to_string()
            {}
            worst = worst.max(began.elapsed());
        }
        worst.as_secs_f64() * 1000.0
    }
}
