//! Completes the ClusterServiceVersion of `deploy/olm/listing.yaml`.

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::{VERSION, items, parse, text};

const FIRST_VERSION: &str = "0.1.0";
const EXAMPLES: [&str; 2] = [
    include_str!("../../deploy/examples/v1beta1/aws.yaml"),
    include_str!("../../deploy/examples/v1beta1/network.yaml"),
];

/// What OLM creates for the operator.
pub(crate) struct Install {
    pub deployment: Value,
    pub namespace_rules: Vec<Value>,
    pub cluster_rules: Vec<Value>,
}

pub(crate) fn complete<'a>(
    mut csv: Value,
    install: Install,
    crds: impl Iterator<Item = &'a Value>,
    image: &str,
) -> Result<Value> {
    let owned: Vec<Value> = crds.map(description).collect();
    let mut examples = parse(&EXAMPLES.join("---\n"))?;
    examples.retain(|example| owned.iter().any(|crd| crd["kind"] == example["kind"]));

    csv["metadata"]["name"] = format!("peerkeeper.v{VERSION}").into();
    let annotations = &mut csv["metadata"]["annotations"];
    annotations["alm-examples"] = serde_json::to_string_pretty(&examples)?.into();
    annotations["containerImage"] = image.into();
    // A mirror stands in only for images that are named by digest.
    annotations["features.operators.openshift.io/disconnected"] =
        image.contains('@').to_string().into();
    if VERSION != FIRST_VERSION {
        annotations["olm.skipRange"] = format!(">={FIRST_VERSION} <{VERSION}").into();
    }

    let spec = &mut csv["spec"];
    spec["version"] = VERSION.into();
    spec["customresourcedefinitions"] = json!({"owned": owned});
    spec["relatedImages"] = json!([{"name": "manager", "image": image}]);
    spec["install"] = strategy(install, image)?;
    Ok(csv)
}

fn description(crd: &Value) -> Value {
    let version = &crd["spec"]["versions"][0];
    json!({
        "name": crd["metadata"]["name"],
        "kind": crd["spec"]["names"]["kind"],
        "displayName": crd["spec"]["names"]["kind"],
        "version": version["name"],
        "description": version["schema"]["openAPIV3Schema"]["description"],
    })
}

fn strategy(install: Install, image: &str) -> Result<Value> {
    let mut deployment = install.deployment;
    let pod = &mut deployment["spec"]["template"]["spec"];
    let account = pod["serviceAccountName"].clone();
    let container = &mut pod["containers"][0];
    container["image"] = image.into();
    move_flags_to_variables(container)?;
    Ok(json!({
        "strategy": "deployment",
        "spec": {
            "deployments": [{
                "name": deployment["metadata"]["name"],
                "label": deployment["metadata"]["labels"],
                "spec": deployment["spec"],
            }],
            "permissions": [{"serviceAccountName": account, "rules": install.namespace_rules}],
            "clusterPermissions": [{"serviceAccountName": account, "rules": install.cluster_rules}],
        },
    }))
}

/// A Subscription can override a variable, but a flag would win over it.
fn move_flags_to_variables(container: &mut Value) -> Result<()> {
    let flags = container
        .as_object_mut()
        .and_then(|fields| fields.remove("args"));
    let mut variables = items(&container["env"]).to_vec();
    for flag in items(&flags.unwrap_or_default()) {
        let setting = text(flag)
            .strip_prefix("--")
            .with_context(|| format!("the argument {flag} is not --NAME or --NAME=VALUE"))?;
        let (name, value) = setting.split_once('=').unwrap_or((setting, "true"));
        let name = format!("PEERKEEPER_{}", name.to_uppercase().replace('-', "_"));
        variables.push(json!({"name": name, "value": value}));
    }
    container["env"] = variables.into();
    Ok(())
}
