//! The hop to the VM or pod, and the hops that its replies take.

use super::{Destination, Evidence, Target, Workload, search::noun};
use crate::{
    api::AUTO_FORWARDING,
    cloud::Provider,
    cluster::{Binding, Fact, NODES, NodeName, VMS},
    doctor::{Check, Outcome},
    operator::messages::ForwardingState,
    runtime::Availability,
    status::NotForwarding,
    text::few,
};

const BINDING_REMEDY: &str =
    "Give the interface `binding: {name: l2bridge}` on the pod network, and restart the VM.";

impl<'a> Evidence<'a> {
    /// With the one VM or pod that the traffic is for, if there is one.
    pub(super) fn workload_hop(&self, to: Option<Destination>) -> (Option<&'a Workload>, Check) {
        let found = &self.search.found;
        let network = to.and_then(|to| to.network).map(|(network, _)| network);
        // Networks that are not advertised may have the same addresses.
        let is_elsewhere = |workload: &Workload| {
            network.is_some_and(|network| self.is_on(workload, network) == Some(false))
        };
        let mut here: Vec<&Workload> = found
            .iter()
            .filter(|workload| !is_elsewhere(workload))
            .collect();
        if matches!(self.search.target, Target::Named(_)) && found.first().is_some_and(is_elsewhere)
        {
            here.clear();
        }
        // A VM's launcher pods have its address too.
        if here.iter().any(|workload| workload.binding.is_some()) {
            here.retain(|workload| workload.binding.is_some());
        }
        let workload = match (&here[..], found.first()) {
            ([], None) => return (None, self.not_found()),
            ([], Some(stranger)) => {
                let detail = format!(
                    "{stranger} has the address, but its namespace is not on that network."
                );
                let remedy = "A namespace needs the network's labels from when it is created.";
                return (
                    None,
                    Check::new(noun(&stranger.key), Outcome::Fail, detail, remedy),
                );
            }
            ([only], _) => *only,
            ([first, ..], _) => {
                let detail = format!("More than one has the address: {}.", few(&here, ", "));
                // Without the VMs, the two launcher pods of a migration look like this.
                let result = if self.search.vms.is_known() {
                    Outcome::Fail
                } else {
                    Outcome::Warn
                };
                return (
                    Some(first),
                    Check::new(
                        noun(&first.key),
                        result,
                        detail,
                        "Give each its own address.",
                    ),
                );
            }
        };
        let name = noun(&workload.key);
        let check = match (to, &workload.node) {
            (Some(to), Some(node)) if workload.is_running => Check::pass(
                name,
                &format!("{workload} runs on {node}, with {}.", to.address),
            ),
            (None, Some(_)) if workload.is_running => Check::new(
                name,
                Outcome::Fail,
                format!("{workload} reports no address on the pod network."),
                "See its status.interfaces.",
            ),
            _ => Check::new(
                name,
                Outcome::Fail,
                format!("{workload} is not running."),
                "See its status and its Events.",
            ),
        };
        (Some(workload), check)
    }

    fn not_found(&self) -> Check {
        let search = self.search;
        let (vms, pods) = (("VMs", &search.vms), ("pods", &search.pods));
        let (name, searched, detail) = match &search.target {
            Target::Address(address) => (
                "VM",
                vec![vms, pods],
                format!("No VM or pod has {address}."),
            ),
            Target::Named(key) => {
                let name = noun(key);
                let detail = format!(
                    "No {name} {} is running in {}.",
                    key.name(),
                    key.namespace().unwrap_or_default()
                );
                (
                    name,
                    vec![if key.kind() == VMS.kind { vms } else { pods }],
                    detail,
                )
            }
        };
        let unseen = searched
            .into_iter()
            .filter_map(|(kind, availability)| match availability {
                Availability::Listed => None,
                Availability::Missing => Some(format!("{kind}, because KubeVirt is not installed")),
                Availability::Failing(why) => Some(format!("{kind}: {why}")),
                Availability::Forbidden | Availability::Unknown => {
                    Some(format!("{kind}, which this identity may not list"))
                }
            });
        match few(unseen, "; nor ") {
            unseen if unseen.is_empty() => Check::new(
                name,
                Outcome::Fail,
                detail,
                "Check the name or the address, and that it has been started.",
            ),
            unseen => Check::unanswered(
                name,
                format!("It was not found. Cannot see {unseen}."),
                "Look for it by other means.",
            ),
        }
    }

