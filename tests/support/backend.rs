//! An extension API server that reports what it received. It has a thread of its own, so that it can be
//! frozen and killed like a process. The last path segment selects a behaviour.

use std::{
    collections::{BTreeMap, HashMap},
    io,
    net::{Ipv4Addr, SocketAddr},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
        mpsc,
    },
    thread::JoinHandle,
    time::Duration,
};

use bytes::Bytes;
use futures_util::stream::{self, BoxStream, Stream, StreamExt};
use http::{Request, Response, StatusCode, request::Parts};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use hyper::{
    body::Incoming,
    server::conn::{http1, http2},
    service::service_fn,
};
use hyper_util::rt::{TokioExecutor, TokioIo};
use parking_lot::Mutex;
use rustls::{ServerConfig, server::WebPkiClientVerifier};
use serde_json::{Value, json};
use tokio::{
    io::AsyncWriteExt,
    sync::{Notify, broadcast},
};
use tokio_rustls::TlsAcceptor;

use super::pki::{Pki, provider};

pub type Body = StreamBody<BoxStream<'static, io::Result<Frame<Bytes>>>>;
/// Answers a request in place of the usual behaviours, or returns `None`.
pub type Handler = Arc<dyn Fn(&Parts, &[u8]) -> Option<Response<Body>> + Send + Sync>;

pub struct Options {
    pub address: SocketAddr,
    /// The default is a new one for `NAME.apis.svc`.
    pub certificate: Option<&'static str>,
    pub client_ca: &'static str,
    pub http1: bool,
    pub streams: u32,
    pub resources: Value,
    pub handler: Option<Handler>,
    pub state: Arc<State>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            address: (Ipv4Addr::LOCALHOST, 0).into(),
            certificate: None,
            client_ca: "proxy-ca",
            http1: false,
            streams: 1000,
            resources: json!([{"name": "things", "namespaced": true, "kind": "Thing", "verbs": ["get", "list", "watch"]}]),
            handler: None,
            state: Arc::default(),
        }
    }
}

impl Options {
    pub fn answering(
        handler: impl Fn(&Parts, &[u8]) -> Option<Response<Body>> + Send + Sync + 'static,
    ) -> Self {
        Self {
            handler: Some(Arc::new(handler)),
            ..Self::default()
        }
    }
}

pub struct State {
    pub watches: AtomicUsize,
    pub connections: AtomicUsize,
    /// Mebibytes that `big` has handed to the connection.
    pub sent: AtomicUsize,
    /// How often each value of `?mark=` has arrived with its whole body.
    pub marks: Mutex<HashMap<String, usize>>,
    pub broken_uploads: AtomicUsize,
    /// Goes to every watch, and releases every `hold`.
    pub events: broadcast::Sender<Bytes>,
}

impl Default for State {
    fn default() -> Self {
        let (watches, connections, sent, marks, broken_uploads) = Default::default();
        Self {
            watches,
            connections,
            sent,
            marks,
            broken_uploads,
            events: broadcast::channel(16).0,
        }
    }
}

impl State {
    pub fn marked(&self, mark: &str) -> usize {
        self.marks.lock().get(mark).copied().unwrap_or_default()
    }

    pub fn emit(&self, event: &'static str) {
        self.events.send(event.into()).unwrap();
    }
}

pub struct Backend {
    pub address: SocketAddr,
    pub state: Arc<State>,
    runtime: tokio::runtime::Handle,
    stop: Arc<Notify>,
    thaw: Mutex<Option<mpsc::Sender<()>>>,
    thread: Option<JoinHandle<()>>,
}

