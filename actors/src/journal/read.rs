//! Reads a journal, even while it is being written, and replays it through the machines.

use std::{
    collections::{BTreeSet, HashMap},
    path::Path,
};

use peerkeeper_protocol::{BUILD, Time, runtime::Machine};
use rusqlite::{Connection, OpenFlags};
use serde_json::Value;

use super::{FILE, JournalError, Record, store};

/// About how much one query reads. Reads are kept short, so that a slow terminal cannot block the
/// operator's WAL checkpoints.
const CHUNK_BYTES: usize = 256 << 10;

pub struct Reader(Connection);

impl Reader {
    /// `path` is the journal's directory, or its file.
    pub fn open(path: &Path) -> Result<Self, JournalError> {
        let file = if path.is_file() {
            path.to_owned()
        } else {
            path.join(FILE)
        };
        if !file.try_exists()? {
            return Err(JournalError::Missing(path.to_owned()));
        }
        store::refuse_newer(&file)?;
        let connect = |name: &Path| {
            let connection = Connection::open_with_flags(
                name,
                OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI,
            )?;
            let format = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
            store::check_format(format)?;
            Ok(Self(connection))
        };
        // In a read-only directory SQLite cannot create its shared-memory file. Nobody writes
        // there, so the journal can be opened as immutable.
        connect(&file).or_else(|error| match error {
            JournalError::Unusable(_) => {
                let escaped = file
                    .to_string_lossy()
                    .replace('%', "%25")
                    .replace('?', "%3f")
                    .replace('#', "%23");
                connect(Path::new(&format!("file:{escaped}?immutable=1")))
            }
            error => Err(error),
        })
    }

    /// For the process that writes the journal. [`Self::open`] would release that process's locks,
    /// because it opens and closes the file behind SQLite's back.
    pub(super) fn open_own(file: &Path) -> Result<Self, JournalError> {
        let connection = Connection::open_with_flags(file, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
        connection.execute_batch("PRAGMA cache_size = -256")?;
        Ok(Self(connection))
    }

    /// Writes a consistent copy to a file that is empty or does not exist.
    pub fn copy_to(&self, file: &Path) -> Result<(), JournalError> {
        self.0.execute("VACUUM INTO ?", [file.to_string_lossy()])?;
        Ok(())
    }

    /// The runs that this very build recorded.
    pub fn own_runs(&self) -> Result<BTreeSet<i64>, JournalError> {
        if !self.0.table_exists(None::<&str>, "builds")? {
            return Ok(BTreeSet::new());
        }
        let mut statement = self.0.prepare("SELECT run FROM builds WHERE build = ?")?;
        let runs = statement.query_map([BUILD], |row| row.get(0))?;
        Ok(runs.collect::<Result<_, _>>()?)
    }

    /// Calls `visit` with each record that exists now, oldest first, until it returns false.
    pub fn visit(
        &self,
        visit: impl FnMut(Record) -> Result<bool, JournalError>,
    ) -> Result<(), JournalError> {
        self.visit_after(&mut 0, visit)
    }

    /// The position after the newest record.
    pub(crate) fn end(&self) -> Result<i64, JournalError> {
        let last = "SELECT coalesce(max(id), 0) FROM records";
        Ok(self.0.query_row(last, [], |row| row.get(0))?)
    }

    /// Like [`Self::visit`], from a position that it moves on.
    pub(crate) fn visit_after(
        &self,
        position: &mut i64,
        mut visit: impl FnMut(Record) -> Result<bool, JournalError>,
    ) -> Result<(), JournalError> {
        let last = self.end()?;
        if last < *position {
            // A damaged journal has been replaced.
            *position = 0;
        }
        let mut statement = self
            .0
            .prepare("SELECT * FROM records WHERE id > ? AND id <= ? ORDER BY id")?;
        let read = |row: &rusqlite::Row| {
            let at = Time::from_millis(row.get::<_, i64>(5)?.unsigned_abs());
            let record = Record {
                run: row.get(1)?,
                machine: row.get(2)?,
                actor: row.get(3)?,
                sequence: row.get(4)?,
                at,
                snapshot: row.get(6)?,
                events: row.get(7)?,
                commands: row.get(8)?,
            };
            Ok((row.get::<_, i64>(0)?, record))
        };
        loop {
            let (mut chunk, mut bytes) = (Vec::new(), 0);
            for row in statement.query_map([*position, last], read)? {
                let (id, record) = row?;
                bytes += record.size();
                chunk.push((id, record));
                if bytes > CHUNK_BYTES {
                    break;
                }
            }
            if chunk.is_empty() {
                return Ok(());
            }
            for (id, record) in chunk {
                *position = id;
                if !visit(record)? {
                    return Ok(());
                }
            }
        }
    }
}

impl Record {
    pub fn decode<'a, T: serde::Deserialize<'a>>(&self, text: &'a str) -> Result<T, JournalError> {
        serde_json::from_str(text).map_err(|error| {
            JournalError::Damaged(format!(
                "step {} of {} cannot be read: {error}",
                self.sequence, self.actor
            ))
        })
    }
}

/// The first replayed command that differs from the recorded one. Null means that there was no
/// command.
#[derive(Debug, serde::Serialize)]
pub struct Divergence {
    pub actor: String,
    pub sequence: i64,
    pub time: String,
    pub events: Value,
    pub recorded: Value,
    pub replayed: Value,
}

/// The machines of one type, each replayed alone from its snapshots.
pub struct Replay<M> {
    machines: HashMap<(i64, String), (M, i64)>,
    pub replayed: usize,
    /// Steps whose snapshot has been pruned.
    pub skipped: usize,
}

impl<M> Default for Replay<M> {
    fn default() -> Self {
        Self {
            machines: HashMap::new(),
            replayed: 0,
            skipped: 0,
        }
    }
}

impl<M: Machine> Replay<M> {
    /// Takes any record, and ignores those of other machines.
    pub fn step(&mut self, record: &Record) -> Result<Option<Divergence>, JournalError> {
        if record.machine != M::NAME {
            return Ok(None);
        }
        let key = (record.run, record.actor.clone());
        let previous = self.machines.remove(&key);
        let mut machine = match (&record.snapshot, previous) {
            (Some(snapshot), _) => record.decode::<M>(snapshot)?,
            (None, Some((machine, last))) if last + 1 == record.sequence => machine,
            (None, _) => {
                self.skipped += 1;
                return Ok(None);
            }
        };
        let commands = machine.step(record.at, record.decode(&record.events)?);
        let commands = serde_json::to_string(&commands).unwrap_or_default();
        self.replayed += 1;
        self.machines.insert(key, (machine, record.sequence));
        if commands == record.commands {
            return Ok(None);
        }
        let recorded: Vec<Value> = record.decode(&record.commands)?;
        let replayed: Vec<Value> = record.decode(&commands)?;
        let differing = (0..recorded.len().max(replayed.len()))
            .find(|at| recorded.get(*at) != replayed.get(*at));
        let events = record.decode(&record.events)?;
        Ok(differing.map(|at| Divergence {
            actor: record.actor.clone(),
            sequence: record.sequence,
            time: record.at.to_string(),
            events,
            recorded: recorded.get(at).cloned().unwrap_or_default(),
            replayed: replayed.get(at).cloned().unwrap_or_default(),
        }))
    }
}
