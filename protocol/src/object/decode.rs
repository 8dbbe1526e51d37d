//! Decodes the API server's JSON into an [`Object`].

use std::{collections::BTreeMap, fmt};

use serde::{
    Deserialize, Deserializer,
    de::{IgnoredAny, MapAccess, Visitor},
};
use serde_json::{Map, Value, json, value::RawValue};

use super::{Json, Object, ObjectKey, Uid, Version};
use crate::{Time, runtime::Source};

/// This annotation is dropped, because it is a second copy of the object, secrets included.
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
    managed_fields: Option<Vec<ManagedFieldsEntry<'a>>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ManagedFieldsEntry<'a> {
    manager: Option<String>,
    operation: Option<&'a str>,
    #[serde(borrow)]
    fields_v1: Option<&'a RawValue>,
}

/// An object's top level. It is read in one pass, because the metadata is most of the text.
#[derive(Default)]
struct TopLevel<'a> {
    metadata: Option<Metadata<'a>>,
    status: Value,
    /// The other fields, less `apiVersion` and `kind`.
    content: Map<String, Value>,
}

impl<'a> Visitor<'a> for TopLevel<'a> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(mut self, mut fields: A) -> Result<Self, A::Error> {
        while let Some(name) = fields.next_key::<String>()? {
            match name.as_str() {
                "apiVersion" | "kind" => _ = fields.next_value::<IgnoredAny>()?,
                "metadata" => self.metadata = fields.next_value()?,
                "status" => self.status = parse_or_null(fields.next_value()?),
                _ => {
                    _ = self
                        .content
                        .insert(name, parse_or_null(fields.next_value()?))
                }
            }
        }
        Ok(self)
    }
}

