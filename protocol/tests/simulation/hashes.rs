//! Proof that a redesign changes no behaviour: a hash of every step's events, commands and state, for each seed.
//!
//! `RECORD_HASHES=1` writes `hashes.txt` afresh. `DUMP=7` prints every step of one seed, to find where it differs.

use std::{
    hash::{DefaultHasher, Hasher},
    net::Ipv4Addr,
    sync::Arc,
    thread,
    time::Duration,
};

use peerkeeper_protocol::{
    Time,
    api::{MANAGED_BY, ORPHAN},
    cloud::{CloudError, CredentialSource, aws::Query},
    cluster::{
        ADVERTISEMENTS, CUDNS, FRR_CONFIGURATIONS, FRR_PODS, Fact, INFRASTRUCTURE, NAMESPACES,
        NETWORK, NODE_STATES, NODES, SESSIONS,
    },
    labels::ZONE_LABEL,
    runtime::{Availability, Machine},
};
use serde::Serialize;
use serde_json::json;

use crate::{
    expected, run_scenario,
    scenario::{KnownFaults, Scenario},
    setting,
};

const SEEDS: u64 = 1000;
/// Further seeds, with situations that the invariant checker does not cover.
const UNJUDGED_SEEDS: u64 = 600;
const FILE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/simulation/hashes.txt");

#[derive(Default)]
pub struct Tape {
    pub run: u32,
    hasher: DefaultHasher,
    buffer: Vec<u8>,
    prints: bool,
}

impl Tape {
    pub fn before<M: Machine>(
        &mut self,
        key: &M::Key,
        machine: &M,
        now: Time,
        events: &[M::Event],
    ) {
        self.add("step", &(self.run, M::NAME, key.to_string(), now));
        if self.prints {
            self.print("before", machine);
        }
        self.add("events", &events);
    }

    pub fn after<M: Machine>(&mut self, machine: &M, commands: &[M::Command]) {
        self.add("commands", &commands);
        self.add("after", machine);
    }

    fn add(&mut self, label: &str, value: &impl Serialize) {
        self.buffer.clear();
        serde_json::to_writer(&mut self.buffer, value).unwrap();
        self.hasher.write(&self.buffer);
        if self.prints {
            self.print(label, value);
        }
    }

    fn print(&self, label: &str, value: &impl Serialize) {
        println!("{label} {}", serde_json::to_string(value).unwrap());
    }
}

