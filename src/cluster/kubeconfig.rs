//! Reads and merges kubeconfig files, and picks a context's cluster and user.
//!
//! kube's reader refuses much that kubectl takes, such as a null or a half-filled entry that is not
//! in use. Here, as in Go, a field that is missing, null or empty is simply unset. No type is
//! `Debug`, since they hold secrets.

use std::{
    collections::BTreeMap,
    env,
    fs::File,
    io,
    path::{MAIN_SEPARATOR, Path, PathBuf},
};

use serde::{Deserialize, Deserializer};
use serde_json::Value;

use crate::{api::text, net::file};

/// Far above any kubeconfig.
const MAX_FILE_SIZE: u64 = 64 << 20;
/// The extension of a cluster that is meant for credential plugins.
const PLUGIN_EXTENSION: &str = "client.authentication.k8s.io/exec";

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    /// The caller named the file, and names it again in its own message.
    #[error(transparent)]
    Read(io::Error),
    #[error("failed to read kubeconfig from {path:?}: {error}")]
    ReadDefault { path: PathBuf, error: io::Error },
    #[error("failed to find the path of kubeconfig")]
    NoHome,
    /// The parser's own message may quote the file, tokens and all.
    #[error("failed to parse kubeconfig YAML: error at line {line} column {column}")]
    ParseAt { line: u64, column: u64 },
    #[error("failed to parse kubeconfig YAML")]
    Parse,
    #[error("failed to determine current context")]
    NoCurrentContext,
    #[error("failed to load current context: {}", text::printable(.0))]
    UnknownContext(String),
    #[error("failed to load the cluster of context: {}", text::printable(.0))]
    UnknownCluster(String),
}

/// A value for which null means the default.
#[derive(Clone, Default, PartialEq)]
pub(super) struct Nullable<T>(pub T);

pub(super) type Text = Nullable<String>;
pub(super) type List<T> = Nullable<Vec<Nullable<T>>>;
pub(super) type Map<T> = Nullable<BTreeMap<String, T>>;

impl<'de, T: Deserialize<'de> + Default> Deserialize<'de> for Nullable<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let value = Option::deserialize(deserializer)?;

        Ok(Self(value.unwrap_or_default()))
    }
}

impl Text {
    /// `None` if it is empty.
    pub(super) fn get(&self) -> Option<&str> {
        (!self.0.is_empty()).then_some(&self.0)
    }

    /// A relative path starts at the kubeconfig's folder.
    fn resolve_path(&mut self, folder: &Path) {
        if let Some(path) = self.get() {
            self.0 = folder.join(path).to_string_lossy().into_owned();
        }
    }
}

impl<T> List<T> {
    pub(super) fn iter(&self) -> impl Iterator<Item = &T> {
        self.0.iter().map(|item| &item.0)
    }

