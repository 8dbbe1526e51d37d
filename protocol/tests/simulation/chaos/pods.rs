//! Pods that come and go, in our networks and outside them.

use peerkeeper_protocol::{
    cluster::{Fact, WORKLOADS},
    object::ObjectKey,
};

use crate::{
    expected::{self, WORKERS},
    scenario::Scenario,
};

impl Scenario {
    fn pods(&self) -> Vec<ObjectKey> {
        let pods = self.harness.world.api.facts_of(WORKLOADS.kind);
        pods.map(|(key, _)| key.clone()).collect()
    }

    pub(super) fn churn_pods(&mut self) {
        let pods = self.pods();
        let routers: Vec<String> = expected::routers(&self.harness.world)
            .map(|(key, _)| key.name().to_owned())
            .collect();
        let network = format!("net-{}", self.rng().u8(0..4));
        let (namespace, node) = match (self.rng().u8(0..8), self.rng().choice(pods)) {
            (0 | 1, Some(pod)) => {
                self.log(format_args!("{pod} ends"));
                return self.world().api.set_fact(&pod, None);
            }
            (2, _) => ("unrelated".into(), Some(WORKERS[1].into())),
            (3, _) => (network, None),
            (4, _) => (network, self.rng().choice(routers)),
            _ => (network, Some(WORKERS[0].into())),
        };
        let pod = ObjectKey::new(
            WORKLOADS.kind,
            Some(&namespace),
            &format!("pod-{}", self.next_serial()),
        );
        self.log(format_args!("{pod} starts on {node:?}"));
        self.harness
            .faults
            .pods_started
            .insert(pod.clone(), self.harness.world.now);
        self.world()
            .api
            .set_fact(&pod, Some(Fact::Workload(node.map(Into::into))));
    }

    pub(super) fn remove_all_pods(&mut self) {
        for pod in self.pods() {
            self.world().api.set_fact(&pod, None);
        }
    }
}
