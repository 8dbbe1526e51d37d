//! What the history says of the Kubernetes objects that the operator writes.

use std::{collections::BTreeMap, sync::Arc};

use super::{
    entry::{Entry, EntryKind},
    networks::{NetworkNames, names_of},
};
use crate::{
    cluster::{FRR_CONFIGURATIONS, frr},
    labels::ZONE_LABEL,
    object::{Object, ObjectKey, OwnerCommand, OwnerEvent, Reply, Request, Sighting},
    operator::explain::{HostRouteChange, describe_status, explain},
};

#[derive(Default)]
pub(super) struct ObjectHistory {
    objects: BTreeMap<ObjectKey, Arc<Object>>,
    in_flight: BTreeMap<ObjectKey, Request>,
    pub networks: NetworkNames,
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
        let before = self.objects.get(key).cloned();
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
            let is_first_sight =
                before.is_none() && matches!(event, OwnerEvent::Saw(Sighting::Listed(_)));
            let entry = what.map(|what| Entry::new(kind, format!("{object} {what}"), Vec::new()));
            entries.extend(entry.map(|entry| entry.found_if(is_first_sight)));
        }
        for command in commands {
            let OwnerCommand::Call { request, .. } = command else {
                continue;
            };
            self.in_flight.insert(key.clone(), request.clone());
            let stored = self.objects.get(key).map(AsRef::as_ref);
            let repeats_the_status = |why: &String| {
                matches!(request, Request::ApplyStatus(_))
                    && stored.is_some_and(|stored| describe_status(&stored.status.value()) == *why)
            };
            if let Some((verb, why)) =
                explain(request, key, stored).filter(|(_, why)| !repeats_the_status(why))
            {
                let change = HostRouteChange::of(request, key, stored);
                let subjects = change.map(|change| change.subjects()).unwrap_or_default();
                entries.push(Entry::new(
                    EntryKind::Decided,
                    format!("{verb} {object}: {why}"),
                    subjects,
                ));
            }
        }

        let after = self.objects.get(key);
        if before.as_ref().map(|object| &object.content) != after.map(|object| &object.content) {
            self.networks.note(key, after.map(AsRef::as_ref));
        }
        for entry in &mut entries {
            entry.subjects.extend(names_of(key));
            entry.subjects.extend(self.networks.related_to_object(key));
            entry.subjects.extend(
                after
                    .or(before.as_ref())
                    .and_then(|object| zone_of(key, object)),
            );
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
        // The call's record may have been pruned, and the watch's echo of the reply is not recorded.
        if let Reply::Object(object) = reply {
            self.objects.insert(key.clone(), object.clone());
        }
        let request = self.in_flight.remove(key)?;
        match reply {
            Reply::Object(_) => match request {
                Request::Create(_) => Some("was created".into()),
                Request::Merge(_) => Some("was updated".into()),
                Request::Delete(_) => Some("is being deleted, and waits for its finalizers".into()),
                Request::Read
                | Request::Finalize(_)
                | Request::TrimStatus(_)
                | Request::ApplyStatus(_) => None,
            },
            Reply::Deleted | Reply::Gone => self.describe_deletion(key),
            Reply::Conflict => {
                Some("was changed by someone else first, so it is read again".into())
            }
            Reply::Refused { code, message } => Some(format!("was not written: {code} {message}")),
            Reply::Failed(message) => Some(format!("may not have been written: {message}")),
        }
    }

    fn describe_deletion(&mut self, key: &ObjectKey) -> Option<String> {
        self.objects.remove(key).map(|_| "was deleted".into())
    }
}

fn zone_of(key: &ObjectKey, object: &Object) -> Option<String> {
    if key.kind() != FRR_CONFIGURATIONS.kind {
        return None;
    }
    frr::Stored::read(object)
        .router
        .selector
        .match_labels
        .remove(ZONE_LABEL)
}
