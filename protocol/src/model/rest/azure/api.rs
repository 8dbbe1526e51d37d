//! Azure Resource Manager's URLs and JSON.

use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};

use super::{Azure, Effect, Nic, Peering};
use crate::{
    Time,
    bgp::Asn,
    cloud::{
        InterfaceId, PeerId,
        azure::{Action, Provisioning, asn_problem},
        rest::{Method, Response},
    },
    model::rest::{Call, Refusal, page, respond},
};

const NOT_FOUND: Refusal = Refusal::new(404, "ResourceNotFound");
const NO_PEERING: Refusal = Refusal::new(404, "NotFound");
const BUSY: Refusal = Refusal::new(409, "AnotherOperationInProgress");
/// Azure's own code for this is not known.
const UNDOCUMENTED: Refusal = Refusal::new(400, "PeeringRefused");

/// The names in a URL. Those that it lacks are empty.
#[derive(Default)]
pub(in crate::model::rest) struct Names<'a> {
    subscription: &'a str,
    group: &'a str,
    hub: &'a str,
    /// Of a peering, an interface or an operation.
    name: &'a str,
}

pub(in crate::model::rest) fn route(call: &Call) -> Option<(Action, Names<'_>)> {
    use Method::{Delete, Get, Post, Put};
    let segments = call.segments();
    let (subscription, group, resource) = match segments[..] {
        [
            "subscriptions",
            id,
            "resourceGroups",
            group,
            "providers",
            "Microsoft.Network",
            ref rest @ ..,
        ] => (id, group, rest),
        [
            "subscriptions",
            id,
            "providers",
            "Microsoft.Network",
            "locations",
            _,
            ref rest @ ..,
        ] => (id, "", rest),
        _ => return None,
    };
    let (action, hub, name) = match (call.method, resource) {
        (Get, &["virtualHubs", hub]) => (Action::GetRouteServer, hub, ""),
        (Get, &["virtualHubs", hub, "bgpConnections"]) => (Action::ListPeerings, hub, ""),
        (Get, &["virtualHubs", hub, "bgpConnections", name]) => (Action::GetPeering, hub, name),
        (Put, &["virtualHubs", hub, "bgpConnections", name]) => (Action::PutPeering, hub, name),
        (Delete, &["virtualHubs", hub, "bgpConnections", name]) => {
            (Action::DeletePeering, hub, name)
        }
        (Post, &["virtualHubs", hub, "bgpConnections", name, "learnedRoutes"]) => {
            (Action::ListLearnedRoutes, hub, name)
        }
        (Get, &["operationResults", name]) => (Action::ListLearnedRoutes, "", name),
        (Get, &["operations", name]) => (Action::GetOperation, "", name),
        (Get, &["networkInterfaces"]) => (Action::ListInterfaces, "", ""),
        (Get, &["networkInterfaces", name]) => (Action::GetInterface, "", name),
        (Put, &["networkInterfaces", name]) => (Action::PutInterface, "", name),
        _ => return None,
    };
    Some((
        action,
        Names {
            subscription,
            group,
            hub,
            name,
        },
    ))
}

pub(in crate::model::rest) fn error_body(refusal: Refusal) -> Value {
    json!({"error": {"code": refusal.code, "message": "The simulator refused the request.", "details": []}})
}

impl Names<'_> {
    fn id(&self, resource: &str) -> String {
        let Self {
            subscription,
            group,
            ..
        } = self;
        format!("/subscriptions/{subscription}/resourceGroups/{group}/providers/{resource}")
    }

    fn operation_link(
        &self,
        call: &Call,
        collection: &str,
        number: impl std::fmt::Display,
    ) -> Option<String> {
        let mut url = call.url.clone();
        url.set_path(&format!(
            "/subscriptions/{}/providers/Microsoft.Network/locations/eastus/{collection}/{number}",
            self.subscription
        ));
        Some(url.into())
    }

    fn peering(&self, name: &PeerId, peering: &Peering) -> Value {
        json!({
            "name": name,
            "id": self.id(&format!("Microsoft.Network/virtualHubs/{}/bgpConnections/{name}", self.hub)),
            "properties": {"provisioningState": peering.state, "peerIp": peering.address, "peerAsn": peering.asn},
        })
    }

    fn interface(&self, name: &InterfaceId, nic: &Nic) -> Value {
        let vm = nic.vm.as_str().rsplit('/').next().unwrap_or_default();
        json!({
            "name": name,
            "id": self.id(&format!("Microsoft.Network/networkInterfaces/{name}")),
            "etag": etag(nic),
            "location": "eastus",
            "tags": nic.tags,
            "properties": {
                "provisioningState": nic.state,
                "primary": nic.is_primary,
                "enableIPForwarding": nic.forwards,
                // Azure is free with the case of an ID.
                "virtualMachine": {"id": self.id(&format!("Microsoft.Compute/virtualMachines/{}", vm.to_uppercase()))},
                "ipConfigurations": [{"name": "pipConfig", "properties": {"privateIPAddress": nic.address, "primary": true}}],
            },
        })
    }

    fn has(&self, nic: &Nic) -> bool {
        nic.vm
            .as_str()
            .split('/')
            .next()
            .is_some_and(|group| group.eq_ignore_ascii_case(self.group))
    }
}