    fn iter_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.0.iter_mut().map(|item| &mut item.0)
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub(super) struct Kubeconfig {
    current_context: Text,
    contexts: List<NamedContext>,
    clusters: List<NamedCluster>,
    users: List<NamedUser>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct NamedContext {
    name: Text,
    context: Nullable<Context>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct NamedCluster {
    name: Text,
    cluster: Nullable<Cluster>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct NamedUser {
    name: Text,
    user: Nullable<User>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Context {
    cluster: Text,
    user: Text,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub(super) struct Cluster {
    pub server: Text,
    pub tls_server_name: Text,
    pub insecure_skip_tls_verify: Nullable<bool>,
    pub certificate_authority: Text,
    pub certificate_authority_data: Text,
    pub proxy_url: Text,
    pub disable_compression: Nullable<bool>,
    pub extensions: List<Extension>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub(super) struct Extension {
    name: Text,
    extension: Value,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub(super) struct User {
    pub client_certificate: Text,
    pub client_certificate_data: Text,
    pub client_key: Text,
    pub client_key_data: Text,
    pub token: Text,
    #[serde(rename = "tokenFile")]
    pub token_file: Text,
    pub username: Text,
    pub password: Text,
    #[serde(rename = "as")]
    pub as_user: Text,
    pub as_uid: Text,
    pub as_groups: List<String>,
    pub as_user_extra: Map<List<String>>,
    pub auth_provider: Option<AuthProvider>,
    pub exec: Option<Exec>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub(super) struct AuthProvider {
    pub name: Text,
    pub config: Map<Text>,
}

#[derive(Clone, Default, Deserialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Exec {
    pub api_version: Text,
    pub command: Text,
    pub args: List<String>,
    pub env: List<Variable>,
    pub install_hint: Text,
    pub interactive_mode: Text,
    pub provide_cluster_info: Nullable<bool>,
}

#[derive(Clone, Default, Deserialize, PartialEq)]
#[serde(default)]
pub(super) struct Variable {
    pub name: Text,
    pub value: Text,
}

/// What one context names.
pub(super) struct Selection {
    pub cluster: Cluster,
    pub user: User,
}

impl Cluster {
    /// What the cluster has to tell credential plugins.
    pub(super) fn plugin_config(&self) -> Option<&Value> {
        let mut extensions = self.extensions.iter();
        let found = extensions.find(|extension| extension.name.0 == PLUGIN_EXTENSION)?;

        Some(&found.extension)
    }
}

impl Kubeconfig {
    pub(super) fn read(path: &Path) -> Result<Self, Error> {
        let content = file::read_text(path).map_err(Error::Read)?;

        Self::parse(&content, path)
    }

    /// Merges the files of `KUBECONFIG`, or else reads `~/.kube/config`.
    pub(super) fn read_default() -> Result<Self, Error> {
        let list = env::var_os("KUBECONFIG").unwrap_or_default();
        let mut paths: Vec<_> = env::split_paths(&list).collect();
        paths.retain(|path| !path.as_os_str().is_empty());

        if paths.is_empty() {
            let home = env::home_dir().ok_or(Error::NoHome)?;
            paths.push(home.join(".kube/config"));
        }

        Self::read_all(paths)
    }

    /// Skips files that do not exist, unless none does.
    pub(super) fn read_all(mut paths: Vec<PathBuf>) -> Result<Self, Error> {
        let is_missing = |path: &PathBuf| matches!(path.try_exists(), Ok(false));
        if !paths.iter().all(is_missing) {
            paths.retain(|path| !is_missing(path));
        }

        let mut merged = Self::default();
        for path in paths {
            match read_once(&path) {
                Ok(content) => merged.append(Self::parse(&content, &path)?),
                Err(error) => return Err(Error::ReadDefault { path, error }),
            }
        }

        Ok(merged)
    }

    /// A user that the context lacks, or that does not exist, has no credentials.
    pub(super) fn select(&self, context: Option<&str>) -> Result<Selection, Error> {
        let chosen = context.filter(|name| !name.is_empty());
        let name = chosen.unwrap_or(&self.current_context.0);

        let context = match self.contexts.iter().find(|entry| entry.name.0 == name) {
            Some(entry) => &entry.context.0,
            None if name.is_empty() => return Err(Error::NoCurrentContext),
            None => return Err(Error::UnknownContext(name.to_owned())),
        };

        let mut clusters = self.clusters.iter();
        let Some(cluster) = clusters.find(|entry| entry.name == context.cluster) else {
            return Err(Error::UnknownCluster(context.cluster.0.clone()));
        };
        let user = self.users.iter().find(|entry| entry.name == context.user);

        Ok(Selection {
            cluster: cluster.cluster.0.clone(),
            user: user.map(|entry| entry.user.0.clone()).unwrap_or_default(),
        })
    }

    fn parse(content: &str, path: &Path) -> Result<Self, Error> {
        let mut merged = Self::default();
        for document in parse_documents(content)? {
            merged.append(document);
        }

        merged.resolve_paths(path.parent().unwrap_or(Path::new("")));
        Ok(merged)
    }

    /// The first entry of a name wins, and so does the first current context.
    fn append(&mut self, later: Self) {
        if self.current_context.get().is_none() {
            self.current_context = later.current_context;
        }

        self.contexts.0.extend(later.contexts.0);
        self.clusters.0.extend(later.clusters.0);
        self.users.0.extend(later.users.0);
    }

    fn resolve_paths(&mut self, folder: &Path) {
        for entry in self.clusters.iter_mut() {
            entry.cluster.0.certificate_authority.resolve_path(folder);
        }

        for entry in self.users.iter_mut() {
            let user = &mut entry.user.0;
            user.client_certificate.resolve_path(folder);
            user.client_key.resolve_path(folder);
            user.token_file.resolve_path(folder);

            // A bare name is looked up in `PATH`.
            if let Some(exec) = &mut user.exec
                && exec.command.0.contains(MAIN_SEPARATOR)
            {
                exec.command.resolve_path(folder);
            }
        }
    }
}

/// A command reads its kubeconfig only once, so that may be a pipe or `/dev/null`.
fn read_once(path: &Path) -> io::Result<String> {
    let bytes = file::read_limited(File::open(path)?, MAX_FILE_SIZE)?;

    file::decode(&bytes)
}

fn parse_documents(content: &str) -> Result<Vec<Kubeconfig>, Error> {
    // YAML lacks some of JSON's escapes.
    if content.trim_start().starts_with('{')
        && let Ok(document) = serde_json::from_str(content)
    {
        return Ok(vec![document]);
    }

    let mut options = serde_saphyr::Options::default();
    options.duplicate_keys = serde_saphyr::DuplicateKeyPolicy::LastWins;
    options.with_snippet = false;
    // A name such as 1234e567 looks like a number that is too large.
    options.non_finite_float_policy = serde_saphyr::NonFiniteFloatPolicy::AsString;
    if let Some(budget) = &mut options.budget {
        // One CA anchor for hundreds of clusters is normal.
        budget.enforce_alias_anchor_ratio = false;
    }

    let documents = serde_saphyr::from_multiple_with_options(content, options);
    documents.map_err(|error| match error.location() {
        Some(location) => Error::ParseAt {
            line: location.line(),
            column: location.column(),
        },
        None => Error::Parse,
    })
}
