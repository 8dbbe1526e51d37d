//! From the API server's JSON to an [`Object`].

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Map, Value, json, value::RawValue};

use super::{Object, ObjectKey, Uid, Version};
use crate::{Time, runtime::Source};

/// A second copy of the object, with any secrets that it holds.
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// The text is not a Kubernetes object.
#[derive(Debug, thiserror::Error)]
#[error("not a Kubernetes object: {0}")]
pub struct Undecodable(String);

impl From<serde_json::Error> for Undecodable {
    fn from(error: serde_json::Error) -> Self {
        Self(error.to_string())
    }
}

/// The identity of an object, which can be read even when the rest cannot.
#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Header {
    name: String,
    namespace: Option<String>,
    resource_version: String,
}

impl Header {
    /// Reads the metadata of an object, a list or a bookmark.
    pub fn of(text: &str) -> Result<Self, Undecodable> {
        #[derive(Deserialize)]
        struct Envelope {
            metadata: Header,
        }
        Ok(serde_json::from_str::<Envelope>(text)?.metadata)
    }

    /// Its key, as an object of `source`.
    pub fn key(&self, source: &Source) -> ObjectKey {
        ObjectKey::new(source.kind, self.namespace.as_deref(), &self.name)
    }

    /// Where a watch resumes after it.
    pub fn resource_version(&self) -> &str {
        &self.resource_version
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Metadata<'a> {
    uid: Uid,
    resource_version: &'a str,
    #[serde(default)]
    generation: i64,
    creation_timestamp: Option<&'a str>,
    deletion_timestamp: Option<&'a str>,
    finalizers: Option<Vec<String>>,
    labels: Option<Value>,
    annotations: Option<Map<String, Value>>,
    owner_references: Option<Value>,
    #[serde(borrow)]
    managed_fields: Option<Vec<Managed<'a>>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Managed<'a> {
    manager: Option<String>,
    operation: Option<&'a str>,
    #[serde(borrow)]
    fields_v1: Option<&'a RawValue>,
}

impl Object {
    /// Decodes an object of `source`, for an operator whose field manager is `manager`.
    ///
    /// A field too deeply nested to read becomes null, so that its object is still there to be reported on.
    pub fn decode(text: &str, source: &Source, manager: &str) -> Result<Self, Undecodable> {
        let mut fields: BTreeMap<String, &RawValue> = serde_json::from_str(text)?;
        let metadata = fields
            .remove("metadata")
            .ok_or_else(|| Undecodable("it has no metadata".into()))?;
        let metadata: Metadata = serde_json::from_str(metadata.get())?;
        let version = metadata
            .resource_version
            .parse()
            .map_err(|_| Undecodable("its version is no number".into()))?;
        let tree = |raw: &RawValue| serde_json::from_str::<Value>(raw.get()).unwrap_or_default();

        let status = fields.remove("status").map(tree).unwrap_or_default();
        fields.retain(|name, _| name != "apiVersion" && name != "kind");
        let mut content = Value::Object(
            fields
                .into_iter()
                .map(|(name, raw)| (name, tree(raw)))
                .collect(),
        );
        let annotations = metadata.annotations.map(|mut annotations| {
            annotations.remove(LAST_APPLIED);
            Value::Object(annotations)
        });
        let kept = [
            ("labels", metadata.labels),
            ("annotations", annotations),
            ("ownerReferences", metadata.owner_references),
        ];
        content["metadata"] = kept
            .into_iter()
            .filter_map(|(name, value)| Some((name, value?)))
            .collect();
        if let Some(trim) = source.trim {
            trim(&mut content);
        }

        let ours = |entry: &&Managed| {
            entry.manager.as_deref() == Some(manager) && entry.operation == Some("Apply")
        };
        let managed = metadata.managed_fields.iter().flatten().filter(ours);
        let fields: Vec<&RawValue> = managed.filter_map(|entry| entry.fields_v1).collect();
        let mut applied_by_us: Vec<String> =
            fields.iter().flat_map(|raw| applied(&tree(raw))).collect();
        // Where the CRD does not key its conditions, an apply replaces the whole list, so all must be sent again.
        let mut all_fields = metadata
            .managed_fields
            .iter()
            .flatten()
            .filter_map(|entry| entry.fields_v1);
        if all_fields.any(|raw| raw.get().contains(r#""f:conditions":{}"#))
            && fields.iter().all(|raw| !raw.get().contains(r#""k:"#))
        {
            let conditions = status["conditions"].as_array().into_iter().flatten();
            applied_by_us.extend(
                conditions.filter_map(|condition| condition["type"].as_str().map(str::to_owned)),
            );
        }
        Ok(Self {
            uid: metadata.uid,
            version: Version(version),
            generation: metadata.generation,
            created: metadata
                .creation_timestamp
                .and_then(Time::parse)
                .unwrap_or_default(),
            deleting: metadata.deletion_timestamp.is_some(),
            finalizers: metadata.finalizers.unwrap_or_default(),
            content: content.into(),
            status: status.into(),
            applied: applied_by_us,
        })
    }

    /// The object as the API server would send it, as far as it was kept.
    pub fn encode(&self, key: &ObjectKey) -> Value {
        let mut object = self.content.value();
        let mut identity = json!({
            "name": key.name(), "namespace": key.namespace(), "uid": self.uid, "generation": self.generation,
            "resourceVersion": self.version.0.to_string(), "creationTimestamp": self.created.to_string(),
        });
        if self.deleting {
            identity["deletionTimestamp"] = self.created.to_string().into();
        }
        if !self.finalizers.is_empty() {
            identity["finalizers"] = json!(self.finalizers);
        }
        json_patch::merge(
            &mut object,
            &json!({"metadata": identity, "status": self.status.value()}),
        );
        object
    }
}

/// The status fields and condition types that one entry of `managedFields` names.
fn applied(fields: &Value) -> Vec<String> {
    let keys = |value: &Value| {
        value
            .as_object()
            .into_iter()
            .flat_map(Map::keys)
            .cloned()
            .collect::<Vec<_>>()
    };
    let status = &fields["f:status"];
    let names = keys(status)
        .into_iter()
        .filter_map(|key| key.strip_prefix("f:").map(str::to_owned));
    let types = keys(&status["f:conditions"]).into_iter().filter_map(|key| {
        let identity: Value = serde_json::from_str(key.strip_prefix("k:")?).ok()?;
        identity["type"].as_str().map(str::to_owned)
    });
    names
        .filter(|name| name != "conditions")
        .chain(types)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const SOURCE: Source = Source::new("v1", "Thing", "things");

    #[test]
    fn only_our_own_applied_status_is_counted_as_ours() {
        let entry = |manager, kind: &str| {
            json!({"manager": manager, "operation": "Apply", "fieldsV1": {
            "f:status": {"f:phase": {}, "f:conditions": {format!(r#"k:{{"type":"{kind}"}}"#): {}}}}})
        };
        let text = json!({"metadata": {"uid": "u", "resourceVersion": "7", "annotations": {LAST_APPLIED: "secret"},
            "managedFields": [entry("us", "Ready"), entry("them", "Audited")]}});
        let object = Object::decode(&text.to_string(), &SOURCE, "us").unwrap();
        assert_eq!(object.applied, ["phase", "Ready"]);
        assert!(!object.content.as_str().contains("secret"));
    }

    #[test]
    fn a_list_of_conditions_that_is_not_keyed_must_be_sent_whole() {
        let text = json!({"status": {"conditions": [{"type": "Audited"}]}, "metadata": {"uid": "u", "resourceVersion": "7",
            "managedFields": [{"manager": "them", "fieldsV1": {"f:status": {"f:conditions": {}}}}]}});
        assert_eq!(
            Object::decode(&text.to_string(), &SOURCE, "us")
                .unwrap()
                .applied,
            ["Audited"]
        );
    }

    #[test]
    fn a_spec_nested_too_deeply_loses_only_the_spec() {
        let deep = format!("{}{}", "[".repeat(500), "]".repeat(500));
        let text =
            format!(r#"{{"metadata": {{"uid": "u", "resourceVersion": "7"}}, "spec": {deep}}}"#);
        assert!(
            Object::decode(&text, &SOURCE, "us")
                .unwrap()
                .content
                .value()["spec"]
                .is_null()
        );
    }
}
