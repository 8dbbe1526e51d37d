//! Typed names, and text that is bounded and safe to show.

use std::fmt::Display;

use sha2::{Digest, Sha256};

/// Declares a string type that is cheap to clone and cannot be mistaken for another.
macro_rules! name_type {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
        pub struct $name(std::sync::Arc<str>);

        impl $name {
            /// The text itself.
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl From<&str> for $name {
            fn from(text: &str) -> Self {
                Self(text.into())
            }
        }

        impl From<String> for $name {
            fn from(text: String) -> Self {
                Self(text.into())
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(&self.0)
            }
        }

        impl std::fmt::Debug for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(&self.0)
            }
        }
    };
}

/// The first `bytes` bytes of the text's SHA-256, in hex.
pub(crate) fn short_hash(text: &str, bytes: usize) -> String {
    let hash = Sha256::digest(text);
    hash.iter()
        .take(bytes)
        .map(|byte| format!("{byte:02x}"))
        .collect()
}

/// How many items a message lists before it says "and N more".
pub(crate) const FEW: usize = 5;

/// The first few items, then a count of the rest.
pub fn few<T: Display>(items: impl IntoIterator<Item = T>, separator: &str) -> String {
    let mut items = items.into_iter();
    let named: Vec<String> = items
        .by_ref()
        .take(FEW)
        .map(|item| item.to_string())
        .collect();
    match items.count() {
        0 => named.join(separator),
        rest => format!("{} and {rest} more", named.join(separator)),
    }
}

/// Replaces control characters and bidirectional overrides with spaces, so that the text is one
/// line and safe to print on a terminal.
pub fn printable(text: &str) -> String {
    let is_bidi_control = |c: char| matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    text.chars()
        .map(|c| {
            if c.is_control() || is_bidi_control(c) {
                ' '
            } else {
                c
            }
        })
        .collect()
}

/// Makes the text printable, and truncates it to `limit` bytes.
pub(crate) fn clip(text: &str, limit: usize) -> String {
    let text = text.trim();
    let mut text = if text.bytes().all(|byte| matches!(byte, b' '..=b'~')) {
        text.to_owned()
    } else {
        printable(text)
    };
    if text.len() > limit {
        text.truncate(text.floor_char_boundary(limit.saturating_sub(3)));
        text.push_str("...");
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_list_is_counted() {
        assert_eq!(few(1..=2, ", "), "1, 2");
        assert_eq!(few(1..=8, ", "), "1, 2, 3, 4, 5 and 3 more");
    }

    #[test]
    fn clipping_respects_characters_and_drops_escapes() {
        assert_eq!(clip("ééééé", 8), "éé...");
        assert_eq!(clip("a\x1b[2J\u{9b}b\n", 80), "a [2J b");
    }
}
