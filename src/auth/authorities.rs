//! Whom portico believes: CAs, front-proxy headers and tokens, from flags or else the cluster.

mod belief;
pub(crate) mod problem;
pub(crate) mod published;

use std::{collections::BTreeMap, sync::Arc};

use arc_swap::{ArcSwap, Guard};
use http::HeaderName;
use jiff::Timestamp;
use parking_lot::Mutex;

use super::token_file::TokenFile;
use crate::{
    api::header,
    config::{Callers, Placement},
    tls::{certificate_request::CertificateRequest, roots::Roots},
};
use belief::{AllowedNames, Belief};
use problem::Problem;
use published::{IdentityHeaders, Key, Published};

/// One consistent set of everything. The default believes nobody.
#[derive(Debug, Default)]
pub(crate) struct Authorities {
    /// Tells a connection that its verdict on a certificate is out of date.
    pub generation: u64,
    /// False until the cluster's settings are known. No request is served before that.
    pub complete: bool,
    pub client_ca: Roots,
    pub front_proxy: FrontProxy,
    /// Whom kube-apiserver may take for a front proxy, believed here or not.
    pub possible_front_proxy: FrontProxy,
    pub tokens: Arc<TokenFile>,
    pub problems: Vec<Problem>,
    /// Configured header names that `X-Remote-` does not already cover, each taken as a prefix.
    other_identity_headers: Vec<HeaderName>,
}

#[derive(Debug, Default)]
pub(crate) struct FrontProxy {
    pub ca: Roots,
    pub allowed_names: AllowedNames,
    pub headers: IdentityHeaders,
}

impl Authorities {
    /// Whether some server might take this header as a front proxy's word.
    pub(crate) fn is_identity_header(&self, name: &str) -> bool {
        name.starts_with(header::REMOTE_PREFIX)
            || self
                .other_identity_headers
                .iter()
                .any(|known| name.starts_with(known.as_str()))
    }
}

/// The parts that change while portico runs.
#[derive(Default)]
pub(crate) struct Inputs {
    pub client_ca: Option<Roots>,
    pub front_proxy_ca: Option<Roots>,
    pub tokens: Arc<TokenFile>,
    /// From the kube-apiservers' handshakes. Empty until one has been reached.
    pub certificate_requests: Vec<CertificateRequest>,
    /// The ConfigMap's first and last content that could be read.
    first: Option<Published>,
    latest: Option<Published>,
    /// What is wrong with it at present.
    fault: Option<Problem>,
}

impl Inputs {
    /// Takes the ConfigMap's `data`, or `None` if there is no ConfigMap.
    pub(crate) fn publish(&mut self, data: Option<&BTreeMap<String, String>>) {
        match data.map(Published::parse) {
            None => self.fault = Some(Problem::Missing),
            Some(Err(unreadable)) => self.fault = Some(Problem::Unreadable(unreadable)),
            Some(Ok(published)) => {
                self.first.get_or_insert_with(|| published.clone());
                self.latest = Some(published);
                self.fault = None;
            }
        }
    }

    /// A kube-apiserver without any CA never writes the ConfigMap.
    fn has_nothing_to_publish(&self) -> bool {
        let takes_no_certificate =
            |request: &CertificateRequest| *request == CertificateRequest::Absent;

        self.fault == Some(Problem::Missing)
            && self.certificate_requests.iter().all(takes_no_certificate)
    }
}

/// Holds the current authorities, which a request reads without a lock.
pub(crate) struct Holder {
    flags: Callers,
    /// `None` with no cluster.
    placement: Option<Placement>,
    inputs: Mutex<Inputs>,
    current: ArcSwap<Authorities>,
}

impl Holder {
    pub(crate) fn new(flags: Callers, placement: Option<Placement>) -> Self {
        let holder = Self {
            flags,
            placement,
            inputs: Mutex::default(),
            current: ArcSwap::default(),
        };
        holder.update(|_| {});

        holder
    }

    pub(crate) fn load(&self) -> Guard<Arc<Authorities>> {
        self.current.load()
    }

    pub(crate) fn update(&self, change: impl FnOnce(&mut Inputs)) {
        let mut inputs = self.inputs.lock();
        change(&mut inputs);

        let old = self.current.load_full();
        let new = Authorities {
            generation: old.generation + 1,
            ..self.combine(&inputs)
        };
        log_changes(&old, &new);

        self.current.store(Arc::new(new));
    }

    fn combine(&self, inputs: &Inputs) -> Authorities {
        let has_cluster = self.placement.is_some();
        if has_cluster && inputs.certificate_requests.is_empty() {
            return Authorities::default();
        }

        let expects_config_map = has_cluster && !inputs.has_nothing_to_publish();
        let fault = inputs.fault.clone().filter(|_| expects_config_map);
        if expects_config_map && inputs.latest.is_none() {
            return Authorities {
                problems: Vec::from_iter(fault),
                ..Authorities::default()
            };
        }

        let nothing = Published::default();
        let mut belief = Belief {
            in_front: self.placement == Some(Placement::Front),
            first: inputs.first.as_ref().unwrap_or(&nothing),
            latest: inputs.latest.as_ref().unwrap_or(&nothing),
            requests: &inputs.certificate_requests,
            now: Timestamp::now(),
            problems: Vec::from_iter(fault),
        };

        let client_ca = match &inputs.client_ca {
            Some(roots) => roots.clone(),
            None => belief.roots(Key::ClientCa, |published| &published.client_ca),
        };
        let front_proxy = self.front_proxy(inputs, &mut belief);
        let other_identity_headers = self.other_identity_headers(&belief);

        Authorities {
            generation: 0,
            complete: true,
            client_ca,
            front_proxy,
            possible_front_proxy: FrontProxy {
                ca: belief.latest.front_proxy_ca.clone(),
                allowed_names: AllowedNames::listed(&belief.latest.allowed_names),
                headers: belief.latest.headers.clone(),
            },
            tokens: inputs.tokens.clone(),
            problems: belief.problems,
            other_identity_headers,
        }
    }

