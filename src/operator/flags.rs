//! The operator's command-line flags, which include all of bgp-cloud-connector's.

use std::{path::PathBuf, time::Duration};

use clap::{ArgAction::Set, builder::BoolishValueParser};
use peerkeeper_protocol::{cloud::aws::OWNER_TAG, lease::Timings};
use tracing::level_filters::LevelFilter;

use super::http::{self, BindAddress, CertificateFiles};
use crate::values;

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub(crate) enum LogFormat {
    #[value(alias = "console")]
    Text,
    Json,
}

#[derive(clap::Args, Debug)]
#[command(next_help_heading = "Operator options")]
pub(crate) struct Flags {
    /// How often the cloud is read when nothing is happening
    #[arg(long, default_value = "1m", value_name = "DURATION")]
    #[arg(value_parser = values::duration, allow_hyphen_values = true)]
    pub resync_interval: Duration,
    /// The largest size of the journal on disk
    #[arg(long, default_value = "64MiB", value_name = "SIZE", value_parser = values::journal_size)]
    pub journal_max_size: u64,
    /// Also keep the history in ConfigMaps in POD_NAMESPACE, where it outlives the pod
    #[arg(long, action = Set, num_args = 0..=1, require_equals = true)]
    #[arg(default_value = "false", default_missing_value = "true")]
    #[arg(value_name = "BOOL", value_parser = BoolishValueParser::new())]
    pub history_in_cluster: bool,
    /// More tags for the peers that are created
    #[arg(long, value_name = "KEY=VALUE,...", value_parser = tags)]
    #[arg(default_value = "", hide_default_value = true)]
    pub peer_tags: Tags,
    /// Work only while holding the Lease in POD_NAMESPACE
    #[arg(long, action = Set, num_args = 0..=1, require_equals = true)]
    #[arg(default_value = "false", default_missing_value = "true")]
    #[arg(value_name = "BOOL", value_parser = BoolishValueParser::new())]
    pub leader_elect: bool,
    /// How long others wait for a leader that has stopped renewing
    #[arg(long, default_value = "15s", value_name = "DURATION", value_parser = values::duration)]
    leader_elect_lease_duration: Duration,
    /// How long a leader that cannot renew goes on before it exits
    #[arg(long, default_value = "10s", value_name = "DURATION", value_parser = values::duration)]
    leader_elect_renew_deadline: Duration,
    /// How often a leader renews
    #[arg(long, default_value = "2s", value_name = "DURATION", value_parser = values::duration)]
    leader_elect_retry_period: Duration,
    /// Where /healthz and /readyz are served; 0 for nowhere
    #[arg(long, default_value = ":8081", value_name = "ADDRESS")]
    health_probe_bind_address: BindAddress,
    /// Where /metrics is served; 0 for nowhere
    #[arg(long, default_value = "0", value_name = "ADDRESS")]
    metrics_bind_address: BindAddress,
    /// Serve metrics over HTTPS, and only to those whom the API server allows
    #[arg(long, action = Set, num_args = 0..=1, require_equals = true)]
    #[arg(default_value = "true", default_missing_value = "true")]
    #[arg(value_name = "BOOL", value_parser = BoolishValueParser::new())]
    metrics_secure: bool,
    /// The directory of the metrics certificate [default: a self-signed one]
    #[arg(long, value_name = "DIRECTORY")]
    metrics_cert_path: Option<String>,
    /// The certificate's file in that directory
    #[arg(long, default_value = "tls.crt", value_name = "NAME")]
    metrics_cert_name: String,
    /// The key's file in that directory
    #[arg(long, default_value = "tls.key", value_name = "NAME")]
    metrics_cert_key: String,
    /// How the log is written
    #[arg(
        long,
        alias = "zap-encoder",
        default_value = "text",
        value_name = "FORMAT"
    )]
    pub log_format: LogFormat,
    /// error, warn, info or debug
    #[arg(long, alias = "zap-log-level", default_value = "info")]
    #[arg(value_name = "LEVEL", value_parser = level)]
    pub log_level: LevelFilter,
    #[command(flatten)]
    pub ignored: Ignored,
}

