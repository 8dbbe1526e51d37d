//! Tests of the election against an in-memory Lease.

use k8s_openapi::api::coordination::v1::LeaseSpec;

use super::*;

/// An API server that holds one Lease, and a clock in milliseconds.
#[derive(Default)]
struct World {
    lease: Option<Lease>,
    version: u64,
    now: u64,
}

impl World {
    fn held_by(holder: &str, seconds: i32) -> Self {
        let mut world = Self::default();
        world.store(Lease {
            spec: Some(LeaseSpec {
                holder_identity: Some(holder.to_owned()),
                lease_duration_seconds: Some(seconds),
                lease_transitions: Some(4),
                ..LeaseSpec::default()
            }),
            ..Lease::default()
        });
        world
    }

    fn time(&self) -> Time {
        Time::from_millis(self.now)
    }

    fn spec(&self) -> LeaseSpec {
        self.lease.clone().unwrap().spec.unwrap()
    }

    fn store(&mut self, mut lease: Lease) -> Reply {
        self.version += 1;
        lease.metadata.resource_version = Some(self.version.to_string());
        self.lease = Some(lease.clone());
        Reply::Found(Box::new(lease))
    }

    fn serve(&mut self, call: Call) -> Reply {
        match (call, self.lease.clone()) {
            (Call::Get, Some(stored)) => Reply::Found(Box::new(stored)),
            (Call::Get | Call::Update(_), None) => Reply::Absent,
            (Call::Create(lease), None) => self.store(*lease),
            (Call::Update(lease), Some(stored))
                if lease.metadata.resource_version == stored.metadata.resource_version =>
            {
                self.store(*lease)
            }
            _ => Reply::Conflict,
        }
    }

    fn step(&self, election: &mut Election) -> Step {
        let wall = Timestamp::from_millisecond(i64::try_from(self.now).unwrap()).unwrap();
        election.step(self.time(), wall)
    }

    /// Advances the clock to the next call, and returns that call without answering it.
    fn next_call(&mut self, election: &mut Election) -> Result<Call, Ending> {
        loop {
            match self.step(election) {
                Step::Wait(until) => self.now = until.millis(),
                Step::Call(call, _) => return Ok(call),
                Step::End(ending) => return Err(ending),
            }
        }
    }

    fn exchange(&mut self, election: &mut Election) -> Result<(), Ending> {
        let call = self.next_call(election)?;
        let reply = self.serve(call);
        election.answer(self.time(), reply);
        Ok(())
    }

    fn win(&mut self, election: &mut Election) -> Term {
        for _ in 0..100 {
            self.exchange(election).unwrap();
            if let Some(term) = election.term() {
                return term;
            }
        }
        panic!("never elected");
    }

    fn finish(&mut self, election: &mut Election) -> Ending {
        (0..100)
            .find_map(|_| self.exchange(election).err())
            .unwrap()
    }
}

fn candidate(identity: &str) -> Election {
    Election::new(identity.to_owned(), Timings::DEFAULT)
}

#[test]
fn a_missing_or_released_lease_is_taken_at_once() {
    for mut world in [World::default(), World::held_by("", 1)] {
        assert_ne!(
            world.win(&mut candidate("a")).predecessor,
            Predecessor::Expired
        );
        assert_eq!(world.now, 0);
        assert_eq!(world.spec().lease_duration_seconds, Some(15));
    }
}

#[test]
fn a_silent_holder_is_given_the_duration_that_it_recorded() {
    let mut world = World::held_by("original", 40);
    assert_eq!(
        world.win(&mut candidate("a")).predecessor,
        Predecessor::Expired
    );
    assert_eq!(world.now, 40_000);
    assert_eq!(world.spec().lease_transitions, Some(5));
}

