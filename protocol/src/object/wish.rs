//! What a contributor wants of one object.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::{Json, Object, Uid, content};

/// What one contributor wants of one object. The default wants nothing, and leaves the object alone.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Wish {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) uid: Option<Uid>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) shape: Option<Shape>,
    /// Its name, and whether it is to be there.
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
    /// A wish about one object, which lapses with it and never applies to a successor of the same name.
    pub fn about(uid: &Uid) -> Self {
        Self {
            uid: Some(uid.clone()),
            ..Self::default()
        }
    }

    /// That this object be deleted. It yields to any contributor that wishes the object a shape.
    pub fn delete(uid: &Uid) -> Self {
        Self {
            delete: true,
            ..Self::about(uid)
        }
    }

    /// That the object have this shape.
    pub fn shaped(self, shape: Shape) -> Self {
        Self {
            shape: Some(shape),
            ..self
        }
    }

    /// That the object carry this finalizer, or not.
    pub fn finalizer(self, name: &str, present: bool) -> Self {
        Self {
            finalizer: Some((name.to_owned(), present)),
            ..self
        }
    }

    /// That the object's status hold these fields and conditions.
    pub fn status(self, status: Status) -> Self {
        Self {
            status: Some(Json::of(&status)),
            provisional: status.provisional,
            ..self
        }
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
    pub(super) wish: Wish,
}

/// Labels, annotations and spec, written like a merge patch: what it leaves out is not ours, and null is absence.
///
/// Paths are dotted, and pass through lists: `spec.routers.neighbors`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Shape {
    pub(super) content: Json,
    /// Added to the content at creation. With none, the object is never created.
    pub(super) seed: Option<Json>,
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
            seed: None,
            exact: Vec::new(),
            unordered: Vec::new(),
        }
    }

    /// Creates the object with these fields too, and never looks at them again. For immutable fields.
    pub fn seeded(self, seed: &Value) -> Self {
        Self {
            seed: Some(seed.into()),
            ..self
        }
    }

    /// At and below these paths, a field that is not wished is a difference, unless it is empty or false.
    pub fn exact(self, paths: &[&str]) -> Self {
        Self {
            exact: paths.iter().map(|&path| path.to_owned()).collect(),
            ..self
        }
    }

    /// Whether the object has this shape already.
    pub(super) fn fits(&self, object: &Object) -> bool {
        content::merge(object, &[self]).is_none()
    }

    /// The order of the lists at these paths is no difference.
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
    conditions: Vec<Line>,
    #[serde(skip)]
    provisional: bool,
}

#[derive(Clone, Debug, Serialize)]
#[serde(untagged)]
enum Line {
    Set(Condition),
    Removed { r#type: String },
}

impl Status {
    /// Sets a top-level field, or with null removes it.
    pub fn field(mut self, name: &str, value: impl Into<Value>) -> Self {
        self.fields.insert(name.to_owned(), value.into());
        self
    }

    /// Sets a condition. The owner keeps its `lastTransitionTime`.
    pub fn condition(mut self, condition: Condition) -> Self {
        self.conditions.push(Line::Set(condition));
        self
    }

    /// Removes a condition, whoever wrote it.
    pub fn without_condition(mut self, kind: &str) -> Self {
        self.conditions.push(Line::Removed {
            r#type: kind.to_owned(),
        });
        self
    }

    pub(crate) fn is_provisional(&self) -> bool {
        self.provisional
    }

    /// Marks a report of progress, which may wait in the hope that the result overtakes it.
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
    /// It cannot be told.
    #[default]
    #[serde(other)]
    Unknown,
}

/// A Kubernetes condition, less its time.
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
    /// The generation of the spec that it speaks of.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
}
