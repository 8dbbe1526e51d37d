//! The values of `peerkeeper_route_installed`, on which the critical alert rests.

use ipnet::IpNet;

use super::Subject;
use crate::{
    cluster::ovn::{Network, Verdict},
    operator::networks::plan::Wait,
    status::{Cause, Finding, Reason},
};

impl Subject<'_> {
    /// Whether each subnet is routed. One of which that is not known is left out, and so is a
    /// network whose removal was asked for: neither may page anyone.
    pub(in crate::operator::networks) fn route_series(&self, wait: &Wait) -> Vec<(IpNet, bool)> {
        let user = self.observed.catalog.user_of(self.entry);
        let is_leaving = self.routing.lifecycle.deleting && !matches!(wait, Wait::Pods(_));
        if user.is_none_or(|(user, _)| user != self.key)
            || is_leaving
            || self.unread_kind().is_some()
        {
            return Vec::new();
        }
        let Some(stored) = &self.entry.stored else {
            // Only a network that was there can have lost its route.
            let wanted = self
                .routing
                .network_spec()
                .filter(|_| self.entry.vanished_at.is_some())
                .into_iter();
            return wanted
                .flat_map(|spec| &spec.subnets)
                .map(|subnet| (*subnet, false))
                .collect();
        };
        let Finding::Seen(causes) = self.routes(stored) else {
            return Vec::new();
        };
        let is_announced = self.is_announced(stored);
        let series = |subnet: &IpNet| Some((*subnet, is_routed(subnet, &causes, is_announced)?));
        // Until the neighbors are known, nothing shows that one of them can carry the subnet.
        let is_known =
            |(_, is_routed): &(IpNet, bool)| !is_routed || self.observed.peering.families.is_some();
        stored
            .subnets
            .iter()
            .filter_map(series)
            .filter(is_known)
            .collect()
    }

    /// `None` until OVN has accepted the network and its advertisement.
    fn is_announced(&self, stored: &Network) -> Option<bool> {
        let is_accepted = self.routing.is_reference()
            || self.observed.advertisement.verdict == Some(Verdict::Accepted);
        (is_accepted && stored.verdict == Verdict::Accepted).then_some(stored.advertised)
    }
}

/// `causes` are those of the condition RoutesInstalled. Where routes cannot be read, a subnet counts
/// as routed while a session is up and OVN announces it.
fn is_routed(subnet: &IpNet, causes: &[Cause], is_announced: Option<bool>) -> Option<bool> {
    let is_about_it = |cause: &Cause| {
        matches!(cause, Cause::RouteMissing(lost, _) | Cause::NoNeighbor(lost) | Cause::SubnetNotRouted(lost) if lost == subnet)
            || matches!(cause, Cause::NoSessions | Cause::NotApplied)
    };
    let has_reason = |reason| causes.first().is_some_and(|cause| cause.reason() == reason);
    if causes.iter().any(is_about_it) {
        Some(false)
    } else if has_reason(Reason::NotObservable) {
        is_announced
    } else {
        (has_reason(Reason::Installed) || has_reason(Reason::RouteMissing)).then_some(true)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_subnet_is_down_only_when_that_is_known() {
        let [ours, other]: [IpNet; 2] =
            ["10.1.0.0/16", "10.2.0.0/16"].map(|text| text.parse().unwrap());
        for (cause, is_announced, expected) in [
            (Cause::Fine(Reason::Installed), None, Some(true)),
            (Cause::RouteMissing(ours, None), Some(true), Some(false)),
            (Cause::RouteMissing(other, None), Some(true), Some(true)),
            (Cause::NoSessions, Some(true), Some(false)),
            (Cause::NoCloud, Some(true), Some(true)),
            (Cause::NoCloud, Some(false), Some(false)),
            (Cause::NoCloud, None, None),
            (Cause::NoConfiguration, Some(true), None),
        ] {
            assert_eq!(
                is_routed(&ours, std::slice::from_ref(&cause), is_announced),
                expected,
                "{cause:?}"
            );
        }
    }
}
