//! Manifests that people wrote: checking them, and carrying them from v1alpha1 to v1beta1.

use std::sync::LazyLock;

use serde_json::{Map, Value, json};

use super::{ApiVersion, Invalid, REGION, RoutingSpec};
use crate::{object::ObjectKey, runtime::Source, text::clip};

const GROUP: &str = "networking.openshift.io/";
const TOP_LEVEL: [&str; 5] = ["apiVersion", "kind", "metadata", "spec", "status"];
const METADATA: [&str; 15] = [
    "name",
    "generateName",
    "namespace",
    "selfLink",
    "uid",
    "resourceVersion",
    "generation",
    "creationTimestamp",
    "deletionTimestamp",
    "deletionGracePeriodSeconds",
    "labels",
    "annotations",
    "ownerReferences",
    "finalizers",
    "managedFields",
];

/// A valid manifest of one of our four kinds.
#[derive(Clone, Debug)]
pub struct Resource {
    pub api: ApiVersion,
    pub source: Source,
    pub name: String,
    /// Its labels, annotations and spec.
    pub content: Value,
}

/// Generating them takes far longer than checking a manifest.
static CRDS: LazyLock<[Value; 2]> = LazyLock::new(|| ApiVersion::ALL.map(|api| json!(api.crds())));

impl Resource {
    pub fn key(&self) -> ObjectKey {
        self.source.key(&self.name)
    }

    pub fn is_configuration(&self) -> bool {
        self.source.kind == self.api.names().config_kind
    }

    /// `None` for a manifest of another kind.
    pub fn read(manifest: &Value) -> Result<Option<Self>, Invalid> {
        let kinds = ApiVersion::ALL.into_iter().flat_map(|api| {
            [
                (api, api.names().configs(), 0),
                (api, api.names().routings(), 1),
            ]
        });
        let kind = manifest["kind"].as_str().unwrap_or_default();
        let Some((api, source, crd)) = kinds
            .into_iter()
            .find(|(_, source, _)| source.kind.eq_ignore_ascii_case(kind))
        else {
            let in_our_group = manifest["apiVersion"]
                .as_str()
                .is_some_and(|version| version.starts_with(GROUP));
            let misspelt = in_our_group && kind.to_lowercase().contains("bgp");
            return if misspelt {
                Err(Invalid::new(
                    "kind",
                    format!("{kind:?} is not a kind of {}", manifest["apiVersion"]),
                ))
            } else {
                Ok(None)
            };
        };
        if kind != source.kind {
            return Err(Invalid::new("kind", format!("write {}", source.kind)));
        }
        if manifest["apiVersion"] != source.api_version {
            return Err(Invalid::new(
                "apiVersion",
                format!("a {kind} is {}", source.api_version),
            ));
        }
        only_fields("", manifest, &TOP_LEVEL)?;
        only_fields("metadata.", &manifest["metadata"], &METADATA)?;
        let name = manifest["metadata"]["name"]
            .as_str()
            .filter(|name| is_object_name(name));
        let name = name.ok_or_else(|| {
            Invalid::new(
                "metadata.name",
                "give a name of lower-case letters, digits, dots and hyphens",
            )
        })?;

        // kubectl drops nulls before the API server sees them.
        let mut content = json!({});
        let metadata = &manifest["metadata"];
        json_patch::merge(
            &mut content,
            &json!({"spec": manifest["spec"], "metadata": {"labels": metadata["labels"], "annotations": metadata["annotations"]}}),
        );
        let strings = json!({"additionalProperties": {"type": "string"}, "type": "object"});
        conforms(
            "metadata",
            &content["metadata"],
            &json!({"properties": {"labels": strings, "annotations": strings}}),
        )?;
        let crd = &CRDS[api as usize][crd];
        conforms(
            "spec",
            &content["spec"],
            &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"],
        )?;
        if source.kind == api.names().config_kind {
            api.config_spec(&content["spec"])?;
        } else if let RoutingSpec::Network(network) = api.routing_spec(&content["spec"])? {
            network.check_host_bits()?;
        }
        Ok(Some(Self {
            api,
            source,
            name: name.to_owned(),
            content,
        }))
    }
}

