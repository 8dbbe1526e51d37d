//! A configuration, decoded once for each decision.

use std::sync::Arc;

use crate::{
    ApiVersion,
    api::{self, CONFIG_NAME, ConfigSpec, Invalid, REGION},
    cloud::Location,
    cluster::Metadata,
    object::{Ledger, Object, ObjectKey},
    operator::resource::Lifecycle,
};

pub struct Resource {
    pub key: ObjectKey,
    pub object: Arc<Object>,
    pub lifecycle: Lifecycle,
    pub spec: Result<ConfigSpec, Invalid>,
    /// Where the spec says that the peers are, even if it is otherwise invalid.
    pub location_in_spec: Option<Location>,
    /// Where its annotation says that they are.
    pub noted_location: Option<Location>,
}

impl Resource {
    /// The configuration that is served, and those that have any other name.
    pub fn read_all(ledger: &Ledger, api: ApiVersion) -> (Option<Self>, Vec<Self>) {
        let objects = ledger.objects(api.names().config_kind);
        let resources = objects.map(|(key, object)| Self::read(api, key, object));
        let (mut served, misnamed): (Vec<_>, Vec<_>) =
            resources.partition(|found| found.key.name() == CONFIG_NAME);
        (served.pop(), misnamed)
    }

    pub fn read(api: ApiVersion, key: &ObjectKey, object: &Arc<Object>) -> Self {
        let content = object.content.value();
        let metadata = Metadata::of(object);
        Self {
            key: key.clone(),
            object: object.clone(),
            lifecycle: Lifecycle::of(object, &metadata, api.names().config_finalizer),
            spec: api.config_spec(&content["spec"]),
            location_in_spec: api::location_in(&content["spec"]),
            noted_location: metadata
                .annotations
                .get(REGION)
                .map(|text| Location::from_annotation(text)),
        }
    }
}
