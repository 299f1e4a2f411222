//! `Accept` negotiation. Written here because Kubernetes' media types, such as
//! `application/com.github.proto-openapi.spec.v2@v1.0+protobuf`, are not valid ones.

use std::cmp::Ordering;

use http::{HeaderMap, header};

/// Bounds the work that one header can cause.
const MAX_CLAUSES: usize = 64;
const ANYTHING: &str = "*/*";

#[derive(Debug, PartialEq)]
pub(crate) struct Clause<'a> {
    media: &'a str,
    parameters: &'a str,
}

impl<'a> Clause<'a> {
    fn parse(text: &'a str) -> Self {
        let (media, parameters) = text.split_once(';').unwrap_or((text, ""));

        Self {
            media: media.trim(),
            parameters,
        }
    }

    /// Of repeated parameters, the last counts.
    pub(crate) fn parameter(&self, name: &str) -> Option<&'a str> {
        let (_, value) = self
            .parameters
            .rsplit(';')
            .filter_map(|pair| pair.split_once('='))
            .find(|(key, _)| key.trim() == name)?;

        Some(value.trim())
    }

    pub(crate) fn allows(&self, media: &str) -> bool {
        self.media == media || matches!(self.media, ANYTHING | "application/*")
    }

    /// Whether the clause asks for the object in another form, such as a `Table`.
    pub(crate) fn asks_for(&self, group: &str, version: &str, kind: &str) -> bool {
        self.parameter("g") == Some(group)
            && self.parameter("v") == Some(version)
            && self.parameter("as") == Some(kind)
    }

    fn quality(&self) -> f32 {
        match self.parameter("q") {
            Some(quality) => quality.parse().unwrap_or(0.0),
            None => 1.0,
        }
    }

    fn wildcards(&self) -> usize {
        self.media.matches('*').count()
    }

    /// Higher quality first, and then the more specific.
    fn best_first(&self, other: &Self) -> Ordering {
        let by_quality = other.quality().total_cmp(&self.quality());

        by_quality.then_with(|| self.wildcards().cmp(&other.wildcards()))
    }
}

/// The clauses of the first `Accept` line, best first.
pub(crate) fn clauses(headers: &HeaderMap) -> Vec<Clause<'_>> {
    let line = match headers.get(header::ACCEPT).map(|line| line.to_str()) {
        Some(Ok(line)) if !line.is_empty() => line,
        _ => ANYTHING,
    };

    let texts = line.split(',').take(MAX_CLAUSES);
    let mut clauses: Vec<_> = texts.map(Clause::parse).collect();

    clauses.sort_by(Clause::best_first);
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
            let clause = |tenths: &u8| format!(" a/t{tenths} ; x=y; q=0.{tenths}");
            let line = qualities.iter().map(clause).collect::<Vec<_>>().join(",");
            let headers = HeaderMap::from_iter([(header::ACCEPT, line.parse().unwrap())]);

            let best = format!("a/t{}", qualities.iter().max().unwrap());
            prop_assert!(clauses(&headers)[0].allows(&best));
        }
    }
}
