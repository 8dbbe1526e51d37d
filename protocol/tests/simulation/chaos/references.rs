//! Networks that users make, opt in and out, and refer to.

use peerkeeper_protocol::cluster::{CUDNS, network_ref::OPT_IN_LABEL};
use serde_json::{Value, json};

use crate::{expected::USERS_PREFIX, scenario::Scenario};

impl Scenario {
    pub fn churn_references(&mut self) {
        let name = format!("{USERS_PREFIX}{}", self.rng().u8(0..2));
        let key = CUDNS.key(&name);
        if !self.world().api.objects.contains_key(&key) {
            let subnet =
                self.rng()
                    .choice(["10.2.8.0/24", "10.5.0.0/16", "10.5.0.0/16", "10.6.0.0/16"]);
            self.log(format_args!("a user makes {key}, with {subnet:?}"));
            let network =
                json!({"topology": "Layer2", "layer2": {"role": "Primary", "subnets": [subnet]}});
            let selector = json!({"matchLabels": {"team": name}});
            self.put(
                &key,
                &json!({"spec": {"namespaceSelector": selector, "network": network}}),
            );
            self.label_namespace(&name, "team");
        }
        let label = match self.rng().u8(0..10) {
            0 => Value::Null,
            1 => {
                let original = self
                    .world()
                    .api
                    .objects
                    .get(&CUDNS.key(&format!("{USERS_PREFIX}0")));
                json!(original.map(|original| original.uid.clone()))
            }
            _ => json!(self.world().api.objects[&key].uid),
        };
        self.log(format_args!("{key} gets the opt-in label {label}"));
        self.put(
            &key,
            &json!({"metadata": {"labels": {OPT_IN_LABEL: label}}}),
        );

        let routing = self
            .api
            .names()
            .routings()
            .key(&format!("reference-{}", self.rng().u8(0..3)));
        if !self.world().api.objects.contains_key(&routing) {
            self.log(format_args!("{routing} refers to {key}"));
            self.put(
                &routing,
                &json!({"spec": {"networkRef": {"kind": CUDNS.kind, "name": name}}}),
            );
        }
    }
}
