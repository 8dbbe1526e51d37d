use std::path::PathBuf;

use anyhow::Result;
use serde_json::json;

use super::{
    live::Live,
    output::{BAD, DOUBTFUL, GOOD, Output, PLAIN, Verdict, problems_json},
    resources,
};
use crate::connection::ClusterFlags;

pub(super) fn run(flags: &ClusterFlags, files: &[PathBuf], output: Output) -> Result<Verdict> {
    let resources = resources::read(files)?;
    let live = Live::read(flags, &resources, None, resources.is_empty())?;
    let plan = live.inspection.plan();
    let unseen: Vec<_> = live
        .unseen()
        .into_iter()
        .filter(|(_, essential)| *essential)
        .map(|(what, _)| what)
        .collect();
    output.print(
        json!({"steps": plan.steps, "problems": problems_json(&plan.problems), "unseen": unseen}),
        |screen| {
            for (at, step) in plan.steps.iter().enumerate() {
                let (style, mark) = if step.drops_session {
                    (BAD, '!')
                } else {
                    (PLAIN, ' ')
                };
                screen.marked(
                    style,
                    format_args!("{:>3}. {mark} {} {}", at + 1, step.action, step.target),
                    format_args!(": {}", step.reason),
                );
            }
            match (
                plan.steps.len(),
                plan.steps.iter().filter(|step| step.drops_session).count(),
            ) {
                (0, _) if unseen.is_empty() => screen.marked(GOOD, "Nothing to do.", ""),
                (0, _) => {}
                (steps, 0) => screen.line(format_args!("{steps} to do; none drops a session.")),
                (steps, drops) => screen.line(format_args!(
                    "{steps} to do; a session is dropped by the {drops} marked with !."
                )),
            }
            if !plan.problems.is_empty() {
                screen.line("");
                screen.line("The operator cannot mend this:");
                screen.problems(&plan.problems);
            }
            for what in &unseen {
                screen.marked(DOUBTFUL, "The plan is incomplete. Could not see ", what);
            }
        },
    )?;
    Ok(
        match (
            unseen.is_empty(),
            plan.steps.is_empty() && plan.problems.is_empty(),
        ) {
            (false, _) => Verdict::CouldNotTell,
            (true, true) => Verdict::Well,
            (true, false) => Verdict::Amiss,
        },
    )
}
