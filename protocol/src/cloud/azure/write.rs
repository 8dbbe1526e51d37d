//! The writes to Azure. Each PUT comes after a read of its resource.

use serde_json::{Value, json};

use super::{
    Action, Location, Write, group_of,
    wire::{self, Provisioning, Resource},
};
use crate::{
    bgp::Asn,
    cloud::{
        CloudError, Failure, InterfaceId, Operation, PeerId, Receipt, Written,
        rest::{self, Client, Request},
    },
};

/// How often an interface is read and written again at once, when someone else wrote it first.
const TRIES: usize = 3;

pub(in crate::cloud) async fn send(client: &Client, at: &Location, write: &Write) -> Written {
    match write {
        Write::PutPeering { name, address, asn } => {
            put_peering(client, at, name, *address, *asn).await
        }
        Write::DeletePeering { name, .. } => {
            let path = ["bgpConnections", name.as_str()];
            start(client, at.hub_request(Action::DeletePeering, &path)).await
        }
        Write::EnableForwarding {
            instance,
            interface,
        } => {
            let group = group_of(instance).unwrap_or_default();
            let mut outcome = enable_forwarding(client, at, group, interface).await;
            for _ in 1..TRIES {
                if outcome
                    .as_ref()
                    .is_err_and(|error| error.failure.status == Some(412))
                {
                    outcome = enable_forwarding(client, at, group, interface).await;
                }
            }
            outcome
        }
    }
}

async fn start(client: &Client, request: Request) -> Written {
    let action = request.action;
    let link = client.call(request).await?.operation;
    Ok(link.map(|link| Receipt::Running(Operation { action, link })))
}

/// A listing can miss a peering that moves between two pages, and a PUT would drop its sessions.
async fn put_peering(
    client: &Client,
    at: &Location,
    name: &PeerId,
    address: std::net::Ipv4Addr,
    asn: Asn,
) -> Written {
    let path = ["bgpConnections", name.as_str()];
    let read = client.json::<Resource<wire::Peering>>(at.hub_request(Action::GetPeering, &path));
    if let Ok(Resource {
        properties: found, ..
    }) = rest::found(read.await)?
    {
        let is_right = found.provisioning_state == Provisioning::Succeeded
            && found.address() == address
            && found.peer_asn == Some(asn.0);
        if is_right || !found.provisioning_state.is_at_rest() {
            return Ok(Some(Receipt::Skipped));
        }
    }
    let body = json!({"properties": {"peerAsn": asn, "peerIp": address}});
    start(client, at.hub_request(Action::PutPeering, &path).body(body)).await
}

/// A PUT replaces the whole interface, so it is sent back as untyped JSON, and only if unchanged.
async fn enable_forwarding(
    client: &Client,
    at: &Location,
    group: &str,
    interface: &InterfaceId,
) -> Written {
    let path = ["networkInterfaces", interface.as_str()];
    let action = Action::GetInterface;
    let response = client.call(at.request(action, group, &path)).await?;
    let found = response
        .json::<Resource<wire::Interface>>(action.into())?
        .properties;
    if found.forwards() || !found.provisioning_state.is_at_rest() {
        return Ok(Some(Receipt::Skipped));
    }
    let mut document: Value = response.json(action.into())?;
    let etag = document["etag"]
        .as_str()
        .map(str::to_owned)
        .ok_or_else(|| {
            CloudError::new(action, Failure::BAD_REPLY).with_detail("the interface has no etag")
        })?;
    json_patch::merge(
        &mut document,
        &json!({"properties": {"enableIPForwarding": true}}),
    );
    let mut request = at
        .request(Action::PutInterface, group, &path)
        .body(document);
    request.if_match = Some(etag);
    start(client, request).await
}
