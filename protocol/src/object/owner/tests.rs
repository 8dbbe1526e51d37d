//! Tests of one owner, fed with events directly.

use serde_json::{Value, json};

use super::{replies::RECREATE_DELAY, *};
use crate::object::{Condition, Shape, Status, Version};

/// One owner whose turns are granted at once.
struct Harness {
    owner: Owner,
    now: Time,
    logged_failures: usize,
}

fn object(uid: &str, version: u64, size: u8) -> Arc<Object> {
    let content = json!({"metadata": {}, "spec": {"size": size}}).into();
    Arc::new(Object {
        uid: uid.into(),
        version: Version(version),
        generation: 1,
        created: Time::default(),
        deleting: false,
        finalizers: Vec::new(),
        content,
        status: Json::default(),
        applied: json!([]).into(),
    })
}

fn wished(who: &str, wish: Wish) -> OwnerEvent {
    OwnerEvent::Wished(who.into(), Some(Contribution::new(1, wish)))
}

fn wish_size(size: u8) -> OwnerEvent {
    wished(
        "a",
        Wish::default().shaped(Shape::create(&json!({"spec": {"size": size}}))),
    )
}

fn wish_condition(kind: &str, message: &str) -> OwnerEvent {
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

impl Harness {
    fn new() -> Self {
        Self {
            owner: Owner::new(ObjectKey::new("Thing", None, "it")),
            now: Time::from_millis(1_000_000),
            logged_failures: 0,
        }
    }

    /// Steps the owner, and returns the call that it makes, if any.
    fn step(&mut self, events: impl IntoIterator<Item = OwnerEvent>) -> Option<Request> {
        let commands = self.owner.step(self.now, events.into_iter().collect());
        self.logged_failures += commands
            .iter()
            .filter(|command| matches!(command, OwnerCommand::Complain(_)))
            .count();
        commands.into_iter().find_map(|command| match command {
            OwnerCommand::Ask(_) => self.step([OwnerEvent::Turn]),
            OwnerCommand::Call { request, .. } => Some(request),
            _ => None,
        })
    }

    fn await_deadline(&mut self) -> (Duration, Option<Request>) {
        let deadline = self.owner.deadline().unwrap();
        let waited = deadline.since(self.now);
        self.now = deadline;
        (waited, self.step([]))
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
    let mut harness = Harness::new();
    let wishes = (0..10).map(|n| wish_condition(&format!("C{n}"), ""));
    let events = wishes.chain([changed(object("u", 1, 1))]);
    let status = applied_status(harness.step(events));
    assert_eq!(status["conditions"].as_array().unwrap().len(), 10);
    assert_eq!(
        harness.step([wish_condition("C0", "more")]),
        None,
        "one call at a time"
    );
}

#[test]
fn the_reply_to_a_write_outranks_a_late_watch() {
    let mut harness = Harness::new();
    assert!(matches!(
        harness.step([changed(object("u", 1, 1)), wish_size(2)]),
        Some(Request::Merge(_))
    ));
    assert_eq!(harness.step([replied(object("u", 5, 2))]), None);
    assert_eq!(harness.step([changed(object("u", 3, 1))]), None);
}

#[test]
fn a_conflict_costs_one_read_and_no_complaint() {
    let mut harness = Harness::new();
    assert!(matches!(
        harness.step([wish_size(2)]),
        Some(Request::Create(_))
    ));
    assert_eq!(
        harness.step([OwnerEvent::Replied(Reply::Conflict)]),
        Some(Request::Read)
    );
    assert_eq!(
        (
            harness.step([replied(object("u", 5, 2))]),
            harness.logged_failures
        ),
        (None, 0)
    );
}

#[test]
fn a_late_watch_cannot_bring_back_what_was_deleted() {
    let mut harness = Harness::new();
    let target = object("u", 1, 1);
    assert_eq!(
        harness.step([
            changed(target.clone()),
            wished("a", Wish::delete(&target.uid))
        ]),
        Some(Request::Delete(target.uid.clone()))
    );
    assert_eq!(
        harness.step([
            OwnerEvent::Replied(Reply::Deleted),
            changed(object("u", 2, 1))
        ]),
        None
    );
    harness.step([OwnerEvent::Wished("a".into(), None)]);
    assert!(!harness.owner.is_spent(), "it must outlast the watch's lag");
    harness.step([OwnerEvent::Saw(Sighting::Deleted(object("u", 3, 1)))]);
    assert!(harness.owner.is_spent());
}

#[test]
fn a_wish_about_one_object_never_reaches_its_successor() {
    assert_eq!(
        Harness::new().step([
            changed(object("heir", 9, 1)),
            wished("a", Wish::delete(&"u".into()))
        ]),
        None
    );
}

#[test]
fn a_list_that_shows_an_older_version_triggers_a_live_read() {
    let mut harness = Harness::new();
    assert_eq!(
        harness.step([changed(object("u", 90, 2)), wish_size(2)]),
        None
    );
    assert_eq!(
        harness.step([OwnerEvent::Saw(Sighting::Listed(Some(object("u", 10, 2))))]),
        Some(Request::Read)
    );
    assert_eq!(harness.step([changed(object("u", 11, 1))]), None);
    assert!(
        matches!(
            harness.step([replied(object("u", 10, 2))]),
            Some(Request::Merge(_))
        ),
        "the event that overtook the read counts"
    );
}

#[test]
fn an_object_that_disappeared_without_an_event_is_recreated_only_after_a_delay() {
    let mut harness = Harness::new();
    harness.step([changed(object("u", 90, 2)), wish_size(2)]);
    assert_eq!(
        harness.step([OwnerEvent::Saw(Sighting::Listed(None))]),
        Some(Request::Read)
    );
    assert_eq!(harness.step([OwnerEvent::Replied(Reply::Gone)]), None);
    assert!(matches!(
        harness.await_deadline(),
        (RECREATE_DELAY, Some(Request::Create(_)))
    ));
}

#[test]
fn failures_back_off_to_thirty_seconds_and_do_not_hold_up_the_status() {
    let mut harness = Harness::new();
    let refusal = || {
        OwnerEvent::Replied(Reply::Refused {
            code: 403,
            message: "no".into(),
        })
    };
    harness.step([changed(object("u", 1, 1)), wish_size(2)]);
    let waits: Vec<_> = (0..10)
        .map(|_| {
            harness
                .step([refusal()])
                .map_or_else(|| harness.await_deadline().0, |_| Duration::ZERO)
        })
        .collect();
    assert_eq!(
        (waits[0], waits[9]),
        (Duration::from_millis(200), Duration::from_secs(30))
    );
    applied_status(harness.step([refusal(), wish_condition("Stuck", "")]));
}

#[test]
fn a_fight_over_one_field_is_five_repairs_at_once_and_then_one_in_five_seconds() {
    let mut harness = Harness::new();
    harness.step([changed(object("u", 1, 2)), wish_size(2)]);
    for round in 1..=5 {
        assert!(
            harness
                .step([changed(object("u", round * 10, 1))])
                .is_some()
        );
        harness.step([replied(object("u", round * 10 + 1, 2))]);
    }
    assert_eq!(harness.step([changed(object("u", 60, 1))]), None);
    let (waited, request) = harness.await_deadline();
    assert_eq!(waited, Duration::from_secs(5));
    assert!(matches!(request, Some(Request::Merge(_))));
}

#[test]
fn a_write_that_the_server_ignores_is_not_repeated() {
    let mut harness = Harness::new();
    harness.step([changed(object("u", 1, 1)), wish_size(2)]);
    assert_eq!(
        (
            harness.step([replied(object("u", 1, 1))]),
            harness.owner.deadline()
        ),
        (None, None)
    );
}

#[test]
fn an_edit_that_races_a_repair_is_repaired_too() {
    let mut harness = Harness::new();
    harness.step([changed(object("u", 1, 1)), wish_size(2)]);
    assert!(matches!(
        harness.step([replied(object("u", 3, 7))]),
        Some(Request::Merge(_))
    ));
}

#[test]
fn an_apply_resends_our_earlier_conditions_but_not_those_of_other_managers() {
    let status = json!({"conditions": [
        {"type": "Ours", "status": "True"},
        {"type": "Theirs", "status": "True"},
    ]});
    let stored = Object {
        status: status.into(),
        applied: json!(["Ours"]).into(),
        ..Arc::unwrap_or_clone(object("u", 1, 1))
    };
    let status =
        applied_status(Harness::new().step([changed(stored.into()), wish_condition("New", "")]));
    assert_eq!(
        status["conditions"]
            .as_array()
            .unwrap()
            .iter()
            .map(|condition| &condition["type"])
            .collect::<Vec<_>>(),
        ["Ours", "New"]
    );
}

#[test]
fn a_renewed_wish_gets_a_report_of_its_earlier_failure() {
    let mut harness = Harness::new();
    harness.step([changed(object("one", 1, 1)), wish_size(2)]);
    harness.step([OwnerEvent::Replied(Reply::Refused {
        code: 403,
        message: "a webhook objects".into(),
    })]);
    // The mailbox replaced the withdrawal with the renewed wish, so only the revision is new.
    let wish = Wish::default().shaped(Shape::create(&json!({"spec": {"size": 2}})));
    let renewed = OwnerEvent::Wished("a".into(), Some(Contribution::new(3, wish)));
    let commands = harness.owner.step(harness.now, vec![renewed]);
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
fn the_echo_of_a_write_needs_no_step() {
    let mut harness = Harness::new();
    let listed = OwnerEvent::Saw(Sighting::Listed(None));
    assert!(
        !harness.owner.knows(&listed),
        "ledgers await a first report"
    );
    harness.step([wish_size(1)]);
    harness.step([replied(object("u", 1, 1))]);

    assert!(harness.owner.knows(&changed(object("u", 1, 1))));
    assert!(!harness.owner.knows(&changed(object("u", 2, 1))));
    assert!(!harness.owner.knows(&listed));
}

#[test]
fn a_list_that_arrives_during_a_create_triggers_a_live_read() {
    let mut harness = Harness::new();
    assert!(matches!(
        harness.step([wish_size(1)]),
        Some(Request::Create(_))
    ));
    // The object was created and deleted while no watch was open, so there are no events.
    let listing = [OwnerEvent::Saw(Sighting::Listed(None))];
    assert!(!harness.owner.knows(&listing[0]));
    assert_eq!(harness.step(listing), None);
    assert_eq!(
        harness.step([replied(object("one", 5, 1))]),
        Some(Request::Read)
    );
}

#[test]
fn a_duplicate_event_during_a_call_does_not_undo_a_later_deletion() {
    let mut harness = Harness::new();
    harness.step([changed(object("one", 5, 1)), wish_condition("A", "fine")]);
    harness.step([changed(object("one", 5, 1))]);
    harness.step([OwnerEvent::Saw(Sighting::Deleted(object("one", 6, 1)))]);
    assert_eq!(
        harness.step([OwnerEvent::Replied(Reply::Gone)]),
        Some(Request::Read)
    );
    harness.step([OwnerEvent::Replied(Reply::Gone)]);
    assert_eq!(harness.owner.cache.object, None);
}

#[test]
fn a_deletion_that_the_watch_never_confirms_is_checked_by_a_live_read() {
    let mut harness = Harness::new();
    harness.step([changed(object("one", 5, 1)), wish_condition("A", "fine")]);
    // The 404 may come from a proxy, not from the API server.
    harness.step([OwnerEvent::Replied(Reply::Gone)]);
    harness.step([OwnerEvent::Replied(Reply::Gone)]);
    assert_eq!(harness.await_deadline().1, Some(Request::Read));
    assert!(matches!(
        harness.step([replied(object("one", 5, 1))]),
        Some(Request::ApplyStatus(_))
    ));
}
