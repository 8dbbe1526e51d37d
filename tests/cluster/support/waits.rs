//! What the tests wait for.

use anyhow::{Context, Result, bail};
use peerkeeper::sandbox::json::{condition, is_ready, items, text};
use peerkeeper::sandbox::openshift::is_copy;
use peerkeeper::sandbox::paths::{EVENTS, FRR_CONFIGURATIONS};
use peerkeeper::sandbox::until;
use serde_json::Value;

use super::Rig;

impl Rig {
    /// Waits until the configuration's condition has `verdict` as its status or its reason, and
    /// each of the clues in its message. Returns the configuration.
    pub async fn config_says(&self, kind: &str, verdict: &str, clues: &[&str]) -> Result<Value> {
        self.says(&self.configs(), "cluster", kind, verdict, clues)
            .await
    }

    pub async fn routing_says(
        &self,
        name: &str,
        kind: &str,
        verdict: &str,
        clues: &[&str],
    ) -> Result<Value> {
        self.says(&self.routings(), name, kind, verdict, clues)
            .await
    }

    pub async fn says(
        &self,
        collection: &str,
        name: &str,
        kind: &str,
        verdict: &str,
        clues: &[&str],
    ) -> Result<Value> {
        let what = format!("{kind} is {verdict}, and mentions {clues:?}");
        self.await_object(collection, name, &what, |object| {
            let found = condition(object, kind);
            (found["status"] == verdict || found["reason"] == verdict) && mentions(found, clues)
        })
        .await
    }

    /// Waits until the configuration is not Ready, and some False condition gives the clues.
    pub async fn config_objects_to(&self, clues: &[&str]) -> Result<Value> {
        let what = format!("a False condition mentions {clues:?}");
        self.await_object(&self.configs(), "cluster", &what, |config| {
            let conditions = items(&config["status"]["conditions"]);
            !is_ready(config)
                && conditions
                    .iter()
                    .any(|found| found["status"] == "False" && mentions(found, clues))
        })
        .await
    }

    pub async fn await_config(&self) -> Result<Value> {
        self.await_object(&self.configs(), "cluster", "it is Ready", is_ready)
            .await
    }

    /// Returns the object once `holds` is true of it. A failure shows the object.
    pub async fn await_object(
        &self,
        collection: &str,
        name: &str,
        what: &str,
        holds: impl Fn(&Value) -> bool,
    ) -> Result<Value> {
        let mut last = Value::Null;
        let waited = until(what, async || {
            last = self.rest.peek(collection, name).await;
            holds(&last)
        })
        .await;
        waited.with_context(|| {
            format!(
                "{collection}/{name} has the spec {} and the status {:#}",
                last["spec"], last["status"]
            )
        })?;
        Ok(last)
    }

    pub async fn await_gone(&self, collection: &str, name: &str) -> Result<()> {
        until(&format!("{collection}/{name} is gone"), async || {
            self.rest.is_gone(collection, name).await
        })
        .await
    }

    /// Waits until OVN has made that many copies of FRRConfigurations.
    pub async fn await_copies(&self, count: usize) -> Result<()> {
        until(&format!("OVN has made {count} copies"), async || {
            let all = self.rest.list(FRR_CONFIGURATIONS).await.unwrap_or_default();
            all.iter().filter(|found| is_copy(found)).count() == count
        })
        .await
    }

    pub async fn await_event(&self, what: &str, holds: impl Fn(&Value) -> bool) -> Result<()> {
        until(what, async || {
            let events = self.rest.list(EVENTS).await.unwrap_or_default();
            events.iter().any(&holds)
        })
        .await
    }

    /// Waits until the operator lets three listings pass without a write.
    pub async fn await_rest(&self) -> Result<()> {
        for _ in 0..20 {
            let mark = self.mark();
            self.ec2.await_listings(3).await?;
            if self.writes_since(mark).is_empty() && self.ec2.writes_since(mark.calls).is_empty() {
                return Ok(());
            }
        }
        bail!("the operator never comes to rest")
    }
}

fn mentions(condition: &Value, clues: &[&str]) -> bool {
    clues
        .iter()
        .all(|&clue| text(&condition["message"]).contains(clue))
}
