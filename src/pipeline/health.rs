//! Answers health checks. Anyone may ask them at any time, so they go no further down the stack.

use std::rc::Rc;

use super::{
    body::Body,
    layer::{Next, Outcome},
};
use crate::{admin::health::Health, request::Request, route::destination::Destination};

pub(super) async fn answer_checks(
    health: Rc<Health>,
    request: Rc<Request>,
    mut next: impl Next,
) -> Outcome {
    if let Destination::Health(checks) = request.destination.require()? {
        return Ok(health.report(checks, request.target()).map(Body::whole));
    }

    next.call(request).await
}
