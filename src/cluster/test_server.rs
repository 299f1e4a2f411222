//! A kube-apiserver on loopback for tests to script, and kubeconfigs that lead to it.

use std::{
    cell::{Cell, RefCell},
    fs,
    future::poll_fn,
    net::SocketAddr,
    rc::Rc,
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use h2::{RecvStream, SendStream, server::SendResponse};
use http::{Request, Response, StatusCode};
use serde_json::{Value, json};
use tokio::{
    net::TcpStream,
    sync::Notify,
    task::spawn_local,
    time::{Instant, sleep},
};
use tokio_util::task::AbortOnDropHandle;

use super::{
    Cluster,
    access::{Access, Source},
    apiservers::ApiServers,
    plugin::Attendance,
};
use crate::{
    api::origin::ClusterId,
    task::Supervisor,
    upstream::testing::{Listener, accept_tls},
};

pub(crate) enum Answer {
    Json(Value),
    /// Sends the head, and keeps the body open.
    Open,
    /// The same, with this status.
    OpenWith(StatusCode),
    /// Closes the connection.
    Crash,
}

pub(crate) struct TestServer {
    address: SocketAddr,
    state: Rc<State>,
    _acceptor: AbortOnDropHandle<()>,
}

type Script = dyn Fn(&Request<Bytes>) -> Answer;

struct State {
    script: Box<Script>,
    requests: RefCell<Vec<Request<Bytes>>>,
    open_bodies: RefCell<Vec<SendStream<Bytes>>>,
    connections: Cell<usize>,
    readyz: Cell<StatusCode>,
}

impl TestServer {
    /// The script gets every request but those for `/readyz`.
    pub(crate) async fn start(script: impl Fn(&Request<Bytes>) -> Answer + 'static) -> Self {
        let state = Rc::new(State {
            script: Box::new(script),
            requests: RefCell::default(),
            open_bodies: RefCell::default(),
            connections: Cell::new(0),
            readyz: Cell::new(StatusCode::OK),
        });

        let listener = Listener::bind().await;
        let address = listener.address();
        let shared = state.clone();
        let acceptor = spawn_local(async move {
            loop {
                spawn_local(serve(listener.accept().await, shared.clone()));
            }
        });

        Self {
            address,
            state,
            _acceptor: AbortOnDropHandle::new(acceptor),
        }
    }

    pub(crate) fn access(&self) -> Access {
        self.access_as(&json!({"token": "own"}))
    }

    pub(crate) fn access_as(&self, user: &Value) -> Access {
        let cluster = json!({"server": self.address, "insecure-skip-tls-verify": true});

        load(&cluster, user)
    }

    pub(crate) fn cluster(&self, id: ClusterId, supervisor: &Supervisor) -> Cluster {
        let apiservers = ApiServers::new(self.access(), Vec::new());

        Cluster::start(id, Arc::new(apiservers), Arc::default(), supervisor)
    }

    pub(crate) fn answer_readyz_with(&self, status: StatusCode) {
        self.state.readyz.set(status);
    }

    pub(crate) fn take_requests(&self) -> Vec<Request<Bytes>> {
        self.state.requests.take()
    }

    pub(crate) fn connections(&self) -> usize {
        self.state.connections.get()
    }
}

async fn serve(socket: TcpStream, state: Rc<State>) {
    let Ok(mut connection) = h2::server::handshake(accept_tls(socket).await).await else {
        return;
    };
    state.connections.update(|count| count + 1);

    let crash = Rc::new(Notify::new());
    let accept = async {
        while let Some(Ok((request, responder))) = connection.accept().await {
            spawn_local(answer(request, responder, state.clone(), crash.clone()));
        }
    };
    tokio::select! {
        biased;
        () = crash.notified() => {}
        () = accept => {}
    }

    state.connections.update(|count| count - 1);
}

async fn answer(
    request: Request<RecvStream>,
    mut responder: SendResponse<Bytes>,
    state: Rc<State>,
    crash: Rc<Notify>,
) {
    let (head, mut stream) = request.into_parts();
    if head.uri.path() == "/readyz" {
        let _ = responder.send_response(response(state.readyz.get()), true);
        return;
    }

    let mut body = Vec::new();
    while let Some(Ok(data)) = stream.data().await {
        body.extend_from_slice(&data);
    }

    let request = Request::from_parts(head, Bytes::from(body));
    let answer = (state.script)(&request);
    state.requests.borrow_mut().push(request);

    if matches!(answer, Answer::Crash) {
        crash.notify_one();
        let _ = poll_fn(|context| responder.poll_reset(context)).await;
        return;
    }

    let status = match answer {
        Answer::OpenWith(status) => status,
        _ => StatusCode::OK,
    };
    let Ok(mut body) = responder.send_response(response(status), false) else {
        return;
    };
    if let Answer::Json(document) = answer {
        let _ = body.send_data(document.to_string().into(), true);
    } else {
        state.open_bodies.borrow_mut().push(body);
    }
}

fn response(status: StatusCode) -> Response<()> {
    Response::builder().status(status).body(()).unwrap()
}

pub(crate) fn kubeconfig(cluster: &Value, user: &Value) -> String {
    let kubeconfig = json!({
        "current-context": "test",
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "test", "user": user}],
    });

    kubeconfig.to_string()
}

pub(crate) fn load(cluster: &Value, user: &Value) -> Access {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, kubeconfig(cluster, user)).unwrap();

    let source = Source::Kubeconfig {
        path: Some(file.path().into()),
        context: None,
    };
    Access::load(&source, Attendance::Unattended).unwrap()
}

/// The limit only turns a hang into a failure.
pub(crate) async fn until(what: &str, check: impl Fn() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);

    while !check() {
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        sleep(Duration::from_millis(5)).await;
    }
}
