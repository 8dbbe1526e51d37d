//! What users, other controllers, AWS and bad luck do.

use std::{sync::Arc, time::Duration};

use peerkeeper_protocol::{
    api::{Liveness, ORPHAN, PAUSED, Platform},
    cloud::State,
    cluster::{ADVERTISEMENTS, CUDNS, FRR_CONFIGURATIONS, Fact, NETWORK, NODES, ZONE_LABEL},
    object::{ObjectKey, Uid},
};
use serde_json::json;

use crate::{
    oracle,
    referee::Allowance,
    scene::{SERVERS, Scene},
};

impl Scene {
    fn any_object(&mut self, kind: &str) -> Option<ObjectKey> {
        let keys = self.harness.world.api.objects_of(kind).map(|(key, _)| key.clone());
        let ours: Vec<_> = keys.filter(|key| key.name() != "stranger" && !key.name().starts_with("ovnk-")).collect();
        self.rng().choice(ours)
    }

    fn any_router(&mut self) -> Option<ObjectKey> {
        let routers: Vec<_> = oracle::routers(&self.harness.world).map(|(key, _)| key.clone()).collect();
        self.rng().choice(routers)
    }

    fn seconds(&mut self, most: u64) -> Duration {
        Duration::from_millis(self.rng().u64(0..most * 1000))
    }

    /// Anything at all.
    pub fn upset(&mut self) {
        match self.rng().u8(0..14) {
            0..=3 => self.hinder(),
            4 | 5 => self.churn_nodes(),
            6 | 7 => self.churn_routings(),
            8 | 9 => self.churn_config(),
            10 | 11 => self.drift_in_the_cluster(),
            12 => self.drift_in_the_cloud(),
            _ => self.back_up_or_restore(),
        }
    }

    /// Only what gets in the operator's way, and changes nothing that it looks after.
    pub fn hinder(&mut self) {
        let (now, spell) = (self.now(), self.seconds(40));
        match self.rng().u8(0..7) {
            0..=2 => self.crash(),
            3 => {
                self.tell(format_args!("AWS is out of reach for {spell:?}"));
                self.harness.weather.cloud_down_until = now + spell;
            }
            4 => {
                self.tell(format_args!("every page but the first fails for {spell:?}"));
                self.harness.weather.later_pages_fail_until = now + spell;
            }
            5 => {
                self.tell(format_args!("the API server is away for {spell:?}"));
                self.harness.weather.api_down_until = now + spell;
                self.blind(u32::MAX, spell);
            }
            _ => {
                let kinds = self.rng().u32(..);
                self.tell(format_args!("some watches drop their events, and list again after {spell:?}"));
                self.blind(kinds, spell);
            }
        }
    }

    /// Each bit of `kinds` breaks one watch.
    fn blind(&mut self, mut kinds: u32, spell: Duration) {
        let (now, (from, until)) = (self.now(), self.harness.weather.blind);
        self.harness.weather.blind =
            (if now < until + Duration::from_secs(30) { from } else { now }, until.max(now + spell));
        let chosen = |_: &str| {
            kinds = kinds.rotate_left(1);
            kinds & 1 == 1
        };
        self.harness.break_watches(chosen, spell);
    }

    fn crash(&mut self) {
        let (journal_lost, after_expiry, pause) = (self.rng().u8(0..3) == 0, self.rng().bool(), self.seconds(3));
        self.tell(format_args!("the operator is killed (journal lost: {journal_lost}, lease expires: {after_expiry})"));
        self.harness.crash();
        self.harness.weather.forget_calls();
        if journal_lost {
            self.harness.intents.clear();
        }
        // A run that is killed within its wait hands nothing of that wait on.
        if !after_expiry && (journal_lost || self.now() < self.quarantined_until) {
            self.harness.weather.forgetful_until = self.now() + Duration::from_secs(60);
        }
        self.harness.run_for(pause);
        if after_expiry && journal_lost {
            self.quarantined_until = self.now() + Duration::from_secs(15);
        }
        self.harness.start(after_expiry);
    }

    fn churn_nodes(&mut self) {
        let (zones, Some(key)) = (self.zones, self.any_router()) else { return self.add_router(0) };
        let Fact::Node(node) = self.world().api.facts[&key].clone() else { return };
        let (mut node, zone) = (Arc::unwrap_or_clone(node), self.rng().usize(0..zones));
        match self.rng().u8(0..7) {
            0 | 1 => return self.add_router(zone),
            2 | 3 => {
                self.tell(format_args!("{key} is terminated"));
                self.world().ec2.instances.remove(node.instance.as_ref().unwrap());
                return self.world().api.set_fact(&key, None);
            }
            4 => node.addresses.clear(),
            5 => _ = node.labels.remove(ZONE_LABEL),
            _ => _ = node.labels.remove("router"),
        }
        self.tell(format_args!("{key} becomes {node:?}"));
        self.world().api.set_fact(&key, Some(Fact::Node(Arc::new(node))));
    }

