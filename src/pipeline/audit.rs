//! Records each request in the audit log, unless kube-apiserver has it in its own.

use std::rc::Rc;

use futures_util::FutureExt;

use super::layer::{Next, Outcome};
use crate::{
    audit::{log::AuditLog, trail::Unanswered},
    request::{Recipient, Request},
};

/// Neither this nor a layer above it is an `async fn`, which would do nothing until it is polled.
/// hyper drops the future unpolled if the caller leaves along with the request.
#[expect(clippy::needless_pass_by_value, reason = "the signature of a layer")]
pub(super) fn record(
    log: Rc<Option<AuditLog>>,
    request: Rc<Request>,
    mut next: impl Next,
) -> impl Future<Output = Outcome> {
    let trail = Option::as_ref(&log).map(|log| Unanswered::new(log, &request));
    let outcome = next.call(request.clone());

    outcome.map(move |mut outcome| {
        if let Some(trail) = trail {
            settle(trail, &request, &mut outcome);
        }

        outcome
    })
}

fn settle(trail: Unanswered, request: &Request, outcome: &mut Outcome) {
    let is_for_apiserver = matches!(request.recipient(), Some(Recipient::Apiserver));

    match outcome {
        Err(refusal) => trail.refuse(refusal),
        Ok(_) if is_for_apiserver => trail.discard(),
        Ok(response) => {
            let answered = trail.answer(response.status());
            response.body_mut().audit = Some(Box::new(answered));
        }
    }
}
