//! The seats in the spokes. A member never moves, and a new node takes a free seat.

use std::net::Ipv4Addr;

use super::{Plan, SPOKE_STEPS, batch};
use crate::{
    Time,
    cloud::{
        InstanceId,
        gcp::{Change, Claim, Member, SEATS_PER_SPOKE, Spoke, SpokeName, SpokeState},
    },
    operator::{
        messages::WriteReason,
        router_writer::{Schedule, Step, StepKind, Task},
    },
    status::WriterNote,
};

/// The step of a spoke that has no member to name it by.
const NOBODY: Ipv4Addr = Ipv4Addr::UNSPECIFIED;

fn is_broken(spoke: &Spoke) -> bool {
    matches!(spoke.state, SpokeState::Failed | SpokeState::Obsolete)
}

impl<'a> Plan<'a> {
    pub(super) fn seat_of(&self, instance: &InstanceId, address: Ipv4Addr) -> Option<&'a Spoke> {
        let is_it = |member: &Member| member.instance == *instance && member.address == address;
        self.spokes
            .iter()
            .copied()
            .find(|spoke| spoke.members.iter().any(is_it))
    }

    fn foreign_seat_of(&self, instance: &InstanceId) -> Option<&'a Spoke> {
        let mut others = self
            .details
            .spokes
            .iter()
            .filter(|spoke| self.spokes.iter().all(|ours| ours.name != spoke.name));
        others.find(|spoke| {
            spoke
                .members
                .iter()
                .any(|member| member.instance == *instance)
        })
    }

    fn is_peered(&self, member: &Member) -> bool {
        self.our_peers().any(|peer| {
            peer.address == member.address
                || self.details.appliances.get(&peer.id) == Some(&member.instance)
        })
    }

    fn is_stale_member(&self, member: &Member) -> bool {
        self.is_stale(member.address, Some(&member.instance))
    }

    /// A wanted node leaves a broken spoke too, to be seated anew.
    fn leavers(&self, spoke: &'a Spoke) -> impl Iterator<Item = &'a Member> {
        spoke.members.iter().filter(move |member| {
            let is_stuck =
                is_broken(spoke) && self.inputs.desired.peers.contains_key(&member.address);
            (is_stuck || self.is_stale_member(member)) && !self.is_peered(member)
        })
    }

    fn is_empty_and_unwanted(&self, spoke: &Spoke) -> bool {
        spoke.members.is_empty() && self.inputs.desired.removes(NOBODY)
    }

    /// Whether its peers are about to go, and with them the last sign that it is ours.
    fn needs_label(&self, spoke: &Spoke) -> bool {
        spoke.claim == Claim::Unlabelled
            && !is_broken(spoke)
            && spoke
                .members
                .iter()
                .all(|member| !member.is_node && self.is_stale_member(member))
            && spoke.members.iter().any(|member| self.is_peered(member))
    }

    /// Whether any spoke has the instance or its address, so that it cannot join another.
    fn has_any_seat(&self, instance: &InstanceId, address: Ipv4Addr) -> bool {
        let mut members = self.spokes.iter().flat_map(|spoke| &spoke.members);
        members.any(|member| member.instance == *instance || member.address == address)
    }

    /// A step stays while its spoke is being written, since that may yet fail.
    pub(super) fn spoke_steps(&self) -> impl Iterator<Item = Step> {
        let mut steps = Vec::new();
        for spoke in &self.spokes {
            steps.extend(
                self.leavers(spoke)
                    .map(|member| StepKind::Unseat.at(member.address)),
            );
            steps.extend(
                self.is_empty_and_unwanted(spoke)
                    .then(|| StepKind::Unseat.at(NOBODY)),
            );
            if self.needs_label(spoke) {
                steps.extend(
                    spoke
                        .members
                        .iter()
                        .map(|member| StepKind::Label.at(member.address)),
                );
            }
        }
        for (address, instance, desired) in self.wanted() {
            let is_seated = self.seat_of(instance, address).is_some_and(|spoke| {
                let is_new = !self.our_peers().any(|peer| peer.address == address);
                !is_new || (spoke.state.is_at_rest() && !is_broken(spoke))
            });
            let may_join = self.inputs.forwards(desired)
                && !self.details.interfaces.is_empty()
                && !self.has_foreign_peer(address)
                && self.foreign_seat_of(instance).is_none();
            steps.extend((!is_seated && may_join).then(|| StepKind::Seat.at(address)));
        }
        steps.into_iter()
    }

    pub(super) fn spoke_task(&self, schedule: &Schedule, now: Time) -> Option<Task> {
        if schedule.is_running(&SPOKE_STEPS) {
            return None;
        }
        let due = schedule.due(&SPOKE_STEPS);
        // The first step that can be taken picks the spoke. The others go along if they fit.
        due.iter().find_map(|first| {
            let target = self.target_of(*first)?;
            let along = due
                .iter()
                .filter(|step| *step != first && self.target_of(**step) == Some(target));
            let steps = batch(
                schedule,
                [first].into_iter().chain(along).copied().collect(),
            );
            self.write_spoke(target, steps, schedule, now)
        })
    }

    /// `None` if the step has to wait.
    fn target_of(&self, step: Step) -> Option<Target<'a>> {
        let mut spokes = self.spokes.iter().copied();
        let has_the_address = |member: &Member| member.address == step.address;
        if step.kind != StepKind::Seat {
            let spoke = spokes.find(|spoke| match step.kind {
                StepKind::Label => {
                    self.needs_label(spoke) && spoke.members.iter().any(has_the_address)
                }
                StepKind::Unseat | StepKind::Seat | StepKind::Peer | StepKind::Unpeer => {
                    self.leavers(spoke).any(has_the_address)
                        || (step.address == NOBODY && spoke.members.is_empty())
                }
            });
            return spoke
                .filter(|spoke| spoke.state.is_at_rest())
                .map(Target::Existing);
        }
        let instance = self
            .inputs
            .desired
            .peers
            .get(&step.address)?
            .instance
            .as_ref()?;
        if self.has_any_seat(instance, step.address) {
            return None;
        }
        let has_room = |spoke: &&Spoke| {
            !is_broken(spoke) && spoke.members.len() - self.leavers(spoke).count() < SEATS_PER_SPOKE
        };
        let with_room: Vec<&Spoke> = spokes.filter(has_room).collect();
        if with_room.is_empty() {
            return Some(Target::New);
        }
        with_room
            .into_iter()
            .find(|spoke| spoke.state == SpokeState::Active)
            .map(Target::Existing)
    }

    fn write_spoke(
        &self,
        target: Target<'a>,
        mut steps: Vec<Step>,
        schedule: &Schedule,
        now: Time,
    ) -> Option<Task> {
        let (mut join, mut leave, mut reasons) = (Vec::new(), Vec::new(), Vec::new());
        let mut seats = SEATS_PER_SPOKE;
        if let Target::Existing(spoke) = target {
            for member in self
                .leavers(spoke)
                .filter(|member| steps.contains(&StepKind::Unseat.at(member.address)))
            {
                leave.push((member.instance.clone(), member.address));
                reasons.push(WriteReason::LeavesSpoke(
                    self.inputs.nodes.get(&member.address).cloned(),
                ));
            }
            seats = (seats + leave.len()).saturating_sub(spoke.members.len());
        }
        let joiners = self
            .wanted()
            .filter(|(address, ..)| steps.contains(&StepKind::Seat.at(*address)));
        for (address, instance, desired) in joiners.take(seats) {
            join.push((instance.clone(), address));
            reasons.push(WriteReason::NeedsSeat(desired.node.clone()));
        }
        steps.retain(|step| {
            step.kind != StepKind::Seat || join.iter().any(|(_, address)| *address == step.address)
        });
        match steps.first()?.kind {
            _ if !reasons.is_empty() => {}
            StepKind::Label => reasons.push(WriteReason::KeepsClaim),
            StepKind::Unseat | StepKind::Seat | StepKind::Peer | StepKind::Unpeer => {
                reasons.push(WriteReason::LeavesSpoke(None))
            }
        }

        let owner = self.details.cluster.clone();
        let change = match target {
            Target::New => Change::CreateSpoke {
                name: self.free_spoke_name(),
                owner,
                members: join,
            },
            Target::Existing(spoke) if join.is_empty() && leave.len() == spoke.members.len() => {
                Change::DeleteSpoke {
                    name: spoke.name.clone(),
                    members: leave,
                }
            }
            Target::Existing(spoke) => Change::EditSpoke {
                name: spoke.name.clone(),
                owner,
                join,
                leave,
            },
        };
        Some(self.task(schedule, steps, change, reasons.into_iter().collect(), now))
    }

    /// The lowest number that no spoke has, whoever owns it.
    fn free_spoke_name(&self) -> SpokeName {
        let is_free =
            |name: &SpokeName| self.details.spokes.iter().all(|spoke| spoke.name != *name);
        let mut names = (0..).map(|number| self.at.spoke_name(number));
        names.find(is_free).unwrap_or_else(|| self.at.spoke_name(0))
    }

    pub(super) fn spoke_notes(&self) -> Vec<WriterNote> {
        let mut notes = Vec::new();
        for (address, instance, desired) in self
            .wanted()
            .filter(|(address, instance, _)| self.seat_of(instance, *address).is_none())
        {
            let node = desired.node.clone();
            let is_peered = self.our_peers().any(|peer| peer.address == address);
            match self.foreign_seat_of(instance) {
                Some(spoke) => notes.push(WriterNote::SeatedElsewhere(node, spoke.name.clone())),
                None if is_peered => notes.push(WriterNote::LacksSeat(node)),
                None => {}
            }
        }
        for spoke in &self.spokes {
            let name = spoke.name.clone();
            if spoke.state != SpokeState::Active {
                notes.push(WriterNote::Spoke {
                    name,
                    state: spoke.state,
                    reason: spoke.reason.clone(),
                });
            } else if self.leavers(spoke).next().is_some() || self.is_empty_and_unwanted(spoke) {
                notes.push(WriterNote::LeavingSpoke(name));
            }
        }
        let differing = self
            .spokes
            .iter()
            .filter(|spoke| spoke.site_to_site != self.at.site_to_site);
        let differing: Vec<SpokeName> = differing.map(|spoke| spoke.name.clone()).collect();
        if !self.inputs.desired.peers.is_empty() {
            notes.extend(
                (!differing.is_empty()).then_some(WriterNote::SiteToSiteDiffers(differing)),
            );
            notes.extend(
                (self.at.site_to_site && self.spokes.len() > 1)
                    .then_some(WriterNote::SiteToSiteNeedsAsns),
            );
        }
        notes
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Target<'a> {
    Existing(&'a Spoke),
    New,
}
