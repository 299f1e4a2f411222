//! Whom portico believes: CAs, front-proxy headers and the token file, from flags or else the cluster.

use std::{collections::BTreeMap, sync::Arc};

use arc_swap::{ArcSwap, Guard};
use http::HeaderName;
use parking_lot::Mutex;

use super::token_file::TokenFile;
use crate::{api::header, config::Callers, tls::chain::Roots};

/// One consistent set of everything.
#[derive(Debug, Default)]
pub(crate) struct Authorities {
    /// Tells a connection that its verdict on a certificate is out of date.
    pub generation: u64,
    /// False until the cluster's settings have been read.
    pub complete: bool,
    pub client_ca: Option<Arc<Roots>>,
    pub front_proxy: FrontProxy,
    pub tokens: Arc<TokenFile>,
    /// Configured header names that `X-Remote-` does not already cover, each taken as a prefix.
    other_identity_headers: Vec<HeaderName>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct FrontProxy {
    pub ca: Option<Arc<Roots>>,
    /// Empty allows any.
    pub allowed_names: Vec<String>,
    pub username: Vec<HeaderName>,
    pub uid: Vec<HeaderName>,
    pub groups: Vec<HeaderName>,
    pub extra_prefixes: Vec<HeaderName>,
}

impl Authorities {
    /// Whether some server might take this header as a front proxy's word.
    pub(crate) fn is_identity_header(&self, name: &str) -> bool {
        name.starts_with(header::REMOTE_PREFIX)
            || self.other_identity_headers.iter().any(|known| name.starts_with(known.as_str()))
    }
}

/// The `extension-apiserver-authentication` ConfigMap.
#[derive(Debug, Default)]
pub(crate) struct Published {
    client_ca: Option<Arc<Roots>>,
    front_proxy: FrontProxy,
}

impl Published {
    pub(crate) fn parse(data: &BTreeMap<String, String>) -> Result<Self, String> {
        let get = |key: &str| data.get(key).filter(|text| !text.trim().is_empty());
        let roots = |key| {
            get(key)
                .map(|pem| Roots::from_pem(pem.as_bytes()).map(Arc::new).map_err(|error| format!("{key} {error}")))
                .transpose()
        };
        let list = |key: &str| {
            let parsed = get(key).map_or(Ok(None), |json| serde_json::from_str::<Option<Vec<String>>>(json));
            parsed.map(Option::unwrap_or_default).map_err(|error| format!("{key}: {error}"))
        };
        let headers = |key| -> Result<Vec<HeaderName>, String> {
            list(key)?.iter().map(|name| name.trim().parse().map_err(|error| format!("{key}: {error}"))).collect()
        };
        let front_proxy = FrontProxy {
            ca: roots("requestheader-client-ca-file")?,
            allowed_names: list("requestheader-allowed-names")?,
            username: headers("requestheader-username-headers")?,
            uid: headers("requestheader-uid-headers")?,
            groups: headers("requestheader-group-headers")?,
            extra_prefixes: headers("requestheader-extra-headers-prefix")?,
        };
        Ok(Self { client_ca: roots("client-ca-file")?, front_proxy })
    }
}

/// The parts that change while portico runs.
#[derive(Default)]
pub(crate) struct Inputs {
    pub client_ca: Option<Arc<Roots>>,
    pub front_proxy_ca: Option<Arc<Roots>>,
    pub tokens: Arc<TokenFile>,
    pub published: Option<Published>,
}

pub(crate) struct Holder {
    flags: Callers,
    inputs: Mutex<Inputs>,
    current: ArcSwap<Authorities>,
}

impl Holder {
    pub(crate) fn new(flags: Callers, has_cluster: bool) -> Self {
        let holder = Self { flags, inputs: Mutex::default(), current: ArcSwap::default() };
        holder.update(|inputs| inputs.published = (!has_cluster).then(Published::default));
        holder
    }

    pub(crate) fn load(&self) -> Guard<Arc<Authorities>> {
        self.current.load()
    }

    pub(crate) fn update(&self, change: impl FnOnce(&mut Inputs)) {
        let mut inputs = self.inputs.lock();
        change(&mut inputs);
        self.current.store(Arc::new(combine(&self.flags, &inputs, self.load().generation + 1)));
    }
}

fn combine(flags: &Callers, inputs: &Inputs, generation: u64) -> Authorities {
    let nothing = Published::default();
    let published = inputs.published.as_ref().unwrap_or(&nothing);
    let theirs = &published.front_proxy;
    let pick = |flag: &Option<Vec<HeaderName>>, published: &[HeaderName], usual: Option<HeaderName>| {
        flag.clone()
            .unwrap_or_else(|| if published.is_empty() { usual.into_iter().collect() } else { published.to_vec() })
    };
    // The cluster's names describe what its own CA signed, and say nothing of another.
    let same_ca =
        inputs.front_proxy_ca.as_ref().is_none_or(|ours| theirs.ca.as_ref().is_some_and(|ca| ca.overlaps(ours)));
    let mut allowed_names =
        flags.requestheader_allowed_names.clone().or(same_ca.then(|| theirs.allowed_names.clone())).unwrap_or_default();
    if allowed_names == [""] {
        allowed_names.clear();
    }
    let extra = HeaderName::from_static(header::REMOTE_EXTRA_PREFIX);
    let front_proxy = FrontProxy {
        ca: inputs.front_proxy_ca.clone().or(theirs.ca.clone()),
        allowed_names,
        username: pick(&flags.requestheader_username_headers, &theirs.username, Some(header::REMOTE_USER)),
        uid: pick(&flags.requestheader_uid_headers, &theirs.uid, None),
        groups: pick(&flags.requestheader_group_headers, &theirs.groups, Some(header::REMOTE_GROUP)),
        extra_prefixes: pick(&flags.requestheader_extra_headers_prefix, &theirs.extra_prefixes, Some(extra)),
    };
    // The cluster's names count even where a flag replaces them, because its servers still trust them.
    let all = [&front_proxy, theirs]
        .into_iter()
        .flat_map(|it| [&it.username, &it.uid, &it.groups, &it.extra_prefixes])
        .flatten();
    Authorities {
        generation,
        complete: inputs.published.is_some(),
        client_ca: inputs.client_ca.clone().or(published.client_ca.clone()),
        other_identity_headers: all.filter(|name| !name.as_str().starts_with(header::REMOTE_PREFIX)).cloned().collect(),
        front_proxy,
        tokens: inputs.tokens.clone(),
    }
}
