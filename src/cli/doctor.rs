//! Gathers the evidence that `peerkeeper_protocol::doctor` judges.

use std::time::Duration;

use anyhow::Result;
use futures::{StreamExt, stream};
use k8s_openapi::api::authorization::v1::{
    ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec,
};
use peerkeeper_protocol::{
    api::{CloudSpec, ConfigSpec},
    cloud::Location,
    cluster::{Fact, INFRASTRUCTURE},
    diagnosis::{Change, Verdict},
    doctor::{self, Evidence, Right, aws},
    model::Inspection,
};
use serde_json::json;

use super::{
    live::{Live, Options},
    output::{self, Output, Report},
};
use crate::connection::{ClusterFlags, variable};

const DEADLINE: Duration = Duration::from_secs(10);
const REVIEWS_AT_ONCE: usize = 8;

async fn review(client: &kube::Client, right: Right) -> (Right, Option<bool>) {
    let source = right.source;
    let attributes = ResourceAttributes {
        group: source
            .api_version
            .split_once('/')
            .map(|(group, _)| group.into()),
        resource: Some(source.plural.into()),
        subresource: right.subresource.map(Into::into),
        namespace: right.namespace.clone(),
        name: right.name.clone(),
        verb: Some(right.verb.into()),
        ..Default::default()
    };
    let review = SelfSubjectAccessReview {
        spec: SelfSubjectAccessReviewSpec {
            resource_attributes: Some(attributes),
            ..Default::default()
        },
        ..Default::default()
    };
    let answer = tokio::time::timeout(
        DEADLINE,
        kube::Api::all(client.clone()).create(&Default::default(), &review),
    )
    .await;
    (
        right,
        answer
            .ok()
            .and_then(|reply| Some(reply.ok()?.status?.allowed)),
    )
}

async fn ask_aws(live: &Live, inspection: &Inspection, spec: &CloudSpec) -> Option<aws::Evidence> {
    let Location::Aws(region) = &spec.location else {
        return None;
    };
    let mut facts = inspection.cluster().facts_of(INFRASTRUCTURE.kind);
    let cluster = match facts.next() {
        Some((_, Fact::Cluster(id))) => Some(id.clone()),
        _ => live.settings.cluster_id.clone(),
    };
    let cluster = cluster.unwrap_or_else(|| "unknown".into());
    let tag = live.settings.api.names().owner_tag(&cluster);
    let ec2 = &live.clouds.ec2;
    Some(ec2.evidence(region, spec, &tag, inspection).await)
}

pub(super) fn run(
    flags: &ClusterFlags,
    change: &Change,
    impersonate: Option<&str>,
    output: Output,
) -> Result<Verdict> {
    let options = Options {
        change: Some(change),
        impersonate,
        may_lack_crds: true,
    };
    let (report, verdict) = report(&Live::read(flags, options)?, change, impersonate.is_some())?;
    output.print_report(&report)?;
    Ok(verdict)
}

/// `is_operator` says that the cluster was read as the operator's ServiceAccount.
pub(super) fn report(live: &Live, change: &Change, is_operator: bool) -> Result<(Report, Verdict)> {
    let (api, inspection) = (
        live.settings.api,
        live.changed.as_ref().unwrap_or(&live.inspection),
    );
    let spec = inspection.spec();
    let valid = spec.as_ref().and_then(|spec| spec.as_ref().ok());
    let spinner = output::spinner("trying each right");
    let (rights, aws) = live.runtime.block_on(async {
        let client = live.connection.client()?;
        let rights = stream::iter(doctor::rights(
            api,
            inspection.provider(),
            &live.settings.namespace,
        ))
        .map(|right| review(&client, right))
        .buffered(REVIEWS_AT_ONCE)
        .collect()
        .await;
        let aws = match valid.and_then(ConfigSpec::cloud) {
            Some(cloud) => ask_aws(live, inspection, cloud).await,
            None => None,
        };
        anyhow::Ok((rights, aws))
    })?;
    drop(spinner);

    let checks = Evidence {
        api,
        change,
        operator: &live.operator,
        current: &live.inspection,
        is_operator,
        is_in_pod: variable("POD_NAME").is_some(),
        rights,
        spec,
        inspection,
        aws,
    }
    .checks();
    let report = Report::new(json!({"checks": checks}), |screen| {
        for check in &checks {
            screen.check(check);
        }
    });
    Ok((report, Verdict::of_checks(&[], checks.iter())))
}
