//! The two API versions of peerkeeper's resources. Each is a translation to one model, and a table of names.

mod azure;
mod convert;
mod gcp;
mod names;
mod ranges;
mod routing;
mod schema;
mod spec;
mod v1alpha1;
mod v1beta1;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, JSON,
};
use kube::CustomResourceExt;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

pub use convert::{Resource, convert};
pub use names::*;
pub use ranges::RangeWarning;
pub(crate) use schema::is_name_part;
pub use spec::*;

use crate::{
    cloud::Location,
    object::{Json, Status},
    text::clip,
};

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    strum::Display,
    strum::EnumString,
)]
#[strum(serialize_all = "lowercase")]
pub enum ApiVersion {
    #[default]
    V1alpha1,
    V1beta1,
}

impl ApiVersion {
    pub const ALL: [Self; 2] = [Self::V1alpha1, Self::V1beta1];

    pub fn names(self) -> &'static Names {
        match self {
            Self::V1alpha1 => &V1ALPHA1,
            Self::V1beta1 => &V1BETA1,
        }
    }

    pub fn other(self) -> Self {
        match self {
            Self::V1alpha1 => Self::V1beta1,
            Self::V1beta1 => Self::V1alpha1,
        }
    }

    pub fn crds(self) -> Vec<CustomResourceDefinition> {
        let crds = match self {
            Self::V1alpha1 => vec![
                v1alpha1::CUDNBgpConfig::crd(),
                v1alpha1::CUDNBgpRouting::crd(),
            ],
            Self::V1beta1 => vec![
                v1beta1::BGPCloudConfiguration::crd(),
                routing::BGPRouting::crd(),
            ],
        };
        crds.into_iter().map(with_default_status).collect()
    }

    pub fn config_spec(self, spec: &Value) -> Result<ConfigSpec, Invalid> {
        match self {
            Self::V1alpha1 => read::<v1alpha1::ConfigSpec>(spec)?.try_into(),
            Self::V1beta1 => read::<v1beta1::ConfigSpec>(spec)?.try_into(),
        }
    }

    pub fn routing_spec(self, spec: &Value) -> Result<RoutingSpec, Invalid> {
        match self {
            Self::V1alpha1 => read::<v1alpha1::RoutingSpec>(spec)?.try_into(),
            Self::V1beta1 => read::<routing::RoutingSpec>(spec)?.try_into(),
        }
    }

    /// Adds the configuration's status fields that only this API version has.
    pub(crate) fn config_fields(self, status: Status, details: &Details, stored: &Json) -> Status {
        match self {
            Self::V1alpha1 => v1alpha1::config_fields(status, details),
            Self::V1beta1 => v1beta1::config_fields(status, details, stored),
        }
    }
}

/// Generic health checks pass a resource that has no status. With this default, one that the
/// operator has yet to see is plainly behind its spec.
fn with_default_status(mut crd: CustomResourceDefinition) -> CustomResourceDefinition {
    let schemas = crd.spec.versions.iter_mut().filter_map(|version| {
        let root = version.schema.as_mut()?.open_api_v3_schema.as_mut()?;
        root.properties.as_mut()?.get_mut("status")
    });
    for status in schemas {
        status.default = Some(JSON(json!({"observedGeneration": -1})));
    }
    crd
}

/// Where a configuration's spec says that its peers are. The rest of it need not be valid.
pub(crate) fn location_in(spec: &Value) -> Option<Location> {
    fn of<T: DeserializeOwned + TryInto<CloudSpec>>(block: &Value) -> Option<Location> {
        Some(T::deserialize(block).ok()?.try_into().ok()?.location)
    }
    let region = spec["aws"]["region"].as_str();
    let aws = region.map(|region| Location::Aws(region.into()));
    aws.or_else(|| of::<azure::Azure>(&spec["azure"]))
        .or_else(|| of::<gcp::Gcp>(&spec["gcp"]))
}

fn read<T: DeserializeOwned>(spec: &Value) -> Result<T, Invalid> {
    serde_path_to_error::deserialize(spec).map_err(|error| {
        let field = match error.path().to_string().as_str() {
            "." => "spec".to_owned(),
            path => format!("spec.{path}"),
        };
        Invalid {
            field: clip(&field, 200),
            problem: clip(&error.inner().to_string(), 300),
        }
    })
}
