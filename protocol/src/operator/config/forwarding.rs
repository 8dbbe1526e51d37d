//! Which nodes must forward packets that are not addressed to them.
//!
//! A pod's packets leave by its own node, with the pod's address. So besides the routers and the
//! nodes of `spec.forwardingNodeSelector`, every node that runs a pod of an advertised network must.

use std::collections::BTreeSet;

use super::{
    observed::Observed,
    router_node::{RouterNode, Routers},
    routers::with_instance,
};
use crate::{
    cloud::Location,
    cluster::NodeName,
    operator::messages::{DesiredForwarding, ForwardingState, NodeForwarding},
    status::NotForwarding,
};

#[derive(Default)]
pub(super) struct ForwardingPlan {
    pub desired: DesiredForwarding,
    /// For the routings' conditions.
    pub of_workloads: NodeForwarding,
    /// The nodes that run such a pod, or did.
    pub workload_nodes: BTreeSet<NodeName>,
}

/// `location` is `None` if nothing may be written.
pub(super) fn plan(
    observed: &Observed,
    routers: &Routers,
    location: Option<&Location>,
) -> ForwardingPlan {
    let mut plan = ForwardingPlan::default();
    plan.desired.location = location.cloned();
    for router in routers.with_forwarders() {
        if let Some(instance) = &router.node.instance {
            plan.desired
                .nodes
                .insert(instance.clone(), router.name.clone());
        }
    }

    let in_use = &observed.routings.workload_nodes;
    let is_unreadable = observed
        .cloud
        .view()
        .is_some_and(|view| view.instances_failure.is_some());
    for name in in_use.keys().chain(&observed.memory.workload_nodes) {
        let Some(node) = observed.facts.nodes.get(name) else {
            // A pod can outlast its node.
            plan.of_workloads
                .extend(in_use.contains_key(name).then(|| (name.clone(), Ok(()))));
            continue;
        };
        if !plan.workload_nodes.insert(name.clone()) {
            continue;
        }
        let mut is_read_only = false;
        if let Some(instance) = &node.instance
            && !plan.desired.nodes.contains_key(instance)
        {
            plan.desired.nodes.insert(instance.clone(), name.clone());
            is_read_only = observed.memory.no_auto_forwarding || in_use.get(name) != Some(&true);
            if is_read_only {
                plan.desired.read_only.insert(instance.clone());
            }
        }
        let is_left_out = is_read_only && observed.memory.no_auto_forwarding;
        let state = state(&with_instance(observed, name, node), is_left_out);
        if let Some(state) = state.filter(|_| in_use.contains_key(name) && !is_unreadable) {
            plan.of_workloads.insert(name.clone(), state);
        }
    }
    plan
}

/// `None` until its instance has been read.
fn state(node: &RouterNode, is_left_out: bool) -> Option<Result<(), NotForwarding>> {
    if let Some(why) = &node.ineligible {
        return Some(Err(NotForwarding::Ineligible(why.clone())));
    }
    Some(match node.forwarding.as_ref()? {
        state if state.forwards() => Ok(()),
        ForwardingState::Failed(failure) if !failure.action.is_write() && !failure.is_denied() => {
            return None;
        }
        _ if is_left_out => Err(NotForwarding::NotSelected),
        ForwardingState::Failed(failure) => Err(NotForwarding::Failed(failure.clone())),
        ForwardingState::Disabled
        | ForwardingState::NoInstance
        | ForwardingState::Terminated
        | ForwardingState::JustEnabled
        | ForwardingState::Enabled => Err(NotForwarding::Pending),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::operator::config::samples::Cluster;

    /// Node 1 runs a pod, and node 2 does not. Neither forwards.
    fn cluster() -> Cluster {
        let mut cluster = Cluster::with_nodes(&[(1, "a"), (2, "a")]);
        for instance in cluster.cloud.forwarding.values_mut() {
            instance.state = ForwardingState::Disabled;
        }
        cluster
            .routings
            .workload_nodes
            .insert("node-1".into(), true);
        cluster
    }

    fn written(cluster: &Cluster) -> Vec<String> {
        let desired = plan(&cluster.observed(), &Routers::default(), None).desired;
        let written = desired
            .nodes
            .keys()
            .filter(|id| !desired.read_only.contains(id));
        written.map(ToString::to_string).collect()
    }

    #[test]
    fn a_node_is_made_to_forward_only_while_it_runs_a_pod() {
        let mut cluster = cluster();
        assert_eq!(written(&cluster), ["i-1"]);
        cluster.memory.workload_nodes.insert("node-1".into());
        cluster.routings.workload_nodes.clear();
        assert!(written(&cluster).is_empty());
    }

    #[test]
    fn opting_out_writes_nothing_and_still_tells_the_routing() {
        let mut cluster = cluster();
        cluster.memory.no_auto_forwarding = true;
        assert!(written(&cluster).is_empty());
        let states = plan(&cluster.observed(), &Routers::default(), None).of_workloads;
        assert_eq!(
            states,
            [("node-1".into(), Err(NotForwarding::NotSelected))].into()
        );
    }
}
