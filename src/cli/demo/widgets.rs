//! The demo's extension API: widgets in memory, which can be listed, watched, created and deleted.
//! Like any extension server, it believes `X-Remote-User` only from the proxy certificate.

use std::{
    cell::RefCell, collections::BTreeMap, convert::Infallible, fs, io, net::Ipv4Addr, path::Path,
    rc::Rc, sync::Arc,
};

use bytes::Bytes;
use futures_util::stream::{self, LocalBoxStream, StreamExt};
use http::{Request, Response, StatusCode};
use http_body::Frame;
use http_body_util::{BodyExt, Limited, StreamBody};
use hyper::{
    body::Incoming,
    server::conn::{http1, http2},
    service::service_fn,
};
use hyper_util::rt::{TokioIo, tokio::TokioLocalExecutor};
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::{net::TcpListener, sync::broadcast, task::spawn_local};

use crate::{
    api::{
        attributes::{Attributes, Resource},
        header, names,
        status::{self, Status},
        target::Target,
    },
    net::socket,
    task,
    tls::{
        chain::{Chain, Usage},
        handshake,
        identity::Identity,
        roots::Roots,
    },
};

const API_VERSION: &str = "demo.portico.dev/v1";
const MAX_WIDGETS: usize = 1000;

type Body = StreamBody<LocalBoxStream<'static, Result<Frame<Bytes>, Infallible>>>;

/// Shared by both replicas, as etcd would be.
struct Shelf {
    widgets: RefCell<BTreeMap<(String, String), Value>>,
    revision: std::cell::Cell<u64>,
    events: broadcast::Sender<(&'static str, Value)>,
}

/// Starts both replicas and returns their ports.
pub(super) fn start(dir: &Path) -> io::Result<Vec<u16>> {
    let identity = Identity::from_pem(
        &fs::read(dir.join("widgets.crt"))?,
        &fs::read(dir.join("widgets.key"))?,
    )
    .map_err(io::Error::other)?;
    let acceptor = Arc::new(handshake::Acceptor::new(&identity).map_err(io::Error::other)?);
    let proxy_ca =
        Arc::new(Roots::from_pem(&fs::read(dir.join("proxy-ca.crt"))?).map_err(io::Error::other)?);
    let listeners = [
        socket::listen((Ipv4Addr::LOCALHOST, 0).into())?,
        socket::listen((Ipv4Addr::LOCALHOST, 0).into())?,
    ];
    let ports = listeners
        .iter()
        .map(|listener| Ok(listener.local_addr()?.port()))
        .collect();
    std::thread::Builder::new().name("widgets".into()).spawn(move || {
        task::runtime()?.block_on(async {
            let shelf =
                Rc::new(Shelf { widgets: RefCell::default(), revision: 0.into(), events: broadcast::channel(64).0 });
            for (name, colour, size) in [("sprocket", "blue", 12), ("flange", "red", 30)] {
                let _ = shelf
                    .create("default", json!({"metadata": {"name": name}, "spec": {"colour": colour, "size": size}}));
            }
            for (replica, listener) in (1..).zip(listeners) {
                spawn_local(serve(
                    TcpListener::from_std(listener)?,
                    acceptor.clone(),
                    proxy_ca.clone(),
                    shelf.clone(),
                    replica,
                ));
            }
            std::future::pending::<io::Result<()>>().await
        })
    })?;
    ports
}

async fn serve(
    listener: TcpListener,
    acceptor: Arc<handshake::Acceptor>,
    proxy_ca: Arc<Roots>,
    shelf: Rc<Shelf>,
    replica: u8,
) {
    loop {
        let (stream, _) = socket::accept(&listener).await;
        let (acceptor, proxy_ca, shelf) = (acceptor.clone(), proxy_ca.clone(), shelf.clone());
        spawn_local(async move {
            let handshake = acceptor.accept(stream);
            let Ok(Ok(stream)) =
                tokio::time::timeout(std::time::Duration::from_secs(10), handshake).await
            else {
                return;
            };
            let _ = socket::tune(stream.get_ref().0);
            let chain = stream
                .get_ref()
                .1
                .peer_certificates()
                .and_then(<[_]>::split_first);
            let chain = chain.and_then(|(leaf, rest)| Chain::parse(leaf, rest).ok());
            let trusted = chain.is_some_and(|chain| {
                chain
                    .verify(&proxy_ca, Usage::Client, Timestamp::now())
                    .is_ok()
            });
            let service = service_fn(move |request| {
                let shelf = shelf.clone();
                async move {
                    Ok::<_, Infallible>(
                        shelf
                            .answer(request, trusted, replica)
                            .await
                            .unwrap_or_else(|status| whole(status.into_response())),
                    )
                }
            });
            let _ = if stream.get_ref().1.alpn_protocol() == Some(handshake::H2) {
                http2::Builder::new(TokioLocalExecutor::new())
                    .serve_connection(TokioIo::new(stream), service)
                    .await
            } else {
                http1::Builder::new()
                    .serve_connection(TokioIo::new(stream), service)
                    .await
            };
        });
    }
}

fn whole(response: Response<Bytes>) -> Response<Body> {
    response.map(|body| StreamBody::new(stream::iter([Ok(Frame::data(body))]).boxed_local()))
}

fn pretty(value: &Value) -> Response<Body> {
    whole(status::response("application/json", format!("{value:#}\n")))
}

impl Shelf {
    async fn answer(
        &self,
        request: Request<Incoming>,
        trusted: bool,
        replica: u8,
    ) -> Result<Response<Body>, Status> {
        let (head, body) = request.into_parts();
        let user = head
            .headers
            .get(header::REMOTE_USER)
            .and_then(header::text)
            .filter(|_| trusted)
            .ok_or_else(Status::unauthorized)?;
        let target = Target::parse(&head.uri).map_err(|_| Status::not_found())?;
        let attributes =
            Attributes::parse(&head.method, &target).map_err(|_| Status::not_found())?;
        let wanted = match (&attributes.resource, target.path().trim_end_matches('/')) {
            (Some(it), _) if (it.resource, it.subresource) == ("widgets", "") => it,
            (None, "/openapi/v2") => {
                return Ok(whole(status::response(
                    "application/json",
                    include_str!("openapi.json"),
                )));
            }
            (None, "/apis/demo.portico.dev/v1") => {
                let verbs = ["create", "delete", "get", "list", "watch"];
                let widgets = json!({"name": "widgets", "singularName": "widget", "namespaced": true, "kind": "Widget", "verbs": verbs});
                return Ok(pretty(
                    &json!({"kind": "APIResourceList", "apiVersion": "v1", "groupVersion": API_VERSION, "resources": [widgets]}),
                ));
            }
            _ => return Err(Status::not_found()),
        };
        let key = (wanted.namespace.to_owned(), wanted.name.to_string());
        let missing = || {
            Status::new(
                StatusCode::NOT_FOUND,
                format!("widgets.demo.portico.dev {:?} not found", wanted.name),
            )
        };
        Ok(match &*attributes.verb {
            "get" => pretty(self.widgets.borrow().get(&key).ok_or_else(missing)?),
            "list" => pretty(&json!({
                "kind": "WidgetList", "apiVersion": API_VERSION, "metadata": {"resourceVersion": self.revision.get().to_string()},
                "servedBy": format!("replica {replica}"), "servedTo": user, "items": self.select(wanted),
            })),
            "watch" => self.watch(
                wanted,
                target
                    .parameter("resourceVersion")
                    .is_none_or(|version| matches!(&*version, "" | "0")),
            ),
            "create" => {
                let body = Limited::new(body, 64 << 10)
                    .collect()
                    .await
                    .map_err(|error| Status::bad_request(error.to_string()))?;
                let widget = serde_json::from_slice(&body.to_bytes())
                    .map_err(|error| Status::bad_request(error.to_string()))?;
                let mut response = pretty(&self.create(wanted.namespace, widget)?);
                *response.status_mut() = StatusCode::CREATED;
                response
            }
            "delete" => {
                let widget = self.widgets.borrow_mut().remove(&key).ok_or_else(missing)?;
                pretty(&self.announce("DELETED", widget))
            }
            _ => return Err(Status::method_not_allowed()),
        })
    }

