//! A configuration, decoded once for each decision.

use std::sync::Arc;

use crate::{
    ApiVersion,
    api::{self, AUTO_FORWARDING, CONFIG_NAME, ConfigSpec, DRAIN, Invalid, REGION},
    bgp::Timer,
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
    // Annotations, or their defaults. An error holds a bad value.
    pub auto_forwarding: Result<bool, String>,
    pub draining: Result<bool, String>,
    pub hold_time: Result<Timer, String>,
}

impl Resource {
    /// The configuration that is served, and those that have any other name.
    pub fn read_all(ledger: &Ledger, api: ApiVersion) -> (Option<Self>, Vec<Self>) {
        let objects = ledger.objects(api.names().config_kind);
        let resources = objects.map(|(key, object)| {
            let mut resource = Self::read(api, key, object);
            resource.lifecycle.orphan |= ledger.is_orphaning(key);
            resource
        });
        let (mut served, misnamed): (Vec<_>, Vec<_>) =
            resources.partition(|found| found.key.name() == CONFIG_NAME);
        (served.pop(), misnamed)
    }

    /// The annotation's location, unless it came from another object by way of a backup. We write it
    /// after the finalizer, and it can differ from the spec only after an edit.
    pub fn own_noted_location(&self) -> Option<&Location> {
        let may_differ = self.lifecycle.has_finalizer && self.lifecycle.generation > 1;
        let noted = self.noted_location.as_ref();
        noted.filter(|_| may_differ || self.notes(self.location_in_spec.as_ref()))
    }

    /// Whether the annotation names this location, or both name none.
    pub fn notes(&self, location: Option<&Location>) -> bool {
        self.noted_location.as_ref().map(Location::annotation) == location.map(Location::annotation)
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
            auto_forwarding: metadata.flag(AUTO_FORWARDING).unwrap_or(Ok(true)),
            draining: metadata.flag(DRAIN).unwrap_or(Ok(true)),
            hold_time: metadata.hold_time(),
            noted_location: metadata
                .annotations
                .get(REGION)
                .map(|text| Location::from_annotation(text)),
        }
    }
}
