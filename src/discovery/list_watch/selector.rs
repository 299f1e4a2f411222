//! Which objects a list or a watch is for.

use std::collections::BTreeMap;

use super::kind::Object;
use crate::api::{
    selector::{self, Operator, Requirement},
    target::Target,
};

const NAME: &str = "metadata.name";
/// Always empty, but kube-apiserver takes it for a cluster-scoped kind too.
const NAMESPACE: &str = "metadata.namespace";

#[derive(Debug, thiserror::Error)]
pub(super) enum Error {
    #[error("invalid {parameter}: {text:?}")]
    Parse {
        parameter: &'static str,
        text: String,
    },
    #[error("field label not supported: {0:?}")]
    UnknownField(String),
    #[error("fieldSelector metadata.name doesn't match requested name")]
    OtherName,
}

pub(super) struct Selector {
    fields: Vec<Requirement>,
    labels: Vec<Requirement>,
}

impl Selector {
    /// Unless it is empty, `name` is the only object that the request was authorized for.
    pub(super) fn parse(name: &str, target: &Target) -> Result<Self, Error> {
        let labels = requirements(target, "labelSelector", selector::labels)?;
        let mut fields = requirements(target, "fieldSelector", selector::fields)?;

        let is_unknown = |term: &&Requirement| term.key != NAME && term.key != NAMESPACE;
        if let Some(term) = fields.iter().find(is_unknown) {
            return Err(Error::UnknownField(term.key.clone()));
        }

        if !name.is_empty() {
            let by_name = Requirement {
                key: NAME.into(),
                operator: Operator::In,
                values: vec![name.into()],
            };
            if fields.is_empty() {
                fields.push(by_name);
            } else if !fields.contains(&by_name) {
                return Err(Error::OtherName);
            }
        }

        Ok(Self { fields, labels })
    }

    pub(super) fn matches(&self, object: &Object) -> bool {
        let has_labels = self.labels.iter().all(|term| term.matches(&object.labels));
        has_labels && self.matches_fields(object)
    }

    fn matches_fields(&self, object: &Object) -> bool {
        if self.fields.is_empty() {
            return true;
        }

        let fields = BTreeMap::from([
            (NAME.to_owned(), object.name.clone()),
            (NAMESPACE.to_owned(), String::new()),
        ]);
        self.fields.iter().all(|term| term.matches(&fields))
    }
}

fn requirements(
    target: &Target,
    parameter: &'static str,
    parse: fn(&str) -> Option<Vec<Requirement>>,
) -> Result<Vec<Requirement>, Error> {
    let text = target.parameter(parameter).unwrap_or_default();

    parse(&text).ok_or_else(|| Error::Parse {
        parameter,
        text: text.into_owned(),
    })
}
