//! Walks one request from its path to a backend's answer, and says what to change where it fails.

mod connection;

use std::sync::Arc;

use http::{Method, Uri};
use serde::{Deserialize, Serialize};

use crate::{
    api::{
        api_service::{Location, Name},
        attributes::Attributes,
        endpoint_slice::Condition,
        names,
        origin::Source,
        status::Status,
        target::Target,
    },
    auth::authorities::problem::Problem,
    resolve::{self, Candidate, Distance, Via},
    route::{
        backend::Backend,
        snapshot::{Route, Snapshot},
    },
    tls::identity::Identity,
    upstream::Client,
};

/// How many endpoints are listed, and how many are tried.
const MAX_ENDPOINTS: usize = 50;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Stage {
    Authentication,
    Apiservice,
    Rule,
    Service,
    Port,
    Endpoints,
    Tcp,
    Tls,
    ProxyCertificate,
    Discovery,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Outcome {
    Ok,
    /// Some endpoints or callers fail here, and others do not.
    Warning,
    Failed,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Step {
    #[serde(rename = "step")]
    pub stage: Stage,
    pub outcome: Outcome,
    pub summary: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub details: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub remedy: Option<String>,
}

/// The steps that were reached. Only the last can have failed.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Explanation {
    pub path: String,
    pub ok: bool,
    pub steps: Vec<Step>,
}

impl Step {
    fn ok(stage: Stage, summary: impl Into<String>) -> Self {
        Self {
            stage,
            outcome: Outcome::Ok,
            summary: summary.into(),
            details: Vec::new(),
            remedy: None,
        }
    }

    fn failed(stage: Stage, summary: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self {
            outcome: Outcome::Failed,
            remedy: Some(remedy.into()),
            ..Self::ok(stage, summary)
        }
    }
}

pub(crate) struct Explainer<'a> {
    pub snapshot: &'a Snapshot,
    pub client: &'a Client,
    pub identity: Option<&'a Arc<Identity>>,
    /// Whether other paths go to kube-apiserver.
    pub in_front: bool,
    pub problems: &'a [Problem],
}

impl Explainer<'_> {
    pub(crate) async fn explain(&self, path: &str) -> Result<Explanation, Status> {
        let bad = |error: &dyn std::fmt::Display| {
            Status::bad_request(format!("{path:?} is not a request path: {error}"))
        };
        let uri: Uri = path.parse().map_err(|error| bad(&error))?;
        let target = Target::parse(&uri).map_err(|error| bad(&error))?;
        let attributes = Attributes::parse(&Method::GET, &target).map_err(|error| bad(&error))?;
        let route = self.snapshot.find(target.path());
        let mut steps: Vec<_> = self.problems.iter().map(authentication_warning).collect();
        steps.extend(
            match route.and_then(|route| Some((route, route.choose(attributes.resource.as_ref())?)))
            {
                Some((route, (backend, rule))) => self.walk(route, backend, rule).await,
                None => vec![self.unrouted(target.path(), route.map(|route| &route.spec.name))],
            },
        );
        let failed = steps
            .iter()
            .position(|step| step.outcome == Outcome::Failed);
        steps.truncate(failed.map_or(steps.len(), |index| index + 1));
        Ok(Explanation {
            path: path.into(),
            ok: failed.is_none(),
            steps,
        })
    }

    fn unrouted(&self, path: &str, local: Option<&Name>) -> Step {
        let segments: Vec<_> = path.split('/').collect();
        match (local, &segments[..]) {
            (Some(name), _) if self.in_front => Step::ok(
                Stage::Apiservice,
                format!("{name} is served through kube-apiserver"),
            ),
            (Some(name), _) => Step::failed(
                Stage::Apiservice,
                format!("{name} is local, and portico is not in front of a cluster"),
                "give it a spec.service",
            ),
            (None, ["", "apis", group, version, ..])
                if !version.is_empty() && *group != crate::api::api_service::GROUP =>
            {
                let name = format!("{version}.{group}");
                let hint = names::suggestion(
                    &name,
                    self.snapshot.routes().map(|route| route.spec.name.as_str()),
                );
                Step::failed(
                    Stage::Apiservice,
                    format!("there is no APIService {name}"),
                    format!("register it, or correct the path{hint}"),
                )
            }
            _ if self.in_front => Step::ok(
                Stage::Apiservice,
                "no backend serves this path: portico or kube-apiserver answers it",
            ),
            _ => Step::failed(
                Stage::Apiservice,
                "no backend serves this path",
                "give a path under /apis/GROUP/VERSION",
            ),
        }
    }

    async fn walk(&self, route: &Route, backend: &Backend, rule: Option<usize>) -> Vec<Step> {
        let source = if route.spec.source == Source::Manifest {
            "a manifest"
        } else {
            "the cluster"
        };
        let mut steps = vec![Step::ok(
            Stage::Apiservice,
            format!("{}, from {source}", route.spec.name),
        )];
        if route.is_shared() {
            let why = rule.map_or("no rule matches, so".into(), |index| {
                format!("rules[{index}] ({}) matches, so", route.rules[index])
            });
            steps.push(Step::ok(
                Stage::Rule,
                format!("{why} the backend is {}", backend.name),
            ));
        }
        steps.extend(resolving(backend));
        if backend.resolution.outcome.is_err() {
            return steps;
        }
        let connecting = connection::walk(self, &route.spec.name, backend).await;
        // An address that cannot be reached is only a symptom if the objects already say why.
        if connecting
            .first()
            .is_some_and(|tcp| tcp.outcome == Outcome::Failed)
            && let Some(cause) = root_cause(backend)
        {
            steps.retain(|step| step.stage < cause.stage);
            steps.push(Step {
                details: connecting
                    .into_iter()
                    .take(1)
                    .flat_map(|tcp| tcp.details)
                    .collect(),
                ..cause
            });
            return steps;
        }
        steps.extend(connecting);
        steps
    }
}

