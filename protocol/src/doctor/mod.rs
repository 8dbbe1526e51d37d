//! The prerequisites, and what it means when one is not met. The command line gathers the evidence.

pub mod aws;
mod check;
mod resources;
mod rights;
mod router;

pub use check::{Check, Outcome};
pub use rights::{Right, rights};

use crate::{
    ApiVersion,
    api::{ConfigSpec, Invalid},
    cloud::Provider,
    cluster::{ADVERTISEMENTS, CUDNS, FRR_CONFIGURATIONS, NETWORK},
    diagnosis::{Change, OperatorState, unseen_kinds},
    model::Inspection,
    operator::config::Risk,
    runtime::{Availability, Source},
    status::{Cause, HostRouteCause, Ineligible},
    text::few,
};

pub struct Evidence<'a> {
    pub api: ApiVersion,
    pub change: &'a Change,
    pub operator: &'a OperatorState,
    /// The cluster without the change.
    pub current: &'a Inspection,
    /// Whether the user said that the reviewed identity is the operator's.
    pub is_operator: bool,
    /// Whether the environment is that of the operator's pod.
    pub is_in_pod: bool,
    /// Each with whether it is granted, or `None` if the API server would not say.
    pub rights: Vec<(Right, Option<bool>)>,
    /// `None`: there is no configuration.
    pub spec: Option<Result<ConfigSpec, Invalid>>,
    /// The cluster with the change.
    pub inspection: &'a Inspection,
    /// On the other clouds, the inspection's own reads are all the evidence.
    pub aws: Option<aws::Evidence>,
}

