//! Records each actor's events and commands in SQLite, for debugging and replay.
//!
//! The journal is history only. It is never used as the current state of the cluster or the cloud.

mod read;
mod snapshot;
mod store;

use std::{
    io,
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
        mpsc::{SyncSender, sync_channel},
    },
    thread::Thread,
    time::Duration,
};

use peerkeeper_protocol::{Time, runtime::Machine};
pub use read::{Divergence, Reader, Replay};
use tokio::{sync::oneshot, time::timeout};

const FILE: &str = "journal.db";
const FORMAT: i32 = 1;
/// Limits on the write queue. Beyond them records are dropped, so that a slow disk cannot stall the
/// operator.
const QUEUE_MESSAGES: usize = 16_384;
const QUEUE_BYTES: usize = 8 << 20;
const DISK_TIMEOUT: Duration = Duration::from_secs(2);

/// Why a journal cannot be used.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum JournalError {
    /// No journal exists at this path.
    #[error("there is no journal at {0}; point --journal or PEERKEEPER_JOURNAL at the operator's")]
    Missing(PathBuf),
    /// A later release wrote it.
    #[error(
        "the journal has format {0}, and this release reads format {FORMAT}; use a newer release"
    )]
    Newer(i32),
    /// The file is not a journal, or is corrupt.
    #[error("the journal is damaged: {0}")]
    Damaged(String),
    /// The file system returned an error.
    #[error("the journal cannot be used: {0}")]
    Unusable(String),
}

impl From<rusqlite::Error> for JournalError {
    fn from(error: rusqlite::Error) -> Self {
        use rusqlite::ErrorCode::{DatabaseCorrupt, NotADatabase, Unknown};
        match error.sqlite_error_code() {
            // SQLite reports a missing table or column as `Unknown`. `None` means that a value has
            // the wrong type.
            Some(DatabaseCorrupt | NotADatabase | Unknown) | None => {
                Self::Damaged(error.to_string())
            }
            Some(_) => Self::Unusable(error.to_string()),
        }
    }
}

impl From<io::Error> for JournalError {
    fn from(error: io::Error) -> Self {
        Self::Unusable(error.to_string())
    }
}

/// One step of one actor. Events and commands are JSON arrays.
#[derive(Debug)]
pub struct Record {
    /// Which start of the operator wrote it.
    pub run: i64,
    pub machine: String,
    pub actor: String,
    pub sequence: i64,
    pub at: Time,
    /// The machine as it was before the step.
    pub snapshot: Option<String>,
    pub events: String,
    pub commands: String,
}

impl Record {
    fn size(&self) -> usize {
        self.snapshot.as_ref().map_or(0, String::len)
            + self.events.len()
            + self.commands.len()
            + self.actor.len()
    }
}

enum Message {
    Append(Record),
    AddNote(String, Time, oneshot::Sender<()>),
    DeleteNote(String),
    Flush(oneshot::Sender<()>),
}

#[derive(Debug, Default)]
struct Shared {
    /// Incremented when older records were lost or will soon be pruned, which makes every actor
    /// take a new snapshot.
    epoch: AtomicU64,
    queued_bytes: AtomicUsize,
}

/// A handle to the journal. One background thread writes it in batches. Recording a step never
/// waits for the disk.
#[derive(Clone)]
pub struct Journal(Option<Arc<Writer>>);

/// The sending side of the thread that writes the journal.
struct Writer {
    file: PathBuf,
    /// Boxed, because all of its slots are allocated at the start.
    queue: SyncSender<Box<Message>>,
    thread: Thread,
    shared: Arc<Shared>,
    largest_snapshot: usize,
    notes: Vec<(String, Time)>,
    is_first_run: bool,
}

impl Writer {
    fn has_room(&self) -> bool {
        self.shared.queued_bytes.load(Relaxed) < QUEUE_BYTES
    }
}

impl Journal {
    /// A journal that keeps nothing.
    pub fn disabled() -> Self {
        Self(None)
    }

