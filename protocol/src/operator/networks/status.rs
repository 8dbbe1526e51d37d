//! Step 3: a routing's conditions. No other step makes one.

use std::time::Duration;

use super::{
    advertisement,
    entry::{NetworkEntry, Routing, network_key},
    objection::{Objection, lacks_namespace, objection},
    observed::{Observed, route},
    plan::Wait,
};
use crate::{
    Time,
    api::NetworkSpec,
    cloud::Route,
    cluster::{
        ADVERTISEMENTS, CUDNS,
        ovn::{Network, Verdict},
    },
    object::ObjectKey,
    operator::{
        messages::ConfigReadiness,
        resource::{not_read, write_failure},
    },
    runtime::Availability,
    status::{Cause, Finding, Reason, Topic},
};

/// A namespace and its routing come in one apply, but by different watches.
const NAMESPACE_DELAY: Duration = Duration::from_secs(2);
/// OVN accepts the first network before it looks at the advertisement again.
const OVN_DELAY: Duration = Duration::from_secs(5);

/// One routing, with all that its conditions depend on.
pub(super) struct Subject<'a> {
    pub observed: &'a Observed<'a>,
    pub key: &'a ObjectKey,
    pub routing: &'a Routing,
    pub entry: &'a NetworkEntry,
}

pub(super) struct Conditions {
    pub findings: Vec<(Topic, Finding)>,
    /// When they change though nothing else does.
    pub wake: Option<Time>,
}

/// `None` for a routing that is being deleted, and whose finalizer may go.
pub(super) fn conditions(subject: &Subject, wait: &Wait) -> Option<Conditions> {
    let lifecycle = &subject.routing.lifecycle;
    let findings = if !lifecycle.deleting {
        subject.of_live_routing()
    } else if lifecycle.has_finalizer {
        vec![(
            Topic::DeletionBlocked,
            subject.deletion_blocked(wait)?.into(),
        )]
    } else {
        vec![(Topic::Network, Cause::Released.into())]
    };
    let mut conditions = Conditions {
        findings,
        wake: None,
    };
    for (_, finding) in &mut conditions.findings {
        if let Some((cause, until)) = subject.excuse(finding) {
            *finding = cause.into();
            conditions.wake = conditions.wake.into_iter().chain([until]).min();
        }
    }
    Some(conditions)
}

impl From<Objection> for Finding {
    fn from(objection: Objection) -> Self {
        match objection {
            Objection::Known(cause) => cause.into(),
            Objection::NotRead(cause) => Self::Unknown(cause),
        }
    }
}

