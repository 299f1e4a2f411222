use std::cell::RefCell;

use tokio::time::Instant;

use super::*;

const REVIEW: &str = r#"{"status": true}"#;

struct Run {
    answer: Result<bool, Error>,
    /// When each attempt began, in milliseconds.
    attempts: Vec<u128>,
}

/// Reviews against a server that answers with `codes` in turn, each time with `body`.
async fn run(codes: &[u16], body: &'static str) -> Run {
    let start = Instant::now();
    let attempts = RefCell::new(Vec::new());

    let answer = with_retries(async || {
        let mut attempts = attempts.borrow_mut();
        let code = codes[attempts.len()];
        attempts.push(start.elapsed().as_millis());

        let response = Response::builder().status(code).body(body.into());
        read_status(&response.unwrap())
    })
    .await;

    Run {
        answer,
        attempts: attempts.take(),
    }
}

#[tokio::test(start_paused = true)]
async fn an_overloaded_server_is_asked_again() {
    let run = run(&[429, 503, 201], REVIEW).await;

    assert!(run.answer.unwrap());
    assert_eq!(run.attempts, [0, 100, 500]);
}

#[tokio::test(start_paused = true)]
async fn the_fourth_failure_is_the_last() {
    let run = run(&[500, 500, 500, 503], REVIEW).await;

    let message = run.answer.unwrap_err().to_string();
    assert_eq!(message, "kube-apiserver answered 503 Service Unavailable");
    assert_eq!(run.attempts, [0, 100, 500, 1500]);
}

#[tokio::test(start_paused = true)]
async fn an_answer_that_would_not_change_is_not_asked_for_again() {
    let forbidden = run(&[403], REVIEW).await;
    assert!(matches!(forbidden.answer, Err(Error::Rejected(_))));
    assert_eq!(forbidden.attempts, [0]);

    let garbled = run(&[200], "<html>").await;
    assert!(matches!(garbled.answer, Err(Error::Malformed)));
    assert_eq!(garbled.attempts, [0]);
}
