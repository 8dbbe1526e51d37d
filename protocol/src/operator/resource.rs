//! What the configuration and the routings have in common.

use serde::{Deserialize, Serialize};

use super::messages::{Command, RecorderEvent, Subject};
use crate::{
    Time,
    api::{ORPHAN, PAUSED},
    cluster::Metadata,
    object::{Ledger, Object, ObjectKey, Uid},
    runtime::Availability,
    status::{Cause, Problem, Reason},
};

pub(super) const RBAC_REFUSES: &str = "the operator's RBAC does not allow it.";

/// Where a resource stands between creation and deletion, and what its annotations allow.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Lifecycle {
    pub uid: Uid,
    pub created: Time,
    pub generation: i64,
    pub deleting: bool,
    pub has_finalizer: bool,
    pub paused: bool,
    pub orphan: bool,
}

impl Lifecycle {
    pub fn of(object: &Object, metadata: &Metadata, finalizer: &str) -> Self {
        Self {
            uid: object.uid.clone(),
            created: object.created,
            generation: object.generation,
            deleting: object.deleting,
            has_finalizer: object.has_finalizer(finalizer),
            paused: metadata.is_set(PAUSED),
            orphan: metadata.is_set(ORPHAN),
        }
    }
}

/// The commands that record problems as Kubernetes Events.
pub(super) fn warn(key: &ObjectKey, uid: &Uid, problems: Vec<Problem>) -> Vec<Command> {
    let subject = Subject {
        key: key.clone(),
        uid: uid.clone(),
    };
    let warning = |problem| Command::tell(RecorderEvent::Warning(subject.clone(), problem));
    problems.into_iter().map(warning).collect()
}

/// Why a kind is not known yet. `what` names it in the message.
pub(super) fn not_read(what: &'static str, availability: &Availability) -> Cause {
    let why = match availability {
        Availability::Failing(why) => Some(why.clone()),
        Availability::Forbidden => Some(RBAC_REFUSES.to_owned()),
        Availability::Unknown | Availability::Missing | Availability::Listed => None,
    };
    Cause::NotRead(what, why)
}

/// Why the wish about `key` cannot be carried out, if it cannot.
pub(super) fn write_failure(ledger: &Ledger, key: &ObjectKey, reason: Reason) -> Option<Cause> {
    let trouble = ledger.trouble(key)?;
    Some(Cause::WriteFailed(
        reason,
        key.clone(),
        trouble.message.clone(),
    ))
}

/// The commands that send the ledger's new wishes to their owners.
pub(super) fn send_wishes(ledger: &mut Ledger) -> Vec<Command> {
    ledger
        .drain()
        .map(|(key, contribution)| Command::Wish(key, contribution))
        .collect()
}