fn etag(nic: &Nic) -> String {
    format!("W/\"{}\"", nic.version)
}

impl Azure {
    pub(in crate::model::rest) fn answer(
        &mut self,
        call: &Call,
        now: Time,
    ) -> Result<Response, Refusal> {
        let (action, names) = route(call).ok_or(NOT_FOUND)?;
        call.parameter("api-version")
            .ok_or(Refusal::new(400, "MissingApiVersionParameter"))?;
        let hub = self
            .hub
            .as_ref()
            .filter(|hub| hub.name.as_str().eq_ignore_ascii_case(names.hub));
        if hub.is_none() && !names.hub.is_empty() {
            return Err(NOT_FOUND);
        }
        let (peering, interface) = (PeerId::from(names.name), InterfaceId::from(names.name));
        let body = match action {
            Action::GetRouteServer => {
                let hub = hub.ok_or(NOT_FOUND)?;
                json!({
                    "name": hub.name,
                    "id": names.id(&format!("Microsoft.Network/virtualHubs/{}", hub.name)),
                    "properties": {
                        "provisioningState": "Succeeded",
                        "routingState": if hub.addresses.is_empty() { "Provisioning" } else { "Provisioned" },
                        "virtualRouterAsn": hub.asn,
                        "virtualRouterIps": hub.addresses,
                    },
                })
            }
            Action::ListPeerings => self.list(
                call,
                self.peerings
                    .iter()
                    .map(|(name, found)| names.peering(name, found)),
            ),
            Action::GetPeering => {
                names.peering(&peering, self.peerings.get(&peering).ok_or(NO_PEERING)?)
            }
            Action::ListInterfaces => {
                let listed = self.interfaces.iter().filter(|(_, nic)| names.has(nic));
                self.list(call, listed.map(|(name, nic)| names.interface(name, nic)))
            }
            Action::GetInterface => {
                let nic = self.interfaces.get(&interface).filter(|nic| names.has(nic));
                names.interface(&interface, nic.ok_or(NOT_FOUND)?)
            }
            Action::GetOperation => {
                let operation = self.operations.get(names.name).ok_or(NOT_FOUND)?;
                match (operation.has_ended, operation.failure) {
                    (false, _) => json!({"status": "InProgress"}),
                    (true, None) => json!({"status": "Succeeded"}),
                    (true, Some(refusal)) => {
                        json!({"status": "Failed", "error": error_body(refusal)["error"]})
                    }
                }
            }
            Action::PutPeering => return self.write_peering(call, &names, now),
            Action::DeletePeering => return self.delete_peering(call, &names, now),
            Action::PutInterface => return self.write_interface(call, &names, now),
            Action::ListLearnedRoutes => return self.learned_routes(call, &names, now),
        };
        Ok(respond(200, &body))
    }

    fn list(&self, call: &Call, rows: impl Iterator<Item = Value>) -> Value {
        let (rows, next) = page(rows.collect(), call.parameter("$skiptoken"), self.page_size);
        let mut body = json!({"value": rows});
        if let Some(next) = next {
            let mut link = call.url.clone();
            let version = call.parameter("api-version").unwrap_or_default();
            link.query_pairs_mut()
                .clear()
                .append_pair("api-version", &version)
                .append_pair("$skiptoken", &next.to_string());
            body["nextLink"] = link.as_str().into();
        }
        body
    }

