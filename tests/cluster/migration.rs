//! The two procedures of docs/migrating.md drop no session.

use std::fs;

use anyhow::Result;
use peerkeeper::sandbox::ec2::CREATE_TAGS;
use peerkeeper::sandbox::json::{condition, name_of};
use peerkeeper::sandbox::paths::{self, ADVERTISEMENTS, CRDS, NETWORKS};
use peerkeeper::sandbox::until;
use peerkeeper::sandbox::world::{
    AMAZON_ASN, LOCAL_ASN, NETWORK, SUBNET, ZONE_LABEL, ZONES, address,
};
use peerkeeper_protocol::ApiVersion;
use serde_json::{Value, json};

use crate::support::{
    MANAGED_BY, PROD, Rig, advertised_network, frr_configuration, names, stop, uids,
};

#[tokio::test(flavor = "multi_thread")]
async fn what_the_original_left_is_taken_as_it_is() -> Result<()> {
    let rig = Rig::start(ApiVersion::V1beta1).await?;
    leave_resources(&rig).await?;
    leave_generated_objects(&rig).await?;
    leave_peers(&rig);
    until("the original's sessions are up", async || rig.is_peered()).await?;

    let mark = rig.mark();
    rig.openshift.record_continuity();
    let operator = rig.launch("operator")?.start()?;
    rig.await_ready().await?;
    rig.await_rest().await?;

    let config = rig.config().await;
    for obsolete in ["DeletionBlocked", "VMHostRoutesConfigured"] {
        assert!(condition(&config, obsolete).is_null(), "{config:#}");
    }
    assert_eq!(
        condition(&config, "Audited")["status"],
        "True",
        "a third party's must stay"
    );
    assert_eq!(config["status"]["frrProviderOwnership"], "Owned");
    assert_eq!(
        config["metadata"]["finalizers"],
        json!([rig.api.names().config_finalizer])
    );
    let mut specs = rig.frr_configurations().await?;
    specs.extend(rig.rest.list(NETWORKS).await?);
    assert_eq!(specs.len(), 4);
    for object in specs {
        assert_eq!(
            object["metadata"]["generation"],
            1,
            "{} was rewritten",
            name_of(&object)
        );
    }
    rig.assert_no_cloud_writes(mark);
    rig.assert_no_node_was_cut_off();

    rig.delete_everything().await?;
    rig.finish([operator]).await
}

/// The status holds conditions of the original's that no longer apply, and a third party's.
async fn leave_resources(rig: &Rig) -> Result<()> {
    let names = rig.api.names();
    let mut config = rig.aws_config();
    config["metadata"]["finalizers"] = json!([names.config_finalizer]);
    rig.rest.apply(&config).await?;
    let conditions = [
        ("NetworkOperatorPatched", "Patched"),
        (names.reconciled, "Reconciled"),
        ("DeletionBlocked", "RoutingCRsExist"),
        ("VMHostRoutesConfigured", "Reconciled"),
        ("Audited", "Passed"),
    ]
    .map(|(kind, reason)| {
        json!({
            "type": kind,
            "status": "True",
            "reason": reason,
            "message": "left by another",
            "lastTransitionTime": "2026-01-01T00:00:00Z",
        })
    });
    let status =
        json!({"phase": "Ready", "frrProviderOwnership": "Owned", "conditions": conditions});
    rig.rest
        .patch(&rig.configs(), "cluster/status", &json!({"status": status}))
        .await?;

    let mut routing = rig.routing_manifest(NETWORK, &[SUBNET]);
    routing["metadata"]["finalizers"] = json!([names.routing_finalizer]);
    rig.add_namespace(NETWORK).await?;
    rig.rest.apply(&routing).await?;
    Ok(())
}