#[test]
fn the_deadline_counts_from_sending_and_a_late_success_does_not_revive_it() {
    let (mut world, mut leader) = (World::default(), candidate("a"));
    world.win(&mut leader);
    for (delay, until) in [(3_000, Some(12_000)), (7_000, None)] {
        let renewal = world.next_call(&mut leader).unwrap();
        let reply = world.serve(renewal);
        world.now += delay;
        leader.answer(world.time(), reply);
        assert_eq!(leader.term().map(|term| term.until.millis()), until);
    }
    assert_eq!(world.finish(&mut leader), Ending::DeadlinePassed);
}

#[test]
fn a_leader_that_finds_another_holder_stops() {
    let (mut world, mut leader) = (World::default(), candidate("a"));
    world.win(&mut leader);
    world.store(World::held_by("b", 15).lease.unwrap());
    assert_eq!(
        world.finish(&mut leader),
        Ending::Lost(Some("b".to_owned()))
    );
}

#[test]
fn a_deleted_lease_is_waited_out_by_a_standby() {
    let (mut world, mut standby) = (World::held_by("a", 15), candidate("b"));
    world.exchange(&mut standby).unwrap();
    world.lease = None;
    assert_eq!(world.win(&mut standby).predecessor, Predecessor::Expired);
    assert_eq!(world.now, 16_000);
}

#[test]
fn resigning_releases_even_after_an_unanswered_renewal() {
    let (mut world, mut leader) = (World::default(), candidate("a"));
    world.win(&mut leader);
    let renewal = world.next_call(&mut leader).unwrap();
    world.serve(renewal);
    leader.resign(world.time());
    assert_eq!(leader.term(), None);
    assert_eq!(world.finish(&mut leader), Ending::Released);
    assert_eq!(world.spec().holder_identity.as_deref(), Some(""));
}

#[test]
fn a_standby_resigns_without_a_call() {
    let (mut world, mut standby) = (World::held_by("a", 15), candidate("b"));
    world.exchange(&mut standby).unwrap();
    standby.resign(world.time());
    assert_eq!(world.step(&mut standby), Step::End(Ending::Released));
}

#[test]
fn a_candidate_outlasts_failures_but_not_refusals() {
    let (mut world, mut election) = (World::default(), candidate("a"));
    for reply in [vec![Reply::Failed; 50], vec![Reply::Refused; 3]].concat() {
        world.next_call(&mut election).unwrap();
        election.answer(world.time(), reply);
    }
    assert_eq!(world.finish(&mut election), Ending::Refused);
}

#[test]
fn terms_never_overlap_whatever_is_lost_or_frozen() {
    let mut takeovers = 0;
    for seed in 0..50 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut world = World::default();
        let mut elections = ["a", "b", "c"].map(candidate);
        for turn in 0..1_000 {
            world.now += rng.u64(0..1_500);
            let election = &mut elections[rng.usize(0..3)];
            match world.step(election) {
                Step::Wait(_) => {}
                Step::End(_) => {
                    takeovers += 1;
                    *election = candidate(&turn.to_string());
                }
                Step::Call(..) if rng.u8(0..4) == 0 => {}
                Step::Call(call, _) => {
                    let reply = world.serve(call);
                    election.answer(
                        world.time(),
                        if rng.u8(0..4) == 0 {
                            Reply::Failed
                        } else {
                            reply
                        },
                    );
                }
            }
            let terms = elections.iter().filter_map(Election::term);
            assert!(
                terms.filter(|term| term.until > world.time()).count() <= 1,
                "seed {seed}"
            );
        }
    }
    assert!(takeovers > 0);
}

#[test]
fn longer_timings_lengthen_the_term_and_the_wait_of_others() {
    let seconds = Duration::from_secs;
    let timings = Timings {
        lease_duration: seconds(137),
        renew_deadline: seconds(107),
        retry_period: seconds(26),
    };
    let mut world = World::default();
    let term = world.win(&mut Election::new("a".into(), timings));
    assert_eq!(term.until, world.time() + seconds(107));
    assert_eq!(world.spec().lease_duration_seconds, Some(137));

    assert!(timings.are_safe());
    assert!(
        !Timings {
            lease_duration: Duration::from_millis(107_900),
            ..timings
        }
        .are_safe()
    );
}
