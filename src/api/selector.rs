//! Label and field selectors. They are parsed here, to Go's grammar, because an authorizer must see
//! the requirements that the backend will apply; kube builds selectors but does not parse them.

use std::{collections::BTreeMap, iter::Peekable};

use serde::Serialize;

use super::names;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub(crate) enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
    /// These two have no form in an access review.
    GreaterThan,
    LessThan,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub(crate) struct Requirement {
    pub key: String,
    pub operator: Operator,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub values: Vec<String>,
}

impl Requirement {
    pub(crate) fn matches(&self, labels: &BTreeMap<String, String>) -> bool {
        let value = labels.get(&self.key);
        let listed = value.is_some_and(|value| self.values.contains(value));
        let order = || {
            Some(
                value?
                    .parse::<i64>()
                    .ok()?
                    .cmp(&self.values.first()?.parse().ok()?),
            )
        };
        match self.operator {
            Operator::In => listed,
            Operator::NotIn => !listed,
            Operator::Exists => value.is_some(),
            Operator::DoesNotExist => value.is_none(),
            Operator::GreaterThan => order().is_some_and(std::cmp::Ordering::is_gt),
            Operator::LessThan => order().is_some_and(std::cmp::Ordering::is_lt),
        }
    }
}

/// Parses a field selector into terms, in Go's order.
pub(crate) fn fields(selector: &str) -> Option<Vec<Requirement>> {
    let mut escaped = false;
    let at_comma = |character| {
        let splits = character == ',' && !escaped;
        escaped = character == '\\' && !escaped;
        splits
    };
    let mut terms: Vec<&str> = selector
        .split(at_comma)
        .filter(|term| !term.is_empty())
        .collect();
    terms.sort_unstable();
    let mut requirements = terms
        .into_iter()
        .map(field_term)
        .collect::<Option<Vec<_>>>()?;
    requirements.retain(|term| !(term.key.is_empty() && term.values == [""]));
    Some(requirements)
}

fn field_term(term: &str) -> Option<Requirement> {
    let (left, right) = term.split_once('=')?;
    let (key, operator, escaped) = match left.strip_suffix('!') {
        Some(key) => (key, Operator::NotIn, right),
        None => (left, Operator::In, right.strip_prefix('=').unwrap_or(right)),
    };
    let mut value = String::new();
    let mut characters = escaped.chars();
    while let Some(character) = characters.next() {
        value.push(match character {
            '\\' => characters
                .next()
                .filter(|next| matches!(next, '\\' | ',' | '='))?,
            ',' | '=' => return None,
            plain => plain,
        });
    }
    Some(Requirement {
        key: key.into(),
        operator,
        values: vec![value],
    })
}

/// Parses a label selector into requirements, sorted by key.
pub(crate) fn labels(selector: &str) -> Option<Vec<Requirement>> {
    let mut tokens = tokens(selector).peekable();
    let mut requirements = Vec::new();
    while tokens.peek().is_some() {
        if !requirements.is_empty() {
            tokens.next_if_eq(&",")?;
        }
        requirements.push(label_term(&mut tokens)?);
    }
    requirements.sort_by(|a, b| a.key.cmp(&b.key));
    Some(requirements)
}

const SYMBOLS: [char; 7] = ['=', '!', '(', ')', ',', '<', '>'];
const SPACES: [char; 4] = [' ', '\t', '\r', '\n'];

fn tokens(mut rest: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        rest = rest.trim_start_matches(SPACES);
        let length = if rest.starts_with("==") || rest.starts_with("!=") {
            2
        } else if rest.starts_with(SYMBOLS) {
            1
        } else {
            rest.find(|c| SYMBOLS.contains(&c) || SPACES.contains(&c))
                .unwrap_or(rest.len())
        };
        let token;
        (token, rest) = rest.split_at(length);
        (!token.is_empty()).then_some(token)
    })
}

