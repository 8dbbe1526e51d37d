//! Tests of writing, pruning, replaying and recovering a journal.

use std::fs;

use peerkeeper_protocol::runtime::Slot;
use serde::{Deserialize, Serialize};

use super::*;

const SMALL: u64 = 512 << 10;

/// Outputs the total length of its events so far. An empty string is a routine event.
#[derive(Default, Serialize, Deserialize)]
struct Tally(usize);

impl Machine for Tally {
    const NAME: &'static str = "tally";
    type Key = u8;
    type Event = String;
    type Command = usize;

    fn slot(_: &String) -> Option<Slot> {
        None
    }

    fn fold(&mut self, _: Time, text: String) {
        self.0 += text.len() + 1;
    }

    fn decide(&mut self, _: Time) -> Vec<usize> {
        vec![self.0]
    }

    fn is_routine(&self, events: &[String]) -> bool {
        events.iter().all(String::is_empty)
    }
}

async fn write(journal: &Journal, texts: impl IntoIterator<Item = String>) {
    let (mut recorder, mut machine) = (Recorder::default(), Tally::default());
    for text in texts {
        recorder.step(journal, &0, &mut machine, Time::default(), vec![text]);
        journal.flush().await;
    }
}

fn replay(directory: &Path) -> Result<(Replay<Tally>, Option<Divergence>), JournalError> {
    let (mut replay, mut divergence) = (Replay::default(), None);
    Reader::open(directory)?.visit(|record| {
        divergence = replay.step(&record)?;
        Ok(divergence.is_none())
    })?;
    Ok((replay, divergence))
}

fn size(directory: &Path) -> u64 {
    fs::read_dir(directory)
        .unwrap()
        .map(|file| file.unwrap().metadata().unwrap().len())
        .sum()
}

#[tokio::test]
async fn routine_steps_are_left_out_and_what_follows_still_replays() {
    let directory = tempfile::tempdir().unwrap();
    write(
        &Journal::open(directory.path(), SMALL).unwrap(),
        ["a", "", "", "b"].map(String::from),
    )
    .await;
    let (replay, divergence) = replay(directory.path()).unwrap();
    assert_eq!(
        (replay.replayed, replay.skipped, divergence.is_none()),
        (2, 0, true)
    );
}

#[tokio::test]
async fn it_stays_within_its_size_and_replays_from_a_snapshot() {
    let directory = tempfile::tempdir().unwrap();
    let journal = Journal::open(directory.path(), SMALL).unwrap();
    write(&journal, (0..1500).map(|_| "x".repeat(2000))).await;
    assert!(
        size(directory.path()) <= SMALL,
        "{}",
        size(directory.path())
    );
    let (replay, divergence) = replay(directory.path()).unwrap();
    assert!(
        replay.replayed > 50 && replay.replayed + replay.skipped < 1500 && divergence.is_none()
    );
}

#[tokio::test]
async fn a_journal_with_large_pages_shrinks_to_a_lower_limit() {
    let directory = tempfile::tempdir().unwrap();
    for limit in [64 << 20, 2 * SMALL] {
        let journal = Journal::open(directory.path(), limit).unwrap();
        write(&journal, (0..300).map(|_| "x".repeat(8000))).await;
    }
    let size = size(directory.path());
    assert!(size <= 2 * SMALL, "{size}");
}

#[tokio::test]
async fn a_reader_that_never_finishes_costs_history_and_not_the_size_limit() {
    let directory = tempfile::tempdir().unwrap();
    let journal = Journal::open(directory.path(), SMALL).unwrap();
    let reader = rusqlite::Connection::open(directory.path().join(FILE)).unwrap();
    reader
        .execute_batch("BEGIN; SELECT count(*) FROM records;")
        .unwrap();
    write(&journal, (0..600).map(|_| "x".repeat(2000))).await;
    assert!(
        size(directory.path()) <= SMALL,
        "{}",
        size(directory.path())
    );

    drop(reader);
    write(&journal, ["after".to_owned()]).await;
    let mut last = String::new();
    let keep_last = |record: Record| {
        last = record.events;
        Ok(true)
    };
    Reader::open(directory.path())
        .unwrap()
        .visit(keep_last)
        .unwrap();
    assert!(last.contains("after"), "{last}");
}

