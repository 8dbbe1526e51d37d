//! The alerts against their runbooks and promtool cases, and the dashboard.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use peerkeeper::sandbox::json::{items, text};
use serde_json::Value;

use crate::site::{documents, read};

#[test]
fn every_alert_has_a_runbook_and_a_promtool_case() -> Result<()> {
    let manifests = documents("deploy/monitoring/alerts.yaml")?;
    let cases = read("deploy/monitoring/alerts.test.yaml")?;
    let page = read("docs/metrics.md")?;

    let mut alerts = BTreeSet::new();
    for group in items(&manifests[0]["spec"]["groups"]) {
        for rule in items(&group["rules"]) {
            let alert = text(&rule["alert"]);
            let link = format!(
                "https://peerkeeper.io/docs/metrics.md#{}",
                alert.to_lowercase()
            );
            assert_eq!(text(&rule["annotations"]["runbook_url"]), link);
            let expectation = format!("alertname=\"{alert}\"");
            assert!(cases.contains(&expectation), "no case fires {alert}");
            alerts.insert(alert);
        }
    }
    let runbooks: BTreeSet<&str> = page
        .lines()
        .filter_map(|line| line.strip_prefix("### "))
        .collect();
    assert!(!alerts.is_empty());
    assert_eq!(alerts, runbooks);
    Ok(())
}

#[test]
fn every_panel_of_the_dashboard_has_its_own_id_and_a_query() -> Result<()> {
    let dashboard: Value = serde_json::from_str(&read("deploy/monitoring/dashboard.json")?)?;
    let mut ids = BTreeSet::new();
    for panel in items(&dashboard["panels"]) {
        let id = panel["id"].as_u64().context("a panel has no ID")?;
        assert!(ids.insert(id), "two panels have the ID {id}");
        assert!(!text(&panel["targets"][0]["expr"]).is_empty(), "{panel}");
    }
    assert!(!ids.is_empty());
    Ok(())
}