fn is_object_name(name: &str) -> bool {
    (1..=253).contains(&name.len())
        && name
            .chars()
            .all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-' || c == '.')
}

fn only_fields(prefix: &str, value: &Value, known: &[&str]) -> Result<(), Invalid> {
    let unknown = value
        .as_object()
        .into_iter()
        .flat_map(Map::keys)
        .find(|name| !known.contains(&name.as_str()));
    unknown.map_or(Ok(()), |name| {
        Err(Invalid::new(
            format!("{prefix}{}", clip(name, 100)),
            format!("unknown field; expected one of {}", known.join(", ")),
        ))
    })
}

/// Finds what decoding lets through: fields that the schema lacks, and lists that are too long for it.
fn conforms(path: &str, value: &Value, schema: &Value) -> Result<(), Invalid> {
    match (value, schema["type"].as_str()) {
        (Value::String(_), _) => Ok(()),
        (other, Some("string")) => Err(Invalid::new(
            clip(path, 200),
            format!("{other} must be a string; put it in quotes"),
        )),
        (Value::Object(fields), _) => {
            if let Some(properties) = schema["properties"].as_object() {
                only_fields(
                    &format!("{path}."),
                    value,
                    &properties.keys().map(String::as_str).collect::<Vec<_>>(),
                )?;
            }
            fields
                .iter()
                .filter(|(_, field)| !field.is_null())
                .try_for_each(|(name, field)| {
                    conforms(
                        &format!("{path}.{name}"),
                        field,
                        schema["properties"]
                            .get(name)
                            .unwrap_or(&schema["additionalProperties"]),
                    )
                })
        }
        (Value::Array(items), _) => match schema["maxItems"].as_u64() {
            Some(most) if items.len() as u64 > most => Err(Invalid::new(
                path,
                format!("has {} items, and may have {most}", items.len()),
            )),
            _ => items.iter().enumerate().try_for_each(|(at, item)| {
                conforms(&format!("{path}[{at}]"), item, &schema["items"])
            }),
        },
        _ => Ok(()),
    }
}

/// The v1beta1 manifest that means the same.
pub fn convert(resource: &Resource) -> Result<Value, Invalid> {
    let (from, to) = (resource.api.names(), ApiVersion::V1beta1.names());
    let is_config = resource.is_configuration();
    let mut manifest = resource.content.clone();
    let annotations =
        json!({"kubectl.kubernetes.io/last-applied-configuration": null, REGION: null});
    let kind = if is_config {
        to.config_kind
    } else {
        to.routing_kind
    };
    json_patch::merge(
        &mut manifest,
        &json!({"apiVersion": to.api_version, "kind": kind, "metadata": {"name": resource.name, "annotations": annotations}}),
    );
    if manifest["metadata"]["annotations"] == json!({}) {
        json_patch::merge(&mut manifest, &json!({"metadata": {"annotations": null}}));
    }
    if is_config && resource.api == ApiVersion::V1alpha1 {
        let spec = &resource.content["spec"];
        let (platform, groups) = if spec["aws"].is_null() {
            ("Manual", &spec["bgp"][from.groups_field])
        } else {
            ("AWS", &Value::Null)
        };
        json_patch::merge(
            &mut manifest,
            &json!({"spec": {"platform": platform, "bgp": {from.groups_field: null, to.groups_field: groups}}}),
        );
    }
    Resource::read(&manifest).map_err(|invalid| {
        Invalid::new(
            invalid.field.replace(to.groups_field, from.groups_field),
            format!("cannot be carried to v1beta1: {}", invalid.problem),
        )
    })?;
    Ok(manifest)
}
