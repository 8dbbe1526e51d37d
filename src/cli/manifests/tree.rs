//! Assembles a parser's events into values that remember their lines, within fixed limits.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Map, Value};

const MAX_DEPTH: usize = 100;
/// Keys count too. 16 MiB of ordinary manifests hold fewer.
const MAX_VALUES: usize = 2_000_000;
/// Roughly the memory that anchors and aliases may add.
const MAX_COPIED_BYTES: usize = 32 << 20;
const BYTES_PER_VALUE: usize = 64;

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
    /// In the order of the value's own fields.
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

/// What all the files read so far have cost.
#[derive(Default)]
pub(super) struct Spent {
    values: usize,
    copied_bytes: usize,
}

impl Spent {
    fn count_value(&mut self, line: usize) -> Result<(), Fault> {
        self.values += 1;
        if self.values > MAX_VALUES {
            return Err(Fault::new(
                line,
                format!("the input holds more than {MAX_VALUES} values; pass fewer manifests"),
            ));
        }
        Ok(())
    }

    fn count_copy(&mut self, line: usize, size: Size) -> Result<(), Fault> {
        self.copied_bytes += size.bytes;
        if self.copied_bytes > MAX_COPIED_BYTES {
            return Err(Fault::new(
                line,
                "anchors and aliases expand to too much data",
            ));
        }
        Ok(())
    }
}

#[derive(Clone, Copy)]
struct Size {
    bytes: usize,
    depth: usize,
}

/// The parser's number for an anchor, if the value has one.
pub(super) type Anchor = Option<usize>;

enum Key {
    Named { name: String, line: usize },
    Merge,
}

#[derive(Default)]
struct Mapping {
    entries: BTreeMap<String, Node>,
    /// The keys spelt out here, which unlike merged ones may not repeat.
    written: BTreeSet<String>,
    /// The key that awaits its value.
    key: Option<Key>,
}

impl Mapping {
    fn push(&mut self, mut node: Node) -> Result<(), Fault> {
        match self.key.take() {
            Some(Key::Named { name, line }) => {
                node.lines.line = line;
                self.entries.insert(name, node);
            }
            Some(Key::Merge) => match node.value {
                // Of several mappings, the first takes precedence.
                Value::Array(values) => {
                    for (value, lines) in values.into_iter().zip(node.lines.items).rev() {
                        self.merge(value, lines)?;
                    }
                }
                value => self.merge(value, node.lines)?,
            },
            None => {
                let line = node.lines.line;
                let name = match node.value {
                    Value::String(name) => name,
                    scalar @ (Value::Bool(_) | Value::Number(_)) => scalar.to_string(),
                    _ => return Err(Fault::new(line, "a key must be a string; quote it")),
                };
                if !self.written.insert(name.clone()) {
                    return Err(Fault::new(line, format!("duplicate key \"{name}\"")));
                }
                self.key = Some(Key::Named { name, line });
            }
        }
        Ok(())
    }

    /// As in kubectl, and unlike the YAML specification, a merge overrides the keys above it.
    fn merge(&mut self, value: Value, lines: Lines) -> Result<(), Fault> {
        let Value::Object(fields) = value else {
            return Err(Fault::new(
                lines.line,
                "<< takes a mapping, or a list of mappings",
            ));
        };
        for ((name, value), (_, lines)) in fields.into_iter().zip(lines.fields) {
            self.entries.insert(name, Node { value, lines });
        }
        Ok(())
    }
}

enum Collection {
    Sequence(Vec<Node>),
    Mapping(Mapping),
}

impl Collection {
    fn into_node(self, line: usize) -> Node {
        let mut lines = Lines {
            line,
            ..Lines::default()
        };
        let value = match self {
            Self::Sequence(nodes) => {
                let (values, items): (Vec<Value>, Vec<Lines>) = nodes
                    .into_iter()
                    .map(|node| (node.value, node.lines))
                    .unzip();
                lines.items = items;
                Value::Array(values)
            }
            Self::Mapping(mapping) => {
                let mut fields = Map::new();
                lines.fields.reserve_exact(mapping.entries.len());
                for (name, node) in mapping.entries {
                    lines.fields.push((name.clone(), node.lines));
                    fields.insert(name, node.value);
                }
                Value::Object(fields)
            }
        };
        Node { value, lines }
    }
}

