//! The one write, if any, that takes an object's status nearer to the wishes.
//!
//! This runs at every step of every owner, so values stay text. Both sides were written by serde_json with sorted
//! keys, so equal values are equal text.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{
    Value, json,
    value::{RawValue, to_raw_value},
};

use super::{Json, Object, Request, Uid, Wish, content::same_object};
use crate::Time;

pub(super) struct StatusWrite {
    pub request: Request,
    pub message_only: bool,
}

type Text<'a> = Option<&'a RawValue>;

fn same(a: Text, b: Text) -> bool {
    a.map(RawValue::get) == b.map(RawValue::get)
}

/// A condition. One without `status` is one that is to go.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Line<'a> {
    r#type: String,
    #[serde(borrow)]
    status: Text<'a>,
    #[serde(borrow, skip_serializing_if = "Option::is_none")]
    reason: Text<'a>,
    #[serde(borrow, skip_serializing_if = "Option::is_none")]
    message: Text<'a>,
    #[serde(borrow, skip_serializing_if = "Option::is_none")]
    observed_generation: Text<'a>,
    #[serde(borrow, skip_serializing_if = "Option::is_none")]
    last_transition_time: Text<'a>,
}

/// A status. A null field is one that is to go.
#[derive(Default, Serialize)]
struct Parts<'a> {
    #[serde(flatten)]
    fields: BTreeMap<String, Text<'a>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    conditions: Vec<Line<'a>>,
}

impl<'a> Parts<'a> {
    fn of(status: &'a Json) -> Self {
        let mut fields: BTreeMap<String, Text> = status.lenient();
        let conditions = fields
            .remove("conditions")
            .flatten()
            .and_then(|list| serde_json::from_str(list.get()).ok());
        Self {
            fields,
            conditions: conditions.unwrap_or_default(),
        }
    }

    fn absorb(mut self, later: Self) -> Self {
        self.conditions.retain(|line| later.like(line).is_none());
        self.conditions.extend(later.conditions);
        self.fields.extend(later.fields);
        self
    }

    fn like(&self, other: &Line) -> Option<&Line<'a>> {
        self.conditions
            .iter()
            .find(|line| line.r#type == other.r#type)
    }

    fn any_line_differs(&self, stored: &Self, agree: impl Fn(&Line, &Line) -> bool) -> bool {
        let mut set = self.conditions.iter().filter(|line| line.status.is_some());
        set.any(|wanted| stored.like(wanted).is_none_or(|held| !agree(wanted, held)))
    }

    fn differs_in_substance(&self, stored: &Self) -> bool {
        let field_differs = |(name, value): (&String, &Text)| {
            value.is_some() && !same(*value, stored.fields.get(name).copied().flatten())
        };
        let agree = |a: &Line, b: &Line| {
            same(a.status, b.status)
                && same(a.reason, b.reason)
                && same(a.observed_generation, b.observed_generation)
        };
        self.fields.iter().any(field_differs) || self.any_line_differs(stored, agree)
    }
}

/// `accepted`: the server has already had these wishes applied, and made the present status of them.
pub(super) fn next_write(
    object: &Object,
    wishes: &[&Wish],
    accepted: bool,
    now: Time,
) -> Option<StatusWrite> {
    let wanted = wishes
        .iter()
        .filter_map(|wish| wish.status.as_ref())
        .map(Parts::of)
        .reduce(Parts::absorb)?;
    let stored = Parts::of(&object.status);
    let leftovers = trim(object, &wanted, &stored);

    let substantial = !accepted && wanted.differs_in_substance(&stored);
    if substantial
        || (!accepted && wanted.any_line_differs(&stored, |a, b| same(a.message, b.message)))
    {
        let message_only = !substantial && leftovers.is_none();
        return Some(StatusWrite {
            request: apply(object, wanted, stored, now),
            message_only,
        });
    }
    leftovers.map(|request| StatusWrite {
        request,
        message_only: false,
    })
}

/// An apply removes whatever we applied before and now leave out, so the parts of a contributor that has not spoken
/// since the start are sent again as they are. Other managers' parts are never sent, so none can be overwritten.
fn apply(object: &Object, wanted: Parts, stored: Parts, now: Time) -> Request {
    #[derive(Serialize)]
    struct Body<'a> {
        metadata: BTreeMap<&'a str, &'a Uid>,
        status: Parts<'a>,
    }
    let now = to_raw_value(&now.to_string()).unwrap_or_default();
    let (mut wanted, mut stored) = (wanted, stored);
    for line in &mut wanted.conditions {
        let unchanged = stored
            .like(line)
            .filter(|held| same(held.status, line.status));
        line.last_transition_time = unchanged
            .and_then(|held| held.last_transition_time)
            .or(Some(&now));
    }
    stored
        .fields
        .retain(|name, _| object.applied.contains(name));
    stored
        .conditions
        .retain(|line| object.applied.contains(&line.r#type));

    let mut status = stored.absorb(wanted);
    status.fields.retain(|_, value| value.is_some());
    status.conditions.retain(|line| line.status.is_some());
    Request::ApplyStatus(Json::of(&Body {
        metadata: [("uid", &object.uid)].into(),
        status,
    }))
}

/// An apply cannot remove what another manager wrote; a JSON patch can.
fn trim(object: &Object, wanted: &Parts, stored: &Parts) -> Option<Request> {
    let mut operations = Vec::new();
    for (at, line) in stored.conditions.iter().enumerate().rev() {
        if wanted
            .like(line)
            .is_some_and(|wanted| wanted.status.is_none())
        {
            operations
                .push(json!({"op": "test", "path": format!("/status/conditions/{at}/type"), "value": line.r#type}));
            operations.push(json!({"op": "remove", "path": format!("/status/conditions/{at}")}));
        }
    }
    let leftovers = stored
        .fields
        .keys()
        .filter(|name| wanted.fields.get(*name).is_some_and(Option::is_none));
    operations
        .extend(leftovers.map(|name| json!({"op": "remove", "path": format!("/status/{name}")})));
    (!operations.is_empty()).then(|| {
        Request::TrimStatus(
            [same_object(object)]
                .into_iter()
                .chain(operations)
                .collect::<Value>()
                .into(),
        )
    })
}
