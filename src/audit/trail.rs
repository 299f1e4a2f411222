//! Follows one request to its end, so that it is audited however it ends.

use std::rc::Rc;

use http::StatusCode;
use jiff::Timestamp;

use super::{
    event::{Event, ResponseStatus, Stage},
    log::AuditLog,
};
use crate::{api::status::Status, request::Request};

/// A request that has no response yet. Dropping it records that the caller left.
pub(crate) struct Unanswered {
    log: AuditLog,
    request: Rc<Request>,
    received: Timestamp,
    is_settled: bool,
}

/// A response on its way. Dropping it records that the response is complete.
pub(crate) struct Answered {
    log: AuditLog,
    event: Event,
}

impl Unanswered {
    pub(crate) fn new(log: &AuditLog, request: &Rc<Request>) -> Self {
        Self {
            log: log.clone(),
            request: request.clone(),
            received: Timestamp::now(),
            is_settled: false,
        }
    }

    pub(crate) fn answer(mut self, code: StatusCode) -> Answered {
        let event = self.settle(ResponseStatus::answered(code));
        if self.request.stays_open(code) {
            self.log.submit(event.line(Stage::ResponseStarted));
        }

        Answered {
            log: self.log.clone(),
            event,
        }
    }

    pub(crate) fn refuse(mut self, refusal: &Status) {
        self.complete(ResponseStatus::refused(refusal));
    }

    /// Records nothing.
    pub(crate) fn discard(mut self) {
        self.is_settled = true;
    }

    fn complete(&mut self, status: ResponseStatus) {
        let event = self.settle(status);
        self.log.submit(event.line(Stage::ResponseComplete));
    }

    fn settle(&mut self, status: ResponseStatus) -> Event {
        self.is_settled = true;
        Event::new(&self.request, self.received, status)
    }
}

impl Drop for Unanswered {
    fn drop(&mut self) {
        if !self.is_settled {
            self.complete(ResponseStatus::cancelled());
        }
    }
}

impl Drop for Answered {
    fn drop(&mut self) {
        self.log.submit(self.event.line(Stage::ResponseComplete));
    }
}
