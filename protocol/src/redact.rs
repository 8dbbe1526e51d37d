//! Takes secrets out of what goes into a support bundle.

use serde_json::{Map, Value};

use crate::{api::ANNOTATION_PREFIX, text::printable};

const WITHHELD: &str = "(withheld)";

/// Whatever follows one of these on a line is withheld. FRR's are the first four.
const SECRET_WORDS: [&str; 13] = [
    "password",
    "key-string",
    "digest-key",
    "authentication-key",
    "secret_access_key",
    "secretaccesskey",
    "session_token",
    "security-token",
    "bearer ",
    "credential=",
    "client_secret",
    "client_assertion",
    "private_key",
];
/// Free-form fields, in which anything may stand.
const SECRET_FIELDS: [&str; 6] = [
    "password",
    "rawConfig",
    "rawCNIConfig",
    "unsupportedConfigOverrides",
    "userData",
    "networkData",
];
/// The annotations whose values are kept. Others may carry anything, such as a copy of the object.
const KNOWN_ANNOTATIONS: [&str; 3] = [
    ANNOTATION_PREFIX,
    "k8s.ovn.org/",
    "machineconfiguration.openshift.io/",
];

/// For a log or a configuration. It also makes each line printable.
pub fn text(text: &str) -> String {
    let lines: Vec<String> = text.lines().map(line).collect();
    lines.join("\n") + if text.ends_with('\n') { "\n" } else { "" }
}

fn line(line: &str) -> String {
    let line = without_user_info(&printable(line));
    let lower = line.to_ascii_lowercase();
    let ends = SECRET_WORDS
        .iter()
        .filter_map(|word| Some(lower.find(word)? + word.len()));
    match ends.min() {
        Some(end) => format!("{} {WITHHELD}", &line[..end]),
        None => line,
    }
}

/// A proxy's URL may have a user and a password.
fn without_user_info(line: &str) -> String {
    let words = line.split(' ').map(|word| {
        let parts = word
            .split_once("://")
            .and_then(|(scheme, rest)| Some((scheme, rest.rsplit_once('@')?.1)));
        parts.map_or(word.to_owned(), |(scheme, host)| {
            format!("{scheme}://{WITHHELD}@{host}")
        })
    });
    words.collect::<Vec<_>>().join(" ")
}

/// For a Kubernetes object.
pub fn object(value: &mut Value) {
    match value {
        Value::String(content) => *content = text(content),
        Value::Array(items) => items.iter_mut().for_each(object),
        Value::Object(fields) => redact_fields(fields),
        Value::Null | Value::Bool(_) | Value::Number(_) => {}
    }
}

fn redact_fields(fields: &mut Map<String, Value>) {
    fields.remove("managedFields");
    for (name, field) in fields {
        match (name.as_str(), field) {
            (name, field) if SECRET_FIELDS.contains(&name) || name.ends_with("DataBase64") => {
                *field = WITHHELD.into()
            }
            ("annotations", Value::Object(annotations)) => {
                for (key, value) in annotations {
                    if KNOWN_ANNOTATIONS.iter().any(|known| key.starts_with(known)) {
                        object(value);
                    } else {
                        *value = WITHHELD.into();
                    }
                }
            }
            ("env", Value::Array(variables)) => {
                for value in variables
                    .iter_mut()
                    .filter_map(|variable| variable.get_mut("value"))
                {
                    *value = WITHHELD.into();
                }
            }
            (_, field) => object(field),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn no_secret_is_left_in_an_object_and_the_rest_is() {
        let mut value = json!({
            "metadata": {"annotations": {"kubectl.kubernetes.io/last-applied-configuration": "s3cret", "peerkeeper.io/paused": "kept-1"}},
            "spec": {
                "neighbors": [{"address": "kept-2", "password": "s3cret"}],
                "raw": {"rawConfig": "s3cret"},
                "env": [{"name": "kept-3", "value": "s3cret"}],
                "cloudInitNoCloud": {"userDataBase64": "s3cret"},
                "proxy": "http://user:s3cret@kept-4:3128",
            },
            "status": {"runningConfig": "router bgp\n neighbor a PASSWORD s3cret\n kept-5\u{1b}[2J\n"},
        });
        object(&mut value);
        let left = value.to_string();
        assert!(
            !left.contains("s3cret") && !left.contains("u001b"),
            "{left}"
        );
        assert!(
            (1..=5).all(|number| left.contains(&format!("kept-{number}"))),
            "{left}"
        );
    }
}