    fn select(&self, wanted: &Resource<'_>) -> Vec<Value> {
        self.widgets
            .borrow()
            .values()
            .filter(|widget| is_wanted(widget, wanted.namespace, &wanted.name))
            .cloned()
            .collect()
    }

    fn create(&self, namespace: &str, mut widget: Value) -> Result<Value, Status> {
        let name = widget["metadata"]["name"]
            .as_str()
            .filter(|name| names::is_subdomain(name) && !namespace.is_empty());
        let key = (
            namespace.to_owned(),
            name.ok_or_else(|| {
                Status::bad_request("a widget needs a namespace and a valid metadata.name")
            })?
            .to_owned(),
        );
        if self.widgets.borrow().contains_key(&key) {
            return Err(Status::new(
                StatusCode::CONFLICT,
                format!("widgets.demo.portico.dev {:?} already exists", key.1),
            ));
        }
        if self.widgets.borrow().len() >= MAX_WIDGETS {
            return Err(Status::new(
                StatusCode::FORBIDDEN,
                format!("the demo holds at most {MAX_WIDGETS} widgets"),
            ));
        }
        (widget["kind"], widget["apiVersion"]) = ("Widget".into(), API_VERSION.into());
        widget["metadata"]["namespace"] = namespace.into();
        widget["metadata"]["creationTimestamp"] = format!("{:.0}", Timestamp::now()).into();
        let widget = self.announce("ADDED", widget);
        self.widgets.borrow_mut().insert(key, widget.clone());
        Ok(widget)
    }

    fn announce(&self, change: &'static str, mut widget: Value) -> Value {
        self.revision.update(|revision| revision + 1);
        widget["metadata"]["resourceVersion"] = self.revision.get().to_string().into();
        let _ = self.events.send((change, widget.clone()));
        widget
    }

    fn watch(&self, wanted: &Resource<'_>, with_existing: bool) -> Response<Body> {
        let existing = self
            .select(wanted)
            .into_iter()
            .filter(move |_| with_existing)
            .map(|widget| ("ADDED", widget));
        let later = stream::unfold(self.events.subscribe(), |mut events| async {
            Some((events.recv().await.ok()?, events))
        });
        let (namespace, name) = (wanted.namespace.to_owned(), wanted.name.to_string());
        let events = stream::iter(existing)
            .chain(later)
            .filter(move |(_, widget)| std::future::ready(is_wanted(widget, &namespace, &name)));
        let frames = events.map(|(change, widget)| {
            Ok(Frame::data(
                status::json_line(&json!({"type": change, "object": widget})).into(),
            ))
        });
        status::response("application/json", "").map(|_| StreamBody::new(frames.boxed_local()))
    }
}

fn is_wanted(widget: &Value, namespace: &str, name: &str) -> bool {
    [("namespace", namespace), ("name", name)]
        .iter()
        .all(|(field, wanted)| wanted.is_empty() || widget["metadata"][field] == *wanted)
}