#[tokio::test]
async fn a_replay_stops_at_the_first_command_that_differs() {
    let directory = tempfile::tempdir().unwrap();
    write(
        &Journal::open(directory.path(), SMALL).unwrap(),
        ["a", "b", "c"].map(String::from),
    )
    .await;
    let tamper = rusqlite::Connection::open(directory.path().join(FILE)).unwrap();
    tamper
        .execute("UPDATE records SET commands = '[9]' WHERE sequence > 1", [])
        .unwrap();
    let divergence = replay(directory.path()).unwrap().1.unwrap();
    assert_eq!(
        (
            divergence.sequence,
            divergence.recorded,
            divergence.replayed
        ),
        (2, 9.into(), 4.into())
    );
}

#[tokio::test]
async fn a_note_outlives_its_run_until_it_is_struck() {
    let directory = tempfile::tempdir().unwrap();
    let journal = Journal::open(directory.path(), SMALL).unwrap();
    journal.note("kept".into(), Time::from_millis(7)).await;
    journal.note("struck".into(), Time::from_millis(8)).await;
    journal.strike("struck".into());
    journal.flush().await;
    assert_eq!(
        Journal::open(directory.path(), SMALL).unwrap().notes(),
        [("kept".into(), Time::from_millis(7))]
    );
}

#[tokio::test]
async fn a_damaged_journal_is_set_aside_and_a_new_one_begun() {
    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join(FILE), "not a journal ".repeat(999)).unwrap();
    assert!(matches!(
        replay(directory.path()),
        Err(JournalError::Damaged(_))
    ));
    write(
        &Journal::open(directory.path(), SMALL).unwrap(),
        ["a".into()],
    )
    .await;
    assert_eq!(replay(directory.path()).unwrap().0.replayed, 1);
    assert!(directory.path().join("journal.db.damaged").exists());
}

#[test]
fn a_newer_journal_is_left_untouched() {
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join(FILE);
    rusqlite::Connection::open(&file)
        .unwrap()
        .execute_batch("PRAGMA journal_mode = WAL; PRAGMA user_version = 2")
        .unwrap();
    let before = (fs::read(&file).unwrap(), size(directory.path()));
    assert!(matches!(
        Journal::open(directory.path(), SMALL),
        Err(JournalError::Newer(2))
    ));
    assert!(matches!(
        replay(directory.path()),
        Err(JournalError::Newer(2))
    ));
    assert_eq!((fs::read(&file).unwrap(), size(directory.path())), before);
}

#[tokio::test]
async fn a_release_with_a_later_format_does_not_take_this_journal_for_damaged() {
    let directory = tempfile::tempdir().unwrap();
    write(
        &Journal::open(directory.path(), SMALL).unwrap(),
        ["a".into()],
    )
    .await;
    let connection = rusqlite::Connection::open(directory.path().join(FILE)).unwrap();
    store::prepare_tables(&connection, FORMAT + 1).unwrap();
    assert_eq!(replay(directory.path()).unwrap().0.replayed, 1);
}

#[test]
fn a_place_that_cannot_hold_a_journal_is_an_error_and_no_panic() {
    let file = tempfile::NamedTempFile::new().unwrap();
    assert!(matches!(
        Journal::open(&file.path().join("below"), SMALL),
        Err(JournalError::Unusable(_))
    ));
    assert!(matches!(
        replay(&file.path().with_extension("absent")),
        Err(JournalError::Missing(_))
    ));
}

#[tokio::test]
async fn writes_that_fail_cost_history_and_nothing_else() {
    let directory = tempfile::tempdir().unwrap();
    let journal = Journal::open(directory.path(), SMALL).unwrap();
    let tamper = rusqlite::Connection::open(directory.path().join(FILE)).unwrap();
    let fail_second_step = "CREATE TRIGGER full BEFORE INSERT ON records WHEN new.sequence = 2 \
        BEGIN SELECT raise(ABORT, 'disk full'); END";
    tamper.execute_batch(fail_second_step).unwrap();
    write(&journal, ["a", "b", "c", "d"].map(String::from)).await;
    let (replay, divergence) = replay(directory.path()).unwrap();
    assert_eq!(
        (replay.replayed, replay.skipped, divergence.is_none()),
        (2, 0, true),
        "the steps after the failure"
    );
}
