//! What to wish for one network and the routings that name it.

use super::{
    Gate, Networks, Peering, Routing,
    claims::{Site, Tally, same_subnets},
    site_of,
};
use crate::{
    Time,
    api::NetworkSpec,
    cluster::{CUDNS, NAMESPACES, ovn},
    object::{Json, ObjectKey, Wish},
    operator::{infancy::Infancy, resource::unread},
    runtime::Availability,
    status::{Cause, Finding, Phase, Reason, Topic, assess},
};

/// What the holder of a site wants done with the network.
enum Course {
    Leave,
    Keep(Wish),
    Delete(Wish),
}

impl Networks {
    /// Why a routing cannot have the network that it describes, if it has not got it already.
    pub(super) fn objection(
        &self,
        key: &ObjectKey,
        site: &Site,
        routing: &Routing,
        spec: &NetworkSpec,
        peering: &Peering,
    ) -> Option<Finding> {
        let networks = self.ledger.availability(CUDNS.kind);
        match (&site.holder, &site.stored) {
            _ if *networks == Availability::Missing => {
                return Some(
                    Cause::NotServed(Reason::CUDNFailed, "ClusterUserDefinedNetworks").into(),
                );
            }
            _ if !networks.is_known() => {
                return Some(Finding::Unknown(unread("the networks", networks)));
            }
            (Some(holder), _) if holder != key => {
                return Some(Cause::Duplicate(spec.name.clone(), holder.name().into()).into());
            }
            (Some(_), _) if site.is_secured(routing) => return None,
            (None, Some(_)) if site.is_abandoned() => {
                return Some(Cause::Applying(vec![routing.site.name().into()]).into());
            }
            (None, Some(stored)) if stored.deleting => {
                return Some(Cause::NetworkTerminating(routing.site.name().into()).into());
            }
            (None, Some(stored)) => {
                return Some(
                    Cause::Immutable(routing.site.name().into(), stored.subnets.clone()).into(),
                );
            }
            _ => {}
        }
        let mistake = spec.check_host_bits().err().map(Cause::InvalidNetwork);
        let mistake = mistake.or_else(|| {
            self.obstacle(
                &routing.site,
                &spec.subnets,
                Some((routing.life.created, key)),
            )
        });
        mistake
            .map(Finding::from)
            .or_else(|| self.lack_of_namespace(spec))
            .or_else(|| match peering.gate {
                Gate::Unknown => Some(Finding::Unknown(Cause::Unread("the configuration", None))),
                Gate::NoConfiguration => Some(Cause::NoConfiguration.into()),
                Gate::NotApplied => Some(Cause::NotApplied.into()),
                // Other advertised networks are known by the advertisements that select them.
                Gate::Open => Some(
                    self.ledger
                        .availability(crate::cluster::ADVERTISEMENTS.kind),
                )
                .filter(|known| !known.is_known())
                .map(|known| Finding::Unknown(unread("the advertisements", known))),
            })
    }

    pub(super) fn lack_of_namespace(&self, spec: &NetworkSpec) -> Option<Finding> {
        match self.namespaces.counts.get(&spec.name) {
            Some(_) => None,
            None if self.namespaces.availability.is_known() => {
                Some(Cause::NoNamespace(spec.name.clone()).into())
            }
            None => Some(Finding::Unknown(unread(
                NAMESPACES.plural,
                &self.namespaces.availability,
            ))),
        }
    }

    /// Whether the network is this routing's to delete.
    fn is_deletable(site: &Site, routing: &Routing) -> bool {
        let made_for_it = |stored: &ovn::Network| {
            stored
                .holder
                .as_ref()
                .map_or(site.suits(routing), |holder| *holder == routing.life.uid)
        };
        routing.life.finalized
            && !routing.life.orphan
            && site
                .stored
                .as_ref()
                .is_some_and(|stored| stored.ours && made_for_it(stored))
    }

