//! Being in charge takes our own Lease, if we stand for election, and no rival's.

use std::future::pending;

use anyhow::Result;
use peerkeeper_actors::Fence;
use peerkeeper_protocol::lease::Predecessor;

use super::{lease::Elector, rivals::RivalWatch};

pub(super) struct Leadership {
    pub elector: Option<Elector>,
    pub rivals: RivalWatch,
    pub fence: Fence,
}

impl Leadership {
    pub async fn acquire(&mut self) -> Result<Predecessor> {
        loop {
            let had_rival = self.rivals.until_alone().await;
            let predecessor = match &mut self.elector {
                Some(elector) => tokio::select! {
                    biased;
                    _ = self.rivals.until_rivalled() => continue,
                    acquired = elector.acquire() => acquired?,
                },
                None => Predecessor::Unknown,
            };
            // Nothing says how a rival's last calls ended.
            return Ok(if had_rival {
                Predecessor::Expired
            } else {
                predecessor
            });
        }
    }

    /// Returns why this process is no longer in charge. The fence is closed by then.
    pub async fn hold(&mut self) -> anyhow::Error {
        let lost = async {
            match &mut self.elector {
                Some(elector) => elector.hold().await,
                None => pending().await,
            }
        };
        let error = tokio::select! {
            error = lost => error,
            error = self.rivals.until_rivalled() => error,
        };
        self.fence.close();
        error
    }

    pub async fn release(&mut self) {
        if let Some(elector) = &mut self.elector {
            elector.release().await;
        }
    }
}
