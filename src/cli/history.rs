//! `history`.

use std::{path::Path, time::Duration};

use anyhow::Result;
use peerkeeper_actors::{JournalError, Reader, Record};
use peerkeeper_protocol::{
    Time,
    object::{ObjectKey, Owner},
    operator::{Actor, Entry, EntryKind, History},
    runtime::Machine,
};
use serde_json::json;

use super::output::{self, DOUBTFUL, Output, PLAIN};

fn narrate(history: &mut History, record: &Record) -> Result<Vec<Entry>, JournalError> {
    Ok(match record.machine.as_str() {
        Actor::NAME => history.operator_step(
            &record.decode::<Vec<_>>(&record.events)?,
            &record.decode::<Vec<_>>(&record.commands)?,
        ),
        Owner::NAME => {
            let key: ObjectKey = record.decode(&json!(record.actor).to_string())?;
            history.owner_step(
                &key,
                &record.decode::<Vec<_>>(&record.events)?,
                &record.decode::<Vec<_>>(&record.commands)?,
            )
        }
        _ => Vec::new(),
    })
}

pub(super) fn history(
    journal: &Path,
    subject: Option<&str>,
    since: Option<Duration>,
    output: Output,
) -> Result<()> {
    let spinner = output::spinner("reading the journal");
    let now = peerkeeper_actors::now();
    let (mut history, mut run, mut story) = (History::default(), None, Vec::<(Time, Entry)>::new());
    let read = Reader::open(journal)?.visit(|record| {
        let mut entries = Vec::new();
        if run
            .replace(record.run)
            .is_some_and(|former| former != record.run)
        {
            history.restart();
            entries.push(Entry {
                kind: EntryKind::Saw,
                text: "the operator started again".into(),
                subjects: Vec::new(),
            });
        }
        entries.extend(narrate(&mut history, &record)?);
        let recent = since.is_none_or(|since| now.since(record.at) <= since);
        story.extend(
            entries
                .into_iter()
                .filter(|entry| recent && subject.is_none_or(|subject| entry.concerns(subject)))
                .map(|entry| (record.at, entry)),
        );
        Ok(true)
    });
    drop(spinner);

    // What came before any damage is still worth telling.
    let entries: Vec<_> = story.iter().map(|(at, entry)| json!({"time": at.to_string(), "kind": entry.kind, "text": entry.text, "subjects": entry.subjects})).collect();
    output.print(json!({"entries": entries}), |screen| {
        for (at, entry) in &story {
            let style = if entry.kind == EntryKind::Decided {
                DOUBTFUL
            } else {
                PLAIN
            };
            screen.marked(
                style,
                format_args!("{at}  {:<7}  ", entry.kind),
                &entry.text,
            );
        }
    })?;
    read?;
    if story.is_empty() {
        output::note(format_args!(
            "The journal holds nothing{}{}.",
            subject
                .map(|subject| format!(" about {subject}"))
                .unwrap_or_default(),
            if since.is_some() {
                " from that time"
            } else {
                ""
            }
        ));
    }
    Ok(())
}