fn odd_upset(scenario: &mut Scenario) {
    let (names, other) = (scenario.api.names(), scenario.api.other().names());
    let config = expected::config_key(scenario.api);
    let has_config = scenario.world().api.objects.contains_key(&config);
    let nodes: Vec<_> = expected::routers(&scenario.harness.world)
        .map(|(key, node)| (key.clone(), node.clone()))
        .collect();
    let node = scenario.rng().choice(nodes);
    let on = scenario.rng().bool();
    let group = |zone: &str, asn: u32| {
        let selector = if zone.is_empty() {
            json!({})
        } else {
            json!({ZONE_LABEL: zone})
        };
        json!({"nodeSelector": selector, "neighbors": [{"address": "192.0.2.1", "remoteASN": asn}]})
    };
    match (scenario.rng().u8(0..44), node) {
        (0, _) => scenario.put(&names.configs().key("another"), &json!({"spec": {}})),
        (1, _) => scenario.world().api.delete(&names.configs().key("another")),
        (2, _) if has_config && names.predecessor.is_some() => {
            let platform = scenario.platform(&["rs-one"]);
            scenario.edit_config(&if on {
                json!({"platform": "Azure"})
            } else {
                platform
            });
        }
        (3, Some((key, node))) if has_config && names.predecessor.is_some() => {
            scenario.edit_config(&json!({"forwardingNodeSelector": {"forwards": "true"}}));
            let mut node = (*node).clone();
            node.labels = [("forwards".into(), "true".into())].into();
            node.instance = node.instance.filter(|_| on);
            scenario
                .world()
                .api
                .set_fact(&key, Some(Fact::Node(Arc::new(node))));
        }
        (4..=6, _) => {
            let kinds = [
                NODES,
                SESSIONS,
                NODE_STATES,
                FRR_PODS,
                INFRASTRUCTURE,
                NETWORK,
                FRR_CONFIGURATIONS,
            ];
            let kinds = [
                &kinds[..],
                &[
                    CUDNS,
                    ADVERTISEMENTS,
                    NAMESPACES,
                    other.configs(),
                    other.routings(),
                ],
            ]
            .concat();
            let kind = scenario.rng().choice(kinds).unwrap().kind;
            let states = [
                Availability::Forbidden,
                Availability::Missing,
                Availability::Failing("no".into()),
            ];
            let state = scenario.rng().choice(states).unwrap();
            scenario.world().api.unlisted.insert(kind.into(), state);
            scenario
                .harness
                .break_watches(|broken| broken == kind, Duration::ZERO);
        }
        (7 | 8, _) => {
            scenario.world().api.unlisted.clear();
            scenario.world().ec2.failing.clear();
            scenario.harness.break_watches(|_| true, Duration::ZERO);
        }
        (9, Some((key, _))) => scenario.world().api.set_fact(
            &NODE_STATES.key(key.name()),
            on.then(|| Fact::ReloadFailed("no".into())),
        ),
        (10, _) => scenario.world().api.set_fact(
            &other.configs().key("cluster"),
            on.then_some(Fact::OtherVersion(None)),
        ),
        (11, _) => {
            let network = format!("net-{}", scenario.rng().u8(0..4));
            scenario.world().api.set_fact(
                &other.routings().key("old"),
                on.then(|| Fact::OtherVersion(Some(network.into()))),
            );
        }
        (12, _) => {
            let metadata = json!({"labels": {MANAGED_BY: other.manager}});
            let spec = json!({"nodeSelector": {"matchLabels": {"old": "true"}}});
            scenario.put(
                &FRR_CONFIGURATIONS.key("inherited"),
                &json!({"metadata": metadata, "spec": spec}),
            );
            scenario.put(
                &ADVERTISEMENTS.key(other.advertisement),
                &json!({"metadata": metadata, "spec": {}}),
            );
        }
        (13, _) => scenario.world().ec2.credentials = CredentialSource::Secret,
        (14, Some((key, node))) => {
            let mut node = (*node).clone();
            node.addresses = vec![
                Ipv4Addr::new(10, 8, 8, 8),
                node.addresses.pop().filter(|_| on).unwrap_or([9; 4].into()),
            ];
            scenario
                .world()
                .api
                .set_fact(&key, Some(Fact::Node(Arc::new(node))));
        }
        (15..=18, _) if has_config => {
            let choices = [
                ("", 64512),
                ("zone-a", 64512),
                ("zone-b", 64512),
                ("zone-a", 64513),
                ("zone-x", 64512),
            ];
            let count = scenario.rng().usize(1..4);
            let groups: Vec<_> = (0..count)
                .map(|_| scenario.rng().choice(choices).unwrap())
                .collect();
            let mut spec = scenario.platform(&[]);
            spec["bgp"][names.groups_field] = groups
                .into_iter()
                .map(|(zone, asn)| group(zone, asn))
                .collect();
            scenario.edit_config(&spec);
        }
        (19, _) if has_config => {
            scenario.edit_config(&json!({"bgp": {"localASN": if on { 64512 } else { 65001 }}}))
        }
        (20, _) if has_config => {
            let mut spec = scenario.platform(&["rs-one"]);
            spec["aws"]["region"] = json!(if on { "there-2" } else { "here-1" });
            scenario.edit_config(&spec);
        }
        (21, _) if has_config => {
            scenario.put(
                &config,
                &json!({"metadata": {"annotations": {ORPHAN: on.to_string()}}}),
            );
            if scenario.rng().bool() {
                scenario.world().api.delete(&config);
            }
        }
        (22, _) => {
            let queries = [
                Query::Routes("rs-one".into()),
                Query::Instances(Vec::new()),
                Query::Servers,
            ];
            let action = scenario.rng().choice(queries).unwrap().action();
            let codes = [
                "UnauthorizedOperation",
                "AccessDenied",
                "NoCredentials",
                "X.NotFound",
                "XLimitExceeded",
            ];
            let code = scenario.rng().choice(codes).unwrap();
            scenario
                .world()
                .ec2
                .failing
                .insert(action, CloudError::new(action, code));
        }
        (23, _) if scenario.rng().u8(0..12) == 0 => (0..21).for_each(|_| scenario.add_router(0)),
        (24, _) => scenario
            .world()
            .api
            .set_fact(&INFRASTRUCTURE.key("cluster"), None),
        (25, _) => scenario.put(
            &NETWORK.key("cluster"),
            &json!({"spec": {"managementState": "Unmanaged"}}),
        ),
        (26, _) => scenario.world().openshift.refuses_advertisements = on,
        (27, _) => scenario
            .world()
            .api
            .set_fact(&FRR_PODS.key("frr-k8s"), None),
        (28, _) => {
            let key = names
                .routings()
                .key(&format!("routing-{}", scenario.rng().u8(0..4)));
            let network = json!({"name": format!("net-{}", scenario.rng().u8(0..4)), "subnets": [if on { "fd00::/64" } else { "10.5.0.1/16" }]});
            scenario.put(&key, &json!({"spec": {"network": network}}));
        }
        _ => scenario.inject_any_fault(),
    }
    scenario.harness.faults.violation = None;
}

