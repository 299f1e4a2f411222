//! Decides whether the caller may act as someone else, and then whether they may make the request.
//! kube-apiserver decides both for the requests that go to it.

use std::rc::Rc;

use super::{
    authenticate::AuthClient,
    layer::{Next, Outcome},
};
use crate::{
    api::status::Status, auth::impersonate, request::Request, route::destination::Destination,
};

/// Records whom the caller asks to act as, once they may take on every part of that identity.
pub(super) async fn impersonation(
    auth_client: Rc<AuthClient>,
    request: Rc<Request>,
    mut next: impl Next,
) -> Outcome {
    if portico_decides(&request)?
        && let Some(wanted) = impersonate::requested(request.headers())?
    {
        let caller = request.user.require()?;
        let review = auth_client
            .auth
            .impersonate(caller, wanted, &auth_client.client);

        // Rare, so it is boxed rather than made part of every request's future.
        request.impersonated.record(Box::pin(review).await?);
    }

    next.call(request).await
}

/// Records the decision on the request itself, and lets only an allowed one go on.
pub(super) async fn request(
    auth_client: Rc<AuthClient>,
    request: Rc<Request>,
    mut next: impl Next,
) -> Outcome {
    if portico_decides(&request)? {
        let user = request.acting_user()?;
        let attributes = request.attributes();

        let review = auth_client
            .auth
            .authorize(user, attributes, &auth_client.client);
        let decision = request.decision.record(review.await?);
        decision.require_allowed(user, attributes)?;
    }

    next.call(request).await
}

fn portico_decides(request: &Request) -> Result<bool, Status> {
    let destination = request.destination.require()?;

    Ok(!matches!(destination, Destination::Apiserver))
}
