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
    load::{SMALL, Target, median, print_heading, print_row},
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

struct Rig {
    pki: Arc<Pki>,
    origin: [SocketAddr; 2],
}

type Figures = Vec<(&'static str, f64)>;

pub async fn run() {
    let pki = Arc::new(Pki::new());
    let (_nginx, origin) = peers::origin(&pki).await;
    let rig = Rig { pki, origin };
    compare("APIServices", 100, async |count| rig.api_services(count).await).await;
    compare("Services, each with a slice", 5000, async |count| rig.services(count).await).await;
    compare("Watches", 5000, async |count| rig.watches(count).await).await;
    compare("Callers", 1000, async |count| rig.callers(count).await).await;
}

async fn compare(what: &str, usual: usize, measure: impl AsyncFn(usize) -> Figures) {
    let (small, large) = (measure(usual).await, measure(10 * usual).await);
    print_heading(&[what, &usual.to_string(), &(10 * usual).to_string()]);
    for ((label, small), (_, large)) in small.into_iter().zip(large) {
        print_row(label, [small, large]);
    }
}

impl Rig {
    async fn start(&self, objects: impl IntoIterator<Item = Value>, flags: &[&str]) -> (FakeApiserver, Proxy, Client) {
        let fake = FakeApiserver::start(
            &self.pki,
            objects.into_iter().chain(objects::api(&self.pki, "fast", &self.origin[..1])).collect(),
        );
        let portico = peers::portico(&self.pki, &[&["--kubeconfig=fake.kubeconfig"], flags].concat()).await;
        let client = Client::new(&self.pki, portico.target.port, None).token(TOKEN);
        while client.get("/portico/routes").await.text().contains("Pending") {
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
        tokio::time::sleep(Duration::from_secs(2)).await;
        (fake, portico, client)
    }

    fn request_cost(&self, target: Target, paths: &[String]) -> f64 {
        median((0..3).map(|_| target.h2load(&self.pki, TOKEN, paths, SMALL)[1]).collect())
    }

    fn one_route(&self, target: Target) -> (&'static str, f64) {
        ("1 KiB request, CPU µs", self.request_cost(target, &[things("fast", "/small")]))
    }

    async fn change_delay(&self, fake: &FakeApiserver, client: &Client) -> (&'static str, f64) {
        let mut delays = Vec::new();
        for address in self.origin.iter().cycle().skip(1).take(11) {
            let began = Instant::now();
            fake.emit("MODIFIED", objects::slice("fast", 0, *address)).await;
            while client.get(&things("fast", "/port")).await.text() != address.port().to_string() {}
            delays.push(began.elapsed().as_secs_f64() * 1000.0);
        }
        ("Slice change to traffic, worst of 11, ms", delays.into_iter().fold(0.0, f64::max))
    }

    async fn api_services(&self, count: usize) -> Figures {
        let names: Vec<_> = (1..count).map(|index| format!("api{index}")).collect();
        let (fake, portico, client) =
            self.start(names.iter().flat_map(|name| objects::api(&self.pki, name, &self.origin[..1])), &[]).await;
        let (target, paths) = (portico.target, names.iter().map(|name| things(name, "/small")).collect::<Vec<_>>());
        vec![
            ("Memory, MiB", target.kib() / 1024.0),
            ("Probing, CPU ms a second", target.cost(10_000, tokio::time::sleep(Duration::from_secs(10))).await),
            self.one_route(target),
            self.change_delay(&fake, &client).await,
            ("1 KiB requests spread over all of them, CPU µs", self.request_cost(target, &paths)),
        ]
    }

    async fn services(&self, count: usize) -> Figures {
        let pair =
            |index| [objects::service(&format!("s{index}")), objects::slice(&format!("s{index}"), 0, self.origin[0])];
        let (fake, portico, client) = self.start((0..count).flat_map(pair), &[]).await;
        let churn = async {
            for index in 0..5000 {
                fake.emit("MODIFIED", objects::slice(&format!("s{index}"), 0, self.origin[1])).await;
            }
            tokio::time::sleep(Duration::from_secs(1)).await;
        };
        vec![
            ("Memory, MiB", portico.target.kib() / 1024.0),
            self.one_route(portico.target),
            ("Change to an unused slice, CPU µs", portico.target.cost(5000, churn).await),
            self.change_delay(&fake, &client).await,
        ]
    }

    async fn watches(&self, count: usize) -> Figures {
        let idle = Backend::start(&self.pki, "idle", pod());
        let (_fake, portico, _) = self.start(objects::api(&self.pki, "idle", &[idle.address]), &[]).await;
        let (each, _open) = portico.target.watches(&self.pki, TOKEN, count).await;
        vec![("Memory for each, KiB", each), self.one_route(portico.target)]
    }

    async fn callers(&self, count: usize) -> Figures {
        let long_lives =
            ["--authentication-token-webhook-cache-ttl=1h", "--authorization-webhook-cache-authorized-ttl=1h"];
        let (_fake, portico, _) = self.start([], &long_lives).await;
        let (target, path) = (portico.target, things("fast", "/small"));
        let anonymous = Client::new(&self.pki, target.port, None);
        let call = |requests| {
            let (anonymous, path) = (&anonymous, &path);
            stream::iter((0..count).cycle().take(requests)).for_each_concurrent(32, move |index| async move {
                assert_eq!(anonymous.token(&format!("good-user{index}")).status(path).await, 200);
            })
        };
        vec![
            ("First request, with its two reviews, CPU µs", target.cost(count, call(count)).await),
            ("Later requests, CPU µs", target.cost(20_000, call(20_000)).await),
            ("Memory, MiB", target.kib() / 1024.0),
        ]
    }
}