impl Evidence<'_> {
    pub fn checks(&self) -> Vec<Check> {
        let mut checks = self.crds();
        checks.push(rights::check(&self.rights, self.is_operator));
        if let Some(unreadable) = self.unreadable_kinds() {
            checks.push(unreadable);
            return checks;
        }
        checks.push(resources::operator(self.current, self.operator));
        checks.push(resources::resources(
            self.change,
            self.current,
            self.inspection,
        ));
        let spec = match self.usable_spec() {
            Ok(spec) => spec,
            Err(check) => {
                checks.push(check);
                return checks;
            }
        };
        match (&self.aws, spec.provider()) {
            (Some(evidence), _) => checks.extend(evidence.checks(
                self.inspection,
                self.is_in_pod && !rights::is_read_only(&self.rights),
            )),
            (None, Some(provider)) => checks.extend(router::checks(provider, self.inspection)),
            (None, None) => {}
        }
        checks.extend(self.peering(spec));
        checks.extend(self.host_routes());
        checks
    }

    /// `None` unless a routing asks for them.
    fn host_routes(&self) -> Option<Check> {
        let causes = || {
            let networks = self.inspection.networks.iter();
            networks.flat_map(|network| {
                network
                    .host_routes
                    .iter()
                    .map(move |cause| (&network.routing, cause))
            })
        };
        causes().next()?;
        let matching = |is_wanted: fn(&HostRouteCause) -> bool| {
            let causes = causes().filter(move |(_, cause)| is_wanted(cause));
            causes.map(|(routing, cause)| format!("{routing}: {cause}"))
        };
        let check = Check::pass("host routes", "every running VM has one")
            .unless(
                matching(|cause| cause.is_a_problem() || *cause == HostRouteCause::NoKubeVirt),
                Outcome::Warn,
                "A VM without one is reached by the subnet's route.",
            )
            .unless(
                matching(|cause| matches!(cause, HostRouteCause::Unreadable(_))),
                Outcome::Fail,
                rights::REMEDY,
            );
        Some(check)
    }

    fn crds(&self) -> Vec<Check> {
        let missing = |sources: [Source; 2]| {
            let is_missing = |source: &Source| {
                self.current.cluster().unlisted.get(source.kind) == Some(&Availability::Missing)
            };
            sources
                .into_iter()
                .filter(is_missing)
                .map(|source| format!("{} is not installed", source.kind))
        };
        let names = self.api.names();
        vec![
            Check::pass("peerkeeper CRDs", &format!("{} is installed", self.api)).unless(
                missing([names.configs(), names.routings()]),
                Outcome::Fail,
                &format!(
                    "Run `peerkeeper crds --api {} | kubectl apply -f -`.",
                    self.api
                ),
            ),
            Check::pass("OpenShift CRDs", "the network operator and OVN are there").unless(
                missing([NETWORK, CUDNS]),
                Outcome::Fail,
                "Use OpenShift 4.21 or later, with OVN-Kubernetes.",
            ),
            Check::pass("FRR CRDs", "FRR and route advertisements are there").unless(
                missing([FRR_CONFIGURATIONS, ADVERTISEMENTS]),
                Outcome::Warn,
                "Nothing to do: they appear once the operator has enabled FRR.",
            ),
        ]
    }

    /// The later checks would fail for what was only not read.
    fn unreadable_kinds(&self) -> Option<Check> {
        let unseen = unseen_kinds(self.inspection)
            .into_iter()
            .filter(|unseen| unseen.is_essential);
        let detail = few(unseen.map(|unseen| unseen.what), " ");
        (!detail.is_empty()).then(|| Check::unanswered("reading the cluster", detail, ""))
    }

    fn usable_spec(&self) -> Result<&ConfigSpec, Check> {
        const NAME: &str = "configuration";
        let fail =
            |cause: Cause| Check::new(NAME, Outcome::Fail, cause, "Correct the configuration.");
        match &self.spec {
            None => Err(Check::new(
                NAME,
                Outcome::Unknown,
                "there is none, so the cloud was not checked",
                "Pass it with -f.",
            )),
            Some(Err(invalid)) => Err(fail(Cause::InvalidSpec(invalid.clone()))),
            Some(Ok(spec)) => Ok(spec),
        }
    }

    fn peering(&self, spec: &ConfigSpec) -> Vec<Check> {
        let peering = &self.inspection.peering;
        let mut unfit = Vec::new();
        let mut without_endpoint = Vec::new();
        for router in &peering.routers {
            let Some(why) = &router.ineligible else {
                continue;
            };
            let list = if matches!(
                why,
                Ineligible::NoEndpoint(_) | Ineligible::NoEndpointInSubnet(_)
            ) {
                &mut without_endpoint
            } else {
                &mut unfit
            };
            list.push(format!("{} {why}", router.name));
        }
        if peering.routers.is_empty() {
            unfit.push("no node matches spec.routerNodeSelector".to_owned());
        }
        let routers = Check::pass(
            "router nodes",
            &format!("{} can peer", peering.routers.len()),
        );
        let mut checks = vec![routers.unless(
            unfit,
            Outcome::Fail,
            "Label the nodes that are to route, and only those.",
        )];

        checks.extend(peering.risks.iter().map(|risk| {
            let name = match risk {
                Risk::SingleRouter(_) => "redundancy",
                Risk::SlowFailover { .. } => "failover",
            };
            Check::new(name, Outcome::Warn, risk, &risk.remedy())
        }));

        // A declared neighbor may share the local ASN, as a route reflector does.
        let (Some(provider), Some(topology)) = (spec.provider(), &self.inspection.topology) else {
            return checks;
        };
        let remedy = match provider {
            Provider::Aws => "Create a route server endpoint in that node's subnet.",
            Provider::Azure | Provider::Gcp => {
                "Use router nodes in the subnetwork of the router's interfaces."
            }
        };
        checks.push(
            Check::pass(
                "endpoints",
                "each router node has a neighbor that it can reach",
            )
            .unless(without_endpoint, Outcome::Fail, remedy),
        );
        let cloud = provider.label();
        checks.push(
            Check::pass("quotas", &format!("within {cloud}'s defaults")).unless(
                &peering.quotas,
                Outcome::Warn,
                &format!("Use fewer router nodes or networks, or ask {cloud} for more."),
            ),
        );
        let local = spec.local_asn;
        let clash = topology
            .asns()
            .contains(&local)
            .then(|| format!("{local} is both the local and a remote ASN"));
        let asns = Check::pass("ASNs", &format!("{local} differs from every remote ASN"));
        checks.push(asns.unless(clash, Outcome::Fail, "Choose another spec.bgp.localASN."));
        checks
    }
}
