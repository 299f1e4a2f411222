//! The bottom of the stack: takes a request to its destination.

use std::{rc::Rc, sync::Arc};

use http::{Method, StatusCode, header};

use super::{
    body::{self, Body},
    layer::Outcome,
};
use crate::{
    admin::reports::Reports,
    api::status::Status,
    discovery::{
        documents::{Answer, Documents},
        list_watch::Content,
        openapi::v3,
    },
    proxy::{apiserver::ApiserverProxy, backend::BackendProxy},
    request::Request,
    route::destination::{Choice, Destination, Document, Report},
    upstream::Client,
};

pub(super) struct Dispatcher {
    pub backends: BackendProxy,
    /// Set if portico is in front of it.
    pub apiserver: Option<ApiserverProxy>,
    pub documents: Arc<Documents>,
    pub reports: Arc<Reports>,
    pub client: Client,
}

impl Dispatcher {
    pub(super) async fn dispatch(self: Rc<Self>, request: Rc<Request>) -> Outcome {
        // What portico answers itself is rare, and boxed so that a forwarded request stays small.
        match request.destination.require()? {
            Destination::Backend(choice) => self.ask_backend(&request, choice).await,
            Destination::Apiserver => self.ask_apiserver(&request).await,
            Destination::Discovery(document) => Box::pin(self.document(&request, document)).await,
            Destination::Admin(None) | Destination::NotFound => Err(Status::not_found()),
            Destination::Admin(Some(report)) => Box::pin(self.report(&request, *report)).await,
            Destination::Health(_) => Err(Status::internal("the health check went unanswered")),
        }
    }

    async fn ask_backend(&self, request: &Request, choice: &Choice) -> Outcome {
        let forwarded = self.backends.forward(request, choice).await?;

        Ok(body::from_upstream(forwarded))
    }

    async fn ask_apiserver(&self, request: &Request) -> Outcome {
        let apiserver = self.apiserver.as_ref().ok_or_else(Status::not_found)?;
        let forwarded = apiserver.forward(request).await?;

        Ok(body::from_upstream(forwarded))
    }

    async fn document(&self, request: &Request, document: &Document) -> Outcome {
        require_read(request)?;

        match self.documents.get(request, document, &self.client).await? {
            Answer::Here(response) => Ok(response.map(|content| match content {
                Content::Whole(bytes) => Body::whole(bytes),
                Content::Events(events) => Body::events(events),
            })),
            Answer::AtApiserver => self.ask_apiserver(request).await,
            Answer::AtBackend { choice, is_current } => {
                let mut response = self.ask_backend(request, choice).await?;

                let says_nothing = !response.headers().contains_key(header::CACHE_CONTROL);
                if is_current && says_nothing && response.status() == StatusCode::OK {
                    v3::mark_immutable(response.headers_mut());
                }

                Ok(response)
            }
        }
    }

    async fn report(&self, request: &Request, report: Report) -> Outcome {
        require_read(request)?;

        let response = self.reports.get(request, report, &self.client).await?;
        Ok(response.map(Body::whole))
    }
}

/// What portico answers itself is read-only, and only for those who are authorized.
fn require_read(request: &Request) -> Result<(), Status> {
    request.authorized_user()?;

    match request.head.method {
        Method::GET | Method::HEAD => Ok(()),
        _ => Err(Status::method_not_allowed()),
    }
}
