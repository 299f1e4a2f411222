//! An HTTPS client that sends paths and headers exactly as given.

use std::{io, sync::Arc, time::Duration};

use bytes::Bytes;
use http::{HeaderMap, Request, Response};
use http_body_util::{BodyExt, Full, combinators::UnsyncBoxBody};
use hyper::{
    body::Incoming,
    client::conn::{http1, http2},
};
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::ClientConfig;
use serde_json::Value;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    sync::Mutex,
    time::timeout,
};
use tokio_rustls::{TlsConnector, client::TlsStream};

use super::{
    eventually,
    pki::{Pki, provider},
};

const HANG: Duration = Duration::from_secs(60);

pub type Body = UnsyncBoxBody<Bytes, io::Error>;

/// Clones share one HTTP/2 connection. Over HTTP/1.1 each request has its own.
#[derive(Clone)]
pub struct Client {
    port: u16,
    tls: ClientConfig,
    headers: HeaderMap,
    http1: bool,
    session: Arc<Mutex<Option<http2::SendRequest<Body>>>>,
}

pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Reply {
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into()
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body)
            .unwrap_or_else(|_| panic!("{}: {}", self.status, self.text()))
    }

    #[track_caller]
    pub fn message(&self, status: u16) -> String {
        assert_eq!(
            (self.status, &self.json()["kind"]),
            (status, &"Status".into()),
            "{}",
            self.text()
        );
        self.json()["message"].as_str().unwrap().into()
    }
}

pub fn full(body: impl Into<Bytes>) -> Body {
    Full::new(body.into())
        .map_err(io::Error::other)
        .boxed_unsync()
}

impl Client {
    pub fn new(pki: &Pki, port: u16, certificate: Option<&str>) -> Self {
        Self::with_versions(pki, port, certificate, rustls::DEFAULT_VERSIONS)
    }