    /// Opens or creates the journal in `directory`, to be kept under `max_size` bytes. A damaged
    /// one is set aside.
    pub fn open(directory: &Path, max_size: u64) -> Result<Self, JournalError> {
        let shared = Arc::new(Shared::default());
        let (store, notes) = store::Store::open(directory, max_size, shared.clone())?;
        let is_first_run = store.run == 1;
        let (queue, messages) = sync_channel(QUEUE_MESSAGES);
        let writing = std::thread::Builder::new()
            .name("journal".into())
            .spawn(move || store.serve(&messages))?;
        let largest_snapshot = usize::try_from(max_size / 16)
            .unwrap_or(usize::MAX)
            .max(64 << 10);
        Ok(Self(Some(Arc::new(Writer {
            file: directory.join(FILE),
            queue,
            thread: writing.thread().clone(),
            shared,
            largest_snapshot,
            notes,
            is_first_run,
        }))))
    }

    /// Waits, briefly, until all that was appended is written.
    pub async fn flush(&self) {
        self.send_and_wait(Message::Flush).await;
    }

    /// Whether it holds nothing of any earlier run.
    #[doc(hidden)]
    pub fn is_new(&self) -> bool {
        self.0.as_ref().is_none_or(|writer| writer.is_first_run)
    }

    /// `None` if it is disabled.
    pub(crate) fn reader(&self) -> Option<Result<Reader, JournalError>> {
        Some(Reader::open_own(&self.0.as_ref()?.file))
    }

    /// The notes that earlier runs did not delete, each with the time it was added. A note is a
    /// short text that survives a restart.
    pub(crate) fn notes(&self) -> &[(String, Time)] {
        self.0.as_ref().map_or(&[], |writer| &writer.notes)
    }

    /// Adds a note, and waits until it is on disk or the wait times out.
    pub(crate) async fn note(&self, text: String, at: Time) {
        self.send_and_wait(|done| Message::AddNote(text, at, done))
            .await;
    }

    /// Deletes a note.
    pub(crate) fn strike(&self, text: String) {
        if let Some(writer) = &self.0 {
            // If this is dropped, the note only makes the next run wait a little.
            let _ = writer.queue.try_send(Box::new(Message::DeleteNote(text)));
        }
    }

    async fn send_and_wait(&self, message: impl FnOnce(oneshot::Sender<()>) -> Message) {
        let Some(writer) = &self.0 else {
            return;
        };
        let (done, written) = oneshot::channel();
        if writer.queue.try_send(Box::new(message(done))).is_ok() {
            writer.thread.unpark();
            let _ = timeout(DISK_TIMEOUT, written).await;
        }
    }
}

/// Records the steps of one actor.
#[derive(Default)]
pub(crate) struct Recorder {
    sequence: i64,
    /// The epoch of its last snapshot, if every step since is in the journal.
    snapshot_epoch: Option<u64>,
    /// The epoch in which its state proved too large for a snapshot.
    oversize_epoch: Option<u64>,
}

impl Recorder {
    /// Steps a machine, and records the step.
    pub fn step<M: Machine>(
        &mut self,
        journal: &Journal,
        key: &M::Key,
        machine: &mut M,
        now: Time,
        events: Vec<M::Event>,
    ) -> Vec<M::Command> {
        self.sequence += 1;
        let writer = match &journal.0 {
            Some(writer) if writer.has_room() && !machine.is_routine(&events) => writer,
            _ => {
                // A replay cannot cross a missing step, so the next record needs a snapshot.
                self.snapshot_epoch = None;
                return machine.step(now, events);
            }
        };
        let epoch = Some(writer.shared.epoch.load(Relaxed));
        let mut snapshot = None;
        if self.snapshot_epoch != epoch && self.oversize_epoch != epoch {
            snapshot = snapshot::of(machine, writer.largest_snapshot);
            if snapshot.is_some() {
                self.snapshot_epoch = epoch;
            } else {
                self.oversize_epoch = epoch;
            }
        }
        let events_json = serde_json::to_string(&events).unwrap_or_default();
        let commands = machine.step(now, events);
        let commands_json = serde_json::to_string(&commands).unwrap_or_default();
        let record = Record {
            run: 0,
            machine: M::NAME.into(),
            actor: key.to_string(),
            sequence: self.sequence,
            at: now,
            snapshot,
            events: events_json,
            commands: commands_json,
        };
        let size = record.size();
        writer.shared.queued_bytes.fetch_add(size, Relaxed);
        let message = Box::new(Message::Append(record));
        if writer.queue.try_send(message).is_err() {
            writer.shared.queued_bytes.fetch_sub(size, Relaxed);
            self.snapshot_epoch = None;
        }
        commands
    }
}

#[cfg(test)]
mod tests;
