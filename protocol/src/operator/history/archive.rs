//! The history as it is kept in the cluster, where it outlives the operator's pods.
//!
//! It is a ring of ConfigMaps, each with one page of entries as JSON lines. A page is always written
//! whole, so a write can be repeated.

use std::collections::VecDeque;

use serde_json::{Value, json};

use super::entry::{Entry, EntryKind, Novelty};
use crate::{
    Time,
    object::{Object, ObjectKey},
    runtime::Source,
};

pub const CONFIG_MAPS: Source = Source::new("v1", "ConfigMap", "configmaps");

/// deploy/ names each of them in its roles.
const PAGES: u64 = 16;
const PAGE_BYTES: usize = 256 << 10;
/// Beyond it the oldest waiting entries are dropped. So one burst cannot replace the whole ring.
const MOST_WAITING_BYTES: usize = 4 * PAGE_BYTES;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Page {
    /// It counts up for ever, and gives the page's place in the ring.
    pub number: u64,
    lines: String,
}

impl Page {
    pub fn keys(namespace: &str) -> impl Iterator<Item = ObjectKey> {
        (0..PAGES).map(move |number| Self::key_of(namespace, number))
    }

    pub fn key(&self, namespace: &str) -> ObjectKey {
        Self::key_of(namespace, self.number)
    }

    fn key_of(namespace: &str, number: u64) -> ObjectKey {
        let name = format!("peerkeeper-history-{}", number % PAGES);
        ObjectKey::new(CONFIG_MAPS.kind, Some(namespace), &name)
    }

    /// `None` if the ConfigMap is not a page.
    pub fn read(config_map: &Object) -> Option<Self> {
        let data = &config_map.content.value()["data"];
        Some(Self {
            number: data["page"].as_str()?.parse().ok()?,
            lines: data["entries"].as_str()?.to_owned(),
        })
    }

    pub fn content(&self) -> Value {
        json!({
            "metadata": {"labels": {"app.kubernetes.io/part-of": "peerkeeper"}},
            "data": {"page": self.number.to_string(), "entries": self.lines},
        })
    }

    pub fn entries(&self) -> impl Iterator<Item = serde_json::Result<Entry>> {
        self.lines.lines().map(serde_json::from_str)
    }
}

/// The entries on their way into the ring.
#[derive(Default)]
pub struct Archive {
    /// The newest page. `None` until the ring has been read.
    page: Option<Page>,
    page_is_unsaved: bool,
    waiting: VecDeque<(Time, String)>,
    waiting_bytes: usize,
    /// How many entries were dropped, and the time of the last.
    dropped: Option<(usize, Time)>,
    has_a_change: bool,
}

fn line(entry: &Entry) -> String {
    json!(entry).to_string() + "\n"
}

impl Archive {
    /// A start alone causes no write, and what the operator then finds in order is left out.
    pub fn add(&mut self, entry: &Entry) {
        if entry.novelty == Novelty::Found {
            return;
        }
        self.has_a_change |= entry.novelty == Novelty::Change;
        let line = line(entry);
        self.waiting_bytes += line.len();
        self.waiting.push_back((entry.time, line));
        while self.waiting_bytes > MOST_WAITING_BYTES
            && let Some((time, line)) = self.waiting.pop_front()
        {
            self.waiting_bytes -= line.len();
            self.dropped = Some((self.dropped.map_or(0, |(count, _)| count) + 1, time));
        }
    }

    /// Whether [`Self::resume`] has to be called before anything can be written.
    pub fn needs_newest_page(&self) -> bool {
        self.has_a_change && self.page.is_none()
    }

    pub fn resume(&mut self, newest: Option<Page>) {
        self.page = Some(newest.unwrap_or_default());
    }