impl Backend {
    pub fn start(pki: &Pki, name: &str, options: Options) -> Self {
        let certificate = options.certificate.unwrap_or(name);
        if !pki.path(&format!("{certificate}.crt")).exists() {
            pki.server(
                certificate,
                "backend-ca",
                &[&format!("{name}.apis.svc")],
                |_| {},
            );
        }
        let verifier =
            WebPkiClientVerifier::builder_with_provider(pki.roots(options.client_ca), provider())
                .allow_unauthenticated()
                .clear_root_hint_subjects();
        let mut config = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_client_cert_verifier(verifier.build().unwrap())
            .with_cert_resolver(pki.identity(certificate));
        config.alpn_protocols = if options.http1 {
            vec![b"http/1.1".into()]
        } else {
            vec![b"h2".into(), b"http/1.1".into()]
        };
        let acceptor = TlsAcceptor::from(Arc::new(config));
        let listener = std::net::TcpListener::bind(options.address).unwrap();
        listener.set_nonblocking(true).unwrap();
        socket2::SockRef::from(&listener).listen(4096).unwrap();
        let (address, state, stop) = (
            listener.local_addr().unwrap(),
            options.state.clone(),
            Arc::new(Notify::new()),
        );
        let (options, stopped, (started, handle)) = (
            Arc::new(Options { address, ..options }),
            stop.clone(),
            mpsc::channel(),
        );
        let thread = std::thread::spawn(move || {
            let runtime = tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .build()
                .unwrap();
            started.send(runtime.handle().clone()).unwrap();
            runtime.spawn(async move {
                let listener = tokio::net::TcpListener::from_std(listener).unwrap();
                while let Ok((stream, _)) = listener.accept().await {
                    stream.set_nodelay(true).unwrap();
                    tokio::spawn(connection(acceptor.accept(stream), options.clone()));
                }
            });
            runtime.block_on(stopped.notified());
        });
        Self {
            address,
            state,
            runtime: handle.recv().unwrap(),
            stop,
            thaw: Mutex::default(),
            thread: Some(thread),
        }
    }

    /// As SIGSTOP does: the kernel still accepts connections and bytes.
    pub fn freeze(&self) {
        let ((thaw, frozen), (confirm, confirmed)) = (mpsc::channel(), mpsc::channel());
        *self.thaw.lock() = Some(thaw);
        self.runtime
            .spawn(async move { (confirm.send(()), frozen.recv()) });
        confirmed.recv().unwrap();
    }

    pub fn thaw(&self) {
        self.thaw.lock().take();
    }
}

