//! Watches, and a client's cache after any sequence of changes and resumes.

use proptest::prelude::*;
use tokio::time::Instant;

use super::*;

const NO_EVENTS: [&str; 0] = [];

#[tokio::test(start_paused = true)]
async fn a_streaming_list_ends_with_its_bookmark() {
    let server = Server::new();
    server.put("a", "red", 1);

    let mut events = server.watch(STREAMING);
    let listed = server.version();
    server.put("b", "red", 1);
    assert_eq!(events.soon().await.unwrap()["type"], "ADDED");

    let metadata = json!({
        "resourceVersion": listed,
        "annotations": {"k8s.io/initial-events-end": "true"},
    });
    let bookmark = json!({"kind": "Ship", "apiVersion": "example.com/v1", "metadata": metadata});
    assert_eq!(events.soon().await.unwrap()["object"], bookmark);
    assert_eq!(events.summaries().await, ["ADDED b"]);
}

#[tokio::test(start_paused = true)]
async fn where_a_watch_starts() {
    let server = Server::new();
    assert_eq!(server.watch(STREAMING).summaries().await, ["BOOKMARK"]);

    server.put("a", "red", 1);
    let foreign = Server::new().version();
    let without_initial = "sendInitialEvents=false&resourceVersionMatch=NotOlderThan";

    for (query, expected) in [
        ("", "ADDED a"),
        ("resourceVersion=0", "ADDED a"),
        (&format!("resourceVersion={}", server.version()), ""),
        (without_initial, ""),
        (
            &format!("{STREAMING}&resourceVersion={foreign}"),
            "ADDED a, BOOKMARK",
        ),
    ] {
        let summaries = server.watch(query).summaries().await;
        assert_eq!(summaries.join(", "), expected, "{query}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_watch_of_one_name_shows_no_other() {
    let server = Server::new();
    let mut events = server.watch_as("watch/ships/b", "application/json");

    server.put("a", "red", 1);
    server.put("b", "red", 1);
    assert_eq!(events.summaries().await, ["ADDED b"]);
}

#[tokio::test(start_paused = true)]
async fn a_watch_of_tables() {
    let server = Server::new();
    server.put("a", "red", 1);
    let mut events = server.watch_as(&format!("ships?watch=true&{STREAMING}"), TABLE);

    let added = events.soon().await.unwrap();
    assert_eq!(added["object"]["rows"][0]["cells"][0], "a");

    let bookmark = events.soon().await.unwrap();
    let metadata = &bookmark["object"]["rows"][0]["object"]["metadata"];
    assert_eq!(metadata["annotations"]["k8s.io/initial-events-end"], "true");
}

#[tokio::test(start_paused = true)]
async fn a_watch_ends_at_its_timeout() {
    let server = Server::new();

    for (query, seconds) in [
        ("timeoutSeconds=7", 7..8),
        ("timeoutSeconds=-1", 0..1),
        ("timeoutSeconds=0", 1800..3600),
        ("", 1800..3600),
    ] {
        let began = Instant::now();
        assert_eq!(server.watch(query).next().await, None);
        assert!(seconds.contains(&began.elapsed().as_secs()), "{query}");
    }

    let mut endless = server.watch(&format!("timeoutSeconds={}", i64::MAX));
    server.put("a", "red", 1);
    assert_eq!(endless.summaries().await, ["ADDED a"]);
}

#[tokio::test(start_paused = true)]
async fn bookmarks_come_each_minute_and_before_the_end() {
    let server = Server::new();
    let mut events = server.watch(&format!(
        "resourceVersion={}&labelSelector=absent&allowWatchBookmarks=true&timeoutSeconds=150",
        server.version()
    ));
    server.put("a", "red", 1);

    let began = Instant::now();
    let mut seconds = Vec::new();
    while let Some(event) = events.next().await {
        assert_eq!(event["type"], "BOOKMARK");
        assert_eq!(version_of(&event["object"]), server.version());
        seconds.push(began.elapsed().as_secs());
    }

    assert_eq!(seconds, [60, 120, 148]);
}

#[tokio::test(start_paused = true)]
async fn a_burst_is_one_event_after_the_batch_delay() {
    let server = Server::new();
    let mut events = server.watch("");

    let began = Instant::now();
    server.put("a", "red", 1);
    server.put("a", "red", 2);

    assert_eq!(events.next().await.unwrap()["object"]["spec"]["cargo"], 2);
    assert_eq!(began.elapsed(), watch::BATCH_DELAY);
    assert_eq!(events.summaries().await, NO_EVENTS);
}

#[tokio::test(start_paused = true)]
async fn an_object_comes_and_goes_with_the_selector() {
    let server = Server::new();
    let mut events = server.watch("labelSelector=colour%3Dred");

    server.put("a", "blue", 1);
    assert_eq!(events.summaries().await, NO_EVENTS);

    server.put("a", "red", 1);
    assert_eq!(events.summaries().await, ["ADDED a"]);

    server.put("a", "red", 2);
    assert_eq!(events.summaries().await, ["MODIFIED a"]);

    server.put("a", "blue", 2);
    let event = events.soon().await.unwrap();
    assert_eq!(event["type"], "DELETED");
    assert_eq!(event["object"]["metadata"]["labels"]["colour"], "red");
    assert_eq!(version_of(&event["object"]), server.version());
}

#[tokio::test(start_paused = true)]
async fn an_old_version_gets_what_it_missed_or_410() {
    let server = Server::new();
    server.put("a", "red", 1);
    let query = format!(
        "resourceVersion={}&labelSelector=colour%3Dred",
        server.version()
    );

    server.delete("a");
    server.churn(history::CAPACITY - 1);
    assert_eq!(server.watch(&query).summaries().await, ["DELETED a"]);

    server.churn(1);
    let mut events = server.watch(&query);
    let error = events.soon().await.unwrap();
    assert_eq!(error["type"], "ERROR");
    assert_eq!(error["object"]["code"], 410);
    assert_eq!(error["object"]["reason"], "Expired");

    let began = Instant::now();
    assert_eq!(events.next().await, None);
    assert_eq!(began.elapsed(), Duration::ZERO);
}

#[tokio::test(start_paused = true)]
async fn a_version_that_was_never_ours_gets_410() {
    let server = Server::new();
    let replica = Server::new();
    server.churn(5);
    replica.churn(5);
    let next = server.version().parse::<u64>().unwrap() + 1;

    for version in [replica.version(), next.to_string(), "1".into()] {
        let mut events = server.watch(&format!("resourceVersion={version}"));
        assert_eq!(events.summaries().await, ["ERROR 410"], "{version}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_slow_reader_keeps_nothing_alive() {
    let server = Server::new();
    let mut events = server.watch("");

    server.churn(1);
    let entry = server.list_watch.store.refreshed().get("churn").cloned();
    let first = Arc::downgrade(&entry.unwrap().object);

    server.churn(2 * history::CAPACITY);
    assert_eq!(first.strong_count(), 0);
    assert_eq!(events.summaries().await, ["ERROR 410"]);
}

#[derive(Clone, Debug)]
enum Step {
    Put {
        ship: u8,
        is_red: bool,
        cargo: usize,
    },
    Delete {
        ship: u8,
    },
    /// Another client's request, which gives the changes so far their versions.
    List,
    Read,
    Reconnect,
    OverflowHistory,
    Restart,
}

fn step() -> impl Strategy<Value = Step> {
    let put = (0..4u8, any::<bool>(), 0..3usize);

    prop_oneof![
        40 => put.prop_map(|(ship, is_red, cargo)| Step::Put { ship, is_red, cargo }),
        15 => (0..4u8).prop_map(|ship| Step::Delete { ship }),
        15 => Just(Step::List),
        30 => Just(Step::Read),
        15 => Just(Step::Reconnect),
        1 => Just(Step::OverflowHistory),
        3 => Just(Step::Restart),
    ]
}

/// Keeps the red ships, and resumes from the last version that it has read.
struct Informer {
    cache: BTreeMap<String, Value>,
    version: String,
    events: Events,
}

impl Informer {
    const RED: &str = "labelSelector=colour%3Dred";

    fn new(server: &Server) -> Self {
        Self {
            cache: BTreeMap::new(),
            version: String::new(),
            events: server.watch(&format!("{}&{STREAMING}", Self::RED)),
        }
    }

    fn reconnect(&mut self, server: &Server) {
        self.events = server.watch(&format!("{}&resourceVersion={}", Self::RED, self.version));
    }

    /// Returns whether there was an event.
    async fn read(&mut self, server: &Server) -> bool {
        let Some(event) = self.events.soon().await else {
            return false;
        };
        let object = &event["object"];

        match event["type"].as_str().unwrap() {
            "ERROR" => {
                *self = Self::new(server);
                return true;
            }
            "BOOKMARK" => {}
            "DELETED" => {
                self.cache.remove(&name_of(object));
            }
            _ => {
                self.cache.insert(name_of(object), object.clone());
            }
        }

        self.version = version_of(object);
        true
    }
}

async fn follow(steps: Vec<Step>) {
    let mut server = Server::new();
    server.put("0", "red", 0);
    server.put("1", "red", 0);
    let mut informer = Informer::new(&server);

    for step in steps {
        match step {
            Step::Put {
                ship,
                is_red,
                cargo,
            } => {
                let colour = if is_red { "red" } else { "blue" };
                server.put(&ship.to_string(), colour, cargo);
            }
            Step::Delete { ship } => server.delete(&ship.to_string()),
            Step::List => {
                server.get("ships");
            }
            Step::Read => {
                informer.read(&server).await;
            }
            Step::Reconnect => informer.reconnect(&server),
            Step::OverflowHistory => server.churn(history::CAPACITY + 1),
            Step::Restart => {
                server = Server::new();
                informer.reconnect(&server);
            }
        }
    }
    while informer.read(&server).await {}

    let list = server.get(&format!("ships?{}", Informer::RED));
    let cached: Vec<_> = informer.cache.into_values().collect();
    assert_eq!(cached, items(&list));
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn a_cache_ends_up_equal_to_the_contents(steps in prop::collection::vec(step(), 0..40)) {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        runtime.enable_time().start_paused(true);

        runtime.build().unwrap().block_on(follow(steps));
    }
}
