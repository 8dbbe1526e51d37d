//! The router nodes' part of a decision: forwarding, the inventory, and peers.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    Config, Decision,
    findings::{self, naming},
    peers::Peers,
    rollout::Evidence,
    roster::Member,
    situation::Situation,
};
use crate::{
    api::Platform,
    cloud::{PeerOptions, Region},
    cluster::{self, FRR_CONFIGURATIONS},
    labels::selects,
    operator::{
        forwarding::{self, Check},
        resource::unread,
    },
    status::{Cause, Finding, Quota, Reason, Topic, Unserved},
};

impl Config {
    /// Returns the nodes that forward without peering.
    pub(super) fn keep_forwarding(
        &self,
        decision: &mut Decision,
        situation: &Situation,
    ) -> Vec<Member> {
        let (Some(region), Some(members)) = (situation.region, &situation.members) else {
            return Vec::new();
        };
        let spec = situation.spec;
        let selected = |labels| {
            spec.forwarders
                .as_ref()
                .is_some_and(|selector| selects(selector, labels))
                && !selects(&spec.routers, labels)
        };
        let forwarder = |(name, node)| {
            let mut member = Member::new(name, node);
            member.check = member
                .node
                .instance
                .as_ref()
                .and_then(|id| Some(self.cloud.checks.get(id)?.0.clone()));
            member.unserved = match &member.node.instance {
                None => Some(Unserved::NoProviderId),
                Some(id) => (member.check == Some(Check::NoInstance))
                    .then(|| Unserved::NoInstance(id.clone())),
            };
            member
        };
        let forwarders: Vec<Member> = self
            .seen
            .nodes
            .iter()
            .filter(|(_, node)| selected(&node.labels))
            .map(forwarder)
            .collect();
        let nodes = members
            .iter()
            .chain(&forwarders)
            .filter_map(|member| Some((member.node.instance.clone()?, member.name.clone())));
        decision.forwarding = forwarding::Orders {
            region: situation.acting.then(|| region.clone()),
            nodes: nodes.collect(),
        };
        forwarders
    }

    pub(super) fn take_inventory(
        &self,
        decision: &mut Decision,
        situation: &Situation,
        forwarders: &[Member],
    ) {
        let declared = matches!(situation.spec.platform, Platform::Manual(_));
        let finding = match &situation.members {
            Some(members) => findings::inventory(
                members,
                forwarders,
                declared || (self.cloud.topology().is_some() && checks_read(members, forwarders)),
                declared,
            ),
            None => Finding::Unknown(unread("the nodes", self.seen.availability(&cluster::NODES))),
        };
        let amiss = matches!(&finding, Finding::Seen(causes) if causes.iter().any(|cause| cause.reason() != Reason::Complete));
        if amiss || !declared || self.settings.api.names().inventory_without_cloud {
            decision.find(Topic::Inventory, finding);
        }
    }

    pub(super) fn keep_peers(
        &mut self,
        decision: &mut Decision,
        situation: &Situation,
        forwarders: &[Member],
        noted: Option<&Region>,
    ) {
        let members = situation.members();
        let mut causes = findings::cloud_failures(
            &self.cloud,
            &members.iter().chain(forwarders).collect::<Vec<_>>(),
        );
        let planned = situation.evidence != Evidence::Unknown
            && self.ledger.availability(FRR_CONFIGURATIONS.kind).is_known();
        if let Some(topology) = self.cloud.topology().filter(|_| planned) {
            let peered: BTreeSet<_> = self.cloud.ours().map(|(_, peer)| peer.address).collect();
            self.memory
                .routers
                .retain(|address, _| peered.contains(address));
            self.memory.routers.extend(
                members
                    .iter()
                    .filter_map(|member| Some((member.address?, member.name.clone()))),
            );
            let departed = self
                .memory
                .routers
                .iter()
                .filter(|(_, name)| members.iter().all(|member| member.name != **name));
            let departed = departed.map(|(address, _)| *address).collect();

            let wanted = PeerOptions {
                asn: situation.spec.local_asn,
                liveness: situation.spec.liveness,
            };
            let applied = |member: &Member| {
                situation
                    .group_of(member)
                    .is_some_and(|group| situation.applied.contains(&group.name))
            };
            let ready = |member: &Member| {
                situation
                    .options(member)
                    .filter(|options| *options == wanted && applied(member))
            };
            let peers = Peers {
                topology,
                cloud: &self.cloud,
                members,
                options: members
                    .iter()
                    .map(|member| situation.options(member))
                    .collect(),
                replace: situation.rollout().replacements(ready, wanted.liveness),
                departed: &departed,
                prune: situation.prune,
            };
            let concerned = self
                .cloud
                .endpoints
                .keys()
                .chain(topology.available().map(|endpoint| endpoint.id));
            let orders: BTreeMap<_, _> =
                concerned.map(|id| (id.clone(), peers.orders(id))).collect();
            decision.overview.quotas = peers
                .quotas()
                .into_iter()
                .chain(self.routings.over_quota.then_some(Quota::Routes))
                .collect();
            causes.extend(findings::peer_causes(
                &self.cloud,
                members,
                forwarders,
                wanted,
                &orders,
            ));
            if situation.life.paused && !causes.is_empty() {
                causes.push(Cause::Paused);
            }
            if situation.acting && noted == situation.region {
                decision.orders = orders;
            }
        }
        let known = !causes.is_empty() || (planned && checks_read(members, forwarders));
        causes.extend(naming(decision.overview.quotas.clone(), Cause::Quota));
        decision.find(
            Topic::Reconciled,
            if known {
                Finding::or_fine(causes, Reason::Reconciled)
            } else {
                Finding::Unknown(Cause::Unread("the peers and instances", None))
            },
        );
    }
}

fn checks_read(members: &[Member], forwarders: &[Member]) -> bool {
    members
        .iter()
        .chain(forwarders)
        .all(|member| member.check.is_some() || member.node.instance.is_none())
}
