//! Decides who may read the metrics, by TokenReview and SubjectAccessReview.
//!
//! Anyone who can reach the port can ask, so what reaches the API server is cached and rationed.
//! Tokens that were allowed before have a cache and a ration of their own: a flood of bad tokens
//! cannot lock out a scraper that is already known.

use std::collections::VecDeque;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use k8s_openapi::api::authentication::v1::{TokenReview, TokenReviewSpec};
use k8s_openapi::api::authorization::v1::{
    NonResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec,
};
use kube::api::{Api, PostParams};
use sha2::{Digest, Sha256};
use tokio::sync::{OnceCell, Semaphore};
use tokio::time::timeout;

use super::METRICS_PATH;

const ALLOWED_FOR: Duration = Duration::from_secs(60);
const REFUSED_FOR: Duration = Duration::from_secs(10);
const REVIEW_TIMEOUT: Duration = Duration::from_secs(5);
// These four hold for known tokens and for strangers separately.
const MAX_REMEMBERED: usize = 128;
const MAX_CONCURRENT: usize = 2;
const BURST: u32 = 20;
const REVIEW_INTERVAL: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    Allowed,
    Unauthenticated,
    Forbidden,
    /// The ration of reviews is used up.
    Throttled,
    /// The API server gave no verdict.
    Unavailable,
}

type TokenHash = [u8; 32];

pub(super) struct Reviewer {
    config: kube::Config,
    /// Built on first use, so that its worker lives on the metrics thread.
    client: OnceCell<kube::Client>,
    memory: Mutex<Memory>,
    known_slots: Semaphore,
    stranger_slots: Semaphore,
}

impl Reviewer {
    pub(super) fn new(mut config: kube::Config) -> Self {
        // Retries would multiply the ration.
        config.default_retry = false;
        Self {
            config,
            client: OnceCell::new(),
            memory: Mutex::default(),
            known_slots: Semaphore::new(MAX_CONCURRENT),
            stranger_slots: Semaphore::new(MAX_CONCURRENT),
        }
    }

    pub(super) async fn review(&self, token: &str) -> Verdict {
        let hash: TokenHash = Sha256::digest(token.as_bytes()).into();
        let recalled = self.memory().recall(&hash, Instant::now());
        if let Some(verdict) = recalled {
            return verdict;
        }
        let failure = match timeout(REVIEW_TIMEOUT, self.review_afresh(token, hash)).await {
            Ok(Ok(verdict)) => return verdict,
            Ok(Err(kube::Error::Api(status))) => status.message,
            Ok(Err(error)) => error.to_string(),
            Err(_) => "the API server did not answer in time".to_owned(),
        };
        let previous = self.memory().complaint.replace(failure.clone());
        if previous.as_ref() != Some(&failure) {
            tracing::warn!(
                error = %failure,
                "cannot review a request for metrics, which takes the right to create tokenreviews and subjectaccessreviews"
            );
        }
        Verdict::Unavailable
    }

    async fn review_afresh(&self, token: &str, hash: TokenHash) -> kube::Result<Verdict> {
        let known = self.memory().known.find(&hash).is_some();
        let slots = if known {
            &self.known_slots
        } else {
            &self.stranger_slots
        };
        // The server's limit on connections bounds this queue.
        let _slot = slots.acquire().await;
        let settled = self.memory().settle_or_admit(&hash, Instant::now());
        if let Some(verdict) = settled {
            return Ok(verdict);
        }
        let connect = || std::future::ready(kube::Client::try_from(self.config.clone()));
        let client = self.client.get_or_try_init(connect).await?;
        let verdict = ask(client, token).await?;
        self.memory().remember(hash, verdict, Instant::now());
        Ok(verdict)
    }

    fn memory(&self) -> MutexGuard<'_, Memory> {
        self.memory.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

async fn ask(client: &kube::Client, token: &str) -> kube::Result<Verdict> {
    let params = PostParams::default();
    let review = TokenReview {
        spec: TokenReviewSpec {
            token: Some(token.to_owned()),
            audiences: None,
        },
        ..TokenReview::default()
    };
    let reviews = Api::<TokenReview>::all(client.clone());
    let status = reviews
        .create(&params, &review)
        .await?
        .status
        .unwrap_or_default();
    let (Some(true), Some(user)) = (status.authenticated, status.user) else {
        return Ok(Verdict::Unauthenticated);
    };

    let review = SubjectAccessReview {
        spec: SubjectAccessReviewSpec {
            user: user.username,
            uid: user.uid,
            groups: user.groups,
            extra: user.extra,
            non_resource_attributes: Some(NonResourceAttributes {
                path: Some(METRICS_PATH.to_owned()),
                verb: Some("get".to_owned()),
            }),
            resource_attributes: None,
        },
        ..SubjectAccessReview::default()
    };
    let reviews = Api::<SubjectAccessReview>::all(client.clone());
    let status = reviews
        .create(&params, &review)
        .await?
        .status
        .unwrap_or_default();
    Ok(if status.allowed {
        Verdict::Allowed
    } else {
        Verdict::Forbidden
    })
}

#[derive(Default)]
struct Memory {
    known: Lane,
    strangers: Lane,
    /// The last failure logged.
    complaint: Option<String>,
}

impl Memory {
    fn recall(&self, hash: &TokenHash, now: Instant) -> Option<Verdict> {
        let entry = self
            .known
            .find(hash)
            .or_else(|| self.strangers.find(hash))?;
        (now < entry.expires).then_some(entry.verdict)
    }

