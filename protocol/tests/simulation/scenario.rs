//! One seed's cluster and cloud, and the phases of a simulation on them.

use std::{fmt::Arguments, time::Duration};

use fastrand::Rng;
use peerkeeper_protocol::{
    ApiVersion, Time,
    cloud::Provider,
    model::{
        ApiServer, Harness, World,
        rules::{merge::Release, session_states::POLL_INTERVAL},
    },
    object::{ObjectKey, Uid},
    operator::Settings,
};
use serde_json::Value;

use crate::{expected, invariants::InvariantChecker};

pub const ZONES: [&str; 3] = ["zone-a", "zone-b", "zone-c"];
pub const SERVERS: [&str; 2] = ["rs-one", "rs-two"];
/// A phase that runs more jobs than this is livelocked.
const MAX_JOBS: u32 = 200_000;

pub struct Scenario {
    pub harness: Harness<InvariantChecker>,
    pub api: ApiVersion,
    pub provider: Provider,
    /// How long the slowest write to Azure or GCP takes.
    pub longest_operation: Duration,
    pub zones: usize,
    pub resync: Duration,
    /// Whether there are VMs and users' own networks.
    pub has_vms: bool,
    pub backup: Option<ApiServer>,
    /// The routings whose networks are expected to outlive them.
    pub orphaning_routings: Vec<Uid>,
    serial: u8,
}

impl Scenario {
    pub fn new(seed: u64, tracing: bool) -> Self {
        let mut rng = Rng::with_seed(seed);
        let (api, provider) = match seed % 4 {
            0 => (ApiVersion::V1alpha1, Provider::Aws),
            1 => (ApiVersion::V1beta1, Provider::Aws),
            2 => (ApiVersion::V1beta1, Provider::Azure),
            _ => (ApiVersion::V1beta1, Provider::Gcp),
        };
        let mut world = World {
            now: Time::from_millis(1_800_000_000_000),
            ..World::default()
        };
        world.ec2.settle_time = Duration::from_millis(rng.u64(100..5000));
        world.ec2.listing_lag = Duration::from_millis([0, 0, 1500, 8000][rng.usize(0..4)]);
        world.ec2.page_size = [0, 3, 5][rng.usize(0..3)];
        world.ec2.refuses_duplicates = rng.bool();
        world.openshift.release = if rng.bool() {
            Release::UpTo4_22
        } else {
            Release::After4_22
        };
        world.openshift.session_poll =
            [Duration::ZERO, Duration::from_secs(10), POLL_INTERVAL][rng.usize(0..3)];
        world.openshift.makes_no_copies = rng.u8(0..3) == 0;
        world.openshift.peers_insist_on_bfd = true;
        world.openshift.hides_running_config = rng.u8(0..5) == 0;
        let zones = [1, 1, 1, 2, 2, 3][rng.usize(0..6)];
        let resync = Duration::from_secs([10, 60, 60][rng.usize(0..3)]);
        let settings = Settings {
            resync,
            ..Settings::new(api, world.now)
        };
        let mut scenario = Self {
            harness: Harness::new(world, settings, InvariantChecker::new(rng, api, tracing)),
            api,
            provider,
            longest_operation: Duration::ZERO,
            zones,
            resync,
            has_vms: api == ApiVersion::V1beta1 && seed % 16 > 3,
            backup: None,
            orphaning_routings: Vec::new(),
            serial: 0,
        };
        scenario.populate();
        scenario.harness.start(false);
        scenario
    }

    pub fn rng(&mut self) -> &mut Rng {
        &mut self.harness.faults.rng
    }

    pub fn world(&mut self) -> &mut World {
        &mut self.harness.world
    }

    pub fn now(&self) -> Time {
        self.harness.world.now
    }

    pub fn log(&mut self, what: Arguments) {
        self.harness.faults.log(self.harness.world.now, what);
    }

