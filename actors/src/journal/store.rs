//! The thread that writes the journal and keeps it within its size.

use std::{
    fs,
    io::Read,
    path::{Path, PathBuf},
    sync::{Arc, atomic::Ordering::Relaxed, mpsc::Receiver},
    time::{Duration, Instant},
};

use peerkeeper_protocol::{BUILD, Time};
use rusqlite::{Connection, params};

use super::{FILE, FORMAT, JournalError, Message, Shared};

/// How long a record waits for others to share its transaction.
const BATCH_WINDOW: Duration = Duration::from_millis(100);
/// A new journal of at least this size gets larger pages, which take fewer system calls to write.
const LARGE_JOURNAL: u64 = 16 << 20;
const SCHEMA: &str = "
    CREATE TABLE runs (id INTEGER PRIMARY KEY AUTOINCREMENT);
    CREATE TABLE notes (text TEXT PRIMARY KEY, at INTEGER NOT NULL);
    CREATE TABLE records (
        id INTEGER PRIMARY KEY, run INTEGER NOT NULL, machine TEXT NOT NULL, actor TEXT NOT NULL,
        sequence INTEGER NOT NULL, at INTEGER NOT NULL, snapshot TEXT, \
        events TEXT NOT NULL, commands TEXT NOT NULL);";

/// Which build wrote each run. A journal of format 1 may lack this table, and its readers ignore it.
const BUILDS: &str = "
    CREATE TABLE IF NOT EXISTS builds (run INTEGER PRIMARY KEY, build TEXT NOT NULL);
    DELETE FROM builds WHERE run < coalesce((SELECT run FROM records ORDER BY id LIMIT 1), 1e18);";
const BUSY_TIMEOUT: Duration = Duration::from_secs(1);

type Notes = Vec<(String, Time)>;

pub(super) struct Store {
    connection: Connection,
    file: PathBuf,
    pub run: i64,
    max_size: u64,
    shared: Arc<Shared>,
    written_this_epoch: u64,
    failing: bool,
    /// A reader keeps the write-ahead log from being emptied, so records are being dropped.
    is_held_up: bool,
}

fn sibling(file: &Path, suffix: &str) -> PathBuf {
    file.with_file_name(format!("{FILE}{suffix}"))
}

/// Reads the format from the file's header, because merely opening a database may write to it.
pub(super) fn refuse_newer(file: &Path) -> Result<(), JournalError> {
    let mut header = [0; 64];
    let read = fs::File::open(file).and_then(|mut file| file.read_exact(&mut header));
    if read.is_ok() && header.starts_with(b"SQLite format 3\0") {
        let user_version = [header[60], header[61], header[62], header[63]];
        return check_format(i32::from_be_bytes(user_version));
    }
    Ok(())
}

pub(super) fn check_format(format: i32) -> Result<(), JournalError> {
    if format > FORMAT {
        Err(JournalError::Newer(format))
    } else {
        Ok(())
    }
}

/// `own_format` is the format that this release writes.
pub(super) fn prepare_tables(connection: &Connection, own_format: i32) -> Result<(), JournalError> {
    let format: i32 = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
    check_format(format)?;
    // Only an empty file needs tables. A migration from an older format would go here.
    if format == 0 {
        connection.execute_batch(&format!(
            "PRAGMA auto_vacuum = INCREMENTAL; BEGIN; {SCHEMA} \
             PRAGMA user_version = {own_format}; COMMIT;"
        ))?;
    }
    Ok(())
}

fn pragma(connection: &Connection, name: &str) -> rusqlite::Result<u64> {
    let mut statement = connection.prepare_cached(&format!("PRAGMA {name}"))?;
    statement
        .query_row([], |row| row.get(0))
        .map(i64::unsigned_abs)
}

