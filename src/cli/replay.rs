//! `replay`.

use std::{collections::BTreeSet, path::Path};

use anyhow::Result;
use peerkeeper_actors::{Divergence, JournalError, Reader, Record, Replay};
use peerkeeper_protocol::{diagnosis::Verdict, object::Owner, operator::Actor};
use serde::Serialize;

use super::output::{self, BAD, DOUBTFUL, GOOD, Output};

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Outcome {
    replayed: usize,
    /// The steps that have no snapshot to start from.
    skipped: usize,
    /// The steps of another version's runs, from the first one that this version decides otherwise.
    other_version: usize,
    divergence: Option<Divergence>,
    #[serde(skip)]
    has_own_run: bool,
}

fn replay_all(reader: &Reader) -> Result<Outcome, JournalError> {
    let (mut owners, mut actors) = (Replay::<Owner>::default(), Replay::<Actor>::default());
    let mut step = |record: &Record| -> Result<_, JournalError> {
        Ok(owners.step(record)?.or(actors.step(record)?))
    };
    let (own_runs, mut differing_runs) = (reader.own_runs()?, BTreeSet::new());
    let mut outcome = Outcome::default();
    let mut differing_steps = 0;
    reader.visit(|record| {
        if own_runs.contains(&record.run) {
            outcome.has_own_run = true;
            outcome.divergence = step(&record)?;
        } else if differing_runs.contains(&record.run) {
            outcome.other_version += 1;
        } else {
            let result = step(&record);
            if !matches!(result, Ok(None)) {
                differing_runs.insert(record.run);
                outcome.other_version += 1;
                differing_steps += usize::from(result.is_ok());
            }
        }
        Ok(outcome.divergence.is_none())
    })?;
    Ok(Outcome {
        replayed: owners.replayed + actors.replayed - differing_steps,
        skipped: owners.skipped + actors.skipped,
        ..outcome
    })
}

pub(super) fn replay(journal: &Path, output: Output) -> Result<Verdict> {
    let spinner = output::spinner("replaying the journal");
    let outcome = replay_all(&Reader::open(journal)?)?;
    drop(spinner);

    let Outcome {
        replayed,
        skipped,
        other_version,
        ..
    } = outcome;
    let cannot_tell = other_version > 0 && !outcome.has_own_run;
    output.print(serde_json::to_value(&outcome)?, |screen| {
        if let Some(divergence) = &outcome.divergence {
            let Divergence { sequence, actor, time, .. } = divergence;
            screen.marked(BAD, "Different", format_args!(" at step {sequence} of {actor}, {time}"));
            screen.line(format_args!("events:   {}", divergence.events));
            screen.line(format_args!("recorded: {}", divergence.recorded));
            screen.line(format_args!("replayed: {}", divergence.replayed));
        } else if !cannot_tell && skipped == 0 {
            screen.marked(GOOD, "The same", format_args!(" in all {replayed} steps."));
        } else if !cannot_tell {
            screen.marked(GOOD, "The same", format_args!(" in {replayed} steps; {skipped} have no snapshot to start from."));
        }
        if other_version > 0 {
            screen.marked(DOUBTFUL, "Not compared", format_args!(": another version recorded {other_version} steps, and decided differently. Replay them with that version."));
        }
    })?;
    Ok(match outcome.divergence {
        Some(_) => Verdict::Amiss,
        None if cannot_tell => Verdict::CouldNotTell,
        None => Verdict::Well,
    })
}
