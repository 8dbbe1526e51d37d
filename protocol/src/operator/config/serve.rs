//! One decision for a valid configuration: what it takes to make the peering so, and how it stands.

use std::{collections::BTreeMap, time::Duration};

use super::{Config, Decision, findings, rollout::Evidence, roster, situation::Situation};
use crate::{
    Time,
    api::{CONFIG_NAME, ConfigSpec, Platform},
    cloud::{Region, State},
    cluster::{self, FRR_CONFIGURATIONS, ovn},
    labels::ZONE_LABEL,
    object::Wish,
    operator::{
        networks::{Gate, Peering},
        resource::{Life, unread, unwritable},
    },
    runtime::Availability,
    status::{Cause, Finding, Reason, Topic},
};

/// How long new networks wait to be checked against the VPC's subnets. AWS out of reach must not stop them.
const DISCOVERY_PATIENCE: Duration = Duration::from_secs(5);

impl Config {
    /// `noted` is the region that the resource is annotated with.
    pub(super) fn serve(
        &mut self,
        decision: &mut Decision,
        life: &Life,
        spec: &ConfigSpec,
        acting: bool,
        noted: Option<&Region>,
        now: Time,
    ) {
        let unmanaged = self.enable_frr(decision, life, acting);
        decision.find(
            Topic::FrrRunning,
            findings::frr_running(&self.seen, unmanaged),
        );
        let (region, leftovers) = self.choose_region(decision, spec, acting);
        if acting {
            self.request_credentials(decision, life);
        }

        let nodes_listed = *self.seen.availability(&cluster::NODES) == Availability::Listed;
        let members = nodes_listed.then(|| match &spec.platform {
            Platform::Manual(groups) => roster::declared(spec, groups, &self.seen),
            _ => roster::discovered(spec, &self.seen, &self.cloud),
        });
        let evidence = match (&spec.platform, self.seen.availability(&cluster::SESSIONS)) {
            _ if !nodes_listed => Evidence::Unknown,
            (Platform::Manual(_), Availability::Listed) => Evidence::SessionStates,
            (Platform::Manual(_), Availability::Missing | Availability::Forbidden) => {
                Evidence::NoSource
            }
            (Platform::Aws(_), _)
                if self.cloud.peers_known() && self.cloud.topology().is_some() =>
            {
                Evidence::Listing {
                    current: self.cloud.is_current(),
                }
            }
            _ => Evidence::Unknown,
        };
        let doomed = self
            .cloud
            .endpoints
            .values()
            .flat_map(|delegate| &delegate.orders.replace)
            .cloned()
            .collect();
        let mut situation = Situation {
            life,
            spec,
            acting,
            region,
            members,
            evidence,
            doomed,
            groups: Vec::new(),
            applied: Vec::new(),
            refused: Vec::new(),
            prune: false,
        };

        self.keep_frr(decision, &mut situation, now);
        let forwarders = self.keep_forwarding(decision, &situation);
        self.take_inventory(decision, &situation, &forwarders);
        match leftovers {
            // Until their new groups are applied, the nodes may still depend on the peers that `spec.aws` left.
            Some(finding) if !situation.groups_are_applied() => {
                decision.sweep = Default::default();
                let kept = self
                    .cloud
                    .ours()
                    .any(|(_, peer)| peer.state == State::Available);
                decision.find(
                    Topic::Reconciled,
                    if kept {
                        Cause::PeersKept.into()
                    } else {
                        finding
                    },
                );
            }
            Some(finding) => decision.find(Topic::Reconciled, finding),
            None if matches!(spec.platform, Platform::Aws(_)) => {
                self.keep_peers(decision, &situation, &forwarders, noted)
            }
            None => {}
        }
        let sessions = findings::sessions(
            situation.members(),
            evidence,
            (spec.liveness, now < self.memory.reloading_until),
            |member| situation.options(member),
            &self.seen,
        );
        decision.find(Topic::Sessions, sessions);

        decision.peering = self.peering_of(decision, &situation, now);
        let selectors = situation
            .groups
            .iter()
            .map(|group| &group.wanted.selector)
            .chain([&spec.routers])
            .chain(&spec.forwarders);
        let keys = selectors.flat_map(BTreeMap::keys).chain(
            self.existing
                .values()
                .flat_map(|stored| stored.router.selector.keys()),
        );
        self.label_keys = keys.cloned().chain([ZONE_LABEL.to_owned()]).collect();
        decision.overview.members = situation.members.unwrap_or_default();
    }

