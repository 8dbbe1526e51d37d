//! Which parts of the cloud a survey reads.

use std::collections::BTreeSet;

use super::PeerSync;
use crate::{
    Time,
    cloud::{Failure, InstanceId, SurveyPlan},
    operator::messages::{Address, Scope},
};

/// The resync intervals between two reads of what a cloud has read slowly. The read comes with the
/// tick after that, so within five.
const SLOW_TICK: u32 = 4;

impl PeerSync {
    /// A survey that is not full reads only the parts that are in doubt.
    pub(super) fn plan_survey(&self, scope: Scope, is_full: bool, now: Time) -> SurveyPlan {
        let known = &self.known;
        let topology_in_doubt = known.topology.value.is_none()
            || known.peers.failure.is_some()
            || known.topology_is_unsettled();
        let requests = || self.requests.iter().map(|(_, request)| request);
        let live_peers = known.all_peers().filter(|peer| peer.state.is_alive());
        let expected = requests()
            .flat_map(|request| &request.peers)
            .chain(live_peers.map(|peer| &peer.id));
        let instances = known
            .instances
            .value
            .iter()
            .flat_map(|found| found.values().flatten());
        SurveyPlan {
            began: now,
            topology: !scope.servers.is_empty() && (is_full || topology_in_doubt),
            known_blocks: known.recent_blocks(now),
            instances: self.instances_to_read(is_full, now),
            routes: self.reads_routes(is_full, now),
            expected: expected.cloned().collect(),
            routers: instances
                .filter_map(|instance| instance.interface()?.address)
                .collect(),
            operations: requests()
                .flat_map(|request| &request.operations)
                .cloned()
                .collect(),
            nodes: requests()
                .flat_map(|request| &request.nodes)
                .cloned()
                .collect(),
            location: scope.location,
            tag: scope.tag,
            servers: scope.servers,
        }
    }

    fn slow_tick_is_due(&self, last: Option<Time>, now: Time) -> bool {
        last.is_none_or(|last| now.since(last) >= self.resync * SLOW_TICK)
    }

    /// They are in order.
    fn instances_to_read(&self, is_full: bool, now: Time) -> Vec<InstanceId> {
        let (known, wanted) = (&self.known, self.requested_instances());
        let is_requested = self.requested_times().any(|after| after <= now);
        let is_due = is_full || is_requested || known.instances_are_unsettled();
        if !self
            .capabilities()
            .is_some_and(|cloud| cloud.reads_instances_slowly)
        {
            return if is_due { wanted.to_vec() } else { Vec::new() };
        }
        if known.instances.failure.is_some() || self.slow_tick_is_due(known.all_instances_at, now) {
            return wanted.to_vec();
        }
        let recheck: BTreeSet<&InstanceId> = self
            .requests
            .iter()
            .flat_map(|(_, request)| &request.recheck)
            .collect();
        let is_in_doubt =
            |id: &&InstanceId| recheck.contains(id) || (is_due && !known.is_settled(id));
        let in_doubt: Vec<InstanceId> = wanted.iter().filter(is_in_doubt).cloned().collect();
        // Only a survey that reads instances answers the forwarding machine.
        let awaits_answer = self
            .request_of(&Address::Forwarding)
            .is_some_and(|request| request.after.is_some());
        if in_doubt.is_empty() && awaits_answer {
            wanted.to_vec()
        } else {
            in_doubt
        }
    }

    fn reads_routes(&self, is_full: bool, now: Time) -> bool {
        if !self.route_interest.wanted {
            return false;
        }
        let failure = self.known.announcements.failure.as_ref();
        let is_denied = failure.is_some_and(Failure::is_denied);
        if !self
            .capabilities()
            .is_some_and(|cloud| cloud.reads_routes_slowly)
        {
            return is_full || !is_denied;
        }
        let request = |who| self.request_of(&who);
        let is_requested = [Address::Config, Address::Networks]
            .into_iter()
            .filter_map(request)
            .any(|request| request.busy || request.after.is_some());
        let is_in_doubt =
            failure.is_some() || self.route_interest.missing || self.routes_may_have_changed;
        self.slow_tick_is_due(self.known.routes_at, now)
            || ((is_requested || is_in_doubt) && !is_denied)
    }

    /// When the last listing began, or the last read of the routes if that is older and counts.
    pub(super) fn listed_with_routes_at(&self) -> Option<Time> {
        let known = &self.known;
        let is_slow = self
            .capabilities()
            .is_some_and(|cloud| cloud.reads_routes_slowly);
        let is_denied = known
            .routes
            .failure
            .as_ref()
            .is_some_and(Failure::is_denied);
        let routes_at = known.routes_at.filter(|_| is_slow && !is_denied);
        let listed_at = known.listed_at?;
        Some(routes_at.map_or(listed_at, |at| at.min(listed_at)))
    }
}
