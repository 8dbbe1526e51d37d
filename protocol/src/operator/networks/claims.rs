//! Which routing holds which network, and which subnets.

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::{Networks, Routing, index::overlap};
use crate::{
    Time,
    cluster::ovn,
    object::{ObjectKey, Uid},
    status::{Cause, Overlapped},
};

/// One name that a ClusterUserDefinedNetwork has or would have, and everyone who has to do with it.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Site {
    pub stored: Option<ovn::Network>,
    /// The routings that name it.
    pub routings: Vec<ObjectKey>,
    pub holder: Option<ObjectKey>,
    /// Whose network was wished, with which subnets. It binds until the owner confirms the withdrawal.
    pub promise: Option<(Uid, Vec<IpNet>)>,
    /// The routing that vanished in its [infancy](crate::operator::infancy). A network that is still its goes too.
    #[serde(default)]
    pub abandoned_by: Option<Uid>,
    pub claim: Claim,
    /// What the index has under this site.
    pub indexed: Vec<IpNet>,
    pub tally: Tally,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) enum Claim {
    #[default]
    None,
    /// By a routing of this age that has no network yet.
    Soft(Time, ObjectKey, Vec<IpNet>),
    /// By a network that exists, or is being created.
    Firm(Vec<IpNet>),
}

/// What a site adds to the totals.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Tally {
    /// Networks of ours that exist or may.
    pub ours: usize,
    /// Those that a routing is keeping.
    pub kept: usize,
    pub prefixes: usize,
    pub missing_routes: usize,
}

impl Tally {
    pub fn replace(&mut self, former: Self, new: Self) {
        self.ours = self.ours + new.ours - former.ours;
        self.kept = self.kept + new.kept - former.kept;
        self.prefixes = self.prefixes + new.prefixes - former.prefixes;
        self.missing_routes = self.missing_routes + new.missing_routes - former.missing_routes;
    }
}

pub(super) fn same_subnets(a: &[IpNet], b: &[IpNet]) -> bool {
    a.len() == b.len()
        && a.iter()
            .all(|subnet| b.iter().any(|other| other.trunc() == subnet.trunc()))
}

impl Site {
    pub fn is_abandoned(&self) -> bool {
        self.stored.as_ref().is_some_and(|stored| {
            stored.ours && stored.holder.is_some() && stored.holder == self.abandoned_by
        })
    }

    /// Whether there is no network here that is going to stay.
    pub fn is_vacant(&self) -> bool {
        self.stored.as_ref().is_none_or(|stored| stored.deleting) || self.is_abandoned()
    }

    /// Whether the network that exists is what this routing describes.
    pub fn suits(&self, routing: &Routing) -> bool {
        self.stored
            .as_ref()
            .zip(routing.spec.as_ref().ok())
            .is_some_and(|(stored, spec)| {
                stored.adoptable && same_subnets(&stored.subnets, &spec.subnets)
            })
    }

    /// Whether the routing has been let through already, so that no check can take its network away.
    pub fn is_secured(&self, routing: &Routing) -> bool {
        let uid = Some(&routing.life.uid);
        self.promise.as_ref().map(|(promised, _)| promised) == uid
            || self
                .stored
                .as_ref()
                .is_some_and(|stored| stored.advertised || stored.holder.as_ref() == uid)
    }

    fn choose_holder(
        &self,
        routings: &std::collections::BTreeMap<ObjectKey, Routing>,
    ) -> Option<ObjectKey> {
        let named = || {
            self.routings
                .iter()
                .filter_map(|key| Some((key, routings.get(key)?)))
        };
        let with_uid =
            |uid: Option<&Uid>| named().find(|(_, routing)| Some(&routing.life.uid) == uid);
        let eligible = |routing: &Routing| match &self.stored {
            // The original annotates nothing, so a routing that it left half deleted is known by its network's looks.
            Some(stored) => {
                self.suits(routing)
                    && (!routing.life.deleting
                        || (stored.holder.is_none() && stored.ours && routing.life.finalized))
            }
            None => {
                !routing.life.deleting
                    && routing
                        .spec
                        .as_ref()
                        .is_ok_and(|spec| spec.check_host_bits().is_ok())
            }
        };
        let holder = with_uid(
            self.stored
                .as_ref()
                .and_then(|stored| stored.holder.as_ref()),
        )
        .or_else(|| with_uid(self.promise.as_ref().map(|(uid, _)| uid)))
        .or_else(|| {
            named()
                .filter(|(_, routing)| eligible(routing))
                .min_by_key(|(key, routing)| (routing.life.created, *key))
        });
        holder.map(|(key, _)| key.clone())
    }
}

