//! Decides whether the caller may act as someone else, and then whether they may make the request.
//! kube-apiserver decides both for the requests that go to it.

use std::rc::Rc;

use super::{
    authenticate::Reviewer,
    layer::{Next, Outcome},
};
use crate::{
    api::status::Status, auth::impersonate, request::Request, route::destination::Destination,
};

pub(super) async fn impersonation(
    reviewer: Rc<Reviewer>,
    request: Rc<Request>,
    mut next: impl Next,
) -> Outcome {
    if portico_decides(&request)?
        && let Some(wanted) = impersonate::requested(request.headers())?
    {
        let caller = request.user.require()?;
        let review = reviewer.auth.impersonate(caller, wanted, &reviewer.client);

        // Rare, so it is boxed rather than made part of every request's future.
        request.impersonated.record(Box::pin(review).await?);
    }

    next.call(request).await
}

pub(super) async fn request(
    reviewer: Rc<Reviewer>,
    request: Rc<Request>,
    mut next: impl Next,
) -> Outcome {
    if portico_decides(&request)? {
        let user = request.acting_user()?;
        let attributes = request.attributes();

        let review = reviewer.auth.authorize(user, attributes, &reviewer.client);
        let decision = request.decision.record(review.await?);
        decision.require_allowed(user, attributes)?;
    }

    next.call(request).await
}

fn portico_decides(request: &Request) -> Result<bool, Status> {
    let destination = request.destination.require()?;

    Ok(!matches!(destination, Destination::Apiserver))
}