impl<'a> Deserialize<'a> for TopLevel<'a> {
    fn deserialize<D: Deserializer<'a>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl Object {
    /// Decodes an object of `source`, for an operator whose field manager is `manager`.
    ///
    /// A field that is nested too deeply to parse becomes null, so that the object can still get a
    /// status.
    pub fn decode(text: &str, source: &Source, manager: &str) -> Result<Self, Undecodable> {
        let TopLevel {
            metadata,
            status,
            content,
        } = serde_json::from_str(text)?;
        let metadata = metadata.ok_or_else(|| Undecodable("it has no metadata".into()))?;
        let version = metadata
            .resource_version
            .parse()
            .map_err(|_| Undecodable("its version is no number".into()))?;

        let mut content = Value::Object(content);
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

        let managed_fields = metadata.managed_fields.unwrap_or_default();
        let applied = applied_by(manager, &managed_fields, &status);
        let mut finalizers = metadata.finalizers.unwrap_or_default();
        // The object is kept for as long as it stays unchanged.
        finalizers.shrink_to_fit();
        Ok(Self {
            uid: metadata.uid,
            version: Version(version),
            generation: metadata.generation,
            created: metadata
                .creation_timestamp
                .and_then(Time::parse)
                .unwrap_or_default(),
            deleting: metadata.deletion_timestamp.is_some(),
            finalizers,
            content: content.into(),
            status: status.into(),
            applied: Json::of(&applied),
        })
    }

    /// The object as the API server would send it, as far as it was kept.
    pub fn encode(&self, key: &ObjectKey) -> Value {
        let mut object = self.content.value();
        let mut identity = json!({
            "name": key.name(),
            "namespace": key.namespace(),
            "uid": self.uid,
            "generation": self.generation,
            "resourceVersion": self.version.0.to_string(),
            "creationTimestamp": self.created.to_string(),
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

fn parse_or_null(raw: &RawValue) -> Value {
    serde_json::from_str(raw.get()).unwrap_or_default()
}

/// The status fields and condition types that `manager` must repeat in its next apply to keep them.
fn applied_by(manager: &str, entries: &[ManagedFieldsEntry], status: &Value) -> Vec<String> {
    let our_fields: Vec<&RawValue> = entries
        .iter()
        .filter(|entry| entry.manager.as_deref() == Some(manager))
        .filter(|entry| entry.operation == Some("Apply"))
        .filter_map(|entry| entry.fields_v1)
        .collect();
    let mut applied = Vec::new();
    for raw in &our_fields {
        applied.extend(status_names(raw));
    }

    // If the CRD does not key its conditions by type, an apply replaces the whole list. Then every
    // condition must be sent again, whoever wrote it.
    let mut all_fields = entries.iter().filter_map(|entry| entry.fields_v1);
    let list_is_atomic = all_fields.any(|raw| raw.get().contains(r#""f:conditions":{}"#));
    let has_keyed_items = |raw: &&RawValue| raw.get().contains(r#""k:"#);
    if list_is_atomic && !our_fields.iter().any(has_keyed_items) {
        let conditions = status["conditions"].as_array().into_iter().flatten();
        let types = conditions.filter_map(|condition| condition["type"].as_str());
        applied.extend(types.map(str::to_owned));
    }
    applied
}

/// The status fields and condition types that one entry of `managedFields` names.
fn status_names(fields: &RawValue) -> Vec<String> {
    #[derive(Default, Deserialize)]
    struct Fields<'a> {
        #[serde(borrow, rename = "f:status")]
        status: BTreeMap<String, &'a RawValue>,
    }
    #[derive(Deserialize)]
    struct Identity {
        r#type: String,
    }
    let Fields { mut status } = serde_json::from_str(fields.get()).unwrap_or_default();
    let conditions: BTreeMap<String, IgnoredAny> = status
        .remove("f:conditions")
        .and_then(|raw| serde_json::from_str(raw.get()).ok())
        .unwrap_or_default();
    let field_names = status.keys().filter_map(|key| key.strip_prefix("f:"));
    let condition_types = conditions.keys().filter_map(|key| {
        let identity: Identity = serde_json::from_str(key.strip_prefix("k:")?).ok()?;
        Some(identity.r#type)
    });
    field_names
        .map(str::to_owned)
        .chain(condition_types)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const SOURCE: Source = Source::new("v1", "Thing", "things");

    #[test]
    fn only_our_own_applied_status_is_counted_as_ours() {
        let entry = |manager, kind: &str| {
            let key = format!(r#"k:{{"type":"{kind}"}}"#);
            json!({
                "manager": manager,
                "operation": "Apply",
                "fieldsV1": {"f:status": {"f:phase": {}, "f:conditions": {key: {}}}},
            })
        };
        let text = json!({"metadata": {
            "uid": "u",
            "resourceVersion": "7",
            "annotations": {LAST_APPLIED: "secret"},
            "managedFields": [entry("us", "Ready"), entry("them", "Audited")],
        }});
        let object = Object::decode(&text.to_string(), &SOURCE, "us").unwrap();
        assert_eq!(object.applied(), ["phase", "Ready"]);
        assert!(!object.content.as_str().contains("secret"));
    }

    #[test]
    fn a_list_of_conditions_that_is_not_keyed_must_be_sent_whole() {
        let entry = json!({"manager": "them", "fieldsV1": {"f:status": {"f:conditions": {}}}});
        let text = json!({
            "metadata": {"uid": "u", "resourceVersion": "7", "managedFields": [entry]},
            "status": {"conditions": [{"type": "Audited"}]},
        });
        let object = Object::decode(&text.to_string(), &SOURCE, "us").unwrap();
        assert_eq!(object.applied(), ["Audited"]);
    }

    #[test]
    fn a_spec_nested_too_deeply_loses_only_the_spec() {
        let deep = format!("{}{}", "[".repeat(500), "]".repeat(500));
        let text =
            format!(r#"{{"metadata": {{"uid": "u", "resourceVersion": "7"}}, "spec": {deep}}}"#);
        let object = Object::decode(&text, &SOURCE, "us").unwrap();
        assert!(object.content.value()["spec"].is_null());
    }
}
