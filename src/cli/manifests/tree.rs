//! Values that remember their lines, built from YAML by kubectl's rules.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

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

/// A field's line is that of its key. As a [`Value`], a small mapping takes five times the memory.
#[derive(Clone, Debug)]
pub(super) struct Node {
    pub(super) line: usize,
    pub(super) content: Content,
}

#[derive(Clone, Debug)]
pub(super) enum Content {
    Scalar(Value),
    Items(Box<[Node]>),
    Fields(Box<[(String, Node)]>),
}

impl Node {
    /// `lines_before` is the number of lines in the file before the text that was parsed.
    pub(super) fn build(located: Located, lines_before: usize) -> Result<Self, Fault> {
        let content = match located.yaml {
            Yaml::Scalar(value) => Content::Scalar(value),
            Yaml::MergeKey => Content::Scalar("<<".into()),
            Yaml::Sequence(items) => {
                let items = items
                    .into_iter()
                    .map(|item| Self::build(item, lines_before));
                Content::Items(items.collect::<Result<_, _>>()?)
            }
            Yaml::Mapping(entries) => {
                Content::Fields(fields(entries, lines_before)?.into_iter().collect())
            }
        };
        let line = lines_before + located.line;
        Ok(Self { line, content })
    }

    pub(super) fn to_value(&self) -> Value {
        match &self.content {
            Content::Scalar(value) => value.clone(),
            Content::Items(items) => items.iter().map(Self::to_value).collect(),
            Content::Fields(fields) => {
                let fields = fields
                    .iter()
                    .map(|(name, node)| (name.clone(), node.to_value()));
                Value::Object(fields.collect())
            }
        }
    }

    /// Keys count too.
    pub(super) fn count_values(&self) -> usize {
        1 + match &self.content {
            Content::Scalar(_) => 0,
            Content::Items(items) => items.iter().map(Self::count_values).sum(),
            Content::Fields(fields) => fields.iter().map(|(_, node)| 1 + node.count_values()).sum(),
        }
    }

    pub(super) fn field(&self, name: &str) -> Option<&Self> {
        let Content::Fields(fields) = &self.content else {
            return None;
        };
        fields
            .iter()
            .find(|(key, _)| key == name)
            .map(|(_, node)| node)
    }

    pub(super) fn into_field(self, name: &str) -> Option<Self> {
        let Content::Fields(fields) = self.content else {
            return None;
        };
        fields
            .into_iter()
            .find(|(key, _)| key == name)
            .map(|(_, node)| node)
    }

    /// Gives a mapping this field, unless it has it.
    pub(super) fn default_field(&mut self, name: &str, text: &str) {
        let is_missing = self.field(name).is_none();
        if let Content::Fields(fields) = &mut self.content
            && is_missing
        {
            let node = Self {
                line: self.line,
                content: Content::Scalar(text.into()),
            };
            let present = std::mem::take(fields).into_iter();
            *fields = present.chain([(name.to_owned(), node)]).collect();
        }
    }

    /// The line of a path such as `a.b[0].c`, or of its nearest ancestor that exists.
    pub(super) fn line_of(&self, path: &str) -> usize {
        self.descend(path)
            .map_or(self.line, |(child, rest)| child.line_of(rest))
    }

    fn descend<'a>(&self, path: &'a str) -> Option<(&Self, &'a str)> {
        match &self.content {
            Content::Scalar(_) => None,
            Content::Items(items) => {
                let (index, rest) = path.strip_prefix('[')?.split_once(']')?;
                Some((items.get(index.parse::<usize>().ok()?)?, rest))
            }
            // Label keys hold dots, so the path cannot simply be split: the longest key wins.
            Content::Fields(fields) => {
                let path = path.strip_prefix('.').unwrap_or(path);
                fields
                    .iter()
                    .filter(|(key, _)| !key.is_empty())
                    .filter_map(|(key, child)| Some((child, path.strip_prefix(key.as_str())?)))
                    .filter(|(_, rest)| rest.is_empty() || rest.starts_with(['.', '[']))
                    .min_by_key(|(_, rest)| rest.len())
            }
        }
    }
}

type Fields = BTreeMap<String, Node>;

fn fields(entries: Box<[(Located, Located)]>, lines_before: usize) -> Result<Fields, Fault> {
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
        node.line = line;
        fields.insert(name, node);
    }
    Ok(fields)
}

/// The fields that `<<` brings in. Of several mappings, the first takes precedence.
fn merged(source: Located, lines_before: usize) -> Result<Fields, Fault> {
    let mappings = match source.yaml {
        Yaml::Sequence(mappings) => mappings,
        _ => [source].into(),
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
