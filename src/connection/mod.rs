//! Connects to the cluster, and finds which API version of our resources is installed.

mod kubeconfig;
mod proxy;

use std::{ffi::OsString, path::PathBuf, time::Duration};

use anyhow::{Context, Result, bail};
use peerkeeper_actors::{Cluster, KubeCluster};
use peerkeeper_protocol::{
    ApiVersion,
    cloud::{ClusterId, Federation, azure, gcp},
    operator::Settings,
};

const FIELD_MANAGER: &str = "peerkeeper";
const DEADLINE: Duration = Duration::from_secs(10);

/// The flags of everything that talks to a cluster.
#[derive(clap::Args, Debug)]
pub(crate) struct ClusterFlags {
    /// The kubeconfig to use [default: KUBECONFIG, then the pod's own account, then ~/.kube/config]
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context to use
    #[arg(long, global = true, value_name = "NAME")]
    context: Option<String>,
    /// The API version of resources: v1alpha1 or v1beta1 [default: the one whose CRDs are
    /// installed]
    #[arg(long, global = true, value_name = "VERSION", value_parser = api)]
    pub api: Option<ApiVersion>,
    /// The name in the peers' tag, where there is no Infrastructure/cluster to give it
    #[arg(long, global = true, value_name = "NAME")]
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
    cluster_id: Option<String>,
}

fn api(text: &str) -> Result<ApiVersion, &'static str> {
    text.parse().map_err(|_| "expected v1alpha1 or v1beta1")
}

/// The API server may merely be away.
#[derive(Debug, thiserror::Error)]
#[error(
    "cannot reach the API server at {server}: {cause}; check the kubeconfig, and that the server is up"
)]
pub(crate) struct Unreachable {
    server: http::Uri,
    cause: String,
}

pub(crate) struct Connection {
    pub config: kube::Config,
    pub cluster: KubeCluster,
}

/// The value of an environment variable, unless it is unset or empty.
pub(crate) fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

pub(crate) fn operator_namespace() -> String {
    variable("POD_NAMESPACE").unwrap_or_else(|| Settings::DEFAULT_NAMESPACE.into())
}

impl ClusterFlags {
    /// Loads the configuration and builds a client. It sends no request.
    pub fn connect(&self, impersonate: Option<&str>) -> Result<Connection> {
        let remedy = "cannot read the kubeconfig; point --kubeconfig or KUBECONFIG at a valid one";
        let kubeconfig_requested =
            self.kubeconfig.is_some() || self.context.is_some() || variable("KUBECONFIG").is_some();
        let mut config = if !kubeconfig_requested && variable("KUBERNETES_SERVICE_HOST").is_some() {
            kube::Config::incluster().context(
                "cannot read the pod's service account; mount its token, or pass --kubeconfig",
            )?
        } else {
            kubeconfig::load(self.kubeconfig.as_deref(), self.context.as_deref()).context(remedy)?
        };
        if let Some(user) = impersonate {
            config.auth_info.impersonate = Some(user.to_owned());
        }
        let cluster = KubeCluster::new(config.clone(), FIELD_MANAGER)
            .context("the kubeconfig's credentials or certificates cannot be used")?;
        Ok(Connection { config, cluster })
    }

    /// The flags that point kubectl at the same cluster.
    pub fn for_kubectl(&self) -> Vec<OsString> {
        let mut flags = Vec::new();
        if let Some(file) = &self.kubeconfig {
            flags.extend(["--kubeconfig".into(), file.into()]);
        }
        flags.extend(
            self.context
                .iter()
                .map(|context| format!("--context={context}").into()),
        );
        flags
    }

    pub fn settings(&self, api: ApiVersion) -> Result<Settings> {
        let federation = Federation {
            azure: azure::Identity::from_variables(variable),
            gcp: gcp::Identity::from_variables(variable).map_err(anyhow::Error::msg)?,
        };
        Ok(Settings {
            federation,
            cluster_id: self.cluster_id.as_deref().map(ClusterId::from),
            namespace: operator_namespace(),
            cloud_role: variable("ROLEARN"),
            ..Settings::new(api, peerkeeper_actors::now())
        })
    }
}

impl Connection {
    /// Another handle like [`Self::cluster`].
    pub fn new_cluster(&self) -> Result<KubeCluster> {
        Ok(KubeCluster::new(self.config.clone(), FIELD_MANAGER)?)
    }

    pub fn client(&self) -> Result<kube::Client> {
        let mut config = self.config.clone();
        config.default_retry = false;
        Ok(config.try_into()?)
    }

    async fn serves(&self, api: ApiVersion) -> Result<bool> {
        let server = &self.config.cluster_url;
        let unreachable = |cause: String| Unreachable {
            server: server.clone(),
            cause,
        };
        for source in [api.names().configs(), api.names().routings()] {
            match tokio::time::timeout(DEADLINE, self.cluster.serves(&source)).await {
                Ok(Ok(true)) => {}
                Ok(Ok(false)) => return Ok(false),
                Ok(Err(error)) if error.code == Some(401) => bail!(
                    "the API server at {server} does not accept our credentials; \
                     log in again, or check the kubeconfig"
                ),
                Ok(Err(error)) if error.is_authentication_failure() => {
                    bail!(
                        "the API server at {server} is not the one that the kubeconfig trusts: {error}"
                    )
                }
                Ok(Err(error)) => bail!(unreachable(error.to_string())),
                Err(_) => bail!(unreachable("it does not answer".into())),
            }
        }
        Ok(true)
    }

    /// The API version to use, or `None` if its CRDs are not installed.
    pub async fn api_version(&self, asked: Option<ApiVersion>) -> Result<Option<ApiVersion>> {
        let mut installed = Vec::new();
        for api in ApiVersion::ALL {
            let is_candidate = asked.is_none_or(|asked| asked == api);
            if is_candidate && self.serves(api).await? {
                installed.push(api);
            }
        }
        if installed.len() > 1 {
            bail!(
                "the CRDs of both v1alpha1 and v1beta1 are installed, and only one can be used; \
                 choose it with --api"
            );
        }
        Ok(installed.pop())
    }

    pub async fn installed_api_version(&self, asked: Option<ApiVersion>) -> Result<ApiVersion> {
        self.api_version(asked).await?.with_context(|| {
            format!(
                "peerkeeper's CRDs are not installed; \
                 run `peerkeeper crds --api {} | kubectl apply -f -`",
                asked.unwrap_or_default()
            )
        })
    }
}
