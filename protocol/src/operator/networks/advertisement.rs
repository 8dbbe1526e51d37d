//! The one RouteAdvertisements that all our networks share.

use serde::{Deserialize, Serialize};

use super::{Networks, Peering};
use crate::{
    cluster::{ADVERTISEMENTS, CUDNS, Metadata, ovn},
    object::{ObjectKey, Wish},
};

/// What routings need to know of it. Each is looked at again when this changes, and only then.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Standing {
    /// OVN's word on it, if it is as wanted.
    pub verdict: Option<ovn::Verdict>,
    pub trouble: Option<String>,
    /// It has yet to go with the last network.
    pub lingers: bool,
}

impl Networks {
    pub(super) fn advertisement_key(&self) -> ObjectKey {
        ADVERTISEMENTS.key(self.api.names().advertisement)
    }

    pub(super) fn read_advertisements(&mut self) {
        let ours = self.advertisement_key();
        let others = self
            .ledger
            .objects(ADVERTISEMENTS.kind)
            .filter(|(key, _)| **key != ours);
        let selectors: Vec<_> = others
            .flat_map(|(_, object)| ovn::advertisement_selectors(object))
            .collect();
        if selectors != self.selectors {
            self.selectors = selectors;
            let networks: Vec<_> = self.ledger.keys(CUDNS.kind).cloned().collect();
            for key in &networks {
                self.read_network(key);
            }
        }
    }

    pub(super) fn keep_advertisement(&mut self, peering: &Peering) {
        let (key, manager) = (self.advertisement_key(), self.api.names().manager);
        let shape = ovn::advertisement_shape(manager);
        let known = [ADVERTISEMENTS, CUDNS]
            .iter()
            .all(|source| self.ledger.availability(source.kind).is_known());
        let stored = self
            .ledger
            .get(&key)
            .filter(|object| Metadata::of(object).is_managed_by(manager))
            .map(|object| object.uid.clone());
        // The totals are true only once every site has been settled.
        if self.dirty.is_empty() {
            let wish = match &stored {
                _ if !known
                    || !self.ledger.is_listed(ADVERTISEMENTS.kind)
                    || peering.unsupported.is_some() =>
                {
                    Wish::default()
                }
                _ if self.totals.kept > 0 => Wish::default().shaped(shape.clone()),
                Some(uid) if self.totals.ours == 0 => Wish::delete(uid),
                _ => Wish::default(),
            };
            self.ledger.wish(&key, wish);
        }
        let verdict = self
            .ledger
            .get(&key)
            .filter(|_| self.ledger.has_shape(&key, &shape))
            .map(|object| ovn::advertisement_verdict(object));
        self.retire_inherited(
            verdict == Some(ovn::Verdict::Accepted) && peering.unsupported.is_none(),
        );

        let lingers =
            self.totals.ours == 0 && (!known || stored.is_some() || !self.ledger.is_settled(&key));
        let standing = Standing {
            verdict,
            trouble: self
                .ledger
                .trouble(&key)
                .map(|trouble| trouble.message.clone()),
            lingers,
        };
        if (&standing.verdict, &standing.trouble)
            != (&self.advertisement.verdict, &self.advertisement.trouble)
        {
            self.route_changes += 1;
            self.touch_all();
        } else if standing.lingers != self.advertisement.lingers {
            self.dirty.extend(self.leaving.iter().cloned());
        }
        self.advertisement = standing;
    }

    /// The previous generation's twin goes once ours works and no routing of that generation is left to want it.
    fn retire_inherited(&mut self, ours_works: bool) {
        let Some(names) = self.api.names().predecessor else {
            return;
        };
        let key = ADVERTISEMENTS.key(names.advertisement);
        let twin = self
            .ledger
            .get(&key)
            .filter(|object| Metadata::of(object).is_managed_by(names.manager))
            .map(|object| object.uid.clone());
        let doomed =
            twin.filter(|_| ours_works && self.knows_unserved() && self.unserved.by.is_empty());
        self.ledger.wish(
            &key,
            doomed.map(|uid| Wish::delete(&uid)).unwrap_or_default(),
        );
    }
}
