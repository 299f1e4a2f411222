//! From the text of a file to its YAML or JSON documents.

use serde_json::Value;
use serde_saphyr::{Budget, Options, UserMessageFormatter};

/// What aliases may add to a file.
const EXTRA_NODES: usize = 100_000;
const EXTRA_SCALAR_BYTES: usize = 64 << 20;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("nested more than {0} levels deep")]
    TooDeep(usize),
    /// The message names the line.
    #[error("{}", .0.render_with_formatter(&UserMessageFormatter))]
    Yaml(Box<serde_saphyr::Error>),
}

/// Empty documents are left out.
pub(crate) fn parse(text: &str, max_depth: usize) -> Result<Vec<Value>, Error> {
    let Some(documents) = parse_json(text) else {
        return parse_yaml(text, max_depth);
    };

    if documents.iter().any(|document| depth(document) > max_depth) {
        return Err(Error::TooDeep(max_depth));
    }
    Ok(documents)
}

/// JSON objects may follow each other with no `---`, and the JSON parser is far faster.
fn parse_json(text: &str) -> Option<Vec<Value>> {
    if !text.trim_start().starts_with(['{', '[']) {
        return None;
    }

    let documents = serde_json::Deserializer::from_str(text).into_iter();
    documents.map(Result::ok).collect()
}

fn parse_yaml(text: &str, max_depth: usize) -> Result<Vec<Value>, Error> {
    let mut options = Options::default();
    options.budget = Some(budget(text, max_depth));
    options.with_snippet = false;

    let mut documents: Vec<Value> = serde_saphyr::from_multiple_with_options(text, options)
        .map_err(|error| Error::Yaml(Box::new(error)))?;

    documents.retain(|document| !document.is_null());
    Ok(documents)
}

/// Aliases can multiply a small file, so its expansion is bounded by its size: no honest file has
/// more nodes than bytes.
fn budget(text: &str, max_depth: usize) -> Budget {
    let max_nodes = text.len() + EXTRA_NODES;

    let mut budget = Budget::default();
    budget.max_depth = max_depth;
    budget.max_documents = max_nodes;
    budget.max_nodes = max_nodes;
    // A list or a map is two events: its start and its end.
    budget.max_events = 2 * max_nodes;
    budget.max_total_scalar_bytes = text.len() + EXTRA_SCALAR_BYTES;
    // One caBundle anchor for hundreds of APIServices is normal.
    budget.enforce_alias_anchor_ratio = false;

    budget
}

fn depth(value: &Value) -> usize {
    let deepest_child = match value {
        Value::Array(items) => items.iter().map(depth).max(),
        Value::Object(fields) => fields.values().map(depth).max(),
        _ => return 0,
    };

    1 + deepest_child.unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use std::fmt::Write;

    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    const MAX_DEPTH: usize = 64;

    #[test]
    fn a_file_may_hold_thousands_of_documents() {
        let documents = parse(&"a: 1\n---\n".repeat(3000), MAX_DEPTH).unwrap();

        assert_eq!(documents.len(), 3000);
    }

    #[test]
    fn deep_nesting_is_refused() {
        let json = "[".repeat(70) + &"]".repeat(70);
        let unclosed = "[".repeat(100_000);
        let yaml = "- ".repeat(70);

        for nested in [json, unclosed, yaml] {
            assert!(parse(&nested, MAX_DEPTH).is_err());
        }
    }

    #[test]
    fn aliases_cannot_multiply_a_file() {
        let mut text = "a0: &a0 [x, x, x, x, x, x, x, x, x, x]\n".to_owned();
        for level in 1..10 {
            let aliases = format!("*a{}, ", level - 1).repeat(10);
            writeln!(text, "a{level}: &a{level} [{aliases}]").unwrap();
        }

        assert!(parse(&text, MAX_DEPTH).is_err());
    }

    #[test]
    fn a_syntax_error_names_its_line() {
        let error = parse("a: 1\nb: [\n", MAX_DEPTH).unwrap_err();

        assert!(error.to_string().contains("line"));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn json_and_yaml_streams_agree(texts in prop::collection::vec("[ -~é]{0,12}", 1..4)) {
            let documents: Vec<_> = texts.iter().map(|text| json!({"text": text})).collect();
            let encoded: Vec<_> = documents.iter().map(Value::to_string).collect();

            for separator in ["\n", "\r\n---\r\n", "\n---\n# nothing\n---\n"] {
                let parsed = parse(&encoded.join(separator), MAX_DEPTH).unwrap();
                prop_assert_eq!(&parsed, &documents);
            }
        }
    }
}
