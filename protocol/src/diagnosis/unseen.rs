//! What the user's own rights and credentials did not let a subcommand read.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use crate::{
    cluster::{MACHINES, NODE_STATES, SESSIONS, VMS, is_credentials_request},
    model::Inspection,
    operator::inputs,
    runtime::Availability,
};

/// It is in deploy/base/reader.yaml.
const READER_ROLE: &str = "peerkeeper-reader";

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(transparent)]
pub struct Unseen {
    pub what: String,
    /// Whether the answer is in doubt without it.
    #[serde(skip)]
    pub is_essential: bool,
}

pub fn unseen(inspection: &Inspection) -> Vec<Unseen> {
    [unseen_kinds(inspection), unseen_in_cloud(inspection)].concat()
}

/// The kinds that cannot be read for the same reason are named together.
pub fn unseen_kinds(inspection: &Inspection) -> Vec<Unseen> {
    let forbidden = format!("you may not list them. Ask for the ClusterRole {READER_ROLE}.");
    let mut kinds: BTreeMap<(bool, &str), BTreeSet<&str>> = BTreeMap::new();
    for source in inputs(inspection.api())
        .into_iter()
        .map(|input| input.source)
    {
        let why = match inspection.cluster().unlisted.get(source.kind) {
            _ if !inspection.watched.contains(source.kind) => continue,
            // It is followed only because of where the user's cloud credentials come from.
            _ if is_credentials_request(source.kind) => continue,
            Some(Availability::Forbidden) => &forbidden,
            Some(Availability::Failing(why)) => why,
            _ => continue,
        };
        let is_essential =
            ![SESSIONS.kind, NODE_STATES.kind, VMS.kind, MACHINES.kind].contains(&source.kind);
        kinds
            .entry((is_essential, why))
            .or_default()
            .insert(source.plural);
    }
    let groups = kinds
        .into_iter()
        .map(|((is_essential, why), plurals)| Unseen {
            what: format!("{}: {why}", Vec::from_iter(plurals).join(", ")),
            is_essential,
        });
    groups.collect()
}

pub(super) fn unseen_in_cloud(inspection: &Inspection) -> Vec<Unseen> {
    let mut codes = BTreeSet::new();
    // Credentials or a network that fail one call fail them all, and that is said once.
    let failures = inspection.failed_reads.iter();
    // What does not exist is a problem of its own, such as a mistyped route server.
    let failures =
        failures.filter(|failure| !(failure.action.is_optional() && failure.lost_a_race()));
    let distinct =
        failures.filter(|failure| failure.is_about_the_request() || codes.insert(&failure.code));
    distinct
        .map(|failure| Unseen {
            what: format!(
                "{}: {failure}. {}",
                failure.action.provider().label(),
                failure.remedy_for_user()
            ),
            is_essential: !(failure.action.is_optional() && failure.is_expected())
                || failure.is_bad_credentials(),
        })
        .collect()
}
