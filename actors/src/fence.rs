//! Stops writes as soon as this process is no longer the leader.

use std::{
    future::poll_fn,
    pin::pin,
    sync::{Arc, Mutex, PoisonError},
    task::Poll,
    time::Instant,
};

#[derive(Clone, Copy, Debug)]
enum Permission {
    Always,
    Until(Instant),
    None,
}

/// Permission to write. It expires by the clock, so a process that was paused cannot write when it
/// resumes.
#[derive(Clone, Debug)]
pub struct Fence(Arc<Mutex<Permission>>);

impl Fence {
    /// Always allows writes. For a process that runs without leader election.
    pub fn open() -> Self {
        Self(Arc::new(Mutex::new(Permission::Always)))
    }

    /// Allows no writes yet. For a process that must first acquire its lease.
    pub fn closed() -> Self {
        Self(Arc::new(Mutex::new(Permission::None)))
    }

    fn set(&self, permission: Permission) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = permission;
    }

    /// Allows writes until then.
    pub fn extend(&self, until: Instant) {
        self.set(Permission::Until(until));
    }

    /// Allows no more writes.
    pub fn close(&self) {
        self.set(Permission::None);
    }

    fn is_open(&self) -> bool {
        match *self.0.lock().unwrap_or_else(PoisonError::into_inner) {
            Permission::Always => true,
            Permission::Until(until) => Instant::now() < until,
            Permission::None => false,
        }
    }

    /// Runs a write, or cancels it and returns `None` once the fence is closed. The fence is
    /// checked at every poll, because a call may wait for a connection or for credentials before it
    /// sends anything.
    pub(crate) async fn guard<T>(&self, write: impl Future<Output = T>) -> Option<T> {
        let mut write = pin!(write);
        poll_fn(|context| {
            if self.is_open() {
                write.as_mut().poll(context).map(Some)
            } else {
                Poll::Ready(None)
            }
        })
        .await
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[tokio::test]
    async fn a_write_is_cancelled_when_the_fence_expires() {
        let fence = Fence::closed();
        assert_eq!(fence.guard(async { "sent" }).await, None);
        fence.extend(Instant::now() + Duration::from_secs(3600));
        assert_eq!(fence.guard(async { "sent" }).await, Some("sent"));
        let frozen_before_sending = async {
            fence.extend(Instant::now());
            tokio::task::yield_now().await;
            "sent"
        };
        assert_eq!(fence.guard(frozen_before_sending).await, None);
    }
}
