//! `status`.

mod tables;

use anyhow::{Context, Result};
use peerkeeper_protocol::{
    api::CONFIG_NAME,
    diagnosis::{Diagnosis, Focus, Verdict},
    object::ObjectKey,
    status::Phase,
};
use serde_json::json;
use tables::Tables;

use super::{
    live::{Live, Options},
    output::{BAD, DOUBTFUL, GOOD, Output, Report, Screen},
};
use crate::connection::ClusterFlags;

pub(super) fn run(flags: &ClusterFlags, name: Option<&str>, output: Output) -> Result<Verdict> {
    let live = Live::read(flags, Options::default())?;
    let focus = match name {
        None => Focus::Everything,
        Some(name) => Focus::find(&live.inspection, name).with_context(|| {
            format!("found no routing, network or router node named {name:?}; `peerkeeper status` lists them")
        })?,
    };
    let (report, verdict) = report(&live, &focus);
    output.print_report(&report)?;
    Ok(verdict)
}

pub(super) fn report(live: &Live, focus: &Focus) -> (Report, Verdict) {
    let diagnosis = Diagnosis::of(&live.inspection, &live.operator, focus);
    let tables = Tables::of(&live.inspection, &diagnosis, focus);
    let config = live.settings.api.names().configs().key(CONFIG_NAME);
    let data = json!({
        "api": live.settings.api.to_string(),
        "phase": diagnosis.phase,
        "storedPhase": diagnosis.stored_phases.get(&config),
        "operator": live.operator,
        "sessions": tables.sessions,
        "networks": tables.networks,
        "hostRoutes": tables.host_routes,
        "problems": diagnosis.problems,
        "differences": diagnosis.differences,
        "warnings": diagnosis.warnings,
        "unseen": diagnosis.unseen,
    });
    let report = Report::new(data, |screen| {
        print_heading(screen, &diagnosis, &config);
        screen.line(&live.operator);
        tables.print(screen);
        let Diagnosis {
            problems,
            differences,
            warnings,
            unseen,
            ..
        } = &diagnosis;
        if problems.len() + differences.len() + warnings.len() + unseen.len() > 0 {
            screen.line("");
        }
        screen.problems(problems);
        if !differences.is_empty() {
            screen.marked(
                BAD,
                "The verdicts differ: ",
                peerkeeper_protocol::few(differences, " "),
            );
        }
        screen.warnings(warnings);
        screen.unseen(unseen);
    });
    (report, diagnosis.verdict)
}

fn print_heading(screen: &mut Screen, diagnosis: &Diagnosis, config: &ObjectKey) {
    let stored = diagnosis.stored_phases.get(config);
    let stored = stored.map_or("nothing".into(), Phase::to_string);
    match (diagnosis.verdict, diagnosis.phase) {
        (Verdict::Well, _) => screen.marked(
            GOOD,
            "Ready",
            format_args!(" ({config}), and the operator says so too."),
        ),
        (Verdict::CouldNotTell, _) => screen.marked(
            DOUBTFUL,
            "Unknown",
            format_args!(" ({config}). The operator says {stored}."),
        ),
        (Verdict::Amiss, None) => screen.marked(
            BAD,
            "Not configured",
            format_args!(": there is no {config}."),
        ),
        (Verdict::Amiss, Some(phase)) => screen.marked(
            BAD,
            "Needs attention.",
            format_args!(" {config} is {phase} as read now, and the operator says {stored}."),
        ),
    }
}
