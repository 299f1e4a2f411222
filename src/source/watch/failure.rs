//! How a list or a watch fails, and what that says about the server.

use std::time::{Duration, SystemTime};

use http::{HeaderMap, StatusCode, header::RETRY_AFTER};
use kube::core::Status;

use crate::api::text;

/// So that a mistaken header cannot stop a watch for good.
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(300);
/// Of an error that is no `Status`, such as a proxy's page.
const MAX_QUOTED_BYTES: usize = 200;

#[derive(Debug, thiserror::Error)]
pub(super) enum Failure {
    #[error("{}", describe(.0))]
    Transport(Box<kube::Error>),
    #[error("{}", text::printable(&status.message))]
    Status {
        status: Box<Status>,
        retry_after: Option<Duration>,
    },
    #[error("the request cannot be built: {0}")]
    Build(#[from] kube::core::request::Error),
    #[error("the answer cannot be decoded: {}", text::chain(.0))]
    Decode(#[from] serde_json::Error),
    #[error("the list has no resource version")]
    NoVersion,
    #[error("the server did not finish in time")]
    Timeout,
    #[error("the watch ended at once")]
    EndedAtOnce,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Cause {
    /// The server, or the way to it, is down.
    Unavailable,
    /// A 401, after which there may be new credentials.
    Unauthenticated,
    Throttled,
    /// The version is too old, or the server has not reached it.
    VersionLost,
    /// Any other 4xx, which takes a person to put right.
    Refused,
    /// An internal error or a garbled answer, which the same request may get for ever.
    Faulty,
    EndedAtOnce,
}

impl From<kube::Error> for Failure {
    fn from(error: kube::Error) -> Self {
        Self::Transport(Box::new(error))
    }
}

impl Failure {
    pub(super) fn of_response(code: StatusCode, headers: &HeaderMap, body: &[u8]) -> Self {
        let mut status: Status = serde_json::from_slice(body).unwrap_or_default();
        status.code = code.as_u16();

        if status.message.is_empty() {
            let start = String::from_utf8_lossy(&body[..body.len().min(MAX_QUOTED_BYTES)]);
            status.message = format!("{code} {}", start.trim());
        }

        Self::Status {
            retry_after: retry_after_header(headers).or(retry_after_detail(&status)),
            status: Box::new(status),
        }
    }

    pub(super) fn of_event(status: Status) -> Self {
        Self::Status {
            retry_after: retry_after_detail(&status),
            status: Box::new(status),
        }
    }

    pub(super) fn cause(&self) -> Cause {
        match self {
            Self::Transport(_) | Self::Timeout => Cause::Unavailable,
            Self::Build(_) | Self::Decode(_) | Self::NoVersion => Cause::Faulty,
            Self::EndedAtOnce => Cause::EndedAtOnce,
            Self::Status { status, .. } if is_version_lost(status) => Cause::VersionLost,
            Self::Status { status, .. } => match status.code {
                401 => Cause::Unauthenticated,
                429 => Cause::Throttled,
                408 | 502..=504 => Cause::Unavailable,
                400..=499 => Cause::Refused,
                _ => Cause::Faulty,
            },
        }
    }

    /// How long the server asked to be left alone. Never zero.
    pub(super) fn retry_after(&self) -> Option<Duration> {
        let Self::Status { retry_after, .. } = self else {
            return None;
        };

        let wait = retry_after.filter(|wait| !wait.is_zero())?;
        Some(wait.min(LONGEST_RETRY_AFTER))
    }
}

fn describe(error: &kube::Error) -> String {
    match error {
        kube::Error::Service(cause) => text::chain(&**cause),
        other => text::chain(other),
    }
}

fn is_version_lost(status: &Status) -> bool {
    let is_too_old = status.code == 410 || matches!(&*status.reason, "Expired" | "Gone");

    let mut causes = status.details.iter().flat_map(|details| &details.causes);
    let is_too_large = causes.any(|cause| cause.reason == "ResourceVersionTooLarge");

    // Some servers give no cause, so client-go reads their message too.
    let says_too_large = status.message.contains("Too large resource version");

    is_too_old || is_too_large || says_too_large
}

fn retry_after_header(headers: &HeaderMap) -> Option<Duration> {
    let value = headers.get(RETRY_AFTER)?.to_str().ok()?;
    if let Ok(seconds) = value.parse() {
        return Some(Duration::from_secs(seconds));
    }

    let moment = httpdate::parse_http_date(value).ok()?;
    moment.duration_since(SystemTime::now()).ok()
}

fn retry_after_detail(status: &Status) -> Option<Duration> {
    let seconds = status.details.as_ref()?.retry_after_seconds;

    Some(Duration::from_secs(seconds.into()))
}
