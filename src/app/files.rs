//! Loads manifests and credentials at start-up, then follows them. A bad change keeps the last good
//! state.

use std::{sync::Arc, thread, time::Duration};

use parking_lot::Mutex;

use super::{credentials::Credential, error::Error};
use crate::{
    admin::metrics::process::Expiries,
    api::field::Severity,
    net::file,
    source::{
        manifest_set::{ManifestSet, Update},
        store::Store,
    },
    task,
    telemetry::logs::LastError,
    tls::{self, Digest},
};

const POLL_INTERVAL: Duration = Duration::from_millis(200);

/// Credentials are read whole, so only at every third poll.
const POLLS_PER_CREDENTIAL_POLL: u32 = 3;

pub(super) struct Files {
    credentials: Vec<Followed>,
    expiries: Arc<Expiries>,
    manifests: ManifestSet,
    store: Arc<Mutex<Store>>,
}

impl Files {
    pub(super) fn load(
        credentials: Vec<Credential>,
        expiries: Arc<Expiries>,
        mut manifests: ManifestSet,
        store: Arc<Mutex<Store>>,
    ) -> Result<Self, Error> {
        // The digests come first, so that a change during the load is noticed.
        let credentials: Vec<_> = credentials.into_iter().map(Followed::new).collect();
        for Followed { credential, .. } in &credentials {
            // The cluster's were loaded to make the cluster.
            if !matches!(credential, Credential::Cluster(..)) {
                credential.load(&expiries)?;
            }
        }

        let update = manifests.load().valid()?;
        let files = Self {
            credentials,
            expiries,
            manifests,
            store,
        };
        files.apply(update);

        Ok(files)
    }

    /// Never returns.
    pub(super) fn follow(mut self) {
        let _in_span = task::span("follow files").entered();

        loop {
            for _ in 0..POLLS_PER_CREDENTIAL_POLL {
                thread::sleep(POLL_INTERVAL);
                self.poll_manifests();
            }

            for credential in &mut self.credentials {
                credential.poll(&self.expiries);
            }
        }
    }

    fn poll_manifests(&mut self) {
        let Some(update) = self.manifests.poll() else {
            return;
        };

        let objects = update.count;
        let is_valid = update.errors().next().is_none();
        self.apply(update);

        if is_valid {
            tracing::info!(objects, "manifests reloaded");
        }
    }

    fn apply(&self, update: Update) {
        for problem in &update.problems {
            match problem.severity {
                Severity::Warning => {
                    tracing::warn!(%problem, "a manifest may not mean what it says");
                }
                Severity::Error => tracing::error!(
                    %problem,
                    "a manifest is invalid, so its last good content keeps serving"
                ),
            }
        }

        self.store.lock().set_manifests(update.objects);
    }
}

/// A credential, and what its files held.
struct Followed {
    credential: Credential,
    /// `None` after a failed load, which is therefore tried again. Its cause may lie elsewhere,
    /// such as in a file that a kubeconfig names and that is yet to be written.
    loaded: Option<Digest>,
    last_seen: Digest,
    last_error: LastError,
}

impl Followed {
    fn new(credential: Credential) -> Self {
        let digest = digest(&credential);

        Self {
            credential,
            loaded: Some(digest),
            last_seen: digest,
            last_error: LastError::default(),
        }
    }

    /// Loads a change once it has stood for one poll, since half a token file may be valid.
    fn poll(&mut self, expiries: &Expiries) {
        let digest = digest(&self.credential);
        let has_settled = digest == self.last_seen;
        self.last_seen = digest;

        if !has_settled || self.loaded == Some(digest) {
            return;
        }

        match self.credential.load(expiries) {
            Ok(()) => {
                self.loaded = Some(digest);
                self.last_error.clear();
                tracing::info!(flag = self.credential.flag(), "reloaded");
            }
            Err(error) => {
                self.loaded = None;
                if self.last_error.is_new(&error.to_string()) {
                    tracing::error!(%error, "cannot reload, so the last good one stays in use");
                }
            }
        }
    }
}

/// A file that cannot be read counts as empty, and the load then says why.
fn digest(credential: &Credential) -> Digest {
    let mut digests = Vec::new();
    for path in credential.paths() {
        let content = file::read(&path).unwrap_or_default();
        digests.extend(tls::sha256(&content));
    }

    tls::sha256(&digests)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::{
        app::credentials::load_access,
        cluster::{access::Source, apiservers::ApiServers},
    };

    fn kubeconfig(port: u16, user: &str) -> String {
        format!(
            "current-context: c\n\
             contexts: [{{name: c, context: {{cluster: c, user: u}}}}]\n\
             clusters: [{{name: c, cluster: {{server: 'https://127.0.0.1:{port}'}}}}]\n\
             users: [{{name: u, user: {user}}}]\n"
        )
    }

    #[test]
    fn a_failed_reload_is_tried_again_though_its_file_stays_the_same() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("kubeconfig");
        fs::write(&path, kubeconfig(1, "{token: old}")).unwrap();

        let source = Source::Kubeconfig {
            path: Some(path.clone()),
            context: None,
        };
        let apiservers = Arc::new(ApiServers::new(load_access(&source).unwrap(), Vec::new()));
        let mut followed = Followed::new(Credential::Cluster(source, apiservers.clone()));

        let mut address_after_polls = || {
            for _ in 0..3 {
                followed.poll(&Expiries::default());
            }
            apiservers.addresses()[0].to_string()
        };

        fs::write(&path, kubeconfig(2, "{tokenFile: late}")).unwrap();
        assert_eq!(address_after_polls(), "127.0.0.1:1");

        fs::write(folder.path().join("late"), "new").unwrap();
        assert_eq!(address_after_polls(), "127.0.0.1:2");
    }
}
