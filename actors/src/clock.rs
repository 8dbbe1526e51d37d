use std::{
    sync::LazyLock,
    time::{Instant, SystemTime},
};

use peerkeeper_protocol::Time;

/// The wall clock as it was at the first call, plus the monotonic time since: it never steps.
pub fn now() -> Time {
    static ANCHOR: LazyLock<(Time, Instant)> = LazyLock::new(|| {
        (
            Time::default() + SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(),
            Instant::now(),
        )
    });
    ANCHOR.0 + ANCHOR.1.elapsed()
}
