//! What a routing's conditions say.

use std::time::Duration;

use super::{Gate, Networks, Peering, Routing, claims::Site, site_of};
use crate::{
    Time,
    api::NetworkSpec,
    cloud::Route,
    cluster::{
        ADVERTISEMENTS, CUDNS,
        ovn::{Network, Verdict},
    },
    object::ObjectKey,
    operator::resource::{unread, unwritable},
    runtime::Availability,
    status::{Cause, Finding, Reason, Topic},
};

const NAMESPACE_RACE: Duration = Duration::from_secs(2);
const OVN_RACE: Duration = Duration::from_secs(5);

impl Networks {
    pub(super) fn findings(
        &self,
        key: &ObjectKey,
        site: &Site,
        routing: &Routing,
        peering: &Peering,
    ) -> Vec<(Topic, Finding)> {
        let only = |finding: Finding| vec![(Topic::Network, finding)];
        let spec = match (&routing.spec, &peering.unsupported) {
            (_, Some(platform)) => return only(Cause::Unsupported(platform.clone()).into()),
            (Err(invalid), _) => return only(Cause::InvalidNetwork(invalid.clone()).into()),
            (Ok(spec), _) => spec,
        };
        if !self.ledger.availability(CUDNS.kind).is_known() {
            let unknown =
                || Finding::Unknown(unread("the networks", self.ledger.availability(CUDNS.kind)));
            return [Topic::Network, Topic::Advertised, Topic::Routes]
                .map(|topic| (topic, unknown()))
                .into();
        }
        match (
            self.objection(key, site, routing, spec, peering),
            &site.stored,
        ) {
            (Some(objection), _) => only(objection),
            (None, None) => only(self.unwritten(key, routing).into()),
            (None, Some(stored)) => vec![
                (
                    Topic::Network,
                    self.network(key, site, routing, spec, stored),
                ),
                (Topic::Advertised, self.advertised(key, routing, stored)),
                (Topic::Routes, self.routes(stored, peering)),
            ],
        }
    }

    /// What is amiss for a moment on the ordinary path is at first only awaited. Returns when that moment ends.
    pub(super) fn allow_for_races(
        &self,
        findings: &mut [(Topic, Finding)],
        routing: &Routing,
        now: Time,
    ) -> Option<Time> {
        let network_made = self
            .ledger
            .get(&routing.site)
            .map(|network| network.created);
        let allow = |(_, finding): &mut (Topic, Finding)| {
            let Finding::Seen(causes) = finding else {
                return None;
            };
            let (since, patience, awaited) = match (causes.first()?, &self.advertisement.verdict) {
                // A namespace and its routing come in one apply, and by different watches.
                (Cause::NoNamespace(_), _) => (
                    routing.life.created,
                    NAMESPACE_RACE,
                    Cause::Unread("the namespaces", None),
                ),
                // OVN accepts the first network before it looks at the advertisement again.
                (Cause::AdvertisementRefused(why), Some(Verdict::Pending(_))) => (
                    network_made?,
                    OVN_RACE,
                    Cause::AwaitingOvn(format!("the advertisement ({why})")),
                ),
                _ => return None,
            };
            // The API server's clock may be ahead of ours.
            let until = Some(since + patience)
                .filter(|until| now < *until && until.since(now) <= patience * 2)?;
            *finding = awaited.into();
            Some(until)
        };
        findings.iter_mut().filter_map(allow).min()
    }

    /// Why the network is not as wished yet.
    fn unwritten(&self, key: &ObjectKey, routing: &Routing) -> Cause {
        let trouble = [key, &routing.site]
            .into_iter()
            .find_map(|key| unwritable(&self.ledger, key, Reason::CUDNFailed));
        trouble
            .or(routing.life.paused.then_some(Cause::Paused))
            .unwrap_or_else(|| Cause::Applying(vec![routing.site.name().into()]))
    }

    fn network(
        &self,
        key: &ObjectKey,
        site: &Site,
        routing: &Routing,
        spec: &NetworkSpec,
        stored: &Network,
    ) -> Finding {
        let name = || routing.site.name().to_owned();
        let cause = match &stored.verdict {
            _ if stored.deleting => Cause::NetworkTerminating(name()),
            _ if !site.suits(routing) || site_of(spec.name.as_str()) != routing.site => {
                Cause::Immutable(name(), stored.subnets.clone())
            }
            Verdict::Refused(why) | Verdict::Pending(why) => Cause::NetworkRefused(why.clone()),
            _ if self.ledger.trouble(&routing.site).is_some() => self.unwritten(key, routing),
            Verdict::Awaited => Cause::AwaitingOvn(name()),
            Verdict::Accepted => {
                return self
                    .lack_of_namespace(spec)
                    .unwrap_or(Cause::Fine(Reason::Created).into());
            }
        };
        cause.into()
    }

