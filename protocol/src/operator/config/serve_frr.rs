//! The FRRConfigurations' part of a decision.

use super::{
    Config, Decision, findings::naming, frr_objects::Objects, groups, rollout::Evidence,
    situation::Situation,
};
use crate::{
    Time,
    api::Platform,
    cluster::{self, FRR_CONFIGURATIONS},
    operator::resource::unread,
    runtime::Availability,
    status::{Cause, Finding, Reason, Topic},
};

impl Config {
    fn plan_groups(
        &mut self,
        decision: &mut Decision,
        situation: &mut Situation,
        now: Time,
    ) -> Option<Vec<Cause>> {
        let (names, spec) = (self.settings.api.names(), situation.spec);
        let topology = self.cloud.topology().filter(|_| situation.region.is_some());
        let mut groups = match (&spec.platform, topology) {
            _ if !self.ledger.availability(FRR_CONFIGURATIONS.kind).is_known() => return None,
            (Platform::Manual(groups), _) => groups::declared(names, spec, groups, &self.existing),
            (_, Some(topology)) => groups::discovered(
                names,
                spec,
                (topology, &self.cloud),
                situation.members.as_deref(),
                &self.existing,
                &self.memory.groups,
            ),
            (_, None) => return None,
        };
        let mut causes = groups::hold_mistakes(&mut groups, spec, situation.members());
        let whole = topology.is_none_or(|topology| topology.missing.is_empty());
        let anyone = groups
            .iter()
            .any(|group| group.members(situation.members()).next().is_some());
        let in_use = |stored: &cluster::Selector| {
            situation.members.is_none()
                || self
                    .seen
                    .nodes
                    .values()
                    .any(|node| stored.matches(&node.labels))
        };
        // Fewer groups than before leave objects that no group names.
        let drops_one_in_use = matches!(spec.platform, Platform::Manual(_))
            && self.existing.iter().any(|(name, stored)| {
                stored.manager.as_deref() == Some(names.manager)
                    && groups.iter().all(|group| group.name != *name)
                    && in_use(&stored.router.selector)
            });
        for group in groups.iter_mut() {
            let stored = self
                .existing
                .get(&group.name)
                .map(|stored| &stored.router.selector);
            let loses_its_nodes = stored.is_some_and(|stored| {
                stored.match_labels != group.wanted.selector && in_use(stored)
            });
            let emptied = !anyone && (loses_its_nodes || drops_one_in_use);
            causes.extend(
                (emptied && situation.members.is_some() && !causes.contains(&Cause::SelectorHeld))
                    .then_some(Cause::SelectorHeld),
            );
            group.held |= emptied || (!whole && stored.is_some());
        }
        situation.prune = whole && causes.is_empty() && !situation.members().is_empty();

        let progress =
            situation
                .rollout()
                .advance_asn(&mut groups, &self.memory.groups, spec.local_asn, now);
        causes.extend(progress.cause);
        decision.wake_at(progress.wake);
        self.memory
            .groups
            .retain(|name, _| groups.iter().any(|group| group.name == *name));
        for group in &groups {
            let memory = self
                .memory
                .groups
                .entry(group.name.clone())
                .or_insert_with(|| groups::Memory {
                    changed: now,
                    ..Default::default()
                });
            (memory.zone, memory.asn) = (
                group.zone.clone(),
                (situation.acting && !group.held).then_some(group.wanted.asn),
            );
        }
        situation.groups = groups;
        Some(causes)
    }

    pub(super) fn keep_frr(
        &mut self,
        decision: &mut Decision,
        situation: &mut Situation,
        now: Time,
    ) {
        let names = self.settings.api.names();
        let planned = self.plan_groups(decision, situation, now);
        let availability = self.ledger.availability(FRR_CONFIGURATIONS.kind).clone();
        let mut causes = match (planned, &availability) {
            (_, Availability::Missing) => {
                return decision.find(
                    Topic::Applied,
                    Cause::NotServed(Reason::WaitingForFRR, "FRRConfigurations"),
                );
            }
            (None, _) if availability.is_known() => {
                return decision.find(
                    Topic::Applied,
                    Finding::Unknown(Cause::Unread("the route servers", None)),
                );
            }
            (None, _) => {
                return decision.find(
                    Topic::Applied,
                    Finding::Unknown(unread("the FRRConfigurations", &availability)),
                );
            }
            (Some(causes), _) => causes,
        };
        let unserved = self.settings.api.other().names().configs();
        if names.predecessor.is_some_and(|names| {
            self.existing
                .values()
                .any(|stored| stored.manager.as_deref() == Some(names.manager))
        }) {
            decision.commands.extend(self.watch(unserved.kind));
        }
        let outcome = Objects {
            names,
            life: situation.life,
            ledger: &self.ledger,
            existing: &self.existing,
            seen: &self.seen,
            groups: &situation.groups,
            rollout: &situation.rollout(),
            prune: situation.prune
                && (situation.evidence != Evidence::Unknown || situation.region.is_none()),
            prune_inherited: self.seen.availability(&unserved).is_known()
                && self.seen.unserved_configs.is_empty(),
        }
        .decide(&mut self.memory.groups);

        // The first object waits for frr-k8s. After that, a sick pod stalls nothing.
        let started = !self.seen.running_pods.is_empty()
            || self.has_frr_objects()
            || self
                .wished
                .iter()
                .any(|key| key.kind() == FRR_CONFIGURATIONS.kind);
        if situation.acting && started {
            decision.wishes.extend(outcome.wishes);
        }
        causes.extend(outcome.causes);
        causes.extend(naming(outcome.unapplied, |names| {
            if situation.life.paused {
                Cause::Paused
            } else {
                Cause::Applying(names)
            }
        }));
        let failed = situation.members().iter().filter_map(|member| {
            Some((
                member.name.clone(),
                self.seen.failed_reloads.get(&member.name)?.clone(),
            ))
        });
        causes.extend(naming(failed, Cause::ReloadFailed));
        situation.applied = outcome.applied;
        let is_refused =
            |name: &&String| self.ledger.trouble(&FRR_CONFIGURATIONS.key(name)).is_some();
        situation.refused = situation
            .groups
            .iter()
            .map(|group| &group.name)
            .filter(is_refused)
            .cloned()
            .collect();

        let states = self.seen.availability(&cluster::NODE_STATES);
        let unknown = match causes.is_empty() {
            true if situation.members.is_none() => {
                Some(unread("the nodes", self.seen.availability(&cluster::NODES)))
            }
            true if *states == Availability::Unknown => Some(unread("the FRRNodeStates", states)),
            true if situation.groups.iter().any(|group| group.held) => {
                Some(Cause::Unread("the route servers", None))
            }
            _ => None,
        };
        decision.find(
            Topic::Applied,
            unknown.map_or_else(
                || Finding::or_fine(causes, Reason::Applied),
                Finding::Unknown,
            ),
        );
    }

    pub(super) fn has_frr_objects(&self) -> bool {
        self.existing
            .values()
            .any(|stored| stored.manager.as_deref() == Some(self.settings.api.names().manager))
    }
}
