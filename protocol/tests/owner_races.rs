//! Delivers watch events, lists and replies to one owner and one contributor in random orders.
//!
//! The full simulation hits each such race only once in thousands of seeds. `PROPTEST_CASES` sets
//! how many orders are tried.
#![allow(clippy::unwrap_used)]

use std::{collections::VecDeque, sync::Arc, time::Duration};

use peerkeeper_protocol::{
    Time,
    model::{ApiServer, Change, World},
    object::{
        Condition, Ledger, News, Object, ObjectKey, Owner, OwnerCommand, OwnerEvent, Reply,
        Request, Shape, Sighting, Status, Wish,
    },
    runtime::{Availability, Machine, Mailbox, take_batch},
};
use proptest::{prelude::*, sample::select, test_runner::RngSeed};
use serde_json::json;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Action {
    SomeoneWrites(u8),
    SomeoneDeletes,
    SomeoneTogglesAFinalizer,
    BackUpOrRestore,
    WishSize(u8),
    WishStatus(u8),
    WishDeletion,
    WatchBreaks,
    /// Lists if the watch is broken, and else delivers its next event.
    Feed,
    WatchRepeats,
    /// Grants a turn, executes the call or delivers its reply, whichever is next.
    Call,
    /// The call fails, before or after it took effect.
    CallFails,
    /// A proxy answers 404, whether or not the object exists.
    CallGetsFalse404,
    /// The owner processes its mailbox.
    Step,
    /// The contributor processes its mailbox, and sends its wishes.
    Contribute,
    Wait,
}

#[derive(Debug)]
enum Call {
    Asked,
    Sent(Request),
    Answered(Reply),
}

struct Scenario {
    key: ObjectKey,
    world: World,
    backup: Option<ApiServer>,
    owner: Owner,
    mailbox: Mailbox<OwnerEvent>,
    /// The events that the feed has yet to deliver, or `None` if the watch is broken.
    feed: Option<VecDeque<Sighting>>,
    call: Option<Call>,
    ledger: Ledger,
    news: Mailbox<News>,
    wished_size: Option<u8>,
}

fn of_size(size: u8) -> serde_json::Value {
    json!({"spec": {"size": size}})
}

impl Scenario {
    fn new() -> Self {
        let key = ObjectKey::new("Thing", None, "it");
        Self {
            world: World {
                now: Time::from_millis(1_000_000),
                ..World::default()
            },
            backup: None,
            owner: Owner::new(key.clone()),
            mailbox: Mailbox::default(),
            feed: None,
            call: None,
            ledger: Ledger::new("us".into()),
            news: Mailbox::default(),
            wished_size: None,
            key,
        }
    }

    fn stored(&self) -> Option<Arc<Object>> {
        self.world.api.objects.get(&self.key).cloned()
    }

    fn post(&mut self, event: OwnerEvent) {
        self.mailbox.post(Owner::slot(&event), event);
    }

    fn wish(&mut self, wish: Wish) {
        self.ledger.wish(&self.key, wish);
        self.wished_size = None;
        self.contribute();
    }

    fn contribute(&mut self) {
        for news in self.news.drain() {
            self.ledger.fold(news);
        }
        for (_, contribution) in self.ledger.drain() {
            self.post(OwnerEvent::Wished("us".into(), contribution));
        }
    }

    fn perform(&mut self, next: Action) {
        let api = &mut self.world.api;
        let key = &self.key;
        match next {
            Action::SomeoneWrites(size) => api.put(key, &of_size(size), self.world.now),
            Action::SomeoneDeletes => api.delete(key),
            Action::SomeoneTogglesAFinalizer => api.edit(key, |object| {
                if object.finalizers.pop().is_none() {
                    object.finalizers.push("example.com/theirs".into());
                }
            }),
            Action::BackUpOrRestore => match self.backup.take() {
                None => self.backup = Some(api.clone()),
                Some(mut backup) => {
                    backup.uids = api.uids;
                    *api = backup;
                    self.feed = None;
                }
            },
            Action::WishSize(size) => {
                self.wish(Wish::default().shaped(Shape::create(&of_size(size))));
                self.wished_size = Some(size);
            }
            Action::WishStatus(number) => {
                let condition = Condition {
                    kind: "Fine".into(),
                    reason: number.to_string(),
                    ..Condition::default()
                };
                self.wish(Wish::default().status(Status::default().condition(condition)));
            }
            Action::WishDeletion => self.wish(
                self.ledger
                    .get(key)
                    .map(|object| Wish::delete(&object.uid))
                    .unwrap_or_default(),
            ),
            Action::WatchBreaks => self.feed = None,
            Action::Feed | Action::WatchRepeats => self.feed(next == Action::WatchRepeats),
            Action::Call => self.call(None),
            Action::CallFails => self.call(Some(Reply::Failed("connection reset".into()))),
            Action::CallGetsFalse404 => self.call(Some(Reply::Gone)),
            Action::Step => self.step(),
            Action::Contribute => self.contribute(),
            Action::Wait => self.world.now = self.world.now + Duration::from_secs(2),
        }
        for change in self.world.api.take_changes() {
            if let (Change::Object(_, sighting), Some(feed)) = (change, &mut self.feed) {
                feed.push_back(sighting);
            }
        }
    }