fn authentication_warning(problem: &Problem) -> Step {
    let step = Step::failed(Stage::Authentication, problem.to_string(), problem.remedy());

    Step {
        outcome: Outcome::Warning,
        ..step
    }
}

fn root_cause(backend: &Backend) -> Option<Step> {
    match (&backend.resolution.outcome, &backend.spec.location) {
        (Ok(Via::UnknownService), Location::Service { key, .. }) => Some(Step::failed(
            Stage::Service,
            format!(
                "{} is not present, and its DNS name leads nowhere",
                resolve::describe(key)
            ),
            "create the Service, or correct the name and namespace in the APIService",
        )),
        (Ok(Via::ClusterIp(Some(lack))), _) => Some(resolver_failure(lack)),
        _ => None,
    }
}

fn resolver_failure(error: &resolve::Error) -> Step {
    let (stage, remedy) = match error {
        resolve::Error::UnsupportedType { .. } => (Stage::Service, "use ClusterIP, NodePort, LoadBalancer or ExternalName".into()),
        resolve::Error::Port { listed, .. } => {
            let listed: Vec<_> = listed.iter().map(ToString::to_string).collect();
            (Stage::Port, format!("set spec.service.port to a port of the Service ({}), not to its targetPort", listed.join(", ")))
        }
        resolve::Error::NoSlices { .. } => (Stage::Endpoints, "check the Service's selector, or add an EndpointSlice with its name as the label kubernetes.io/service-name".into()),
        resolve::Error::NoEndpoints { .. } => (Stage::Endpoints, "get a Pod ready, and check that the Service selects it and that the port names agree".into()),
    };
    Step::failed(stage, error.to_string(), remedy)
}

fn resolving(backend: &Backend) -> Vec<Step> {
    let resolution = &backend.resolution;
    let details = resolution
        .candidates
        .iter()
        .take(MAX_ENDPOINTS)
        .map(|candidate| describe(candidate, backend))
        .collect();
    let Location::Service { key, port } = &backend.spec.location else {
        return vec![Step::ok(
            Stage::Service,
            format!("none: the manifest gives the URL {}", backend.spec.location),
        )];
    };
    let mut steps = vec![
        Step::ok(Stage::Service, key.to_string()),
        Step::ok(Stage::Port, port.to_string()),
    ];
    let last = match &resolution.outcome {
        Err(error) => resolver_failure(error),
        Ok(Via::Endpoints) => Step::ok(
            Stage::Endpoints,
            format!(
                "{} of {} in use",
                resolution.chosen().count(),
                resolution.candidates.len()
            ),
        ),
        Ok(Via::ClusterIp(_)) => Step::ok(Stage::Endpoints, "the cluster IP"),
        Ok(Via::ExternalName) => Step::ok(Stage::Endpoints, "the Service's external name"),
        Ok(Via::Apiserver | Via::Url) => Step::ok(Stage::Endpoints, "kube-apiserver itself"),
        Ok(Via::UnknownService) => Step::ok(
            Stage::Endpoints,
            "the DNS name, since the Service is not known",
        ),
        Ok(Via::UnallocatedService) => Step::ok(
            Stage::Endpoints,
            "the DNS name, since the Service has no cluster IP and no slices",
        ),
    };
    steps.retain(|step| step.stage < last.stage);
    steps.push(Step { details, ..last });
    steps
}

fn describe(candidate: &Candidate, backend: &Backend) -> String {
    let best = backend
        .resolution
        .chosen()
        .map(|it| it.tier)
        .min()
        .unwrap_or_default();
    let standing = match candidate.excluded {
        Some(why) => format!("out: {why}"),
        None if candidate.tier.other_family && !best.other_family => {
            "in reserve: not the Service's primary IP family".into()
        }
        None if candidate.tier > best => "in reserve: others are closer".into(),
        None if candidate.condition == Condition::Draining => {
            "in: terminating, but serving while none is ready".into()
        }
        None if candidate.tier.distance == Distance::SameNode => "in: ready, on this node".into(),
        None if candidate.tier.distance == Distance::SameZone => "in: ready, in this zone".into(),
        None if backend.resolution.outcome == Ok(Via::Endpoints) => "in: ready".into(),
        None => "in".into(),
    };
    format!("{} {standing}", candidate.address)
}
