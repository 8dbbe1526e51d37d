//! Reading Kubernetes objects as plain JSON. What is missing reads as empty.

use peerkeeper_protocol::cluster::Selector;
use peerkeeper_protocol::labels::Labels;
use serde::Deserialize;
use serde_json::Value;

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn items(value: &Value) -> &[Value] {
    value.as_array().map(Vec::as_slice).unwrap_or_default()
}

pub fn name_of(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

/// The object's condition of that type, or null.
pub fn condition<'a>(object: &'a Value, kind: &str) -> &'a Value {
    items(&object["status"]["conditions"])
        .iter()
        .find(|found| found["type"] == kind)
        .unwrap_or(&Value::Null)
}

/// Whether the status describes the spec as it is now.
pub fn is_current(object: &Value) -> bool {
    !object.is_null() && object["status"]["observedGeneration"] == object["metadata"]["generation"]
}

/// Whether one of the operator's resources is Ready for its present spec.
pub fn is_ready(object: &Value) -> bool {
    is_current(object) && object["status"]["phase"] == "Ready"
}

pub fn labels_of(object: &Value) -> Labels {
    Labels::deserialize(&object["metadata"]["labels"]).unwrap_or_default()
}

pub fn selects(selector: &Value, object: &Value) -> bool {
    Selector::read(selector).matches(&labels_of(object))
}
