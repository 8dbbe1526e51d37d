//! What the two kinds of ours have in common.

use serde::{Deserialize, Serialize};

use super::{Command, announcer};
use crate::{
    Time,
    api::{ORPHAN, PAUSED},
    cluster::Metadata,
    object::{Ledger, Object, ObjectKey, Uid},
    runtime::Availability,
    status::{Cause, Problem, Reason},
};

/// Where a resource is in its life, and what its annotations allow.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Life {
    pub uid: Uid,
    pub created: Time,
    pub generation: i64,
    pub deleting: bool,
    pub finalized: bool,
    pub paused: bool,
    pub orphan: bool,
}

impl Life {
    pub fn of(object: &Object, metadata: &Metadata, finalizer: &str) -> Self {
        Self {
            uid: object.uid.clone(),
            created: object.created,
            generation: object.generation,
            deleting: object.deleting,
            finalized: object.has_finalizer(finalizer),
            paused: metadata.is_set(PAUSED),
            orphan: metadata.is_set(ORPHAN),
        }
    }

    pub fn warnings(
        &self,
        key: &ObjectKey,
        problems: Vec<Problem>,
    ) -> impl Iterator<Item = Command> + use<> {
        let subject = announcer::Subject {
            key: key.clone(),
            uid: self.uid.clone(),
        };
        problems
            .into_iter()
            .map(move |problem| announcer::Event::Warning(subject.clone(), problem).told())
    }
}

/// Why a kind is not known yet.
pub(super) fn unread(what: &'static str, availability: &Availability) -> Cause {
    match availability {
        Availability::Failing(why) => Cause::Unread(what, Some(why.clone())),
        Availability::Forbidden => {
            Cause::Unread(what, Some("the operator's RBAC does not allow it.".into()))
        }
        _ => Cause::Unread(what, None),
    }
}

/// That the wish about `key` cannot be carried out, if so.
pub(super) fn unwritable(ledger: &Ledger, key: &ObjectKey, reason: Reason) -> Option<Cause> {
    ledger
        .trouble(key)
        .map(|trouble| Cause::Unwritable(reason, key.clone(), trouble.message.clone()))
}

pub(super) fn wishes(ledger: &mut Ledger) -> impl Iterator<Item = Command> + use<> {
    ledger
        .drain()
        .map(|(key, contribution)| Command::Wish(key, contribution))
}