impl Drop for Backend {
    fn drop(&mut self) {
        self.stop.notify_one();
        self.thaw();
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

/// Runs a closure when dropped.
struct Finally<F: FnMut()>(F);

impl<F: FnMut()> Drop for Finally<F> {
    fn drop(&mut self) {
        (self.0)();
    }
}

/// What a backend knows of a connection. It is also an extension of each request.
#[derive(Clone)]
pub struct Link {
    pub peer: Option<String>,
    server_name: Option<String>,
    crash: Arc<Notify>,
    go_away: Arc<Notify>,
}

async fn connection(handshake: tokio_rustls::Accept<tokio::net::TcpStream>, options: Arc<Options>) {
    let Ok(stream) = handshake.await else { return };
    options.state.connections.fetch_add(1, SeqCst);
    let _open = Finally(|| _ = options.state.connections.fetch_sub(1, SeqCst));
    let tls = stream.get_ref().1;
    let peer = tls.peer_certificates().map(|chain| {
        x509_parser::parse_x509_certificate(&chain[0])
            .unwrap()
            .1
            .subject()
            .to_string()
    });
    let link = Link {
        peer,
        server_name: tls.server_name().map(Into::into),
        crash: Arc::default(),
        go_away: Arc::default(),
    };
    let service = service_fn(|request| answer(request, link.clone(), options.clone()));
    if tls.alpn_protocol() == Some(b"h2") {
        let mut builder = http2::Builder::new(TokioExecutor::new());
        builder
            .max_concurrent_streams(options.streams)
            .max_header_list_size(1 << 20)
            .max_pending_accept_reset_streams(10_000);
        let mut http = std::pin::pin!(builder.serve_connection(TokioIo::new(stream), service));
        loop {
            tokio::select! {
                _ = &mut http => return,
                () = link.crash.notified() => return,
                () = link.go_away.notified() => http.as_mut().graceful_shutdown(),
            }
        }
    }
    tokio::select! {
        _ = http1::Builder::new().max_headers(2000).serve_connection(TokioIo::new(stream), service).with_upgrades() => {}
        () = link.crash.notified() => {}
    }
}

pub fn streamed(chunks: impl Stream<Item = io::Result<Bytes>> + Send + 'static) -> Response<Body> {
    Response::builder()
        .header("content-type", "application/json")
        .body(StreamBody::new(
            chunks.map(|it| it.map(Frame::data)).boxed(),
        ))
        .unwrap()
}

pub fn reply(status: u16, body: &impl ToString) -> Response<Body> {
    let mut response = streamed(stream::iter([Ok(body.to_string().into())]));
    *response.status_mut() = StatusCode::from_u16(status).unwrap();
    response
}

pub fn with_headers(
    mut response: Response<Body>,
    headers: &[(&'static str, &str)],
) -> Response<Body> {
    for (name, value) in headers {
        response.headers_mut().append(*name, value.parse().unwrap());
    }
    response
}

pub fn follow(events: broadcast::Receiver<Bytes>) -> impl Stream<Item = io::Result<Bytes>> {
    stream::unfold(events, |mut events| async {
        Some((Ok(events.recv().await.ok()?), events))
    })
}

pub fn digest(body: &[u8]) -> String {
    hex::encode(aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, body))
}

fn describe(head: &Parts, body: &[u8], link: &Link, options: &Options) -> Value {
    let mut headers: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (name, value) in &head.headers {
        headers
            .entry(name.as_str())
            .or_default()
            .push(String::from_utf8_lossy(value.as_bytes()));
    }
    json!({
        "backend": options.address, "method": head.method.as_str(), "url": head.uri.path_and_query().unwrap().as_str(),
        "http": format!("{:?}", head.version), "headers": headers, "peer": link.peer, "serverName": link.server_name, "sha256": digest(body),
    })
}

async fn answer(
    mut request: Request<Incoming>,
    link: Link,
    options: Arc<Options>,
) -> io::Result<Response<Body>> {
    let upgrade = hyper::upgrade::on(&mut request);
    request.extensions_mut().insert(link.clone());
    let ((head, body), state) = (request.into_parts(), options.state.clone());
    let segments: Vec<_> = head
        .uri
        .path()
        .split('/')
        .filter(|segment| !segment.is_empty())
        .collect();
    if segments.last() == Some(&"mirror") {
        return Ok(streamed(
            body.into_data_stream()
                .map(|chunk| chunk.map_err(io::Error::other)),
        ));
    }
    let body = body
        .collect()
        .await
        .map_err(io::Error::other)
        .inspect_err(|_| _ = state.broken_uploads.fetch_add(1, SeqCst))?
        .to_bytes();
    let query: HashMap<_, _> = head
        .uri
        .query()
        .unwrap_or_default()
        .split('&')
        .filter_map(|pair| pair.split_once('='))
        .collect();
    let mut events = state.events.subscribe();
    if let Some(mark) = query.get("mark") {
        *state.marks.lock().entry((*mark).into()).or_default() += 1;
    }
    if let Some(response) = options
        .handler
        .as_ref()
        .and_then(|handler| handler(&head, &body))
    {
        return Ok(response);
    }
    let seen = describe(&head, &body, &link, &options);
    Ok(match segments[..] {
        ["apis", group, version] => reply(
            200,
            &json!({"kind": "APIResourceList", "apiVersion": "v1", "groupVersion": format!("{group}/{version}"), "resources": options.resources}),
        ),
        [] | [_] | [_, _] | ["openapi", ..] => reply(404, &"{}"),
        _ if query.contains_key("watch") => {
            state.watches.fetch_add(1, SeqCst);
            let open = Finally(move || _ = state.watches.fetch_sub(1, SeqCst));
            streamed(follow(events).inspect(move |_| _ = &open))
        }
        [.., "exec"] if head.headers.contains_key("upgrade") => {
            tokio::spawn(async move {
                let (mut from, mut to) = tokio::io::split(TokioIo::new(upgrade.await.unwrap()));
                to.write_all(format!("{seen}\n").as_bytes()).await.unwrap();
                let _ = tokio::io::copy(&mut from, &mut to).await;
                let _ = to.shutdown().await;
            });
            with_headers(
                reply(101, &""),
                &[
                    ("connection", "Upgrade"),
                    ("upgrade", head.headers["upgrade"].to_str().unwrap()),
                ],
            )
        }
        [.., "big"] => {
            let mebibyte = Bytes::from(vec![b'k'; 1 << 20]);
            streamed(
                stream::repeat(mebibyte)
                    .take(query["mib"].parse().unwrap())
                    .inspect(move |_| _ = state.sent.fetch_add(1, SeqCst))
                    .map(Ok),
            )
        }
        // Breaks off at the next event, with the HTTP/2 code that looks most like success.
        [.., "cut"] => streamed(stream::iter([Ok("{".into())]).chain(
            follow(events).map(|_| Err(io::Error::other(h2::Error::from(h2::Reason::NO_ERROR)))),
        )),
        [.., "crash"] => {
            link.crash.notify_one();
            std::future::pending().await
        }
        [.., last] => {
            match last {
                "hold" => drop(events.recv().await),
                "slow" => {
                    tokio::time::sleep(Duration::from_millis(query["ms"].parse().unwrap())).await;
                }
                "go-away" => link.go_away.notify_one(),
                _ => {}
            }
            reply(200, &seen)
        }
    })
}
