//! The one write, if any, that takes an object's status nearer to the wishes.

use serde_json::{Map, Value, json};

use super::{Object, Request, Wish, content::same_object};
use crate::Time;

pub(super) struct StatusWrite {
    pub request: Request,
    pub message_only: bool,
}

/// Fields and conditions side by side. A null field, or a condition without `status`, is one that is to go.
#[derive(Default)]
struct Parts {
    fields: Map<String, Value>,
    conditions: Vec<Value>,
}

impl Parts {
    fn of(status: Value) -> Self {
        let Value::Object(mut fields) = status else {
            return Self::default();
        };
        let conditions = match fields.remove("conditions") {
            Some(Value::Array(conditions)) => conditions.into_iter().filter(Value::is_object).collect(),
            _ => Vec::new(),
        };
        Self { fields, conditions }
    }

    fn absorb(mut self, later: Self) -> Self {
        self.conditions.retain(|condition| later.like(condition).is_none());
        self.conditions.extend(later.conditions);
        self.fields.extend(later.fields);
        self
    }

    fn like(&self, other: &Value) -> Option<&Value> {
        self.conditions.iter().find(|condition| condition["type"] == other["type"])
    }

    fn set_conditions(&self) -> impl Iterator<Item = &Value> {
        self.conditions.iter().filter(|condition| !condition["status"].is_null())
    }

    fn differs(&self, stored: &Self, aspects: &[&str]) -> bool {
        self.fields.iter().any(|(name, value)| !value.is_null() && stored.fields.get(name) != Some(value))
            || self.set_conditions().any(|wanted| {
                stored.like(wanted).is_none_or(|held| aspects.iter().any(|aspect| held[aspect] != wanted[aspect]))
            })
    }
}

/// `accepted`: the server has already had these wishes applied, and made the present status of them.
pub(super) fn next_write(object: &Object, wishes: &[&Wish], accepted: bool, now: Time) -> Option<StatusWrite> {
    let wished = wishes.iter().filter_map(|wish| wish.status.as_ref());
    let wanted = wished.map(|status| Parts::of(status.value())).reduce(Parts::absorb)?;
    let stored = Parts::of(object.status.value());

    let substantial = !accepted && wanted.differs(&stored, &["status", "reason", "observedGeneration"]);
    if substantial || (!accepted && wanted.differs(&stored, &["message"])) {
        let message_only = !substantial && trim(object, &wanted, &stored).is_none();
        return Some(StatusWrite { request: apply(object, wanted, stored, now), message_only });
    }
    trim(object, &wanted, &stored).map(|request| StatusWrite { request, message_only: false })
}

/// An apply removes whatever we applied before and now leave out, so the parts of a contributor that has not spoken
/// since the start are sent again as they are. Other managers' parts are never sent, so none can be overwritten.
fn apply(object: &Object, wanted: Parts, mut stored: Parts, now: Time) -> Request {
    let mut stamped = Parts { fields: wanted.fields, conditions: Vec::new() };
    for mut condition in wanted.conditions {
        let unchanged = stored.like(&condition).filter(|held| held["status"] == condition["status"]);
        let since = unchanged.and_then(|held| held.get("lastTransitionTime")).cloned();
        condition["lastTransitionTime"] = since.unwrap_or_else(|| now.to_string().into());
        stamped.conditions.push(condition);
    }
    stored.fields.retain(|name, _| object.applied.contains(name));
    stored.conditions.retain(|condition| object.applied.iter().any(|kind| condition["type"] == kind.as_str()));

    let mut all = stored.absorb(stamped);
    let conditions: Vec<Value> = all.set_conditions().cloned().collect();
    all.fields.retain(|_, value| !value.is_null());
    if !conditions.is_empty() {
        all.fields.insert("conditions".into(), conditions.into());
    }
    Request::ApplyStatus(json!({"metadata": {"uid": object.uid}, "status": all.fields}).into())
}

/// An apply cannot remove what another manager wrote; a JSON patch can.
fn trim(object: &Object, wanted: &Parts, stored: &Parts) -> Option<Request> {
    let mut operations = vec![same_object(object)];
    for (at, condition) in stored.conditions.iter().enumerate().rev() {
        if wanted.like(condition).is_some_and(|wanted| wanted["status"].is_null()) {
            operations.push(
                json!({"op": "test", "path": format!("/status/conditions/{at}/type"), "value": condition["type"]}),
            );
            operations.push(json!({"op": "remove", "path": format!("/status/conditions/{at}")}));
        }
    }
    let leftovers = stored.fields.keys().filter(|name| wanted.fields.get(*name).is_some_and(Value::is_null));
    operations.extend(leftovers.map(|name| json!({"op": "remove", "path": format!("/status/{name}")})));
    (operations.len() > 1).then(|| Request::TrimStatus(Value::from(operations).into()))
}