fn hash(seed: u64, prints: bool) -> u64 {
    let judged = seed < SEEDS;
    let mut scenario = Scenario::new(
        seed,
        if judged {
            KnownFaults::Avoided
        } else {
            KnownFaults::Included
        },
        false,
    );
    scenario.harness.faults.tape = Some(Tape {
        prints,
        ..Tape::default()
    });
    if judged {
        run_scenario(&mut scenario).unwrap();
    } else {
        // The invariant checker may panic in these situations. What was hashed until then still
        // counts.
        let _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            for _ in 0..30 {
                let pause = Duration::from_millis(scenario.rng().u64(0..8000));
                scenario.harness.run_for(pause);
                odd_upset(&mut scenario);
                scenario.harness.notify_controllers();
            }
            scenario.harness.run_for(Duration::from_secs(20));
        }));
    }
    scenario.harness.faults.tape.unwrap().hasher.finish()
}

#[test]
#[cfg_attr(debug_assertions, ignore = "too slow without --release")]
fn no_step_of_any_seed_has_changed() {
    if let Some(seed) = setting("DUMP") {
        hash(seed, true);
        return;
    }
    let half = |start: u64| {
        (start..SEEDS + UNJUDGED_SEEDS)
            .step_by(2)
            .map(|seed| (seed, hash(seed, false)))
            .collect()
    };
    let halves: [Vec<_>; 2] = thread::scope(|scope| {
        [0, 1]
            .map(|start| scope.spawn(move || half(start)))
            .map(|thread| thread.join().unwrap())
    });
    let mut hashes = halves.concat();
    hashes.sort();
    let lines: Vec<String> = hashes
        .iter()
        .map(|(seed, hash)| format!("{seed} {hash:016x}"))
        .collect();
    if setting("RECORD_HASHES").is_some() {
        std::fs::write(FILE, lines.join("\n") + "\n").unwrap();
    }
    let recorded = std::fs::read_to_string(FILE).unwrap();
    let moved: Vec<_> = lines
        .iter()
        .filter(|line| !recorded.lines().any(|known| known == *line))
        .collect();
    assert!(
        moved.is_empty(),
        "{} seeds have changed: {:?}",
        moved.len(),
        &moved[..moved.len().min(8)]
    );
}
