//! Gathers what `peerkeeper doctor` needs to know of AWS.

use std::collections::BTreeMap;

use futures::future::join_all;
use peerkeeper_protocol::{
    api::CloudSpec,
    cloud::{
        OwnerTag, Topology,
        aws::{Query, Region},
    },
    doctor::aws::{Attachments, Evidence, probes},
    model::Inspection,
};

use super::Ec2;

impl Ec2 {
    pub async fn evidence(
        &self,
        region: &Region,
        spec: &CloudSpec,
        tag: &OwnerTag,
        inspection: &Inspection,
    ) -> Evidence {
        let probes = probes(spec, tag, inspection);
        let dry_runs = probes
            .iter()
            .map(|(action, probe)| self.dry_run(region, *action, probe));
        let dry_runs = join_all(dry_runs).await;

        let count = async |query| match self.read(region, &query, None).await {
            Ok(page) => Ok(page.rows.len()),
            Err(error) => Err(error.failure),
        };
        let mut attachments = BTreeMap::new();
        if let Some(Topology::Aws(topology)) = &inspection.topology {
            for id in topology.servers.keys() {
                let found = Attachments {
                    associations: count(Query::Associations(id.clone())).await,
                    propagations: count(Query::Propagations(id.clone())).await,
                };
                attachments.insert(id.clone(), found);
            }
        }
        Evidence {
            dry_runs,
            attachments,
        }
    }
}
