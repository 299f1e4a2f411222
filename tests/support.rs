//! Servers, clients and objects for the tests and the benchmark.

pub mod backend;
pub mod chains;
pub mod client;
pub mod control_plane;
pub mod fake_apiserver;
pub mod objects;
pub mod pki;
pub mod process;
pub mod site;

use std::time::{Duration, Instant};

/// Waits for a condition. The limit only turns a hang into a failure.
pub async fn eventually<T>(what: &str, mut check: impl AsyncFnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(value) = check().await {
            return value;
        }
        assert!(
            began.elapsed() < Duration::from_secs(60),
            "gave up waiting for {what}"
        );
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

pub async fn until(what: &str, mut check: impl AsyncFnMut() -> bool) {
    eventually(what, async || check().await.then_some(())).await;
}

#[track_caller]
pub fn assert_has(text: &str, wanted: &str) {
    assert!(text.contains(wanted), "{wanted:?} is not in:\n{text}");
}
