//! Step 3: a routing's conditions. No other step makes one.

mod deletion;
mod host_routes;
mod reference;
mod route_series;
#[cfg(test)]
mod tests;
mod traffic;

use std::time::Duration;

pub(super) use host_routes::causes as host_route_causes;

use super::{
    advertisement,
    entry::{NetworkEntry, Routing},
    objection::{Objection, lacks_namespace, objection},
    observed::Observed,
    plan::Wait,
};
use crate::{
    Time,
    api::{NetworkSpec, RangeWarning, RoutingSpec},
    cluster::{
        ADVERTISEMENTS, CUDNS,
        ovn::{Network, Verdict, network_key},
    },
    object::ObjectKey,
    operator::resource::{not_read, write_failure},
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
        let mut findings = subject.of_live_routing();
        findings.extend(subject.host_routes());
        findings
    } else if lifecycle.has_finalizer {
        let mut findings = vec![(
            Topic::DeletionBlocked,
            subject.deletion_blocked(wait)?.into(),
        )];
        if matches!(wait, Wait::Pods(_)) && subject.is_holder() {
            findings.extend(subject.of_live_routing());
        }
        findings
    } else {
        vec![(subject.topics()[0], Cause::Released.into())]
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
        let [network, advertised] = self.topics();
        let only = |finding: Finding| vec![(network, finding)];
        let spec = match &self.routing.spec {
            Ok(spec) => spec,
            Err(invalid) => return only(Cause::InvalidNetwork(invalid.clone()).into()),
        };
        if let Some(cause) = self.unread_kind() {
            let workloads = self.routing.has_had_pods.then_some(Topic::Workloads);
            let topics = [network, advertised, Topic::Routes]
                .into_iter()
                .chain(workloads);
            return topics
                .map(|topic| (topic, Finding::Unknown(cause.clone())))
                .collect();
        }
        let RoutingSpec::Network(spec) = spec else {
            return self.of_reference();
        };
        if let Some(objection) = objection(self.observed, self.key, self.routing, spec, self.entry)
        {
            return only(objection.into());
        }
        let Some(stored) = &self.entry.stored else {
            return only(self.why_not_written().into());
        };
        let mut findings = vec![
            (Topic::Network, self.network(spec, stored)),
            (Topic::Advertised, self.advertised(stored)),
        ];
        findings.extend(self.traffic(stored));
        findings
    }

    /// The topics of its network, and of that network's advertisement.
    fn topics(&self) -> [Topic; 2] {
        if self.routing.is_reference() {
            [Topic::Resolved, Topic::Accepted]
        } else {
            [Topic::Network, Topic::Advertised]
        }
    }

    /// Why the RouteAdvertisements are not known, if they are not.
    fn unread_advertisements(&self) -> Option<Finding> {
        let availability = self.observed.ledger.availability(ADVERTISEMENTS.kind);
        if *availability == Availability::Missing {
            return Some(Cause::NotServed(Reason::WaitingForFRR, "RouteAdvertisements").into());
        }
        (!availability.is_known())
            .then(|| Finding::Unknown(not_read("the advertisements", availability)))
    }

    fn is_holder(&self) -> bool {
        self.entry.holder.as_ref() == Some(self.key)
    }

    /// Why the networks or the routings are not known just now, if they are not.
    fn unread_kind(&self) -> Option<Cause> {
        let kinds = [
            (
                "the networks",
                self.observed.ledger.availability(CUDNS.kind),
            ),
            ("the routings", self.observed.routings_availability()),
        ];
        let mut unread = kinds
            .into_iter()
            .filter(|(_, availability)| !availability.is_known());
        unread
            .next()
            .map(|(what, availability)| not_read(what, availability))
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
            (Cause::AdvertisementRefused(why), Some(Verdict::Pending(_)))
                if !self.routing.is_reference() =>
            {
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
                None => {
                    let warnings = stored.subnets.iter().filter_map(RangeWarning::of);
                    Finding::from(Cause::Fine(Reason::Created))
                        .with_notes(warnings.map(Cause::DoubtfulRange))
                }
            },
        }
    }

    fn advertised(&self, stored: &Network) -> Finding {
        if let Some(unread) = self.unread_advertisements() {
            return unread;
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
            Verdict::Accepted if self.observed.peering.ovn_is_restarting => Cause::OvnRestarting,
            Verdict::Accepted => Cause::Fine(Reason::Created),
            Verdict::Awaited => Cause::AwaitingOvn(name),
            Verdict::Pending(why) if stored.verdict != Verdict::Accepted => {
                Cause::AwaitingOvn(format!("{name} ({why})"))
            }
            Verdict::Pending(why) | Verdict::Refused(why) => {
                Cause::AdvertisementRefused(why.clone())
            }
        };
        let sources = state.wide_for.iter().flatten().cloned();
        Finding::from(cause).with_notes(Cause::naming(sources, Cause::WideAdvertisement))
    }
}
