//! One line of the history, and the names by which it can be asked for.

use std::net::IpAddr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::Time;

/// kubectl's short names, with the kinds that they stand for.
const SHORT_NAMES: [(&str, &[&str]); 4] = [
    ("bgpr", &["BGPRouting", "CUDNBgpRouting"]),
    ("bgpcc", &["BGPCloudConfiguration", "CUDNBgpConfig"]),
    ("cudn", &["ClusterUserDefinedNetwork"]),
    ("vmi", &["vm"]),
];

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum EntryKind {
    Saw,
    Decided,
    Result,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub time: Time,
    pub kind: EntryKind,
    pub text: String,
    /// Every name by which it may be asked for.
    pub subjects: Vec<String>,
    #[serde(skip)]
    pub(super) novelty: Novelty,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Novelty {
    #[default]
    Change,
    /// The operator started, or found a fault or a route that may have changed while none was at work.
    Background,
    /// It is how the operator found things when it started.
    Found,
}

impl Entry {
    /// [`super::History`] fills the time in.
    pub(super) fn new(kind: EntryKind, text: String, subjects: Vec<String>) -> Self {
        Self {
            time: Time::default(),
            kind,
            text,
            subjects,
            novelty: Novelty::Change,
        }
    }

    pub(super) fn found_if(mut self, is_first_sight: bool) -> Self {
        if is_first_sight {
            self.novelty = Novelty::Found;
        }
        self
    }

    pub(super) fn notable_if(mut self, is_notable: bool) -> Self {
        if is_notable && self.novelty == Novelty::Found {
            self.novelty = Novelty::Background;
        }
        self
    }

    /// An address also finds the entries about a prefix that contains it.
    pub fn concerns(&self, subject: &str) -> bool {
        let mut known = self.subjects.iter();
        if let Ok(address) = subject.parse::<IpAddr>() {
            return known.any(|known| {
                known.parse() == Ok(address)
                    || known
                        .parse()
                        .is_ok_and(|prefix: IpNet| prefix.contains(&address))
            });
        }
        known.any(
            |known| match (known.split_once('/'), subject.split_once('/')) {
                (Some((kind, name)), Some((asked_kind, asked))) => {
                    name == asked && names_kind(asked_kind, kind)
                }
                (None, Some(("node" | "nodes" | "Node", asked))) => known == asked,
                _ => known == subject,
            },
        )
    }
}

/// A kind may be given as kubectl takes it: in any case, in the plural, with its group, or by its short name.
pub(crate) fn names_kind(asked: &str, kind: &str) -> bool {
    let asked = asked.to_lowercase();
    let is_short_name = |(short, kinds): &(&str, &[&str])| *short == asked && kinds.contains(&kind);
    let is_spelt_out = asked
        .strip_prefix(&kind.to_lowercase())
        .is_some_and(|rest| {
            let ending = rest.split('.').next().unwrap_or_default();
            ending.is_empty() || ending == "s"
        });
    is_spelt_out || SHORT_NAMES.iter().any(is_short_name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_is_found_by_the_names_that_people_use() {
        let subjects = [
            "BGPRouting/prod",
            "10.100.0.0/16",
            "2001:db8::5",
            "router-a",
        ];
        let entry = Entry::new(
            EntryKind::Saw,
            String::new(),
            subjects.map(Into::into).into(),
        );
        for asked in [
            "bgpr/prod",
            "bgproutings.networking.openshift.io/prod",
            "10.100.3.7",
            "10.100.0.0/16",
            "2001:DB8:0::5",
            "node/router-a",
        ] {
            assert!(entry.concerns(asked), "{asked}");
        }
        for asked in [
            "bgpcc/prod",
            "bgpr/pro",
            "10.101.0.1",
            "10.100.0.01/16",
            "router",
        ] {
            assert!(!entry.concerns(asked), "{asked}");
        }
    }
}
