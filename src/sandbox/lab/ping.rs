//! A ping that keeps running, and what it lost.

use std::fmt;
use std::net::Ipv4Addr;
use std::time::{Duration, SystemTime};

use anyhow::{Result, anyhow};

use super::host::Host;
use crate::sandbox::process::Process;
use crate::sandbox::wait::{PATIENCE, Wait};

/// A request every 10 ms. The count stops it before its 16-bit sequence number would wrap around.
const FLAGS: [&str; 6] = ["-n", "-D", "-i", "0.01", "-c", "65000"];
/// This many new replies show that traffic flows.
const CONFIRMING_REPLIES: usize = 50;

pub struct Ping {
    process: Process,
    /// The last reply that has been reported on.
    reported: Option<Reply>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct Reply {
    sequence: u32,
    /// Since the epoch.
    received: Duration,
}

/// What became of the requests in a span of time that begins and ends with a reply.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Loss {
    pub sent: u32,
    pub lost: u32,
    pub longest_gap: Duration,
}

impl fmt::Display for Loss {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let gap = self.longest_gap.as_secs_f64();
        write!(
            f,
            "longest gap between replies: {gap:.2} s ({} of {} lost)",
            self.lost, self.sent
        )
    }
}

impl Ping {
    pub(super) fn start(from: &Host, to: Ipv4Addr) -> Result<Self> {
        let to = to.to_string();
        let log = format!("ping-{:08x}", fastrand::u32(..));
        let process = from.spawn("ping", &[&FLAGS[..], &[&to]].concat(), &log)?;
        Ok(Self {
            process,
            reported: None,
        })
    }

    /// Waits until traffic flows, and returns the loss since the last call, or since the first reply.
    pub async fn loss(&mut self) -> Result<Loss> {
        let asked = SystemTime::UNIX_EPOCH.elapsed()?;
        let wait = Wait::new(PATIENCE, "the VM replies to the ping");
        loop {
            let mut replies = parse(&self.process.log());
            if replies
                .iter()
                .filter(|reply| reply.received > asked)
                .count()
                >= CONFIRMING_REPLIES
            {
                replies.retain(|reply| {
                    self.reported
                        .is_none_or(|last| reply.sequence >= last.sequence)
                });
                self.reported = replies.last().copied();
                return Ok(measure(&replies));
            }
            self.process
                .ensure_running()
                .map_err(|error| anyhow!("{error}. {}", self.process.log_tail()))?;
            wait.pause().await?;
        }
    }
}

/// The replies in order of sequence, from lines like `[1.5] 64 bytes from 10.100.0.5: icmp_seq=1 ttl=62`.
fn parse(output: &str) -> Vec<Reply> {
    let reply = |line: &str| {
        let (timestamp, rest) = line.strip_prefix('[')?.split_once(']')?;
        let (_, rest) = rest.split_once(" bytes from ")?;
        let (sequence, _) = rest.split_once("icmp_seq=")?.1.split_once(' ')?;
        let received = Duration::try_from_secs_f64(timestamp.parse().ok()?).ok()?;
        Some(Reply {
            sequence: sequence.parse().ok()?,
            received,
        })
    };
    let mut replies: Vec<Reply> = output.lines().filter_map(reply).collect();
    replies.sort_by_key(|reply| reply.sequence);
    replies.dedup_by_key(|reply| reply.sequence);
    replies
}

/// The gap is taken from timestamps, because ping sends less often than it is asked to.
fn measure(replies: &[Reply]) -> Loss {
    let mut loss = Loss {
        sent: 0,
        lost: 0,
        longest_gap: Duration::ZERO,
    };
    for (earlier, later) in replies.iter().zip(replies.iter().skip(1)) {
        let requests = later.sequence - earlier.sequence;
        loss.sent += requests;
        loss.lost += requests - 1;
        loss.longest_gap = loss
            .longest_gap
            .max(later.received.saturating_sub(earlier.received));
    }
    loss
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn errors_duplicates_and_a_half_written_line_are_no_replies() {
        let output = "\
            PING 10.100.0.5 (10.100.0.5) 56(84) bytes of data.\n\
            [100.000000] 64 bytes from 10.100.0.5: icmp_seq=7 ttl=62 time=0.1 ms\n\
            [100.250000] From 10.0.100.1 icmp_seq=8 Destination Net Unreachable\n\
            [101.500000] 64 bytes from 10.100.0.5: icmp_seq=10 ttl=62 time=0.1 ms\n\
            [101.500000] 64 bytes from 10.100.0.5: icmp_seq=10 ttl=62 time=0.1 ms (DUP!)\n\
            [101.750000] 64 bytes from 10.100.0.5: icmp_seq=11 ttl=62 time=0.1 ms\n\
            [102.000000] 64 bytes from 10.100.0.5: icmp_seq=1";
        assert_eq!(
            measure(&parse(output)),
            Loss {
                sent: 4,
                lost: 2,
                longest_gap: Duration::from_millis(1500)
            }
        );
    }
}
