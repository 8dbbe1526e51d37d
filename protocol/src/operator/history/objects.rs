//! What the history says of the Kubernetes objects that the operator writes.

use std::{collections::BTreeMap, sync::Arc};

use super::entry::{Entry, EntryKind};
use crate::{
    cluster::ovn::NETWORK_PREFIX,
    object::{Object, ObjectKey, OwnerCommand, OwnerEvent, Reply, Request, Sighting},
    operator::explain::{HostRouteChange, explain},
};

#[derive(Default)]
pub(super) struct ObjectHistory {
    objects: BTreeMap<ObjectKey, Arc<Object>>,
    in_flight: BTreeMap<ObjectKey, Request>,
}

impl ObjectHistory {
    pub fn forget_calls(&mut self) {
        self.in_flight.clear();
    }

    pub fn step(
        &mut self,
        key: &ObjectKey,
        events: &[OwnerEvent],
        commands: &[OwnerCommand],
    ) -> Vec<Entry> {
        let mut subjects = vec![
            key.name().to_owned(),
            format!("{}/{}", key.kind(), key.name()),
        ];
        subjects.extend(key.name().strip_prefix(NETWORK_PREFIX).map(str::to_owned));
        let object = format!("{} {}", key.kind(), key.name());

        let mut entries = Vec::new();
        for event in events {
            let (kind, what) = match event {
                OwnerEvent::Saw(sighting) => {
                    (EntryKind::Saw, self.describe_sighting(key, sighting))
                }
                OwnerEvent::Replied(reply) => (EntryKind::Result, self.describe_reply(key, reply)),
                OwnerEvent::Wished(..) | OwnerEvent::Turn => continue,
            };
            if let Some(what) = what {
                entries.push(Entry::new(
                    kind,
                    format!("{object} {what}"),
                    subjects.clone(),
                ));
            }
        }
        for command in commands {
            let OwnerCommand::Call { request, .. } = command else {
                continue;
            };
            self.in_flight.insert(key.clone(), request.clone());
            let stored = self.objects.get(key).map(AsRef::as_ref);
            if let Some((verb, why)) = explain(request, key, stored) {
                let mut subjects = subjects.clone();
                if let Some(change) = HostRouteChange::of(request, key, stored) {
                    subjects.extend(change.subjects());
                }
                entries.push(Entry::new(
                    EntryKind::Decided,
                    format!("{verb} {object}: {why}"),
                    subjects,
                ));
            }
        }
        entries
    }

    /// `None` if it shows nothing new, or only the echo of our own write.
    fn describe_sighting(&mut self, key: &ObjectKey, sighting: &Sighting) -> Option<String> {
        let seen = match sighting {
            Sighting::Changed(seen) => {
                if self
                    .objects
                    .get(key)
                    .is_some_and(|known| known.version >= seen.version)
                {
                    return None;
                }
                seen
            }
            Sighting::Listed(Some(seen)) => seen,
            Sighting::Listed(None) | Sighting::Deleted(_) => return self.describe_deletion(key),
        };
        let call = self.in_flight.get(key);
        let before = self.objects.insert(key.clone(), seen.clone());
        let Some(before) = before.filter(|before| before.uid == seen.uid) else {
            // The watch can show a create before its reply comes.
            return call.is_none().then(|| "exists".into());
        };
        if call.is_some_and(|call| !call.is_status()) {
            None
        } else if before.deleting != seen.deleting {
            Some("is being deleted".into())
        } else if before.generation != seen.generation {
            Some(format!("was edited: {}", seen.content.value()["spec"]))
        } else if before.content != seen.content {
            Some(format!(
                "had its metadata edited: {}",
                seen.content.value()["metadata"]
            ))
        } else {
            None
        }
    }

    fn describe_reply(&mut self, key: &ObjectKey, reply: &Reply) -> Option<String> {
        let request = self.in_flight.remove(key)?;
        match reply {
            Reply::Object(object) => {
                self.objects.insert(key.clone(), object.clone());
                let changes_content = matches!(
                    request,
                    Request::Create(_) | Request::Merge(_) | Request::Delete(_)
                );
                changes_content.then(|| "was written".into())
            }
            Reply::Deleted | Reply::Gone => self.describe_deletion(key),
            Reply::Conflict => Some("had changed meanwhile, so it is read again".into()),
            Reply::Refused { code, message } => Some(format!("was not written: {code} {message}")),
            Reply::Failed(message) => Some(format!("gave no clear answer: {message}")),
        }
    }

    fn describe_deletion(&mut self, key: &ObjectKey) -> Option<String> {
        self.objects.remove(key).map(|_| "is gone".into())
    }
}
