//! The manifests that `plan` and `doctor` are given, and what applying or deleting them does to the cluster.

use std::{collections::BTreeMap, sync::Arc};

use serde::Deserialize;
use serde_json::{Value, json};

use super::ResourceProblem;
use crate::{
    Time,
    api::{
        ANNOTATION_PREFIX, AUTO_FORWARDING, DRAIN, HOST_ROUTES, Invalid, ORPHAN, PAUSED, REGION,
        Resource, RoutingSpec, location_in,
    },
    cloud::Location,
    cluster::{Fact, Metadata, NAMESPACES, PRIMARY_NAMESPACES, VMS, WORKLOADS, ovn},
    labels::Labels,
    model::ApiServer,
    object::ObjectKey,
    runtime::Availability,
    status::Cause,
    text::{few, printable},
};

#[derive(Clone, Debug)]
pub struct Namespace {
    name: String,
    labels: Labels,
}

impl Namespace {
    /// `None` for a manifest of another kind.
    pub fn read(manifest: &Value) -> Result<Option<Self>, Invalid> {
        if manifest["kind"] != NAMESPACES.kind || manifest["apiVersion"] != NAMESPACES.api_version {
            return Ok(None);
        }
        let metadata = &manifest["metadata"];
        let name = metadata["name"]
            .as_str()
            .filter(|name| crate::api::is_name_part(name));
        let name = name.ok_or_else(|| {
            Invalid::new(
                "metadata.name",
                "give a name of lower-case letters, digits and hyphens",
            )
        })?;
        // The API server stores a label without a value as an empty one.
        let labels = Option::<BTreeMap<String, Option<String>>>::deserialize(&metadata["labels"])
            .map_err(|error| {
            Invalid::new(
                "metadata.labels",
                format!("{error}; put each value in quotes"),
            )
        })?;
        let labels = labels
            .into_iter()
            .flatten()
            .map(|(key, value)| (key, value.unwrap_or_default()));
        let own_name = ("kubernetes.io/metadata.name".to_owned(), name.to_owned());
        Ok(Some(Self {
            name: name.to_owned(),
            labels: labels.chain([own_name]).collect(),
        }))
    }

    /// The network that its label names, whether or not it can join one.
    pub(super) fn network(&self) -> Option<&str> {
        self.labels.get(ovn::NETWORK_LABEL).map(String::as_str)
    }

    fn is_too_late(&self, cluster: &ApiServer) -> bool {
        self.labels.contains_key(ovn::PRIMARY_LABEL)
            && cluster.namespaces.contains(&self.name)
            && !cluster
                .facts
                .contains_key(&PRIMARY_NAMESPACES.key(&self.name))
    }

    fn has(&self, key: &ObjectKey) -> bool {
        key.namespace() == Some(&self.name) && [WORKLOADS.kind, VMS.kind].contains(&key.kind())
    }
}

#[derive(Clone, Debug, Default)]
pub struct Change {
    pub resources: Vec<Resource>,
    pub namespaces: Vec<Namespace>,
    /// Whether they are deleted, and not applied.
    pub is_deletion: bool,
    /// Whether any manifest was given, even if only of other kinds.
    pub has_files: bool,
}

impl Change {
    pub fn is_empty(&self) -> bool {
        self.resources.is_empty() && self.namespaces.is_empty()
    }

    pub fn has_configuration(&self) -> bool {
        self.resources.iter().any(Resource::is_configuration)
    }

    /// The cluster afterwards. What the API server would refuse is left out.
    pub fn applied_to(&self, cluster: &ApiServer, now: Time) -> ApiServer {
        let mut after = cluster.clone();
        for resource in &self.resources {
            let (key, names) = (resource.key(), resource.api.names());
            if self.is_deletion {
                after.delete(&key);
                continue;
            }
            // The CRDs may be installed along with the first resources.
            after.unlisted.retain(|kind, availability| {
                *availability != Availability::Missing
                    || ![names.config_kind, names.routing_kind].contains(&kind.as_str())
            });
            if immutable_field(resource, cluster).is_none() {
                if after.objects.contains_key(&key) {
                    after.put(&key, &json!({"spec": null}), now);
                }
                after.put(&key, &resource.content, now);
            }
        }
        for namespace in &self.namespaces {
            let is_primary = !self.is_deletion && namespace.labels.contains_key(ovn::PRIMARY_LABEL);
            let network = namespace.network().filter(|_| is_primary);
            after.set_fact(
                &NAMESPACES.key(&namespace.name),
                network.map(|network| Fact::Namespace(network.into())),
            );
            let labels =
                is_primary.then(|| Fact::NamespaceLabels(Arc::new(namespace.labels.clone())));
            after.set_fact(&PRIMARY_NAMESPACES.key(&namespace.name), labels);
            if self.is_deletion {
                after.facts.retain(|key, _| !namespace.has(key));
            }
        }
        after
    }

