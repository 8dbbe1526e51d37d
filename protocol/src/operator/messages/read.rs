//! The result of reading one object from the API server, and not from a feed.

use serde::{Deserialize, Serialize};

use crate::{
    object::{Reply, Uid},
    text::clip,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Presence {
    Present(Uid),
    Deleting(Uid),
    Absent,
}

/// An error holds the message.
pub type ReadResult = Result<Presence, String>;

pub(super) fn read_result(reply: Reply) -> ReadResult {
    match reply {
        Reply::Object(object) if object.deleting => Ok(Presence::Deleting(object.uid.clone())),
        Reply::Object(object) => Ok(Presence::Present(object.uid.clone())),
        Reply::Gone | Reply::Deleted => Ok(Presence::Absent),
        Reply::Conflict => Err("conflict".into()),
        Reply::Refused { message, .. } | Reply::Failed(message) => Err(clip(&message, 300)),
    }
}
