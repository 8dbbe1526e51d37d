use serde_json::{Value, json};

use super::*;
use crate::{object::Version, status::Cause};

const SINCE: Time = Time::from_millis(1_000_000);
const SESSIONS: &str = "BGPSessionsEstablished";

fn object(status: Value) -> Object {
    Object {
        uid: "uid".into(),
        version: Version(1),
        generation: 2,
        created: Time::default(),
        deleting: false,
        finalizers: Vec::new(),
        content: json!({}).into(),
        status: status.into(),
        applied: json!([]).into(),
    }
}

fn assess_at(stored: Value, findings: &[(Topic, Finding)], now: Time) -> Assessment {
    assess(
        ApiVersion::V1beta1,
        &object(stored),
        findings.to_vec(),
        Timers::default(),
        now,
    )
}

fn assessed(stored: Value, findings: &[(Topic, Finding)]) -> Assessment {
    assess_at(stored, findings, SINCE)
}

/// The status as the API server would hold it after the write.
fn written(assessment: &Assessment) -> Value {
    let mut status = json!(assessment.status.as_ref().unwrap());
    for condition in status["conditions"].as_array_mut().unwrap() {
        condition["lastTransitionTime"] = SINCE.to_string().into();
    }
    status
}

fn stored_after(findings: &[(Topic, Finding)]) -> Value {
    written(&assessed(json!({}), findings))
}

fn condition(assessment: &Assessment, kind: &str) -> (Value, Value) {
    let status = written(assessment);
    let mut conditions = status["conditions"].as_array().unwrap().iter();
    let condition = conditions.find(|found| found["type"] == kind).unwrap();
    (condition["status"].clone(), condition["reason"].clone())
}

fn sessions(cause: Cause) -> (Topic, Finding) {
    (Topic::Sessions, cause.into())
}

fn up() -> (Topic, Finding) {
    sessions(Cause::Fine(Reason::Established))
}

fn unknown() -> (Topic, Finding) {
    let cause = Cause::NotRead("sessions", None);
    (Topic::Sessions, Finding::Unknown(cause))
}

#[test]
fn the_worst_finding_gives_the_phase_and_the_reason_of_ready() {
    let findings = [
        (Topic::Applied, Cause::Applying(vec!["a".into()]).into()),
        (Topic::Discovered, Cause::NoClusterId.into()),
        (
            Topic::Inventory,
            Cause::NoRouterNodes(Default::default()).into(),
        ),
    ];
    let assessment = assessed(json!({}), &findings);
    assert_eq!(assessment.phase, Phase::Degraded);
    assert_eq!(assessment.problems.len(), 3);
    let reason = json!("CloudDiscoveryFailed");
    assert_eq!(
        condition(&assessment, READY),
        (json!("False"), reason.clone())
    );
    assert_eq!(condition(&assessment, DEGRADED), (json!("True"), reason));
    assert_eq!(
        condition(&assessment, PROGRESSING),
        (json!("False"), json!("AsExpected"))
    );
}

#[test]
fn what_cannot_be_observed_does_not_keep_a_resource_from_being_ready() {
    let assessment = assessed(json!({}), &[sessions(Cause::NoSessionSource)]);
    assert_eq!(assessment.phase, Phase::Ready);
    assert_eq!(condition(&assessment, SESSIONS).0, "Unknown");
}

#[test]
fn losing_the_sessions_is_a_failure_and_waiting_for_the_first_is_not() {
    let none = [sessions(Cause::NoSessions)];
    assert_eq!(assessed(json!({}), &none).phase, Phase::Configuring);

    let lost = assessed(stored_after(&[up()]), &none);
    assert_eq!((lost.phase, lost.warnings.len()), (Phase::Degraded, 1));

    let still_lost = assessed(written(&lost), &none);
    assert_eq!(still_lost.phase, Phase::Degraded);
    assert!(still_lost.warnings.is_empty());
}

#[test]
fn progress_that_takes_too_long_is_a_failure() {
    let waiting = [sessions(Cause::NoSessions)];
    let deadline = SINCE + PROGRESS_DEADLINE;
    let early = assessed(stored_after(&waiting), &waiting);
    assert_eq!(early.overdue_at, Some(deadline));

    let late = assess_at(stored_after(&waiting), &waiting, deadline);
    assert_eq!((late.phase, late.overdue_at), (Phase::Degraded, None));
}

#[test]
fn nothing_is_overdue_while_a_prerequisite_is_missing() {
    let blocked = [
        sessions(Cause::NoSessions),
        (
            Topic::Inventory,
            Cause::NoRouterNodes(Default::default()).into(),
        ),
    ];
    let late = assess_at(stored_after(&blocked), &blocked, SINCE + PROGRESS_DEADLINE);
    assert_eq!((late.phase, late.overdue_at), (Phase::Pending, None));
}

