//! Accepts connections and gives each to the least loaded worker.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use tokio::{net::TcpListener, sync::Semaphore};

use super::{
    Server,
    worker::{Accepted, Handle, Place},
};
use crate::net::socket;

pub(crate) async fn run(server: &Arc<Server>, listener: TcpListener, workers: &[Handle]) {
    let places = Arc::new(Semaphore::new(server.limits.max_connections as usize));
    let mut reported: Option<tokio::time::Instant> = None;
    loop {
        if places.available_permits() == 0 && reported.is_none_or(|at| at.elapsed().as_secs() >= 60)
        {
            reported = Some(tokio::time::Instant::now());
            tracing::warn!(
                limit = server.limits.max_connections,
                "at --max-connections, so new connections wait"
            );
        }
        let Ok(permit) = places.clone().acquire_owned().await else {
            return;
        };
        let (stream, address) = socket::accept(&listener).await;
        let Some(worker) = workers
            .iter()
            .min_by_key(|worker| worker.load.load(Relaxed))
        else {
            return;
        };
        if let Ok(stream) = socket::tune(&stream).and_then(|()| stream.into_std()) {
            let place = Place::new(server.clone(), worker.load.clone(), permit);
            let _ = worker.inbox.send(Accepted {
                stream,
                ip: address.ip().to_canonical(),
                place,
            });
        }
    }
}
