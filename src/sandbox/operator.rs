//! The real binary as a child process, with an environment that leads only into the sandbox.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::process::{Process, free_port};
use super::web;
use super::world::{OPERATOR_NAMESPACE, REGION, World};

const COMMAND_DEADLINE: Duration = Duration::from_secs(90);

/// How to run the binary: as the operator with [`Self::start`], or for one command.
#[derive(Clone)]
pub struct Launch {
    binary: PathBuf,
    flags: Vec<String>,
    /// The whole environment. Nothing is inherited.
    pub env: BTreeMap<String, String>,
    pub log: PathBuf,
    pub journal: PathBuf,
    pub metrics_port: u16,
    pub probe_port: u16,
}

impl Launch {
    /// `name` is the pod's name, and the AWS access key or Azure client ID that tells its calls from another's.
    pub fn new(world: &World, binary: &Path, name: &str, kubeconfig: &Path) -> Result<Self> {
        let home = world.plane.home();
        let journal = home.join(format!("{name}-journal"));
        let (metrics_port, probe_port) = (free_port()?, free_port()?);
        let launch = Self {
            binary: binary.to_owned(),
            log: home.join(format!("{name}.log")),
            flags: Vec::new(),
            env: world.routers.environment(name),
            journal: journal.clone(),
            metrics_port,
            probe_port,
        };
        Ok(launch
            .flag("--resync-interval=2s")
            .flag("--metrics-secure=false")
            .flag(&format!("--metrics-bind-address=127.0.0.1:{metrics_port}"))
            .flag(&format!(
                "--health-probe-bind-address=127.0.0.1:{probe_port}"
            ))
            .var("HOME", home.display())
            .var("KUBECONFIG", kubeconfig.display())
            .var("PEERKEEPER_JOURNAL", journal.display())
            .var("POD_NAME", name)
            .var("POD_NAMESPACE", OPERATOR_NAMESPACE)
            .var("AWS_EC2_METADATA_DISABLED", "true")
            .var("AWS_ENDPOINT_URL", world.ec2.url())
            .var("AWS_REGION", REGION)
            .var("AWS_DEFAULT_REGION", REGION)
            .var("AWS_ACCESS_KEY_ID", name)
            .var("AWS_SECRET_ACCESS_KEY", "sandbox-secret-key"))
    }

    /// Adds a flag of the form `--name` or `--name=value`, in place of any of that name.
    #[must_use]
    pub fn flag(mut self, flag: &str) -> Self {
        self.flags
            .retain(|old| old.split('=').next() != flag.split('=').next());
        self.flags.push(flag.to_owned());
        self
    }

    #[must_use]
    pub fn var(mut self, name: &str, value: impl fmt::Display) -> Self {
        self.env.insert(name.to_owned(), value.to_string());
        self
    }

    #[must_use]
    pub fn without_aws_keys(mut self) -> Self {
        self.env.remove("AWS_ACCESS_KEY_ID");
        self.env.remove("AWS_SECRET_ACCESS_KEY");
        self
    }

    #[must_use]
    pub fn without_azure_and_gcp_keys(mut self) -> Self {
        for name in [
            "AZURE_TENANT_ID",
            "AZURE_CLIENT_ID",
            "AZURE_CLIENT_SECRET",
            "GOOGLE_APPLICATION_CREDENTIALS",
        ] {
            self.env.remove(name);
        }
        self
    }

    pub fn start(&self) -> Result<Operator> {
        let process = Process::spawn(self.command().args(&self.flags), &self.log)?;
        Ok(Operator {
            process,
            launch: self.clone(),
        })
    }

    /// Runs the binary to its end with these arguments, and none of the operator's flags.
    pub async fn run(&self, arguments: &[&str]) -> Result<Output> {
        let line = format!("peerkeeper {}", arguments.join(" "));
        let mut command = tokio::process::Command::from(self.command());
        command
            .args(arguments)
            .stdin(Stdio::null())
            .kill_on_drop(true);
        let output = tokio::time::timeout(COMMAND_DEADLINE, command.output())
            .await
            .with_context(|| format!("`{line}` did not end"))??;
        Ok(Output {
            line,
            code: output.status.code(),
            stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
            stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
        })
    }

    fn command(&self) -> Command {
        let mut command = Command::new(&self.binary);
        command.env_clear().envs(&self.env);
        command
    }
}

/// What one command came to.
#[derive(Debug)]
pub struct Output {
    line: String,
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    /// Fails, quoting the output, unless the command exited with this code.
    pub fn exited(self, code: i32) -> Result<Self> {
        ensure!(
            self.code == Some(code),
            "expected exit code {code}, but {self}"
        );
        Ok(self)
    }

    pub fn json(&self) -> Result<Value> {
        serde_json::from_str(&self.stdout).with_context(|| format!("expected JSON, but {self}"))
    }
}

impl fmt::Display for Output {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.code {
            Some(code) => writeln!(f, "`{}` exited with {code}:", self.line)?,
            None => writeln!(f, "`{}` was killed:", self.line)?,
        }
        write!(f, "{}{}", self.stdout, self.stderr)
    }
}

/// A running operator. Dropping it kills it.
pub struct Operator {
    pub process: Process,
    pub launch: Launch,
}

impl Operator {
    /// Whether a probe such as `/readyz` passes.
    pub async fn passes(&self, probe: &str) -> bool {
        let reply = web::get(self.launch.probe_port, probe, None, None).await;
        reply.is_ok_and(|reply| reply.code == 200)
    }

    /// The page of metrics, if it is served over plain HTTP.
    pub async fn metrics(&self) -> Result<String> {
        Ok(web::get(self.launch.metrics_port, "/metrics", None, None)
            .await?
            .body)
    }

    /// The sum of a metric's series, if it has any.
    pub async fn metric(&self, name: &str) -> Option<f64> {
        let page = self.metrics().await.ok()?;
        page.lines()
            .filter(|line| line.split(['{', ' ']).next() == Some(name))
            .filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok())
            .reduce(|sum, value| sum + value)
    }
}
