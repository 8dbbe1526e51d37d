//! What a contributor wants of one object.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::{Json, Object, Uid, content};

/// One contributor's desired state for one object: its fields, a finalizer, its status, or its
/// deletion.
///
/// The default wish asks for nothing, and leaves the object alone.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Wish {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) uid: Option<Uid>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) shape: Option<Shape>,
    /// The finalizer's name, and whether it should be present.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) finalizer: Option<(String, bool)>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(super) delete: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) status: Option<Json>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(super) provisional: bool,
}

impl Wish {
    /// A wish tied to one UID. It ends with that object, and never applies to a later one with the
    /// same name.
    pub fn about(uid: &Uid) -> Self {
        Self {
            uid: Some(uid.clone()),
            ..Self::default()
        }
    }

    /// Asks for this object to be deleted, unless another contributor wants it to have a shape.
    pub fn delete(uid: &Uid) -> Self {
        Self {
            delete: true,
            ..Self::about(uid)
        }
    }

    /// Asks for the object to have this shape.
    pub fn shaped(self, shape: Shape) -> Self {
        Self {
            shape: Some(shape),
            ..self
        }
    }

    /// Asks for this finalizer to be present or absent.
    pub fn finalizer(self, name: &str, present: bool) -> Self {
        Self {
            finalizer: Some((name.to_owned(), present)),
            ..self
        }
    }

    /// Asks for these status fields and conditions.
    pub fn status(self, status: Status) -> Self {
        Self {
            status: Some(Json::of(&status)),
            provisional: status.provisional,
            ..self
        }
    }

    /// False if the wish is tied to a UID that `object` does not have.
    pub(super) fn applies_to(&self, object: Option<&Object>) -> bool {
        self.uid.is_none() || self.uid.as_ref() == object.map(|object| &object.uid)
    }

    pub(super) fn same_but_for_status(&self, other: &Self) -> bool {
        (&self.uid, &self.shape, &self.finalizer, self.delete)
            == (&other.uid, &other.shape, &other.finalizer, other.delete)
    }
}

/// A wish on its way to an owner, numbered so that a report can say which one it answers.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Contribution {
    pub(crate) revision: u64,
    /// The contributor's ledger and the owner both keep it.
    pub(super) wish: Arc<Wish>,
}

impl Contribution {
    pub(super) fn new(revision: u64, wish: Wish) -> Self {
        let wish = Arc::new(wish);
        Self { revision, wish }
    }
}

/// The desired labels, annotations and spec, written like a merge patch. A field that is left out
/// is not managed, and a null field must be absent.
///
/// Paths are dotted, and pass through lists: `spec.routers.neighbors`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Shape {
    pub(super) content: Json,
    /// Extra fields for the create request. If `None`, the object is never created.
    #[serde(rename = "seed")]
    pub(super) create_fields: Option<Json>,
    pub(super) exact: Vec<String>,
    pub(super) unordered: Vec<String>,
}

impl Shape {
    /// Creates the object if it is absent.
    pub fn create(content: &Value) -> Self {
        Self::amend(content).seeded(&json!({}))
    }

    /// Changes the object only if it exists.
    pub fn amend(content: &Value) -> Self {
        Self {
            content: content.into(),
            create_fields: None,
            exact: Vec::new(),
            unordered: Vec::new(),
        }
    }

    /// Sets these fields when the object is created, and ignores them afterwards. Use it for
    /// immutable fields.
    pub fn seeded(self, seed: &Value) -> Self {
        Self {
            create_fields: Some(seed.into()),
            ..self
        }
    }

    /// Leaves an object that is absent so.
    pub(crate) fn without_create(self) -> Self {
        Self {
            create_fields: None,
            ..self
        }
    }

    /// Removes extra fields at and below these paths, unless they are empty or false.
    pub fn exact(self, paths: &[&str]) -> Self {
        Self {
            exact: paths.iter().map(|&path| path.to_owned()).collect(),
            ..self
        }
    }

    #[cfg(test)]
    pub(crate) fn content(&self) -> Value {
        self.content.value()
    }

    /// Whether the object has this shape already.
    pub(super) fn fits(&self, object: &Object) -> bool {
        content::merge(object, &[self]).is_none()
    }

    /// Ignores the order of the lists at these paths.
    pub fn unordered(self, paths: &[&str]) -> Self {
        Self {
            unordered: paths.iter().map(|&path| path.to_owned()).collect(),
            ..self
        }
    }
}

/// One contributor's part of a status. What it does not mention stays as it is.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Status {
    #[serde(flatten)]
    fields: Map<String, Value>,
    conditions: Vec<ConditionChange>,
    #[serde(skip)]
    provisional: bool,
}

#[derive(Clone, Debug, Serialize)]
#[serde(untagged)]
enum ConditionChange {
    Set(Condition),
    Removed { r#type: String },
}

impl Status {
    /// Sets a top-level field, or with null removes it.
    pub fn field(mut self, name: &str, value: impl Into<Value>) -> Self {
        self.fields.insert(name.to_owned(), value.into());
        self
    }

    /// Sets a condition. The owner maintains its `lastTransitionTime`.
    pub fn condition(mut self, condition: Condition) -> Self {
        self.conditions.push(ConditionChange::Set(condition));
        self
    }

    /// Removes a condition, whoever wrote it.
    pub fn without_condition(mut self, kind: &str) -> Self {
        self.conditions.push(ConditionChange::Removed {
            r#type: kind.to_owned(),
        });
        self
    }

    pub(crate) fn is_provisional(&self) -> bool {
        self.provisional
    }

    /// Marks the status as a progress report. Its write may be delayed, so that the final result
    /// can replace it first.
    pub fn provisional(self, provisional: bool) -> Self {
        Self {
            provisional,
            ..self
        }
    }
}

/// Whether a condition holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum ConditionStatus {
    /// It does.
    True,
    /// It does not.
    False,
    /// It is not known.
    #[default]
    #[serde(other)]
    Unknown,
}

/// A Kubernetes condition without its `lastTransitionTime`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Condition {
    /// Its `type`.
    #[serde(rename = "type")]
    pub kind: String,
    /// Whether it holds.
    pub status: ConditionStatus,
    /// Why, in one word.
    pub reason: String,
    /// Why, for a person.
    pub message: String,
    /// The `metadata.generation` that the condition describes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
}
