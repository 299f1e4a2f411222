//! Turns a plain function into a tower layer, without boxing its future.
//!
//! Every layer is always ready. Whether a request must wait depends on the request, which
//! `poll_ready` does not see, so a layer that waits does so in its future.

use std::{
    future::{Ready, ready},
    rc::Rc,
    task::{Context, Poll},
};

use futures_util::future::Either;
use tower::{Layer, Service, util::ServiceFn};

use super::body::Response;
use crate::{api::status::Status, request::Request};

/// A response, or the reason why there is none.
pub(super) type Outcome = Result<Response, Status>;

/// The rest of the stack. Only these layers implement it, so one from elsewhere that must be asked
/// whether it is ready, such as tower's concurrency limit, does not compile below them.
pub(super) trait Next: Service<Rc<Request>, Response = Response, Error = Status> {}

impl<T, S: Next + Clone> Next for Check<T, S> {}

impl<T, F, S> Next for Around<T, F, S> where
    Self: Service<Rc<Request>, Response = Response, Error = Status>
{
}

impl<F: FnMut(Rc<Request>) -> Fut, Fut: Future<Output = Outcome>> Next for ServiceFn<F> {}

/// A layer that lets a request go on or refuses it, at once.
pub(super) fn check<T>(state: T, run: CheckFn<T>) -> Check<T, ()> {
    Check {
        state: Rc::new(state),
        run,
        next: Rc::new(()),
    }
}

/// A layer that calls the rest of the stack itself: `run(state, request, next)` returns a future.
pub(super) fn around<T, F>(state: T, run: F) -> Around<T, F, ()> {
    Around {
        state: Rc::new(state),
        run,
        next: Rc::new(()),
    }
}

type CheckFn<T> = fn(&T, &Request) -> Result<(), Status>;

/// With `()` for `S` it is a layer, and with the rest of the stack a service.
pub(super) struct Check<T, S> {
    state: Rc<T>,
    run: CheckFn<T>,
    /// Shared, so that cloning one layer does not clone all below it.
    next: Rc<S>,
}

/// With `()` for `S` it is a layer, and with the rest of the stack a service.
pub(super) struct Around<T, F, S> {
    state: Rc<T>,
    run: F,
    next: Rc<S>,
}

impl<T, S> Layer<S> for Check<T, ()> {
    type Service = Check<T, S>;

    fn layer(&self, next: S) -> Self::Service {
        Check {
            state: self.state.clone(),
            run: self.run,
            next: Rc::new(next),
        }
    }
}

impl<T, F: Copy, S> Layer<S> for Around<T, F, ()> {
    type Service = Around<T, F, S>;

    fn layer(&self, next: S) -> Self::Service {
        Around {
            state: self.state.clone(),
            run: self.run,
            next: Rc::new(next),
        }
    }
}

impl<T, S: Next + Clone> Service<Rc<Request>> for Check<T, S> {
    type Response = Response;
    type Error = Status;
    type Future = Either<S::Future, Ready<Outcome>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Status>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Rc<Request>) -> Self::Future {
        match (self.run)(&self.state, &request) {
            Ok(()) => Either::Left(S::clone(&self.next).call(request)),
            Err(refusal) => Either::Right(ready(Err(refusal))),
        }
    }
}

impl<T, F, S, Fut, E> Service<Rc<Request>> for Around<T, F, S>
where
    F: Fn(Rc<T>, Rc<Request>, S) -> Fut,
    Fut: Future<Output = Result<Response, E>>,
    S: Clone,
{
    type Response = Response;
    type Error = E;
    type Future = Fut;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), E>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Rc<Request>) -> Fut {
        (self.run)(self.state.clone(), request, S::clone(&self.next))
    }
}

// `derive` would ask for `T: Clone` and `S: Clone`.
impl<T, S> Clone for Check<T, S> {
    fn clone(&self) -> Self {
        Self {
            state: self.state.clone(),
            run: self.run,
            next: self.next.clone(),
        }
    }
}

impl<T, F: Copy, S> Clone for Around<T, F, S> {
    fn clone(&self) -> Self {
        Self {
            state: self.state.clone(),
            run: self.run,
            next: self.next.clone(),
        }
    }
}

/// The status code that the caller will see.
pub(super) fn code(outcome: &Outcome) -> http::StatusCode {
    match outcome {
        Ok(response) => response.status(),
        Err(refusal) => refusal.code(),
    }
}
