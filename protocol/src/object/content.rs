//! Computes the next write, if any, that moves an object's metadata and spec towards the wishes.

use serde_json::{Map, Value, json};

use super::{Object, Request, Shape, Wish};

/// `accepted` means that the current content is what the server stored for these same shapes, so
/// patching again would not help.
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

    for (name, wanted) in finalizers() {
        if *wanted && !object.deleting && !object.has_finalizer(name) {
            return Some(add_finalizer(object, name));
        }
    }
    if !accepted && let Some(patch) = merge(object, &shapes) {
        return Some(patch);
    }
    if !object.deleting && shapes.is_empty() && wishes.iter().any(|wish| wish.delete) {
        return Some(Request::Delete(object.uid.clone()));
    }
    // A finalizer stays for as long as any contributor wants it.
    let is_wanted = |name: &String| finalizers().any(|(other, wanted)| other == name && *wanted);
    let mut unwanted = finalizers().filter(|(name, _)| !is_wanted(name));
    unwanted.find_map(|(name, _)| remove_finalizer(object, name))
}

fn create(shapes: &[&Shape]) -> Option<Request> {
    if shapes.iter().all(|shape| shape.create_fields.is_none()) {
        return None;
    }
    let mut body = json!({});
    for shape in shapes {
        if let Some(fields) = &shape.create_fields {
            json_patch::merge(&mut body, &fields.value());
        }
        json_patch::merge(&mut body, &shape.content.value());
    }
    Some(Request::Create(body.into()))
}

pub(super) fn merge(object: &Object, shapes: &[&Shape]) -> Option<Request> {
    let mut wanted = shapes.first()?.content.value();
    for shape in &shapes[1..] {
        overlay(&mut wanted, shape.content.value());
    }
    let mut patch = Differ(shapes).patch("", &wanted, &object.content.value())?;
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
    let (current, add) = match object.finalizers.as_slice() {
        [] => (
            Value::Null,
            json!({"op": "add", "path": "/metadata/finalizers", "value": [name]}),
        ),
        current => (
            json!(current),
            json!({"op": "add", "path": "/metadata/finalizers/-", "value": name}),
        ),
    };
    let unchanged = json!({"op": "test", "path": "/metadata/finalizers", "value": current});
    Request::Finalize(json!([uid_test(object), unchanged, add]).into())
}

fn remove_finalizer(object: &Object, name: &str) -> Option<Request> {
    let index = object.finalizers.iter().position(|other| other == name)?;
    let path = format!("/metadata/finalizers/{index}");
    let patch = json!([
        uid_test(object),
        {"op": "test", "path": path, "value": name},
        {"op": "remove", "path": path},
    ]);
    Some(Request::Finalize(patch.into()))
}

/// A JSON patch operation that fails if the object was deleted and created again.
pub(super) fn uid_test(object: &Object) -> Value {
    json!({"op": "test", "path": "/metadata/uid", "value": object.uid})
}

/// Compares wanted with stored content, under the shapes' `exact` and `unordered` paths.
struct Differ<'a>(&'a [&'a Shape]);

impl Differ<'_> {
    fn is_exact(&self, path: &str) -> bool {
        let covers = |exact: &String| {
            path.strip_prefix(exact.as_str())
                .is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
        };
        self.0.iter().any(|shape| shape.exact.iter().any(covers))
    }

    /// The merge patch that fixes every difference at `path`, or `None` if there is none.
    fn patch(&self, path: &str, wanted: &Value, stored: &Value) -> Option<Value> {
        let same = match (wanted, stored) {
            (Value::Object(wanted), Value::Object(stored)) => {
                return self.patch_map(path, wanted, stored);
            }
            // Treat an absent map as empty, so that asking to remove a key from it causes no write.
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
        let mut patch = Map::new();
        for (name, value) in wanted {
            let current = stored.get(name).unwrap_or(&Value::Null);
            if let Some(change) = self.patch(&below(name), value, current) {
                patch.insert(name.clone(), change);
            }
        }
        for (name, value) in stored {
            let is_extra = !wanted.contains_key(name) && !is_blank(value);
            if is_extra && self.is_exact(&below(name)) {
                patch.insert(name.clone(), Value::Null);
            }
        }
        (!patch.is_empty()).then_some(Value::Object(patch))
    }

    fn same_list(&self, path: &str, wanted: &[Value], stored: &[Value]) -> bool {
        let same = |wanted, stored| self.patch(path, wanted, stored).is_none();
        if wanted.len() != stored.len() {
            return false;
        }
        let mut unordered_paths = self.0.iter().flat_map(|shape| &shape.unordered);
        if !unordered_paths.any(|unordered| unordered == path) {
            let mut pairs = wanted.iter().zip(stored);
            return pairs.all(|(wanted, stored)| same(wanted, stored));
        }
        let mut unmatched: Vec<&Value> = stored.iter().collect();
        for wanted in wanted {
            let Some(at) = unmatched.iter().position(|stored| same(wanted, stored)) else {
                return false;
            };
            unmatched.swap_remove(at);
        }
        true
    }
}

/// Whether a server default or a typed client could have added this value. An empty string does not
/// count, because it is a valid label value.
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
        Differ(&[&shape]).patch("", wanted, stored)
    }

    #[test]
    fn defaults_foreign_labels_and_list_order_are_not_differences() {
        let wanted = json!({
            "metadata": {"labels": {"ours": "1"}, "annotations": {"gone": null}},
            "spec": {"peers": [{"ip": 1}, {"ip": 2}]},
        });
        let stored = json!({
            "metadata": {"labels": {"ours": "1", "team": "x"}},
            "spec": {"peers": [{"ip": 2, "families": ["unicast"]}, {"ip": 1}]},
        });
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
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn one_patch_is_always_enough(wanted in tree(), mut stored in tree()) {
            if let Some(patch) = patch(&wanted, &stored) {
                json_patch::merge(&mut stored, &patch);
            }
            prop_assert_eq!(patch(&wanted, &stored), None);
        }
    }
}
