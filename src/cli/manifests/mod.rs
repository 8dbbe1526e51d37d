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
use walkdir::{DirEntry, WalkDir};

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

pub(crate) struct Input {
    pub documents: Vec<Document>,
    pub skipped_directories: Vec<String>,
}

/// The objects in these files, in order, with lists flattened. `-` is standard input, and a
/// directory stands for the manifests in it.
pub(crate) fn read(paths: &[PathBuf], is_recursive: bool) -> anyhow::Result<Input> {
    let (mut reader, mut skipped_directories) = (Reader::default(), Vec::new());
    for path in paths {
        let (before, mut name) = (reader.documents.len(), printable(&path.to_string_lossy()));
        if path == Path::new("-") {
            name = "<stdin>".into();
            reader.add(&name, io::stdin().lock())?;
        } else if path.is_dir() {
            for file in manifests_in(path, is_recursive, &mut skipped_directories)? {
                reader.add_file(&file)?;
            }
        } else {
            reader.add_file(path)?;
        }
        // Otherwise a render that failed would pass for a change that does nothing.
        ensure!(
            reader.documents.len() > before,
            "{name} is empty: it has no Kubernetes object"
        );
    }
    Ok(Input {
        documents: reader.documents,
        skipped_directories,
    })
}

/// Hidden directories such as `.github` have YAML files that are no manifests, so they are left out.
fn manifests_in(
    directory: &Path,
    is_recursive: bool,
    skipped: &mut Vec<String>,
) -> anyhow::Result<Vec<PathBuf>> {
    let name = printable(&directory.to_string_lossy());
    let is_hidden_directory = |entry: &DirEntry| {
        entry.file_type().is_dir() && entry.file_name().as_encoded_bytes().starts_with(b".")
    };
    let entries = WalkDir::new(directory)
        .min_depth(1)
        .max_depth(if is_recursive { usize::MAX } else { 1 })
        .sort_by_file_name();
    let mut files = Vec::new();
    for entry in entries
        .into_iter()
        .filter_entry(|entry| !is_hidden_directory(entry))
    {
        let entry = entry
            .map_err(|error| anyhow!("cannot list {name}: {}", printable(&error.to_string())))?;
        let extension = entry
            .path()
            .extension()
            .and_then(|extension| extension.to_str());
        if entry.path().is_dir() {
            let is_read = is_recursive && !entry.path_is_symlink();
            skipped.extend((!is_read).then(|| printable(&entry.path().to_string_lossy())));
        } else if extension.is_some_and(|extension| EXTENSIONS.contains(&extension)) {
            files.push(entry.into_path());
        }
    }
    let hint = if is_recursive {
        ""
    } else {
        "; -R reads its subdirectories too"
    };
    ensure!(
        !files.is_empty(),
        "{name} has no .yaml, .yml or .json file{hint}"
    );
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
                let message = format!("this object has more than {MAX_OBJECT_VALUES} values");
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
