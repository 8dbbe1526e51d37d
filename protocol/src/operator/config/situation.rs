use std::collections::BTreeSet;

use super::{
    groups::Planned,
    rollout::{Evidence, Rollout},
    roster::Member,
};
use crate::{
    api::ConfigSpec,
    cloud::{PeerId, PeerOptions, Region},
    operator::resource::Life,
};

/// What the steps of one decision share.
pub(super) struct Situation<'a> {
    pub life: &'a Life,
    pub spec: &'a ConfigSpec,
    /// Whether anything may be changed.
    pub acting: bool,
    /// The region, if peers are wanted in it.
    pub region: Option<&'a Region>,
    /// `None` until the nodes are listed.
    pub members: Option<Vec<Member>>,
    pub evidence: Evidence,
    pub doomed: BTreeSet<PeerId>,
    pub groups: Vec<Planned>,
    /// The groups whose objects are as planned, and those whose objects cannot be made so.
    pub applied: Vec<String>,
    pub refused: Vec<String>,
    /// Whether the spec and the world are clear enough for anything to be deleted.
    pub prune: bool,
}

impl Situation<'_> {
    pub fn members(&self) -> &[Member] {
        self.members.as_deref().unwrap_or_default()
    }

    pub fn rollout(&self) -> Rollout<'_> {
        Rollout {
            members: self.members(),
            evidence: self.evidence,
            doomed: &self.doomed,
        }
    }

    pub fn groups_are_applied(&self) -> bool {
        self.members.is_some() && !self.groups.is_empty() && self.applied.len() == self.groups.len()
    }

    pub fn group_of(&self, member: &Member) -> Option<&Planned> {
        self.groups
            .iter()
            .find(|group| group.zone.is_some() && group.zone == member.zone)
    }

    /// What a node's new peers should be like just now: as its zone's FRRConfiguration is, or is about to be.
    pub fn options(&self, member: &Member) -> Option<PeerOptions> {
        let group = self.group_of(member)?;
        let asn = match group.stored_asn {
            Some(stored) if group.held || self.refused.contains(&group.name) => stored,
            None if group.held => return None,
            _ => group.wanted.asn,
        };
        Some(PeerOptions {
            asn,
            liveness: self.spec.liveness,
        })
    }
}
