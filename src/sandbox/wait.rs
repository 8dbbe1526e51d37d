//! Waiting for a condition, with a deadline.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

/// Long enough for the operator's longest backoff on a busy machine.
pub(super) const PATIENCE: Duration = Duration::from_secs(90);
const POLL: Duration = Duration::from_millis(100);

/// Waits until `check` holds, and fails if that takes more than a minute and a half.
pub async fn until(what: &str, check: impl AsyncFnMut() -> bool) -> Result<()> {
    within(PATIENCE, what, check).await
}

/// Waits until `check` holds, and fails if that takes more than `limit`.
pub async fn within(
    limit: Duration,
    what: &str,
    mut check: impl AsyncFnMut() -> bool,
) -> Result<()> {
    let wait = Wait::new(limit, what);
    while !check().await {
        wait.pause().await?;
    }
    Ok(())
}

/// The pause of a polling loop, for loops that can fail in other ways or that must be `Send`.
pub(super) struct Wait {
    what: String,
    started: Instant,
    limit: Duration,
}

impl Wait {
    pub(super) fn new(limit: Duration, what: &str) -> Self {
        Self {
            what: what.to_owned(),
            started: Instant::now(),
            limit,
        }
    }

    pub(super) async fn pause(&self) -> Result<()> {
        ensure!(
            self.started.elapsed() < self.limit,
            "waited {} s in vain until {}",
            self.limit.as_secs(),
            self.what
        );
        tokio::time::sleep(POLL).await;
        Ok(())
    }
}
