//! Watches for a process that is in charge by way of a Lease that we do not compete for.

use std::future::pending;

use anyhow::anyhow;
use peerkeeper_actors::{Fence, Journal, KubeCluster, Runtime, now};
use peerkeeper_protocol::{
    lease::{Holder, LEASES, Rivals, Standing},
    printable,
};
use tokio::{sync::watch, time::timeout};

pub(super) struct RivalWatch {
    rivals: watch::Receiver<Rivals>,
    /// It only reads.
    _runtime: Runtime,
}

impl RivalWatch {
    /// `own_namespace` is where we stand for election, if we do.
    pub fn start(cluster: KubeCluster, own_namespace: Option<String>) -> Self {
        let (sender, rivals) = watch::channel(Rivals::new(own_namespace));
        let runtime = Runtime::new(cluster, &Journal::disabled(), Fence::closed());
        runtime.observe(LEASES, Holder::read, move |observed| {
            sender.send_modify(|rivals| rivals.fold(now(), observed))
        });
        Self {
            rivals,
            _runtime: runtime,
        }
    }

    fn standing(&mut self) -> Standing {
        self.rivals.borrow_and_update().standing(now())
    }

    async fn changed(&mut self) {
        if self.rivals.changed().await.is_err() {
            pending().await
        }
    }

    /// Returns whether there was a rival to wait for.
    pub async fn until_alone(&mut self) -> bool {
        let mut logged_holder = None;
        loop {
            match self.standing() {
                Standing::Alone => return logged_holder.is_some(),
                Standing::Unknown => self.changed().await,
                Standing::Rival {
                    lease,
                    holder,
                    until,
                } => {
                    if logged_holder.replace(holder.clone()).as_ref() != Some(&holder) {
                        tracing::warn!(%lease, holder = printable(&holder), "another process is in charge; standing by");
                    }
                    let _ = timeout(until.since(now()), self.changed()).await;
                }
            }
        }
    }

    /// Returns the reason to stop, once there is a rival.
    pub async fn until_rivalled(&mut self) -> anyhow::Error {
        loop {
            if let Standing::Rival { lease, holder, .. } = self.standing() {
                return anyhow!("{holder:?} has taken {lease}, and only one process may write");
            }
            self.changed().await;
        }
    }
}
