//! Copies the history from the journal into the cluster, and reads it back.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use peerkeeper_protocol::{
    object::{ObjectKey, Reply, Request},
    operator::history::{Archive, CONFIG_MAPS, Page},
    printable,
};
use tokio::{task::spawn_blocking, time::timeout};

use super::Narrator;
use crate::{Cluster, Fence, Journal, JournalError, cluster::DEADLINE};

/// Why the cluster's history cannot be read or written.
#[derive(Debug, thiserror::Error)]
pub enum ArchiveError {
    #[error("{0}")]
    Api(String),
    #[error(transparent)]
    Journal(#[from] JournalError),
}

async fn call(
    cluster: &dyn Cluster,
    key: &ObjectKey,
    request: Request,
) -> Result<Reply, ArchiveError> {
    match timeout(DEADLINE, cluster.call(&CONFIG_MAPS, key, &request)).await {
        Ok(Reply::Refused { message, .. } | Reply::Failed(message)) => {
            Err(ArchiveError::Api(printable(&message)))
        }
        Ok(Reply::Conflict) => Err(ArchiveError::Api(format!("someone else is writing {key}"))),
        Ok(reply) => Ok(reply),
        Err(_) => Err(ArchiveError::Api("the API server does not answer".into())),
    }
}

/// Calls `visit` with each page that exists, in no particular order.
pub async fn visit_pages(
    cluster: &dyn Cluster,
    namespace: &str,
    mut visit: impl FnMut(Page),
) -> Result<(), ArchiveError> {
    for key in Page::keys(namespace) {
        if let Reply::Object(object) = call(cluster, &key, Request::Read).await?
            && let Some(page) = Page::read(&object)
        {
            visit(page);
        }
    }
    Ok(())
}

/// The only writer of the history's ConfigMaps.
pub struct Archiver<C> {
    cluster: C,
    namespace: String,
    fence: Fence,
    journal: Journal,
    /// Shared with the thread that reads the journal, so that a save can be cancelled at any point.
    progress: Arc<Mutex<Progress>>,
    is_failing: bool,
}

#[derive(Default)]
struct Progress {
    position: i64,
    narrator: Narrator,
    archive: Archive,
}

fn lock(progress: &Mutex<Progress>) -> MutexGuard<'_, Progress> {
    progress.lock().unwrap_or_else(PoisonError::into_inner)
}

impl<C: Cluster> Archiver<C> {
    /// It copies what the journal gets from now on.
    pub fn new(cluster: C, namespace: String, fence: Fence, journal: Journal) -> Self {
        let end = journal.reader().and_then(|reader| reader.ok()?.end().ok());
        let progress = Progress {
            position: end.unwrap_or_default(),
            ..Progress::default()
        };
        Self {
            cluster,
            namespace,
            fence,
            journal,
            progress: Arc::new(Mutex::new(progress)),
            is_failing: false,
        }
    }

    /// Writes the entries that are new, if there are any. What fails is tried again by the next call.
    pub async fn save(&mut self) {
        let read = self.read_journal().await;
        let result = self.write_pages().await.and(read);
        if let Err(error) = &result {
            metrics::counter!("peerkeeper_errors_total").increment(1);
            if !self.is_failing {
                tracing::error!(%error, "the history cannot be saved in the cluster; the operator goes on");
            }
        }
        self.is_failing = result.is_err();
    }

    async fn read_journal(&self) -> Result<(), ArchiveError> {
        let (journal, progress) = (self.journal.clone(), self.progress.clone());
        let read = move || {
            let Some(reader) = journal.reader().transpose()? else {
                return Ok(());
            };
            let Progress {
                position,
                narrator,
                archive,
            } = &mut *lock(&progress);
            reader.visit_after(position, |record| {
                narrator
                    .tell(&record)?
                    .iter()
                    .for_each(|entry| archive.add(entry));
                Ok(true)
            })
        };
        let read = spawn_blocking(read).await;
        Ok(read.map_err(|error| JournalError::Unusable(error.to_string()))??)
    }

    async fn write_pages(&self) -> Result<(), ArchiveError> {
        if lock(&self.progress).archive.needs_newest_page() {
            let mut newest = None;
            visit_pages(&self.cluster, &self.namespace, |page| {
                newest = newest
                    .take()
                    .into_iter()
                    .chain([page])
                    .max_by_key(|page| page.number);
            })
            .await?;
            lock(&self.progress).archive.resume(newest);
        }
        loop {
            let Some(page) = lock(&self.progress).archive.next_write().cloned() else {
                return Ok(());
            };
            let Some(written) = self.fence.guard(self.write(&page)).await else {
                return Ok(());
            };
            written?;
            lock(&self.progress).archive.mark_saved();
        }
    }

    async fn write(&self, page: &Page) -> Result<(), ArchiveError> {
        let key = page.key(&self.namespace);
        for request in [Request::Merge, Request::Create] {
            if call(&self.cluster, &key, request(page.content().into())).await? != Reply::Gone {
                return Ok(());
            }
        }
        Err(ArchiveError::Api(format!(
            "there is no namespace {}",
            self.namespace
        )))
    }
}
