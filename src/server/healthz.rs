//! `/healthz`, `/livez` and `/readyz`, which anyone may ask. No backend has a say in them.

use std::{fmt::Write, sync::atomic::Ordering::Relaxed};

use bytes::Bytes;
use http::{Response, StatusCode};

use super::Server;
use crate::api::{status, target::Target};

/// `None` if the path is not one of these. kube-apiserver's own checks, such as `/readyz/etcd`, are not.
pub(super) fn answer(server: &Server, target: &Target) -> Option<Response<Bytes>> {
    let path = target
        .path()
        .strip_prefix('/')
        .filter(|path| !path.starts_with("api"))?;
    let (endpoint, only) = path.split_once('/').unwrap_or((path, ""));
    let mut checks = match endpoint {
        "healthz" | "livez" => vec![("ping", true)],
        "readyz" => vec![
            ("ping", true),
            ("routes", server.registry.snapshot().built.is_some()),
            ("authentication", server.auth.authorities.load().complete),
            (
                "front-proxy-check",
                server
                    .front_of
                    .as_ref()
                    .is_none_or(|cluster| cluster.checked.load(Relaxed)),
            ),
            ("shutdown", !server.state.stopping.load(Relaxed)),
        ],
        _ => return None,
    };
    checks.retain(|(name, _)| only.is_empty() || only == *name);
    if checks.is_empty() {
        return None;
    }
    let (mut report, mut passed) = (String::new(), true);
    for (name, ok) in checks {
        let excluded = target
            .parameters("exclude")
            .any(|excluded| excluded == name);
        passed &= ok || excluded;
        let _ = match (excluded, ok) {
            (true, _) => writeln!(report, "[+]{name} excluded: ok"),
            (_, true) => writeln!(report, "[+]{name} ok"),
            (_, false) => writeln!(report, "[-]{name} failed: reason withheld"),
        };
    }
    let _ = writeln!(
        report,
        "{endpoint} check {}",
        if passed { "passed" } else { "failed" }
    );
    let brief = passed && target.parameter("verbose").is_none();
    let mut response = status::response(
        "text/plain; charset=utf-8",
        if brief { "ok".into() } else { report },
    );
    *response.status_mut() = if passed {
        StatusCode::OK
    } else {
        StatusCode::INTERNAL_SERVER_ERROR
    };
    Some(response)
}
