//! What was asked of the API server, by its own audit log.

use std::fs;
use std::path::Path;

use serde_json::Value;

use super::json::text;

/// Leaves out the sandbox's own requests and the API server's.
pub(super) const POLICY: &str = "\
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
  - {level: None, users: [admin, 'system:apiserver', 'system:anonymous']}
  - {level: Metadata}
";

/// One request for a resource.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Request {
    pub user: String,
    /// As RBAC spells it: `get`, `list`, `watch`, `create`, `update`, `patch`, `delete`.
    pub verb: String,
    /// The plural, such as `nodes`.
    pub resource: String,
    /// Empty for the object itself.
    pub subresource: String,
    /// Empty for a collection.
    pub name: String,
    /// The HTTP status of the reply.
    pub code: u16,
}

impl Request {
    pub fn is_write(&self) -> bool {
        !matches!(self.verb.as_str(), "get" | "list" | "watch")
    }

    pub fn succeeded(&self) -> bool {
        (200..300).contains(&self.code)
    }
}

pub(super) fn read(log: &Path) -> Vec<Request> {
    let bytes = fs::read(log).unwrap_or_default();
    String::from_utf8_lossy(&bytes)
        .lines()
        .filter_map(parse)
        .collect()
}

fn parse(line: &str) -> Option<Request> {
    // The last line may be half written.
    let event: Value = serde_json::from_str(line).ok()?;
    let object = event.get("objectRef")?;
    // A watch is logged when it opens and again when it ends.
    let counted = if event["verb"] == "watch" {
        "ResponseStarted"
    } else {
        "ResponseComplete"
    };
    if event["stage"] != counted {
        return None;
    }
    let user = event.get("impersonatedUser").unwrap_or(&event["user"]);
    Some(Request {
        user: text(&user["username"]).to_owned(),
        verb: text(&event["verb"]).to_owned(),
        resource: text(&object["resource"]).to_owned(),
        subresource: text(&object["subresource"]).to_owned(),
        name: text(&object["name"]).to_owned(),
        code: u16::try_from(event["responseStatus"]["code"].as_u64()?).ok()?,
    })
}
