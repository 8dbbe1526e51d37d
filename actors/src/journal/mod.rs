//! What each actor heard and decided, in SQLite. It explains the past, and is never the truth about the world.

mod read;
mod store;

use std::{
    io,
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
        mpsc::{SyncSender, sync_channel},
    },
    time::Duration,
};

use peerkeeper_protocol::{Time, runtime::Machine};
pub use read::{Divergence, Reader, Replay};
use serde::Serialize;
use tokio::{sync::oneshot, time::timeout};

const FILE: &str = "journal.db";
const FORMAT: i32 = 1;
/// What may wait for the disk. Beyond that, history is lost and the operator goes on.
const QUEUE_MESSAGES: usize = 16_384;
const QUEUE_BYTES: usize = 8 << 20;
const DISK_DEADLINE: Duration = Duration::from_secs(2);

/// Why a journal cannot be used.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum JournalError {
    /// There is none.
    #[error("there is no journal at {0}; point --journal or PEERKEEPER_JOURNAL at the operator's")]
    Missing(PathBuf),
    /// A later release wrote it.
    #[error(
        "the journal has format {0}, and this release reads format {FORMAT}; use a newer release"
    )]
    Newer(i32),
    /// The file is not a journal, or not all of one.
    #[error("the journal is damaged: {0}")]
    Damaged(String),
    /// The file system refuses.
    #[error("the journal cannot be used: {0}")]
    Unusable(String),
}

impl From<rusqlite::Error> for JournalError {
    fn from(error: rusqlite::Error) -> Self {
        use rusqlite::ErrorCode::{DatabaseCorrupt, NotADatabase, Unknown};
        match error.sqlite_error_code() {
            // `Unknown` is SQLite's word for a missing table or column, and `None` a value of the wrong type.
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
    Append(Box<Record>),
    Note(String, Time, oneshot::Sender<()>),
    Strike(String),
    Flush(oneshot::Sender<()>),
}

#[derive(Debug, Default)]
struct Shared {
    /// Grows when older records are about to be pruned or were lost, so that every actor takes a new snapshot.
    epoch: AtomicU64,
    queued_bytes: AtomicUsize,
}

/// A handle on the journal. One thread writes it, in batches; nothing ever waits for that but a durable note.
#[derive(Clone)]
pub struct Journal(Option<Arc<Open>>);

struct Open {
    queue: SyncSender<Message>,
    shared: Arc<Shared>,
    largest_snapshot: usize,
    notes: Vec<(String, Time)>,
}

impl Journal {
    /// A journal that keeps nothing.
    pub fn disabled() -> Self {
        Self(None)
    }

    /// Opens or creates the journal in `directory`, to be kept under `max_size` bytes. A damaged one is set aside.
    pub fn open(directory: &Path, max_size: u64) -> Result<Self, JournalError> {
        let shared = Arc::new(Shared::default());
        let (store, notes) = store::Store::open(directory, max_size, shared.clone())?;
        let (queue, messages) = sync_channel(QUEUE_MESSAGES);
        std::thread::Builder::new()
            .name("journal".into())
            .spawn(move || store.serve(&messages))?;
        let largest_snapshot = usize::try_from(max_size / 16)
            .unwrap_or(usize::MAX)
            .max(64 << 10);
        Ok(Self(Some(Arc::new(Open {
            queue,
            shared,
            largest_snapshot,
            notes,
        }))))
    }

    /// Waits, briefly, until all that was appended is written.
    pub async fn flush(&self) {
        self.send_and_wait(Message::Flush).await;
    }

    /// The notes that earlier runs did not strike out, with when each was made.
    pub(crate) fn notes(&self) -> &[(String, Time)] {
        self.0.as_ref().map_or(&[], |open| &open.notes)
    }

    /// Makes a note durable, if the disk allows that in time.
    pub(crate) async fn note(&self, text: String, at: Time) {
        self.send_and_wait(|done| Message::Note(text, at, done))
            .await;
    }

    pub(crate) fn strike(&self, text: String) {
        if let Some(open) = &self.0 {
            // A note that stays costs the next run a wait, and nothing else.
            let _ = open.queue.try_send(Message::Strike(text));
        }
    }

    async fn send_and_wait(&self, message: impl FnOnce(oneshot::Sender<()>) -> Message) {
        let (done, written) = oneshot::channel();
        if self
            .0
            .as_ref()
            .is_some_and(|open| open.queue.try_send(message(done)).is_ok())
        {
            let _ = timeout(DISK_DEADLINE, written).await;
        }
    }
}

/// One actor's place in the journal.
#[derive(Default)]
pub(crate) struct Pen {
    sequence: i64,
    /// The epoch of its last snapshot, if every step since is in the journal.
    anchored: Option<u64>,
    /// The epoch in which its state proved too large for a snapshot.
    oversize: Option<u64>,
}

impl Pen {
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
        let has_room = |open: &&Arc<Open>| open.shared.queued_bytes.load(Relaxed) < QUEUE_BYTES;
        let Some(open) = journal
            .0
            .as_ref()
            .filter(has_room)
            .filter(|_| !machine.is_routine(&events))
        else {
            self.anchored = None;
            return machine.step(now, events);
        };
        let epoch = Some(open.shared.epoch.load(Relaxed));
        let mut snapshot = None;
        if self.anchored != epoch && self.oversize != epoch {
            snapshot = bounded_json(machine, open.largest_snapshot);
            *(if snapshot.is_some() {
                &mut self.anchored
            } else {
                &mut self.oversize
            }) = epoch;
        }
        let heard = serde_json::to_string(&events).unwrap_or_default();
        let commands = machine.step(now, events);
        let said = serde_json::to_string(&commands).unwrap_or_default();
        let record = Record {
            run: 0,
            machine: M::NAME.into(),
            actor: key.to_string(),
            sequence: self.sequence,
            at: now,
            snapshot,
            events: heard,
            commands: said,
        };
        let size = record.size();
        open.shared.queued_bytes.fetch_add(size, Relaxed);
        if open
            .queue
            .try_send(Message::Append(Box::new(record)))
            .is_err()
        {
            open.shared.queued_bytes.fetch_sub(size, Relaxed);
            self.anchored = None;
        }
        commands
    }
}

fn bounded_json(value: &impl Serialize, limit: usize) -> Option<String> {
    struct Bounded(Vec<u8>, usize);
    impl io::Write for Bounded {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            if self.0.len() + bytes.len() > self.1 {
                Err(io::ErrorKind::FileTooLarge.into())
            } else {
                self.0.write(bytes)
            }
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }
    let mut text = Bounded(Vec::new(), limit);
    serde_json::to_writer(&mut text, value).ok()?;
    String::from_utf8(text.0).ok()
}

#[cfg(test)]
mod tests;