    pub(super) fn path_back(&self, workload: Option<&Workload>) -> Vec<Check> {
        let placed = workload.and_then(|workload| workload.node.as_ref());
        let mut hops = match workload {
            Some(pod) if self.hides_a_vm(pod) => vec![Check::unanswered(
                "binding",
                format!("{pod} runs a VM, and the VMs cannot be listed."),
                "Use an identity that may list virtualmachineinstances.",
            )],
            Some(workload) => Vec::from_iter(workload.binding.as_ref().map(binding)),
            None => vec![Check::skipped("binding", "No VM was found.")],
        };
        match placed {
            Some(node) => hops.extend([self.node(node), self.forwarding("node forwarding", node)]),
            None => hops.extend(
                ["node", "node forwarding"]
                    .map(|name| Check::skipped(name, "Its node is not known.")),
            ),
        }
        hops
    }

    fn hides_a_vm(&self, workload: &Workload) -> bool {
        let are_seen = matches!(
            self.search.vms,
            Availability::Listed | Availability::Missing
        );
        !are_seen && workload.binding.is_none() && workload.key.name().starts_with("virt-launcher-")
    }

    fn node(&self, name: &NodeName) -> Check {
        const NAME: &str = "node";
        let cluster = self.inspection.cluster();
        let fail = |problem| {
            Check::new(
                NAME,
                Outcome::Fail,
                format!("{name} {problem}."),
                "Bring the node back, or start the workload on another.",
            )
        };
        match cluster.facts.get(&NODES.key(name.as_str())) {
            Some(Fact::Node(node)) if node.not_ready => fail("is not Ready"),
            Some(_) => Check::pass(
                NAME,
                &format!("Its replies leave by {name}, which is Ready."),
            ),
            None if cluster.unlisted.contains_key(NODES.kind) => {
                Check::unanswered(NAME, "Cannot list the nodes.", "Use an identity that may.")
            }
            None => fail("is gone"),
        }
    }

    pub(super) fn forwarding(&self, hop: &str, node: &NodeName) -> Check {
        let of_router = self
            .router(node)
            .and_then(|router| router.forwarding.as_ref());
        let state = match of_router {
            Some(state) if state.forwards() => Some(Ok(())),
            Some(ForwardingState::Disabled) => Some(Err(NotForwarding::Pending)),
            _ => self.inspection.forwarding.get(node).cloned(),
        };
        let provider = self.inspection.peering.provider.unwrap_or(Provider::Aws);
        let [(setting, blocking), (_, forwarding)] =
            [false, true].map(|forwards| provider.forwarding_setting(forwards));
        let drops = format!(
            "{node} has {setting} {blocking}, so the cloud drops the packets that it forwards."
        );
        let (detail, remedy) = match state {
            None if self.inspection.peering.has_cloud
                && self.inspection.failed_reads.is_empty() =>
            {
                return Check::skipped(
                    hop,
                    "Its instance is read only if it runs a pod of an advertised network.",
                );
            }
            None => return self.unseen_in_cloud(hop),
            Some(Ok(())) => {
                return Check::pass(hop, &format!("{node} has {setting} {forwarding}."));
            }
            Some(Err(NotForwarding::Pending | NotForwarding::Failed(_))) => (
                drops,
                format!(
                    "The operator turns it {forwarding}. See `peerkeeper history {node}` for why it has not."
                ),
            ),
            Some(Err(NotForwarding::NotSelected)) => (
                drops,
                format!(
                    "Add the node to spec.forwardingNodeSelector, or remove the annotation {AUTO_FORWARDING}."
                ),
            ),
            Some(Err(NotForwarding::Ineligible(why))) => (
                format!("{node} {why}."),
                "Fix or replace the node.".to_owned(),
            ),
        };
        Check::new(hop, Outcome::Fail, detail, &remedy)
    }
}

fn binding(binding: &Binding) -> Check {
    const NAME: &str = "binding";
    let (result, detail) = match binding {
        Binding::Plugin(name) if matches!(&**name, "l2bridge" | "passt") => {
            return Check::pass(NAME, &format!("The guest has its address through {name}."));
        }
        Binding::Plugin(name) => (
            Outcome::Warn,
            format!("It is not known whether the plugin {name} gives the guest its pod's address."),
        ),
        Binding::Other => (
            Outcome::Warn,
            "The interface has no binding plugin, which a user-defined network needs.".to_owned(),
        ),
        Binding::Masquerade => (
            Outcome::Fail,
            "The interface uses masquerade, which hides the guest behind NAT in its pod."
                .to_owned(),
        ),
        Binding::NoPodNetwork => (
            Outcome::Fail,
            "The VM has no interface on the pod network.".to_owned(),
        ),
    };
    Check::new(NAME, result, detail, BINDING_REMEDY)
}