    fn course(&self, key: &ObjectKey, site: &Site, peering: &Peering) -> Course {
        let Some((holder, routing)) = site
            .holder
            .as_ref()
            .and_then(|holder| self.routings.get_key_value(holder))
        else {
            let abandoned = site.stored.as_ref().filter(|_| site.is_abandoned());
            return abandoned.map_or(Course::Leave, |stored| {
                Course::Delete(Wish::delete(&stored.uid))
            });
        };
        let life = &routing.life;
        match (&routing.spec, &site.stored) {
            _ if life.paused
                || peering.unsupported.is_some()
                || !self.ledger.is_listed(CUDNS.kind) =>
            {
                Course::Leave
            }
            (_, Some(stored)) if life.deleting && Self::is_deletable(site, routing) => {
                Course::Delete(Wish::delete(&stored.uid))
            }
            (Ok(spec), stored) if !life.deleting && site_of(spec.name.as_str()) == *key => {
                let promised = site.promise.as_ref().filter(|(uid, _)| *uid == life.uid);
                // A create that may still be in flight must be seen through before other subnets are considered.
                let bound = stored.is_none()
                    && site.promise.is_some()
                    && promised.is_none_or(|(_, subnets)| !same_subnets(subnets, &spec.subnets));
                if bound
                    || !(life.finalized || promised.is_some())
                    || self
                        .objection(holder, site, routing, spec, peering)
                        .is_some()
                {
                    return Course::Leave;
                }
                let subnets =
                    (stored.is_none() || site.suits(routing)).then_some(spec.subnets.as_slice());
                Course::Keep(Wish::default().shaped(ovn::Network::shape(
                    &spec.name,
                    self.api.names().manager,
                    &life.uid,
                    subnets,
                )))
            }
            _ => Course::Leave,
        }
    }

    pub(super) fn settle(&mut self, key: &ObjectKey, peering: &Peering, now: Time) {
        let Some(site) = self.sites.get(key) else {
            return;
        };
        let course = self.course(key, site, peering);
        let holder = site
            .holder
            .as_ref()
            .and_then(|holder| self.routings.get(holder));
        let subnets = site
            .stored
            .as_ref()
            .map(|stored| &stored.subnets)
            .or(holder.and_then(|holder| Some(&holder.spec.as_ref().ok()?.subnets)));
        let promise = holder
            .zip(subnets)
            .filter(|_| matches!(course, Course::Keep(_)))
            .map(|(holder, subnets)| (holder.life.uid.clone(), subnets.clone()));

        let underway = site.stored.as_ref().is_some_and(|stored| stored.deleting);
        // `Some`: the holder is being deleted and must wait, perhaps for a cause other than its network's going.
        let (wish, awaited) = match course {
            Course::Leave => (Wish::default(), None),
            Course::Keep(wish) => (wish, None),
            Course::Delete(wish) if underway => (wish, Some(None)),
            Course::Delete(_) if !self.knows_unserved() => {
                self.awaiting_unserved.insert(key.clone());
                (
                    Wish::default(),
                    Some(Some(unread(
                        "the other API generation's routings",
                        &self.unserved.availability,
                    ))),
                )
            }
            Course::Delete(_)
                if key
                    .name()
                    .strip_prefix(ovn::NETWORK_PREFIX)
                    .is_some_and(|name| self.unserved.counts.contains_key(&name.into())) =>
            {
                (Wish::default(), None)
            }
            Course::Delete(wish) => (wish, Some(None)),
        };
        if key.kind() == CUDNS.kind {
            self.ledger.wish(key, wish);
        }
        let settled = key.kind() != CUDNS.kind || self.ledger.is_settled(key);
        let Some(site) = self.sites.get_mut(key) else {
            return;
        };
        let kept = promise.is_some();
        if (kept || settled) && site.promise != promise {
            // A promise changes the site's claim, and so perhaps its holder. Its routings wait for that.
            site.promise = promise;
            self.dirty.insert(key.clone());
            return;
        }

        let held = site
            .stored
            .as_ref()
            .filter(|stored| stored.ours || (site.holder.is_some() && stored.advertised));
        let mut tally = Tally {
            ours: usize::from(held.is_some() || site.promise.is_some()),
            kept: usize::from(kept),
            prefixes: held.map_or(0, |held| held.subnets.len()),
            missing_routes: 0,
        };
        if tally.ours != site.tally.ours && !self.leaving.is_empty() || tally.ours < site.tally.ours
        {
            // Whether the advertisement must go first is not known until the totals are.
            self.totals
                .replace(std::mem::replace(&mut site.tally, tally), tally);
            self.dirty.insert(key.clone());
            return;
        }
        self.leaving.remove(key);
        for routing in site.routings.clone() {
            tally.missing_routes += usize::from(self.state(
                &routing,
                peering,
                awaited.clone().or((!settled).then_some(None)),
                now,
            ));
        }
        let Some(site) = self.sites.get_mut(key) else {
            return;
        };
        self.totals
            .replace(std::mem::replace(&mut site.tally, tally), tally);
        if site.stored.is_none() && site.routings.is_empty() && site.promise.is_none() {
            self.sites.remove(key);
        }
    }

