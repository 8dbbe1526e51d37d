//! Reads manifests as `kubectl -f` does, and remembers where each field came from.

mod syntax;
#[cfg(test)]
mod tests;
mod tree;
mod yaml;

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, anyhow, ensure};
use serde_json::Value;

use self::{
    syntax::Parser,
    tree::{Content, Fault, Node},
};

const MAX_BYTES: usize = 16 << 20;
/// It bounds the memory of [`Document::value`]. The largest CRDs hold far fewer.
const MAX_OBJECT_VALUES: usize = 250_000;
const MAX_MESSAGE_CHARS: usize = 300;
const EXTENSIONS: [&str; 3] = ["yaml", "yml", "json"];

/// One Kubernetes object: a mapping with an apiVersion and a kind.
#[derive(Clone, Debug)]
pub(crate) struct Document {
    file: Arc<str>,
    node: Node,
}

impl Document {
    pub(crate) fn value(&self) -> Value {
        self.node.to_value()
    }

    /// `file:line` of a field such as `spec.subnets[1]`, or of its nearest ancestor that exists.
    /// The empty path is the start of the document.
    pub(crate) fn locate(&self, field: &str) -> String {
        format!("{}:{}", self.file, self.node.line_of(field))
    }
}

/// The objects in these files, in order, with lists flattened. `-` is standard input, and a
/// directory stands for the manifests directly in it.
pub(crate) fn read(paths: &[PathBuf]) -> anyhow::Result<Vec<Document>> {
    let mut reader = Reader::default();
    for path in paths {
        if path == Path::new("-") {
            reader.add("<stdin>", io::stdin().lock())?;
        } else if path.is_dir() {
            for file in manifests_in(path)? {
                reader.add_file(&file)?;
            }
        } else {
            reader.add_file(path)?;
        }
    }
    Ok(reader.documents)
}

fn manifests_in(directory: &Path) -> anyhow::Result<Vec<PathBuf>> {
    let name = printable(&directory.to_string_lossy());
    let failed = || format!("cannot list {name}");
    let mut files = Vec::new();
    for entry in directory.read_dir().with_context(failed)? {
        let path = entry.with_context(failed)?.path();
        let extension = path.extension().and_then(|extension| extension.to_str());
        if extension.is_some_and(|extension| EXTENSIONS.contains(&extension)) && !path.is_dir() {
            files.push(path);
        }
    }
    ensure!(
        !files.is_empty(),
        "{name} holds no .yaml, .yml or .json file"
    );
    files.sort();
    Ok(files)
}

/// The limits hold for all files together.
#[derive(Default)]
struct Reader {
    bytes: usize,
    parser: Parser,
    documents: Vec<Document>,
}

impl Reader {
    fn add_file(&mut self, path: &Path) -> anyhow::Result<()> {
        let name = printable(&path.to_string_lossy());
        let file = File::open(path).with_context(|| format!("cannot read {name}"))?;
        self.add(&name, file)
    }

    fn add(&mut self, name: &str, input: impl Read) -> anyhow::Result<()> {
        let mut bytes = Vec::new();
        let limit = MAX_BYTES.saturating_sub(self.bytes) as u64 + 1;
        self.bytes += input
            .take(limit)
            .read_to_end(&mut bytes)
            .with_context(|| format!("cannot read {name}"))?;
        ensure!(
            self.bytes <= MAX_BYTES,
            "{name}: the input is over {} MiB in all; pass fewer manifests",
            MAX_BYTES >> 20
        );

        let file: Arc<str> = Arc::from(name);
        self.parser
            .parse(&bytes)
            .and_then(|nodes| {
                nodes
                    .into_iter()
                    .try_for_each(|node| self.flatten(&file, node))
            })
            .map_err(|fault| {
                let message: String = fault.message.chars().take(MAX_MESSAGE_CHARS).collect();
                anyhow!("{name}:{}: {}", fault.line, printable(&message))
            })
    }

    fn flatten(&mut self, file: &Arc<str>, node: Node) -> Result<(), Fault> {
        if !matches!(node.content, Content::Fields(_)) {
            return Err(Fault::new(
                node.line,
                "expected a Kubernetes object: a mapping with apiVersion and kind",
            ));
        }
        let api_version = required(&node, "apiVersion")?;
        let kind = required(&node, "kind")?;
        // A resource can have a kind such as AllowList without being a list.
        let item_kind = kind
            .strip_suffix("List")
            .filter(|prefix| prefix.is_empty() || node.field("items").is_some());
        let Some(item_kind) = item_kind else {
            if node.count_values() > MAX_OBJECT_VALUES {
                let message = format!("this object holds more than {MAX_OBJECT_VALUES} values");
                return Err(Fault::new(node.line, message));
            }
            let file = Arc::clone(file);
            self.documents.push(Document { file, node });
            return Ok(());
        };

        let line = node.line_of("items");
        let items = match node.into_field("items").map(|items| items.content) {
            Some(Content::Items(items)) => items,
            None | Some(Content::Scalar(Value::Null)) => return Ok(()),
            Some(_) => return Err(Fault::new(line, "items must be a list")),
        };
        for mut item in items {
            // The API server leaves both out of the items of a typed list.
            if !item_kind.is_empty() {
                item.default_field("apiVersion", &api_version);
                item.default_field("kind", item_kind);
            }
            self.flatten(file, item)?;
        }
        Ok(())
    }
}

fn required(node: &Node, field: &str) -> Result<String, Fault> {
    let problem = match node.field(field).map(|field| &field.content) {
        Some(Content::Scalar(Value::String(text))) if !text.is_empty() => return Ok(text.clone()),
        None | Some(Content::Scalar(Value::Null | Value::String(_))) => "is missing",
        Some(_) => "must be a string",
    };
    Err(Fault::new(
        node.line_of(field),
        format!("{field} {problem}"),
    ))
}

/// Escapes whatever a terminal would obey or hide.
fn printable(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_ascii_graphic() {
            escaped.push(character);
        } else {
            escaped.extend(character.escape_debug());
        }
    }
    escaped
}
