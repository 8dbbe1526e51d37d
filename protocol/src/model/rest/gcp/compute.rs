//! The router and the instances in Compute Engine's JSON, and the rules for writing them.

use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    Effect, Gcp, Peer, Router, VmStatus,
    api::{INVALID, NOT_FOUND, Names},
};
use crate::{
    Time,
    cloud::{InstanceId, SubnetId},
    model::rest::{Call, Refusal},
};

const NOT_READY: Refusal = Refusal::new(400, "resourceNotReady");

/// GCP leaves out whatever is false or empty.
fn without_blanks(mut object: Value) -> Value {
    if let Some(fields) = object.as_object_mut() {
        fields.retain(|_, field| {
            !(field.is_null() || *field == false || *field == json!([]) || *field == json!({}))
        });
    }
    object
}

impl Names<'_> {
    fn link(&self, resource: &str) -> String {
        format!(
            "https://www.googleapis.com/compute/v1/projects/{}/{resource}",
            self.project
        )
    }

    fn subnet_link(&self, subnet: &SubnetId) -> String {
        self.link(&format!("regions/us-east1/subnetworks/{subnet}"))
    }

    fn instance(&self) -> InstanceId {
        format!("{}/{}", self.place, self.name).into()
    }
}

impl Gcp {
    fn named_router(&self, names: &Names) -> Result<&Router, Refusal> {
        self.router
            .as_ref()
            .filter(|router| router.name.as_str() == names.name)
            .ok_or(NOT_FOUND)
    }

    pub(super) fn router_body(&self, names: &Names) -> Result<Value, Refusal> {
        let router = self.named_router(names)?;
        let interfaces = router.interfaces.iter().map(|interface| {
            without_blanks(json!({
                "name": interface.name,
                "ipRange": format!("{}/24", interface.address),
                "subnetwork": interface.subnet.as_ref().map(|subnet| names.subnet_link(subnet)),
            }))
        });
        Ok(without_blanks(json!({
            "name": router.name,
            "network": names.link("global/networks/vpc"),
            "bgp": {"asn": router.asn},
            "interfaces": Value::from_iter(interfaces),
            "bgpPeers": Value::from_iter(self.peers.iter().map(|peer| peer.entry.clone())),
        })))
    }

    pub(super) fn status_body(&self, names: &Names) -> Result<Value, Refusal> {
        self.named_router(names)?;
        let sessions = self.peers.iter().map(|peer| {
            json!({"name": peer.name, "peerIpAddress": peer.address, "status": if peer.learned.is_some() { "UP" } else { "DOWN" }})
        });
        let paths = self.peers.iter().flat_map(|peer| {
            peer.learned
                .iter()
                .flatten()
                .map(|prefix| (prefix, peer.address))
        });
        let routes = std::collections::BTreeSet::from_iter(paths).into_iter();
        let routes = Value::from_iter(routes.map(
            |(prefix, hop)| json!({"destRange": prefix, "nextHopIp": hop, "routeStatus": "ACTIVE"}),
        ));
        let result = json!({"bgpPeerStatus": Value::from_iter(sessions), "bestRoutes": routes, "bestRoutesForRouter": routes});
        Ok(json!({"result": without_blanks(result)}))
    }

    /// The list is replaced whole, and one bad entry fails all of it.
    pub(super) fn patch_router(
        &mut self,
        call: &Call,
        names: &Names,
        now: Time,
    ) -> Result<u64, Refusal> {
        let router = self.named_router(names)?;
        if self
            .operations
            .running()
            .any(|operation| matches!(operation.effect, Effect::PatchRouter))
        {
            return Err(NOT_READY);
        }
        let unchanged = |entry: &Value| self.peers.iter().find(|peer| peer.entry == *entry);
        let peers: Vec<Peer> = match call.body["bgpPeers"].as_array() {
            Some(entries) => entries
                .iter()
                .map(|entry| {
                    unchanged(entry)
                        .cloned()
                        .unwrap_or_else(|| Peer::read(entry))
                })
                .collect(),
            None => self.peers.clone(),
        };
        let is_valid = |peer: &Peer| {
            let interface = router
                .interfaces
                .iter()
                .find(|interface| interface.name == peer.interface);
            let clashes = |other: &&Peer| {
                other.name == peer.name
                    || (other.address, &other.interface) == (peer.address, &peer.interface)
            };
            let is_seated_there = |id: &InstanceId| {
                let subnet = self.instances.get(id).map(|vm| &vm.subnet);
                self.is_seated(id, peer.address)
                    && subnet.is_some()
                    && interface.is_some_and(|found| found.subnet.as_ref() == subnet)
            };
            peers.iter().filter(clashes).count() == 1
                && peer.asn.is_some_and(|asn| asn != router.asn)
                && peer.instance.as_ref().is_some_and(is_seated_there)
        };
        if !peers
            .iter()
            .filter(|peer| unchanged(&peer.entry).is_none())
            .all(is_valid)
        {
            return Err(INVALID);
        }
        if peers.len() > self.peers.len() && self.quota.is_some_and(|quota| peers.len() > quota) {
            return Err(Refusal::new(403, "quotaExceeded"));
        }
        if self.operations.next_failure.is_none() {
            self.peers = peers;
        }
        Ok(self
            .operations
            .start(Effect::PatchRouter, now + self.short_time))
    }

    pub(super) fn instance_body(&self, names: &Names) -> Result<Value, Refusal> {
        let vm = self.instances.get(&names.instance()).ok_or(NOT_FOUND)?;
        Ok(without_blanks(json!({
            "name": names.name,
            "status": vm.status.to_string(),
            "fingerprint": format!("{:08}", vm.version),
            "labels": vm.labels,
            "canIpForward": vm.forwards,
            "advancedMachineFeatures": without_blanks(json!({"enableNestedVirtualization": vm.has_nested_virtualization})),
            "networkInterfaces": [{"name": "nic0", "networkIP": vm.address, "subnetwork": names.subnet_link(&vm.subnet)}],
        })))
    }

    pub(super) fn update_instance(
        &mut self,
        call: &Call,
        names: &Names,
        now: Time,
    ) -> Result<u64, Refusal> {
        let id = names.instance();
        let vm = self.instances.get_mut(&id).ok_or(NOT_FOUND)?;
        let is_about_it = |effect: &Effect| matches!(effect, Effect::UpdateInstance { id: other, .. } if *other == id);
        if self
            .operations
            .running()
            .any(|operation| is_about_it(&operation.effect))
        {
            return Err(NOT_READY);
        }
        if call.body["fingerprint"] != format!("{:08}", vm.version) {
            return Err(Refusal::new(412, "conditionNotMet"));
        }
        let has_nested_virtualization =
            call.body["advancedMachineFeatures"]["enableNestedVirtualization"] == true;
        let needs_restart = has_nested_virtualization != vm.has_nested_virtualization;
        if needs_restart
            && call
                .parameter("mostDisruptiveAllowedAction")
                .is_some_and(|allowed| allowed != "RESTART")
        {
            return Err(INVALID);
        }
        if self.operations.next_failure.is_none() {
            vm.labels = Deserialize::deserialize(&call.body["labels"]).unwrap_or_default();
            if needs_restart && vm.status == VmStatus::Running {
                vm.status = VmStatus::Stopping;
            }
        }
        let time = if needs_restart {
            self.long_time
        } else {
            self.short_time
        };
        let effect = Effect::UpdateInstance {
            id,
            forwards: call.body["canIpForward"] == true,
            has_nested_virtualization,
        };
        Ok(self.operations.start(effect, now + time))
    }
}
