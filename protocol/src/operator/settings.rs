//! What a run of the operator is told at its start.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{
    ApiVersion, Time,
    cloud::{
        ClusterId, Federation,
        aws::{Intent, LISTING_LAG},
    },
};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Settings {
    pub api: ApiVersion,
    pub resync: Duration,
    pub cluster_id: Option<ClusterId>,
    pub namespace: String,
    /// The IAM role that a CredentialsRequest asks to assume.
    pub cloud_role: Option<String>,
    /// Likewise, on the other clouds.
    #[serde(default)]
    pub federation: Federation,
    pub started: Time,
    /// The creates that an earlier run may have sent, according to its journal.
    pub unfinished: Vec<Intent>,
    /// The last leader did not release its lease, so it may have sent any create.
    pub after_expiry: bool,
    /// The journal goes back only to this time, and nothing else says how the run before it ended.
    pub journal_lost_at: Option<Time>,
}

impl Settings {
    pub const DEFAULT_NAMESPACE: &str = "openshift-bgp-cloud-connector";
    /// The longest that any cloud takes to list a peer that it has made.
    pub const LISTING_LAG: Duration = LISTING_LAG;

    pub fn new(api: ApiVersion, started: Time) -> Self {
        Self {
            api,
            resync: Duration::from_secs(60),
            cluster_id: None,
            namespace: Self::DEFAULT_NAMESPACE.into(),
            cloud_role: None,
            federation: Federation::default(),
            started,
            unfinished: Vec::new(),
            after_expiry: false,
            journal_lost_at: None,
        }
    }

    /// A listing that begins from this time on shows every peer that an earlier run made.
    pub fn earlier_peers_listed_at(&self) -> Time {
        if self.after_expiry || !self.unfinished.is_empty() {
            self.started + LISTING_LAG
        } else {
            Time::default()
        }
    }
}