    fn write_peering(
        &mut self,
        call: &Call,
        names: &Names,
        now: Time,
    ) -> Result<Response, Refusal> {
        let (name, properties) = (PeerId::from(names.name), &call.body["properties"]);
        let wanted = Deserialize::deserialize(&properties["peerIp"])
            .ok()
            .zip(Asn::deserialize(&properties["peerAsn"]).ok());
        let (address, asn) = wanted.ok_or(Refusal::new(400, "InvalidRequestFormat"))?;
        let others = || self.peerings.iter().filter(|(other, _)| **other != name);
        let is_new = !self.peerings.contains_key(&name);
        let is_full = is_new && self.quota.is_some_and(|quota| others().count() >= quota);
        if is_full
            || asn_problem(asn).is_some()
            || others().any(|(_, other)| other.address == address)
        {
            return Err(UNDOCUMENTED);
        }
        if self.is_busy() {
            // The refused peering stays listed.
            if self
                .peerings
                .get(&name)
                .is_none_or(|own| own.state.is_at_rest())
            {
                self.peerings
                    .insert(name, Peering::new(address, asn, Provisioning::Failed));
            }
            return Err(Refusal::new(409, "ConflictError"));
        }
        let number = self.put_peering(name.clone(), address, asn, now);
        let body = names.peering(&name, &Peering::new(address, asn, Provisioning::Updating));
        Ok(Response {
            operation: names.operation_link(call, "operations", number),
            ..respond(if is_new { 201 } else { 200 }, &body)
        })
    }

    fn delete_peering(
        &mut self,
        call: &Call,
        names: &Names,
        now: Time,
    ) -> Result<Response, Refusal> {
        if self.is_busy() {
            return Err(BUSY);
        }
        let Some(peering) = self.peerings.get_mut(&names.name.into()) else {
            return Ok(Response {
                status: 204,
                ..Response::default()
            });
        };
        peering.state = Provisioning::Deleting;
        let number = self.operations.start(
            Effect::DeletePeering(names.name.into()),
            now + self.peering_time,
        );
        Ok(Response {
            status: 202,
            operation: names.operation_link(call, "operations", number),
            ..Response::default()
        })
    }

    fn write_interface(
        &mut self,
        call: &Call,
        names: &Names,
        now: Time,
    ) -> Result<Response, Refusal> {
        let name = InterfaceId::from(names.name);
        let nic = self
            .interfaces
            .get_mut(&name)
            .filter(|nic| names.has(nic))
            .ok_or(NOT_FOUND)?;
        if call
            .if_match
            .as_ref()
            .is_some_and(|expected| *expected != etag(nic))
        {
            return Err(Refusal::new(412, "PreconditionFailed"));
        }
        if !nic.state.is_at_rest() {
            return Err(BUSY);
        }
        nic.tags = Deserialize::deserialize(&call.body["tags"]).unwrap_or_default();
        nic.state = Provisioning::Updating;
        nic.version += 1;
        let body = names.interface(&name, nic);
        let effect =
            Effect::PutInterface(name, call.body["properties"]["enableIPForwarding"] == true);
        let number = self.operations.start(effect, now + self.short_time);
        // It answers 200, and is still running.
        Ok(Response {
            operation: names.operation_link(call, "operations", number),
            ..respond(200, &body)
        })
    }

    fn learned_routes(
        &mut self,
        call: &Call,
        names: &Names,
        now: Time,
    ) -> Result<Response, Refusal> {
        let later = |number: String| Response {
            location: names.operation_link(call, "operationResults", number),
            retry_after: Some(self.short_time.max(Duration::from_secs(1))),
            ..respond(202, &Value::Null)
        };
        if call.method == Method::Post {
            self.peerings.get(&names.name.into()).ok_or(NO_PEERING)?;
            let number = self.operations.start(
                Effect::LearnedRoutes(names.name.into()),
                now + self.short_time,
            );
            return Ok(later(number.to_string()));
        }
        let operation = self.operations.get(names.name).ok_or(NOT_FOUND)?;
        let Effect::LearnedRoutes(name) = &operation.effect else {
            return Err(NOT_FOUND);
        };
        if now < operation.ends_at {
            return Ok(later(names.name.to_owned()));
        }
        let mut body = json!({});
        for (index, local) in self.hub.iter().flat_map(|hub| &hub.addresses).enumerate() {
            let routes = self.peerings.get(name).into_iter().flat_map(|peering| {
                peering.learned.iter().map(|prefix| {
                    json!({
                        "network": prefix, "nextHop": peering.address, "sourcePeer": peering.address,
                        "localAddress": local, "origin": "EBgp", "asPath": peering.asn.to_string(), "weight": 32768,
                    })
                })
            });
            body[format!("RouteServiceRole_IN_{index}")] = routes.collect();
        }
        Ok(respond(200, &body))
    }
}
