//! Label and field selectors. They are parsed here, to Go's grammar, because an authorizer must see
//! the requirements that the backend will apply; kube builds selectors but does not parse them.

use std::{cmp::Ordering, collections::BTreeMap, iter::Peekable};

use serde::Serialize;

use super::names;

const SYMBOLS: [char; 7] = ['=', '!', '(', ')', ',', '<', '>'];
const SPACES: [char; 4] = [' ', '\t', '\r', '\n'];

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
        let is_listed = value.is_some_and(|value| self.values.contains(value));

        match self.operator {
            Operator::In => is_listed,
            Operator::NotIn => !is_listed,
            Operator::Exists => value.is_some(),
            Operator::DoesNotExist => value.is_none(),
            Operator::GreaterThan => self.compare(value) == Some(Ordering::Greater),
            Operator::LessThan => self.compare(value) == Some(Ordering::Less),
        }
    }

    /// How a label's value compares with the requirement's, if both are integers.
    fn compare(&self, value: Option<&String>) -> Option<Ordering> {
        let value: i64 = value?.parse().ok()?;
        let bound: i64 = self.values.first()?.parse().ok()?;

        Some(value.cmp(&bound))
    }
}

/// Parses a field selector into terms, in Go's order.
pub(crate) fn fields(selector: &str) -> Option<Vec<Requirement>> {
    let mut terms = split_at_unescaped_commas(selector);
    terms.sort_unstable();

    let mut requirements = Vec::new();
    for term in terms {
        let requirement = field_term(term)?;

        let is_blank = requirement.key.is_empty() && requirement.values == [""];
        if !is_blank {
            requirements.push(requirement);
        }
    }

    Some(requirements)
}

/// Empty terms are left out.
fn split_at_unescaped_commas(selector: &str) -> Vec<&str> {
    let mut is_escaped = false;
    let is_separator = |character| {
        let separates = character == ',' && !is_escaped;
        is_escaped = character == '\\' && !is_escaped;
        separates
    };

    let terms = selector.split(is_separator);
    terms.filter(|term| !term.is_empty()).collect()
}

/// `key=value`, `key==value` or `key!=value`.
fn field_term(term: &str) -> Option<Requirement> {
    let (left, right) = term.split_once('=')?;

    if let Some(key) = left.strip_suffix('!') {
        return field_requirement(key, Operator::NotIn, right);
    }

    let value = right.strip_prefix('=').unwrap_or(right);
    field_requirement(left, Operator::In, value)
}

fn field_requirement(key: &str, operator: Operator, escaped_value: &str) -> Option<Requirement> {
    let value = unescape(escaped_value)?;

    Some(Requirement {
        key: key.into(),
        operator,
        values: vec![value],
    })
}

/// A backslash, a comma and an equals sign must be escaped, and nothing else may be.
fn unescape(escaped: &str) -> Option<String> {
    let mut value = String::new();
    let mut characters = escaped.chars();

    while let Some(character) = characters.next() {
        match character {
            '\\' => match characters.next()? {
                special @ ('\\' | ',' | '=') => value.push(special),
                _ => return None,
            },
            ',' | '=' => return None,
            plain => value.push(plain),
        }
    }

    Some(value)
}

/// Parses a label selector into requirements, sorted by key.
pub(crate) fn labels(selector: &str) -> Option<Vec<Requirement>> {
    let mut tokens = Tokens { rest: selector }.peekable();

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

/// The words and symbols of a label selector.
struct Tokens<'a> {
    rest: &'a str,
}

impl<'a> Iterator for Tokens<'a> {
    type Item = &'a str;

    fn next(&mut self) -> Option<&'a str> {
        let text = self.rest.trim_start_matches(SPACES);
        if text.is_empty() {
            return None;
        }

        let ends_word = |character| SYMBOLS.contains(&character) || SPACES.contains(&character);
        let length = if text.starts_with("==") || text.starts_with("!=") {
            2
        } else if text.starts_with(SYMBOLS) {
            1
        } else {
            text.find(ends_word).unwrap_or(text.len())
        };

        let (token, rest) = text.split_at(length);
        self.rest = rest;
        Some(token)
    }
}

fn label_term(tokens: &mut Peekable<Tokens<'_>>) -> Option<Requirement> {
    let is_negated = tokens.next_if_eq(&"!").is_some();
    let key = tokens.next()?;
    if !names::is_qualified_name(key) {
        return None;
    }

    let (operator, mut values) = if is_negated {
        (Operator::DoesNotExist, Vec::new())
    } else {
        label_condition(tokens)?
    };
    values.sort_unstable();
    values.dedup();

    if !values.iter().all(|value| is_operand(operator, value)) {
        return None;
    }
    Some(Requirement {
        key: key.into(),
        operator,
        values: values.into_iter().map(Into::into).collect(),
    })
}

/// What follows a key: an operator and its values.
fn label_condition<'a>(tokens: &mut Peekable<Tokens<'a>>) -> Option<(Operator, Vec<&'a str>)> {
    match next_in_term(tokens) {
        None => Some((Operator::Exists, Vec::new())),
        Some("=" | "==") => Some((Operator::In, label_value(tokens))),
        Some("!=") => Some((Operator::NotIn, label_value(tokens))),
        Some(">") => Some((Operator::GreaterThan, label_value(tokens))),
        Some("<") => Some((Operator::LessThan, label_value(tokens))),
        Some("in") => Some((Operator::In, label_set(tokens)?)),
        Some("notin") => Some((Operator::NotIn, label_set(tokens)?)),
        Some(_) => None,
    }
}

fn next_in_term<'a>(tokens: &mut Peekable<Tokens<'a>>) -> Option<&'a str> {
    tokens.next_if(|token| *token != ",")
}

/// A single value, which may be empty.
fn label_value<'a>(tokens: &mut Peekable<Tokens<'a>>) -> Vec<&'a str> {
    vec![next_in_term(tokens).unwrap_or_default()]
}

/// `(a,b)`. A gap stands for the empty value.
fn label_set<'a>(tokens: &mut Peekable<Tokens<'a>>) -> Option<Vec<&'a str>> {
    tokens.next_if_eq(&"(")?;

    let mut values = Vec::new();
    let mut commas_in_a_row = 0;
    loop {
        let value = tokens.next_if(|token| !token.starts_with(SYMBOLS));
        if value.is_some() {
            commas_in_a_row = 0;
        }
        values.push(value.unwrap_or_default());

        match tokens.next()? {
            "," => commas_in_a_row += 1,
            // Go takes commas in pairs, and wants a value or a third comma after a pair.
            ")" if commas_in_a_row == 0 || commas_in_a_row % 2 == 1 => return Some(values),
            _ => return None,
        }
    }
}

fn is_operand(operator: Operator, value: &str) -> bool {
    let needs_integer = matches!(operator, Operator::GreaterThan | Operator::LessThan);
    if needs_integer && value.parse::<i64>().is_err() {
        return false;
    }

    names::is_label_value(value)
}

#[cfg(test)]
mod tests;
