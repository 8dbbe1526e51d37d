//! The actions that change something, and STS's exchange of a token for keys.

use std::net::Ipv4Addr;
use std::time::Instant;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::reads::peer_row;
use super::region::{Region, State};
use super::wire::{Form, Refusal};

/// The secret half of every set of credentials from STS, for a test to search logs for.
pub const SESSION_SECRET: &str = "sandbox-session-secret";

const NO_SUCH_PEER: &str = "InvalidRouteServerPeerId.NotFound";
const INVALID: &str = "InvalidParameterValue";

pub(super) fn create_peer(region: &mut Region, form: &Form) -> Result<Value, Refusal> {
    let endpoint = form.require("RouteServerEndpointId")?;
    let address = form.require("PeerAddress")?;
    if address.parse::<Ipv4Addr>().is_err() {
        return Err(Refusal::new(INVALID, "PeerAddress must be an IPv4 address"));
    }
    let Ok(asn @ 1..) = form.require("BgpOptions.PeerAsn")?.parse::<u32>() else {
        return Err(Refusal::new(INVALID, "PeerAsn must be 1 to 4294967295"));
    };
    check_room(region, endpoint, address)?;

    let listed_from = Instant::now() + region.habits.listing_lag;
    let peer = region.add_peer(endpoint, address, u64::from(asn));
    peer.enter(State::Pending);
    peer.bfd = form.get("BgpOptions.PeerLivenessDetection") == Some("bfd");
    peer.tags = form.tags("TagSpecification.1.Tag");
    peer.listed_from = listed_from;
    let created = peer.clone();
    Ok(json!({"routeServerPeer": peer_row(region, &created)}))
}

fn check_room(region: &Region, endpoint: &str, address: &str) -> Result<(), Refusal> {
    match region.endpoints.get(endpoint).map(|found| found.state) {
        Some(State::Available) => {}
        Some(state) => {
            return Err(Refusal::new(
                "IncorrectState",
                format!("{endpoint} is {state}"),
            ));
        }
        None => {
            return Err(Refusal::not_found(
                "InvalidRouteServerEndpointId.NotFound",
                endpoint,
            ));
        }
    }
    let held: Vec<&str> = region
        .peers
        .values()
        .filter(|peer| {
            peer.endpoint == endpoint && (peer.is_alive() || peer.state == State::Deleting)
        })
        .map(|peer| peer.address.as_str())
        .collect();
    if !region.habits.accepts_duplicates && held.contains(&address) {
        return Err(Refusal::new(
            INVALID,
            format!("{endpoint} has a peer at {address}"),
        ));
    }
    if held.len() >= region.habits.peers_per_endpoint {
        return Err(Refusal::new(
            "RouteServerPeerLimitExceeded",
            format!("{endpoint} is full"),
        ));
    }
    Ok(())
}

pub(super) fn delete_peer(region: &mut Region, form: &Form) -> Result<Value, Refusal> {
    let id = form.require("RouteServerPeerId")?;
    let peer = region
        .peers
        .get_mut(id)
        .ok_or_else(|| Refusal::not_found(NO_SUCH_PEER, id))?;
    if !matches!(peer.state, State::Available | State::Failed) {
        return Err(Refusal::new(
            "IncorrectState",
            format!("{id} is {}", peer.state),
        ));
    }
    peer.enter(State::Deleting);
    let deleted = peer.clone();
    Ok(json!({"routeServerPeer": peer_row(region, &deleted)}))
}

pub(super) fn create_tags(region: &mut Region, form: &Form) -> Result<Value, Refusal> {
    for id in form.list("ResourceId") {
        let peer = region
            .peers
            .get_mut(id)
            .ok_or_else(|| Refusal::not_found(NO_SUCH_PEER, id))?;
        peer.tags.extend(form.tags("Tag"));
    }
    Ok(json!({"return": true}))
}

pub(super) fn modify_interface(region: &mut Region, form: &Form) -> Result<Value, Refusal> {
    let id = form.require("NetworkInterfaceId")?;
    let instance = region
        .instances
        .values_mut()
        .find(|instance| instance.interface == id)
        .ok_or_else(|| Refusal::not_found("InvalidNetworkInterfaceID.NotFound", id))?;
    instance.source_dest_check = form.require("SourceDestCheck.Value")? == "true";
    Ok(json!({"return": true}))
}

/// Trusts any token. The keys begin with `ASIA`, as temporary keys do.
pub(super) fn assume_role(region: &mut Region, form: &Form) -> Result<Value, Refusal> {
    form.require("WebIdentityToken")?;
    let role = form.require("RoleArn")?;
    let session = form.require("RoleSessionName")?;
    let lifetime = region.habits.session_lifetime;
    let expiry = Timestamp::now()
        .checked_add(lifetime)
        .map_err(|error| Refusal::new("InternalError", error.to_string()))?;
    let key = region.new_id("ASIA").replace('-', "").to_uppercase();
    region
        .session_keys
        .insert(key.clone(), Instant::now() + lifetime);
    Ok(json!({
        "AssumedRoleUser": {"Arn": format!("{role}/{session}"), "AssumedRoleId": session},
        "Credentials": {
            "AccessKeyId": key,
            "SecretAccessKey": SESSION_SECRET,
            "SessionToken": format!("{SESSION_SECRET}-token"),
            "Expiration": format!("{expiry:.3}"),
        },
    }))
}
