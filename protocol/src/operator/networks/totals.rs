//! What the other machines and the metrics are told of all the networks together.

use std::collections::{BTreeMap, BTreeSet};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use strum::IntoEnumIterator;

use super::{Networks, advertisement, entry::Tally};
use crate::{
    cloud::{Provider, ROUTES_PER_SERVER},
    cluster::{ADVERTISEMENTS, CUDNS, NodeName},
    object::ObjectKey,
    operator::messages::{
        Command, ConfigEvent, Metrics, PeerSyncEvent, PeeringSummary, RemainingRoutings,
        RouteInterest, RoutingMetrics, RoutingsReport, if_changed,
    },
    text::FEW,
};

#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Totals {
    pub networks: Tally,
    /// The number of routings in each phase.
    pub phases: [usize; 4],
    /// It grows whenever a route should have come or gone.
    pub route_changes: u64,
    /// `None` if it has to be worked out again.
    pub workload_nodes: Option<BTreeMap<NodeName, bool>>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Sent {
    phases: [usize; 4],
    route_interest: RouteInterest,
    report: RoutingsReport,
    /// None of them is the default.
    #[serde(default)]
    routings: BTreeMap<ObjectKey, RoutingMetrics>,
}

impl Networks {
    /// Tells the other machines and the metrics whatever has changed.
    pub(super) fn send_totals(&mut self, peering: &PeeringSummary) {
        let Totals {
            networks,
            phases,
            route_changes,
            ..
        } = self.totals;
        let routings = &self.catalog.routings;
        let are_known = self
            .ledger
            .availability(self.api.names().routing_kind)
            .is_known();
        let asked_by = peering.deleting.clone().filter(|_| are_known);
        let remaining = asked_by.map(|asked_by| RemainingRoutings {
            asked_by,
            count: routings.len(),
            names: routings
                .keys()
                .take(FEW)
                .map(|key| key.name().to_owned())
                .collect(),
        });
        let mut report = RoutingsReport {
            remaining,
            too_many_prefixes_for: Provider::iter()
                .filter(|cloud| networks.prefixes > cloud.capabilities().routes)
                .collect(),
            prefixes: self.announced_prefixes(),
            needs_routers: networks.layer3 > 0 || !self.host_routed.routings.is_empty(),
            ..RoutingsReport::default()
        };
        if peering.cloud {
            let nodes = self
                .totals
                .workload_nodes
                .get_or_insert_with(|| self.pods.nodes(&self.catalog));
            report.workload_nodes = nodes.clone();
        }
        if let Some(report) = if_changed(&mut self.sent.report, report) {
            self.commands
                .push(Command::tell(ConfigEvent::Routings(report)));
        }

        let interest = if peering.cloud && networks.advertised() > 0 {
            RouteInterest {
                wanted: true,
                missing: networks.missing_routes > 0,
                revision: route_changes,
            }
        } else {
            RouteInterest::default()
        };
        if let Some(interest) = if_changed(&mut self.sent.route_interest, interest) {
            self.commands
                .push(Command::tell(PeerSyncEvent::RouteInterest(interest)));
        }
        if let Some(phases) = if_changed(&mut self.sent.phases, phases) {
            self.commands
                .push(Command::SetMetrics(Metrics::Routings(phases)));
        }
    }

    /// The default removes the routing's series.
    pub(super) fn send_metrics(&mut self, key: &ObjectKey, metrics: RoutingMetrics) {
        let sent = self.sent.routings.remove(key).unwrap_or_default();
        if metrics != sent {
            let change = Metrics::Routing(key.clone(), metrics.clone());
            self.commands.push(Command::SetMetrics(change));
        }
        if metrics != RoutingMetrics::default() {
            self.sent.routings.insert(key.clone(), metrics);
        }
    }

    /// `None` until they are known.
    fn announced_prefixes(&self) -> Option<BTreeSet<IpNet>> {
        let kinds = [CUDNS, ADVERTISEMENTS];
        if !kinds
            .iter()
            .all(|source| self.ledger.availability(source.kind).is_known())
        {
            return None;
        }
        let is_shared = advertisement::may_announce(&self.ledger, &advertisement::key(self.api));
        let ours = self.catalog.announced.subnets().take_while(|_| is_shared);
        let referenced = self.referenced_subnets.values().flatten().map(IpNet::trunc);
        let referenced = referenced.filter(|subnet| subnet.addr().is_ipv4());
        Some(referenced.chain(ours).take(ROUTES_PER_SERVER).collect())
    }
}
