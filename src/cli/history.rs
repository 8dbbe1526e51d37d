//! `history`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use peerkeeper_actors::{
    JournalError, Reader,
    operator::{Narrator, visit_pages},
};
use peerkeeper_protocol::operator::history::{self, Entry, EntryKind, Moment, Period};
use serde_json::json;

use super::{
    live,
    output::{self, DOUBTFUL, Output, PLAIN, Report},
};
use crate::{
    connection::{ClusterFlags, operator_namespace},
    values,
};

#[derive(clap::Args, Debug)]
pub(super) struct Arguments {
    /// A network, a node, a VM, an address, a prefix, a zone, a cloud ID, or an object's name or Kind/name
    subject: Option<String>,
    /// Start this long ago, or at this time in UTC: 1h, 14:05 or 2027-01-31T14:05:00Z
    #[arg(long, value_name = "WHEN", value_parser = values::moment, allow_hyphen_values = true)]
    since: Option<Moment>,
    /// End this long ago, or at this time
    #[arg(long, value_name = "WHEN", value_parser = values::moment, allow_hyphen_values = true)]
    until: Option<Moment>,
    #[command(flatten)]
    output: Output,
}

/// Where the journal is, and who says so.
pub(super) enum JournalPath {
    /// `--journal`. It may be a copy from anywhere, so no cluster is asked.
    Flag(PathBuf),
    /// `PEERKEEPER_JOURNAL`, as in the operator's pod.
    Variable(PathBuf),
    /// It may be left from a run against another cluster.
    Default(PathBuf),
}

impl JournalPath {
    pub fn path(&self) -> &Path {
        let (Self::Flag(path) | Self::Variable(path) | Self::Default(path)) = self;
        path
    }
}

/// The entries that were read, and what kept the rest from being read.
pub(super) struct Story {
    pub entries: Vec<Entry>,
    pub damage: Option<JournalError>,
}

/// `None` if the cluster has no history.
fn read_cluster(
    flags: &ClusterFlags,
    is_wanted: &dyn Fn(&Entry) -> bool,
) -> Result<Option<Vec<Entry>>> {
    let mut pages = Vec::new();
    live::runtime()?.block_on(async {
        let connection = flags.connect(None)?;
        visit_pages(&connection.cluster, &operator_namespace(), |page| {
            pages.push(page)
        })
        .await?;
        anyhow::Ok(())
    })?;
    pages.sort_by_key(|page| page.number);
    let (mut entries, mut unreadable) = (Vec::new(), 0);
    for entry in pages.iter().flat_map(|page| page.entries()) {
        unreadable += usize::from(entry.is_err());
        entries.extend(entry.ok().filter(is_wanted));
    }
    if unreadable > 0 {
        output::note(format_args!(
            "note: {unreadable} entries of the history in the cluster cannot be read"
        ));
    }
    Ok((!pages.is_empty()).then_some(entries))
}

fn read_journal(path: &Path, is_wanted: &dyn Fn(&Entry) -> bool) -> Result<Story, JournalError> {
    let (mut narrator, mut entries) = (Narrator::default(), Vec::new());
    let read = Reader::open(path)?.visit(|record| {
        entries.extend(narrator.tell(&record)?.into_iter().filter(is_wanted));
        Ok(true)
    });
    Ok(Story {
        entries,
        damage: read.err(),
    })
}

pub(super) fn read(
    flags: &ClusterFlags,
    journal: &JournalPath,
    is_wanted: &dyn Fn(&Entry) -> bool,
) -> Result<Story> {
    let _spinner = output::spinner("reading the history");
    if let JournalPath::Flag(path) = journal {
        return Ok(read_journal(path, is_wanted)?);
    }
    let archived = match read_cluster(flags, is_wanted) {
        Ok(Some(entries)) if matches!(journal, JournalPath::Default(_)) => {
            return Ok(Story {
                entries,
                damage: None,
            });
        }
        archived => archived,
    };
    let local = read_journal(journal.path(), is_wanted);
    if let (JournalPath::Default(path), Ok(_)) = (journal, &local) {
        output::note(format_args!(
            "note: reading this machine's journal in {}, which may be from another cluster",
            path.display()
        ));
    }
    match (archived, local) {
        (Ok(archived), Ok(story)) => Ok(Story {
            entries: history::merge(archived.unwrap_or_default(), story.entries),
            ..story
        }),
        (Ok(Some(entries)), Err(JournalError::Missing(_))) => Ok(Story {
            entries,
            damage: None,
        }),
        (Ok(Some(entries)), Err(error)) => Ok(Story {
            entries,
            damage: Some(error),
        }),
        (Ok(None), Err(error)) => Err(anyhow!(error)).with_context(|| {
            format!(
                "the namespace {} has no history (see --history-in-cluster and POD_NAMESPACE)",
                operator_namespace()
            )
        }),
        (Err(why), Ok(story)) => {
            output::note(format_args!(
                "note: this is only the journal, since the history in the cluster cannot be read: {why:#}"
            ));
            Ok(story)
        }
        (Err(why), Err(error)) => Err(anyhow!(
            "{error}\nThe history in the cluster cannot be read either: {why:#}"
        )),
    }
}

pub(super) fn report(entries: &[Entry]) -> Report {
    let data = |entry: &Entry| json!({"time": entry.time.to_string(), "kind": entry.kind, "text": entry.text, "subjects": entry.subjects});
    Report::new(
        json!({"entries": Vec::from_iter(entries.iter().map(data))}),
        |screen| {
            for entry in entries {
                let style = if entry.kind == EntryKind::Decided {
                    DOUBTFUL
                } else {
                    PLAIN
                };
                screen.marked(
                    style,
                    format_args!("{}  {:<7}  ", entry.time, entry.kind),
                    &entry.text,
                );
            }
        },
    )
}

pub(super) fn run(
    flags: &ClusterFlags,
    journal: &JournalPath,
    arguments: &Arguments,
) -> Result<()> {
    let Arguments {
        subject,
        since,
        until,
        output,
    } = arguments;
    let period = Period::new(*since, *until, peerkeeper_actors::now())
        .context("--until is before --since")?;
    let is_wanted = |entry: &Entry| {
        period.contains(entry.time)
            && subject
                .as_ref()
                .is_none_or(|subject| entry.concerns(subject))
    };
    let story = read(flags, journal, &is_wanted)?;

    // What came before any damage is still worth telling.
    output.print_report(&report(&story.entries))?;
    if let Some(damage) = story.damage {
        return Err(damage.into());
    }
    if story.entries.is_empty() {
        let about = subject.as_ref().map(|subject| format!(" about {subject}"));
        let when = if since.or(*until).is_some() {
            " from that time"
        } else {
            ""
        };
        output::note(format_args!(
            "The history has nothing{}{when}.",
            about.unwrap_or_default()
        ));
    }
    Ok(())
}
