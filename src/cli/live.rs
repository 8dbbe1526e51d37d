//! Reading a live cluster and its cloud into the model, for the subcommands.

use anyhow::{Result, bail, ensure};
use peerkeeper_actors::operator::{Cloud, namespace_names, operator_state, snapshot};
use peerkeeper_protocol::{
    ApiVersion,
    diagnosis::{Change, OperatorState},
    model::{ApiServer, Inspection, Reader, World},
    operator::Settings,
};
use tokio::runtime::Runtime;

use super::output;
use crate::{
    cloud::{Clouds, Preference},
    connection::{ClusterFlags, Connection, variable},
};

pub(super) struct Live {
    pub runtime: Runtime,
    pub connection: Connection,
    pub clouds: Clouds,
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
        let _spinner = output::spinner("reading the cluster and its cloud");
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

        let settings = flags.settings(api)?;
        // In the operator's pod, a command should see what the operator sees.
        let preference = match variable("POD_NAME") {
            Some(_) => Preference::Secret,
            None => Preference::Environment,
        };
        let clouds = Clouds::new(client, &settings.namespace, Vec::new(), preference);
        let mut reader = Reader::new(
            |region, query, token| runtime.block_on(clouds.read_ec2(region, query, token)),
            |request| {
                std::thread::sleep(request.delay);
                runtime.block_on(clouds.send(request))
            },
        );
        let change = options.change.filter(|change| !change.is_empty());
        let changed = change.map(|change| change.applied_to(&cluster, settings.started));
        let world = World {
            now: settings.started,
            api: cluster,
            ..World::default()
        };
        let inspection = Inspection::of(world, settings.clone(), &mut reader);
        let changed = changed.map(|cluster| inspection.of_cluster(cluster, &mut reader));
        drop(reader);
        let live = Self {
            runtime,
            connection,
            clouds,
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
