use std::collections::HashMap;

use proptest::prelude::*;

use super::*;
use crate::api::target::Target;

struct Review {
    spec: Value,
    key: Digest,
}

fn review_of_get(uri: &str) -> Review {
    let user = User::anonymous();
    let uri = uri.parse().unwrap();
    let target = Target::parse(&uri).unwrap();
    let attributes = Attributes::parse(&http::Method::GET, &target).unwrap();

    Review {
        spec: spec(&user.info, &attributes),
        key: key(&user, &attributes),
    }
}

#[test]
fn selectors_become_requirements() {
    let uri = "/apis/g/v/things?labelSelector=b+in+(y,x),n%3E1,!a&fieldSelector=spec.x!=1";
    let attributes = &review_of_get(uri).spec["resourceAttributes"];

    let labels = json!([
        {"key": "a", "operator": "DoesNotExist"},
        {"key": "b", "operator": "In", "values": ["x", "y"]},
    ]);
    assert_eq!(attributes["labelSelector"]["requirements"], labels);

    let fields = json!([{"key": "spec.x", "operator": "NotIn", "values": ["1"]}]);
    assert_eq!(attributes["fieldSelector"]["requirements"], fields);
}

/// Everything that a review asks.
#[derive(Default)]
struct Question {
    user: UserInfo,
    attributes: Attributes<'static>,
}

impl Question {
    fn resource(&mut self) -> &mut Resource<'static> {
        self.attributes.resource.get_or_insert_default()
    }

    fn into_key(self) -> Digest {
        key(&User::authenticated(self.user), &self.attributes)
    }
}

fn requirement(key: &str, operator: Operator, value: &str) -> Vec<Requirement> {
    vec![Requirement {
        key: key.into(),
        operator,
        values: vec![value.into()],
    }]
}

/// Each question sets one part, and all to the same text. So a key collides with another both when
/// it leaves a part out, and when it does not say which part is which.
#[test]
fn every_part_of_a_question_changes_its_key() {
    let mut seen = HashMap::new();
    let mut vary = |part: &'static str, change: fn(&mut Question)| {
        let mut question = Question::default();
        change(&mut question);

        if let Some(other) = seen.insert(question.into_key(), part) {
            panic!("{part} has the key of {other}");
        }
    };

    vary("an empty URL", |_| {});
    vary("username", |it| it.user.username = "x".into());
    vary("uid", |it| it.user.uid = "x".into());
    vary("groups", |it| it.user.groups.push("x".into()));
    vary("extra", |it| it.user.extra = [("x".into(), vec![])].into());
    vary("verb", |it| it.attributes.verb = "x".into());
    vary("path", |it| it.attributes.path = "x");

    vary("an empty resource", |it| {
        *it.resource() = Resource::default();
    });
    vary("verb on a resource", |it| {
        it.resource();
        it.attributes.verb = "x".into();
    });
    vary("group", |it| it.resource().group = "x");
    vary("version", |it| it.resource().version = "x");
    vary("namespace", |it| it.resource().namespace = "x");
    vary("resource", |it| it.resource().resource = "x");
    vary("subresource", |it| it.resource().subresource = "x");
    vary("name", |it| it.resource().name = "x".into());

    vary("a field selector", |it| {
        it.resource().fields = requirement("x", Operator::In, "x");
    });
    vary("another field selector", |it| {
        it.resource().fields = requirement("x", Operator::In, "y");
    });
    vary("a label selector", |it| {
        it.resource().labels = requirement("x", Operator::In, "x");
    });
    vary("a label's key", |it| {
        it.resource().labels = requirement("y", Operator::In, "x");
    });
    vary("a label's operator", |it| {
        it.resource().labels = requirement("x", Operator::NotIn, "x");
    });
    vary("a label's value", |it| {
        it.resource().labels = requirement("x", Operator::In, "y");
    });
}

const SIMILAR_URIS: &str =
    "/apis(/(a|aa|namespaces|)){2,6}(\\?(labelSelector|fieldSelector|watch)=(a|a=a|0))?";

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn one_key_is_one_review(uris in prop::collection::vec(SIMILAR_URIS, 40)) {
        let mut seen = HashMap::new();

        for uri in &uris {
            let review = review_of_get(uri);
            let first = seen.entry(review.key).or_insert(review.spec.clone());
            prop_assert_eq!(&*first, &review.spec);
        }
    }
}
