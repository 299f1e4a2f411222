//! Keeps asking each kube-apiserver whose certificates it takes, since it reloads its CAs without a
//! restart.

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;
use tokio::time::{sleep, timeout};

use super::apiservers::{ApiServers, Link};
use crate::{tls::certificate_request::CertificateRequest, upstream::Client};

const INTERVAL: Duration = Duration::from_secs(5);
const INTERVAL_UNTIL_ANSWERED: Duration = Duration::from_millis(200);
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);

/// `on_change` gets the answers of those that gave one, and never an empty list.
pub(super) async fn follow(
    apiservers: Arc<ApiServers>,
    client: Client,
    on_change: impl Fn(Vec<CertificateRequest>),
) {
    let mut known = Vec::new();

    loop {
        let answers = ask_all(&apiservers.link.load_full(), &client).await;
        if !answers.is_empty() && answers != known {
            known.clone_from(&answers);
            on_change(answers);
        }

        if known.is_empty() {
            sleep(INTERVAL_UNTIL_ANSWERED).await;
        } else {
            sleep(INTERVAL).await;
        }
    }
}

async fn ask_all(link: &Link, client: &Client) -> Vec<CertificateRequest> {
    let credential = link.credential_if_ready().await;
    let identity = credential.identity.as_deref();

    let handshakes = link.endpoints.iter().map(|endpoint| async {
        let handshake = client.certificate_request(&endpoint.peer, identity);
        timeout(HANDSHAKE_TIMEOUT, handshake).await.ok()?.ok()
    });

    join_all(handshakes).await.into_iter().flatten().collect()
}