fn connect(file: &Path, max_size: u64) -> Result<(Connection, i64, Notes), JournalError> {
    refuse_newer(file)?;
    let connection = Connection::open(file)?;
    connection.busy_timeout(BUSY_TIMEOUT)?;
    if max_size >= LARGE_JOURNAL {
        connection.pragma_update(None, "page_size", 16 << 10)?;
    }
    prepare_tables(&connection, FORMAT)?;
    let log_size = (max_size / 16).min(4 << 20);
    connection.execute_batch(&format!(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA cache_size = -256;
         PRAGMA wal_autocheckpoint = {}; PRAGMA journal_size_limit = {log_size};
         DELETE FROM runs; INSERT INTO runs DEFAULT VALUES;",
        (log_size / pragma(&connection, "page_size")?).max(1)
    ))?;
    let run = connection.last_insert_rowid();
    connection.execute_batch(BUILDS)?;
    connection.execute(
        "INSERT OR REPLACE INTO builds VALUES (?, ?)",
        params![run, BUILD],
    )?;
    connection.query_row("SELECT max(id) FROM records", [], |_| Ok(()))?;
    let note = |row: &rusqlite::Row| {
        Ok((
            row.get(0)?,
            Time::from_millis(row.get::<_, i64>(1)?.unsigned_abs()),
        ))
    };
    let notes = connection
        .prepare("SELECT text, at FROM notes")?
        .query_map([], note)?
        .collect::<Result<_, _>>()?;
    Ok((connection, run, notes))
}

fn set_aside(file: &Path, why: &str) -> Result<(), JournalError> {
    let aside = sibling(file, ".damaged");
    tracing::warn!(why, kept_as = %aside.display(), "the journal is damaged; starting a new one");
    fs::rename(file, aside)?;
    for suffix in ["-wal", "-shm"] {
        let _ = fs::remove_file(sibling(file, suffix));
    }
    Ok(())
}

impl Store {
    pub fn open(
        directory: &Path,
        max_size: u64,
        shared: Arc<Shared>,
    ) -> Result<(Self, Notes), JournalError> {
        fs::create_dir_all(directory)?;
        let file = directory.join(FILE);
        let (connection, run, notes) = match connect(&file, max_size) {
            Err(JournalError::Damaged(why)) => {
                set_aside(&file, &why).and_then(|()| connect(&file, max_size))?
            }
            connected => connected?,
        };
        Ok((
            Self {
                connection,
                file,
                run,
                max_size,
                shared,
                written_this_epoch: 0,
                failing: false,
                is_held_up: false,
            },
            notes,
        ))
    }

    pub fn serve(mut self, messages: &Receiver<Box<Message>>) {
        self.update_size_metric();
        while let Ok(first) = messages.recv() {
            let (batch, bytes) = self.collect_batch(*first, messages);
            let result = self.write(&batch, bytes);
            self.shared.queued_bytes.fetch_sub(bytes, Relaxed);
            self.after_write(result, bytes);
            for message in batch {
                if let Message::AddNote(.., done) | Message::Flush(done) = message {
                    let _ = done.send(());
                }
            }
        }
    }

    fn collect_batch(
        &self,
        first: Message,
        messages: &Receiver<Box<Message>>,
    ) -> (Vec<Message>, usize) {
        let until = Instant::now() + BATCH_WINDOW;
        let max_bytes = (self.max_size / 32).min(1 << 20);
        let mut batch = Vec::new();
        let mut bytes = 0;
        let mut sender_is_waiting = false;
        let mut next = Some(first);
        while let Some(message) = next {
            sender_is_waiting |= matches!(message, Message::AddNote(..) | Message::Flush(_));
            if let Message::Append(record) = &message {
                bytes += record.size();
            }
            batch.push(message);
            if bytes as u64 > max_bytes {
                break;
            }
            next = messages.try_recv().ok().map(|message| *message);
            // Sleeping through the window saves a wake-up for each record. A sender that waits
            // unparks this thread.
            while next.is_none() && !sender_is_waiting && Instant::now() < until {
                std::thread::park_timeout(until.saturating_duration_since(Instant::now()));
                next = messages.try_recv().ok().map(|message| *message);
            }
        }
        (batch, bytes)
    }

    fn write(&mut self, batch: &[Message], bytes: usize) -> Result<(), JournalError> {
        self.check_log()?;
        let largest_record = if self.is_held_up {
            // A replay cannot cross the gap.
            self.shared.epoch.fetch_add(1, Relaxed);
            0
        } else {
            self.prune(bytes as u64)?;
            self.max_size / 2
        };
        let durable = batch
            .iter()
            .any(|message| matches!(message, Message::AddNote(..)));
        self.connection.pragma_update(
            None,
            "synchronous",
            if durable { "FULL" } else { "NORMAL" },
        )?;
        let transaction = self.connection.transaction()?;
        for message in batch {
            match message {
                Message::Append(record) if record.size() as u64 <= largest_record => transaction
                    .prepare_cached("INSERT INTO records VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?)")?
                    .execute(params![
                        self.run,
                        record.machine,
                        record.actor,
                        record.sequence,
                        record.at.millis().cast_signed(),
                        record.snapshot,
                        record.events,
                        record.commands
                    ])?,
                Message::AddNote(text, at, _) => transaction.execute(
                    "INSERT OR REPLACE INTO notes VALUES (?, ?)",
                    params![text, at.millis().cast_signed()],
                )?,
                Message::DeleteNote(text) => {
                    transaction.execute("DELETE FROM notes WHERE text = ?", [text])?
                }
                Message::Append(_) | Message::Flush(_) => 0,
            };
        }
        Ok(transaction.commit()?)
    }