    /// The page to write now. It stays the same until [`Self::mark_saved`] is called.
    pub fn next_write(&mut self) -> Option<&Page> {
        let page = self.page.as_mut()?;
        if self.has_a_change && !self.page_is_unsaved {
            if let Some((count, time)) = self.dropped.take() {
                let text =
                    format!("{count} entries were dropped here, because too many came at once");
                page.lines += &line(&Entry {
                    time,
                    ..Entry::new(EntryKind::Saw, text, Vec::new())
                });
            } else if page.lines.len() >= PAGE_BYTES {
                *page = Page {
                    number: page.number.wrapping_add(1),
                    lines: String::new(),
                };
            }
            while page.lines.len() < PAGE_BYTES
                && let Some((_, line)) = self.waiting.pop_front()
            {
                self.waiting_bytes -= line.len();
                page.lines += &line;
            }
            self.has_a_change = !self.waiting.is_empty();
            self.page_is_unsaved = true;
        }
        self.page.as_ref().filter(|_| self.page_is_unsaved)
    }

    pub fn mark_saved(&mut self) {
        self.page_is_unsaved = false;
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;
    use crate::operator::{history::History, samples::object};

    type Ring = BTreeMap<ObjectKey, Page>;

    fn change(number: usize) -> Entry {
        Entry::new(EntryKind::Decided, format!("{number:0>500}"), Vec::new())
    }

    /// Returns the number of writes.
    fn save(archive: &mut Archive, ring: &mut Ring) -> usize {
        if archive.needs_newest_page() {
            archive.resume(ring.values().max_by_key(|page| page.number).cloned());
        }
        let mut writes = 0;
        while let Some(page) = archive.next_write() {
            ring.insert(
                page.key("ns"),
                Page::read(&object("uid", &page.content())).unwrap(),
            );
            archive.mark_saved();
            writes += 1;
        }
        writes
    }

    fn texts(ring: &Ring) -> Vec<String> {
        let mut pages: Vec<_> = ring.values().collect();
        pages.sort_by_key(|page| page.number);
        pages
            .iter()
            .flat_map(|page| page.entries())
            .map(|entry| entry.unwrap().text)
            .collect()
    }

    #[test]
    fn a_start_is_written_only_with_the_first_change() {
        let (mut archive, mut ring) = (Archive::default(), Ring::new());
        archive.add(&History::default().start(Time::default()));
        archive.add(&change(0).found_if(true));
        assert_eq!(save(&mut archive, &mut ring), 0);

        archive.add(&change(1));
        assert_eq!(save(&mut archive, &mut ring), 1);
        assert_eq!(
            texts(&ring),
            ["the operator started".to_owned(), change(1).text]
        );
        assert_eq!(save(&mut archive, &mut ring), 0);
    }

    #[test]
    fn each_leader_goes_on_where_the_last_stopped_and_only_the_oldest_pages_are_replaced() {
        let mut ring = Ring::new();
        for leader in 0..30 {
            let mut archive = Archive::default();
            (0..300).for_each(|at| archive.add(&change(leader * 300 + at)));
            save(&mut archive, &mut ring);
        }
        let kept = texts(&ring);
        assert_eq!(ring.len() as u64, PAGES);
        assert!((6000..9000).contains(&kept.len()), "{}", kept.len());
        assert_eq!(
            kept,
            Vec::from_iter((9000 - kept.len()..9000).map(|at| change(at).text))
        );
    }

    #[test]
    fn a_failed_write_is_repeated_and_a_burst_is_cut_with_a_note() {
        let (mut archive, mut ring) = (Archive::default(), Ring::new());
        archive.add(&change(0));
        archive.resume(None);
        assert!(archive.next_write().is_some());
        (1..=10_000).for_each(|at| archive.add(&change(at)));

        assert!(save(&mut archive, &mut ring) <= 6);
        let kept = texts(&ring);
        assert_eq!(kept[0], change(0).text);
        assert!(kept[1].starts_with(&format!("{} entries were dropped", 10_002 - kept.len())));
        assert_eq!(kept.last(), Some(&change(10_000).text));
    }
}
