//! A writer with an unchanging listing, for the unit tests of the planners.

use std::{sync::Arc, time::Duration};

use super::RouterWriter;
use crate::{
    Time,
    cloud::{CloudError, Peer, SetDetails, Write},
    operator::{
        messages::{Command, DesiredPeer, DesiredPeers, PeerListing, PeerWriterEvent},
        samples::{OPTIONS, address, location},
    },
};

/// The nodes `node-<host>`, which forward, and no others.
pub fn wanting(hosts: impl IntoIterator<Item = u8>) -> DesiredPeers {
    let desired = |host| DesiredPeer {
        node: format!("node-{host}").into(),
        options: OPTIONS,
        forwards: true,
        is_refused: false,
        instance: Some(format!("zone/vm-{host}").into()),
    };
    DesiredPeers {
        peers: hosts
            .into_iter()
            .map(|host| (address(host), desired(host)))
            .collect(),
        ..DesiredPeers::none()
    }
}

pub struct Bench {
    writer: RouterWriter,
    listing: PeerListing,
}

impl Bench {
    pub fn new(desired: DesiredPeers, peers: Vec<Peer>, details: SetDetails) -> Self {
        let location = location(match details {
            SetDetails::Azure(_) => "azure:0000/net/router",
            SetDetails::Gcp(_) => "gcp:app/region/router/edge/hub",
        });
        let mut writer = RouterWriter::new(location.router_set());
        writer.fold(Time::default(), PeerWriterEvent::Desired(1, desired));
        let listing = PeerListing {
            began: Time::default(),
            location,
            tag: String::new(),
            last: false,
            peers,
            details: Some(Arc::new(details)),
            operations: Default::default(),
            not_forwarding: Default::default(),
        };
        Self { writer, listing }
    }

    /// What the next few listings make it write, as text. The cloud refuses that with `status`.
    pub fn refuse_next(&mut self, status: u16) -> Option<String> {
        let write = (0..3).find_map(|_| self.list())?;
        let mut error = CloudError::new(write.action(), "Refused");
        error.failure.status = Some(status);
        let text = write.to_string();
        let written = PeerWriterEvent::Written(write, Err(error));
        self.writer.fold(self.listing.began, written);
        Some(text)
    }

    pub fn next(mut self) -> Option<String> {
        self.refuse_next(500)
    }

    fn list(&mut self) -> Option<Write> {
        let now = self.listing.began + Duration::from_secs(100);
        self.listing.began = now;
        let listing = PeerWriterEvent::Listing(Some(self.listing.clone()));
        self.writer.fold(now, listing);
        let mut commands = self.writer.decide(now).into_iter();
        commands.find_map(|command| {
            let Command::Write(order) = command else {
                return None;
            };
            Some(order.write)
        })
    }
}