#[test]
fn a_stored_status_stays_while_its_inputs_are_unknown() {
    let assessment = assessed(stored_after(&[up()]), &[unknown()]);
    assert_eq!(assessment.phase, Phase::Ready);
    assert!(assessment.status.is_none());
}

#[test]
fn the_originals_ready_stays_until_something_contradicts_it() {
    let stored = json!({"phase": "Ready", "observedGeneration": 2});
    assert!(assessed(stored.clone(), &[unknown()]).status.is_none());

    let contradicted = [
        unknown(),
        (
            Topic::Inventory,
            Cause::NoRouterNodes(Default::default()).into(),
        ),
    ];
    assert!(assessed(stored, &contradicted).status.is_some());
}

#[test]
fn a_condition_of_an_older_generation_is_not_kept() {
    let stored = json!({"phase": "Ready", "observedGeneration": 1, "conditions": [
        {"type": SESSIONS, "status": "True", "reason": "Established"},
    ]});
    let assessment = assessed(stored, &[unknown()]);
    assert_eq!(
        condition(&assessment, SESSIONS),
        (json!("Unknown"), json!("Observing"))
    );
}

#[test]
fn a_kept_condition_with_a_reason_that_is_not_ours_counts_as_a_failure() {
    let phase = |reason| {
        let stored = json!({"observedGeneration": 2, "conditions": [
            {"type": SESSIONS, "status": "False", "reason": reason},
        ]});
        assessed(stored, &[unknown()]).phase
    };
    assert_eq!(phase("SessionNotEstablished"), Phase::Configuring);
    assert_eq!(phase("SomethingElse"), Phase::Degraded);
}

#[test]
fn only_our_own_stale_conditions_are_removed() {
    let stored = json!({"conditions": [
        {"type": "NamespaceReady"}, {"type": "RoutesInstalled"}, {"type": "example.com/Audited"},
    ]});
    let status = written(&assessed(stored, &[up()]));
    let conditions = status["conditions"].as_array().unwrap().iter();
    let removed: Vec<&Value> = conditions
        .filter(|condition| condition["status"].is_null())
        .map(|condition| &condition["type"])
        .collect();
    assert_eq!(removed, ["NamespaceReady", "RoutesInstalled"]);
}

#[test]
fn an_ordinary_wait_gets_no_warning_and_a_provisional_status() {
    let outcome = |cause: Cause| {
        let assessment = assessed(json!({}), &[(Topic::Network, cause.into())]);
        let is_provisional = assessment.status.unwrap().is_provisional();
        (assessment.warnings.len(), is_provisional)
    };
    assert_eq!(outcome(Cause::NoConfiguration), (0, true));
    assert_eq!(outcome(Cause::NoNamespace("blue".into())), (1, false));
}

#[test]
fn deletion_blocked_is_true_and_leaves_the_phase_alone() {
    let cause = Cause::RoutingsRemain(vec!["blue".into()], 1);
    let assessment = assessed(json!({}), &[(Topic::DeletionBlocked, cause.into())]);
    assert_eq!(assessment.phase, Phase::Ready);
    assert_eq!(condition(&assessment, "DeletionBlocked").0, "True");
}

#[test]
fn v1alpha1_has_ready_but_no_other_summary() {
    let assessment = assess(
        ApiVersion::V1alpha1,
        &object(json!({})),
        vec![up()],
        Timers::default(),
        SINCE,
    );
    assert_eq!(
        written(&assessment)["conditions"].as_array().unwrap().len(),
        2
    );
}

#[test]
fn a_stored_status_is_no_longer_believed_once_its_inputs_have_long_been_unknown() {
    let stored = object(stored_after(&[up()]));
    let at = |timers, now| assess(ApiVersion::V1beta1, &stored, vec![unknown()], timers, now);
    let first = at(Timers::default(), SINCE);
    assert_eq!(first.overdue_at, Some(SINCE + BELIEVED_FOR));

    let later = at(first.timers, SINCE + BELIEVED_FOR);
    assert_eq!(later.phase, Phase::Configuring);
    assert_eq!(condition(&later, SESSIONS).0, "Unknown");
}

#[test]
fn the_time_spent_waiting_for_a_prerequisite_does_not_count_as_progress_that_took_too_long() {
    let waiting = sessions(Cause::NoSessions);
    let blocked = [
        (
            Topic::Inventory,
            Cause::NoRouterNodes(Default::default()).into(),
        ),
        waiting.clone(),
    ];
    let unblocked = [
        (Topic::Inventory, Cause::Fine(Reason::Complete).into()),
        waiting,
    ];
    let much_later = SINCE + PROGRESS_DEADLINE * 2;
    let first = assess_at(stored_after(&blocked), &unblocked, much_later);
    assert_eq!(first.phase, Phase::Configuring);

    // After a restart, only the conditions' times are left to go by.
    let mut stored = written(&first);
    stored["conditions"][0]["lastTransitionTime"] = much_later.to_string().into();
    assert_eq!(
        assess_at(stored, &unblocked, much_later).phase,
        Phase::Configuring
    );
}
