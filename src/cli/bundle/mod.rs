//! `support-bundle`.

mod archive;
mod cluster;
mod journal;

use std::path::Path;

use anyhow::Result;
use archive::Bundle;
pub(super) use journal::print_journal;
use peerkeeper_protocol::{
    BUILD,
    diagnosis::{Change, Focus, unseen},
    redact,
};
use serde_json::json;

use super::{
    doctor,
    history::{self, JournalPath},
    live::{Live, Options},
    output, status,
};
use crate::connection::ClusterFlags;

/// Only a failure to write the archive is an error. Whatever else fails is listed in it.
pub(super) fn run(flags: &ClusterFlags, journal: &JournalPath, file: &Path) -> Result<()> {
    let mut bundle = Bundle::create(file)?;
    let build = json!({
        "version": env!("CARGO_PKG_VERSION"),
        "commit": crate::COMMIT,
        "decisions": BUILD,
        "collectedAt": peerkeeper_actors::now().to_string(),
    });
    bundle.add_json("build.json", &build)?;

    let options = Options {
        may_lack_crds: true,
        ..Options::default()
    };
    let live = bundle.or_missing(
        "status, doctor, the resources and the logs",
        Live::read(flags, options),
    );
    if let Some(live) = &live {
        bundle.add_report("status", &status::report(live, &Focus::Everything).0)?;
        for unseen in unseen(&live.inspection) {
            bundle.note_missing("part of status", unseen.what);
        }
        if let Some((report, _)) =
            bundle.or_missing("doctor", doctor::report(live, &Change::default(), false))
        {
            bundle.add_report("doctor", &report)?;
        }
        let _spinner = output::spinner("collecting the resources and the logs");
        live.runtime.block_on(cluster::collect(live, &mut bundle))?;
    }
    if let Some(story) = bundle.or_missing("the history", history::read(flags, journal, &|_| true))
    {
        bundle.add(
            "history.txt",
            redact::text(&history::report(&story.entries).plain_text()).as_bytes(),
        )?;
        if let Some(damage) = story.damage {
            bundle.note_missing("part of the history", damage);
        }
    }
    let leader = live.as_ref().and_then(|live| live.operator.pod());
    if let Some(mut copy) = bundle.or_missing("the journal", journal::copy(flags, journal, leader))
    {
        bundle.add_file("journal.db", &mut copy)?;
        if let (JournalPath::Default(_), None) = (journal, leader) {
            bundle.note_missing("the leader's journal", "no pod is the leader, so journal.db is this machine's, and may be from another cluster");
        }
    }

    for missing in bundle.finish(file)? {
        output::note(format_args!("not collected: {missing}"));
    }
    output::note(format_args!(
        "Wrote {}. It has names, addresses and cloud IDs, and no secret.",
        file.display()
    ));
    Ok(())
}
