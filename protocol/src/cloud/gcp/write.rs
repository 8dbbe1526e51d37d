//! The writes to GCP. An edit reads its resource first, and sends back what it does not understand.

use std::net::Ipv4Addr;

use serde_json::{Value, json};

use super::{
    Action, Change, Location, OWNER_LABEL, PeerEntry, SpokeName, Write,
    errors::progress,
    names::{instance_of_link, last_segment, link_of},
    wire,
};
use crate::{
    cloud::{
        CloudError, ClusterId, Failure, InstanceId, Operation, PeerId, Progress, Receipt, Written,
        rest::{Client, Request},
    },
    cluster::items,
    text::short_hash,
};

/// How often an instance is read and written again at once, when someone else wrote it first.
const TRIES: usize = 3;
const APPLIANCES: &str = "linkedRouterApplianceInstances";

type Seat = (InstanceId, Ipv4Addr);

pub(in crate::cloud) async fn send(client: &Client, at: &Location, write: &Write) -> Written {
    let mut outcome = send_once(client, at, write).await;
    for _ in 1..TRIES {
        if outcome
            .as_ref()
            .is_err_and(|error| error.failure.status == Some(412))
        {
            outcome = send_once(client, at, write).await;
        }
    }
    outcome
}

async fn send_once(client: &Client, at: &Location, write: &Write) -> Written {
    let Some(request) = prepare(client, at, &write.change).await? else {
        return Ok(Some(Receipt::Skipped));
    };
    let action = request.action;
    let request = request.query("requestId", request_id(at, write));
    let operation: wire::Operation =
        client
            .call(request)
            .await?
            .json(action)
            .map_err(|error| CloudError {
                uncertain: true,
                ..error
            })?;
    let link = format!(
        "{}/operations/{}",
        scope(at, &write.change),
        last_segment(&operation.name)
    );
    // A repeated requestId is answered with its first operation, which may have ended.
    match progress(action, operation) {
        Progress::Running | Progress::Unknown => {
            Ok(Some(Receipt::Running(Operation { action, link })))
        }
        Progress::Succeeded => Ok(None),
        Progress::Failed(error) => Err(error),
    }
}

/// A UUID that depends on nothing but the write.
fn request_id(at: &Location, write: &Write) -> String {
    let hex = short_hash(&json!([at, write]).to_string(), 16);
    format!(
        "{}-{}-4{}-8{}-{}",
        &hex[..8],
        &hex[8..12],
        &hex[13..16],
        &hex[17..20],
        &hex[20..]
    )
}

/// Where the change's operation is kept, below the project.
fn scope(at: &Location, change: &Change) -> String {
    match change.instance().and_then(|id| id.as_str().split_once('/')) {
        Some((zone, _)) => format!("zones/{zone}"),
        None if change.action() == Action::PatchRouter => format!("regions/{}", at.region),
        None => format!("locations/{}", at.region),
    }
}

/// `None` if the resource turns out to need no write.
async fn prepare(
    client: &Client,
    at: &Location,
    change: &Change,
) -> Result<Option<Request>, CloudError> {
    match change {
        Change::EnableForwarding(instance) => {
            update_instance(
                client,
                at,
                instance,
                &json!({"canIpForward": true}),
                "REFRESH",
            )
            .await
        }
        Change::EnableNestedVirtualization(instance) => {
            let patch = json!({"advancedMachineFeatures": {"enableNestedVirtualization": true}});
            update_instance(client, at, instance, &patch, "RESTART").await
        }
        Change::SetPeers { remove, put } => {
            // The router has no etag, and a PATCH replaces its whole list. So the list is read last.
            let response = client.call(at.router_request(Action::GetRouter)).await?;
            response.json::<wire::Router>(Action::GetRouter.into())?;
            let router: Value = response.json(Action::GetRouter.into())?;
            let before: Vec<Value> = items(&router["bgpPeers"]).cloned().collect();
            let after = edit_peers(at, before.clone(), remove, put);
            Ok((after != before).then(|| {
                at.router_request(Action::PatchRouter)
                    .body(json!({"bgpPeers": after}))
            }))
        }
        Change::CreateSpoke {
            name,
            owner,
            members,
        } => {
            let instances: Vec<Value> = members.iter().map(|seat| appliance(at, seat)).collect();
            let spoke = json!({
                "hub": at.hub.to_string(),
                "labels": {OWNER_LABEL: owner},
                APPLIANCES: {"siteToSiteDataTransfer": at.site_to_site, "instances": instances},
            });
            Ok(Some(
                at.spoke_request(Action::CreateSpoke, None)
                    .query("spokeId", name)
                    .body(spoke),
            ))
        }
        Change::EditSpoke {
            name,
            owner,
            join,
            leave,
        } => edit_spoke(client, at, name, owner, join, leave).await,
        Change::DeleteSpoke { name, .. } => {
            Ok(Some(at.spoke_request(Action::DeleteSpoke, Some(name))))
        }
    }
}