    fn feed(&mut self, repeat: bool) {
        let Some(feed) = &mut self.feed else {
            self.feed = Some([Sighting::Listed(self.stored())].into());
            return;
        };
        let next = if repeat {
            feed.front().cloned()
        } else {
            feed.pop_front()
        };
        let Some(sighting) = next else {
            return;
        };
        if let Sighting::Listed(listed) = &sighting {
            let keys = listed.iter().map(|_| self.key.clone()).collect();
            let news = News::Kind(self.key.kind().into(), Availability::Listed, keys);
            self.news.post(Some(news.slot()), news);
        }
        self.post(OwnerEvent::Saw(sighting));
    }

    fn call(&mut self, fault: Option<Reply>) {
        match (self.call.take(), fault) {
            (None, _) => {}
            (Some(Call::Asked), _) => self.post(OwnerEvent::Turn),
            (Some(Call::Sent(request)), None) => {
                self.call = Some(Call::Answered(self.world.call(&self.key, &request)))
            }
            (Some(_), Some(reply)) | (Some(Call::Answered(reply)), None) => {
                self.post(OwnerEvent::Replied(reply))
            }
        }
    }

    fn step(&mut self) {
        let Some(events) = take_batch(&self.owner, &mut self.mailbox, self.world.now) else {
            return;
        };
        for command in self.owner.step(self.world.now, events) {
            let call = match command {
                OwnerCommand::Ask(_) => Call::Asked,
                OwnerCommand::Call { request, .. } => Call::Sent(request),
                OwnerCommand::Report(report) => {
                    let news = News::Report(report);
                    self.news.post(Some(news.slot()), news);
                    continue;
                }
                _ => continue,
            };
            let previous = self.call.replace(call);
            assert!(
                matches!(previous, None | Some(Call::Asked)),
                "a second call beside {previous:?}"
            );
        }
    }

    /// Delivers everything and advances the clock until the owner is idle.
    fn settle(&mut self) {
        for _ in 0..500 {
            for next in [Action::Feed, Action::Call, Action::Step, Action::Contribute] {
                self.perform(next);
            }
            if self.call.is_none()
                && self.mailbox.is_empty()
                && self.feed.as_ref().is_some_and(VecDeque::is_empty)
            {
                let Some(deadline) = self.owner.deadline() else {
                    return;
                };
                self.world.now = self.world.now.max(deadline);
            }
        }
        panic!("the owner never becomes idle");
    }
}

fn actions() -> impl Strategy<Value = Vec<Action>> {
    use Action::*;
    let progress = select(&[Feed, Feed, Call, Call, Call, Step, Step, Step, Contribute][..]);
    let others = select(
        &[
            SomeoneWrites(1),
            SomeoneWrites(2),
            SomeoneDeletes,
            SomeoneTogglesAFinalizer,
        ][..],
    );
    let wishes = select(
        &[
            WishSize(1),
            WishSize(2),
            WishStatus(1),
            WishStatus(2),
            WishDeletion,
        ][..],
    );
    let faults = select(
        &[
            WatchBreaks,
            WatchRepeats,
            CallFails,
            CallGetsFalse404,
            BackUpOrRestore,
            Wait,
        ][..],
    );
    prop::collection::vec(
        prop_oneof![12 => progress, 2 => others, 1 => wishes, 2 => faults],
        0..80,
    )
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        cases: ProptestConfig::default().cases.max(10_000),
        ..ProptestConfig::default()
    })]

    #[test]
    fn an_owner_ends_up_knowing_the_truth_and_having_done_what_was_wished(actions in actions()) {
        let mut scenario = Scenario::new();
        for next in actions {
            scenario.perform(next);
        }
        scenario.settle();
        let stored = scenario.stored();
        prop_assert_eq!(scenario.ledger.get(&scenario.key), stored.as_ref());
        prop_assert!(scenario.ledger.is_listed(scenario.key.kind()));
        if let Some(size) = scenario.wished_size {
            let fulfilled = stored.is_some_and(|object| {
                object.deleting || object.content.value()["spec"]["size"] == size
            });
            prop_assert!(fulfilled);
        }
        prop_assert!(scenario.ledger.is_settled(&scenario.key));
    }
}
