//! The prerequisites, and what it means when one is not met. The command line gathers the evidence.

use std::{collections::BTreeMap, net::Ipv4Addr};

use serde::Serialize;
use strum::IntoEnumIterator;

use crate::{
    ApiVersion,
    api::{AwsSpec, ConfigSpec, Invalid, Platform},
    bgp::{Asn, Liveness},
    cloud::{Action, Failure, OwnerTag, PeerOptions, Query, RouteServerId, Write},
    cluster::{ADVERTISEMENTS, CUDNS, FRR_CONFIGURATIONS, NETWORK, NODE_STATES, SESSIONS},
    model::Inspection,
    operator::{Reading, inputs},
    runtime::{Availability, Source},
    status::{Cause, Unserved},
    text::few,
};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Outcome {
    Pass,
    Warn,
    Fail,
    Unknown,
}

#[derive(Debug, Serialize)]
pub struct Check {
    pub name: String,
    pub result: Outcome,
    pub detail: String,
    pub remedy: String,
    /// Without an answer to this one, nothing can be said of the whole.
    #[serde(skip)]
    pub essential: bool,
}

fn check(
    name: impl Into<String>,
    result: Outcome,
    detail: impl ToString,
    remedy: impl Into<String>,
) -> Check {
    Check {
        name: name.into(),
        result,
        detail: detail.to_string(),
        remedy: remedy.into(),
        essential: false,
    }
}

/// Passes unless there is something to name.
fn unless<T: ToString>(
    name: &str,
    amiss: impl IntoIterator<Item = T>,
    (result, remedy): (Outcome, &str),
    fine: &str,
) -> Check {
    match few(amiss.into_iter().map(|item| item.to_string()), "; ") {
        named if named.is_empty() => check(name, Outcome::Pass, fine, ""),
        named => check(name, result, named, remedy),
    }
}

/// One thing that the operator does to the API server.
#[derive(Clone, Debug)]
pub struct Right {
    pub source: Source,
    pub namespace: Option<String>,
    pub subresource: Option<&'static str>,
    pub verb: &'static str,
    /// Without it the operator sees or says less, or cannot elect a leader, and still works.
    pub optional: bool,
}

/// `home` is the operator's own namespace.
pub fn rights(api: ApiVersion, home: &str) -> Vec<Right> {
    let extra = |source, namespace: &str, verb| Right {
        source,
        namespace: Some(namespace.to_owned()),
        subresource: None,
        verb,
        optional: true,
    };
    let mut rights = vec![extra(
        Source::new("v1", "Event", "events"),
        "default",
        "create",
    )];
    let leases = Source::new("coordination.k8s.io/v1", "Lease", "leases");
    rights.push(extra(leases, home, "create"));
    rights.extend(["get", "update"].map(|verb| {
        extra(
            Source {
                name: Some(crate::lease::LEASE_NAME),
                ..leases
            },
            home,
            verb,
        )
    }));
    for input in inputs(api)
        .into_iter()
        .filter(|input| !input.source.on_demand)
    {
        let (source, is) = (input.source, |others: &[Source]| {
            others.iter().any(|other| other.kind == input.source.kind)
        });
        let right = |verb| Right {
            source,
            namespace: source.namespace.map(str::to_owned),
            subresource: None,
            verb,
            optional: is(&[SESSIONS, NODE_STATES]),
        };
        rights.extend(["list", "watch"].map(right));
        rights.extend(
            ["get", "patch"]
                .map(right)
                .into_iter()
                .filter(|_| matches!(input.reading, Reading::Owned)),
        );
        rights.extend(
            ["create", "delete"]
                .map(right)
                .into_iter()
                .filter(|_| is(&[FRR_CONFIGURATIONS, CUDNS, ADVERTISEMENTS])),
        );
        rights.extend(
            is(&[api.names().configs(), api.names().routings()]).then(|| Right {
                subresource: Some("status"),
                ..right("patch")
            }),
        );
    }
    rights
}

/// A call to be made with DryRun.
pub enum Probe {
    Read(Query),
    Write(Write),
}

