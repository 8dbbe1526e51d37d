//! The config actor's dealings with peer-sync, the endpoints and forwarding.

use std::{collections::BTreeMap, net::Ipv4Addr};

use serde::{Deserialize, Serialize};

use crate::{
    Time,
    cloud::{EndpointId, Peer, Topology},
    operator::{
        Address, Command, Event, changed, endpoint, forwarding,
        peer_sync::{self, Scope, View, Waiting},
    },
};

#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Delegate {
    pub orders: endpoint::Orders,
    revision: u64,
    pub report: endpoint::Report,
}

impl Delegate {
    fn has_answered(&self) -> bool {
        self.report.revision == self.revision || self.orders == endpoint::Orders::default()
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Cloud {
    scope: Option<Scope>,
    view: Option<View>,
    pub endpoints: BTreeMap<EndpointId, Delegate>,
    revision: u64,
    forwarding: forwarding::Orders,
    pub checks: forwarding::Report,
    /// What disturbs sessions needs a listing that began from then on.
    pub recent_from: Time,
    waiting: Waiting,
}

impl Cloud {
    pub fn see(&mut self, view: View) {
        self.waiting
            .after
            .take_if(|after| Some(*after) <= view.listed);
        self.view = Some(view);
    }

    pub fn look_at(&mut self, scope: Option<Scope>) -> Option<Command> {
        let scope = changed(&mut self.scope, scope)?;
        self.view = None;
        Some(peer_sync::Event::Scope(scope).told())
    }

    pub fn view(&self) -> Option<&View> {
        self.view
            .as_ref()
            .filter(|view| Some(&view.scope) == self.scope.as_ref())
    }

    pub fn topology(&self) -> Option<&Topology> {
        self.view()?.topology.value.as_deref()
    }

    /// Whether each endpoint that matters has reported on some listing.
    pub fn peers_known(&self) -> bool {
        let reported = |id| {
            self.endpoints
                .get(id)
                .is_some_and(|delegate| delegate.report.as_of.is_some())
        };
        self.view()
            .is_some_and(|view| view.listed.is_some() && view.slices.keys().all(reported))
    }

    /// Whether the reports rest on a listing begun since the last change of ours, and listing still works.
    pub fn is_recent(&self) -> bool {
        let reported = |(id, sent): (&EndpointId, &Time)| {
            self.endpoints
                .get(id)
                .is_some_and(|delegate| delegate.report.as_of >= Some(*sent))
        };
        self.view().is_some_and(|view| {
            view.listed >= Some(self.recent_from)
                && view.peers_failure.is_none()
                && view.slices.iter().all(reported)
        })
    }

    /// Whether, beyond that, every order has been taken in.
    pub fn is_current(&self) -> bool {
        self.is_recent() && self.endpoints.values().all(Delegate::has_answered)
    }

    /// Whether no peer of ours lives, and none can yet appear.
    pub fn is_clear(&self) -> bool {
        let idle = |delegate: &Delegate| delegate.orders.seats.is_empty() && !delegate.report.busy;
        self.is_current()
            && self.endpoints.values().all(idle)
            && !self.ours().any(|(_, peer)| peer.state.is_alive())
    }

    pub fn peers(&self, endpoint: &EndpointId) -> &[Peer] {
        self.endpoints
            .get(endpoint)
            .map_or(&[], |delegate| &delegate.report.peers)
    }

    /// Whether the quota refused the last create at this address.
    pub fn is_over_quota(&self, endpoint: &EndpointId, address: Ipv4Addr) -> bool {
        let mut failures = self
            .endpoints
            .get(endpoint)
            .into_iter()
            .flat_map(|delegate| &delegate.report.failures);
        failures.any(|(failed, failure)| *failed == address && failure.is_over_quota())
    }

    pub fn ours(&self) -> impl Iterator<Item = (&EndpointId, &Peer)> {
        let all = self
            .endpoints
            .iter()
            .flat_map(|(id, delegate)| delegate.report.peers.iter().map(move |peer| (id, peer)));
        all.filter(|(_, peer)| peer.tenure.is_ours())
    }

    /// Gives each endpoint that matters its orders, and dismisses the rest.
    pub fn order_endpoints(
        &mut self,
        mut orders: impl FnMut(&EndpointId) -> endpoint::Orders,
    ) -> Vec<Command> {
        let concerned: Vec<EndpointId> = self
            .view()
            .iter()
            .flat_map(|view| view.slices.keys())
            .cloned()
            .collect();
        for id in &concerned {
            self.endpoints.entry(id.clone()).or_default();
        }
        // Between two views, nothing is known of which endpoints matter.
        let may_dismiss = self.scope.is_none() || self.view().is_some();
        let mut commands = Vec::new();
        self.endpoints.retain(|id, delegate| {
            // If the scope is soon back, peer-sync may never hear that it was gone, and nobody would report again.
            let still_listed = self.scope.is_none() && delegate.report.as_of.is_some();
            let kept = !may_dismiss
                || still_listed
                || concerned.contains(id)
                || delegate.report.busy
                || !delegate.has_answered();
            if let Some(orders) = changed(
                &mut delegate.orders,
                if kept {
                    orders(id)
                } else {
                    endpoint::Orders::default()
                },
            ) {
                self.revision += 1;
                delegate.revision = self.revision;
                commands.push(Command::Tell(Event::Endpoint(
                    id.clone(),
                    endpoint::Event::Orders(self.revision, orders),
                )));
            }
            kept
        });
        commands
    }

    pub fn order_forwarding(&mut self, orders: forwarding::Orders) -> Option<Command> {
        changed(&mut self.forwarding, orders)
            .map(|orders| Command::Tell(Event::Forwarding(forwarding::Event::Orders(orders))))
    }

    pub fn await_listing(&mut self) -> Option<Command> {
        let behind = self.scope.is_some()
            && self
                .view()
                .is_none_or(|view| view.listed < Some(self.recent_from));
        let waiting = Waiting {
            after: behind.then_some(self.recent_from),
            ..Waiting::default()
        };
        changed(&mut self.waiting, waiting)
            .map(|waiting| peer_sync::Event::Waiting(Address::Config, waiting).told())
    }
}