/// The original's flags that mean nothing here.
#[derive(clap::Args, Debug)]
pub(crate) struct Ignored {
    #[arg(long, hide = true)]
    webhook_cert_path: Option<String>,
    #[arg(long, hide = true)]
    webhook_cert_name: Option<String>,
    #[arg(long, hide = true)]
    webhook_cert_key: Option<String>,
    #[arg(long, hide = true, num_args = 0..=1, require_equals = true)]
    #[arg(default_missing_value = "true")]
    enable_http2: Option<String>,
    #[arg(long, hide = true, num_args = 0..=1, require_equals = true)]
    #[arg(default_missing_value = "true")]
    zap_devel: Option<String>,
    #[arg(long, hide = true)]
    zap_stacktrace_level: Option<String>,
    #[arg(long, hide = true)]
    zap_time_encoding: Option<String>,
}

impl Ignored {
    pub fn given(&self) -> impl Iterator<Item = &'static str> {
        let flags = [
            ("--webhook-cert-path", &self.webhook_cert_path),
            ("--webhook-cert-name", &self.webhook_cert_name),
            ("--webhook-cert-key", &self.webhook_cert_key),
            ("--enable-http2", &self.enable_http2),
            ("--zap-devel", &self.zap_devel),
            ("--zap-stacktrace-level", &self.zap_stacktrace_level),
            ("--zap-time-encoding", &self.zap_time_encoding),
        ];
        flags
            .into_iter()
            .filter(|(_, value)| value.is_some())
            .map(|(name, _)| name)
    }
}

impl Flags {
    pub fn lease_timings(&self) -> anyhow::Result<Timings> {
        let timings = Timings {
            lease_duration: self.leader_elect_lease_duration,
            renew_deadline: self.leader_elect_renew_deadline,
            retry_period: self.leader_elect_retry_period,
        };
        anyhow::ensure!(
            timings.are_safe(),
            "--leader-elect-retry-period must be shorter than --leader-elect-renew-deadline, \
             and that shorter than --leader-elect-lease-duration in whole seconds"
        );
        Ok(timings)
    }

    pub fn http(&self) -> http::Settings {
        let directory = self
            .metrics_cert_path
            .as_ref()
            .filter(|path| !path.is_empty())
            .map(PathBuf::from);
        http::Settings {
            probes: self.health_probe_bind_address.clone(),
            metrics: self.metrics_bind_address.clone(),
            secure: self.metrics_secure,
            certificate: directory.map(|directory| CertificateFiles {
                certificate: directory.join(&self.metrics_cert_name),
                key: directory.join(&self.metrics_cert_key),
            }),
        }
    }
}

/// Also accepts zap's levels, where a number is a degree of verbosity.
fn level(text: &str) -> Result<LevelFilter, &'static str> {
    match text.to_lowercase().as_str() {
        "panic" => Ok(LevelFilter::ERROR),
        number if number.parse::<u32>().is_ok() => Ok(LevelFilter::DEBUG),
        name => name
            .parse()
            .map_err(|_| "expected error, warn, info or debug"),
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Tags(pub Vec<(String, String)>);

/// A tag that EC2 would refuse would fail every create, so it is refused here.
fn tags(text: &str) -> Result<Tags, String> {
    let mut tags: Vec<(String, String)> = Vec::new();
    for pair in text
        .split(',')
        .map(str::trim)
        .filter(|pair| !pair.is_empty())
    {
        let (key, value) = pair
            .split_once('=')
            .ok_or_else(|| format!("{pair:?} is not KEY=VALUE"))?;
        let (key, value) = (key.trim(), value.trim());
        if let Some(problem) = tag_problem(key, value, &tags) {
            return Err(format!("the tag {key:?} {problem}"));
        }
        tags.push((key.into(), value.into()));
    }
    Ok(Tags(tags))
}

fn tag_problem(key: &str, value: &str, earlier: &[(String, String)]) -> Option<&'static str> {
    if key == OWNER_TAG {
        Some("is how peerkeeper knows its own peers")
    } else if key.to_lowercase().starts_with("aws:") {
        Some("is reserved by AWS")
    } else if !(1..=127).contains(&key.chars().count()) || value.chars().count() > 256 {
        Some("needs a key of 1 to 127 characters and a value of at most 256")
    } else if earlier.iter().any(|(other, _)| other == key) {
        Some("is given twice")
    } else if earlier.len() == 49 {
        Some("is one too many: a peer takes 50 tags, ours included")
    } else {
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tags_that_ec2_would_refuse_are_refused_at_the_start() {
        assert_eq!(
            tags("team=net, url=a=b,").unwrap(),
            Tags(vec![
                ("team".into(), "net".into()),
                ("url".into(), "a=b".into())
            ])
        );
        for bad in ["team", "=x", "managed-by=me", "aws:x=1", "a=1,a=2"] {
            assert!(tags(bad).is_err(), "{bad}");
        }
    }
}
