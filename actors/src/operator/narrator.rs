//! Decodes the journal's records for [`History`] to put into words.

use peerkeeper_protocol::{
    object::{ObjectKey, Owner},
    operator::{
        Actor,
        history::{Entry, History},
    },
    runtime::Machine,
};
use serde_json::json;

use crate::{JournalError, Record};

/// Takes the records in the order in which they were written.
#[derive(Default)]
pub struct Narrator {
    history: History,
    run: Option<i64>,
}

impl Narrator {
    pub fn tell(&mut self, record: &Record) -> Result<Vec<Entry>, JournalError> {
        let mut entries = Vec::new();
        let former = self.run.replace(record.run);
        // The first record that is left of a long run is not its start.
        if former != Some(record.run) && (former.is_some() || record.sequence == 1) {
            entries.push(self.history.start(record.at));
        }
        entries.extend(match record.machine.as_str() {
            Actor::NAME => self.history.operator_step(
                record.at,
                &record.decode::<Vec<_>>(&record.events)?,
                &record.decode::<Vec<_>>(&record.commands)?,
            ),
            Owner::NAME => self.history.owner_step(
                record.at,
                &record.decode::<ObjectKey>(&json!(record.actor).to_string())?,
                &record.decode::<Vec<_>>(&record.events)?,
                &record.decode::<Vec<_>>(&record.commands)?,
            ),
            _ => Vec::new(),
        });
        Ok(entries)
    }
}