    fn advertised(&self, key: &ObjectKey, routing: &Routing, stored: &Network) -> Finding {
        let (availability, name) = (
            self.ledger.availability(ADVERTISEMENTS.kind),
            self.api.names().advertisement,
        );
        let cause = match (&self.advertisement.verdict, &self.advertisement.trouble) {
            _ if *availability == Availability::Missing => {
                Cause::NotServed(Reason::WaitingForFRR, "RouteAdvertisements")
            }
            _ if !availability.is_known() => {
                return Finding::Unknown(unread("the advertisements", availability));
            }
            (None, Some(trouble)) => {
                Cause::Unwritable(Reason::RAFailed, self.advertisement_key(), trouble.clone())
            }
            (None, None) if routing.life.paused => Cause::Paused,
            (None, None) => Cause::Applying(vec![name.into()]),
            _ if !stored.labelled_to_advertise => self.unwritten(key, routing),
            (Some(Verdict::Accepted), _) => Cause::Fine(Reason::Created),
            (Some(Verdict::Awaited), _) => Cause::AwaitingOvn(name.into()),
            (Some(Verdict::Pending(why)), _) if stored.verdict != Verdict::Accepted => {
                Cause::AwaitingOvn(format!("{name} ({why})"))
            }
            (Some(Verdict::Pending(why)), _) => Cause::AdvertisementRefused(why.clone()),
            (Some(Verdict::Refused(why)), _) => Cause::AdvertisementRefused(why.clone()),
        };
        cause.into()
    }

    fn routes(&self, stored: &Network, peering: &Peering) -> Finding {
        let ipv4: Vec<_> = stored
            .subnets
            .iter()
            .filter(|subnet| subnet.addr().is_ipv4())
            .collect();
        match (peering.sessions, &self.routes.failure) {
            _ if peering.gate == Gate::NoConfiguration => Cause::NoConfiguration.into(),
            (Some(false), _) => Cause::NoSessions.into(),
            (_, Some(failure)) if failure.is_denied() && peering.cloud => {
                Cause::RoutesUnreadable(failure.clone()).into()
            }
            (None, _) => Finding::Unknown(Cause::Unread("the sessions", None)),
            _ if !peering.cloud => Cause::NoCloud.into(),
            _ if ipv4.is_empty() => Cause::NoIpv4Subnet.into(),
            (_, Some(failure)) => Finding::Unknown(Cause::RoutesUnreadable(failure.clone())),
            _ if self.routes.value.is_none() => Finding::Unknown(Cause::Unread("the routes", None)),
            _ => {
                let missing = ipv4
                    .into_iter()
                    .filter(|subnet| !matches!(self.route(subnet), Some(Route::Installed { .. })));
                Finding::or_fine(
                    missing
                        .map(|subnet| Cause::RouteMissing(*subnet, self.route(subnet).cloned()))
                        .collect(),
                    Reason::Installed,
                )
            }
        }
    }

    /// What a routing that is being deleted waits for. `awaited`: its site's holder must wait, with or without a cause.
    pub(super) fn deletion_blocked(
        &self,
        key: &ObjectKey,
        site: &Site,
        routing: &Routing,
        peering: &Peering,
        awaited: Option<Option<Cause>>,
    ) -> Option<Cause> {
        let networks = self.ledger.availability(CUDNS.kind);
        let in_use = site
            .stored
            .as_ref()
            .filter(|stored| stored.deleting)
            .map(|stored| {
                let why = if let Verdict::Refused(why) = &stored.verdict {
                    Some(why.clone())
                } else {
                    None
                };
                Cause::NetworkInUse(routing.site.name().into(), why)
            });
        match awaited.filter(|_| site.holder.as_ref() == Some(key)) {
            Some(cause) => cause
                .or_else(|| unwritable(&self.ledger, &routing.site, Reason::CUDNFailed))
                .or(in_use)
                .or(Some(Cause::CleaningUp)),
            None if routing.life.orphan => None,
            None if peering.unsupported.is_some() => {
                peering.unsupported.clone().map(Cause::Unsupported)
            }
            None if routing.life.paused => Some(Cause::Paused),
            None if !networks.is_known() => Some(unread("the networks", networks)),
            None if self.advertisement.lingers => {
                unwritable(&self.ledger, &self.advertisement_key(), Reason::RAFailed)
                    .or(Some(Cause::CleaningUp))
            }
            None => None,
        }
    }
}