    fn delete_routing(&mut self, key: &ObjectKey) {
        self.tell(format_args!("{key} is deleted"));
        let uid: Uid = self.world().api.objects[key].uid.clone();
        self.harness.weather.deleted_routings.insert(uid);
        self.world().api.delete(key);
    }

    fn churn_routings(&mut self) {
        match (self.rng().u8(0..8), self.any_object(self.api.names().routing_kind)) {
            (0..=2, Some(key)) => self.delete_routing(&key),
            (3, Some(key)) if !self.world().api.objects[&key].deleting => {
                let annotation = if self.rng().bool() { PAUSED } else { ORPHAN };
                self.tell(format_args!("{key} is annotated {annotation}"));
                self.put(&key, &json!({"metadata": {"annotations": {annotation: "true"}}}));
                let uid = self.world().api.objects[&key].uid.clone();
                self.orphaning.extend((annotation == ORPHAN).then_some(uid));
            }
            _ => self.create_routing(),
        }
    }

    fn churn_config(&mut self) {
        let key = oracle::config_key(self.api);
        if !self.world().api.objects.contains_key(&key) {
            return self.create_config();
        }
        let spec = match self.rng().u8(0..9) {
            0 | 1 => json!({"bgp": {"localASN": 65001 + self.rng().u32(0..3)}}),
            2 | 3 => json!({"bgp": {"livenessDetection": self.rng().choice(["bfd", "bgp-keepalive"])}}),
            4..=6 => {
                let servers = self.rng().choice([&SERVERS[..], &SERVERS[..1], &SERVERS[1..], &[]]).unwrap();
                self.platform(servers)
            }
            7 => {
                self.tell(format_args!("the configuration is paused"));
                return self.put(&key, &json!({"metadata": {"annotations": {PAUSED: "true"}}}));
            }
            _ => return self.delete_config(),
        };
        self.edit_config(&spec);
    }

    fn delete_config(&mut self) {
        self.tell(format_args!("the configuration is deleted"));
        let key = oracle::config_key(self.api);
        self.world().api.delete(&key);
        self.harness.weather.plan_changed = self.harness.weather.plan_changed.max(self.now());
    }

    pub fn delete_everything(&mut self) {
        let routings: Vec<_> =
            self.harness.world.api.objects_of(self.api.names().routing_kind).map(|(key, _)| key.clone()).collect();
        self.delete_config();
        routings.iter().for_each(|key| self.delete_routing(key));
        self.take_stock();
    }

    fn drift_in_the_cluster(&mut self) {
        let names = self.api.names();
        let kind = self
            .rng()
            .choice([FRR_CONFIGURATIONS.kind, CUDNS.kind, ADVERTISEMENTS.kind, NETWORK.kind, names.routing_kind])
            .unwrap();
        let (Some(key), choice) = (self.any_object(kind), self.rng().u8(0..5)) else { return };
        self.tell(format_args!("someone meddles with {key} in way {choice}"));
        let name = key.name().to_owned();
        match choice {
            _ if kind == NETWORK.kind => self.put(&key, &json!({"spec": {"defaultNetwork": null}})),
            _ if kind == names.routing_kind => self.world().api.edit(&key, |object| {
                object.finalizers.insert(0, "example.com/audit".into());
                object.status = json!({"phase": "Ready", "conditions": [{"type": "Audited", "status": "True"}]}).into();
            }),
            0 => self.world().api.delete(&key),
            1 => self.put(&key, &json!({"metadata": {"labels": {"advertise": null, "team": "blue"}}})),
            2 if kind == CUDNS.kind => _ = self.world().openshift.refused.insert(name),
            3 if kind == CUDNS.kind => _ = self.world().openshift.in_use.insert(name),
            _ if kind == FRR_CONFIGURATIONS.kind => self.put(&key, &json!({"spec": {"nodeSelector": {"matchLabels": {"rack": "7"}}}})),
            _ => self.put(&key, &json!({"spec": {"namespaceSelector": {"matchLabels": {"x": "y"}}, "nodeSelector": {"matchLabels": {"x": "y"}}}})),
        }
    }

