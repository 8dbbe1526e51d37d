//! One decision for a valid configuration: what it takes to make the peering so, and how it stands.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    Config, Decision, findings,
    findings::naming,
    frr_objects::Objects,
    groups::{self, Planned},
    peers::Peers,
    rollout::{Evidence, Rollout},
    roster::{self, Member},
};
use crate::{
    Time,
    api::{CONFIG_NAME, ConfigSpec, Platform},
    cloud::{PeerId, PeerOptions, Region},
    cluster::{self, FRR_CONFIGURATIONS, ZONE_LABEL, ovn, selects},
    object::Wish,
    operator::{
        forwarding::{self, Check},
        networks::{Gate, Peering},
        resource::{Life, unread, unwritable},
    },
    runtime::Availability,
    status::{Cause, Finding, Quota, Reason, Topic, Unserved},
};

/// What the steps of one decision share.
struct Situation<'a> {
    life: &'a Life,
    spec: &'a ConfigSpec,
    /// Whether anything may be changed.
    acting: bool,
    /// The region, if peers are wanted in it.
    region: Option<&'a Region>,
    /// `None` until the nodes are listed.
    members: Option<Vec<Member>>,
    evidence: Evidence,
    doomed: BTreeSet<PeerId>,
    groups: Vec<Planned>,
    applied: Vec<String>,
    /// Whether the spec and the world are clear enough for anything to be deleted.
    prune: bool,
}

