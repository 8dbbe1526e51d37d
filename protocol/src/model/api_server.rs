//! An in-memory Kubernetes API server.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    sync::Arc,
};

use serde_json::{Value, json};

use crate::{
    Time,
    cluster::{CRDS, Fact},
    object::{Json, Object, ObjectKey, Reply, Request, Sighting, Version},
    runtime::Availability,
};

/// A watch event.
#[derive(Clone, Debug)]
pub enum Change {
    Object(ObjectKey, Sighting),
    Fact(ObjectKey, Option<Fact>),
}

/// Stores the objects that the operator writes in full. Of those that it only reads, it stores just
/// the facts that the operator extracts.
#[derive(Clone, Debug, Default)]
pub struct ApiServer {
    pub objects: BTreeMap<ObjectKey, Arc<Object>>,
    pub facts: BTreeMap<ObjectKey, Fact>,
    /// The kinds that cannot be listed.
    pub unlisted: BTreeMap<String, Availability>,
    /// The CRDs that are being deleted. Any other is taken to exist.
    pub deleting_crds: BTreeSet<ObjectKey>,
    /// The name of every namespace, where a subcommand has read them.
    pub namespaces: BTreeSet<String>,
    /// The latest resource version.
    pub version: u64,
    /// How many UIDs have been issued.
    pub uids: u64,
    changes: Vec<Change>,
}

fn of_kind<'a, T>(
    map: &'a BTreeMap<ObjectKey, T>,
    kind: &'a str,
) -> impl Iterator<Item = (&'a ObjectKey, &'a T)> {
    map.range(ObjectKey::new(kind, None, "")..)
        .take_while(move |(key, _)| key.kind() == kind)
}

impl ApiServer {
    pub fn objects_of<'a>(
        &'a self,
        kind: &'a str,
    ) -> impl Iterator<Item = (&'a ObjectKey, &'a Arc<Object>)> {
        of_kind(&self.objects, kind)
    }

    pub fn facts_of<'a>(
        &'a self,
        kind: &'a str,
    ) -> impl Iterator<Item = (&'a ObjectKey, &'a Fact)> {
        of_kind(&self.facts, kind)
    }

    pub fn take_changes(&mut self) -> Vec<Change> {
        mem::take(&mut self.changes)
    }

    /// Adds an object from a live cluster, keeping its UID and resource version.
    pub fn import(&mut self, key: ObjectKey, object: Arc<Object>) {
        self.version = self.version.max(object.version.0);
        self.objects.insert(key, object);
    }

    pub fn set_fact(&mut self, key: &ObjectKey, fact: Option<Fact>) {
        if self.facts.get(key) != fact.as_ref() {
            match &fact {
                Some(fact) => self.facts.insert(key.clone(), fact.clone()),
                None => self.facts.remove(key),
            };
            self.changes.push(Change::Fact(key.clone(), fact));
        }
    }

    fn new_object(&mut self, content: &Value, now: Time) -> Object {
        self.uids += 1;
        let mut stored = json!({"metadata": {}});
        json_patch::merge(&mut stored, content);
        Object {
            uid: format!("uid-{}", self.uids).into(),
            version: Version(0),
            generation: 1,
            created: Time::from_millis(now.millis() / 1000 * 1000),
            deleting: false,
            finalizers: Vec::new(),
            content: stored.into(),
            status: Json::default(),
            applied: json!([]).into(),
        }
    }

    fn store(&mut self, key: &ObjectKey, mut object: Object) -> Arc<Object> {
        if let Some(unchanged) = self
            .objects
            .get(key)
            .filter(|existing| ***existing == object)
        {
            return unchanged.clone();
        }
        self.version += 1;
        object.version = Version(self.version);
        let object = Arc::new(object);
        let sighting = if object.deleting && object.finalizers.is_empty() {
            self.objects.remove(key);
            Sighting::Deleted(object.clone())
        } else {
            self.objects.insert(key.clone(), object.clone());
            Sighting::Changed(object.clone())
        };
        self.changes.push(Change::Object(key.clone(), sighting));
        object
    }

    /// Creates an object, or merges `content` into the one that is there.
    pub fn put(&mut self, key: &ObjectKey, content: &Value, now: Time) {
        let object = match self.objects.get(key) {
            Some(existing) => merged(existing, content),
            None => self.new_object(content, now),
        };
        self.store(key, object);
    }

    /// Changes an object, if it exists, as some other client would.
    pub fn edit(&mut self, key: &ObjectKey, change: impl FnOnce(&mut Object)) {
        if let Some(mut object) = self.objects.get(key).map(|existing| (**existing).clone()) {
            change(&mut object);
            self.store(key, object);
        }
    }

    pub fn delete(&mut self, key: &ObjectKey) {
        self.edit(key, |object| {
            object.generation += i64::from(!object.deleting);
            object.deleting = true;
        });
    }

    pub(super) fn execute(
        &mut self,
        key: &ObjectKey,
        request: &Request,
        now: Time,
        admit: impl FnOnce(&Self, &Arc<Object>) -> Result<(), String>,
    ) -> Reply {
        if key.kind() == CRDS.kind {
            return Reply::Object(Arc::new(Object {
                deleting: self.deleting_crds.contains(key),
                ..self.new_object(&json!({}), now)
            }));
        }
        let existing = self.objects.get(key).cloned();
        let uid_differs =
            |body: &Value, existing: &Object| body["metadata"]["uid"] != existing.uid.as_str();
        let new = match (request, &existing) {
            _ if self.unlisted.get(key.kind()) == Some(&Availability::Missing) => {
                return Reply::Gone;
            }
            (Request::Create(_), Some(_)) => return Reply::Conflict,
            (Request::Create(body), None) => self.new_object(&body.value(), now),
            (_, None) => return Reply::Gone,
            (Request::Read, Some(existing)) => return Reply::Object(existing.clone()),
            (Request::Delete(uid), Some(existing)) if *uid != existing.uid => {
                return Reply::Conflict;
            }
            (Request::Delete(_), Some(_)) => {
                self.delete(key);
                return self
                    .objects
                    .get(key)
                    .cloned()
                    .map_or(Reply::Deleted, Reply::Object);
            }
            (Request::Merge(body) | Request::ApplyStatus(body), Some(existing))
                if uid_differs(&body.value(), existing) =>
            {
                return Reply::Conflict;
            }
            (Request::Merge(body), Some(existing)) => merged(existing, &body.value()),
            (Request::ApplyStatus(body), Some(existing)) => {
                applied(existing, &body.value()["status"])
            }
            (Request::Finalize(patch) | Request::TrimStatus(patch), Some(existing)) => {
                match patched(existing, patch) {
                    Some(object) => object,
                    None => {
                        return Reply::Refused {
                            code: 422,
                            message:
                                "the server rejected our request due to an error in our request"
                                    .into(),
                        };
                    }
                }
            }
        };
        let new = Arc::new(new);
        if existing.is_none_or(|existing| existing.content != new.content)
            && let Err(message) = admit(self, &new)
        {
            return Reply::Refused { code: 403, message };
        }
        Reply::Object(self.store(key, Arc::unwrap_or_clone(new)))
    }
}