impl Networks {
    /// Works out a site's holder and claim, and marks the sites that a change in them affects.
    pub(super) fn bid(&mut self, key: &ObjectKey) {
        let Some(site) = self.sites.get(key) else {
            return;
        };
        let holder = site.choose_holder(&self.routings);
        let routing = holder.as_ref().and_then(|holder| self.routings.get(holder));
        let wanted = routing
            .filter(|routing| !routing.life.deleting)
            .and_then(|routing| Some((routing.life.created, &routing.spec.as_ref().ok()?.subnets)));
        let claim = match (&site.stored, &site.promise, wanted.zip(holder.clone())) {
            (Some(stored), ..)
                if stored.advertised
                    || stored.ours
                    || routing.is_some_and(|routing| site.is_secured(routing)) =>
            {
                Claim::Firm(stored.subnets.clone())
            }
            (None, Some((_, subnets)), _) => Claim::Firm(subnets.clone()),
            (.., Some(((age, subnets), holder))) if self.obstacle(key, subnets, None).is_none() => {
                Claim::Soft(age, holder, subnets.clone())
            }
            _ => Claim::None,
        };
        let indexed = match &claim {
            Claim::Firm(subnets) => subnets.clone(),
            _ => wanted
                .map(|(_, subnets)| subnets.clone())
                .unwrap_or_default(),
        };
        let Some(site) = self.sites.get_mut(key) else {
            return;
        };
        if site.claim != claim || site.holder != holder {
            let touched = site
                .indexed
                .iter()
                .chain(&indexed)
                .flat_map(|subnet| self.index.overlapping(*subnet));
            self.dirty
                .extend(touched.filter(|other| *other != key).cloned());
        }
        if site.indexed != indexed {
            self.index.replace(key, &site.indexed, &indexed);
        }
        (site.holder, site.claim, site.indexed) = (holder, claim, indexed);
    }

    /// What keeps a new network from having these subnets. Routings without a network count only if `age` is given.
    pub(super) fn obstacle(
        &self,
        key: &ObjectKey,
        subnets: &[IpNet],
        age: Option<(Time, &ObjectKey)>,
    ) -> Option<Cause> {
        subnets.iter().find_map(|ours| {
            let reserved = self
                .peering
                .iter()
                .flat_map(|peering| &peering.reserved)
                .find(|(range, _)| overlap(range, ours));
            let claimed = || {
                self.index
                    .overlapping(*ours)
                    .filter(|other| *other != key)
                    .find_map(|other| {
                        let site = self.sites.get(other)?;
                        let theirs = match &site.claim {
                            Claim::Firm(subnets) => subnets,
                            Claim::Soft(created, holder, subnets)
                                if age.is_some_and(|age| (*created, holder) < age) =>
                            {
                                subnets
                            }
                            _ => return None,
                        };
                        let what = site
                            .holder
                            .as_ref()
                            .map_or(Overlapped::Network(other.name().into()), |holder| {
                                Overlapped::Routing(holder.name().into())
                            });
                        Some(Cause::Overlap(
                            *ours,
                            *theirs.iter().find(|theirs| overlap(theirs, ours))?,
                            what,
                        ))
                    })
            };
            reserved
                .map(|(range, what)| Cause::Overlap(*ours, *range, Overlapped::Reserved(*what)))
                .or_else(claimed)
        })
    }
}
