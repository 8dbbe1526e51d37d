//! Reading a live cluster and its cloud into the model, for the subcommands.

use anyhow::{Result, ensure};
use peerkeeper_actors::operator::{Ec2Api, snapshot};
use peerkeeper_protocol::{
    ApiVersion,
    api::Resource,
    cluster::{NODE_STATES, SESSIONS},
    model::{ApiServer, Inspection, World},
    operator::{Settings, inputs},
    runtime::Availability,
};
use serde_json::json;
use tokio::runtime::Runtime;

use super::output;
use crate::{
    cloud::aws::Ec2,
    connection::{ClusterFlags, Connection},
};

pub(super) struct Live {
    pub runtime: Runtime,
    pub connection: Connection,
    pub ec2: Ec2,
    pub settings: Settings,
    /// The cluster as it is.
    pub cluster: ApiServer,
    /// With the resources from files applied.
    pub applied: ApiServer,
    pub inspection: Inspection,
}

impl Live {
    /// Without `need_crds`, a cluster that lacks our CRDs counts as one without our resources.
    pub fn read(
        flags: &ClusterFlags,
        resources: &[Resource],
        impersonate: Option<&str>,
        need_crds: bool,
    ) -> Result<Self> {
        let nothing = async |_: &Connection, _: &mut ApiServer| ();
        Ok(Self::read_with(flags, resources, impersonate, need_crds, nothing)?.0)
    }

    /// `prepare` may read more, and add to the copy of the cluster before it is inspected.
    pub fn read_with<T>(
        flags: &ClusterFlags,
        resources: &[Resource],
        impersonate: Option<&str>,
        need_crds: bool,
        prepare: impl AsyncFnOnce(&Connection, &mut ApiServer) -> T,
    ) -> Result<(Self, T)> {
        let _spinner = output::spinner("reading the cluster and AWS");
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        let (connection, api, cluster, client) = runtime.block_on(async {
            let connection = flags.connect(impersonate)?;
            let api = choose_api_version(&connection, flags.api, resources, need_crds).await?;
            let (cluster, client) = (
                snapshot(&connection.cluster, api).await,
                connection.client()?,
            );
            anyhow::Ok((connection, api, cluster, client))
        })?;
        let settings = flags.settings(api);
        let ec2 = Ec2::new(client, settings.namespace.clone(), Vec::new());

        let mut applied = cluster.clone();
        for kind in [api.names().config_kind, api.names().routing_kind] {
            applied.unlisted.retain(|other, availability| {
                other != kind || *availability != Availability::Missing
            });
        }
        for resource in resources {
            let key = resource.source.key(&resource.name);
            if applied.objects.contains_key(&key) {
                applied.put(&key, &json!({"spec": null}), settings.started);
            }
            applied.put(&key, &resource.content, settings.started);
        }
        let prepared = runtime.block_on(prepare(&connection, &mut applied));
        let world = World {
            now: settings.started,
            api: applied.clone(),
            ..World::default()
        };
        let inspection = Inspection::of(world, settings.clone(), &mut |region, query, token| {
            runtime.block_on(ec2.read(region, query, token))
        });
        let live = Self {
            runtime,
            connection,
            ec2,
            settings,
            cluster,
            applied,
            inspection,
        };
        Ok((live, prepared))
    }

    /// The cluster's part of [`Self::unseen`].
    pub fn unseen_kinds(&self) -> Vec<(String, bool)> {
        inputs(self.settings.api)
            .into_iter()
            .map(|input| input.source)
            .filter(|source| !source.on_demand)
            .filter_map(|source| {
                let why = match self.cluster.unlisted.get(source.kind)? {
                    Availability::Forbidden => "this identity may not list them",
                    Availability::Failing(why) => why,
                    _ => return None,
                };
                Some((
                    format!("{}: {why}", source.plural),
                    ![SESSIONS.kind, NODE_STATES.kind].contains(&source.kind),
                ))
            })
            .collect()
    }

    /// What could not be read, each with whether the answer is in doubt without it.
    pub fn unseen(&self) -> Vec<(String, bool)> {
        let mut codes = std::collections::BTreeSet::new();
        // Credentials that fail one call fail them all, and that is said once.
        let distinct = self
            .inspection
            .failed_reads
            .iter()
            .filter(|failure| !failure.is_bad_credentials() || codes.insert(&failure.code));
        let calls = distinct.map(|failure| {
            let what = if failure.is_bad_credentials() {
                format!("no working credentials ({})", failure.code)
            } else {
                format!("{failure}. {}", failure.remedy())
            };
            (
                format!("AWS: {what}"),
                !(failure.action.is_optional() && failure.is_expected())
                    || failure.is_bad_credentials(),
            )
        });
        self.unseen_kinds().into_iter().chain(calls).collect()
    }
}

async fn choose_api_version(
    connection: &Connection,
    asked: Option<ApiVersion>,
    resources: &[Resource],
    need_crds: bool,
) -> Result<ApiVersion> {
    let of_files = resources.first().map(|resource| resource.api);
    let api = match asked.or(of_files) {
        _ if need_crds => connection.installed_api_version(asked).await?,
        wanted => connection
            .api_version(wanted)
            .await?
            .or(wanted)
            .unwrap_or_default(),
    };
    let stray = resources.iter().find(|resource| resource.api != api);
    ensure!(
        stray.is_none(),
        "the manifests are not all {api}, and only one API version is served at a time; `peerkeeper convert` makes them v1beta1"
    );
    Ok(api)
}