    /// Wishes a routing's finalizer and status. Returns whether it misses a route.
    fn state(
        &mut self,
        key: &ObjectKey,
        peering: &Peering,
        awaited: Option<Option<Cause>>,
        now: Time,
    ) -> bool {
        let (Some(routing), Some(object)) = (self.routings.get(key), self.ledger.get(key).cloned())
        else {
            return false;
        };
        let Some(site) = self.sites.get(&routing.site) else {
            return false;
        };
        let (life, finalizer) = (routing.life.clone(), self.api.names().routing_finalizer);
        let (mut wish, mut grace) = (Wish::about(&life.uid), None);
        let findings = if life.deleting {
            self.leaving.insert(routing.site.clone());
            let blocked = self
                .deletion_blocked(key, site, routing, peering, awaited)
                .filter(|_| life.finalized);
            wish = if blocked.is_none() {
                wish.finalizer(finalizer, false)
            } else {
                wish
            };
            let released = (!life.finalized).then_some((Topic::Network, Cause::Released.into()));
            blocked
                .map(|cause| (Topic::DeletionBlocked, cause.into()))
                .or(released)
                .map(|finding| vec![finding])
        } else {
            let acting = !life.paused && peering.unsupported.is_none() && routing.spec.is_ok();
            wish = if acting {
                wish.finalizer(finalizer, true)
            } else {
                wish
            };
            let mut findings = self.findings(key, site, routing, peering);
            grace = self.allow_for_races(&mut findings, routing, now);
            Some(findings)
        };
        let misses_a_route = findings.iter().flatten().any(|(_, finding)| matches!(finding, Finding::Seen(causes) if matches!(causes.first(), Some(Cause::RouteMissing(..)))));
        let assessment = findings.map(|findings| assess(self.api, &object, findings, now));

        let Some(routing) = self.routings.get_mut(key) else {
            return false;
        };
        if let Some(phase) = routing.phase.take() {
            self.phases[phase as usize] -= 1;
        }
        if let Some(at) = routing.overdue_at.take() {
            self.timers.remove(&(at, routing.site.clone()));
        }
        let mut warnings = Vec::new();
        if let Some(mut assessment) = assessment {
            let rush = self
                .rush_until
                .filter(|until| now < *until && object.status == Json::default());
            if assessment
                .status
                .take_if(|status| rush.is_some() && status.is_provisional())
                .is_some()
            {
                grace = grace.into_iter().chain(rush).min();
            }
            if assessment.phase == Phase::Ready {
                routing.infancy = Infancy::Over;
            }
            self.phases[assessment.phase as usize] += 1;
            routing.overdue_at = grace.into_iter().chain(assessment.overdue_at).min();
            self.timers
                .extend(routing.overdue_at.map(|at| (at, routing.site.clone())));
            (routing.phase, routing.problems) = (Some(assessment.phase), assessment.problems);
            (wish, warnings) = (
                assessment.status.into_iter().fold(wish, Wish::status),
                assessment.warnings,
            );
        }
        if self.ledger.wish(key, wish) {
            self.commands.extend(life.warnings(key, warnings));
        }
        misses_a_route
    }
}
