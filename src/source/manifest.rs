//! From one file's text to validated objects, with everything that is wrong with them.

mod decode;
mod kind;
mod object;

use serde_json::Value;

use super::documents;
use crate::api::field::{Finding, Findings, Severity};
use kind::{Kind, TypeMeta};
pub(crate) use object::Object;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Problem {
    #[error(transparent)]
    Parse(documents::Error),
    #[error("holds no document")]
    Empty,
    #[error("{position}: is not a Kubernetes object")]
    NotAnObject { position: String },
    #[error("{position}: items: must be a list")]
    ItemsNotAList { position: String },
    #[error("{object}: {}: {}", finding.field, finding.message)]
    Field { object: String, finding: Finding },
}

impl Problem {
    pub(crate) fn severity(&self) -> Severity {
        match self {
            Self::Empty => Severity::Warning,
            Self::Field { finding, .. } => finding.severity,
            Self::Parse(_) | Self::NotAnObject { .. } | Self::ItemsNotAList { .. } => {
                Severity::Error
            }
        }
    }
}

#[derive(Debug, Default)]
pub(crate) struct Manifest {
    pub objects: Vec<Object>,
    pub problems: Vec<Problem>,
}

impl Manifest {
    pub(crate) fn parse(text: &str, max_depth: usize) -> Self {
        let mut manifest = Self::default();

        match documents::parse(text, max_depth) {
            Err(error) => manifest.problems.push(Problem::Parse(error)),
            Ok(documents) if documents.is_empty() => manifest.problems.push(Problem::Empty),
            Ok(documents) => {
                for (index, document) in documents.into_iter().enumerate() {
                    let position = format!("document {}", index + 1);
                    manifest.read(document, position, TypeMeta::default());
                }
            }
        }

        manifest
    }

    pub(crate) fn is_valid(&self) -> bool {
        let is_warning = |problem: &Problem| problem.severity() == Severity::Warning;

        self.problems.iter().all(is_warning)
    }

    /// Reads an object, or a list of them. `inherited` stands in for a type that is not given.
    fn read(&mut self, document: Value, position: String, inherited: TypeMeta<'_>) {
        let text = |field: &str, default| document[field].as_str().unwrap_or(default).to_owned();
        let kind = text("kind", inherited.kind);
        let api_version = text("apiVersion", inherited.api_version);
        let type_meta = TypeMeta {
            kind: &kind,
            api_version: &api_version,
        };

        let is_list = kind.ends_with("List") && document.get("items").is_some();
        match document {
            Value::Array(items) => self.read_items(items, &position, type_meta),
            Value::Object(mut fields) if is_list => match fields.remove("items") {
                Some(Value::Array(items)) => self.read_items(items, &position, type_meta),
                Some(Value::Null) | None => {}
                Some(_) => self.problems.push(Problem::ItemsNotAList { position }),
            },
            Value::Object(_) => self.read_object(document, position, type_meta),
            _ => self.problems.push(Problem::NotAnObject { position }),
        }
    }

    fn read_items(&mut self, items: Vec<Value>, list_position: &str, list: TypeMeta<'_>) {
        for (index, item) in items.into_iter().enumerate() {
            let position = format!("{list_position}, item {}", index + 1);
            self.read(item, position, list.of_items());
        }
    }

    fn read_object(&mut self, document: Value, position: String, type_meta: TypeMeta<'_>) {
        let label = kind_and_name(&document, type_meta.kind).unwrap_or(position);

        let mut findings = Findings::default();
        match Kind::of(type_meta) {
            Some(kind) => {
                let object = Object::read(document, kind, &mut findings);
                self.objects.extend(object);
            }
            None => kind::report_near_miss(&document, type_meta, &mut findings),
        }

        for finding in findings.0 {
            let object = label.clone();
            self.problems.push(Problem::Field { object, finding });
        }
    }
}

fn kind_and_name(document: &Value, kind: &str) -> Option<String> {
    if kind.is_empty() {
        return None;
    }

    let metadata = &document["metadata"];
    let name = metadata["name"].as_str()?;
    match metadata["namespace"].as_str() {
        Some(namespace) => Some(format!("{kind} {namespace}/{name}")),
        None => Some(format!("{kind} {name}")),
    }
}