impl Situation<'_> {
    fn members(&self) -> &[Member] {
        self.members.as_deref().unwrap_or_default()
    }

    fn rollout(&self) -> Rollout<'_> {
        Rollout { members: self.members(), evidence: self.evidence, doomed: &self.doomed }
    }

    fn group_of(&self, member: &Member) -> Option<&Planned> {
        self.groups.iter().find(|group| group.zone.is_some() && group.zone == member.zone)
    }

    /// What a node's new peers should be like just now: as its zone's FRRConfiguration is, or is about to be.
    fn options(&self, member: &Member) -> Option<PeerOptions> {
        let group = self.group_of(member)?;
        let asn = if group.held { group.stored_asn? } else { group.wanted.asn };
        Some(PeerOptions { asn, liveness: self.spec.liveness })
    }
}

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
        decision.find(Topic::FrrRunning, findings::frr_running(&self.seen, unmanaged));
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
            (Platform::Manual(_), Availability::Missing | Availability::Forbidden) => Evidence::NoSource,
            (Platform::Aws(_), _) if self.cloud.peers_known() && self.cloud.topology().is_some() => {
                Evidence::Listing { current: self.cloud.is_current() }
            }
            _ => Evidence::Unknown,
        };
        let doomed = self.cloud.endpoints.values().flat_map(|delegate| &delegate.orders.replace).cloned().collect();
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
            prune: false,
        };

        self.keep_frr(decision, &mut situation, now);
        let forwarders = self.keep_forwarding(decision, &situation);
        self.take_inventory(decision, &situation, &forwarders);
        match leftovers {
            Some(finding) => decision.find(Topic::Reconciled, finding),
            None if matches!(spec.platform, Platform::Aws(_)) => {
                self.keep_peers(decision, &situation, &forwarders, noted)
            }
            None => {}
        }
        let sessions = findings::sessions(
            situation.members(),
            evidence,
            spec.liveness,
            |member| situation.options(member),
            &self.seen,
        );
        decision.find(Topic::Sessions, sessions);

        decision.peering = self.peering_of(decision, &situation);
        let selectors =
            situation.groups.iter().map(|group| &group.wanted.selector).chain([&spec.routers]).chain(&spec.forwarders);
        let keys = selectors
            .flat_map(BTreeMap::keys)
            .chain(self.existing.values().flat_map(|stored| stored.router.selector.keys()));
        self.label_keys = keys.cloned().chain([ZONE_LABEL.to_owned()]).collect();
        decision.overview.members = situation.members.unwrap_or_default();
    }

    /// Returns whether the network operator is unmanaged, and so will not act on the patch.
    fn enable_frr(&mut self, decision: &mut Decision, life: &Life, acting: bool) -> bool {
        let (key, availability) = (cluster::NETWORK.key(CONFIG_NAME), self.ledger.availability(cluster::NETWORK.kind));
        let Some(operator) = self.ledger.get(&key).map(|object| ovn::NetworkOperator::read(object)) else {
            let finding = if availability.is_known() {
                Cause::NoNetworkOperator.into()
            } else {
                Finding::Unknown(unread("the network operator's settings", availability))
            };
            decision.find(Topic::Patched, finding);
            return false;
        };
        self.memory.found_enabled.get_or_insert((operator.frr_enabled, operator.advertisements_enabled));
        let cause = match unwritable(&self.ledger, &key, Reason::PatchFailed) {
            _ if operator.frr_enabled && operator.advertisements_enabled => Cause::Fine(Reason::Patched),
            _ if life.paused => Cause::Paused,
            trouble => trouble.unwrap_or(Cause::Applying(vec!["the network operator's settings".into()])),
        };
        decision.find(Topic::Patched, cause);
        decision.wishes.extend(acting.then(|| (key, Wish::default().shaped(ovn::NetworkOperator::enabling_shape()))));
        operator.unmanaged
    }

    /// The region in which peers are wanted, and what is left to say of peers in one where they no longer are.
    fn choose_region<'a>(
        &mut self,
        decision: &mut Decision,
        spec: &'a ConfigSpec,
        acting: bool,
    ) -> (Option<&'a Region>, Option<Finding>) {
        let aws = if let Platform::Aws(aws) = &spec.platform { Some(aws) } else { None };
        if let Some(former) = self.memory.region.clone().filter(|former| aws.is_none_or(|aws| aws.region != *former)) {
            // A changed region is more likely a slip than a move, so its peers are not deleted for it.
            if let Some(left) = self.clear_region(decision, &former, acting && aws.is_none()) {
                decision.findings.extend(aws.map(|_| (Topic::Discovered, Cause::RegionChanged(former).into())));
                return (None, aws.is_none().then_some(left));
            }
            self.memory.region = None;
            decision.sweep = Default::default();
        }
        let Some(aws) = aws else {
            decision.commands.extend(self.cloud.look_at(None));
            return (None, None);
        };
        let finding = self.look(decision, &aws.region, aws.route_servers.clone()).err();
        decision.find(Topic::Discovered, finding.unwrap_or_else(|| findings::discovered(&self.cloud)));
        if self.cloud.topology().is_some_and(|topology| !topology.servers.is_empty()) {
            self.memory.region = Some(aws.region.clone());
        }
        (Some(&aws.region), None)
    }

    fn plan_groups(&mut self, decision: &mut Decision, situation: &mut Situation, now: Time) -> Option<Vec<Cause>> {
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
        let anyone = groups.iter().any(|group| group.members(situation.members()).next().is_some());
        for group in groups.iter_mut() {
            let stored = self.existing.get(&group.name).map(|stored| &stored.router.selector);
            let in_use = |stored: &cluster::Selector| {
                situation.members.is_none() || self.seen.nodes.values().any(|node| stored.matches(&node.labels))
            };
            let emptied =
                !anyone && stored.is_some_and(|stored| stored.match_labels != group.wanted.selector && in_use(stored));
            causes.extend(
                (emptied && situation.members.is_some() && !causes.contains(&Cause::SelectorHeld))
                    .then_some(Cause::SelectorHeld),
            );
            group.held |= emptied || !whole;
        }
        situation.prune = whole && causes.is_empty() && !situation.members().is_empty();

        let progress = situation.rollout().advance_asn(&mut groups, &self.memory.groups, spec.local_asn, now);
        causes.extend(progress.cause);
        decision.wake_at(progress.wake);
        self.memory.groups.retain(|name, _| groups.iter().any(|group| group.name == *name));
        for group in &groups {
            let memory = self
                .memory
                .groups
                .entry(group.name.clone())
                .or_insert_with(|| groups::Memory { changed: now, ..Default::default() });
            (memory.zone, memory.asn) =
                (group.zone.clone(), (situation.acting && !group.held).then_some(group.wanted.asn));
        }
        situation.groups = groups;
        Some(causes)
    }

    fn keep_frr(&mut self, decision: &mut Decision, situation: &mut Situation, now: Time) {
        let names = self.settings.api.names();
        let planned = self.plan_groups(decision, situation, now);
        let availability = self.ledger.availability(FRR_CONFIGURATIONS.kind).clone();
        let mut causes = match (planned, &availability) {
            (_, Availability::Missing) => {
                return decision.find(Topic::Applied, Cause::NotServed(Reason::WaitingForFRR, "FRRConfigurations"));
            }
            (None, _) if availability.is_known() => {
                return decision.find(Topic::Applied, Finding::Unknown(Cause::Unread("the route servers", None)));
            }
            (None, _) => {
                return decision.find(Topic::Applied, Finding::Unknown(unread("the FRRConfigurations", &availability)));
            }
            (Some(causes), _) => causes,
        };
        let unserved = self.settings.api.other().names().configs();
        if names
            .predecessor
            .is_some_and(|names| self.existing.values().any(|stored| stored.manager.as_deref() == Some(names.manager)))
        {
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
            prune: situation.prune && (situation.evidence != Evidence::Unknown || situation.region.is_none()),
            prune_inherited: self.seen.availability(&unserved).is_known() && self.seen.unserved_configs.is_empty(),
        }
        .decide(&mut self.memory.groups);

        // The first object waits for frr-k8s. After that, a sick pod stalls nothing.
        let started = !self.seen.running_pods.is_empty()
            || self.has_frr_objects()
            || self.wished.iter().any(|key| key.kind() == FRR_CONFIGURATIONS.kind);
        if situation.acting && started {
            decision.wishes.extend(outcome.wishes);
        }
        causes.extend(outcome.causes);
        causes.extend(naming(outcome.unapplied, |names| {
            if situation.life.paused { Cause::Paused } else { Cause::Applying(names) }
        }));
        let failed = situation
            .members()
            .iter()
            .filter_map(|member| Some((member.name.clone(), self.seen.failed_reloads.get(&member.name)?.clone())));
        causes.extend(naming(failed, Cause::ReloadFailed));
        situation.applied = outcome.applied;

        let states = self.seen.availability(&cluster::NODE_STATES);
        let unknown = match causes.is_empty() {
            true if situation.members.is_none() => Some(unread("the nodes", self.seen.availability(&cluster::NODES))),
            true if *states == Availability::Unknown => Some(unread("the FRRNodeStates", states)),
            true if situation.groups.iter().any(|group| group.held) => Some(Cause::Unread("the route servers", None)),
            _ => None,
        };
        decision
            .find(Topic::Applied, unknown.map_or_else(|| Finding::or_fine(causes, Reason::Applied), Finding::Unknown));
    }

    fn has_frr_objects(&self) -> bool {
        self.existing.values().any(|stored| stored.manager.as_deref() == Some(self.settings.api.names().manager))
    }

    /// Returns the nodes that forward without peering.
    fn keep_forwarding(&self, decision: &mut Decision, situation: &Situation) -> Vec<Member> {
        let (Some(region), Some(members)) = (situation.region, &situation.members) else { return Vec::new() };
        let spec = situation.spec;
        let selected = |labels| {
            spec.forwarders.as_ref().is_some_and(|selector| selects(selector, labels))
                && !selects(&spec.routers, labels)
        };
        let forwarder = |(name, node)| {
            let mut member = Member::new(name, node);
            member.check = member.node.instance.as_ref().and_then(|id| Some(self.cloud.checks.get(id)?.0.clone()));
            member.unserved = match &member.node.instance {
                None => Some(Unserved::NoProviderId),
                Some(id) => (member.check == Some(Check::NoInstance)).then(|| Unserved::NoInstance(id.clone())),
            };
            member
        };
        let forwarders: Vec<Member> =
            self.seen.nodes.iter().filter(|(_, node)| selected(&node.labels)).map(forwarder).collect();
        let nodes = members
            .iter()
            .chain(&forwarders)
            .filter_map(|member| Some((member.node.instance.clone()?, member.name.clone())));
        decision.forwarding =
            forwarding::Orders { region: situation.acting.then(|| region.clone()), nodes: nodes.collect() };
        forwarders
    }

    fn take_inventory(&self, decision: &mut Decision, situation: &Situation, forwarders: &[Member]) {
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
        let amiss =
            matches!(&finding, Finding::Seen(causes) if causes.iter().any(|cause| cause.reason() != Reason::Complete));
        if amiss || !declared || self.settings.api.names().inventory_without_cloud {
            decision.find(Topic::Inventory, finding);
        }
    }

    fn keep_peers(
        &mut self,
        decision: &mut Decision,
        situation: &Situation,
        forwarders: &[Member],
        noted: Option<&Region>,
    ) {
        let members = situation.members();
        let mut causes = findings::cloud_failures(&self.cloud, &members.iter().chain(forwarders).collect::<Vec<_>>());
        let planned =
            situation.evidence != Evidence::Unknown && self.ledger.availability(FRR_CONFIGURATIONS.kind).is_known();
        if let Some(topology) = self.cloud.topology().filter(|_| planned) {
            let peered: BTreeSet<_> = self.cloud.ours().map(|(_, peer)| peer.address).collect();
            self.memory.routers.retain(|address, _| peered.contains(address));
            self.memory
                .routers
                .extend(members.iter().filter_map(|member| Some((member.address?, member.name.clone()))));
            let departed =
                self.memory.routers.iter().filter(|(_, name)| members.iter().all(|member| member.name != **name));
            let departed = departed.map(|(address, _)| *address).collect();

            let wanted = PeerOptions { asn: situation.spec.local_asn, liveness: situation.spec.liveness };
            let applied = |member: &Member| {
                situation.group_of(member).is_some_and(|group| situation.applied.contains(&group.name))
            };
            let ready =
                |member: &Member| situation.options(member).filter(|options| *options == wanted && applied(member));
            let peers = Peers {
                topology,
                cloud: &self.cloud,
                members,
                options: members.iter().map(|member| situation.options(member)).collect(),
                replace: situation.rollout().replacements(ready, wanted.liveness),
                departed: &departed,
                prune: situation.prune,
            };
            let concerned = self.cloud.endpoints.keys().chain(topology.available().map(|endpoint| endpoint.id));
            let orders: BTreeMap<_, _> = concerned.map(|id| (id.clone(), peers.orders(id))).collect();
            decision.overview.quotas =
                peers.quotas().into_iter().chain(self.routings.over_quota.then_some(Quota::Routes)).collect();
            causes.extend(findings::peer_causes(&self.cloud, members, forwarders, wanted, &orders));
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

    /// What the networks need to know. `discovered`: the VPC's subnets are as known as they are going to be.
    pub(super) fn peering(&self, decision: &Decision, discovered: bool) -> Peering {
        let operator =
            self.ledger.get(&cluster::NETWORK.key(CONFIG_NAME)).map(|object| ovn::NetworkOperator::read(object));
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
            reserved: operator.into_iter().flat_map(|operator| operator.reserved).chain(vpc).collect(),
            ..decision.peering.clone()
        }
    }

    fn peering_of(&self, decision: &Decision, situation: &Situation) -> Peering {
        let undiscovered = decision
            .findings
            .iter()
            .any(|(topic, finding)| *topic == Topic::Discovered && matches!(finding, Finding::Unknown(_)));
        let mut peering = self.peering(decision, !undiscovered);
        if peering.gate == Gate::Open
            && situation.groups.iter().any(|group| !group.held && !self.existing.contains_key(&group.name))
        {
            peering.gate = Gate::NotApplied;
        }
        let mut links = situation.members().iter().flat_map(|member| &member.links).peekable();
        peering.cloud = matches!(situation.spec.platform, Platform::Aws(_));
        peering.sessions = match situation.evidence {
            Evidence::Unknown => None,
            Evidence::NoSource => Some(true),
            Evidence::SessionStates => Some(links.peek().is_none() || links.any(|link| link.up == Some(true))),
            Evidence::Listing { .. } => {
                Some(links.any(|link| link.up == Some(true)) || self.cloud.ours().any(|(_, peer)| peer.is_up()))
            }
        };
        peering
    }
}

fn checks_read(members: &[Member], forwarders: &[Member]) -> bool {
    members.iter().chain(forwarders).all(|member| member.check.is_some() || member.node.instance.is_none())
}
