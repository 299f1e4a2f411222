//! Name lookups through the system's resolver, merged and briefly remembered.

use std::{
    cell::RefCell,
    net::{IpAddr, ToSocketAddrs},
    rc::Rc,
    sync::Arc,
    time::Duration,
};

use foldhash::HashMap;
use futures_util::{
    FutureExt,
    future::{LocalBoxFuture, Shared},
};
use tokio::{sync::Semaphore, time::Instant};

const REMEMBER: Duration = Duration::from_secs(1);
const PATIENCE: Duration = Duration::from_secs(8);

/// A lookup blocks a thread and cannot be cancelled, so only this many run at once.
static LOOKUPS: Semaphore = Semaphore::const_new(32);

type Answer = Result<Arc<[IpAddr]>, String>;
type Lookup = Shared<LocalBoxFuture<'static, (Instant, Answer)>>;

#[derive(Clone, Default)]
pub(crate) struct Dns(Rc<RefCell<HashMap<Box<str>, Lookup>>>);

impl Dns {
    pub(crate) async fn lookup(&self, name: &str) -> Answer {
        let known = self
            .0
            .borrow()
            .get(name)
            .filter(|lookup| is_fresh(lookup))
            .cloned();
        let lookup = known.unwrap_or_else(|| {
            let lookup = ask(name.to_owned())
                .map(|answer| (Instant::now(), answer))
                .boxed_local()
                .shared();
            tokio::task::spawn_local(lookup.clone());
            self.0.borrow_mut().insert(name.into(), lookup.clone());
            lookup
        });
        lookup.await.1
    }

    pub(crate) fn sweep(&self) {
        self.0.borrow_mut().retain(|_, lookup| is_fresh(lookup));
    }
}

fn is_fresh(lookup: &Lookup) -> bool {
    lookup
        .peek()
        .is_none_or(|(answered, _)| answered.elapsed() < REMEMBER)
}

async fn ask(name: String) -> Answer {
    let lookup = async {
        let permit = LOOKUPS.acquire().await;
        let found = tokio::task::spawn_blocking(move || {
            let _permit = permit;
            (name, 0).to_socket_addrs()
        });
        Ok(found.await??.map(|address| address.ip()).collect())
    };
    let answer = tokio::time::timeout(PATIENCE, lookup)
        .await
        .map_err(|_| "no answer from DNS")?;
    answer.map_err(|error: std::io::Error| error.to_string())
}