    pub fn with_versions(
        pki: &Pki,
        port: u16,
        certificate: Option<&str>,
        versions: &[&'static rustls::SupportedProtocolVersion],
    ) -> Self {
        let builder = ClientConfig::builder_with_provider(provider())
            .with_protocol_versions(versions)
            .unwrap()
            .with_root_certificates(pki.roots("ca"));
        let mut tls = match certificate {
            Some(name) => builder.with_client_cert_resolver(pki.identity(name)),
            None => builder.with_no_client_auth(),
        };
        tls.resumption = rustls::client::Resumption::disabled();
        Self {
            port,
            tls,
            headers: HeaderMap::new(),
            http1: false,
            session: Arc::default(),
        }
    }

    pub fn header(&self, name: &str, value: &str) -> Self {
        let mut client = self.clone();
        client.headers.append(
            name.parse::<http::HeaderName>().unwrap(),
            http::HeaderValue::from_bytes(value.as_bytes()).unwrap(),
        );
        client
    }

    pub fn token(&self, token: &str) -> Self {
        self.header("authorization", &format!("Bearer {token}"))
    }

    pub fn http1(&self, http1: bool) -> Self {
        Self {
            http1,
            ..self.clone()
        }
    }

    pub async fn connect(&self, protocol: &str) -> io::Result<TlsStream<TcpStream>> {
        let mut tls = self.tls.clone();
        tls.alpn_protocols = vec![protocol.into()];
        let stream = TcpStream::connect(("127.0.0.1", self.port)).await?;
        stream.set_nodelay(true)?;
        TlsConnector::from(Arc::new(tls))
            .connect("localhost".try_into().unwrap(), stream)
            .await
    }

    /// Returns at the response head.
    pub async fn open(
        &self,
        method: &str,
        path: &str,
        body: Body,
    ) -> io::Result<Response<Incoming>> {
        let mut request = Request::builder().method(method).body(body).unwrap();
        *request.headers_mut() = self.headers.clone();
        let exchange = async {
            if self.http1 {
                *request.uri_mut() = path.parse().unwrap();
                request
                    .headers_mut()
                    .insert("host", "localhost".parse().unwrap());
                let (mut sender, connection) =
                    http1::handshake(TokioIo::new(self.connect("http/1.1").await?))
                        .await
                        .map_err(io::Error::other)?;
                tokio::spawn(connection);
                return sender.send_request(request).await.map_err(io::Error::other);
            }
            *request.uri_mut() = format!("https://localhost{path}").parse().unwrap();
            let mut session = self.session.lock().await;
            if session.as_ref().is_none_or(http2::SendRequest::is_closed) {
                let stream = TokioIo::new(self.connect("h2").await?);
                let (sender, connection) = http2::handshake(TokioExecutor::new(), stream)
                    .await
                    .map_err(io::Error::other)?;
                tokio::spawn(connection);
                *session = Some(sender);
            }
            let response = session.as_mut().unwrap().send_request(request);
            drop(session);
            response.await.map_err(io::Error::other)
        };
        timeout(HANG, Box::pin(exchange)).await?
    }

    pub async fn try_send(
        &self,
        method: &str,
        path: &str,
        body: impl Into<Bytes>,
    ) -> io::Result<Reply> {
        let (head, body) = self.open(method, path, full(body)).await?.into_parts();
        let body = timeout(HANG, body.collect())
            .await?
            .map_err(io::Error::other)?
            .to_bytes();
        Ok(Reply {
            status: head.status.as_u16(),
            headers: head.headers,
            body,
        })
    }

    pub async fn send(&self, method: &str, path: &str, body: impl Into<Bytes>) -> Reply {
        self.try_send(method, path, body)
            .await
            .unwrap_or_else(|error| panic!("{method} {path}: {error:?}"))
    }

    pub async fn get(&self, path: &str) -> Reply {
        self.send("GET", path, "").await
    }

    pub async fn status(&self, path: &str) -> u16 {
        self.get(path).await.status
    }

    pub async fn wait_for(&self, path: &str, status: u16) -> Reply {
        let attempt = async || {
            self.try_send("GET", path, "")
                .await
                .ok()
                .filter(|reply| reply.status == status)
        };
        eventually(&format!("{status} from {path}"), attempt).await
    }

    /// The body of a 200 response, unread.
    pub async fn stream(&self, path: &str) -> Incoming {
        let response = self.open("GET", path, full("")).await.unwrap();
        assert_eq!(response.status(), 200, "{path}");
        response.into_body()
    }

    /// Sends a request head as it is, and returns the status code.
    pub async fn raw_status(&self, head: &str) -> String {
        let mut socket = self.connect("http/1.1").await.unwrap();
        socket.write_all(head.as_bytes()).await.unwrap();

        read_until(&mut socket, "\r\n")
            .await
            .split(' ')
            .nth(1)
            .unwrap()
            .into()
    }

    /// Asks for an upgrade, and returns the response head and the socket.
    pub async fn upgrade(&self, path: &str, protocol: &str) -> (String, TlsStream<TcpStream>) {
        let lines = self
            .headers
            .iter()
            .map(|(name, value)| [name.as_str(), ": ", value.to_str().unwrap(), "\r\n"].concat());
        let lines: String = lines.collect();
        let mut socket = self.connect("http/1.1").await.unwrap();
        let head = format!(
            "GET {path} HTTP/1.1\r\nhost: localhost\r\nconnection: Upgrade\r\nupgrade: {protocol}\r\n{lines}\r\n"
        );
        socket.write_all(head.as_bytes()).await.unwrap();
        (read_until(&mut socket, "\r\n\r\n").await, socket)
    }
}

pub async fn read_until(stream: &mut (impl AsyncRead + Unpin), end: &str) -> String {
    let mut seen = Vec::new();
    while !seen.ends_with(end.as_bytes()) {
        seen.push(timeout(HANG, stream.read_u8()).await.unwrap().unwrap());
    }
    String::from_utf8(seen).unwrap()
}

/// Reads until the peer closes, however it does.
pub async fn read_rest(stream: &mut (impl AsyncRead + Unpin)) -> String {
    let mut rest = Vec::new();
    let _ = timeout(HANG, stream.read_to_end(&mut rest))
        .await
        .expect("the connection stayed open");
    String::from_utf8_lossy(&rest).into()
}

/// Reads a body until `wanted` has come.
pub async fn receive(body: &mut Incoming, wanted: &str) {
    let mut seen = String::new();
    while !seen.contains(wanted) {
        let frame = timeout(HANG, body.frame())
            .await
            .unwrap()
            .expect("the body ended")
            .unwrap();
        seen += &String::from_utf8_lossy(&frame.into_data().unwrap());
    }
}
