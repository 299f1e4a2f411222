//! Loads manifests and credentials at start-up, then follows them. A bad change keeps the last good state.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;
use parking_lot::Mutex;

use super::Error;
use crate::{
    api::field::Severity,
    auth::{authorities::Inputs, token_file::TokenFile},
    cluster::{
        access::{self, Access, Source},
        apiservers::ApiServers,
        plugin::Attendance,
    },
    config::Settings,
    net::file,
    server::Server,
    source::{
        manifest_set::{ManifestSet, Update},
        store::Store,
    },
    telemetry::logs::LastError,
    tls::{self, Digest, handshake, identity::Identity, roots::Roots},
};

const POLL_MANIFESTS: Duration = Duration::from_millis(200);
/// Credentials are read whole, so only at every third poll.
const CREDENTIAL_POLLS: u32 = 3;

/// Some files that are loaded together.
struct Credential {
    flag: &'static str,
    paths: Box<dyn Fn() -> Vec<PathBuf> + Send>,
    load: Box<dyn Fn() -> Result<(), String> + Send>,
    loaded: Digest,
    seen: Digest,
    last_error: LastError,
}

impl Credential {
    fn new(
        flag: &'static str,
        paths: Vec<PathBuf>,
        load: impl Fn() -> Result<(), String> + Send + 'static,
    ) -> Self {
        let digest = digest(&paths);
        Self {
            flag,
            paths: Box::new(move || paths.clone()),
            load: Box::new(load),
            loaded: digest,
            seen: digest,
            last_error: LastError::default(),
        }
    }

    /// Loads a change once it has stood for one poll, since half a token file or bundle may be valid.
    fn poll(&mut self) {
        let digest = digest(&(self.paths)());
        let settled = std::mem::replace(&mut self.seen, digest) == digest;
        if !settled || digest == self.loaded {
            return;
        }
        self.loaded = digest;
        match (self.load)() {
            Ok(()) => {
                self.last_error.clear();
                tracing::info!(flag = self.flag, "reloaded");
            }
            Err(error) if self.last_error.is_new(&error) => {
                tracing::error!(%error, "cannot reload, so the last good one stays in use");
            }
            Err(_) => {}
        }
    }
}

fn digest(paths: &[PathBuf]) -> Digest {
    tls::sha256(
        &paths
            .iter()
            .flat_map(|path| tls::sha256(&file::read(path).unwrap_or_default()))
            .collect::<Vec<_>>(),
    )
}

fn read(flag: &str, path: &Path) -> Result<Vec<u8>, String> {
    file::read(path).map_err(|error| {
        format!(
            "{flag} {}: {error}; check the path and that portico may read it",
            path.display()
        )
    })
}

/// Each of the two is a flag and its file.
pub(crate) fn read_identity(
    certificate: (&str, &Path),
    key: (&str, &Path),
) -> Result<Arc<Identity>, String> {
    Identity::from_pem(&read(certificate.0, certificate.1)?, &read(key.0, key.1)?).map_err(|error| {
        let (certificate_path, key_path) = (certificate.1.display(), key.1.display());
        format!(
            "{} {certificate_path} and {} {key_path}: {error}; give a PEM certificate and its own key",
            certificate.0, key.0
        )
    })
}

pub(super) fn describe_access_error(source: &Source, error: &access::Error) -> String {
    match source {
        Source::InCluster => {
            format!("--in-cluster: {error}; outside a Pod with a service account, use --kubeconfig")
        }
        Source::Kubeconfig { path, .. } => {
            format!(
                "--kubeconfig {}: {error}; check that kubectl works with this file",
                path.clone().unwrap_or_default().display()
            )
        }
    }
}