    /// The problems that the operator would never get to see.
    pub(crate) fn refusals(&self, cluster: &ApiServer) -> Vec<ResourceProblem> {
        let mut problems = Vec::new();
        for resource in self.resources.iter().filter(|_| !self.is_deletion) {
            if let Some(field) = immutable_field(resource, cluster) {
                let message =
                    format!("The API server refuses this edit, because {field} cannot be changed.");
                problems.push(ResourceProblem::new(
                    resource.key(),
                    "Manifest",
                    "FieldImmutable",
                    message,
                ));
            }
        }
        for namespace in self
            .namespaces
            .iter()
            .filter(|namespace| !self.is_deletion && namespace.is_too_late(cluster))
        {
            let message = format!(
                "The namespace exists without the label {}, and OpenShift accepts that label only on a new namespace.",
                ovn::PRIMARY_LABEL
            );
            problems.push(ResourceProblem::new(
                NAMESPACES.key(&namespace.name),
                "Manifest",
                "FieldImmutable",
                message,
            ));
        }
        for namespace in self.namespaces.iter().filter(|_| self.is_deletion) {
            let pods = cluster
                .facts_of(WORKLOADS.kind)
                .filter(|(key, _)| namespace.has(key));
            let pods = few(pods.map(|(key, _)| printable(key.name())), ", ");
            if !pods.is_empty()
                && cluster
                    .facts
                    .contains_key(&PRIMARY_NAMESPACES.key(&namespace.name))
            {
                let message = format!(
                    "Deleting the namespace deletes its running pods and VMs: {pods}. Move or stop them first."
                );
                problems.push(ResourceProblem::new(
                    NAMESPACES.key(&namespace.name),
                    "Manifest",
                    "NamespaceInUse",
                    message,
                ));
            }
        }
        problems
    }

    /// The values of our annotations that the operator would ignore.
    pub(crate) fn bad_annotations(&self) -> Vec<ResourceProblem> {
        let mut problems = Vec::new();
        for resource in self.resources.iter().filter(|_| !self.is_deletion) {
            let metadata = metadata_of(resource);
            let flags = [PAUSED, ORPHAN, AUTO_FORWARDING, DRAIN, HOST_ROUTES].into_iter();
            let flags = flags
                .filter_map(|name| Some(Cause::BadAnnotation(name, metadata.flag(name)?.err()?)));
            for cause in flags.chain(metadata.hold_time().err().map(Cause::BadHoldTime)) {
                let message = cause.to_string().trim_start_matches("Warning: ").to_owned();
                problems.push(ResourceProblem::new(
                    resource.key(),
                    "Manifest",
                    "InvalidAnnotation",
                    message,
                ));
            }
        }
        problems
    }

    /// Whether applying a file removes an annotation that it lacks depends on who set it, which is not known.
    pub(super) fn kept_annotations(&self, cluster: &ApiServer) -> Vec<String> {
        let mut sentences = Vec::new();
        for resource in &self.resources {
            let stored = cluster
                .objects
                .get(&resource.key())
                .map(|object| Metadata::of(object));
            let in_file = metadata_of(resource).annotations;
            let names = stored.unwrap_or_default().annotations.into_keys();
            let kept = few(
                names.filter(|name| {
                    name.starts_with(ANNOTATION_PREFIX)
                        && name != REGION
                        && !in_file.contains_key(name)
                }),
                ", ",
            );
            if !kept.is_empty() {
                sentences.push(format!("{} has {kept} in the cluster and not in the file. The plan assumes that it stays.", resource.key()));
            }
        }
        sentences
    }

    /// The resources whose spec it changes, or that it creates or deletes.
    pub(crate) fn edited(&self, cluster: &ApiServer) -> impl Iterator<Item = ObjectKey> {
        let is_edited = |resource: &&Resource| {
            let (api, new) = (resource.api, &resource.content["spec"]);
            stored_spec(resource, cluster).is_none_or(|old| {
                self.is_deletion
                    || api.config_spec(&old).ok() != api.config_spec(new).ok()
                    || api.routing_spec(&old).ok() != api.routing_spec(new).ok()
            })
        };
        self.resources.iter().filter(is_edited).map(Resource::key)
    }

    /// The resources that are given more than once, with different contents.
    pub(super) fn contradictions(&self) -> Vec<ResourceProblem> {
        let mut first: BTreeMap<ObjectKey, &Value> = BTreeMap::new();
        let mut problems = Vec::new();
        for resource in &self.resources {
            if *first.entry(resource.key()).or_insert(&resource.content) != &resource.content {
                let message = format!(
                    "The files define {} more than once, in different ways. The last one would win.",
                    resource.key()
                );
                problems.push(ResourceProblem::new(
                    resource.key(),
                    "Manifest",
                    "DuplicateResource",
                    message,
                ));
            }
        }
        problems
    }
}

fn metadata_of(resource: &Resource) -> Metadata {
    Metadata::deserialize(&resource.content["metadata"]).unwrap_or_default()
}

fn stored_spec(resource: &Resource, cluster: &ApiServer) -> Option<Value> {
    Some(cluster.objects.get(&resource.key())?.content.value()["spec"].take())
}

/// The field that the CRD's rules keep from changing, if the resource changes one.
fn immutable_field(resource: &Resource, cluster: &ApiServer) -> Option<&'static str> {
    let (old, new) = (stored_spec(resource, cluster)?, &resource.content["spec"]);
    if resource.is_configuration() {
        let (Location::Aws(old), Location::Aws(new)) = (location_in(&old)?, location_in(new)?)
        else {
            return None;
        };
        return (old != new).then_some("spec.aws.region");
    }
    match (
        resource.api.routing_spec(&old).ok()?,
        resource.api.routing_spec(new).ok()?,
    ) {
        (RoutingSpec::Network(old), RoutingSpec::Network(new)) => {
            (old.name != new.name).then_some("spec.network.name")
        }
        (old, new) => (old != new).then_some("spec.networkRef"),
    }
}
