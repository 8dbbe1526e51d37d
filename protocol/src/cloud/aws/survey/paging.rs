//! Follows the pages of one listing, and gives up on one that does not end.

use std::{collections::BTreeSet, time::Duration};

use crate::{Time, cloud::aws::calls::Page};

const MOST_PAGES: usize = 500;
/// EC2 may send a few empty pages before one with rows.
const MOST_EMPTY_PAGES: usize = 50;
const LONGEST_LISTING: Duration = Duration::from_secs(60);

#[derive(Debug, Default)]
pub(super) struct Paging {
    token: Option<String>,
    tokens_seen: BTreeSet<String>,
    /// Since the last page that had a row.
    empty_pages: usize,
    first_page_at: Option<Time>,
}

impl Paging {
    pub fn token(&self) -> Option<&str> {
        self.token.as_deref()
    }

    /// Returns whether there is another page, or why the listing is given up.
    pub fn advance(&mut self, page: &Page, now: Time) -> Result<bool, &'static str> {
        self.token = page.next.clone().filter(|token| !token.is_empty());
        let Some(token) = &self.token else {
            return Ok(false);
        };
        if !self.tokens_seen.insert(token.clone()) {
            return Err("a page token came twice");
        }
        self.empty_pages = if page.rows.is_empty() {
            self.empty_pages + 1
        } else {
            0
        };
        let began = *self.first_page_at.get_or_insert(now);
        let is_endless = self.tokens_seen.len() > MOST_PAGES
            || self.empty_pages > MOST_EMPTY_PAGES
            || now.since(began) > LONGEST_LISTING;
        if is_endless {
            return Err("the pages do not end");
        }
        Ok(true)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cloud::aws::calls::Row;

    fn pages_until_it_gives_up(rows: &[Row], millis_per_page: u64) -> Option<u64> {
        let mut paging = Paging::default();
        (0..10_000).find(|number| {
            let page = Page {
                rows: rows.to_vec(),
                next: Some(number.to_string()),
            };
            paging
                .advance(&page, Time::from_millis(number * millis_per_page))
                .is_err()
        })
    }

    #[test]
    fn endless_pages_are_given_up_whether_they_are_empty_full_or_slow() {
        let row = [Row::Association("vpc".into())];
        assert_eq!(pages_until_it_gives_up(&[], 0), Some(50));
        assert_eq!(pages_until_it_gives_up(&row, 0), Some(500));
        assert_eq!(pages_until_it_gives_up(&row, 9000), Some(7));
    }
}
