//! HTTP/2 from a caller, frame by frame.

use std::sync::atomic::Ordering::SeqCst;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use h2::{
    Reason, RecvStream, SendStream,
    client::{ResponseFuture, SendRequest},
};
use http::{HeaderMap, Request, Response};
use http_body::Frame;
use http_body_util::StreamBody;
use serde_json::{Value, json};

use crate::support::{
    backend::{Options, PROTOCOLS, digest},
    objects::things,
    site::Site,
    until,
};

const WIDE_WINDOW: u32 = 1 << 20;

struct Caller(SendRequest<Bytes>);

struct Exchange {
    request: SendStream<Bytes>,
    response: ResponseFuture,
}

impl Caller {
    async fn connect(site: &Site, stream_window: u32) -> Self {
        let socket = site.admin.connect("h2").await.unwrap();
        let (sender, connection) = h2::client::Builder::new()
            .initial_window_size(stream_window)
            .handshake(socket)
            .await
            .unwrap();

        tokio::spawn(connection);
        Self(sender)
    }

    fn get(&mut self, path: &str) -> Exchange {
        let head = Request::get(format!("https://localhost{path}"));
        self.send(head, true)
    }

    fn post(&mut self, path: &str, length: Option<usize>) -> Exchange {
        let mut head = Request::post(format!("https://localhost{path}"));
        if let Some(length) = length {
            head = head.header("content-length", length);
        }

        self.send(head, false)
    }

    fn send(&mut self, head: http::request::Builder, end_of_stream: bool) -> Exchange {
        let head = head.body(()).unwrap();
        let (response, request) = self.0.send_request(head, end_of_stream).unwrap();

        Exchange { request, response }
    }
}

async fn read(body: &mut RecvStream) -> Vec<u8> {
    let mut all = Vec::new();

    while let Some(data) = body.data().await {
        let data = data.unwrap();
        body.flow_control().release_capacity(data.len()).unwrap();
        all.extend(data);
    }

    all
}

fn trailer(name: &'static str) -> HeaderMap {
    let mut trailers = HeaderMap::new();
    trailers.insert(name, 1.into());
    trailers
}

#[tokio::test]
async fn own_answers_have_a_date_and_a_length() {
    let site = Site::alone(&[]).await;

    let get = site.admin.get("/apis").await;
    let head = site.admin.send("HEAD", "/apis", "").await;

    for reply in [&get, &head] {
        assert_eq!(reply.header("content-length"), get.body.len().to_string());
        httpdate::parse_http_date(reply.header("date")).unwrap();
    }
    assert!(head.body.is_empty());

    until("the date to move", async || {
        site.admin.get("/apis").await.header("date") != get.header("date")
    })
    .await;
}

#[tokio::test]
async fn a_response_keeps_its_date_and_trailers_through_a_tiny_window() {
    const DATE: &str = "Mon, 01 Jan 2001 00:00:00 GMT";

    let chunks = || ["one ", "", "two ", "three"].map(|text| text.repeat(20));
    let with_trailers = Options::answering(move |head, _| {
        if !head.uri.path().ends_with("summed") {
            return None;
        }

        let mut frames = Vec::from(chunks().map(|chunk| Frame::data(chunk.into())));
        frames.push(Frame::trailers(trailer("x-sum")));

        let body = StreamBody::new(stream::iter(frames).map(Ok).boxed());
        Some(Response::builder().header("date", DATE).body(body).unwrap())
    });

    let site = Site::alone(&[]).await;
    let [_backend] = site.register("a", || with_trailers.clone()).await;

    let mut caller = Caller::connect(&site, 7).await;
    let exchange = caller.get(&things("a", "/summed"));
    let (head, mut body) = exchange.response.await.unwrap().into_parts();

    let dates: Vec<_> = head.headers.get_all("date").iter().collect();
    assert_eq!(dates, [DATE]);
    assert_eq!(read(&mut body).await, chunks().concat().as_bytes());
    assert_eq!(body.trailers().await.unwrap(), Some(trailer("x-sum")));
}

#[tokio::test]
async fn an_upload_arrives_whole_with_or_without_a_length() {
    let site = Site::alone(&[]).await;
    let mut caller = Caller::connect(&site, WIDE_WINDOW).await;

    for (name, http1) in PROTOCOLS {
        let [_backend] = site.register(name, || Options::with_http1(http1)).await;

        for (length, header) in [(Some(8), json!(["8"])), (None, Value::Null)] {
            let mut exchange = caller.post(&things(name, ""), length);
            for part in ["half", "", "half"] {
                exchange.request.send_data(part.into(), false).unwrap();
            }
            exchange
                .request
                .send_trailers(trailer("x-remote-user"))
                .unwrap();

            let mut body = exchange.response.await.unwrap().into_body();
            let seen: Value = serde_json::from_slice(&read(&mut body).await).unwrap();
            assert_eq!(seen["sha256"], digest(b"halfhalf"));
            assert_eq!(seen["headers"]["content-length"], header);
        }
    }
}

#[tokio::test]
async fn an_upload_of_the_wrong_length_costs_only_its_stream() {
    let site = Site::alone(&[]).await;

    for (name, http1) in PROTOCOLS {
        let [backend] = site.register(name, || Options::with_http1(http1)).await;
        let mut caller = Caller::connect(&site, WIDE_WINDOW).await;

        for wrong_length in [3, 5] {
            let mut exchange = caller.post(&things(name, "?mark=wrong"), Some(wrong_length));
            exchange.request.send_data("half".into(), true).unwrap();

            let error = exchange.response.await.unwrap_err();
            assert_eq!(error.reason(), Some(Reason::PROTOCOL_ERROR));
        }

        let next = caller.get(&things(name, ""));
        assert_eq!(next.response.await.unwrap().status(), 200);
        assert_eq!(backend.state.marked("wrong"), 0);
    }
}

async fn assert_reset_frees_the_permit(site: &Site, exchange: &mut Exchange, stage: &str) {
    let path = things("a", "");
    assert_eq!(site.admin.status(&path).await, 429, "{stage}");

    exchange.request.send_reset(Reason::CANCEL);
    site.admin.wait_for(&path, 200).await;
}

#[tokio::test]
async fn a_reset_frees_its_permit_at_every_stage() {
    let site = Site::alone(&["--max-requests-per-apiservice=1"]).await;
    let [backend] = site.register("a", Options::default).await;
    let mut caller = Caller::connect(&site, 1000).await;

    let mut held = caller.get(&things("a", "/hold?mark=hold"));
    backend.state.wait_for_mark("hold", 1).await;
    assert_reset_frees_the_permit(&site, &mut held, "before the head").await;

    let mut paused = caller.get(&things("a", "/cut"));
    let unread = (&mut paused.response).await.unwrap();
    assert_reset_frees_the_permit(&site, &mut paused, "in a pause of the body").await;
    drop(unread);

    let mut stalled = caller.get(&things("a", "/big?mib=100"));
    let unread = (&mut stalled.response).await.unwrap();
    assert_reset_frees_the_permit(&site, &mut stalled, "with the window full").await;
    drop(unread);

    let mebibytes_sent = backend.state.sent.load(SeqCst);
    assert!(mebibytes_sent < 10, "the backend was not held back");
}
