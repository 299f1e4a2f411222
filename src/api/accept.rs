//! `Accept` negotiation. Written here because Kubernetes' media types, such as
//! `application/com.github.proto-openapi.spec.v2@v1.0+protobuf`, are not valid ones.

use http::{HeaderMap, header};

#[derive(Debug, PartialEq)]
pub(crate) struct Clause<'a> {
    media: &'a str,
    parameters: &'a str,
}

impl<'a> Clause<'a> {
    pub(crate) fn parameter(&self, name: &str) -> Option<&'a str> {
        let pairs = self
            .parameters
            .split(';')
            .filter_map(|pair| pair.split_once('='));
        pairs
            .filter(|(key, _)| key.trim() == name)
            .map(|(_, value)| value.trim())
            .next_back()
    }

    pub(crate) fn allows(&self, media: &str) -> bool {
        self.media == media || matches!(self.media, "*/*" | "application/*")
    }

    /// Whether the clause asks for the object in another form, such as a `Table`.
    pub(crate) fn asks_for(&self, group: &str, version: &str, kind: &str) -> bool {
        [("g", group), ("v", version), ("as", kind)]
            .iter()
            .all(|(name, value)| self.parameter(name) == Some(value))
    }

    fn quality(&self) -> f32 {
        self.parameter("q")
            .map_or(1.0, |q| q.parse().unwrap_or(0.0))
    }
}

/// The clauses of the first `Accept` line, best first.
pub(crate) fn clauses(headers: &HeaderMap) -> Vec<Clause<'_>> {
    let line = headers
        .get(header::ACCEPT)
        .and_then(|line| line.to_str().ok());
    let parse = |clause| {
        let (media, parameters) = str::split_once(clause, ';').unwrap_or((clause, ""));
        Clause {
            media: media.trim(),
            parameters,
        }
    };
    let mut clauses: Vec<_> = line
        .filter(|line| !line.is_empty())
        .unwrap_or("*/*")
        .split(',')
        .take(64)
        .map(parse)
        .collect();
    let wildcards = |clause: &Clause<'_>| clause.media.matches('*').count();
    clauses.sort_by(|a, b| {
        b.quality()
            .total_cmp(&a.quality())
            .then(wildcards(a).cmp(&wildcards(b)))
    });
    clauses
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn the_highest_quality_leads(qualities in prop::collection::vec(0..10u8, 1..6)) {
            let line: Vec<_> = qualities.iter().map(|q| format!(" a/t{q} ; x=y; q=0.{q}")).collect();
            let headers = HeaderMap::from_iter([(header::ACCEPT, line.join(",").parse().unwrap())]);
            let best = format!("a/t{}", qualities.iter().max().unwrap());
            prop_assert!(clauses(&headers)[0].allows(&best));
        }
    }
}