impl Subject<'_> {
    fn of_live_routing(&self) -> Vec<(Topic, Finding)> {
        let only = |finding: Finding| vec![(Topic::Network, finding)];
        if let Some(platform) = &self.observed.peering.unsupported {
            return only(Cause::Unsupported(platform.clone()).into());
        }
        let spec = match &self.routing.spec {
            Ok(spec) => spec,
            Err(invalid) => return only(Cause::InvalidNetwork(invalid.clone()).into()),
        };
        let networks = self.observed.ledger.availability(CUDNS.kind);
        if !networks.is_known() {
            let unknown = |topic| (topic, Finding::Unknown(not_read("the networks", networks)));
            return [Topic::Network, Topic::Advertised, Topic::Routes]
                .map(unknown)
                .into();
        }
        if let Some(objection) = objection(self.observed, self.key, self.routing, spec, self.entry)
        {
            return only(objection.into());
        }
        let Some(stored) = &self.entry.stored else {
            return only(self.why_not_written().into());
        };
        vec![
            (Topic::Network, self.network(spec, stored)),
            (Topic::Advertised, self.advertised(stored)),
            (Topic::Routes, self.routes(stored)),
        ]
    }

    /// Two things are wrong for a moment on the ordinary path. For that moment, this gives a milder
    /// cause and the time at which it ends.
    fn excuse(&self, finding: &Finding) -> Option<(Cause, Time)> {
        let Finding::Seen(causes) = finding else {
            return None;
        };
        let (milder, since, delay) = match (causes.first()?, &self.observed.advertisement.verdict) {
            (Cause::NoNamespace(_), _) => (
                Cause::NotRead("the namespaces", None),
                self.routing.lifecycle.created,
                NAMESPACE_DELAY,
            ),
            (Cause::AdvertisementRefused(why), Some(Verdict::Pending(_))) => {
                let network = self.observed.ledger.get(&self.routing.network)?;
                (
                    Cause::AwaitingOvn(format!("the advertisement ({why})")),
                    network.created,
                    OVN_DELAY,
                )
            }
            _ => return None,
        };
        let now = self.observed.now;
        let until = since + delay;
        // The API server's clock may be far ahead of ours.
        (now < until && until.since(now) <= delay * 2).then_some((milder, until))
    }

    fn network_name(&self) -> String {
        self.routing.network.name().to_owned()
    }

    /// Why the network is not as wished yet.
    fn why_not_written(&self) -> Cause {
        let failure_of = |key| write_failure(self.observed.ledger, key, Reason::CUDNFailed);
        if let Some(failure) = failure_of(self.key).or_else(|| failure_of(&self.routing.network)) {
            failure
        } else if self.routing.lifecycle.paused {
            Cause::Paused
        } else {
            Cause::Applying(vec![self.network_name()])
        }
    }

    fn network(&self, spec: &NetworkSpec, stored: &Network) -> Finding {
        if stored.deleting {
            return Cause::NetworkTerminating(self.network_name()).into();
        }
        if !self.entry.matches(self.routing)
            || network_key(spec.name.as_str()) != self.routing.network
        {
            return Cause::Immutable(self.network_name(), stored.subnets.clone()).into();
        }
        let write_fails = self
            .observed
            .ledger
            .trouble(&self.routing.network)
            .is_some();
        match &stored.verdict {
            Verdict::Refused(why) | Verdict::Pending(why) => {
                Cause::NetworkRefused(why.clone()).into()
            }
            Verdict::Awaited | Verdict::Accepted if write_fails => self.why_not_written().into(),
            Verdict::Awaited => Cause::AwaitingOvn(self.network_name()).into(),
            Verdict::Accepted => match lacks_namespace(self.observed, spec) {
                Some(objection) => objection.into(),
                None => Cause::Fine(Reason::Created).into(),
            },
        }
    }

    fn advertised(&self, stored: &Network) -> Finding {
        let availability = self.observed.ledger.availability(ADVERTISEMENTS.kind);
        if *availability == Availability::Missing {
            return Cause::NotServed(Reason::WaitingForFRR, "RouteAdvertisements").into();
        }
        if !availability.is_known() {
            return Finding::Unknown(not_read("the advertisements", availability));
        }
        let key = advertisement::key(self.observed.api);
        let name = key.name().to_owned();
        let state = self.observed.advertisement;
        let Some(verdict) = &state.verdict else {
            return match &state.failure {
                Some(failure) => Cause::WriteFailed(Reason::RAFailed, key, failure.clone()).into(),
                None if self.routing.lifecycle.paused => Cause::Paused.into(),
                None => Cause::Applying(vec![name]).into(),
            };
        };
        if !stored.labelled_to_advertise {
            return self.why_not_written().into();
        }
        let cause = match verdict {
            Verdict::Accepted => Cause::Fine(Reason::Created),
            Verdict::Awaited => Cause::AwaitingOvn(name),
            Verdict::Pending(why) if stored.verdict != Verdict::Accepted => {
                Cause::AwaitingOvn(format!("{name} ({why})"))
            }
            Verdict::Pending(why) | Verdict::Refused(why) => {
                Cause::AdvertisementRefused(why.clone())
            }
        };
        cause.into()
    }

    fn routes(&self, stored: &Network) -> Finding {
        let Observed {
            peering, routes, ..
        } = self.observed;
        if peering.readiness == ConfigReadiness::NoConfiguration {
            return Cause::NoConfiguration.into();
        }
        if peering.sessions == Some(false) {
            return Cause::NoSessions.into();
        }
        if let Some(denial) = routes
            .failure
            .as_ref()
            .filter(|failure| peering.cloud && failure.is_denied())
        {
            return Cause::RoutesUnreadable(denial.clone()).into();
        }
        if peering.sessions.is_none() {
            return Finding::Unknown(Cause::NotRead("the sessions", None));
        }
        if !peering.cloud {
            return Cause::NoCloud.into();
        }
        let ipv4: Vec<_> = stored
            .subnets
            .iter()
            .filter(|subnet| subnet.addr().is_ipv4())
            .collect();
        if ipv4.is_empty() {
            return Cause::NoIpv4Subnet.into();
        }
        if let Some(failure) = &routes.failure {
            return Finding::Unknown(Cause::RoutesUnreadable(failure.clone()));
        }
        if routes.value.is_none() {
            return Finding::Unknown(Cause::NotRead("the routes", None));
        }
        let mut missing = Vec::new();
        for subnet in ipv4 {
            let route = route(routes, subnet);
            if !matches!(route, Some(Route::Installed { .. })) {
                missing.push(Cause::RouteMissing(*subnet, route.cloned()));
            }
        }
        Finding::or_fine(missing, Reason::Installed)
    }

    /// What a routing that is being deleted waits for, if anything.
    fn deletion_blocked(&self, wait: &Wait) -> Option<Cause> {
        let Observed {
            ledger, peering, ..
        } = self.observed;
        if self.entry.holder.as_ref() == Some(self.key) {
            match wait {
                Wait::For(cause) => return Some(cause.clone()),
                Wait::Cleanup => return Some(self.why_network_remains()),
                Wait::No => {}
            }
        }
        let networks = ledger.availability(CUDNS.kind);
        if self.routing.lifecycle.orphan {
            None
        } else if let Some(platform) = &peering.unsupported {
            Some(Cause::Unsupported(platform.clone()))
        } else if self.routing.lifecycle.paused {
            Some(Cause::Paused)
        } else if !networks.is_known() {
            Some(not_read("the networks", networks))
        } else if self.observed.advertisement.awaits_deletion {
            let failure = write_failure(
                ledger,
                &advertisement::key(self.observed.api),
                Reason::RAFailed,
            );
            Some(failure.unwrap_or(Cause::CleaningUp))
        } else {
            None
        }
    }

    fn why_network_remains(&self) -> Cause {
        if let Some(failure) = write_failure(
            self.observed.ledger,
            &self.routing.network,
            Reason::CUDNFailed,
        ) {
            return failure;
        }
        let Some(stored) = self.entry.stored.as_ref().filter(|stored| stored.deleting) else {
            return Cause::CleaningUp;
        };
        let why = match &stored.verdict {
            Verdict::Refused(why) => Some(why.clone()),
            Verdict::Awaited | Verdict::Accepted | Verdict::Pending(_) => None,
        };
        Cause::NetworkInUse(self.network_name(), why)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::operator::networks::samples::{Cluster, SUBNET, routing_key, subnets};

    /// The reason of each condition's first cause. `None` if the finalizer may go.
    fn reasons(cluster: &Cluster, routing: &str, wait: &Wait) -> Option<Vec<Reason>> {
        let key = routing_key(routing);
        let routing = &cluster.catalog.routings[&key];
        let entry = &cluster.catalog.networks[&routing.network];
        let conditions = conditions(
            &Subject {
                observed: &cluster.observed(),
                key: &key,
                routing,
                entry,
            },
            wait,
        )?;
        let reason = |(_, finding): &(Topic, Finding)| match finding {
            Finding::Seen(causes) => causes[0].reason(),
            Finding::Unknown(cause) => cause.reason(),
        };
        Some(conditions.findings.iter().map(reason).collect())
    }

    #[test]
    fn the_routes_condition_follows_the_sessions_and_then_the_route_table() {
        let mut cluster = Cluster::with_working_network();
        let of_routes = |cluster: &Cluster| reasons(cluster, "blue", &Wait::No).unwrap()[2];
        assert_eq!(of_routes(&cluster), Reason::Observing);
        cluster.routes.value = Some(Arc::default());
        assert_eq!(of_routes(&cluster), Reason::RouteMissing);
        let installed = Route::Installed {
            next_hop: None,
            tables: Vec::new(),
        };
        cluster.routes.value = Some(Arc::new([(subnets(SUBNET)[0], installed)].into()));
        assert_eq!(of_routes(&cluster), Reason::Installed);
        cluster.peering.sessions = Some(false);
        assert_eq!(of_routes(&cluster), Reason::NoSessions);
    }

    #[test]
    fn a_second_routing_for_a_network_is_only_told_that_it_is_a_duplicate() {
        let mut cluster = Cluster::with_working_network();
        cluster.add_routing("second", "blue", SUBNET);
        assert_eq!(
            reasons(&cluster, "second", &Wait::No).unwrap(),
            [Reason::DuplicateNetwork]
        );
    }

    #[test]
    fn a_missing_namespace_is_reported_only_after_a_moment() {
        let mut cluster = Cluster::new();
        cluster.add_routing("blue", "blue", SUBNET);
        cluster
            .namespaces
            .set(ObjectKey::new("Namespace", None, "blue"), None);
        cluster.now = cluster.routing("blue").lifecycle.created;
        assert_eq!(
            reasons(&cluster, "blue", &Wait::No).unwrap(),
            [Reason::Observing]
        );
        cluster.now = cluster.now + NAMESPACE_DELAY;
        assert_eq!(
            reasons(&cluster, "blue", &Wait::No).unwrap(),
            [Reason::NamespaceNotReady]
        );
    }

    #[test]
    fn the_finalizer_stays_for_the_network_and_then_for_the_advertisement() {
        let mut cluster = Cluster::with_working_network();
        cluster.routing("blue").lifecycle.deleting = true;
        assert_eq!(
            reasons(&cluster, "blue", &Wait::Cleanup),
            Some(vec![Reason::Deleting])
        );
        cluster.advertisement.awaits_deletion = true;
        assert_eq!(
            reasons(&cluster, "blue", &Wait::No),
            Some(vec![Reason::Deleting])
        );
        cluster.advertisement.awaits_deletion = false;
        assert_eq!(reasons(&cluster, "blue", &Wait::No), None);
    }
}