    fn log_is_too_large(&self) -> bool {
        fs::metadata(sibling(&self.file, "-wal")).is_ok_and(|log| log.len() > self.max_size / 6)
    }

    /// Empties a write-ahead log that has grown too large, and notes whether a reader prevents that.
    fn check_log(&mut self) -> rusqlite::Result<()> {
        if self.log_is_too_large() {
            // A short read is waited for once. After that, waiting would only delay the notes.
            self.connection.busy_timeout(if self.is_held_up {
                Duration::ZERO
            } else {
                BUSY_TIMEOUT
            })?;
            let emptied = self
                .connection
                .query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |_| Ok(()));
            self.connection.busy_timeout(BUSY_TIMEOUT)?;
            emptied?;
        }
        let is_held_up = self.log_is_too_large();
        if is_held_up && !self.is_held_up {
            tracing::warn!("a reader holds the journal open, so no history is kept until it ends");
        }
        self.is_held_up = is_held_up;
        Ok(())
    }

    /// The bytes in the pages that this pragma counts.
    fn bytes(&self, pages: &str) -> rusqlite::Result<u64> {
        Ok(pragma(&self.connection, pages)? * pragma(&self.connection, "page_size")?)
    }

    /// Drops the oldest records until `incoming` bytes fit, leaving a quarter of the size to the
    /// write-ahead log.
    fn prune(&self, incoming: u64) -> rusqlite::Result<()> {
        let limit = self.max_size / 4 * 3;
        while self.bytes("page_count")? - self.bytes("freelist_count")? + incoming > limit {
            if !self.drop_oldest()? {
                break;
            }
        }
        if self.bytes("page_count")? > limit + self.max_size / 16 {
            self.connection
                .pragma_query(None, "incremental_vacuum", |_| Ok(()))?;
        }
        Ok(())
    }

    fn drop_oldest(&self) -> rusqlite::Result<bool> {
        let oldest_sixteenth = "DELETE FROM records WHERE id <= \
            ((SELECT min(id) FROM records) * 15 + (SELECT max(id) FROM records)) / 16";
        Ok(self.connection.execute(oldest_sixteenth, [])? > 0)
    }

    fn after_write(&mut self, result: Result<(), JournalError>, bytes: usize) {
        self.written_this_epoch += bytes as u64;
        if result.is_err() || self.written_this_epoch > self.max_size / 4 {
            self.written_this_epoch = 0;
            self.shared.epoch.fetch_add(1, Relaxed);
        }
        let was_failing = std::mem::replace(&mut self.failing, result.is_err());
        match result {
            Ok(()) if was_failing => tracing::info!("the journal is being written again"),
            Ok(()) => {}
            Err(JournalError::Damaged(why)) if !was_failing => {
                if let Err(error) = self.recreate(&why) {
                    tracing::warn!(%error, "history is being lost; the operator goes on");
                }
            }
            Err(error) => {
                if !was_failing {
                    tracing::warn!(%error, "history is being lost; the operator goes on");
                }
                // On a full disk, this makes room.
                let _ = self
                    .connection
                    .execute_batch("PRAGMA wal_checkpoint(TRUNCATE)")
                    .and_then(|()| self.drop_oldest());
            }
        }
        self.update_size_metric();
    }

    fn recreate(&mut self, why: &str) -> Result<(), JournalError> {
        // This closes the damaged file before it is renamed.
        self.connection = Connection::open_in_memory()?;
        set_aside(&self.file, why)?;
        let (connection, run, _notes) = connect(&self.file, self.max_size)?;
        self.connection = connection;
        self.run = run;
        Ok(())
    }

    fn update_size_metric(&self) {
        let size: u64 = ["", "-wal"]
            .into_iter()
            .filter_map(|suffix| fs::metadata(sibling(&self.file, suffix)).ok())
            .map(|file| file.len())
            .sum();
        metrics::gauge!("peerkeeper_journal_bytes").set(size as f64);
    }
}
