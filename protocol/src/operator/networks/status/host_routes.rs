//! The condition of a routing that asks for host routes.

use super::Subject;
use crate::{
    ApiVersion,
    cluster::ovn::{Network, Topology},
    operator::networks::{entry::Routing, host_routing::host_routing},
    status::{Cause, Finding, HostRouteCause, Topic},
};

/// `report` is the host-routes machine's. The result is empty unless the routing asks for host routes.
pub(in crate::operator::networks) fn causes(
    api: ApiVersion,
    routing: &Routing,
    network: Option<&Network>,
    report: Option<&Vec<HostRouteCause>>,
) -> Vec<HostRouteCause> {
    let only = match (&routing.host_routes, report) {
        (Ok(false), _) => return Vec::new(),
        _ if !api.names().host_routes => HostRouteCause::NeedsV1beta1,
        (Err(value), _) => HostRouteCause::BadAnnotation(value.clone()),
        _ if network.is_some_and(|network| network.topology == Topology::Layer3) => {
            HostRouteCause::Layer3
        }
        (Ok(true), Some(causes)) => return causes.clone(),
        (Ok(true), None) => HostRouteCause::NotDecided,
    };
    vec![only]
}

impl Subject<'_> {
    pub(super) fn host_routes(&self) -> Option<(Topic, Finding)> {
        let observed = self.observed;
        let report = observed.host_routes.get(self.key);
        let causes = causes(
            observed.api,
            self.routing,
            self.entry.stored.as_ref(),
            report,
        );
        let finding = if *causes.first()? != HostRouteCause::NotDecided {
            Finding::Seen(causes.into_iter().map(Cause::HostRoutes).collect())
        } else if host_routing(observed, self.key).is_none() && self.unread_kind().is_none() {
            HostRouteCause::NotAdvertised.into()
        } else {
            Finding::Unknown(Cause::HostRoutes(HostRouteCause::NotDecided))
        };
        Some((Topic::HostRoutes, finding))
    }
}
