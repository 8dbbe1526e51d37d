//! Decodes an object once, though it arrives twice: as the reply to a write, and from the watch.

use std::{collections::VecDeque, sync::Arc};

use peerkeeper_protocol::{
    object::{Object, Undecodable},
    runtime::Source,
};

/// More than the calls that may be in flight for a few kinds.
const MOST_OBJECTS: usize = 64;
/// A larger text is not worth its memory.
const LARGEST_TEXT: usize = 8 << 10;

/// The objects that were decoded last, each with its text.
#[derive(Default)]
pub(crate) struct RecentObjects(VecDeque<(&'static str, Box<str>, Arc<Object>)>);

impl RecentObjects {
    pub fn decode(
        &mut self,
        text: &str,
        source: &Source,
        manager: &str,
    ) -> Result<Arc<Object>, Undecodable> {
        let text = text.trim_end();
        let is_same =
            |(kind, known, _): &(&str, Box<str>, _)| *kind == source.kind && **known == *text;
        let position = self.0.iter().rposition(is_same);
        if let Some((.., object)) = position.and_then(|at| self.0.remove(at)) {
            return Ok(object);
        }
        let object = Arc::new(Object::decode(text, source, manager)?);
        if text.len() <= LARGEST_TEXT {
            if self.0.len() == MOST_OBJECTS {
                self.0.pop_front();
            }
            self.0.push_back((source.kind, text.into(), object.clone()));
        }
        Ok(object)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_same_text_of_the_same_kind_gives_the_same_object() {
        let mut recent = RecentObjects::default();
        let mut decode = |kind, version: usize, end: &str| {
            let text =
                format!(r#"{{"metadata":{{"uid":"u","resourceVersion":"{version}"}}}}{end}"#);
            recent
                .decode(&text, &Source::new("v1", kind, "things"), "us")
                .unwrap()
        };
        let reply = decode("Thing", 1, "\n");
        assert_ne!(decode("Thing", 2, ""), reply);
        assert!(!Arc::ptr_eq(&decode("Other", 1, ""), &reply));
        assert!(Arc::ptr_eq(&decode("Thing", 1, ""), &reply));

        for version in 0..3 * MOST_OBJECTS {
            decode("Thing", version, "");
        }
        assert_eq!(recent.0.len(), MOST_OBJECTS);
    }
}