fn pair(
    server: &Arc<Server>,
    [certificate, key]: [(&'static str, &Option<PathBuf>); 2],
    install: fn(&Server, Arc<Identity>) -> Result<(), rustls::Error>,
) -> Option<Credential> {
    let (server, flags, paths) = (
        server.clone(),
        (certificate.0, key.0),
        [certificate.1.clone()?, key.1.clone()?],
    );
    Some(Credential::new(flags.0, paths.to_vec(), move || {
        let identity = read_identity((flags.0, &paths[0]), (flags.1, &paths[1]))?;
        let not_after = identity.not_after;
        install(&server, identity).map_err(|error| format!("{}: {error}", flags.0))?;
        note_expiry(&server, flags.0, not_after);
        Ok(())
    }))
}

fn note_expiry(server: &Server, flag: &'static str, not_after: Timestamp) {
    if not_after < Timestamp::now() {
        tracing::warn!(flag, %not_after, "the certificate has expired");
    }
    server.state.expiries.lock().insert(
        flag.trim_start_matches('-').trim_end_matches("-file"),
        not_after,
    );
}

fn authority(
    server: &Arc<Server>,
    flag: &'static str,
    path: Option<&PathBuf>,
    field: fn(&mut Inputs) -> &mut Option<Roots>,
) -> Option<Credential> {
    let (server, path) = (server.clone(), path?.clone());
    Some(Credential::new(flag, vec![path.clone()], move || {
        let roots = Roots::from_pem(&read(flag, &path)?);
        let roots = roots.map_err(|error| {
            format!(
                "{flag} {}: {error}; give the CA's certificate in PEM form",
                path.display()
            )
        })?;
        note_expiry(&server, flag, roots.not_after().unwrap_or(Timestamp::MAX));
        server
            .auth
            .authorities
            .update(|inputs| *field(inputs) = Some(roots));
        Ok(())
    }))
}

fn tokens(server: &Arc<Server>, path: Option<&PathBuf>) -> Option<Credential> {
    let (server, path, flag) = (server.clone(), path?.clone(), "--token-auth-file");
    Some(Credential::new(flag, vec![path.clone()], move || {
        let text = file::decode(&read(flag, &path)?)
            .map_err(|error| format!("{flag} {}: {error}", path.display()))?;
        let tokens = TokenFile::parse(&text)
            .map_err(|error| format!("{flag} {}: {error}", path.display()))?;
        server
            .auth
            .authorities
            .update(|inputs| inputs.tokens = Arc::new(tokens));
        Ok(())
    }))
}

/// Already loaded, since the cluster could not exist otherwise.
fn kubeconfig((cluster, source): (Arc<ApiServers>, Source)) -> Credential {
    let files = cluster.files();
    let for_paths = cluster.clone();

    let load = move || {
        let access = Access::load(&source, Attendance::Unattended);
        cluster.reload(access.map_err(|error| describe_access_error(&source, &error))?);
        Ok(())
    };

    Credential {
        paths: Box::new(move || for_paths.files()),
        ..Credential::new("--kubeconfig", files, load)
    }
}

pub(super) struct Files {
    credentials: Vec<Credential>,
    manifests: ManifestSet,
    store: Arc<Mutex<Store>>,
}

impl Files {
    pub(crate) fn load(
        settings: &Settings,
        server: &Arc<Server>,
        store: &Arc<Mutex<Store>>,
        cluster: Option<(Arc<ApiServers>, Source)>,
    ) -> Result<Self, Error> {
        let (serving, routing, callers) = (&settings.serving, &settings.routing, &settings.callers);
        let serving_files = [
            ("--tls-cert-file", &serving.tls_cert_file),
            ("--tls-private-key-file", &serving.tls_private_key_file),
        ];
        let proxy_files = [
            ("--proxy-client-cert-file", &routing.proxy_client_cert_file),
            ("--proxy-client-key-file", &routing.proxy_client_key_file),
        ];
        let credentials = [
            pair(server, serving_files, |server, identity| {
                handshake::Acceptor::new(&identity).map(|tls| server.tls.store(Some(Arc::new(tls))))
            }),
            pair(server, proxy_files, |server, identity| {
                server.proxy_identity.store(Some(identity));
                Ok(())
            }),
            authority(
                server,
                "--client-ca-file",
                callers.client_ca_file.as_ref(),
                |inputs| &mut inputs.client_ca,
            ),
            authority(
                server,
                "--requestheader-client-ca-file",
                callers.requestheader_client_ca_file.as_ref(),
                |inputs| &mut inputs.front_proxy_ca,
            ),
            tokens(server, callers.token_auth_file.as_ref()),
        ];
        let mut credentials: Vec<_> = credentials.into_iter().flatten().collect();
        credentials
            .iter()
            .try_for_each(|credential| (credential.load)())
            .map_err(Error)?;
        credentials.extend(cluster.map(kubeconfig));

        let mut manifests = ManifestSet::new(routing.manifests.clone(), routing.manifest_limits);
        let update = manifests.load();
        let errors: Vec<_> = update.errors().map(ToString::to_string).collect();
        if !errors.is_empty() {
            return Err(Error(format!(
                "--manifests: correct these, and test with `portico check`:\n{}",
                errors.join("\n")
            )));
        }
        let files = Self {
            credentials,
            manifests,
            store: store.clone(),
        };
        files.apply(update);
        Ok(files)
    }

    pub(crate) fn follow(mut self) {
        for poll in (0..CREDENTIAL_POLLS).cycle() {
            std::thread::sleep(POLL_MANIFESTS);
            if let Some(update) = self.manifests.poll() {
                let (objects, valid) = (update.count, update.errors().next().is_none());
                self.apply(update);
                if valid {
                    tracing::info!(objects, "manifests reloaded");
                }
            }
            if poll == 0 {
                self.credentials.iter_mut().for_each(Credential::poll);
            }
        }
    }

    fn apply(&self, update: Update) {
        for problem in &update.problems {
            match problem.severity {
                Severity::Warning => {
                    tracing::warn!(%problem, "a manifest may not mean what it says");
                }
                Severity::Error => {
                    tracing::error!(%problem, "a manifest is invalid, so its last good content keeps serving");
                }
            }
        }
        self.store.lock().set_manifests(update.objects);
    }
}
