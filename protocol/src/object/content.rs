//! The one write, if any, that takes everything but an object's status nearer to the wishes.

use serde_json::{Map, Value, json};

use super::{Object, Request, Shape, Wish};

/// `accepted`: the server has already had this shape, and made the present content of it.
pub(super) fn next_write(
    object: Option<&Object>,
    wishes: &[&Wish],
    accepted: bool,
) -> Option<Request> {
    let shapes: Vec<&Shape> = wishes
        .iter()
        .filter_map(|wish| wish.shape.as_ref())
        .collect();
    let Some(object) = object else {
        return create(&shapes);
    };
    let finalizers = || wishes.iter().filter_map(|wish| wish.finalizer.as_ref());
    let delete = !object.deleting && shapes.is_empty() && wishes.iter().any(|wish| wish.delete);

    let mut missing = finalizers()
        .filter(|(name, present)| *present && !object.deleting && !object.has_finalizer(name));
    let mut unwanted =
        finalizers().filter(|(name, _)| !finalizers().any(|other| other.0 == *name && other.1));
    (missing.next().map(|(name, _)| add_finalizer(object, name)))
        .or_else(|| {
            if accepted {
                None
            } else {
                merge(object, &shapes)
            }
        })
        .or_else(|| delete.then(|| Request::Delete(object.uid.clone())))
        .or_else(|| unwanted.find_map(|(name, _)| remove_finalizer(object, name)))
}

fn create(shapes: &[&Shape]) -> Option<Request> {
    shapes.iter().any(|shape| shape.seed.is_some()).then(|| {
        let mut body = json!({});
        for part in shapes
            .iter()
            .flat_map(|shape| shape.seed.iter().chain([&shape.content]))
        {
            json_patch::merge(&mut body, &part.value());
        }
        Request::Create(body.into())
    })
}

pub(super) fn merge(object: &Object, shapes: &[&Shape]) -> Option<Request> {
    let mut wanted = shapes.first()?.content.value();
    for shape in &shapes[1..] {
        overlay(&mut wanted, shape.content.value());
    }
    let mut patch = Rules(shapes).patch("", &wanted, &object.content.value())?;
    overlay(&mut patch, json!({"metadata": {"uid": object.uid}}));
    Some(Request::Merge(patch.into()))
}

/// Like a merge patch, but it keeps the nulls.
fn overlay(base: &mut Value, top: Value) {
    match (base, top) {
        (Value::Object(base), Value::Object(top)) => {
            for (name, value) in top {
                overlay(base.entry(name).or_insert(Value::Null), value);
            }
        }
        (base, top) => *base = top,
    }
}

fn add_finalizer(object: &Object, name: &str) -> Request {
    let (held, add) = match object.finalizers.as_slice() {
        [] => (
            Value::Null,
            json!({"op": "add", "path": "/metadata/finalizers", "value": [name]}),
        ),
        held => (
            json!(held),
            json!({"op": "add", "path": "/metadata/finalizers/-", "value": name}),
        ),
    };
    let unchanged = json!({"op": "test", "path": "/metadata/finalizers", "value": held});
    Request::Finalize(json!([same_object(object), unchanged, add]).into())
}

fn remove_finalizer(object: &Object, name: &str) -> Option<Request> {
    let path = format!(
        "/metadata/finalizers/{}",
        object.finalizers.iter().position(|held| held == name)?
    );
    let patch = json!([same_object(object), {"op": "test", "path": path, "value": name}, {"op": "remove", "path": path}]);
    Some(Request::Finalize(patch.into()))
}

pub(super) fn same_object(object: &Object) -> Value {
    json!({"op": "test", "path": "/metadata/uid", "value": object.uid})
}

