use serde_json::{Value, json};

use super::*;
use crate::object::{Condition, Shape, Status, Version};

/// One owner whose turns are granted at once.
struct Bench {
    owner: Owner,
    now: Time,
    complaints: usize,
}

fn object(uid: &str, version: u64, size: u8) -> Arc<Object> {
    let content = json!({"metadata": {}, "spec": {"size": size}}).into();
    let (finalizers, applied) = Default::default();
    Arc::new(Object {
        uid: uid.into(),
        version: Version(version),
        generation: 1,
        created: Time::default(),
        deleting: false,
        finalizers,
        content,
        status: Json::default(),
        applied,
    })
}

fn wished(who: &str, wish: Wish) -> OwnerEvent {
    OwnerEvent::Wished(who.into(), Some(Contribution { revision: 1, wish }))
}

fn of_size(size: u8) -> OwnerEvent {
    wished(
        "a",
        Wish::default().shaped(Shape::create(&json!({"spec": {"size": size}}))),
    )
}

fn opinion(kind: &str, message: &str) -> OwnerEvent {
    let condition = Condition {
        kind: kind.into(),
        message: message.into(),
        ..Condition::default()
    };
    wished(
        kind,
        Wish::default().status(Status::default().condition(condition)),
    )
}

fn changed(object: Arc<Object>) -> OwnerEvent {
    OwnerEvent::Saw(Sighting::Changed(object))
}

fn replied(object: Arc<Object>) -> OwnerEvent {
    OwnerEvent::Replied(Reply::Object(object))
}

impl Bench {
    fn new() -> Self {
        Self {
            owner: Owner::new(ObjectKey::new("Thing", None, "it")),
            now: Time::from_millis(1_000_000),
            complaints: 0,
        }
    }

    /// The call that these events lead to.
    fn hear(&mut self, events: impl IntoIterator<Item = OwnerEvent>) -> Option<Request> {
        let commands = self.owner.step(self.now, events.into_iter().collect());
        self.complaints += commands
            .iter()
            .filter(|command| matches!(command, OwnerCommand::Complain(_)))
            .count();
        commands.into_iter().find_map(|command| match command {
            OwnerCommand::Ask(_) => self.hear([OwnerEvent::Turn]),
            OwnerCommand::Call { request, .. } => Some(request),
            _ => None,
        })
    }

    fn await_deadline(&mut self) -> (Duration, Option<Request>) {
        let deadline = self.owner.deadline().unwrap();
        (
            deadline.since(mem::replace(&mut self.now, deadline)),
            self.hear([]),
        )
    }
}

fn applied_status(request: Option<Request>) -> Value {
    let Some(Request::ApplyStatus(body)) = request else {
        panic!("{request:?}")
    };
    body.value()["status"].take()
}

#[test]
fn a_burst_of_wishes_becomes_one_write() {
    let mut bench = Bench::new();
    let status = applied_status(
        bench.hear(
            (0..10)
                .map(|n| opinion(&format!("C{n}"), ""))
                .chain([changed(object("u", 1, 1))]),
        ),
    );
    assert_eq!(status["conditions"].as_array().unwrap().len(), 10);
    assert_eq!(
        bench.hear([opinion("C0", "more")]),
        None,
        "one call at a time"
    );
}

#[test]
fn the_reply_to_a_write_outranks_a_late_watch() {
    let mut bench = Bench::new();
    assert!(matches!(
        bench.hear([changed(object("u", 1, 1)), of_size(2)]),
        Some(Request::Merge(_))
    ));
    assert_eq!(bench.hear([replied(object("u", 5, 2))]), None);
    assert_eq!(bench.hear([changed(object("u", 3, 1))]), None);
}

#[test]
fn a_conflict_costs_one_read_and_no_complaint() {
    let mut bench = Bench::new();
    assert!(matches!(bench.hear([of_size(2)]), Some(Request::Create(_))));
    assert_eq!(
        bench.hear([OwnerEvent::Replied(Reply::Conflict)]),
        Some(Request::Read)
    );
    assert_eq!(
        (bench.hear([replied(object("u", 5, 2))]), bench.complaints),
        (None, 0)
    );
}