struct Open {
    collection: Collection,
    line: usize,
    anchor: Anchor,
    size: Size,
}

/// Builds the documents of one file, without recursion.
pub(super) struct Builder<'a> {
    spent: &'a mut Spent,
    open: Vec<Open>,
    anchors: BTreeMap<usize, (Node, Size)>,
    documents: Vec<Node>,
}

impl<'a> Builder<'a> {
    pub(super) fn new(spent: &'a mut Spent) -> Self {
        Self {
            spent,
            open: Vec::new(),
            anchors: BTreeMap::new(),
            documents: Vec::new(),
        }
    }

    pub(super) fn scalar(
        &mut self,
        line: usize,
        value: Value,
        anchor: Anchor,
    ) -> Result<(), Fault> {
        self.spent.count_value(line)?;
        let size = Size {
            bytes: BYTES_PER_VALUE + value.as_str().map_or(0, str::len),
            depth: 0,
        };
        let lines = Lines {
            line,
            ..Lines::default()
        };
        self.attach(Node { value, lines }, size, anchor)
    }

    /// An unquoted `<<`, which is special only as a key.
    pub(super) fn merge_sign(&mut self, line: usize, anchor: Anchor) -> Result<(), Fault> {
        if let Some(Open {
            collection: Collection::Mapping(mapping),
            ..
        }) = self.open.last_mut()
            && mapping.key.is_none()
        {
            mapping.key = Some(Key::Merge);
            return Ok(());
        }
        self.scalar(line, Value::from("<<"), anchor)
    }

    pub(super) fn alias(&mut self, line: usize, anchor: usize) -> Result<(), Fault> {
        let Some((node, size)) = self.anchors.get(&anchor) else {
            return Err(Fault::new(
                line,
                "an alias refers to a value that contains it",
            ));
        };
        let size = *size;
        self.spent.count_copy(line, size)?;
        self.check_depth(line, size)?;
        let mut node = node.clone();
        node.lines.line = line;
        self.attach(node, size, None)
    }

    pub(super) fn open_sequence(&mut self, line: usize, anchor: Anchor) -> Result<(), Fault> {
        self.begin(Collection::Sequence(Vec::new()), line, anchor)
    }

    pub(super) fn open_mapping(&mut self, line: usize, anchor: Anchor) -> Result<(), Fault> {
        self.begin(Collection::Mapping(Mapping::default()), line, anchor)
    }

    pub(super) fn close(&mut self) -> Result<(), Fault> {
        match self.open.pop() {
            Some(open) => self.attach(open.collection.into_node(open.line), open.size, open.anchor),
            None => Ok(()),
        }
    }

    pub(super) fn finish(self) -> Vec<Node> {
        self.documents
    }

    fn begin(&mut self, collection: Collection, line: usize, anchor: Anchor) -> Result<(), Fault> {
        let size = Size {
            bytes: BYTES_PER_VALUE,
            depth: 1,
        };
        self.spent.count_value(line)?;
        self.check_depth(line, size)?;
        self.open.push(Open {
            collection,
            line,
            anchor,
            size,
        });
        Ok(())
    }

    fn check_depth(&self, line: usize, size: Size) -> Result<(), Fault> {
        if self.open.len() + size.depth > MAX_DEPTH {
            return Err(Fault::new(
                line,
                format!("values are nested more than {MAX_DEPTH} deep"),
            ));
        }
        Ok(())
    }

    fn attach(&mut self, node: Node, size: Size, anchor: Anchor) -> Result<(), Fault> {
        let Some(parent) = self.open.last_mut() else {
            self.anchors.clear();
            if !node.value.is_null() {
                self.documents.push(node);
            }
            return Ok(());
        };
        if let Some(anchor) = anchor {
            self.spent.count_copy(node.lines.line, size)?;
            self.anchors.insert(anchor, (node.clone(), size));
        }
        parent.size.bytes += size.bytes;
        parent.size.depth = parent.size.depth.max(size.depth + 1);
        match &mut parent.collection {
            Collection::Sequence(nodes) => nodes.push(node),
            Collection::Mapping(mapping) => mapping.push(node)?,
        }
        Ok(())
    }
}
