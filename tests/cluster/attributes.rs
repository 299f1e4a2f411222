//! portico reads a request's verb, resource and name as kube-apiserver does. A 403 spells them out.

use fastrand::Rng;

use crate::support::{control_plane::ControlPlane, objects::things};

const REQUESTS: usize = 2000;
const SEED: u64 = 6443;

// An entry that is repeated comes up more often.
const METHODS: &[&str] = &[
    "GET", "GET", "GET", "GET", "DELETE", "POST", "PATCH", "PUT", "OPTIONS",
];
const SEGMENTS: &[&str] = &[
    "things",
    "things",
    "namespaces",
    "namespaces",
    "watch",
    "proxy",
    "status",
    "finalize",
    "a",
    "",
    "a%2Fb",
    "%3C%22%26",
    "%C3%A9%0A",
    "w%61tch",
    "a+b",
];
const PARAMETERS: &[&str] = &[
    "watch",
    "watch=0",
    "watch=False",
    "w%61tch=no",
    "watch=1;a",
    "watch=%zz",
    "limit=5",
    "limit=x",
    "limit=%2B5",
    "timeoutSeconds=",
    "continue=x",
    "fieldSelector=metadata.name%3Dx",
    "fieldSelector=metadata.name==y,metadata.name=x",
    "fieldSelector=metadata.name!=x",
    "fieldSelector=metadata.name=a%5C,b",
    "fieldSelector=metadata.name=..",
    "fieldSelector=metadata.name=x,y",
    "fieldSelector=+metadata.name=x",
    "sendInitialEvents=x",
];
const SELECTOR_WORDS: &[&str] = &[
    "a", "a", "b.io/c", "in", "notin", "+", "+", ",", ",", "(", ")", "=", "!=", "!", "%3E", "1",
    "-", "+in+(a,", "+in+(,,",
];

fn pick_up_to(random: &mut Rng, most: usize, from: &[&'static str]) -> Vec<&'static str> {
    let count = random.usize(..=most);
    (0..count)
        .map(|_| from[random.usize(..from.len())])
        .collect()
}

fn any_path_and_query(random: &mut Rng) -> String {
    let path = pick_up_to(random, 5, SEGMENTS).join("/");
    let query = pick_up_to(random, 3, PARAMETERS).join("&");
    format!("/apis/a.example.com/v1/{path}?{query}")
}

/// The name from the field selector shows whether the label selector beside it was taken as valid.
fn any_label_selector(random: &mut Rng) -> String {
    let selector = pick_up_to(random, 4, SELECTOR_WORDS).concat();
    let query = format!("?fieldSelector=metadata.name=x&labelSelector={selector}");
    things("a", &query)
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn generated_requests_get_the_real_servers_403() {
    let plane = ControlPlane::start().await;
    let site = plane.portico(&[]).await;
    let _backend = plane.register(&site, "a").await;

    let direct = plane.client(None).token("nobody-token");
    let through = site.anonymous().token("nobody-token");
    let mut random = Rng::with_seed(SEED);

    for index in 0..REQUESTS {
        let method = METHODS[index % METHODS.len()];
        let uri = if index.is_multiple_of(2) {
            any_path_and_query(&mut random)
        } else {
            any_label_selector(&mut random)
        };

        let theirs = direct.send(method, &uri, "").await;
        let ours = through.send(method, &uri, "").await;

        assert_eq!(ours.status, theirs.status, "{method} {uri}");
        if theirs.status == 403 {
            assert_eq!(ours.json(), theirs.json(), "{method} {uri}");
        }
    }
}
