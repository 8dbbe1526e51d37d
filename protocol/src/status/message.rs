//! Causes in words: what is wrong, where, and what to try.

use std::fmt::{self, Display, Formatter};

use super::{
    cause::{Cause, Ineligible, NotForwarding, Overlapped, Quota},
    cloud_message,
    reason::Reason,
};
use crate::{
    api::{AUTO_FORWARDING, DRAIN, HOLD_TIME, ORPHAN, PAUSED, REGION},
    cloud::{Provider, ROUTES_PER_SERVER, Route},
    cluster::{FRR_NAMESPACE, ovn},
    labels::ZONE_LABEL,
    text::{FEW, few},
};

fn list<T: Display>(items: impl IntoIterator<Item = T>) -> String {
    few(items, ", ")
}

impl Display for Ineligible {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoAddress => f.write_str("has no IPv4 InternalIP"),
            Self::NoZone => write!(f, "has no label {ZONE_LABEL}"),
            Self::NoProviderId => f.write_str("has no providerID that names an instance"),
            Self::NoInstance(id) => write!(
                f,
                "is instance {id}, which the cloud does not list as alive"
            ),
            Self::Terminated(id) => write!(f, "is instance {id}, which is terminated"),
            Self::AddressNotForwarding(address) => write!(
                f,
                "has the address {address}, which is on no interface of its instance that forwards"
            ),
            Self::NoEndpointInSubnet(subnet) => write!(
                f,
                "is in {subnet}, which has no available route server endpoint or router interface"
            ),
            Self::NoPrimaryAddress => {
                f.write_str("has several addresses, and none is that of its primary interface")
            }
            Self::NoEndpoint(zone) => write!(
                f,
                "is in {zone}, which has no available route server endpoint"
            ),
            Self::GroupsClash(neighbor) => {
                write!(f, "is in two groups that disagree about {neighbor}")
            }
        }
    }
}

impl Display for NotForwarding {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pending => f.write_str("is about to forward"),
            Self::Failed(failure) => write!(f, "cannot be made to forward: {failure}"),
            Self::NotSelected => write!(f, "is in no selector, and {AUTO_FORWARDING} is false"),
            Self::Ineligible(why) => why.fmt(f),
        }
    }
}

impl Display for Quota {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::PeersPerSet { set, peers, limit } => {
                write!(f, "{set} would have {peers} peers (default quota {limit})")
            }
            Self::PeersPerPrefix {
                server,
                peers,
                limit,
            } => write!(
                f,
                "{peers} peers of {server} would announce each prefix (limit {limit})"
            ),
            Self::Routes { limit } => write!(
                f,
                "the networks have more than {limit} prefixes (limit {limit})"
            ),
        }
    }
}

impl Display for Overlapped {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Routing(name) => write!(f, "routing {name}"),
            Self::Network(name) => write!(f, "the advertised network {name}"),
            Self::Reserved(what) => what.fmt(f),
        }
    }
}

fn fine(reason: Reason) -> &'static str {
    match reason {
        Reason::Patched => "FRR and route advertisements are enabled.",
        Reason::Ready => "frr-k8s is running.",
        Reason::Discovered => "The cloud's BGP neighbors are known.",
        Reason::Applied => "The FRRConfigurations are up to date.",
        Reason::Complete => "Every router node can peer.",
        Reason::Reconciled => "Every peer is available, and every router node can forward.",
        Reason::Established => "Every BGP session is up.",
        Reason::Resolved => "The network exists, and has opted in.",
        Reason::Created | Reason::Accepted => "OVN has accepted it.",
        Reason::Installed => "The cloud routes the network to the cluster.",
        Reason::Forwarded => "Every node that runs one of its pods forwards.",
        _ => "All is as it should be.",
    }
}

