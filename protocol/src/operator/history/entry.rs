//! One line of the history.

use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum EntryKind {
    Saw,
    Decided,
    Result,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    pub kind: EntryKind,
    pub text: String,
    /// Every name by which it may be asked for.
    pub subjects: Vec<String>,
}

impl Entry {
    pub(super) fn new(kind: EntryKind, text: String, subjects: Vec<String>) -> Self {
        Self {
            kind,
            text,
            subjects,
        }
    }

    /// A kind may be given in any case and in the plural, as kubectl takes it.
    pub fn concerns(&self, subject: &str) -> bool {
        let is_named = |known: &String| match (known.split_once('/'), subject.split_once('/')) {
            (Some((kind, name)), Some((asked_kind, asked))) => {
                name == asked && asked_kind.to_lowercase().starts_with(&kind.to_lowercase())
            }
            (None, Some(("node" | "nodes" | "Node", asked))) => known == asked,
            _ => known == subject,
        };
        self.subjects.iter().any(is_named)
    }
}
