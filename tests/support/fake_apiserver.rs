//! Just enough of a kube-apiserver to script what a real one will not do on request.

use std::{collections::HashMap, sync::Arc};

use bytes::Bytes;
use http::{Response, request::Parts};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::broadcast;

use super::{
    backend::{self, Backend, Body, Link, Options, reply},
    objects,
    pki::Pki,
    site::{PROXY, Site},
};

const RESOURCES: [&str; 4] = ["apiservices", "services", "endpointslices", "configmaps"];

pub struct Script {
    /// By resource.
    pub objects: Mutex<HashMap<String, Vec<Value>>>,
    events: HashMap<&'static str, broadcast::Sender<Bytes>>,
    /// The specs of the reviews that were asked for.
    pub reviews: Mutex<Vec<Value>>,
    /// The status of a TokenReview, for tokens that get a special one.
    pub token_statuses: Mutex<HashMap<&'static str, Value>>,
    /// Paths that end in one of these get a 500.
    pub failing: Mutex<Vec<&'static str>>,
    /// The `Authorization` of portico's last `/readyz`.
    pub credential: Mutex<String>,
}

pub struct FakeApiserver {
    pub server: Backend,
    pub script: Arc<Script>,
}

fn resource_of(object: &Value) -> String {
    format!("{}s", object["kind"].as_str().unwrap().to_lowercase())
}

/// The authentication ConfigMap of a cluster whose CAs have never changed, with `changes` to its data.
pub fn published(pki: &Pki, changes: &Value) -> Value {
    let mut data = json!({
        "client-ca-file": pki.read("ca.crt"),
        "requestheader-client-ca-file": pki.read("proxy-ca.crt"),
        "requestheader-allowed-names": r#"["proxy"]"#,
        "requestheader-username-headers": r#"["X-Remote-User"]"#,
        "requestheader-group-headers": r#"["X-Remote-Group"]"#,
    });
    data.as_object_mut()
        .unwrap()
        .extend(changes.as_object().unwrap().clone());

    let metadata =
        json!({"namespace": "kube-system", "name": "extension-apiserver-authentication"});
    json!({"kind": "ConfigMap", "metadata": metadata, "data": data})
}

impl FakeApiserver {
    /// Writes `fake.kubeconfig`. Unless there is a ConfigMap among the objects, it has the usual one.
    pub fn start(pki: &Pki, mut objects: Vec<Value>) -> Self {
        if objects.iter().all(|object| object["kind"] != "ConfigMap") {
            objects.push(published(pki, &json!({})));
        }

        let (reviews, token_statuses, failing, credential) = Default::default();
        let events = RESOURCES
            .map(|resource| (resource, broadcast::channel(1 << 14).0))
            .into();
        let script = Arc::new(Script {
            objects: Mutex::default(),
            events,
            reviews,
            token_statuses,
            failing,
            credential,
        });
        for object in objects {
            script
                .objects
                .lock()
                .entry(resource_of(&object))
                .or_default()
                .push(object);
        }
        let answering = script.clone();
        let options = Options {
            certificate: Some("serving"),
            ..Options::answering(move |head, body| answering.answer(head, body))
        };
        let server = Backend::start(pki, "apiserver", options);
        pki.write("own.token", "first\n");
        pki.write(
            "fake.kubeconfig",
            objects::kubeconfig(server.address.port(), &json!({"tokenFile": "own.token"})),
        );
        Self { server, script }
    }

    /// A portico in front of it.
    pub async fn portico(pki: Arc<Pki>, flags: &[&str]) -> Site {
        Site::ready(
            pki,
            &[
                &PROXY,
                &["--kubeconfig=fake.kubeconfig", "--client-ca-file=ca.crt"],
                flags,
            ]
            .concat(),
        )
        .await
    }

    /// Sends a watch event, once there is a watch.
    pub async fn emit(&self, change: &str, mut object: Value) {
        let events = &self.script.events[&*resource_of(&object)];
        super::until("a watch", async || events.receiver_count() > 0).await;
        object["metadata"]["resourceVersion"] = "2".into();
        events
            .send(format!("{}\n", json!({"type": change, "object": object})).into())
            .unwrap();
    }
}

impl Script {
    /// A token `good-NAME` is the user NAME, and everyone may do everything except `delete`.
    fn answer(&self, head: &Parts, body: &[u8]) -> Option<Response<Body>> {
        let (last, query) = (
            head.uri.path().rsplit('/').next()?,
            head.uri.query().unwrap_or_default(),
        );
        let spec = || serde_json::from_slice::<Value>(body).unwrap()["spec"].take();
        let header = |name| head.headers.get(name).map(|value| value.to_str().unwrap());
        if matches!(last, "tokenreviews" | "subjectaccessreviews") {
            self.reviews.lock().push(spec());
        }
        Some(match last {
            _ if self.failing.lock().contains(&last) => reply(500, &"{}"),
            "readyz" => {
                *self.credential.lock() = header("authorization").unwrap_or_default().into();
                reply(200, &"ok")
            }
            "tokenreviews"
                if let Some(status) = self.token_statuses.lock().get(spec()["token"].as_str()?) =>
            {
                reply(201, &json!({"status": status}))
            }
            "tokenreviews" => reply(
                201,
                &match spec()["token"].as_str()?.strip_prefix("good-") {
                    Some(name) => {
                        json!({"status": {"authenticated": true, "user": {"username": name}}})
                    }
                    None => json!({"status": {"user": {}, "error": "invalid bearer token"}}),
                },
            ),
            "subjectaccessreviews" => reply(
                201,
                &json!({"status": {"allowed": spec()["resourceAttributes"]["verb"] != "delete"}}),
            ),
            "selfsubjectreviews" => {
                let believed = head.extensions.get::<Link>()?.peer.as_deref() == Some("CN=proxy");
                let user = json!({"username": if believed { header("x-remote-user") } else { Some("misissued") }, "groups": [header("x-remote-group")]});
                reply(201, &json!({"status": {"userInfo": user}}))
            }
            _ if RESOURCES.contains(&last) && query.contains("watch=true") => {
                backend::streamed(backend::follow(self.events[last].subscribe()))
            }
            _ if RESOURCES.contains(&last) => {
                let from: usize = query
                    .split('&')
                    .find_map(|pair| pair.strip_prefix("continue="))
                    .map_or(0, |token| token.parse().unwrap());
                let objects = self.objects.lock();
                let page: Vec<_> = objects
                    .get(last)
                    .into_iter()
                    .flatten()
                    .skip(from)
                    .take(500)
                    .collect();
                let next = (page.len() == 500).then(|| (from + 500).to_string());
                reply(
                    200,
                    &json!({"metadata": {"resourceVersion": "1", "continue": next}, "items": page}),
                )
            }
            _ => return None,
        })
    }
}