    /// The verdict, if it takes no review. Otherwise one review is drawn from the ration.
    fn settle_or_admit(&mut self, hash: &TokenHash, now: Instant) -> Option<Verdict> {
        if let Some(verdict) = self.recall(hash, now) {
            return Some(verdict);
        }
        let lane = if self.known.find(hash).is_some() {
            &mut self.known
        } else {
            &mut self.strangers
        };
        (!lane.draw(now)).then_some(Verdict::Throttled)
    }

    fn remember(&mut self, hash: TokenHash, verdict: Verdict, now: Instant) {
        self.complaint = None;
        self.known.entries.retain(|entry| entry.hash != hash);
        self.strangers.entries.retain(|entry| entry.hash != hash);
        let (lane, lifetime) = match verdict {
            Verdict::Allowed => (&mut self.known, ALLOWED_FOR),
            _ => (&mut self.strangers, REFUSED_FOR),
        };
        if lane.entries.len() >= MAX_REMEMBERED {
            lane.entries.pop_front();
        }
        lane.entries.push_back(Entry {
            hash,
            verdict,
            expires: now + lifetime,
        });
    }
}

struct Entry {
    hash: TokenHash,
    verdict: Verdict,
    expires: Instant,
}

#[derive(Default)]
struct Lane {
    /// Oldest first.
    entries: VecDeque<Entry>,
    /// When the ration will be whole again.
    refilled: Option<Instant>,
}

impl Lane {
    fn find(&self, hash: &TokenHash) -> Option<&Entry> {
        self.entries.iter().find(|entry| entry.hash == *hash)
    }

    fn draw(&mut self, now: Instant) -> bool {
        let refilled = self.refilled.map_or(now, |at| at.max(now)) + REVIEW_INTERVAL;
        let granted = refilled <= now + REVIEW_INTERVAL * BURST;
        if granted {
            self.refilled = Some(refilled);
        }
        granted
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SCRAPER: TokenHash = [255; 32];

    #[test]
    fn a_refusal_is_forgotten_sooner_than_a_permission() {
        let (now, mut memory) = (Instant::now(), Memory::default());
        memory.remember(SCRAPER, Verdict::Allowed, now);
        memory.remember([1; 32], Verdict::Forbidden, now);
        assert_eq!(memory.recall(&[1; 32], now), Some(Verdict::Forbidden));
        assert_eq!(memory.recall(&[1; 32], now + REFUSED_FOR), None);
        assert_eq!(
            memory.recall(&SCRAPER, now + REFUSED_FOR),
            Some(Verdict::Allowed)
        );
        assert_eq!(memory.recall(&SCRAPER, now + ALLOWED_FOR), None);
    }

    #[test]
    fn a_revoked_token_is_no_longer_known() {
        let (now, mut memory) = (Instant::now(), Memory::default());
        memory.remember(SCRAPER, Verdict::Allowed, now);
        memory.remember(SCRAPER, Verdict::Forbidden, now);
        assert_eq!(memory.recall(&SCRAPER, now), Some(Verdict::Forbidden));
    }

    #[test]
    fn bad_tokens_are_rationed_and_do_not_lock_out_a_known_scraper() {
        let (start, mut memory) = (Instant::now(), Memory::default());
        memory.remember(SCRAPER, Verdict::Allowed, start);
        let now = start + ALLOWED_FOR;
        let mut reviews = 0;
        for byte in 0..200 {
            reviews += u32::from(memory.settle_or_admit(&[byte; 32], now).is_none());
            memory.remember([byte; 32], Verdict::Unauthenticated, now);
        }
        assert_eq!(reviews, BURST);
        assert_eq!(memory.strangers.entries.len(), MAX_REMEMBERED);
        assert_eq!(
            memory.settle_or_admit(&[200; 32], now),
            Some(Verdict::Throttled)
        );
        assert_eq!(memory.settle_or_admit(&SCRAPER, now), None);
        assert_eq!(
            memory.settle_or_admit(&[200; 32], now + REVIEW_INTERVAL),
            None
        );
    }
}
