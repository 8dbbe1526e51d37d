//! From the bytes of one file to its documents, within limits that all files share.

use std::{borrow::Cow, cell::RefCell, rc::Rc};

use serde_json::value::RawValue;
use serde_saphyr::{
    Budget, DuplicateKeyPolicy, Error, ExternalMessageSource, MergeKeyPolicy, RenderOptions,
    SnippetMode, UserMessageFormatter, budget::BudgetBreach, granit_parser::ErrorKind,
};

use super::{
    tree::{Fault, Node},
    yaml::Located,
};

const MAX_DEPTH: usize = 64;
/// Keys count too. 16 MiB of ordinary manifests hold fewer.
const MAX_VALUES: usize = 2_000_000;
/// Only aliases can take the text past the size of the input.
const MAX_TEXT_BYTES: usize = 48 << 20;

pub(super) struct Parser {
    /// What the files read so far have left.
    budget: Rc<RefCell<Budget>>,
}

impl Default for Parser {
    fn default() -> Self {
        let mut budget = Budget::default();
        budget.max_depth = MAX_DEPTH;
        budget.max_nodes = MAX_VALUES;
        budget.max_total_scalar_bytes = MAX_TEXT_BYTES;
        // The three limits above bound these.
        budget.max_events = usize::MAX;
        budget.max_documents = usize::MAX;
        budget.max_aliases = usize::MAX;
        budget.max_anchors = usize::MAX;
        budget.enforce_alias_anchor_ratio = false;
        Self {
            budget: Rc::new(RefCell::new(budget)),
        }
    }
}

impl Parser {
    /// The documents that are not empty.
    pub(super) fn parse(&mut self, bytes: &[u8]) -> Result<Vec<Node>, Fault> {
        let text = decode(bytes)?;
        let Some(inside) = text.trim_start().strip_prefix('{') else {
            return self.yaml(&text, 0);
        };
        let error = match split_json(&text) {
            Ok(objects) => return self.json(objects),
            Err(error) => error,
        };
        // YAML can begin with a brace too. If it is neither, the parser that got further knows best.
        self.yaml(&text, 0).map_err(|fault| {
            if inside.trim_start().starts_with('"') && error.line() >= fault.line {
                let cause = without_position(&error.to_string());
                Fault::new(error.line(), format!("invalid JSON: {cause}"))
            } else {
                fault
            }
        })
    }

    /// Each object is read as YAML, because serde_json tells neither lines nor repeated keys.
    fn json(&mut self, objects: Vec<&str>) -> Result<Vec<Node>, Fault> {
        let mut nodes = Vec::new();
        let mut lines_before = 0;
        for object in objects {
            nodes.extend(self.yaml(object, lines_before)?);
            lines_before += object.matches('\n').count();
        }
        Ok(nodes)
    }

    fn yaml(&mut self, text: &str, lines_before: usize) -> Result<Vec<Node>, Fault> {
        let budget = Rc::clone(&self.budget);
        let options = serde_saphyr::options! {
            budget: Some(self.budget.borrow().clone()),
            legacy_octal_numbers: true,
            // kubectl has its own rules for both, which `Node::build` follows.
            merge_keys: MergeKeyPolicy::AsOrdinary,
            duplicate_keys: DuplicateKeyPolicy::PassThrough,
            emit_comments: false,
            with_snippet: false,
        }
        .with_budget_report(move |used| {
            let mut budget = budget.borrow_mut();
            budget.max_nodes = budget.max_nodes.saturating_sub(used.nodes);
            budget.max_total_scalar_bytes = budget
                .max_total_scalar_bytes
                .saturating_sub(used.total_scalar_bytes);
        });
        let documents: Vec<Located> = serde_saphyr::from_multiple_with_options(text, options)
            .map_err(|error| {
                let line = error.location().map_or(1, |at| at.line() as usize);
                Fault::new(lines_before + line, describe(&error))
            })?;
        let build = |document| Node::build(document, lines_before);
        documents.into_iter().map(build).collect()
    }
}

/// kubectl takes JSON objects that simply follow one another, which YAML does not.
fn split_json(text: &str) -> serde_json::Result<Vec<&str>> {
    let mut stream = serde_json::Deserializer::from_str(text).into_iter::<&RawValue>();
    let mut objects = Vec::new();
    let mut start = 0;
    while stream.next().transpose()?.is_some() {
        objects.push(&text[start..stream.byte_offset()]);
        start = stream.byte_offset();
    }
    Ok(objects)
}

fn describe(error: &Error) -> String {
    let too_deep = || format!("values are nested more than {MAX_DEPTH} deep");
    match error {
        // The scanner reads ahead, and so meets its own limit on brackets first.
        Error::ExternalMessage { source, .. } if matches!(&**source, ExternalMessageSource::Parser(error) if *error.kind() == ErrorKind::RecursionLimitExceeded) => {
            too_deep()
        }
        Error::AliasError { error, .. } => describe(error),
        Error::Budget {
            breach: BudgetBreach::Depth { .. },
            ..
        } => too_deep(),
        Error::Budget {
            breach: BudgetBreach::Nodes { .. },
            ..
        } => format!("the input has more than {MAX_VALUES} values; pass fewer manifests"),
        Error::Budget { .. } | Error::AliasReplayLimitExceeded { .. } => {
            "anchors and aliases expand to too much data".into()
        }
        _ => {
            let mut options = RenderOptions::new(&UserMessageFormatter);
            options.snippets = SnippetMode::Off;
            let cause = without_position(&error.render_with_options(options));
            format!("invalid YAML: {cause}")
        }
    }
}

/// The caller puts the line in front instead.
fn without_position(message: &str) -> String {
    let cause = message.rsplit_once(" at line ");
    cause.map_or(message, |(cause, _)| cause).to_owned()
}

/// UTF-8, unless a byte-order mark says UTF-16.
fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, Fault> {
    let (text, encoding, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    let line_at = |at: usize| text[..at].matches('\n').count() + 1;
    if is_malformed {
        let line = text.find(char::REPLACEMENT_CHARACTER).map_or(1, line_at);
        let message = format!("this is not {} text", encoding.name());
        return Err(Fault::new(line, message));
    }
    if let Some(at) = text.find(|c| c < ' ' && !"\t\n\r".contains(c)) {
        let message = "a control character is not allowed here; is this a text file, in UTF-8?";
        return Err(Fault::new(line_at(at), message));
    }
    Ok(text)
}
