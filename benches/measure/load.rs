//! Loads, and what they cost the process that serves them.

use std::{fs, time::Duration};

use futures_util::future::join_all;

use crate::support::{client::Client, objects::things, pki::Pki, process};

pub const SMALL: &[&str] = &["--clients=16", "--max-concurrent-streams=8"];

#[derive(Clone, Copy)]
pub struct Target {
    pub id: u32,
    pub port: u16,
}

impl Target {
    /// The process and its workers.
    fn processes(self) -> Vec<u32> {
        let children = fs::read_to_string(format!("/proc/{0}/task/{0}/children", self.id)).unwrap();
        children
            .split_whitespace()
            .map(|id| id.parse().unwrap())
            .chain([self.id])
            .collect()
    }

    pub fn cpu_micros(self) -> f64 {
        let threads = self
            .processes()
            .into_iter()
            .flat_map(|id| fs::read_dir(format!("/proc/{id}/task")).unwrap().flatten());
        let nanos = threads.filter_map(|thread| {
            fs::read_to_string(thread.path().join("schedstat"))
                .ok()?
                .split(' ')
                .next()?
                .parse::<f64>()
                .ok()
        });
        nanos.sum::<f64>() / 1000.0
    }

    pub fn kib(self) -> f64 {
        self.processes()
            .into_iter()
            .map(process::resident_kib)
            .map(f64::from)
            .sum()
    }

    /// CPU microseconds for each of `count` things that `work` does.
    pub async fn cost(self, count: usize, work: impl Future) -> f64 {
        let before = self.cpu_micros();
        work.await;
        (self.cpu_micros() - before) / count as f64
    }

    /// Requests a second, and CPU microseconds for each.
    pub fn h2load(self, pki: &Pki, token: &str, paths: &[String], flags: &[&str]) -> [f64; 2] {
        let urls: Vec<_> = paths
            .iter()
            .map(|path| format!("https://127.0.0.1:{}{path}", self.port))
            .collect();
        pki.write("urls", urls.join("\n"));
        let (before, header) = (
            self.cpu_micros(),
            format!("--header=authorization: Bearer {token}"),
        );
        // h2load can miss the end of its duration while connections are still being made.
        let command = ["30", "h2load", "--duration=1", "--input-file=urls", &header];
        let report = process::run(pki, "timeout", &[&command, flags].concat()).success();
        let count = |label| {
            report
                .split_once(label)
                .unwrap()
                .0
                .rsplit(' ')
                .next()
                .unwrap()
                .parse::<f64>()
                .unwrap()
        };
        let done = count(" done");
        assert!(
            done > 0.0 && count(" errored") + count(" 4xx") + count(" 5xx") == 0.0,
            "{report}"
        );
        [done, (self.cpu_micros() - before) / done]
    }

    /// The 99th percentile, in microseconds, at 2,000 requests a second.
    pub fn p99(self, pki: &Pki, token: &str) -> f64 {
        pki.write("latencies", "");
        self.h2load(
            pki,
            token,
            &[things("fast", "/small")],
            &[
                "--clients=8",
                "--max-concurrent-streams=8",
                "--rps=250",
                "--warm-up-time=200ms",
                "--log-file=latencies",
            ],
        );
        let mut micros: Vec<u32> = pki
            .read("latencies")
            .lines()
            .map(|line| line.rsplit('\t').next().unwrap().parse().unwrap())
            .collect();
        micros.sort_unstable();
        micros[micros.len() * 99 / 100].into()
    }

    /// Opens watches, 50 to a connection. Returns the KiB that each costs, and the watches.
    pub async fn watches(self, pki: &Pki, token: &str, count: usize) -> (f64, impl Sized + use<>) {
        let (before, path, mut open) = (self.kib(), things("idle", "?watch=true"), Vec::new());
        for _ in 0..count / 50 {
            let client = Client::new(pki, self.port, None).token(token);
            open.push((
                join_all((0..50).map(|_| client.stream(&path))).await,
                client,
            ));
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
        ((self.kib() - before) / count as f64, open)
    }
}

/// For each of `N` figures, each subject's median over rounds in which all take their turn.
pub async fn in_turns<T, const N: usize>(
    rounds: usize,
    subjects: &[T],
    mut measure: impl AsyncFnMut(&T) -> [f64; N],
) -> [Vec<f64>; N] {
    let mut samples = vec![Vec::new(); subjects.len()];
    for _ in 0..rounds {
        for (subject, samples) in subjects.iter().zip(&mut samples) {
            samples.push(measure(subject).await);
        }
    }
    std::array::from_fn(|figure| {
        let median = |samples: &mut Vec<[f64; N]>| {
            samples.sort_by(|a, b| a[figure].total_cmp(&b[figure]));
            samples[rounds / 2][figure]
        };
        samples.iter_mut().map(median).collect()
    })
}

pub fn print_heading(columns: &[&str]) {
    println!(
        "\n| {} |\n{}|",
        columns.join(" | "),
        "|---".repeat(columns.len())
    );
}

pub fn print_row(label: &str, values: impl IntoIterator<Item = f64>) {
    let cells: Vec<_> = values
        .into_iter()
        .map(|value| format!("{value:.*}", usize::from(value < 100.0)))
        .collect();
    println!("| {label} | {} |", cells.join(" | "));
}
