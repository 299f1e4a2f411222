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
    backend::{Options, digest},
    objects::things,
    site::Site,
    until,
};

struct Caller(SendRequest<Bytes>);

impl Caller {
    async fn connect(site: &Site, stream_window: u32) -> Self {
        let mut builder = h2::client::Builder::new();
        builder.initial_window_size(stream_window);
        let (sender, connection) = builder
            .handshake(site.admin.connect("h2").await.unwrap())
            .await
            .unwrap();
        tokio::spawn(connection);
        Self(sender)
    }

    fn get(&mut self, path: &str) -> (ResponseFuture, SendStream<Bytes>) {
        self.0
            .send_request(
                Request::get(format!("https://localhost{path}"))
                    .body(())
                    .unwrap(),
                true,
            )
            .unwrap()
    }

    fn post(&mut self, path: &str, length: Option<usize>) -> (ResponseFuture, SendStream<Bytes>) {
        let mut request = Request::post(format!("https://localhost{path}"))
            .body(())
            .unwrap();
        request
            .headers_mut()
            .extend(length.map(|length| (http::header::CONTENT_LENGTH, length.into())));
        self.0.send_request(request, false).unwrap()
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
    HeaderMap::from_iter([(name.parse().unwrap(), "1".parse().unwrap())])
}

#[tokio::test]
async fn own_answers_have_a_date_and_a_length() {
    let site = Site::alone(&[]).await;
    let (get, head) = (
        site.admin.get("/apis").await,
        site.admin.send("HEAD", "/apis", "").await,
    );
    for reply in [&get, &head] {
        assert_eq!(reply.headers["content-length"], get.body.len().to_string());
        httpdate::parse_http_date(reply.headers["date"].to_str().unwrap()).unwrap();
    }
    assert!(head.body.is_empty());
    until("the date to move", async || {
        site.admin.get("/apis").await.headers["date"] != get.headers["date"]
    })
    .await;
}

#[tokio::test]
async fn a_response_keeps_its_date_and_trailers_through_a_tiny_window() {
    const DATE: &str = "Mon, 01 Jan 2001 00:00:00 GMT";
    let site = Site::alone(&[]).await;
    let with_trailers = || {
        Options::answering(|head, _| {
            let chunks =
                ["one ", "", "two ", "three"].map(|text| Frame::data(text.repeat(20).into()));
            let frames =
                stream::iter(chunks).chain(stream::iter([Frame::trailers(trailer("x-sum"))]));
            let response = Response::builder()
                .header("date", DATE)
                .body(StreamBody::new(frames.map(Ok).boxed()));
            head.uri
                .path()
                .ends_with("summed")
                .then(|| response.unwrap())
        })
    };
    let _backend = site.register::<1>("a", with_trailers).await;
    let (head, mut body) = Caller::connect(&site, 7)
        .await
        .get(&things("a", "/summed"))
        .0
        .await
        .unwrap()
        .into_parts();
    assert_eq!(
        head.headers.get_all("date").iter().collect::<Vec<_>>(),
        [DATE]
    );
    assert_eq!(
        read(&mut body).await,
        ["one ", "two ", "three"]
            .map(|text| text.repeat(20))
            .concat()
            .as_bytes()
    );
    assert_eq!(body.trailers().await.unwrap(), Some(trailer("x-sum")));
}

#[tokio::test]
async fn an_upload_arrives_whole_with_or_without_a_length() {
    let site = Site::alone(&[]).await;
    let mut caller = Caller::connect(&site, 1 << 20).await;
    for (name, http1) in [("two", false), ("one", true)] {
        let [backend] = site
            .register(name, || Options {
                http1,
                ..Options::default()
            })
            .await;
        for length in [Some(8), None] {
            let (response, mut upload) = caller.post(&things(name, ""), length);
            for part in ["half", "", "half"] {
                upload.send_data(part.into(), false).unwrap();
            }
            upload.send_trailers(trailer("x-remote-user")).unwrap();
            let seen: Value =
                serde_json::from_slice(&read(response.await.unwrap().body_mut()).await).unwrap();
            assert_eq!(seen["sha256"], digest(b"halfhalf"));
            assert_eq!(
                seen["headers"]["content-length"],
                json!(length.map(|length| [length.to_string()]))
            );
        }
        for wrong in [3, 5] {
            let (response, mut upload) = caller.post(&things(name, "?mark=wrong"), Some(wrong));
            upload.send_data("half".into(), true).unwrap();
            assert_eq!(
                response.await.unwrap_err().reason(),
                Some(Reason::PROTOCOL_ERROR)
            );
        }
        assert_eq!(caller.get(&things(name, "")).0.await.unwrap().status(), 200);
        assert_eq!(backend.state.marked("wrong"), 0);
    }
}

#[tokio::test]
async fn a_reset_frees_its_place_at_every_stage() {
    let site = Site::alone(&["--max-requests-per-apiservice=1"]).await;
    let [backend] = site.register("a", Options::default).await;
    let mut caller = Caller::connect(&site, 1000).await;
    // Before the head, in a pause of the body, and with the caller's window full.
    for (rest, has_head) in [
        ("/hold?mark=hold", false),
        ("/cut", true),
        ("/big?mib=100", true),
    ] {
        let (mut response, mut stream) = caller.get(&things("a", rest));
        let mut unread = None;
        if has_head {
            unread = Some((&mut response).await.unwrap());
        } else {
            until("the request to arrive", async || {
                backend.state.marked("hold") == 1
            })
            .await;
        }
        assert_eq!(site.admin.status(&things("a", "")).await, 429, "{rest}");
        stream.send_reset(Reason::CANCEL);
        site.admin.wait_for(&things("a", ""), 200).await;
        drop(unread);
    }
    assert!(
        backend.state.sent.load(SeqCst) < 10,
        "the backend was not held back"
    );
}
