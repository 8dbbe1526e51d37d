//! A model of the API server, the clouds and OpenShift's controllers, and a driver that runs the real
//! state machines against it in virtual time. `plan` and `status` fill it from a live cluster. The
//! simulation fills it at random and injects faults.

mod api_server;
mod drained;
mod ec2;
mod faults;
mod harness;
mod inspect;
mod machines;
mod openshift;
mod plan;
mod reader;
pub mod rest;
pub mod rules;

use std::sync::Arc;

pub use api_server::{ApiServer, Change};
pub use drained::{Drained, Obstacle};
pub use ec2::{Ec2, ModelPeer};
pub use faults::{CallOutcome, DelayKind, Faults};
pub use harness::Harness;
pub use inspect::Inspection;
pub use openshift::{Announcers, OpenShift, Sessions};
pub use plan::{DroppedSession, Plan, Step, Unreachable};
pub use reader::Reader;
use rest::RestClouds;

use crate::{
    Time,
    cluster::FRR_CONFIGURATIONS,
    object::{Object, ObjectKey, Reply, Request},
};

#[derive(Clone, Default)]
pub struct World {
    pub now: Time,
    pub api: ApiServer,
    pub ec2: Ec2,
    pub rest: RestClouds,
    pub openshift: OpenShift,
}

impl World {
    /// Makes one call to the API server. FRRConfigurations must pass frr-k8s's webhook.
    pub fn call(&mut self, key: &ObjectKey, request: &Request) -> Reply {
        let admit = |api: &ApiServer, object: &Arc<Object>| {
            if key.kind() == FRR_CONFIGURATIONS.kind {
                self.openshift.admit(api, key, object)
            } else {
                Ok(())
            }
        };
        self.api.execute(key, request, self.now, admit)
    }

    /// The BGP sessions that the current configuration of FRR and the route servers would give.
    pub fn sessions(&mut self) -> Sessions {
        self.openshift.sessions(&self.api, &self.ec2, &self.rest)
    }

    /// The nodes that would announce each prefix over those sessions.
    pub fn announcers(&mut self) -> Announcers {
        self.openshift.announcers(&self.api, &self.ec2, &self.rest)
    }
}
