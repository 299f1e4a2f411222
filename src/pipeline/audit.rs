//! Records each request in the audit log, unless kube-apiserver has it in its own.

use std::rc::Rc;

use super::layer::{Next, Outcome};
use crate::{
    audit::{log::AuditLog, trail::Unanswered},
    request::{Recipient, Request},
};

pub(super) async fn record(
    log: Rc<Option<AuditLog>>,
    request: Rc<Request>,
    mut next: impl Next,
) -> Outcome {
    let trail = Option::as_ref(&log).map(|log| Unanswered::new(log, &request));
    let mut outcome = next.call(request.clone()).await;

    if let Some(trail) = trail {
        settle(trail, &request, &mut outcome);
    }

    outcome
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