fn merged(existing: &Object, patch: &Value) -> Object {
    let previous = existing.content.value();
    let mut content = previous.clone();
    json_patch::merge(&mut content, patch);
    json_patch::merge(&mut content, &json!({"metadata": {"uid": null}}));
    Object {
        generation: existing.generation + i64::from(content["spec"] != previous["spec"]),
        content: content.into(),
        ..existing.clone()
    }
}

/// Server-side apply of a status. Fields and conditions that we applied before and now omit are
/// removed. Those of other field managers are kept.
fn applied(existing: &Object, wanted: &Value) -> Object {
    let conditions_of =
        |status: &Value| status["conditions"].as_array().cloned().unwrap_or_default();
    let kind = |condition: &Value| condition["type"].as_str().unwrap_or_default().to_owned();
    let fields = wanted.as_object().cloned().unwrap_or_default();
    let ours: BTreeSet<String> = fields
        .keys()
        .filter(|name| *name != "conditions")
        .cloned()
        .chain(conditions_of(wanted).iter().map(kind))
        .collect();
    let applied_before = existing.applied();
    let is_foreign = |name: &String| !ours.contains(name) && !applied_before.contains(name);

    let stored = existing.status.value();
    let conditions: Vec<Value> = conditions_of(&stored)
        .into_iter()
        .filter(|condition| is_foreign(&kind(condition)))
        .chain(conditions_of(wanted))
        .collect();
    let others = stored
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(name, _)| is_foreign(name))
        .map(|(name, value)| (name.clone(), value.clone()));
    let status: Value = others
        .chain(fields)
        .chain([("conditions".to_owned(), conditions.into())])
        .collect();
    Object {
        status: status.into(),
        applied: json!(ours).into(),
        ..existing.clone()
    }
}

/// Applies a JSON patch to the finalizers or the status. Returns `None` if the patch fails.
fn patched(existing: &Object, patch: &Json) -> Option<Object> {
    let finalizers = (!existing.finalizers.is_empty()).then_some(&existing.finalizers);
    let mut document = json!({
        "metadata": {"uid": existing.uid, "finalizers": finalizers},
        "status": existing.status.value(),
    });
    let operations = serde_json::from_str::<json_patch::Patch>(patch.as_str()).ok()?;
    json_patch::patch(&mut document, &operations).ok()?;
    let finalizers =
        serde_json::from_value(document["metadata"]["finalizers"].take()).unwrap_or_default();
    Some(Object {
        finalizers,
        status: document["status"].take().into(),
        ..existing.clone()
    })
}