/// A call for each action, on real resources where there are any, since a policy may name them.
pub fn probes(aws: &AwsSpec, tag: &OwnerTag, inspection: &Inspection) -> Vec<(Action, Probe)> {
    let nothing = |prefix: &str| format!("{prefix}-00000000000000000");
    let links = || {
        inspection
            .peering
            .members
            .iter()
            .flat_map(|member| &member.links)
    };
    let server = aws
        .route_servers
        .first()
        .cloned()
        .unwrap_or_else(|| nothing("rs").into());
    let endpoint = links()
        .find_map(|link| link.endpoint.clone())
        .unwrap_or_else(|| nothing("rse").into());
    let peer = links()
        .find_map(|link| link.peer.as_ref())
        .map_or_else(|| nothing("rsp").into(), |peer| peer.id.clone());
    let (instance, interface) = inspection
        .an_interface()
        .unwrap_or_else(|| (nothing("i").into(), nothing("eni").into()));
    let address = inspection
        .peering
        .members
        .iter()
        .find_map(|member| member.address)
        .unwrap_or(Ipv4Addr::new(192, 0, 2, 1));
    let (options, tag) = (
        PeerOptions {
            asn: Asn(65_000),
            liveness: Liveness::default(),
        },
        &tag.current,
    );
    let probe = |action| match action {
        Action::DescribeRouteServers => Probe::Read(Query::Servers),
        Action::DescribeRouteServerEndpoints => Probe::Read(Query::Endpoints),
        Action::DescribeRouteServerPeers => Probe::Read(Query::Peers),
        Action::DescribeSubnets => Probe::Read(Query::Subnets(vec![nothing("vpc").into()])),
        Action::DescribeInstances => Probe::Read(Query::Instances(vec![instance.clone()])),
        Action::GetRouteServerRoutingDatabase => Probe::Read(Query::Routes(server.clone())),
        Action::GetRouteServerPropagations => Probe::Read(Query::Propagations(server.clone())),
        Action::GetRouteServerAssociations => Probe::Read(Query::Associations(server.clone())),
        Action::CreateRouteServerPeer => Probe::Write(Write::CreatePeer {
            endpoint: endpoint.clone(),
            address,
            options,
            tag: tag.clone(),
        }),
        Action::DeleteRouteServerPeer => Probe::Write(Write::DeletePeer {
            endpoint: endpoint.clone(),
            address,
            peer: peer.clone(),
        }),
        Action::CreateTags => Probe::Write(Write::TagPeer {
            endpoint: endpoint.clone(),
            address,
            peer: peer.clone(),
            tag: tag.clone(),
        }),
        Action::ModifyNetworkInterfaceAttribute => Probe::Write(Write::DisableCheck {
            instance: instance.clone(),
            interface: interface.clone(),
        }),
    };
    Action::iter()
        .map(|action| (action, probe(action)))
        .collect()
}

/// How many VPCs a route server is associated with, and how many tables it propagates to.
pub type Wiring = [Result<usize, Failure>; 2];

pub struct Evidence<'a> {
    pub api: ApiVersion,
    pub unlisted: &'a BTreeMap<String, Availability>,
    /// `None`: the API server would not say.
    pub rights: Vec<(Right, Option<bool>)>,
    pub spec: Option<Result<ConfigSpec, Invalid>>,
    pub inspection: &'a Inspection,
    /// What each DryRun answered.
    pub actions: Vec<Failure>,
    pub wiring: BTreeMap<RouteServerId, Wiring>,
}

