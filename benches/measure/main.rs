//! portico beside HAProxy and nginx, and portico at ten times a usual size. Run it through
//! `benches/run`.

#![allow(
    clippy::unwrap_used,
    clippy::cast_precision_loss,
    unreachable_pub,
    reason = "a benchmark driver"
)]

mod compare;
mod growth;
mod load;
mod peers;
mod table;
#[path = "../../tests"]
mod shared {
    #[allow(dead_code, unused_imports, reason = "the tests use the rest")]
    pub mod support;
}

use shared::support;

fn is_wanted(name: &str) -> bool {
    std::env::args().any(|argument| argument == name || argument == "all")
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    if is_wanted("compare") {
        compare::run().await;
    }

    if is_wanted("growth") {
        growth::run().await;
    }
}
