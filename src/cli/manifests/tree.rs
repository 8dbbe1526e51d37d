//! Values that remember their lines, built from YAML by kubectl's rules.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Map, Value};

use super::yaml::{Located, Yaml};

/// What is wrong with a file, and where. The message may quote the input.
#[derive(Debug)]
pub(super) struct Fault {
    pub(super) line: usize,
    pub(super) message: String,
}

impl Fault {
    pub(super) fn new(line: usize, message: impl Into<String>) -> Self {
        Self {
            line,
            message: message.into(),
        }
    }
}

/// Where a value and its parts are. A field's line is that of its key.
#[derive(Clone, Debug, Default)]
pub(super) struct Lines {
    pub(super) line: usize,
    pub(super) fields: Vec<(String, Lines)>,
    pub(super) items: Vec<Lines>,
}

impl Lines {
    /// The line of a path such as `a.b[0].c`, or of its nearest ancestor that exists.
    pub(super) fn find(&self, path: &str) -> usize {
        self.descend(path)
            .map_or(self.line, |(child, rest)| child.find(rest))
    }

    fn descend<'a>(&self, path: &'a str) -> Option<(&Self, &'a str)> {
        if let Some(indexed) = path.strip_prefix('[') {
            let (index, rest) = indexed.split_once(']')?;
            return Some((self.items.get(index.parse::<usize>().ok()?)?, rest));
        }
        // Label keys hold dots, so the path cannot simply be split: the longest key wins.
        let path = path.strip_prefix('.').unwrap_or(path);
        self.fields
            .iter()
            .filter(|(key, _)| !key.is_empty())
            .filter_map(|(key, child)| Some((child, path.strip_prefix(key.as_str())?)))
            .filter(|(_, rest)| rest.is_empty() || rest.starts_with(['.', '[']))
            .min_by_key(|(_, rest)| rest.len())
    }
}

#[derive(Clone, Debug)]
pub(super) struct Node {
    pub(super) value: Value,
    pub(super) lines: Lines,
}

impl Node {
    /// `lines_before` is the number of lines in the file before the text that was parsed.
    pub(super) fn build(located: Located, lines_before: usize) -> Result<Self, Fault> {
        let mut lines = Lines {
            line: lines_before + located.line,
            ..Lines::default()
        };
        let value = match located.yaml {
            Yaml::Scalar(value) => value,
            Yaml::MergeKey => Value::from("<<"),
            Yaml::Sequence(items) => {
                let mut values = Vec::new();
                for item in items {
                    let node = Self::build(item, lines_before)?;
                    values.push(node.value);
                    lines.items.push(node.lines);
                }
                Value::Array(values)
            }
            Yaml::Mapping(entries) => {
                let mut values = Map::new();
                for (name, node) in fields(entries, lines_before)? {
                    lines.fields.push((name.clone(), node.lines));
                    values.insert(name, node.value);
                }
                Value::Object(values)
            }
        };
        Ok(Self { value, lines })
    }
}

type Fields = BTreeMap<String, Node>;

fn fields(entries: Vec<(Located, Located)>, lines_before: usize) -> Result<Fields, Fault> {
    let mut fields = Fields::new();
    // Merged keys may repeat, and written ones may not.
    let mut written = BTreeSet::new();
    for (key, value) in entries {
        let line = lines_before + key.line;
        let name = match key.yaml {
            Yaml::Scalar(Value::String(name)) => name,
            Yaml::Scalar(scalar @ (Value::Bool(_) | Value::Number(_))) => scalar.to_string(),
            // As in kubectl, and unlike the YAML specification, a merge overrides the keys above it.
            Yaml::MergeKey => {
                fields.extend(merged(value, lines_before)?);
                continue;
            }
            _ => return Err(Fault::new(line, "a key must be a string; quote it")),
        };
        if !written.insert(name.clone()) {
            return Err(Fault::new(line, format!("duplicate key \"{name}\"")));
        }
        let mut node = Node::build(value, lines_before)?;
        node.lines.line = line;
        fields.insert(name, node);
    }
    Ok(fields)
}

/// The fields that `<<` brings in. Of several mappings, the first takes precedence.
fn merged(source: Located, lines_before: usize) -> Result<Fields, Fault> {
    let mappings = match source.yaml {
        Yaml::Sequence(mappings) => mappings,
        _ => vec![source],
    };
    let mut merged = Fields::new();
    for mapping in mappings.into_iter().rev() {
        let Yaml::Mapping(entries) = mapping.yaml else {
            let line = lines_before + mapping.line;
            return Err(Fault::new(
                line,
                "<< takes a mapping, or a list of mappings",
            ));
        };
        merged.extend(fields(entries, lines_before)?);
    }
    Ok(merged)
}