/// A PUT deletes whatever it leaves out. The `fingerprint` in the document guards it.
async fn update_instance(
    client: &Client,
    at: &Location,
    instance: &InstanceId,
    patch: &Value,
    most_disruptive: &str,
) -> Result<Option<Request>, CloudError> {
    let request = |action| {
        let request = at.instance_request(action, instance);
        request.ok_or_else(|| CloudError::new(action, "notFound"))
    };
    let before: Value = client.json(request(Action::GetInstance)?).await?;
    if !before["fingerprint"].is_string() {
        return Err(CloudError::new(Action::GetInstance, Failure::BAD_REPLY)
            .with_detail("the instance has no fingerprint"));
    }
    let mut after = before.clone();
    json_patch::merge(&mut after, patch);
    let put =
        request(Action::UpdateInstance)?.query("mostDisruptiveAllowedAction", most_disruptive);
    Ok((after != before).then(|| put.body(after)))
}

fn edit_peers(
    at: &Location,
    mut peers: Vec<Value>,
    remove: &[(PeerId, Ipv4Addr)],
    put: &[PeerEntry],
) -> Vec<Value> {
    peers.retain(|peer| remove.iter().all(|(name, _)| peer["name"] != name.as_str()));
    for entry in put {
        let fields = json!({
            "name": entry.name,
            "interfaceName": entry.interface,
            "ipAddress": entry.neighbor,
            "peerIpAddress": entry.address,
            "peerAsn": entry.asn,
            "routerApplianceInstance": link_of(&at.project, &entry.instance),
        });
        let is_same = |peer: &Value, field: &str| peer[field] == fields[field];
        // A second peer at one address and interface would fail the whole PATCH.
        let is_taken = peers
            .iter()
            .any(|peer| is_same(peer, "interfaceName") && is_same(peer, "peerIpAddress"));
        match peers.iter_mut().find(|peer| is_same(peer, "name")) {
            Some(own) => json_patch::merge(own, &fields),
            None if is_taken => {}
            None => peers.push(fields),
        }
    }
    peers
}

fn appliance(at: &Location, (instance, address): &Seat) -> Value {
    json!({"virtualMachine": link_of(&at.project, instance), "ipAddress": address})
}

async fn edit_spoke(
    client: &Client,
    at: &Location,
    name: &SpokeName,
    owner: &ClusterId,
    join: &[Seat],
    leave: &[Seat],
) -> Result<Option<Request>, CloudError> {
    let response = client
        .call(at.spoke_request(Action::GetSpoke, Some(name)))
        .await?;
    let found: wire::Spoke = response.json(Action::GetSpoke.into())?;
    let spoke: Value = response.json(Action::GetSpoke.into())?;
    let label = found.labels.get(OWNER_LABEL);
    if !found.state.is_at_rest() || label.is_some_and(|label| label != owner.as_str()) {
        return Ok(None);
    }

    let holds = |member: &Value, (instance, _): &Seat| {
        let link = member["virtualMachine"].as_str().unwrap_or_default();
        instance_of_link(link).as_ref() == Some(instance) || link == instance.as_str()
    };
    let before: Vec<Value> = items(&spoke[APPLIANCES]["instances"]).cloned().collect();
    let mut members = before.clone();
    members.retain(|member| !leave.iter().any(|seat| holds(member, seat)));
    for seat in join {
        if !members.iter().any(|member| holds(member, seat)) {
            members.push(appliance(at, seat));
        }
    }
    if members.is_empty() {
        return Ok(None);
    }

    let (mut mask, mut body) = (Vec::new(), json!({}));
    if members != before {
        mask.push(format!("{APPLIANCES}.instances"));
        body[APPLIANCES] = json!({"instances": members});
    }
    if label.is_none() {
        mask.push("labels".to_owned());
        body["labels"] = json!(found.labels);
        body["labels"][OWNER_LABEL] = json!(owner);
    }
    json_patch::merge(&mut body, &json!({"etag": spoke["etag"]}));
    // Without a mask, GCP would overwrite every field.
    let patch = at.spoke_request(Action::PatchSpoke, Some(name));
    Ok((!mask.is_empty()).then(|| patch.query("updateMask", mask.join(",")).body(body)))
}