    fn drift_in_the_cloud(&mut self) {
        let (now, zones, api) = (self.now(), self.zones, self.api);
        let peers: Vec<_> = self.harness.world.ec2.live_peers().map(|peer| peer.id.clone()).collect();
        let instances: Vec<_> = self.harness.world.ec2.instances.keys().cloned().collect();
        let sessions: Vec<_> = self.world().sessions().into_keys().collect();
        let serving = oracle::config(&self.harness.world, api).is_some_and(|(config, spec)| {
            !config.deleting
                && matches!(spec.platform, Platform::Aws(_))
                && config.content.as_str().contains("peerkeeper.io/region")
        });
        match (self.rng().u8(0..8), self.rng().choice(peers), self.rng().choice(instances), self.rng().choice(sessions))
        {
            (0..=2, Some(id), ..) => {
                let state = self.rng().choice([State::Absent, State::Deleting, State::Failed]).unwrap();
                self.tell(format_args!("{id} becomes {state}"));
                let peer = self.world().ec2.peers.get_mut(&id).unwrap();
                (peer.row.state, peer.settles_at) = (state, now + Duration::from_secs(4));
            }
            (3, _, Some(id), _) => {
                self.tell(format_args!("someone turns the check of {id} on"));
                self.world().ec2.instances.get_mut(&id).unwrap().source_dest_check = true;
            }
            (4, .., Some(session)) => {
                self.tell(format_args!("{session:?} breaks"));
                self.world().openshift.broken.insert(session);
            }
            (5, ..) if serving => self.plant_peer(false),
            _ => {
                let zone = self.rng().usize(0..zones);
                self.tell(format_args!("zone {zone} gets another endpoint"));
                self.add_endpoint(SERVERS[0], zone);
            }
        }
    }

    fn back_up_or_restore(&mut self) {
        let key = oracle::config_key(self.api);
        // A backup from before the operator knew of its peers would rightly leave them behind.
        let noted = |api: &peerkeeper_protocol::model::ApiServer| {
            api.objects
                .get(&key)
                .filter(|config| config.content.as_str().contains("peerkeeper.io/region"))
                .map(|config| config.uid.clone())
        };
        let Some(mut backup) = self
            .backup
            .take()
            .filter(|backup| noted(backup).is_some() && noted(backup) == noted(&self.harness.world.api))
        else {
            self.backup = Some(self.world().api.clone());
            return;
        };
        self.tell(format_args!("etcd is restored to version {}", backup.version));
        backup.uids = self.world().api.uids;
        backup.unlisted = self.world().api.unlisted.clone();
        backup.take_changes();
        self.world().api = backup;
        let (now, gap) = (self.now(), self.seconds(5));
        self.blind(u32::MAX, gap);
        let weather = &mut self.harness.weather;
        (weather.restored, weather.plan_changed) = (true, weather.plan_changed.max(now));
        weather.forget_versions();
    }

    /// Takes away whatever would keep the operator from finishing, though a session may stay broken.
    pub fn mend(&mut self) {
        let names = self.api.names();
        let resources: Vec<_> = self
            .world()
            .api
            .objects
            .keys()
            .filter(|key| [names.config_kind, names.routing_kind].contains(&key.kind()))
            .cloned()
            .collect();
        for key in resources {
            self.put(&key, &json!({"metadata": {"annotations": {PAUSED: null}}}));
            self.world()
                .api
                .edit(&key, |object| object.finalizers.retain(|finalizer| finalizer != "example.com/audit"));
        }
        let routers: Vec<_> = oracle::routers(&self.harness.world).map(|(key, _)| key.clone()).collect();
        for key in routers {
            let alive = self.harness.world.ec2.instances.contains_key(&key.name().replace("router", "i").into());
            if alive { self.make_whole(&key) } else { self.world().api.set_fact(&NODES.key(key.name()), None) }
        }
        self.world().openshift.in_use.clear();
        if self.rng().bool() {
            self.world().openshift.broken.clear();
            self.world().openshift.refused.clear();
        }
    }

    /// On a cluster where everything works, makes an edit that drops sessions, and holds the operator to its limits.
    pub fn begin_careful_edit(&mut self) -> bool {
        let Some((config, spec)) = oracle::config(&self.harness.world, self.api) else { return false };
        let Platform::Aws(aws) = &spec.platform else { return false };
        let tag = oracle::tag(self.api);
        if config.deleting
            || config.status.value()["phase"] != "Ready"
            || self.world().ec2.live_peers().any(|peer| peer.tag != Some(tag.clone()))
        {
            return false;
        }
        self.world().openshift.broken.clear();
        let (allowance, edit) = match self.rng().u8(0..3) {
            0 => (Allowance::OneZone, json!({"bgp": {"localASN": 4_200_000_000_u32}})),
            1 => (
                Allowance::OneLoneNode,
                json!({"bgp": {"livenessDetection": if spec.liveness == Liveness::Bfd { "bgp-keepalive" } else { "bfd" }}}),
            ),
            _ => (
                Allowance::Nothing,
                self.platform(if aws.route_servers[0].as_str() == SERVERS[0] { &SERVERS[1..] } else { &SERVERS[..1] }),
            ),
        };
        self.harness.weather.careful = Some((allowance, oracle::nodes_with_a_session(&mut self.harness.world)));
        self.edit_config(&edit);
        self.take_stock();
        true
    }
}