fn route_remedy(f: &mut Formatter<'_>, route: Option<&Route>) -> fmt::Result {
    match route {
        None => f.write_str(
            "the cloud has not learned it from our nodes. Check OVN's FRRConfigurations ovnk-generated-*.",
        ),
        Some(Route::Rejected { table, reason }) => write!(f, "{table} rejected it: {reason}"),
        Some(Route::NotPropagated(server)) => write!(
            f,
            "{server} propagates to no route table. Enable route server propagation on the tables that need it."
        ),
        Some(Route::Elsewhere(Some(hop))) => {
            write!(f, "the installed route goes to {hop}, which is not a peer of ours. Stop that announcement.")
        }
        Some(Route::Elsewhere(None)) => {
            f.write_str("the installed route goes to a peer that is not ours. Stop that announcement.")
        }
        Some(Route::Learned | Route::Installed { .. }) => {
            f.write_str("the cloud's router has learned it, and no route table has it. On AWS, check the route server's propagation. On GCP, look for an overlapping subnet or route, and at the quota of dynamic routes.")
        }
    }
}

impl Display for Cause {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let sessions = |sessions: &[(_, _)]| {
            list(
                sessions
                    .iter()
                    .map(|(node, neighbor)| format!("{node} to {neighbor}")),
            )
        };
        match self {
            Self::Fine(reason) => f.write_str(fine(*reason)),
            Self::NotRead(what, None) => write!(f, "Still reading {what}."),
            Self::NotRead(what, Some(why)) => write!(f, "Cannot read {what}: {why}"),
            Self::Paused => write!(f, "Changes are paused by the annotation {PAUSED}. Remove it to go on."),
            Self::WriteFailed(_, key, why) => write!(f, "Cannot write {} {}: {why}", key.kind(), key.name()),
            Self::Applying(names) => write!(f, "Writing {}.", list(names)),

            Self::InvalidName => f.write_str("Only the configuration named \"cluster\" is used. This one is ignored, and can be deleted."),
            Self::InvalidSpec(invalid) | Self::InvalidNetwork(invalid) => write!(f, "{invalid}. Nothing is changed until that is corrected."),
            Self::NoNetworkOperator => f.write_str("Network.operator.openshift.io/cluster does not exist. peerkeeper needs OpenShift with OVN-Kubernetes."),
            Self::NoFrrPod { unmanaged: true } => f.write_str("No frr-k8s pod runs, and the network operator is Unmanaged. Set its managementState to Managed."),
            Self::NoFrrPod { .. } => write!(f, "No frr-k8s pod runs in {FRR_NAMESPACE} yet. If that lasts, check `oc get clusteroperator network`."),
            Self::PodsUnreadable(why) => write!(f, "Cannot list the pods in {FRR_NAMESPACE}: {why}"),
            Self::NotServed(_, kind) => write!(f, "The CRD of {kind} is not installed yet. If that lasts, check `oc get clusteroperator network`."),
            Self::NoClusterId => f.write_str("Infrastructure/cluster gives no infrastructureName to tag peers with. Pass --cluster-id."),
            Self::LocationChanged(old) => {
                let field = old.provider().spec_field();
                let detour = match old.provider() {
                    Provider::Aws => format!("remove {field}"),
                    Provider::Azure | Provider::Gcp => "use platform Manual".into(),
                };
                write!(f, "Peers of ours remain in {old}. Restore that in {field}. Or {detour} for a while, which deletes those peers and ends their sessions. Or leave them there by removing the annotation {REGION}.")
            }
            Self::RouterUnusable(provider, name, defect) => f.write_str(&cloud_message::router_unusable(*provider, name, defect)),
            Self::Discovery(failure) => write!(f, "{failure}. {}", failure.remedy()),
            Self::ServersMissing(ids) => write!(f, "The region has no route server {}. Correct spec.aws. Nothing is deleted until then.", list(ids)),
            Self::SameAsn(asn) => write!(f, "The local ASN {asn} equals the remote ASN. Choose another spec.bgp.localASN. Nothing is changed until then."),
            Self::ClashingGroups { first, second, node, neighbor } => {
                write!(f, "Groups {first} and {second} both select {node} and disagree about {neighbor}. Make them agree, or narrow a selector.")
            }
            Self::SelectorHeld => f.write_str("The new selectors match no node, so the FRRConfigurations keep their old ones."),
            Self::Rollout { moving, waiting } if moving.is_empty() => write!(f, "Changing the BGP settings one node at a time; next: {}.", list(waiting)),
            Self::Rollout { moving, waiting } if waiting.is_empty() => write!(f, "Waiting for {} to announce with the new BGP settings.", list(moving)),
            Self::Rollout { moving, waiting } => write!(
                f,
                "Changing the BGP settings one node at a time: {} will follow once the sessions and routes of {} are back. If they stay down, undo the edit.",
                list(waiting),
                list(moving)
            ),
            Self::RolloutUncovered(nodes) => write!(f, "The new BGP settings wait for another node to carry the traffic of {}.", list(nodes)),
            Self::RolloutUnobservable => f.write_str("The new BGP settings wait, because sessions cannot be seen. Let the operator read BGPSessionStates."),
            Self::ClashingObjects(nodes) => {
                let nodes = list(nodes.iter().map(|(node, object)| format!("{object} on {node}")));
                write!(f, "The new BGP settings clash with FRRConfiguration {nodes}. Make them agree. Those nodes keep their settings until then.")
            }
            Self::NotLoaded(nodes) => write!(f, "Waiting for FRR to load its new configuration on {}.", list(nodes)),
            Self::OvnRestarting => f.write_str("OVN is restarting on the nodes to enable route advertisements. See `oc get clusteroperator network`."),
            Self::BadAnnotation(name, value) => write!(f, "Warning: {name} is {value:?}, and must be true or false. Its last good value applies."),
            Self::BadHoldTime(value) => write!(f, "Warning: {HOLD_TIME} is {value:?}, and must be whole seconds from 3s to 65535s, such as 9s. Its last good value applies."),
            Self::BadDrainValues(nodes) => {
                let nodes = list(nodes.iter().map(|(node, value)| format!("{value:?} on {node}")));
                write!(f, "Warning: {DRAIN} must be true or false, so it is ignored where it is {nodes}.")
            }
            Self::Drained(nodes) => write!(f, "Drained, and not counted: {}.", list(nodes)),
            Self::DrainBlocked(nodes) => write!(f, "{} cannot be drained until another node is seen to announce every network in its place.", list(nodes)),
            Self::DrainHeld(nodes) => write!(f, "{} cannot be drained while the configuration is paused, or has a mistake that keeps its FRRConfigurations as they are.", list(nodes)),
            Self::Draining(nodes) => write!(f, "Draining {}. If that lasts, check that OVN accepts the RouteAdvertisements, and which FRRConfigurations it copies for the node.", list(nodes)),
            Self::NodesNotReady(nodes) => write!(f, "These router nodes are not Ready, so their BGP sessions count as down: {}.", list(nodes)),
            Self::RouteRejected(prefix, tables) => {
                let tables = few(tables.iter().map(|(table, why)| format!("{table} ({why})")), "; ");
                write!(f, "Warning: {prefix} is rejected by {tables}, and unreachable from there.")
            }
            Self::NoNeighbor(subnet) | Self::SubnetNotRouted(subnet) => {
                let family = if subnet.addr().is_ipv4() { "IPv4" } else { "IPv6" };
                write!(f, "{subnet} is not routed, because no BGP neighbor has an {family} address.")
            }
            Self::WideAdvertisement(sources) => write!(
                f,
                "It selects every FRRConfiguration, because the networks are also announced through {}. Give those a RouteAdvertisements of their own, and then narrow this one.",
                list(sources)
            ),
            Self::NodesNotForwarding(nodes) => {
                let nodes = few(nodes.iter().map(|(node, why)| format!("{node} {why}")), "; ");
                write!(f, "The cloud drops the packets of pods on a node that does not forward: {nodes}.")
            }
            Self::UsedByPods(pods, has_more) => write!(
                f,
                "The network stays, and is routed, while pods use it: {}{}. To cancel the deletion, annotate this routing {ORPHAN}=true, wait until it is gone, and apply it again.",
                pods.join(", "),
                if *has_more { " and more" } else { "" }
            ),
            Self::HandingOver(routing) => write!(f, "Routing {routing} is taking the network over."),
            Self::ReloadFailed(nodes) => {
                let nodes = few(nodes.iter().map(|(node, why)| format!("{node} ({why})")), "; ");
                write!(f, "FRR did not take its configuration on {nodes}. See that node's FRRNodeState.")
            }
            Self::NoRouterNodes(labels) if labels.is_empty() => f.write_str("No node is in any group of neighbors. Correct the groups' selectors. Nothing is deleted until then."),
            Self::NoRouterNodes(labels) => {
                let labels = list(labels.iter().map(|(key, value)| format!("{key}={value}")));
                write!(f, "No node with the labels {labels} can be a router. Label the router nodes, or correct the selectors. Nothing is deleted until then.")
            }
            Self::AllRoutersDeparting => f.write_str("The Machine of every router node is being deleted, so their peers are removed. Add a router node."),
            Self::Ungrouped(nodes) => write!(f, "No group selects {}, so no session is expected there.", list(nodes)),
            Self::Ineligible(nodes) => {
                let nodes = few(nodes.iter().map(|(node, why)| format!("{node} {why}")), "; ");
                write!(f, "{nodes}. Fix that, or use another node as a router. The other nodes are not affected.")
            }
            Self::CallFailed(failure, subjects) if subjects.is_empty() => write!(f, "{failure}. {}", failure.remedy()),
            Self::CallFailed(failure, subjects) => write!(f, "{failure} for {}. {}", list(subjects), failure.remedy()),
            Self::PeersOwnedElsewhere(provider, peers) => f.write_str(&cloud_message::owned_elsewhere(*provider, peers)),
            Self::PeersFailed(provider, nodes) => f.write_str(&cloud_message::peers_failed(*provider, &list(nodes))),
            Self::PeersPending(nodes) => write!(f, "Waiting for the peers of {} to be available.", list(nodes)),
            Self::ForwardingPending(provider, nodes) => {
                let (setting, value) = provider.forwarding_setting(true);
                write!(f, "Waiting to see {setting} {value} for {}.", list(nodes))
            }
            Self::Writer(note) => note.fmt(f),
            Self::NoBfd(provider) => write!(f, "Warning: {} has no BFD for these peers, so spec.bgp.livenessDetection has no effect. Annotate the configuration {HOLD_TIME}=9s to notice a dead node sooner.", provider.label()),
            Self::LacksNestedVirtualization(nodes) => write!(
                f,
                "Warning: nested virtualization is off on {}, and turning it on restarts a node. Move its workloads off and then cordon it to have that done, or set spec.gcp.enableNestedVirtualization to false.",
                list(nodes)
            ),
            Self::RestartFailed(node, failure) => write!(f, "Warning: {node} cannot get nested virtualization: {failure}. {} Not every machine type supports it.", failure.remedy()),
            Self::Replacing(nodes) => write!(
                f,
                "Replacing the peers of {}, one at a time. If a new session does not come up, this stops there: then undo the edit.",
                list(nodes)
            ),
            Self::Removing(addresses) => write!(f, "Removing the peers of {}.", list(addresses)),
            Self::PeersKept => f.write_str("The peers in the cloud are kept until the declared groups are applied and each node has a session there."),
            Self::Quota(quotas) => write!(f, "Warning: {}. The cloud may refuse peers or routes.", few(quotas, "; ")),
            Self::SessionsDown { down, provider, liveness, .. } => {
                let filter = cloud_message::packet_filter(*provider, *liveness);
                write!(f, "BGP is down from {}. Check that {filter}, and the node's frr-k8s pod.", sessions(down))
            }
            Self::SessionsAwaited(awaited) => write!(f, "No session yet from {}.", sessions(awaited)),
            Self::NoSessionExpected => f.write_str("No router node can peer, so no session is expected."),
            Self::NoSessionSource => f.write_str("No cloud reports on the sessions, and BGPSessionState cannot be read, so they cannot be seen."),
            Self::RoutingsRemain(names, count) => {
                let rest = if *count > FEW { format!(" and {} more", count - FEW) } else { String::new() };
                write!(f, "This configuration was deleted. BGP keeps working until its last routing is deleted too: {}{rest}. To cancel, annotate it {ORPHAN}=true, wait until it is gone, and apply it again.", list(names))
            }
            Self::CleaningUp => write!(f, "Deleting what was created for it. To leave that in place instead, annotate it {ORPHAN}=true."),

            Self::Released => f.write_str("peerkeeper is done with it. Only the finalizers of others keep it."),
            Self::NoConfiguration => f.write_str("There is no configuration named \"cluster\". Create it."),
            Self::NotApplied => f.write_str("The FRRConfigurations are not applied yet. See the status of the configuration."),
            Self::DoubtfulRange(warning) => write!(f, "Warning: {warning}"),
            Self::Duplicate(network, holder) => write!(f, "Routing {holder} owns the network {network}. Delete this routing, and use another network name."),
            Self::Twin(network, holder) => write!(f, "Routing {holder} owns the network {network}. If this routing is to replace it, delete {holder}: this one then takes the network over. If not, delete this one."),
            Self::Overlap(ours, theirs, what) => write!(f, "{ours} overlaps {theirs} of {what}. Choose another subnet."),
            Self::NoNamespace(network) => write!(
                f,
                "No namespace has the labels {}={network} and {}. Create one with both; the second cannot be added later.",
                ovn::NETWORK_LABEL,
                ovn::PRIMARY_LABEL
            ),
            Self::Immutable(network, subnets) => write!(
                f,
                "{network} exists with {}, and OVN cannot change a network's name, subnets or topology. Match the spec to it. For other subnets, add a new network and move the workloads there.",
                list(subnets)
            ),
            Self::NetworkRefused(why) => write!(f, "OVN refuses the network: {why}"),
            Self::NetworkTerminating(network) => write!(f, "Someone deleted {network}. It is created again once its pods are gone."),
            Self::AdvertisementRefused(why) => write!(f, "OVN refuses the advertisement: {why}"),
            Self::AwaitingOvn(what) => write!(f, "Waiting for OVN to accept {what}."),
            Self::NoSessions => f.write_str("No BGP session is up, so nothing announces the network. See the status of the configuration."),
            Self::RouteMissing(prefix, route) => {
                write!(f, "No route table sends {prefix} to the cluster: ")?;
                route_remedy(f, route.as_ref())
            }
            Self::RoutesUnreadable(failure) => write!(f, "Routes cannot be seen: {failure}. {}", failure.remedy()),
            Self::AwaitingRoom => write!(f, "Waiting for host routes to be withdrawn, since the budget is {ROUTES_PER_SERVER} routes."),
            Self::Reference(cause) => cause.fmt(f),
            Self::HostRoutes(cause) => cause.fmt(f),
            Self::NoCloud => f.write_str("Without a cloud, routes cannot be seen."),
            Self::NoIpv4Subnet => f.write_str("Only IPv4 routes are checked, and the network has no IPv4 subnet."),
            Self::NetworkInUse(network, None) => write!(f, "{network} is being deleted, and OVN removes it once no pod or VM uses it."),
            Self::NetworkInUse(network, Some(why)) => write!(f, "{network} is being deleted, and OVN removes it once no pod or VM uses it: {why}"),
        }
    }
}
