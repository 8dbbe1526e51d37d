//! The end state of the networks that users have made.

use peerkeeper_protocol::{
    api::RoutingSpec,
    cluster::{CUDNS, network_ref, ovn::Network},
};

use super::is_ready;
use crate::{expected, scenario::Scenario};

impl Scenario {
    pub(super) fn check_references(&mut self) -> Result<(), String> {
        let (api, announcers) = (self.api, self.world().announcers());
        let world = &self.harness.world;
        for (key, routing) in world.api.objects_of(api.names().routing_kind) {
            let Ok(RoutingSpec::Reference(name)) =
                api.routing_spec(&routing.content.value()["spec"])
            else {
                continue;
            };
            let status = routing.status.as_str();
            require!(
                !routing.deleting,
                "the deletion of {key} never finished: {status}"
            );
            let network_key = CUDNS.key(name.as_str());
            let is_advertised = world
                .api
                .objects
                .contains_key(&network_ref::key(&network_key));
            let network = world
                .api
                .objects
                .get(&network_key)
                .map(|object| Network::read(object, "", &[]));
            let Some(network) = network.filter(Network::has_opted_in) else {
                require!(
                    !is_advertised && !is_ready(routing)?,
                    "{name} has not opted in, and {key} says {status}"
                );
                continue;
            };
            let reasons = [
                "DuplicateNetwork",
                "SubnetOverlap",
                "ConflictingSelector",
                "WaitingForConfig",
            ];
            require!(
                is_advertised || reasons.iter().any(|reason| status.contains(reason)),
                "{name} is not advertised, and {key} does not say why: {status}"
            );
            if !expected::sees_sessions(world, api) {
                continue;
            }
            let is_announced = announcers.contains_key(&network.subnets[0]);
            require!(
                is_announced || !is_ready(routing)?,
                "nobody announces {name}, and {key} is Ready"
            );
            let excuses = ["CUDNFailed", "NoSessions", "RouteMissing"];
            require!(
                !is_announced
                    || is_ready(routing)?
                    || reasons
                        .iter()
                        .chain(&excuses)
                        .any(|reason| status.contains(reason)),
                "{name} is announced, and {key} says {status}"
            );
        }
        Ok(())
    }
}
