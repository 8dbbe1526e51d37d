//! Decides who may read the metrics, by TokenReview and SubjectAccessReview.
//!
//! Anyone who can reach the port can trigger a review, so reviews are cached and rate limited.
//! Tokens that were allowed before have their own cache and rate limit, so that a flood of bad
//! tokens cannot lock out a known scraper.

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
// The next four limits apply to known and unknown tokens separately.
const MAX_CACHED: usize = 128;
const MAX_CONCURRENT: usize = 2;
const BURST: u32 = 20;
const REVIEW_INTERVAL: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    Allowed,
    Unauthenticated,
    Forbidden,
    /// The rate limit on reviews was reached.
    Throttled,
    /// The API server gave no verdict.
    Unavailable,
}

type TokenHash = [u8; 32];

pub(super) struct Reviewer {
    config: kube::Config,
    /// Built on first use, so that its worker lives on the metrics thread.
    client: OnceCell<kube::Client>,
    cache: Mutex<Cache>,
    known_slots: Semaphore,
    unknown_slots: Semaphore,
}

impl Reviewer {
    pub(super) fn new(mut config: kube::Config) -> Self {
        // Retries would exceed the rate limit.
        config.default_retry = false;
        Self {
            config,
            client: OnceCell::new(),
            cache: Mutex::default(),
            known_slots: Semaphore::new(MAX_CONCURRENT),
            unknown_slots: Semaphore::new(MAX_CONCURRENT),
        }
    }

    pub(super) async fn review(&self, token: &str) -> Verdict {
        let hash: TokenHash = Sha256::digest(token.as_bytes()).into();
        let cached = self.cache().get(&hash, Instant::now());
        if let Some(verdict) = cached {
            return verdict;
        }
        let failure = match timeout(REVIEW_TIMEOUT, self.review_uncached(token, hash)).await {
            Ok(Ok(verdict)) => return verdict,
            Ok(Err(kube::Error::Api(status))) => status.message,
            Ok(Err(error)) => error.to_string(),
            Err(_) => "the API server did not answer in time".to_owned(),
        };
        let previous = self.cache().last_error.replace(failure.clone());
        if previous.as_ref() != Some(&failure) {
            tracing::warn!(
                error = %failure,
                "cannot review a request for metrics, which takes the right to \
                 create tokenreviews and subjectaccessreviews"
            );
        }
        Verdict::Unavailable
    }

    async fn review_uncached(&self, token: &str, hash: TokenHash) -> kube::Result<Verdict> {
        let known = self.cache().known.find(&hash).is_some();
        let slots = if known {
            &self.known_slots
        } else {
            &self.unknown_slots
        };
        // The server's limit on connections bounds this queue.
        let _slot = slots.acquire().await;
        let early_verdict = self.cache().verdict_without_review(&hash, Instant::now());
        if let Some(verdict) = early_verdict {
            return Ok(verdict);
        }
        let connect = || std::future::ready(kube::Client::try_from(self.config.clone()));
        let client = self.client.get_or_try_init(connect).await?;
        let verdict = ask_api_server(client, token).await?;
        self.cache().insert(hash, verdict, Instant::now());
        Ok(verdict)
    }

    fn cache(&self) -> MutexGuard<'_, Cache> {
        self.cache.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

async fn ask_api_server(client: &kube::Client, token: &str) -> kube::Result<Verdict> {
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
struct Cache {
    known: TokenGroup,
    unknown: TokenGroup,
    /// The last failure logged.
    last_error: Option<String>,
}

impl Cache {
    fn get(&self, hash: &TokenHash, now: Instant) -> Option<Verdict> {
        let entry = self.known.find(hash).or_else(|| self.unknown.find(hash))?;
        (now < entry.expires).then_some(entry.verdict)
    }

    /// A cached verdict, or `Throttled`. `None` means that a review may go ahead, and has been
    /// counted against the rate limit.
    fn verdict_without_review(&mut self, hash: &TokenHash, now: Instant) -> Option<Verdict> {
        if let Some(verdict) = self.get(hash, now) {
            return Some(verdict);
        }
        let group = if self.known.find(hash).is_some() {
            &mut self.known
        } else {
            &mut self.unknown
        };
        (!group.take_permit(now)).then_some(Verdict::Throttled)
    }

    fn insert(&mut self, hash: TokenHash, verdict: Verdict, now: Instant) {
        self.last_error = None;
        self.known.entries.retain(|entry| entry.hash != hash);
        self.unknown.entries.retain(|entry| entry.hash != hash);
        let (group, lifetime) = match verdict {
            Verdict::Allowed => (&mut self.known, ALLOWED_FOR),
            _ => (&mut self.unknown, REFUSED_FOR),
        };
        if group.entries.len() >= MAX_CACHED {
            group.entries.pop_front();
        }
        group.entries.push_back(Entry {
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

/// The cached verdicts and the rate limit for either the known or the unknown tokens.
#[derive(Default)]
struct TokenGroup {
    /// Oldest first.
    entries: VecDeque<Entry>,
    /// A token bucket, stored as the time at which it will be full again.
    full_at: Option<Instant>,
}

impl TokenGroup {
    fn find(&self, hash: &TokenHash) -> Option<&Entry> {
        self.entries.iter().find(|entry| entry.hash == *hash)
    }

    fn take_permit(&mut self, now: Instant) -> bool {
        let full_at = self.full_at.map_or(now, |at| at.max(now)) + REVIEW_INTERVAL;
        let granted = full_at <= now + REVIEW_INTERVAL * BURST;
        if granted {
            self.full_at = Some(full_at);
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
        let (now, mut cache) = (Instant::now(), Cache::default());
        cache.insert(SCRAPER, Verdict::Allowed, now);
        cache.insert([1; 32], Verdict::Forbidden, now);
        assert_eq!(cache.get(&[1; 32], now), Some(Verdict::Forbidden));
        assert_eq!(cache.get(&[1; 32], now + REFUSED_FOR), None);
        assert_eq!(
            cache.get(&SCRAPER, now + REFUSED_FOR),
            Some(Verdict::Allowed)
        );
        assert_eq!(cache.get(&SCRAPER, now + ALLOWED_FOR), None);
    }

    #[test]
    fn a_revoked_token_is_no_longer_known() {
        let (now, mut cache) = (Instant::now(), Cache::default());
        cache.insert(SCRAPER, Verdict::Allowed, now);
        cache.insert(SCRAPER, Verdict::Forbidden, now);
        assert_eq!(cache.get(&SCRAPER, now), Some(Verdict::Forbidden));
    }

    #[test]
    fn bad_tokens_are_rate_limited_and_do_not_lock_out_a_known_scraper() {
        let (start, mut cache) = (Instant::now(), Cache::default());
        cache.insert(SCRAPER, Verdict::Allowed, start);
        let now = start + ALLOWED_FOR;
        let mut reviews = 0;
        for byte in 0..200 {
            reviews += u32::from(cache.verdict_without_review(&[byte; 32], now).is_none());
            cache.insert([byte; 32], Verdict::Unauthenticated, now);
        }
        assert_eq!(reviews, BURST);
        assert_eq!(cache.unknown.entries.len(), MAX_CACHED);
        assert_eq!(
            cache.verdict_without_review(&[200; 32], now),
            Some(Verdict::Throttled)
        );
        assert_eq!(cache.verdict_without_review(&SCRAPER, now), None);
        assert_eq!(
            cache.verdict_without_review(&[200; 32], now + REVIEW_INTERVAL),
            None
        );
    }
}
