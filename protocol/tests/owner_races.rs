//! One object, its owner and one contributor, and random orders in which watch, listings and replies reach them.
//!
//! The simulation meets each such race once in thousands of seeds. `PROPTEST_CASES` sets how many orders are tried.
#![allow(clippy::unwrap_used)]

use std::{collections::VecDeque, sync::Arc, time::Duration};

use peerkeeper_protocol::{
    Time,
    model::{ApiServer, Change, World},
    object::{
        Condition, Ledger, News, Object, ObjectKey, Owner, OwnerCommand, OwnerEvent, Reply,
        Request, Shape, Sighting, Status, Wish,
    },
    runtime::{Availability, Machine, Mailbox},
};
use proptest::{prelude::*, sample::select, test_runner::RngSeed};
use serde_json::json;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Move {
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
    /// Grants a turn, carries the call out or delivers its reply, whichever is next.
    Call,
    /// The call fails, before or after it took effect.
    CallFails,
    /// A proxy answers 404 of its own accord.
    CallStrays,
    /// The owner reads its mail.
    Step,
    /// The contributor reads its own, and sends its wishes.
    Contribute,
    Wait,
}

#[derive(Debug)]
enum Call {
    Asked,
    Sent(Request),
    Answered(Reply),
}

struct Race {
    key: ObjectKey,
    world: World,
    backup: Option<ApiServer>,
    owner: Owner,
    mailbox: Mailbox<OwnerEvent>,
    /// What is on its way from the feed. `None`: the watch is broken.
    feed: Option<VecDeque<Sighting>>,
    call: Option<Call>,
    ledger: Ledger,
    news: Mailbox<News>,
    wished_size: Option<u8>,
}

fn of_size(size: u8) -> serde_json::Value {
    json!({"spec": {"size": size}})
}

impl Race {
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

    fn truth(&self) -> Option<Arc<Object>> {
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

    fn make(&mut self, next: Move) {
        let (api, key) = (&mut self.world.api, &self.key);
        match next {
            Move::SomeoneWrites(size) => api.put(key, &of_size(size), self.world.now),
            Move::SomeoneDeletes => api.delete(key),
            Move::SomeoneTogglesAFinalizer => api.edit(key, |object| {
                if object.finalizers.pop().is_none() {
                    object.finalizers.push("example.com/theirs".into());
                }
            }),
            Move::BackUpOrRestore => match self.backup.take() {
                None => self.backup = Some(api.clone()),
                Some(mut backup) => {
                    backup.uids = api.uids;
                    (*api, self.feed) = (backup, None);
                }
            },
            Move::WishSize(size) => {
                self.wish(Wish::default().shaped(Shape::create(&of_size(size))));
                self.wished_size = Some(size);
            }
            Move::WishStatus(number) => {
                let condition = Condition {
                    kind: "Fine".into(),
                    reason: number.to_string(),
                    ..Condition::default()
                };
                self.wish(Wish::default().status(Status::default().condition(condition)));
            }
            Move::WishDeletion => self.wish(
                self.ledger
                    .get(key)
                    .map(|object| Wish::delete(&object.uid))
                    .unwrap_or_default(),
            ),
            Move::WatchBreaks => self.feed = None,
            Move::Feed | Move::WatchRepeats => self.feed(next == Move::WatchRepeats),
            Move::Call => self.call(None),
            Move::CallFails => self.call(Some(Reply::Failed("connection reset".into()))),
            Move::CallStrays => self.call(Some(Reply::Gone)),
            Move::Step => self.step(),
            Move::Contribute => self.contribute(),
            Move::Wait => self.world.now = self.world.now + Duration::from_secs(2),
        }
        for change in self.world.api.take_changes() {
            if let (Change::Object(_, sighting), Some(feed)) = (change, &mut self.feed) {
                feed.push_back(sighting);
            }
        }
    }

    fn feed(&mut self, repeat: bool) {
        let Some(feed) = &mut self.feed else {
            self.feed = Some([Sighting::Listed(self.truth())].into());
            return;
        };
        let Some(sighting) = (if repeat {
            feed.front().cloned()
        } else {
            feed.pop_front()
        }) else {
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
        for command in self.owner.step(self.world.now, self.mailbox.drain()) {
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
            let former = self.call.replace(call);
            assert!(
                matches!(former, None | Some(Call::Asked)),
                "a second call beside {former:?}"
            );
        }
    }

    /// Lets everything arrive, and every wait run out.
    fn settle(&mut self) {
        for _ in 0..500 {
            for next in [Move::Feed, Move::Call, Move::Step, Move::Contribute] {
                self.make(next);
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
        panic!("it never comes to rest");
    }
}

fn moves() -> impl Strategy<Value = Vec<Move>> {
    use Move::*;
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
            CallStrays,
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
    fn an_owner_ends_up_knowing_the_truth_and_having_done_what_was_wished(moves in moves()) {
        let mut race = Race::new();
        for next in moves {
            race.make(next);
        }
        race.settle();
        let truth = race.truth();
        prop_assert_eq!(race.ledger.get(&race.key), truth.as_ref());
        prop_assert!(race.ledger.is_listed(race.key.kind()));
        if let Some(size) = race.wished_size {
            prop_assert!(truth.is_some_and(|object| object.deleting || object.content.value()["spec"]["size"] == size));
        }
        prop_assert!(race.ledger.is_settled(&race.key));
    }
}
