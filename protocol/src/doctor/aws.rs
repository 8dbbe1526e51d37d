//! The prerequisites in AWS: credentials, IAM actions, and how the route servers are set up.

use std::{collections::BTreeMap, net::Ipv4Addr};

use strum::IntoEnumIterator;

use super::check::{Check, Outcome};
use crate::{
    api::CloudSpec,
    bgp::{Asn, Liveness},
    cloud::{
        self, Failure, FailureKind, OwnerTag, PeerOptions, RouteServerId,
        aws::{Action, Query, Topology, Write},
    },
    model::Inspection,
    status::Cause,
    text::few,
};

/// A call to be made with DryRun.
pub enum Probe {
    Read(Query),
    Write(Write),
}

/// A call for each action. It names real resources where there are any, since a policy may too.
pub fn probes(spec: &CloudSpec, tag: &OwnerTag, inspection: &Inspection) -> Vec<(Action, Probe)> {
    let made_up = |prefix: &str| format!("{prefix}-00000000000000000");
    let routers = &inspection.peering.routers;
    let sessions = || routers.iter().flat_map(|router| &router.sessions);

    let server = spec
        .route_servers
        .first()
        .cloned()
        .unwrap_or_else(|| made_up("rs").into());
    let endpoint = sessions()
        .find_map(|session| session.peer_set.clone())
        .unwrap_or_else(|| made_up("rse").into());
    let peer = sessions().find_map(|session| session.peer.as_ref());
    let peer = peer.map_or_else(|| made_up("rsp").into(), |peer| peer.id.clone());
    let (instance, interface) = inspection
        .any_router_interface()
        .unwrap_or_else(|| (made_up("i").into(), made_up("eni").into()));
    let address = routers
        .iter()
        .find_map(|router| router.address)
        .unwrap_or(Ipv4Addr::new(192, 0, 2, 1));
    let options = PeerOptions {
        asn: Asn(65_000),
        liveness: Liveness::default(),
    };

    let probe = |action| {
        let (endpoint, peer, tag) = (endpoint.clone(), peer.clone(), tag.current.clone());
        match action {
            Action::DescribeRouteServers => Probe::Read(Query::Servers),
            Action::DescribeRouteServerEndpoints => Probe::Read(Query::Endpoints),
            Action::DescribeRouteServerPeers => Probe::Read(Query::Peers),
            Action::DescribeSubnets => Probe::Read(Query::Subnets(vec![made_up("vpc").into()])),
            Action::DescribeVpcs => Probe::Read(Query::Vpcs(vec![made_up("vpc").into()])),
            Action::DescribeInstances => Probe::Read(Query::Instances(vec![instance.clone()])),
            Action::GetRouteServerRoutingDatabase => Probe::Read(Query::Routes(server.clone())),
            Action::GetRouteServerPropagations => Probe::Read(Query::Propagations(server.clone())),
            Action::GetRouteServerAssociations => Probe::Read(Query::Associations(server.clone())),
            Action::CreateRouteServerPeer => Probe::Write(Write::CreatePeer {
                endpoint,
                address,
                options,
                tag,
            }),
            Action::DeleteRouteServerPeer => Probe::Write(Write::DeletePeer {
                endpoint,
                address,
                peer,
            }),
            Action::CreateTags => Probe::Write(Write::TagPeer {
                endpoint,
                address,
                peer,
                tag,
            }),
            Action::ModifyNetworkInterfaceAttribute => {
                Probe::Write(Write::DisableSourceDestCheck {
                    instance: instance.clone(),
                    interface: interface.clone(),
                })
            }
        }
    };
    Action::iter()
        .map(|action| (action, probe(action)))
        .collect()
}

/// What EC2 answered.
#[derive(Default)]
pub struct Evidence {
    /// A dry run always answers with an error.
    pub dry_runs: Vec<Failure>,
    pub attachments: BTreeMap<RouteServerId, Attachments>,
}

/// How many VPCs a route server is associated with, and how many route tables it propagates to.
pub struct Attachments {
    pub associations: Result<usize, Failure>,
    pub propagations: Result<usize, Failure>,
}