    pub fn next_serial(&mut self) -> u8 {
        self.serial += 1;
        self.serial
    }

    pub fn put(&mut self, key: &ObjectKey, content: &Value) {
        let now = self.now();
        self.world().api.put(key, content, now);
    }

    /// Records since when each peer has been wanted, and notifies the controllers.
    pub fn after_external_change(&mut self) {
        let Harness { world, faults, .. } = &mut self.harness;
        let wanted_peers = expected::wanted_peers(world, self.api, &faults.placements);
        faults
            .wanted_since
            .retain(|peer_key, _| wanted_peers.contains_key(peer_key));
        for peer_key in wanted_peers.into_keys() {
            faults.wanted_since.entry(peer_key).or_insert(world.now);
        }
        self.harness.notify_controllers();
    }

    /// Runs until the time that `limit` returns, or until an invariant is violated.
    pub fn run_until(&mut self, limit: impl Fn(&InvariantChecker) -> Time) -> Result<(), String> {
        for _ in 0..MAX_JOBS {
            let advanced = self.harness.advance(limit(&self.harness.faults));
            self.harness.faults.violation.clone().map_or(Ok(()), Err)?;
            if !advanced {
                return Ok(());
            }
        }
        Err("the state machines are livelocked".into())
    }

    /// Calls `inject` repeatedly for `length`. Each call comes after a random number of jobs,
    /// between a write and its reply, or after a few seconds.
    pub fn run_with_faults(
        &mut self,
        length: Duration,
        inject: fn(&mut Self),
    ) -> Result<(), String> {
        let end = self.now() + length;
        self.harness.faults.fault_rate = [0, 5, 20][self.rng().usize(0..3)];
        self.harness.faults.max_lag_ms = [20, 300, 3000][self.rng().usize(0..3)];
        while self.now() < end {
            let next = self.now() + Duration::from_millis(self.rng().u64(0..7000));
            match self.rng().u8(0..4) {
                0 => {
                    for _ in 0..self.rng().u32(1..150) {
                        self.harness.advance(next);
                    }
                }
                1 => {
                    let last_write = self.harness.faults.last_write;
                    while self.harness.faults.last_write == last_write && self.harness.advance(next)
                    {
                    }
                }
                _ => self.run_until(|_| next)?,
            }
            inject(self);
            self.after_external_change();
        }
        Ok(())
    }

    /// Stops the faults, waits for the operator to stop writing, and checks the end state.
    pub fn recover_and_check(&mut self) -> Result<(), String> {
        self.log(format_args!("the faults stop"));
        self.repair();
        self.settle()?;
        self.harness.faults.disruption_budget = None;
        self.check_end_state()
    }

    /// Waits for the outages to end, and for the operator to stop writing.
    pub fn settle(&mut self) -> Result<(), String> {
        self.after_external_change();
        let faults = &mut self.harness.faults;
        let began = [
            self.harness.world.now,
            faults.api_down_until,
            faults.cloud_down_until,
            faults.later_pages_fail_until,
            faults.watch_outage.1,
        ]
        .into_iter()
        .max()
        .unwrap();
        (faults.fault_rate, faults.max_lag_ms) = (0, 20);
        // Longer than a tick and the longest wait between two steps of a rollout.
        let ticks = if self.provider == Provider::Aws { 1 } else { 6 };
        let quiet = self.resync * ticks
            + self.longest_operation * 2
            + Duration::from_secs(200)
            + self.harness.world.openshift.session_poll;
        let deadline = began + quiet * 30;
        self.run_until(|faults| (faults.last_write.max(began) + quiet).min(deadline))?;
        if self.now() >= deadline {
            return Err("the operator never stops writing".into());
        }
        // Nothing has changed while the operator was quiet.
        let Harness { world, faults, .. } = &mut self.harness;
        faults.note_announcers(&world.announcers(), faults.last_write.max(began));
        Ok(())
    }
}
