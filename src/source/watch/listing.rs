//! The pages of a list that have been read so far.

use std::{collections::HashSet, hash::BuildHasher};

use super::{collection::Page, failure::Failure};

/// A hundred times the Services that Kubernetes is tested with.
const MAX_ITEMS: usize = 1_000_000;

pub(super) struct Listing<T> {
    pub items: Vec<T>,
    /// `None` before the first page and after the last.
    pub next_page: Option<String>,
    /// Hashed, since a token may be of any length.
    seen_tokens: HashSet<u64>,
}

impl<T> Default for Listing<T> {
    fn default() -> Self {
        Self {
            items: Vec::new(),
            next_page: None,
            seen_tokens: HashSet::new(),
        }
    }
}

impl<T> Listing<T> {
    /// Returns the list's version if that was the last page.
    pub(super) fn add(&mut self, page: Page<T>) -> Result<Option<String>, Failure> {
        if self.items.len() + page.items.len() > MAX_ITEMS {
            return Err(Failure::TooManyItems(MAX_ITEMS));
        }
        self.items.extend(page.items);

        self.next_page = page.next_page;
        let Some(token) = &self.next_page else {
            return Ok(Some(page.version));
        };

        let hash = self.seen_tokens.hasher().hash_one(token);
        if !self.seen_tokens.insert(hash) {
            return Err(Failure::RepeatedToken);
        }

        Ok(None)
    }

    pub(super) fn has_page(&self) -> bool {
        !self.seen_tokens.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn page(items: usize, token: &str) -> Page<()> {
        Page {
            items: vec![(); items],
            version: "1".into(),
            next_page: Some(token.into()),
        }
    }

    #[test]
    fn a_list_holds_a_limited_number_of_items() {
        let mut listing = Listing::default();
        listing.add(page(MAX_ITEMS, "a")).unwrap();

        let beyond = listing.add(page(1, "b"));
        assert!(matches!(beyond, Err(Failure::TooManyItems(_))));
    }
}