async fn leave_generated_objects(rig: &Rig) -> Result<()> {
    let mut objects = vec![advertised_network(NETWORK, SUBNET)];
    for (index, zone) in ZONES.into_iter().enumerate() {
        // In the order in which AWS happened to list them.
        let neighbors = [5, 4].map(|host| {
            json!({
                "address": address(index, host),
                "asn": AMAZON_ASN,
                "disableMP": true,
                "toReceive": {"allowed": {"mode": "all"}},
            })
        });
        let spec = json!({
            "nodeSelector": {"matchLabels": {"bgp_router": "true", ZONE_LABEL: zone}},
            "bgp": {"routers": [{"asn": LOCAL_ASN, "neighbors": neighbors}]},
        });
        objects.push(frr_configuration(&rig.frr_name(index + 1), &spec));
    }
    for mut object in objects {
        object["metadata"]["labels"][MANAGED_BY] = json!(rig.api.names().manager);
        rig.rest.apply(&object).await?;
    }
    Ok(())
}

fn leave_peers(rig: &Rig) {
    let tag = rig.tag();
    rig.ec2.with(|region| {
        for endpoint in region.endpoints.clone().into_values() {
            for instance in region.instances.clone().into_values() {
                if instance.zone == endpoint.zone {
                    let peer = region.add_peer(&endpoint.id, &instance.address, LOCAL_ASN);
                    peer.tags.insert("managed-by".to_owned(), tag.clone());
                }
            }
        }
        for instance in region.instances.values_mut() {
            instance.source_dest_check = false;
        }
    });
}

#[tokio::test(flavor = "multi_thread")]
async fn a_live_cluster_moves_from_v1alpha1_to_v1beta1() -> Result<()> {
    let (old, new) = (ApiVersion::V1alpha1, ApiVersion::V1beta1);
    let old_collections = [paths::routings(old), paths::configs(old)];
    let mut rig = Rig::start(old).await?;
    let operator = rig
        .converge_with(rig.launch("operator")?.flag("--api=v1alpha1"))
        .await?;
    let (peers, networks) = (rig.peer_ids(), rig.rest.list(NETWORKS).await?);
    let mark = rig.mark();
    rig.openshift.record_continuity();

    rig.plane.install_crds(new.crds()).await?;
    let mut resources: Vec<Value> = Vec::new();
    for collection in &old_collections {
        resources.extend(rig.rest.list(collection).await?);
    }
    let file = rig.plane.home().join("old.json").display().to_string();
    fs::write(
        &file,
        json!({"apiVersion": "v1", "kind": "List", "items": resources}).to_string(),
    )?;
    let converted = operator
        .launch
        .run(&["convert", "-f", file.as_str()])
        .await?
        .exited(0)?;
    rig.rest.apply_yaml(&converted.stdout).await?;

    let operator = stop(operator).await?.flag("--api=v1beta1").start()?;
    rig.api = new;
    rig.await_ready().await?;
    rig.await_rest().await?;
    assert_eq!(
        rig.frr_configurations().await?.len(),
        6,
        "the old ones stay with their resources"
    );
    assert_eq!(rig.rest.list(ADVERTISEMENTS).await?.len(), 2);

    for (collection, name) in old_collections.iter().zip([NETWORK, "cluster"]) {
        rig.rest
            .patch(collection, name, &json!({"metadata": {"finalizers": null}}))
            .await?;
        rig.rest.delete(collection, name).await?;
    }
    rig.await_gone(ADVERTISEMENTS, old.names().advertisement)
        .await?;
    until("only the new FRRConfigurations are left", async || {
        let left = rig.frr_configurations().await.unwrap_or_default();
        names(&left) == ["bgp-cc-1", "bgp-cc-2", "bgp-cc-3"]
    })
    .await?;
    for plural in [old.names().config_plural, old.names().routing_plural] {
        let crd = format!("{plural}.networking.openshift.io");
        rig.rest.delete(CRDS, &crd).await?;
        rig.await_gone(CRDS, &crd).await?;
    }
    rig.await_ready().await?;

    assert_eq!(rig.peer_ids(), peers);
    assert!(
        rig.ec2
            .writes_since(mark.calls)
            .iter()
            .all(|call| call.action == CREATE_TAGS)
    );
    assert_eq!(uids(&rig.rest.list(NETWORKS).await?), uids(&networks));
    let network = rig.rest.get(NETWORKS, PROD).await?;
    assert_eq!(
        network["metadata"]["labels"][MANAGED_BY],
        new.names().manager
    );
    rig.assert_no_node_was_cut_off();

    rig.delete_everything().await?;
    rig.finish([operator]).await
}