#[test]
fn a_late_watch_cannot_bring_back_what_was_deleted() {
    let mut bench = Bench::new();
    let doomed = object("u", 1, 1);
    assert_eq!(
        bench.hear([
            changed(doomed.clone()),
            wished("a", Wish::delete(&doomed.uid))
        ]),
        Some(Request::Delete(doomed.uid.clone()))
    );
    assert_eq!(
        bench.hear([
            OwnerEvent::Replied(Reply::Deleted),
            changed(object("u", 2, 1))
        ]),
        None
    );
    bench.hear([OwnerEvent::Wished("a".into(), None)]);
    assert!(!bench.owner.is_spent(), "it must outlast the watch's lag");
    bench.hear([OwnerEvent::Saw(Sighting::Deleted(object("u", 3, 1)))]);
    assert!(bench.owner.is_spent());
}

#[test]
fn a_wish_about_one_object_never_reaches_its_successor() {
    assert_eq!(
        Bench::new().hear([
            changed(object("heir", 9, 1)),
            wished("a", Wish::delete(&"u".into()))
        ]),
        None
    );
}

#[test]
fn a_listing_that_shows_it_older_is_settled_by_a_live_read() {
    let mut bench = Bench::new();
    assert_eq!(bench.hear([changed(object("u", 90, 2)), of_size(2)]), None);
    assert_eq!(
        bench.hear([OwnerEvent::Saw(Sighting::Listed(Some(object("u", 10, 2))))]),
        Some(Request::Read)
    );
    assert_eq!(bench.hear([changed(object("u", 11, 1))]), None);
    assert!(
        matches!(
            bench.hear([replied(object("u", 10, 2))]),
            Some(Request::Merge(_))
        ),
        "the event that overtook the read counts"
    );
}

#[test]
fn what_vanished_unseen_is_not_created_again_before_the_other_feeds_have_caught_up() {
    let mut bench = Bench::new();
    bench.hear([changed(object("u", 90, 2)), of_size(2)]);
    assert_eq!(
        bench.hear([OwnerEvent::Saw(Sighting::Listed(None))]),
        Some(Request::Read)
    );
    assert_eq!(bench.hear([OwnerEvent::Replied(Reply::Gone)]), None);
    assert!(matches!(
        bench.await_deadline(),
        (VANISHED, Some(Request::Create(_)))
    ));
}

#[test]
fn failures_back_off_to_thirty_seconds_and_do_not_hold_up_the_status() {
    let mut bench = Bench::new();
    let refusal = || {
        OwnerEvent::Replied(Reply::Refused {
            code: 403,
            message: "no".into(),
        })
    };
    bench.hear([changed(object("u", 1, 1)), of_size(2)]);
    let waits: Vec<_> = (0..10)
        .map(|_| {
            bench
                .hear([refusal()])
                .map_or_else(|| bench.await_deadline().0, |_| Duration::ZERO)
        })
        .collect();
    assert_eq!(
        (waits[0], waits[9]),
        (Duration::from_millis(200), Duration::from_secs(30))
    );
    applied_status(bench.hear([refusal(), opinion("Stuck", "")]));
}

#[test]
fn a_fight_over_one_field_is_five_repairs_at_once_and_then_one_in_five_seconds() {
    let mut bench = Bench::new();
    bench.hear([changed(object("u", 1, 2)), of_size(2)]);
    for round in 1..=5 {
        assert!(bench.hear([changed(object("u", round * 10, 1))]).is_some());
        bench.hear([replied(object("u", round * 10 + 1, 2))]);
    }
    assert_eq!(bench.hear([changed(object("u", 60, 1))]), None);
    assert!(
        matches!(bench.await_deadline(), (wait, Some(Request::Merge(_))) if wait == Duration::from_secs(5))
    );
}

#[test]
fn what_the_server_will_not_store_is_not_asked_for_again() {
    let mut bench = Bench::new();
    bench.hear([changed(object("u", 1, 1)), of_size(2)]);
    assert_eq!(
        (
            bench.hear([replied(object("u", 1, 1))]),
            bench.owner.deadline()
        ),
        (None, None)
    );
}

