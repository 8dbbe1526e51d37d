use std::{
    future::poll_fn,
    pin::pin,
    sync::{Arc, Mutex, PoisonError},
    task::Poll,
    time::Instant,
};

#[derive(Clone, Copy, Debug)]
enum Right {
    Always,
    Until(Instant),
    None,
}

/// The right to write. It lapses by the clock, so a process that was frozen has lost it when it wakes.
#[derive(Clone, Debug)]
pub struct Fence(Arc<Mutex<Right>>);

impl Fence {
    /// For a process that has no rival.
    pub fn open() -> Self {
        Self(Arc::new(Mutex::new(Right::Always)))
    }

    /// For a process that has yet to win its lease.
    pub fn closed() -> Self {
        Self(Arc::new(Mutex::new(Right::None)))
    }

    fn set(&self, right: Right) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = right;
    }

    /// Allows writes until then.
    pub fn extend(&self, until: Instant) {
        self.set(Right::Until(until));
    }

    /// Allows no more.
    pub fn close(&self) {
        self.set(Right::None);
    }

    fn holds(&self) -> bool {
        match *self.0.lock().unwrap_or_else(PoisonError::into_inner) {
            Right::Always => true,
            Right::Until(until) => Instant::now() < until,
            Right::None => false,
        }
    }

    /// Runs a write for as long as the right lasts. It is checked at every poll, since a call may wait for a
    /// connection or for credentials before it sends anything.
    pub(crate) async fn guard<T>(&self, write: impl Future<Output = T>) -> Option<T> {
        let mut write = pin!(write);
        poll_fn(|context| {
            if self.holds() {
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
    async fn a_write_that_outlasts_the_right_goes_no_further() {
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
