//! Reading a live cluster and its cloud into the model, for the subcommands.

use anyhow::{Result, bail, ensure};
use peerkeeper_actors::operator::{Ec2Api, namespace_names, operator_state, snapshot};
use peerkeeper_protocol::{
    ApiVersion,
    cloud::aws::{Query, Region},
    diagnosis::{Change, OperatorState},
    model::{ApiServer, Inspection, World},
    operator::Settings,
};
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
    pub operator: OperatorState,
    /// The cluster as it is.
    pub inspection: Inspection,
    /// The cluster with the change, unless that is empty.
    pub changed: Option<Inspection>,
}

/// The default reads a cluster that has our CRDs, as it is.
#[derive(Default)]
pub(super) struct Options<'a> {
    pub change: Option<&'a Change>,
    pub impersonate: Option<&'a str>,
    /// Whether a cluster that lacks our CRDs counts as one without our resources.
    pub may_lack_crds: bool,
}

pub(super) fn runtime() -> Result<Runtime> {
    Ok(tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?)
}

impl Live {
    pub fn read(flags: &ClusterFlags, options: Options) -> Result<Self> {
        let nothing = async |_: &Connection, _: &mut ApiServer| ();
        Ok(Self::read_with(flags, options, nothing)?.0)
    }

    /// `prepare` may read more, and add to the copy of the cluster before it is inspected.
    pub fn read_with<T>(
        flags: &ClusterFlags,
        options: Options,
        prepare: impl AsyncFnOnce(&Connection, &mut ApiServer) -> T,
    ) -> Result<(Self, T)> {
        let _spinner = output::spinner("reading the cluster and AWS");
        let runtime = runtime()?;
        let (connection, api, (mut cluster, operator), client) = runtime.block_on(async {
            let connection = flags.connect(options.impersonate)?;
            let api = choose_api_version(&connection, flags.api, &options).await?;
            let read = tokio::join!(
                snapshot(&connection.cluster, api),
                operator_state(&connection.cluster)
            );
            let client = connection.client()?;
            anyhow::Ok((connection, api, read, client))
        })?;
        if options
            .change
            .is_some_and(|change| !change.namespaces.is_empty())
        {
            cluster.namespaces = runtime.block_on(namespace_names(&connection.cluster));
        }
        let prepared = runtime.block_on(prepare(&connection, &mut cluster));

        let settings = flags.settings(api);
        let ec2 = Ec2::new(client, settings.namespace.clone(), Vec::new());
        let mut read_cloud = |region: &Region, query: &Query, token: Option<&str>| {
            runtime.block_on(ec2.read(region, query, token))
        };
        let change = options.change.filter(|change| !change.is_empty());
        let changed = change.map(|change| change.applied_to(&cluster, settings.started));
        let world = World {
            now: settings.started,
            api: cluster,
            ..World::default()
        };
        let inspection = Inspection::of(world, settings.clone(), &mut read_cloud);
        let changed = changed.map(|cluster| inspection.of_cluster(cluster, &mut read_cloud));
        let live = Self {
            runtime,
            connection,
            ec2,
            settings,
            operator,
            inspection,
            changed,
        };
        Ok((live, prepared))
    }
}

/// The one API version of the resources, if there are any. `asked` is that of `--api`.
pub(super) fn api_version_of(
    change: &Change,
    asked: Option<ApiVersion>,
) -> Result<Option<ApiVersion>> {
    let api = asked.or(change.resources.first().map(|resource| resource.api));
    if let Some(api) = api {
        ensure!(
            change.resources.iter().all(|resource| resource.api == api),
            "the manifests are not all {api}, and only one API version is used at a time; `peerkeeper convert` makes them v1beta1"
        );
    }
    Ok(api)
}

async fn choose_api_version(
    connection: &Connection,
    asked: Option<ApiVersion>,
    options: &Options<'_>,
) -> Result<ApiVersion> {
    let wanted = options
        .change
        .map_or(Ok(asked), |change| api_version_of(change, asked))?;
    if !options.may_lack_crds {
        return connection.installed_api_version(wanted).await;
    }
    if let Some(installed) = connection.api_version(wanted).await? {
        return Ok(installed);
    }
    let api = wanted.unwrap_or_default();
    if asked.is_none() && connection.api_version(Some(api.other())).await?.is_some() {
        bail!(
            "the manifests are {api}, and the cluster has only the CRDs of {}; to plan a migration, pass --api {api}",
            api.other()
        );
    }
    Ok(api)
}
