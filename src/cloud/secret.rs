//! Reading a Secret of credentials, and keeping its contents out of messages.

use std::{collections::BTreeMap, time::Duration};

use k8s_openapi::api::core::v1::Secret;
use tokio::time::timeout;

const DEADLINE: Duration = Duration::from_secs(5);
const MAX_DETAIL_CHARS: usize = 400;

/// The values that are not empty, without the white space around them.
pub(super) type Values = BTreeMap<String, String>;

/// `Ok(None)` if there is no such Secret. An error says why it cannot be read.
pub(super) async fn fetch(
    secrets: &kube::Api<Secret>,
    name: &str,
) -> Result<Option<Values>, String> {
    let cause = match timeout(DEADLINE, secrets.get_opt(name)).await {
        Ok(Ok(secret)) => return Ok(secret.map(values)),
        Ok(Err(kube::Error::Api(status))) => status.message,
        // Its text can quote the Secret.
        Ok(Err(kube::Error::SerdeError(_))) => "the API server's reply is malformed".to_owned(),
        Ok(Err(error)) => error.to_string(),
        Err(_) => "the API server did not answer in time".to_owned(),
    };
    Err(format!("cannot read Secret {name}: {cause}"))
}

pub(super) fn values(secret: Secret) -> Values {
    let data = secret.data.into_iter().flatten();
    data.map(|(key, bytes)| (key, text(&bytes.0)))
        .filter(|(_, value)| !value.is_empty())
        .collect()
}

/// An editor may have saved the value with a byte order mark, or a line break at its end.
pub(super) fn text(bytes: &[u8]) -> String {
    encoding_rs::UTF_8.decode(bytes).0.trim().to_owned()
}

/// Drops control characters, and any JSON web token that a server has quoted back.
pub(super) fn one_safe_line(text: &str) -> String {
    let words: Vec<&str> = text
        .split(|c: char| c.is_whitespace() || c.is_control())
        .filter(|word| !word.is_empty())
        .map(|word| {
            if word.contains("eyJ") {
                "[token]"
            } else {
                word
            }
        })
        .collect();
    words.join(" ").chars().take(MAX_DETAIL_CHARS).collect()
}
