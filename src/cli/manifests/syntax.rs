//! From the bytes of one file to its documents: encodings, JSON and YAML.

use serde::de::IgnoredAny;
use serde_json::{Deserializer, Value};
use serde_saphyr::granit_parser::{Event, Options, Parser, ScalarStyle};

use super::scalar;
use super::tree::{Anchor, Builder, Fault, Node, Spent};

const STANDARD_TAGS: &str = "tag:yaml.org,2002:";

/// The documents that are not empty.
pub(super) fn parse(bytes: &[u8], spent: &mut Spent) -> Result<Vec<Node>, Fault> {
    let text = decode(bytes)?;
    let Some(inside) = text.trim_start().strip_prefix('{') else {
        return yaml(&text, spent);
    };
    let Some(error) = Deserializer::from_str(&text)
        .into_iter::<IgnoredAny>()
        .find_map(Result::err)
    else {
        return json(&text, spent);
    };
    // YAML can begin with a brace too. If it is neither, the parser that got further knows best.
    yaml(&text, spent).map_err(|fault| {
        if inside.trim_start().starts_with('"') && error.line() >= fault.line {
            json_fault(error.line(), &error)
        } else {
            fault
        }
    })
}

fn decode(bytes: &[u8]) -> Result<String, Fault> {
    let text = match bytes {
        [0xFF, 0xFE, rest @ ..] => utf16(rest, u16::from_le_bytes)?,
        [0xFE, 0xFF, rest @ ..] => utf16(rest, u16::from_be_bytes)?,
        [0xEF, 0xBB, 0xBF, rest @ ..] => utf8(rest)?,
        _ => utf8(bytes)?,
    };
    let is_forbidden = |byte: u8| byte < b' ' && !b"\t\n\r".contains(&byte);
    match text.bytes().position(is_forbidden) {
        Some(at) => Err(Fault::new(
            line_after(&text.as_bytes()[..at]),
            "a control character is not allowed here; is this a text file, in UTF-8?",
        )),
        None => Ok(text),
    }
}

fn utf8(bytes: &[u8]) -> Result<String, Fault> {
    match std::str::from_utf8(bytes) {
        Ok(text) => Ok(text.to_owned()),
        Err(error) => Err(Fault::new(
            line_after(&bytes[..error.valid_up_to()]),
            "this is not UTF-8 text",
        )),
    }
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<String, Fault> {
    let fault = |before: &str| {
        Fault::new(
            line_after(before.as_bytes()),
            "this is not UTF-16 text, despite its byte-order mark",
        )
    };
    let (pairs, odd) = bytes.as_chunks::<2>();
    let mut text = String::with_capacity(pairs.len());
    for decoded in char::decode_utf16(pairs.iter().copied().map(unit)) {
        let character = decoded.map_err(|_| fault(&text))?;
        text.push(character);
    }
    if odd.is_empty() {
        Ok(text)
    } else {
        Err(fault(&text))
    }
}

fn line_after(before: &[u8]) -> usize {
    before.split(|byte| *byte == b'\n').count()
}

/// Walks text that is known to be JSON. serde_json alone would tell neither the lines of keys nor
/// that one repeats.
fn json(text: &str, spent: &mut Spent) -> Result<Vec<Node>, Fault> {
    let mut builder = Builder::new(spent);
    let (mut at, mut line) = (0_usize, 1_usize);
    while let Some(&byte) = text.as_bytes().get(at) {
        let mut length = 1;
        match byte {
            b'\n' => line += 1,
            b' ' | b'\t' | b'\r' | b',' | b':' => {}
            b'{' => builder.open_mapping(line, None)?,
            b'[' => builder.open_sequence(line, None)?,
            b'}' | b']' => builder.close()?,
            _ => {
                let mut values = Deserializer::from_str(&text[at..]).into_iter::<Value>();
                let Some(value) = values.next() else { break };
                let value = value.map_err(|error| json_fault(line, &error))?;
                let value = match value.as_f64() {
                    Some(number) if value.is_f64() => scalar::float(number),
                    _ => value,
                };
                builder.scalar(line, value, None)?;
                length = values.byte_offset();
            }
        }
        at += length;
    }
    Ok(builder.finish())
}

fn json_fault(line: usize, error: &serde_json::Error) -> Fault {
    let text = error.to_string();
    let cause = text
        .rsplit_once(" at line ")
        .map_or(text.as_str(), |(cause, _)| cause);
    Fault::new(line, format!("invalid JSON: {cause}"))
}

fn yaml(text: &str, spent: &mut Spent) -> Result<Vec<Node>, Fault> {
    let mut options = Options::default();
    options.set_emit_comments(false);
    let mut builder = Builder::new(spent);
    for parsed in Parser::new_from_str_with_options(text, options) {
        let (event, span) = parsed.map_err(|error| {
            Fault::new(
                error.marker().line(),
                format!("invalid YAML: {}", error.info()),
            )
        })?;
        let line = span.start.line();
        match event {
            Event::Scalar(text, ScalarStyle::Plain, id, None) if text == "<<" => {
                builder.merge_sign(line, anchor(id))?
            }
            Event::Scalar(text, style, id, tag) => {
                let value = match (tag, style) {
                    (Some(tag), _) => {
                        scalar::tagged(tag.suffix_in_namespace(STANDARD_TAGS).as_deref(), &text)
                    }
                    (None, ScalarStyle::Plain) => scalar::plain(&text),
                    (None, _) => Ok(Value::String(text.into_owned())),
                };
                let value = value.map_err(|message| Fault::new(line, message))?;
                builder.scalar(line, value, anchor(id))?;
            }
            Event::Alias(id) => builder.alias(line, id)?,
            Event::SequenceStart(_, id, _) => builder.open_sequence(line, anchor(id))?,
            Event::MappingStart(_, id, _) => builder.open_mapping(line, anchor(id))?,
            Event::SequenceEnd | Event::MappingEnd => builder.close()?,
            _ => {}
        }
    }
    Ok(builder.finish())
}

fn anchor(id: usize) -> Anchor {
    (id != 0).then_some(id)
}
