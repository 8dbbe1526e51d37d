//! The spokes in Network Connectivity Center's JSON, and the rules for writing them.

use std::{collections::BTreeMap, net::Ipv4Addr};

use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    Effect, Gcp, Spoke,
    api::{INVALID, NOT_FOUND, Names},
};
use crate::{
    Time,
    cloud::{
        InstanceId,
        gcp::{SEATS_PER_SPOKE, SpokeName, SpokeState, instance_of_link, link_of, wire},
    },
    model::rest::{Call, Refusal, page},
};

const APPLIANCES: &str = "linkedRouterApplianceInstances";
const ABORTED: Refusal = Refusal::new(409, "ABORTED");

pub(super) fn members(appliances: &wire::Appliances) -> BTreeMap<InstanceId, Ipv4Addr> {
    let member = |found: &wire::Appliance| {
        Some((
            instance_of_link(&found.virtual_machine)?,
            wire::address(&found.ip_address),
        ))
    };
    appliances.instances.iter().filter_map(member).collect()
}

fn appliances_in(call: &Call) -> wire::Appliances {
    Deserialize::deserialize(&call.body[APPLIANCES]).unwrap_or_default()
}

fn labels_in(call: &Call) -> BTreeMap<String, String> {
    Deserialize::deserialize(&call.body["labels"]).unwrap_or_default()
}

impl Gcp {
    pub(super) fn spoke_body(&self, names: &Names, name: &SpokeName) -> Result<Value, Refusal> {
        let spoke = self.spokes.get(name).ok_or(NOT_FOUND)?;
        let member = |(id, address)| json!({"virtualMachine": link_of(&names.project.into(), id), "ipAddress": address});
        let mut body = json!({
            "name": format!("projects/123456789012/locations/{}/spokes/{name}", names.place),
            "hub": spoke.hub,
            "labels": spoke.labels,
            "state": spoke.state,
            "etag": spoke.version.to_string(),
            APPLIANCES: {"siteToSiteDataTransfer": spoke.site_to_site, "instances": Value::from_iter(spoke.members.iter().map(member))},
        });
        if spoke.state == SpokeState::Inactive {
            body["reasons"] = json!([{"code": "PENDING_REVIEW"}]);
        }
        Ok(body)
    }

    pub(super) fn spokes_body(&self, call: &Call, names: &Names) -> Value {
        let rows = self
            .spokes
            .keys()
            .filter_map(|name| self.spoke_body(names, name).ok());
        let (rows, next) = page(rows.collect(), call.parameter("pageToken"), self.page_size);
        let mut body = json!({});
        let fields = json!({"spokes": (!rows.is_empty()).then_some(rows), "nextPageToken": next.map(|next| next.to_string())});
        json_patch::merge(&mut body, &fields);
        body
    }

    pub(super) fn create_spoke(&mut self, call: &Call, now: Time) -> Result<u64, Refusal> {
        let name = SpokeName::from(call.parameter("spokeId").ok_or(INVALID)?);
        if self.spokes.contains_key(&name) {
            return Err(Refusal::new(409, "ALREADY_EXISTS"));
        }
        let appliances = appliances_in(call);
        let spoke = Spoke {
            hub: call.body["hub"].as_str().ok_or(INVALID)?.to_owned(),
            labels: labels_in(call),
            site_to_site: appliances.site_to_site_data_transfer,
            members: members(&appliances),
            state: SpokeState::Creating,
            ..Spoke::default()
        };
        self.start_spoke_write(name, spoke, now)
    }

    pub(super) fn patch_spoke(
        &mut self,
        call: &Call,
        names: &Names,
        now: Time,
    ) -> Result<u64, Refusal> {
        let mut spoke = self.spoke_at_rest(names)?;
        let current = spoke.version.to_string();
        if call.body.get("etag").is_some_and(|etag| *etag != current) {
            return Err(ABORTED);
        }
        for field in call.parameter("updateMask").ok_or(INVALID)?.split(',') {
            match field {
                "labels" => spoke.labels = labels_in(call),
                "linkedRouterApplianceInstances.instances" => {
                    spoke.members = members(&appliances_in(call))
                }
                _ => return Err(INVALID),
            }
        }
        spoke.state = SpokeState::Updating;
        self.start_spoke_write(names.name.into(), spoke, now)
    }

    pub(super) fn delete_spoke(&mut self, names: &Names, now: Time) -> Result<u64, Refusal> {
        let spoke = Spoke {
            state: SpokeState::Deleting,
            ..self.spoke_at_rest(names)?
        };
        self.start_spoke_write(names.name.into(), spoke, now)
    }

    fn spoke_at_rest(&self, names: &Names) -> Result<Spoke, Refusal> {
        let spoke = self.spokes.get(&names.name.into()).ok_or(NOT_FOUND)?;
        spoke
            .state
            .is_at_rest()
            .then(|| spoke.clone())
            .ok_or(ABORTED)
    }

    fn start_spoke_write(
        &mut self,
        name: SpokeName,
        mut spoke: Spoke,
        now: Time,
    ) -> Result<u64, Refusal> {
        let may_be_member = |(id, address): (&InstanceId, &Ipv4Addr)| {
            let may_join = self
                .instances
                .get(id)
                .is_some_and(|vm| vm.forwards && vm.address == *address)
                && self
                    .spokes
                    .values()
                    .all(|other| !other.members.contains_key(id));
            may_join || spoke.seated.get(id) == Some(address)
        };
        let is_valid = (1..=SEATS_PER_SPOKE).contains(&spoke.members.len())
            && spoke.members.iter().all(may_be_member);
        if !is_valid && spoke.state != SpokeState::Deleting {
            return Err(INVALID);
        }
        spoke.version += 1;
        let before = self.spokes.insert(name.clone(), spoke);
        Ok(self
            .operations
            .start(Effect::WriteSpoke { name, before }, now + self.long_time))
    }

    pub(super) fn end_spoke_write(
        &mut self,
        name: SpokeName,
        before: Option<Spoke>,
        has_succeeded: bool,
    ) {
        let Some(written) = self.spokes.remove(&name) else {
            return;
        };
        let version = written.version + 1;
        let after = match written.state {
            _ if !has_succeeded => before,
            SpokeState::Deleting => None,
            _ => Some(Spoke {
                state: SpokeState::Active,
                seated: written.members.clone(),
                ..written
            }),
        };
        self.spokes
            .extend(after.map(|spoke| (name, Spoke { version, ..spoke })));
    }
}