#[test]
fn an_edit_that_races_a_repair_is_repaired_too() {
    let mut bench = Bench::new();
    bench.hear([changed(object("u", 1, 1)), of_size(2)]);
    assert!(matches!(
        bench.hear([replied(object("u", 3, 7))]),
        Some(Request::Merge(_))
    ));
}

#[test]
fn an_apply_repeats_our_own_unspoken_conditions_and_nobody_elses() {
    let status =
        json!({"conditions": [{"type": "Ours", "status": "True"}, {"type": "Theirs", "status": "True"}]}).into();
    let stored = Object {
        status,
        applied: vec!["Ours".into()],
        ..Arc::unwrap_or_clone(object("u", 1, 1))
    };
    let status = applied_status(Bench::new().hear([changed(stored.into()), opinion("New", "")]));
    assert_eq!(
        status["conditions"]
            .as_array()
            .unwrap()
            .iter()
            .map(|held| &held["type"])
            .collect::<Vec<_>>(),
        ["Ours", "New"]
    );
}

#[test]
fn a_wish_that_is_made_again_hears_of_the_trouble_that_it_had() {
    let mut bench = Bench::new();
    bench.hear([changed(object("one", 1, 1)), of_size(2)]);
    bench.hear([OwnerEvent::Replied(Reply::Refused {
        code: 403,
        message: "a webhook objects".into(),
    })]);
    // Its withdrawal was overtaken in the mailbox, so only the revision is new.
    let wish = Wish::default().shaped(Shape::create(&json!({"spec": {"size": 2}})));
    let renewed = OwnerEvent::Wished("a".into(), Some(Contribution { revision: 3, wish }));
    let commands = bench.owner.step(bench.now, vec![renewed]);
    let [OwnerCommand::Report(report)] = commands.as_slice() else {
        panic!("{commands:?}")
    };
    assert_eq!(report.revisions, [("a".into(), 3)]);
    assert_eq!(
        report.trouble.as_ref().and_then(|trouble| trouble.code),
        Some(403)
    );
}

#[test]
fn a_listing_that_overtakes_the_reply_to_a_create_is_settled_by_a_live_read() {
    let mut bench = Bench::new();
    assert!(matches!(bench.hear([of_size(1)]), Some(Request::Create(_))));
    // The object was made and deleted while no watch was open, so no event will tell of either.
    let listing = [OwnerEvent::Saw(Sighting::Listed(None))];
    assert!(!bench.owner.is_routine(&listing), "a replay needs it");
    assert_eq!(bench.hear(listing), None);
    assert_eq!(
        bench.hear([replied(object("one", 5, 1))]),
        Some(Request::Read)
    );
}

#[test]
fn an_echo_that_came_during_a_call_does_not_outlast_the_deletion_that_followed_it() {
    let mut bench = Bench::new();
    bench.hear([changed(object("one", 5, 1)), opinion("A", "fine")]);
    bench.hear([changed(object("one", 5, 1))]);
    bench.hear([OwnerEvent::Saw(Sighting::Deleted(object("one", 6, 1)))]);
    assert_eq!(
        bench.hear([OwnerEvent::Replied(Reply::Gone)]),
        Some(Request::Read)
    );
    bench.hear([OwnerEvent::Replied(Reply::Gone)]);
    assert_eq!(bench.owner.belief.object, None);
}

#[test]
fn a_deletion_that_the_watch_never_confirms_is_checked_by_a_live_read() {
    let mut bench = Bench::new();
    bench.hear([changed(object("one", 5, 1)), opinion("A", "fine")]);
    // A proxy may say 404 of its own accord.
    bench.hear([OwnerEvent::Replied(Reply::Gone)]);
    bench.hear([OwnerEvent::Replied(Reply::Gone)]);
    assert_eq!(bench.await_deadline().1, Some(Request::Read));
    assert!(matches!(
        bench.hear([replied(object("one", 5, 1))]),
        Some(Request::ApplyStatus(_))
    ));
}
