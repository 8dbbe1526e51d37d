//! The clock that every machine is stepped with.

use std::{
    sync::LazyLock,
    time::{Instant, SystemTime},
};

use peerkeeper_protocol::Time;

/// The wall clock at the first call, plus the monotonic time since then. It never jumps.
pub fn now() -> Time {
    static START: LazyLock<(Time, Instant)> = LazyLock::new(|| {
        let since_epoch = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        (Time::default() + since_epoch, Instant::now())
    });
    let (wall_clock, monotonic) = *START;
    wall_clock + monotonic.elapsed()
}