    /// Returns whether the network operator is unmanaged, and so will not act on the patch.
    fn enable_frr(&mut self, decision: &mut Decision, life: &Life, acting: bool) -> bool {
        let (key, availability) = (
            cluster::NETWORK.key(CONFIG_NAME),
            self.ledger.availability(cluster::NETWORK.kind),
        );
        let Some(operator) = &self.network_operator else {
            let finding = if availability.is_known() {
                Cause::NoNetworkOperator.into()
            } else {
                Finding::Unknown(unread("the network operator's settings", availability))
            };
            decision.find(Topic::Patched, finding);
            return false;
        };
        self.memory
            .found_enabled
            .get_or_insert((operator.frr_enabled, operator.advertisements_enabled));
        let cause = match unwritable(&self.ledger, &key, Reason::PatchFailed) {
            _ if operator.frr_enabled && operator.advertisements_enabled => {
                Cause::Fine(Reason::Patched)
            }
            _ if life.paused => Cause::Paused,
            trouble => trouble.unwrap_or(Cause::Applying(vec![
                "the network operator's settings".into(),
            ])),
        };
        decision.find(Topic::Patched, cause);
        decision.wishes.extend(acting.then(|| {
            (
                key,
                Wish::default().shaped(ovn::NetworkOperator::enabling_shape()),
            )
        }));
        operator.unmanaged
    }

    /// The region in which peers are wanted, and what is left to say of peers in one where they no longer are.
    fn choose_region<'a>(
        &mut self,
        decision: &mut Decision,
        spec: &'a ConfigSpec,
        acting: bool,
    ) -> (Option<&'a Region>, Option<Finding>) {
        let aws = if let Platform::Aws(aws) = &spec.platform {
            Some(aws)
        } else {
            None
        };
        if let Some(former) = self
            .memory
            .region
            .clone()
            .filter(|former| aws.is_none_or(|aws| aws.region != *former))
        {
            // A changed region is more likely a slip than a move, so its peers are not deleted for it.
            if let Some(left) = self.clear_region(decision, &former, acting && aws.is_none()) {
                decision
                    .findings
                    .extend(aws.map(|_| (Topic::Discovered, Cause::RegionChanged(former).into())));
                return (None, aws.is_none().then_some(left));
            }
            self.memory.region = None;
            decision.sweep = Default::default();
        }
        let Some(aws) = aws else {
            decision.commands.extend(self.cloud.look_at(None));
            return (None, None);
        };
        let finding = self
            .look(decision, &aws.region, aws.route_servers.clone())
            .err();
        decision.find(
            Topic::Discovered,
            finding.unwrap_or_else(|| findings::discovered(&self.cloud)),
        );
        if self
            .cloud
            .topology()
            .is_some_and(|topology| !topology.servers.is_empty())
        {
            self.memory.region = Some(aws.region.clone());
        }
        (Some(&aws.region), None)
    }

    /// What the networks need to know. `discovered`: the VPC's subnets are as known as they are going to be.
    pub(super) fn peering(&self, decision: &Decision, discovered: bool) -> Peering {
        let vpc = self
            .cloud
            .topology()
            .into_iter()
            .flat_map(|topology| &topology.vpc_subnets)
            .map(|subnet| (*subnet, ovn::Reserved::Vpc));
        let known = [cluster::NETWORK, FRR_CONFIGURATIONS]
            .iter()
            .all(|source| self.ledger.availability(source.kind).is_known());
        let gate = match (known && discovered, self.has_frr_objects()) {
            (false, _) => Gate::Unknown,
            (true, false) => Gate::NotApplied,
            (true, true) => Gate::Open,
        };
        Peering {
            gate,
            reserved: self
                .network_operator
                .iter()
                .flat_map(|operator| &operator.reserved)
                .copied()
                .chain(vpc)
                .collect(),
            ..decision.peering.clone()
        }
    }

    fn peering_of(&self, decision: &mut Decision, situation: &Situation, now: Time) -> Peering {
        let undiscovered = decision.findings.iter().any(|(topic, finding)| {
            *topic == Topic::Discovered && matches!(finding, Finding::Unknown(_))
        });
        let patient_until = Some(self.memory.first_seen + DISCOVERY_PATIENCE)
            .filter(|until| undiscovered && now < *until);
        decision.wake_at(patient_until);
        let mut peering = self.peering(decision, patient_until.is_none());
        if peering.gate == Gate::Open
            && situation
                .groups
                .iter()
                .any(|group| !group.held && !self.existing.contains_key(&group.name))
        {
            peering.gate = Gate::NotApplied;
        }
        let mut links = situation
            .members()
            .iter()
            .flat_map(|member| &member.links)
            .peekable();
        peering.cloud = matches!(situation.spec.platform, Platform::Aws(_));
        peering.sessions = match situation.evidence {
            Evidence::Unknown => None,
            Evidence::NoSource => Some(true),
            Evidence::SessionStates => {
                Some(links.peek().is_none() || links.any(|link| link.up != Some(false)))
            }
            Evidence::Listing { .. } => Some(
                links.any(|link| link.up == Some(true))
                    || self.cloud.ours().any(|(_, peer)| peer.is_up()),
            ),
        };
        peering
    }
}
