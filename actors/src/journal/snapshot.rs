//! Serializes a machine's state, if that is not too large for the journal.

use std::io;

use serde::Serialize;

/// Most snapshots fit in this many bytes.
const SHORT: usize = 4 << 10;

/// Counts the bytes of a text, and keeps them while there is room.
struct Draft {
    kept: Vec<u8>,
    length: usize,
    limit: usize,
}

impl io::Write for Draft {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.length += bytes.len();
        if self.length > self.limit {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        if self.length <= self.kept.capacity() {
            self.kept.extend_from_slice(bytes);
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// `None` if the JSON would pass `limit` bytes. A long one is measured first, so that an attempt in
/// vain takes no memory.
pub(super) fn of(machine: &impl Serialize, limit: usize) -> Option<String> {
    let write = |room| {
        let mut draft = Draft {
            kept: Vec::with_capacity(room),
            length: 0,
            limit,
        };
        serde_json::to_writer(&mut draft, machine).ok()?;
        Some(draft)
    };
    let mut draft = write(SHORT)?;
    if draft.kept.len() < draft.length {
        draft = write(draft.length)?;
    }
    draft.kept.shrink_to_fit();
    String::from_utf8(draft.kept).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_snapshot_is_whole_or_absent_at_any_length() {
        let limit = 3 * SHORT;
        for length in [2, SHORT, SHORT + 1, limit, limit + 1] {
            let text = "x".repeat(length - 2);
            let expected = (length <= limit).then(|| format!("\"{text}\""));
            assert_eq!(of(&text, limit), expected);
        }
    }
}
