//! Computes the next write, if any, that moves an object's status towards the wishes.
//!
//! This runs at every step of every owner, so values stay text. Both sides were written by
//! serde_json with sorted keys, so equal values are equal text.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{
    Value, json,
    value::{RawValue, to_raw_value},
};

use super::{Json, Object, Request, Uid, Wish, content::uid_test};
use crate::Time;

pub(super) struct StatusWrite {
    pub request: Request,
    pub message_only: bool,
}

type RawField<'a> = Option<&'a RawValue>;

fn same(a: RawField, b: RawField) -> bool {
    a.map(RawValue::get) == b.map(RawValue::get)
}

/// A condition. In a wish, one without `status` is to be removed.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct RawCondition<'a> {
    r#type: String,
    #[serde(borrow)]
    status: RawField<'a>,
    #[serde(borrow, skip_serializing_if = "Option::is_none")]
    reason: RawField<'a>,
    #[serde(borrow, skip_serializing_if = "Option::is_none")]
    message: RawField<'a>,
    #[serde(borrow, skip_serializing_if = "Option::is_none")]
    observed_generation: RawField<'a>,
    #[serde(borrow, skip_serializing_if = "Option::is_none")]
    last_transition_time: RawField<'a>,
}

/// A status. In a wish, a null field is to be removed.
#[derive(Default, Serialize)]
struct RawStatus<'a> {
    #[serde(flatten)]
    fields: BTreeMap<String, RawField<'a>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    conditions: Vec<RawCondition<'a>>,
}

impl<'a> RawStatus<'a> {
    fn of(status: &'a Json) -> Self {
        let mut fields: BTreeMap<String, RawField> = status.lenient();
        let list = fields.remove("conditions").flatten();
        let conditions = list.and_then(|list| serde_json::from_str(list.get()).ok());
        Self {
            fields,
            conditions: conditions.unwrap_or_default(),
        }
    }

    fn merge(mut self, later: Self) -> Self {
        self.conditions
            .retain(|condition| later.find_same_type(condition).is_none());
        self.conditions.extend(later.conditions);
        self.fields.extend(later.fields);
        self
    }

    fn find_same_type(&self, other: &RawCondition) -> Option<&RawCondition<'a>> {
        self.conditions
            .iter()
            .find(|condition| condition.r#type == other.r#type)
    }

    fn any_condition_differs(
        &self,
        stored: &Self,
        agree: impl Fn(&RawCondition, &RawCondition) -> bool,
    ) -> bool {
        let mut set = self
            .conditions
            .iter()
            .filter(|condition| condition.status.is_some());
        set.any(|wanted| {
            stored
                .find_same_type(wanted)
                .is_none_or(|current| !agree(wanted, current))
        })
    }

    fn differs_ignoring_messages(&self, stored: &Self) -> bool {
        let field_differs = |(name, value): (&String, &RawField)| {
            value.is_some() && !same(*value, stored.fields.get(name).copied().flatten())
        };
        let agree = |a: &RawCondition, b: &RawCondition| {
            same(a.status, b.status)
                && same(a.reason, b.reason)
                && same(a.observed_generation, b.observed_generation)
        };
        self.fields.iter().any(field_differs) || self.any_condition_differs(stored, agree)
    }
}

/// `accepted` means that the current status is what the server stored for these same wishes, so
/// applying them again would not help.
pub(super) fn next_write(
    object: &Object,
    wishes: &[&Wish],
    accepted: bool,
    now: Time,
) -> Option<StatusWrite> {
    let wanted = wishes
        .iter()
        .filter_map(|wish| wish.status.as_ref())
        .map(RawStatus::of)
        .reduce(RawStatus::merge)?;
    let stored = RawStatus::of(&object.status);
    let removal = remove_unwanted(object, &wanted, &stored);

    if !accepted {
        let needs_update = wanted.differs_ignoring_messages(&stored);
        if needs_update || wanted.any_condition_differs(&stored, |a, b| same(a.message, b.message))
        {
            return Some(StatusWrite {
                request: apply(object, wanted, stored, now),
                message_only: !needs_update && removal.is_none(),
            });
        }
    }
    removal.map(|request| StatusWrite {
        request,
        message_only: false,
    })
}

/// Builds the server-side apply.
///
/// An apply removes whatever we applied before and now leave out. So our stored fields and
/// conditions are sent again, in case their contributor has made no wish since the process started.
/// Those of other managers are never sent, so they cannot be overwritten.
fn apply(object: &Object, wanted: RawStatus, stored: RawStatus, now: Time) -> Request {
    #[derive(Serialize)]
    struct Body<'a> {
        metadata: BTreeMap<&'a str, &'a Uid>,
        status: RawStatus<'a>,
    }
    let now = to_raw_value(&now.to_string()).unwrap_or_default();
    // Rebinding shortens their lifetimes, so that they can borrow `now`.
    let mut wanted = wanted;
    let mut stored = stored;
    for condition in &mut wanted.conditions {
        let unchanged = stored
            .find_same_type(condition)
            .filter(|current| same(current.status, condition.status));
        condition.last_transition_time = unchanged
            .and_then(|current| current.last_transition_time)
            .or(Some(&now));
    }
    let applied = object.applied();
    stored.fields.retain(|name, _| applied.contains(name));
    stored
        .conditions
        .retain(|condition| applied.contains(&condition.r#type));

    let mut status = stored.merge(wanted);
    status.fields.retain(|_, value| value.is_some());
    status
        .conditions
        .retain(|condition| condition.status.is_some());
    Request::ApplyStatus(Json::of(&Body {
        metadata: [("uid", &object.uid)].into(),
        status,
    }))
}

/// An apply cannot remove what another manager wrote; a JSON patch can.
fn remove_unwanted(object: &Object, wanted: &RawStatus, stored: &RawStatus) -> Option<Request> {
    let mut operations = Vec::new();
    // Last to first, so that a removal does not shift the indexes that follow.
    for (at, condition) in stored.conditions.iter().enumerate().rev() {
        let wish = wanted.find_same_type(condition);
        if wish.is_some_and(|wish| wish.status.is_none()) {
            let path = format!("/status/conditions/{at}");
            let type_path = format!("{path}/type");
            operations.push(json!({"op": "test", "path": type_path, "value": condition.r#type}));
            operations.push(json!({"op": "remove", "path": path}));
        }
    }
    for name in stored.fields.keys() {
        if wanted.fields.get(name).is_some_and(Option::is_none) {
            operations.push(json!({"op": "remove", "path": format!("/status/{name}")}));
        }
    }
    if operations.is_empty() {
        return None;
    }
    operations.insert(0, uid_test(object));
    Some(Request::TrimStatus(Value::Array(operations).into()))
}
