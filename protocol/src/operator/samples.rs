//! Plain values for the unit tests of the machines.

use std::{net::Ipv4Addr, sync::Arc};

use serde_json::Value;

use crate::{
    Time,
    bgp::{Asn, Liveness},
    cloud::{Location, Ownership, Peer, PeerOptions, State},
    object::{Json, Ledger, News, Object, ObjectKey, Report, Trouble, Version, Wish},
    runtime::{Availability, Source},
};

pub const ASN: Asn = Asn(65001);
pub const NEW_ASN: Asn = Asn(65002);
pub const OPTIONS: PeerOptions = PeerOptions {
    asn: ASN,
    liveness: Liveness::BgpKeepalive,
};
pub const NEW_OPTIONS: PeerOptions = PeerOptions {
    asn: NEW_ASN,
    ..OPTIONS
};

pub fn location(name: &str) -> Location {
    Location::from_annotation(name)
}

pub fn address(host: u8) -> Ipv4Addr {
    Ipv4Addr::new(10, 0, 0, host)
}

/// A peer of ours whose session is up.
pub fn peer(id: &str, host: u8) -> Peer {
    Peer {
        id: id.into(),
        address: address(host),
        state: State::Available,
        options: Some(OPTIONS),
        ownership: Ownership::Ours,
        bgp_up: Some(true),
        bfd_up: None,
        neighbor: None,
    }
}

pub fn object(uid: &str, content: &Value) -> Arc<Object> {
    Arc::new(Object {
        uid: uid.into(),
        version: Version(1),
        generation: 1,
        created: Time::default(),
        deleting: false,
        finalizers: Vec::new(),
        content: content.clone().into(),
        status: Json::default(),
        applied: Value::Array(Vec::new()).into(),
    })
}

/// A ledger in which these kinds are listed and empty.
pub fn ledger(listed: &[Source]) -> Ledger {
    let mut ledger = Ledger::new("test".into());
    for source in listed {
        ledger.fold(News::Kind(
            source.kind.into(),
            Availability::Listed,
            Vec::new(),
        ));
    }
    ledger
}

pub fn store(ledger: &mut Ledger, key: &ObjectKey, object: Option<Arc<Object>>) {
    ledger.fold(News::Report(Report {
        key: key.clone(),
        object,
        trouble: None,
        orphaning: false,
        revisions: Vec::new(),
        settled: true,
    }));
}

/// Makes the wish, and has the API server refuse it with this message.
pub fn refuse(ledger: &mut Ledger, key: &ObjectKey, wish: Wish, message: &str) {
    let trouble = Trouble {
        code: Some(403),
        message: message.into(),
    };
    fail(ledger, key, wish, trouble);
}

/// Makes the wish, and has the write for it end in this trouble.
pub fn fail(ledger: &mut Ledger, key: &ObjectKey, wish: Wish, trouble: Trouble) {
    ledger.wish(key, wish);
    let sent = ledger.drain().filter_map(|(_, contribution)| contribution);
    let report = Report {
        key: key.clone(),
        object: ledger.get(key).cloned(),
        trouble: Some(trouble),
        orphaning: false,
        revisions: sent
            .map(|contribution| ("test".into(), contribution.revision))
            .collect(),
        settled: false,
    };
    ledger.fold(News::Report(report));
}