    fn front_proxy(&self, inputs: &Inputs, belief: &mut Belief<'_>) -> FrontProxy {
        let ca = match &inputs.front_proxy_ca {
            Some(roots) => roots.clone(),
            None => belief.roots(Key::FrontProxyCa, |published| &published.front_proxy_ca),
        };
        let allowed_names = self.allowed_names(inputs, belief);

        match self.headers(inputs, belief) {
            Some(headers) => FrontProxy {
                ca,
                allowed_names,
                headers,
            },
            None => FrontProxy::default(),
        }
    }

    fn allowed_names(&self, inputs: &Inputs, belief: &mut Belief<'_>) -> AllowedNames {
        match self.flags.requestheader_allowed_names.as_deref() {
            Some([only]) if only.is_empty() => return AllowedNames::Any,
            Some(names) => return AllowedNames::listed(names),
            None => {}
        }

        // The cluster's names describe what its own CA signed, and say nothing of another.
        if let Some(own) = &inputs.front_proxy_ca
            && !own.overlaps(&belief.first.front_proxy_ca)
            && !own.overlaps(&belief.latest.front_proxy_ca)
        {
            return AllowedNames::Any;
        }

        // Nothing can tell a retired name from a second front proxy. An operator who gives a CA by
        // flag keeps the whole list, and is warned.
        belief.allowed_names(inputs.client_ca.is_some() || inputs.front_proxy_ca.is_some())
    }

    fn headers(&self, inputs: &Inputs, belief: &mut Belief<'_>) -> Option<IdentityHeaders> {
        let mut pick = |flag: &Option<Vec<HeaderName>>, key, of, usual: Option<HeaderName>| {
            if let Some(names) = flag {
                return Some(names.clone());
            }

            // With the cluster's CA, an empty list means that kube-apiserver reads no such header.
            let published = belief.headers(key, of)?;
            if published.is_empty() && inputs.front_proxy_ca.is_some() {
                return Some(Vec::from_iter(usual));
            }

            Some(published)
        };

        let flags = &self.flags;
        let username = pick(
            &flags.requestheader_username_headers,
            Key::UsernameHeaders,
            |published| &published.headers.username,
            Some(header::REMOTE_USER),
        );
        let uid = pick(
            &flags.requestheader_uid_headers,
            Key::UidHeaders,
            |published| &published.headers.uid,
            None,
        );
        let groups = pick(
            &flags.requestheader_group_headers,
            Key::GroupHeaders,
            |published| &published.headers.groups,
            Some(header::REMOTE_GROUP),
        );
        let extra_prefixes = pick(
            &flags.requestheader_extra_headers_prefix,
            Key::ExtraPrefixes,
            |published| &published.headers.extra_prefixes,
            Some(HeaderName::from_static(header::REMOTE_EXTRA_PREFIX)),
        );

        Some(IdentityHeaders {
            username: username?,
            uid: uid?,
            groups: groups?,
            extra_prefixes: extra_prefixes?,
        })
    }

    /// The cluster's names count even where portico does not believe them, because its servers do.
    fn other_identity_headers(&self, belief: &Belief<'_>) -> Vec<HeaderName> {
        let flags = [
            &self.flags.requestheader_username_headers,
            &self.flags.requestheader_uid_headers,
            &self.flags.requestheader_group_headers,
            &self.flags.requestheader_extra_headers_prefix,
        ];
        let from_flags = flags.into_iter().flatten().flatten();
        let published = belief
            .first
            .headers
            .all()
            .chain(belief.latest.headers.all());

        let is_other = |name: &&HeaderName| !name.as_str().starts_with(header::REMOTE_PREFIX);
        from_flags
            .chain(published)
            .filter(is_other)
            .cloned()
            .collect()
    }
}

fn log_changes(old: &Authorities, new: &Authorities) {
    let is_new = |problem: &&Problem| !old.problems.contains(problem);

    for problem in new.problems.iter().filter(is_new) {
        let remedy = problem.remedy();

        match problem {
            _ if !new.complete => tracing::error!(%remedy, "{problem}, so no request is served"),
            Problem::Missing | Problem::Unreadable(_) => {
                tracing::error!(%remedy, "{problem}, so its last good content stays");
            }
            _ => tracing::warn!(%remedy, "{problem}"),
        }
    }

    if new.problems.is_empty() && !old.problems.is_empty() {
        tracing::info!("the ConfigMap {} is in order again", published::NAME);
    }
}

#[cfg(test)]
mod tests;
