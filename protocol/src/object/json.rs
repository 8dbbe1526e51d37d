//! A JSON value stored as text.

use std::{fmt, sync::Arc};

use serde::{Deserialize, Serialize};
use serde_json::{Value, value::RawValue};

/// JSON kept as compact text. A tree of maps takes ten times the memory, and is seldom needed.
#[derive(Clone, Serialize, Deserialize)]
pub struct Json(Arc<RawValue>);

impl Json {
    pub(super) fn of(value: &impl Serialize) -> Self {
        let raw = serde_json::value::to_raw_value(value).unwrap_or_default();
        Self(raw.into())
    }

    /// Parses it into a tree.
    pub fn value(&self) -> Value {
        serde_json::from_str(self.as_str()).unwrap_or_default()
    }

    /// The text.
    pub fn as_str(&self) -> &str {
        self.0.get()
    }

    /// Decodes it, or gives the default if it has another shape.
    pub fn lenient<'a, T: Deserialize<'a> + Default>(&'a self) -> T {
        serde_json::from_str(self.as_str()).unwrap_or_default()
    }
}

impl From<&Value> for Json {
    fn from(value: &Value) -> Self {
        Self::of(value)
    }
}

impl From<Value> for Json {
    fn from(value: Value) -> Self {
        Self::from(&value)
    }
}

impl Default for Json {
    fn default() -> Self {
        Self::from(Value::Null)
    }
}

impl PartialEq for Json {
    fn eq(&self, other: &Self) -> bool {
        self.as_str() == other.as_str()
    }
}

impl fmt::Debug for Json {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}
