//! From the text of a file to its YAML or JSON documents.

use serde_json::Value;

/// Aliases can multiply a small file, so its expansion is bounded by its size: no honest file has
/// more nodes than bytes.
fn options(text: &str, max_depth: usize) -> serde_saphyr::Options {
    let room = text.len() + 100_000;
    let mut budget = serde_saphyr::Budget::default();
    (budget.max_depth, budget.max_documents) = (max_depth, room);
    (budget.max_nodes, budget.max_events) = (room, 2 * room);
    budget.max_total_scalar_bytes = text.len() + (64 << 20);
    // One caBundle anchor for hundreds of APIServices is normal.
    budget.enforce_alias_anchor_ratio = false;
    let mut options = serde_saphyr::Options::default();
    (options.budget, options.with_snippet) = (Some(budget), false);
    options
}

/// The error names the line. Empty documents are left out.
pub(crate) fn parse(text: &str, max_depth: usize) -> Result<Vec<Value>, String> {
    // JSON objects may follow each other with no `---`, and the JSON parser is far faster.
    if text.trim_start().starts_with(['{', '['])
        && let Ok(documents) = serde_json::Deserializer::from_str(text)
            .into_iter()
            .collect::<Result<Vec<Value>, _>>()
    {
        if documents.iter().any(|document| depth(document) > max_depth) {
            return Err(format!("nested more than {max_depth} levels deep"));
        }
        return Ok(documents);
    }
    let mut documents: Vec<Value> =
        serde_saphyr::from_multiple_with_options(text, options(text, max_depth))
            .map_err(|error| error.render_with_formatter(&serde_saphyr::UserMessageFormatter))?;
    documents.retain(|document| !document.is_null());
    Ok(documents)
}

fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(fields) => 1 + fields.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

#[cfg(test)]
mod tests {
    use std::fmt::Write;

    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    #[test]
    fn limits() {
        assert_eq!(parse(&"a: 1\n---\n".repeat(3000), 64).unwrap().len(), 3000);
        for nested in [
            format!("{}{}", "[".repeat(70), "]".repeat(70)),
            "[".repeat(100_000),
            "- ".repeat(70),
        ] {
            assert!(parse(&nested, 64).is_err());
        }
        let mut bomb = "a0: &a0 [x, x, x, x, x, x, x, x, x, x]\n".to_owned();
        for level in 1..10 {
            writeln!(
                bomb,
                "a{level}: &a{level} [{}]",
                format!("*a{}, ", level - 1).repeat(10)
            )
            .unwrap();
        }
        assert!(parse(&bomb, 64).is_err());
        assert!(parse("a: 1\nb: [\n", 64).unwrap_err().contains("line"));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn json_and_yaml_streams_agree(texts in prop::collection::vec("[ -~é]{0,12}", 1..4)) {
            let documents: Vec<_> = texts.iter().map(|text| json!({"text": text})).collect();
            for separator in ["\n", "\r\n---\r\n", "\n---\n# nothing\n---\n"] {
                let stream = documents.iter().map(Value::to_string).collect::<Vec<_>>().join(separator);
                prop_assert_eq!(&parse(&stream, 64).unwrap(), &documents);
            }
        }
    }
}
