//! `spec.gcp`. Doc comments on schema types are what `kubectl explain` shows.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{CloudSpec, Invalid};
use crate::cloud::{self, gcp};

/// The Cloud Router to peer with. Its addresses and its ASN are discovered.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Gcp {
    /// The project of the Cloud Router and of the nodes.
    #[schemars(length(min = 1))]
    project: String,
    /// The region of the Cloud Router.
    #[schemars(length(min = 1))]
    region: String,
    /// The name of the Cloud Router.
    #[schemars(length(min = 1))]
    cloud_router_name: String,
    ncc: Ncc,
    /// Whether router nodes get nested virtualization. That restarts a node, so it waits until the node is cordoned.
    #[serde(default = "yes")]
    enable_nested_virtualization: bool,
}

fn yes() -> bool {
    true
}

/// The Network Connectivity Center spokes that the router nodes are put in.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Ncc {
    /// The hub's name, or projects/PROJECT/locations/global/hubs/NAME.
    #[schemars(length(min = 1))]
    hub_name: String,
    /// The spokes are named PREFIX-0, PREFIX-1 and so on.
    #[schemars(length(min = 1))]
    spoke_prefix: String,
    /// Whether new spokes allow site-to-site data transfer.
    site_to_site_data_transfer: Option<bool>,
}

fn invalid(field: &str, value: &str, what: &str) -> Invalid {
    Invalid::new(
        format!("spec.gcp.{field}"),
        format!("{value:?} is not {what}"),
    )
}

fn name<T: From<String>>(field: &str, value: String) -> Result<T, Invalid> {
    if !gcp::is_name(&value) {
        return Err(invalid(
            field,
            &value,
            "a name of at most 63 letters, digits and hyphens",
        ));
    }
    Ok(value.into())
}

impl TryFrom<Gcp> for CloudSpec {
    type Error = Invalid;

    fn try_from(spec: Gcp) -> Result<Self, Invalid> {
        if !gcp::is_project(&spec.project) {
            return Err(invalid("project", &spec.project, "a project's ID"));
        }
        let hub = gcp::Hub::parse(&spec.ncc.hub_name, &spec.project).ok_or_else(|| {
            invalid(
                "ncc.hubName",
                &spec.ncc.hub_name,
                "a name, or projects/PROJECT/locations/global/hubs/NAME",
            )
        })?;
        let location = gcp::Location {
            project: spec.project.into(),
            region: name("region", spec.region)?,
            router: name("cloudRouterName", spec.cloud_router_name)?,
            hub,
            spoke_prefix: name("ncc.spokePrefix", spec.ncc.spoke_prefix)?,
            site_to_site: spec.ncc.site_to_site_data_transfer == Some(true),
        };
        Ok(Self {
            route_servers: vec![location.router.clone()],
            location: cloud::Location::Gcp(location),
            nested_virtualization: spec.enable_nested_virtualization,
        })
    }
}
