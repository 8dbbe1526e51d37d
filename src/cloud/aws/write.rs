use aws_sdk_ec2::{
    Client, Config,
    config::retry::RetryConfig,
    types::{
        AttributeBooleanValue, ResourceType, RouteServerBgpOptionsRequest, Tag, TagSpecification,
    },
};
use peerkeeper_protocol::cloud::{
    Receipt,
    aws::{OWNER_TAG, Write},
};

use super::Failed;

/// Sends one write, once. A create has no idempotency token, and the SDK's retries would pass the throttle by.
pub(super) async fn send(
    ec2: &Client,
    write: &Write,
    extra_tags: &[(String, String)],
    dry_run: Option<bool>,
) -> Result<Option<Receipt>, Failed> {
    macro_rules! once {
        ($call:expr) => {
            $call
                .set_dry_run(dry_run)
                .customize()
                .config_override(Config::builder().retry_config(RetryConfig::disabled()))
                .send()
                .await?
        };
    }
    let tag = |key: &str, value: &str| Tag::builder().key(key).value(value).build();
    match write {
        Write::CreatePeer {
            endpoint,
            address,
            options,
            tag: owner,
        } => {
            let tags = [tag(OWNER_TAG, owner)]
                .into_iter()
                .chain(extra_tags.iter().map(|(key, value)| tag(key, value)));
            let tags = TagSpecification::builder()
                .resource_type(ResourceType::RouteServerPeer)
                .set_tags(Some(tags.collect()));
            let options = RouteServerBgpOptionsRequest::builder()
                .peer_asn(options.asn.0.into())
                .peer_liveness_detection(options.liveness.to_string().as_str().into());
            let create = ec2
                .create_route_server_peer()
                .route_server_endpoint_id(endpoint.as_str())
                .peer_address(address.to_string());
            let reply = once!(
                create
                    .bgp_options(options.build())
                    .tag_specifications(tags.build())
            );
            return Ok(reply
                .route_server_peer()
                .and_then(|peer| peer.route_server_peer_id())
                .map(|id| Receipt::Created(id.into())));
        }
        Write::DeletePeer { peer, .. } => {
            once!(
                ec2.delete_route_server_peer()
                    .route_server_peer_id(peer.as_str())
            );
        }
        Write::TagPeer {
            peer, tag: owner, ..
        } => {
            once!(
                ec2.create_tags()
                    .resources(peer.as_str())
                    .tags(tag(OWNER_TAG, owner))
            );
        }
        Write::DisableSourceDestCheck { interface, .. } => {
            let off = AttributeBooleanValue::builder().value(false).build();
            once!(
                ec2.modify_network_interface_attribute()
                    .network_interface_id(interface.as_str())
                    .source_dest_check(off)
            );
        }
    }
    Ok(None)
}