fn label_term<'a>(tokens: &mut Peekable<impl Iterator<Item = &'a str>>) -> Option<Requirement> {
    let negated = tokens.next_if_eq(&"!").is_some();
    let key = tokens.next().filter(|key| names::is_qualified_name(key))?;
    let (operator, mut values) = if negated {
        (Operator::DoesNotExist, Vec::new())
    } else {
        let operator = tokens.next_if(|token| *token != ",");
        let mut single = || vec![tokens.next_if(|token| *token != ",").unwrap_or_default()];
        match operator {
            None => (Operator::Exists, Vec::new()),
            Some("=" | "==") => (Operator::In, single()),
            Some("!=") => (Operator::NotIn, single()),
            Some(">") => (Operator::GreaterThan, single()),
            Some("<") => (Operator::LessThan, single()),
            Some("in") => (Operator::In, label_set(tokens)?),
            Some("notin") => (Operator::NotIn, label_set(tokens)?),
            Some(_) => return None,
        }
    };
    let numeric = matches!(operator, Operator::GreaterThan | Operator::LessThan);
    let valid =
        |value: &&str| names::is_label_value(value) && (!numeric || value.parse::<i64>().is_ok());
    values.sort_unstable();
    values.dedup();
    let all_valid = values.iter().all(valid);
    all_valid.then(|| Requirement {
        key: key.into(),
        operator,
        values: values.into_iter().map(Into::into).collect(),
    })
}

/// `(a,b)`. A gap stands for the empty value.
fn label_set<'a>(tokens: &mut Peekable<impl Iterator<Item = &'a str>>) -> Option<Vec<&'a str>> {
    tokens.next_if_eq(&"(")?;
    let mut values = Vec::new();
    let mut commas = 0;
    loop {
        let value = tokens.next_if(|token| !token.starts_with(SYMBOLS));
        if value.is_some() {
            commas = 0;
        }
        values.push(value.unwrap_or_default());
        match tokens.next()? {
            "," => commas += 1,
            // Go takes commas in pairs, and wants a value or a third comma after a pair.
            ")" if commas == 0 || commas % 2 == 1 => return Some(values),
            _ => return None,
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn show(parsed: Option<Vec<Requirement>>) -> String {
        let term = |r: &Requirement| format!("{} {:?} {}", r.key, r.operator, r.values.join("|"));
        parsed.map_or("error".into(), |terms| {
            terms.iter().map(term).collect::<Vec<_>>().join("; ")
        })
    }

    #[test]
    fn label_grammar() {
        for (selector, parsed) in [
            ("", ""),
            ("b=1, a != 2", "a NotIn 2; b In 1"),
            ("a,!b", "a Exists ; b DoesNotExist "),
            ("in in (z,in,z)", "in In in|z"),
            ("a notin (x,)", "a NotIn |x"),
            ("a in ()", "a In "),
            ("a=,b>3", "a In ; b GreaterThan 3"),
        ] {
            assert_eq!(show(labels(selector)), parsed, "{selector}");
        }
        for selector in [
            "a,",
            ",a",
            "a=b=c",
            "a b",
            "!a=b",
            "a>x",
            "a in (x",
            "a in (x,,)",
            "a=é",
            "(",
            "a\0",
        ] {
            assert_eq!(show(labels(selector)), "error", "{selector}");
        }
    }

    #[test]
    fn field_grammar() {
        assert_eq!(show(fields(r"b==1,,a!=x\,y\\")), r"a NotIn x,y\; b In 1");
        for selector in ["a", "a=b=c", r"a=\x", r"a=\"] {
            assert_eq!(show(fields(selector)), "error", "{selector}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn an_escaped_field_value_comes_back(value in r"[a-c,=\\!é ]{0,8}") {
            let escaped = value.replace('\\', r"\\").replace(',', r"\,").replace('=', r"\=");
            prop_assert_eq!(&fields(&format!("k={escaped}")).unwrap()[0].values, &[value]);
        }

        #[test]
        fn spacing_does_not_change_a_label_selector(words in prop::collection::vec("a|b|in|notin|,|\\(|\\)|!=|1", 0..9)) {
            prop_assert_eq!(labels(&words.join(" ")), labels(&format!("\t{}\n", words.join("  "))));
        }
    }
}