impl Evidence<'_> {
    pub fn checks(&self) -> Vec<Check> {
        let mut checks = self.cluster();
        let unread = self
            .unlisted
            .iter()
            .filter_map(|(kind, availability)| match availability {
                Availability::Failing(why) => Some(format!("{kind}: {why}")),
                Availability::Forbidden
                    if self.spec.is_none() && kind == self.api.names().config_kind =>
                {
                    Some(format!("{kind}: this identity may not list it"))
                }
                _ => None,
            });
        let reading = unless(
            "reading the cluster",
            unread,
            (Outcome::Unknown, "Try again."),
            "",
        );
        if reading.result == Outcome::Unknown {
            checks.push(Check {
                essential: true,
                ..reading
            });
            return checks;
        }
        let spec = match &self.spec {
            None => {
                checks.push(check(
                    "configuration",
                    Outcome::Unknown,
                    "there is none, so AWS was not checked",
                    "Pass it with -f.",
                ));
                return checks;
            }
            Some(Err(invalid)) => Err(Cause::InvalidSpec(invalid.clone())),
            Some(Ok(ConfigSpec {
                platform: Platform::Unsupported(name),
                ..
            })) => Err(Cause::Unsupported(name.clone())),
            Some(Ok(spec)) => Ok(spec),
        };
        match spec {
            Err(cause) => checks.push(check(
                "configuration",
                Outcome::Fail,
                cause,
                "Correct the configuration.",
            )),
            Ok(spec) => {
                if matches!(spec.platform, Platform::Aws(_)) {
                    checks.extend(self.access());
                    checks.extend(self.route_servers());
                }
                checks.extend(self.peering(spec));
            }
        }
        checks
    }

    fn cluster(&self) -> Vec<Check> {
        let missing = |sources: &[Source]| {
            sources
                .iter()
                .filter(|source| self.unlisted.get(source.kind) == Some(&Availability::Missing))
                .map(|source| format!("{} is not served", source.kind))
                .collect::<Vec<_>>()
        };
        let install = format!(
            "Run `peerkeeper crds --api {} | kubectl apply -f -`.",
            self.api
        );
        let denied = |optional: bool| {
            let lacking = self.rights.iter().filter(move |(right, allowed)| {
                right.optional == optional && *allowed == Some(false)
            });
            lacking.map(|(right, _)| {
                format!(
                    "cannot {} {}{}",
                    right.verb,
                    right.source.plural,
                    right
                        .subresource
                        .map(|part| format!("/{part}"))
                        .unwrap_or_default()
                )
            })
        };
        let grant =
            "Apply deploy/base/rbac.yaml, and run doctor as the operator's ServiceAccount (--as).";
        let rbac = match (denied(false).next(), denied(true).next()) {
            (Some(_), _) => unless("RBAC", denied(false), (Outcome::Fail, grant), ""),
            _ if self.rights.iter().any(|(_, allowed)| allowed.is_none()) => Check {
                essential: true,
                ..check(
                    "RBAC",
                    Outcome::Unknown,
                    "access reviews were not answered",
                    "Try again.",
                )
            },
            _ => unless(
                "RBAC",
                denied(true),
                (Outcome::Warn, grant),
                "this identity has every right that the operator needs",
            ),
        };
        vec![
            unless(
                "peerkeeper CRDs",
                missing(&[self.api.names().configs(), self.api.names().routings()]),
                (Outcome::Fail, &install),
                &format!("{} is served", self.api),
            ),
            unless(
                "OpenShift CRDs",
                missing(&[NETWORK, CUDNS]),
                (
                    Outcome::Fail,
                    "Use OpenShift 4.21 or later, with OVN-Kubernetes.",
                ),
                "the network operator and OVN are there",
            ),
            unless(
                "FRR CRDs",
                missing(&[FRR_CONFIGURATIONS, ADVERTISEMENTS]),
                (
                    Outcome::Warn,
                    "None is needed: they appear once the operator has enabled FRR.",
                ),
                "FRR and route advertisements are there",
            ),
            rbac,
        ]
    }

    fn access(&self) -> Vec<Check> {
        let unreachable = |failure: &&Failure| {
            [Failure::TIMEOUT, Failure::UNREACHABLE].contains(&failure.code.as_str())
        };
        if let Some(failure) = self
            .actions
            .iter()
            .find(|failure| failure.is_bad_credentials())
        {
            return vec![check(
                "credentials",
                Outcome::Fail,
                failure,
                failure.remedy(),
            )];
        } else if let Some(failure) = self.actions.iter().find(unreachable) {
            return vec![Check {
                essential: true,
                ..check("credentials", Outcome::Unknown, failure, failure.remedy())
            }];
        }
        let action = |answer: &Failure| {
            let name = format!("ec2:{}", answer.action);
            match (answer.code.as_str(), answer.action.is_optional()) {
                ("DryRunOperation", _) => check(name, Outcome::Pass, "allowed", ""),
                (_, true) if answer.is_denied() => check(
                    name,
                    Outcome::Warn,
                    "denied; it is optional, and only lets routes be seen",
                    answer.remedy(),
                ),
                _ if answer.is_denied() => check(name, Outcome::Fail, "denied", answer.remedy()),
                (code, _) => check(
                    name,
                    Outcome::Unknown,
                    format!("the dry run answered {code}"),
                    "Try again once the resources that it acts on exist.",
                ),
            }
        };
        [check("credentials", Outcome::Pass, "EC2 accepts them", "")]
            .into_iter()
            .chain(self.actions.iter().map(action))
            .collect()
    }

    fn route_servers(&self) -> Vec<Check> {
        let Some(topology) = &self.inspection.topology else {
            let why = self
                .inspection
                .unseen
                .first()
                .map_or_else(|| Cause::NoClusterId.to_string(), ToString::to_string);
            return vec![Check {
                essential: true,
                ..check(
                    "route servers",
                    Outcome::Unknown,
                    why,
                    "Mend what is reported above.",
                )
            }];
        };
        let missing = topology
            .missing
            .iter()
            .map(|id| format!("{id} does not exist"));
        let mut checks = vec![unless(
            "route servers",
            missing,
            (
                Outcome::Fail,
                "Correct spec.aws.region and spec.aws.routeServerIDs.",
            ),
            "all exist",
        )];
        for (id, server) in &topology.servers {
            let aspects = [
                (
                    "association",
                    "no VPC",
                    "Associate the route server with the cluster's VPC.",
                ),
                (
                    "propagation",
                    "no route table",
                    "Enable route server propagation on each route table that needs the routes.",
                ),
            ];
            for ((aspect, none, remedy), count) in aspects
                .into_iter()
                .zip(self.wiring.get(id).into_iter().flatten())
            {
                let name = format!("{aspect} of {id}");
                checks.push(match count {
                    Ok(1..) => check(name, Outcome::Pass, "in place", ""),
                    Err(failure) if !failure.code.ends_with(".NotAssociated") => {
                        check(name, Outcome::Unknown, failure, failure.remedy())
                    }
                    _ => check(name, Outcome::Fail, none, remedy),
                });
            }
            let persisting = server
                .persists_routes
                .then_some("on, so routes to dead nodes outlive their sessions");
            checks.push(unless(
                &format!("persist-routes of {id}"),
                persisting,
                (Outcome::Warn, "Disable it on the route server."),
                "off",
            ));
        }
        checks
    }

    fn peering(&self, spec: &ConfigSpec) -> Vec<Check> {
        let (peering, topology) = (&self.inspection.peering, &self.inspection.topology);
        let unserved = |no_endpoint: bool| {
            let all = peering
                .members
                .iter()
                .filter_map(|member| Some((&member.name, member.unserved.as_ref()?)));
            all.filter(move |(_, why)| matches!(why, Unserved::NoEndpoint(_)) == no_endpoint)
                .map(|(node, why)| format!("{node} {why}"))
        };
        let nobody = peering
            .members
            .is_empty()
            .then(|| "no node matches spec.routerNodeSelector".to_owned());
        let mut checks = vec![unless(
            "router nodes",
            unserved(false).chain(nobody),
            (
                Outcome::Fail,
                "Label the nodes that are to route, and only those.",
            ),
            &format!("{} can be served", peering.members.len()),
        )];
        let remote: Vec<Asn> = match (&spec.platform, topology) {
            (Platform::Manual(groups), _) => groups
                .iter()
                .flat_map(|group| &group.neighbors)
                .map(|neighbor| neighbor.asn)
                .collect(),
            (_, Some(topology)) => {
                checks.push(unless(
                    "endpoints",
                    unserved(true),
                    (
                        Outcome::Fail,
                        "Create a route server endpoint in that zone.",
                    ),
                    "each router's zone has one",
                ));
                checks.push(unless(
                    "quotas",
                    &peering.quotas,
                    (
                        Outcome::Warn,
                        "Use fewer router nodes or networks, or ask AWS for more.",
                    ),
                    "within AWS's defaults",
                ));
                topology.servers.values().map(|server| server.asn).collect()
            }
            (_, None) => return checks,
        };
        let same = remote
            .contains(&spec.local_asn)
            .then(|| format!("{} is both the local and a remote ASN", spec.local_asn));
        checks.push(unless(
            "ASNs",
            same,
            (Outcome::Fail, "Choose another spec.bgp.localASN."),
            &format!("{} differs from every remote ASN", spec.local_asn),
        ));
        checks
    }
}