struct Rules<'a>(&'a [&'a Shape]);

impl Rules<'_> {
    fn is_exact(&self, path: &str) -> bool {
        let covers = |exact: &String| {
            path.strip_prefix(exact.as_str())
                .is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
        };
        self.0.iter().any(|shape| shape.exact.iter().any(covers))
    }

    /// The merge patch that mends every difference at `path`, if there is one.
    fn patch(&self, path: &str, wanted: &Value, stored: &Value) -> Option<Value> {
        let same = match (wanted, stored) {
            (Value::Object(wanted), Value::Object(stored)) => {
                return self.patch_map(path, wanted, stored);
            }
            // A map that is absent needs no write merely to lack something.
            (Value::Object(wanted), Value::Null) if !wanted.is_empty() => {
                return self.patch_map(path, wanted, &Map::new());
            }
            (Value::Array(wanted), Value::Array(stored)) => self.same_list(path, wanted, stored),
            _ => wanted == stored,
        };
        (!same).then(|| wanted.clone())
    }

    fn patch_map(
        &self,
        path: &str,
        wanted: &Map<String, Value>,
        stored: &Map<String, Value>,
    ) -> Option<Value> {
        let below = |name: &str| {
            if path.is_empty() {
                name.to_owned()
            } else {
                format!("{path}.{name}")
            }
        };
        let changed = wanted.iter().filter_map(|(name, value)| {
            Some((
                name.clone(),
                self.patch(
                    &below(name),
                    value,
                    stored.get(name).unwrap_or(&Value::Null),
                )?,
            ))
        });
        let extra = stored.iter().filter(|(name, value)| {
            !wanted.contains_key(*name) && !is_blank(value) && self.is_exact(&below(name))
        });
        let patch: Map<_, _> = changed
            .chain(extra.map(|(name, _)| (name.clone(), Value::Null)))
            .collect();
        (!patch.is_empty()).then_some(Value::Object(patch))
    }

    fn same_list(&self, path: &str, wanted: &[Value], stored: &[Value]) -> bool {
        let same = |wanted, stored| self.patch(path, wanted, stored).is_none();
        if wanted.len() != stored.len() {
            return false;
        }
        if !self
            .0
            .iter()
            .any(|shape| shape.unordered.iter().any(|unordered| unordered == path))
        {
            return wanted
                .iter()
                .zip(stored)
                .all(|(wanted, stored)| same(wanted, stored));
        }
        let mut unmatched: Vec<&Value> = stored.iter().collect();
        wanted.iter().all(|wanted| {
            unmatched
                .iter()
                .position(|stored| same(wanted, stored))
                .map(|at| unmatched.swap_remove(at))
                .is_some()
        })
    }
}

/// What a server default or a typed client leaves behind. An empty string is not: it can be a label's value.
fn is_blank(value: &Value) -> bool {
    match value {
        Value::Null | Value::Bool(false) => true,
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.values().all(is_blank),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    fn patch(wanted: &Value, stored: &Value) -> Option<Value> {
        let shape = Shape::create(wanted)
            .exact(&["a", "spec.selector", "spec.peers.password"])
            .unordered(&["spec.peers"]);
        Rules(&[&shape]).patch("", wanted, stored)
    }

    #[test]
    fn defaults_strangers_labels_and_order_are_not_differences() {
        let wanted = json!({"metadata": {"labels": {"ours": "1"}, "annotations": {"gone": null}}, "spec": {"peers": [{"ip": 1}, {"ip": 2}]}});
        let stored = json!({"metadata": {"labels": {"ours": "1", "team": "x"}}, "spec": {"peers": [{"ip": 2, "families": ["unicast"]}, {"ip": 1}]}});
        assert_eq!(patch(&wanted, &stored), None);
    }

    #[test]
    fn an_added_item_or_an_exact_field_is_a_difference() {
        let wanted = json!({"spec": {"selector": {"zone": "a"}, "peers": [{"ip": 1}]}});
        for peers in [
            json!([{"ip": 1}, {"ip": 9}]),
            json!([{"ip": 1, "password": "x"}]),
        ] {
            let stored = json!({"spec": {"selector": {"zone": "a"}, "peers": peers}});
            assert_eq!(
                patch(&wanted, &stored),
                Some(json!({"spec": {"peers": [{"ip": 1}]}}))
            );
        }
        let stored = json!({"spec": {"selector": {"zone": "a", "rack": ""}, "peers": [{"ip": 1}]}});
        assert_eq!(
            patch(&wanted, &stored),
            Some(json!({"spec": {"selector": {"rack": null}}}))
        );
    }

    fn tree() -> impl Strategy<Value = Value> {
        let leaf = prop_oneof![
            any::<bool>().prop_map(Value::from),
            (0..3).prop_map(Value::from)
        ];
        leaf.prop_recursive(3, 20, 3, |inner| {
            prop_oneof![
                prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from),
                prop::collection::btree_map("[abc]", inner, 0..3)
                    .prop_map(|fields| fields.into_iter().collect()),
            ]
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn one_patch_is_always_enough(wanted in tree(), mut stored in tree()) {
            if let Some(patch) = patch(&wanted, &stored) {
                json_patch::merge(&mut stored, &patch);
            }
            prop_assert_eq!(patch(&wanted, &stored), None);
        }
    }
}