impl Evidence {
    /// `is_operator` says that the credentials are the operator's own.
    pub(super) fn checks(&self, inspection: &Inspection, is_operator: bool) -> Vec<Check> {
        let mut checks = self.access(is_operator);
        match &inspection.topology {
            Some(cloud::Topology::Aws(topology)) => checks.extend(self.route_servers(topology)),
            Some(cloud::Topology::Router(_)) | None => {
                let why = inspection
                    .failed_reads
                    .first()
                    .map_or_else(|| Cause::NoClusterId.to_string(), ToString::to_string);
                checks.push(Check::unanswered(
                    "route servers",
                    why,
                    "Fix what is reported above.",
                ));
            }
        }
        checks
    }

    fn access(&self, is_operator: bool) -> Vec<Check> {
        if let Some(failure) = self
            .dry_runs
            .iter()
            .find(|failure| failure.is_bad_credentials())
        {
            return vec![Check::new(
                "credentials",
                Outcome::Fail,
                failure,
                &failure.remedy_for_user(),
            )];
        }
        if let Some(failure) = self.dry_runs.iter().find(|failure| failure.is_unanswered()) {
            return vec![Check::unanswered(
                "credentials",
                failure,
                &failure.remedy_for_user(),
            )];
        }
        let mut checks = vec![Check::pass("credentials", "EC2 accepts them")];
        let (writes, reads): (Vec<_>, Vec<_>) = self
            .dry_runs
            .iter()
            .partition(|answer| answer.action.is_write());
        checks.extend(reads.into_iter().map(action_check));
        if !is_operator && writes.iter().all(|answer| answer.is_denied()) {
            let detail = format!(
                "these credentials are read-only, so {} were not checked",
                few(writes.iter().map(|answer| answer.action), ", ")
            );
            let remedy =
                "If they are the operator's, allow those actions. If not, run doctor in its pod.";
            checks.push(Check::new("EC2 writes", Outcome::Warn, detail, remedy));
        } else {
            checks.extend(writes.into_iter().map(action_check));
        }
        checks
    }

    fn route_servers(&self, topology: &Topology) -> Vec<Check> {
        let missing = topology
            .missing
            .iter()
            .map(|id| format!("{id} does not exist"));
        let remedy = "Correct spec.aws.region and spec.aws.routeServerIDs.";
        let mut checks =
            vec![Check::pass("route servers", "all exist").unless(missing, Outcome::Fail, remedy)];
        for (id, server) in &topology.servers {
            if let Some(Attachments {
                associations,
                propagations,
            }) = self.attachments.get(id)
            {
                let remedy = "Associate the route server with the cluster's VPC.";
                checks.push(attachment_check(
                    &format!("association of {id}"),
                    associations,
                    "no VPC",
                    remedy,
                ));
                let remedy =
                    "Enable route server propagation on each route table that needs the routes.";
                checks.push(attachment_check(
                    &format!("propagation of {id}"),
                    propagations,
                    "no route table",
                    remedy,
                ));
            }
            let persists = server
                .persists_routes
                .then_some("on, so routes to dead nodes outlive their sessions");
            let check = Check::pass(&format!("persist-routes of {id}"), "off");
            checks.push(check.unless(
                persists,
                Outcome::Warn,
                "Disable it on the route server, unless you rely on it.",
            ));
        }
        checks
    }
}

fn action_check(answer: &Failure) -> Check {
    let name = format!("ec2:{}", answer.action);
    let remedy =
        format!("Allow {name} for the credentials that doctor ran with, and for the operator's.");
    if answer.code == "DryRunOperation" {
        Check::pass(&name, "allowed")
    } else if !answer.is_denied() {
        let detail = format!("the dry run answered {}", answer.code);
        Check::new(
            &name,
            Outcome::Unknown,
            detail,
            "Try again once the resources that it acts on exist.",
        )
    } else if answer.action.is_optional() {
        let detail = if answer.action == Action::DescribeVpcs.into() {
            "denied; new networks are checked against the VPC's subnets, and not its CIDR blocks"
        } else {
            "denied; it is optional, and only lets routes be seen"
        };
        Check::new(&name, Outcome::Warn, detail, &remedy)
    } else {
        Check::new(&name, Outcome::Fail, "denied", &remedy)
    }
}

fn attachment_check(
    name: &str,
    count: &Result<usize, Failure>,
    if_none: &str,
    remedy: &str,
) -> Check {
    match count {
        Ok(1..) => Check::pass(name, "in place"),
        Err(failure) if failure.kind() != FailureKind::NotAttached => {
            Check::new(name, Outcome::Unknown, failure, &failure.remedy_for_user())
        }
        Ok(0) | Err(_) => Check::new(name, Outcome::Fail, if_none, remedy),
    }
}
