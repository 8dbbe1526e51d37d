//! A configuration from its first sight to its deletion.

use std::{collections::BTreeSet, mem};

use serde_json::{Value, json};

use super::{Config, Decision, Memory, credentials, findings, frr_objects::owners};
use crate::{
    Time,
    api::{CONFIG_NAME, ConfigSpec, Details, Platform, REGION},
    cloud::{CredentialSource, Region, RouteServerId},
    cluster::{self, CREDENTIALS_REQUEST, CREDENTIALS_REQUESTS, FRR_CONFIGURATIONS, Metadata},
    object::{Object, ObjectKey, Shape, Wish},
    operator::{
        announcer,
        endpoint::{Orders, Prune},
        infancy::Infancy,
        networks::Gate,
        peer_sync::Scope,
        resource::{Life, unread, unwritable},
    },
    runtime::Availability,
    status::{Cause, Finding, Phase, Reason, Topic, assess},
};

impl Config {
    pub(super) fn decide_configurations(&mut self, decision: &mut Decision, now: Time) {
        let names = self.settings.api.names();
        let configurations: Vec<_> = self
            .ledger
            .objects(names.config_kind)
            .map(|(key, object)| (key.clone(), object.clone()))
            .collect();
        for (key, object) in configurations
            .iter()
            .filter(|(key, _)| key.name() != CONFIG_NAME)
        {
            let life = Life::of(object, &Metadata::of(object), names.config_finalizer);
            let assessment = assess(
                self.settings.api,
                object,
                vec![(Topic::Patched, Cause::InvalidName.into())],
                now,
            );
            decision.overview.problems.extend(
                assessment
                    .problems
                    .into_iter()
                    .map(|problem| (key.clone(), problem)),
            );
            let wish = Wish::about(&life.uid);
            let wish = if life.deleting {
                wish.finalizer(names.config_finalizer, false)
            } else {
                assessment.status.into_iter().fold(wish, Wish::status)
            };
            self.wish_of_resource(decision, key, wish, life.warnings(key, assessment.warnings));
        }
        match configurations
            .iter()
            .find(|(key, _)| key.name() == CONFIG_NAME)
        {
            Some((key, object)) => self.decide_configuration(decision, key, object, now),
            None => {
                self.abandoned |= mem::take(&mut self.memory).infancy.lasts(now);
                self.abandoned = self.abandoned && !self.remove_frr_objects(decision);
                decision.peering.gate = Gate::NoConfiguration;
                decision.commands.extend(self.cloud.look_at(None));
            }
        }
    }

    /// Warnings go with the wish that first states them.
    fn wish_of_resource(
        &mut self,
        decision: &mut Decision,
        key: &ObjectKey,
        wish: Wish,
        warnings: impl Iterator<Item = super::Command>,
    ) {
        if self.ledger.wish(key, wish.clone()) {
            decision.commands.extend(warnings);
        }
        decision.wishes.insert(key.clone(), wish);
    }

    fn decide_configuration(
        &mut self,
        decision: &mut Decision,
        key: &ObjectKey,
        object: &Object,
        now: Time,
    ) {
        let (api, names) = (self.settings.api, self.settings.api.names());
        let (content, metadata) = (object.content.value(), Metadata::of(object));
        let life = Life::of(object, &metadata, names.config_finalizer);
        let spec = api.config_spec(&content["spec"]);
        self.remember(decision, key, &life, &metadata, now);

        let unsupported = spec.as_ref().ok().and_then(|spec| {
            if let Platform::Unsupported(name) = &spec.platform {
                Some(name.clone())
            } else {
                None
            }
        });
        let remaining = self
            .routings
            .remaining
            .clone()
            .filter(|remaining| remaining.asked_by == life.uid);
        let unblocked = self.memory.released
            || remaining
                .as_ref()
                .is_some_and(|remaining| remaining.count == 0);
        decision.peering.leaving = life.deleting.then(|| life.uid.clone());
        decision.peering.unsupported.clone_from(&unsupported);
        let mut wish = Wish::about(&life.uid);

        let released = match (&spec, &unsupported) {
            _ if life.deleting && (life.orphan || !life.finalized) => {
                self.abandon(decision, &life, unsupported.is_some())
            }
            (_, Some(platform)) => {
                decision.commands.extend(self.cloud.look_at(None));
                decision.find(Topic::Patched, Cause::Unsupported(platform.clone()));
                decision.findings.extend(life.deleting.then(|| {
                    (
                        Topic::DeletionBlocked,
                        Cause::Unsupported(platform.clone()).into(),
                    )
                }));
                false
            }
            _ if life.deleting && unblocked && !life.paused => {
                self.tear_down(decision, &life, &content["spec"])
            }
            (Err(invalid), _) => {
                decision.commands.extend(self.cloud.look_at(None));
                decision.find(Topic::Applied, Cause::InvalidSpec(invalid.clone()));
                decision.peering = self.peering(decision, true);
                false
            }
            (Ok(spec), None) => {
                let noted = metadata
                    .annotations
                    .get(REGION)
                    .map(|region| Region::from(region.as_str()));
                // Until the routings are counted, what is missing may be missing because the last run removed it.
                let acting =
                    life.finalized && !life.paused && (!life.deleting || remaining.is_some());
                self.serve(decision, &life, spec, acting, noted.as_ref(), now);
                if !life.paused {
                    let note = json!({"metadata": {"annotations": {REGION: self.memory.region}}});
                    wish = wish
                        .finalizer(names.config_finalizer, true)
                        .shaped(Shape::amend(&note));
                    self.explain_unwritable(decision, key);
                }
                false
            }
        };
        self.memory.released = life.deleting && (released || self.memory.released);
        if released {
            decision
                .wishes
                .insert(key.clone(), wish.finalizer(names.config_finalizer, false));
            return;
        }
        if life.deleting
            && decision
                .findings
                .iter()
                .all(|(topic, _)| *topic != Topic::DeletionBlocked)
        {
            let blocked = remaining
                .filter(|remaining| remaining.count > 0)
                .map(|remaining| Cause::RoutingsRemain(remaining.names, remaining.count));
            match blocked.or(life.paused.then_some(Cause::Paused)) {
                Some(cause) => decision.find(Topic::DeletionBlocked, cause),
                None => decision.find(
                    Topic::DeletionBlocked,
                    Finding::Unknown(Cause::Unread("the routings", None)),
                ),
            }
        }
        self.state(
            decision,
            key,
            object,
            &life,
            wish,
            spec.ok().filter(|_| unsupported.is_none()),
            now,
        );
    }

    fn remember(
        &mut self,
        decision: &mut Decision,
        key: &ObjectKey,
        life: &Life,
        metadata: &Metadata,
        now: Time,
    ) {
        if self.memory.uid.as_ref() != Some(&life.uid) {
            let region = metadata
                .annotations
                .get(REGION)
                .map(|region| region.as_str().into());
            self.memory = Memory {
                uid: Some(life.uid.clone()),
                first_seen: now,
                region,
                ..Memory::default()
            };
            decision.commands.push(
                announcer::Event::Configuration(announcer::Subject {
                    key: key.clone(),
                    uid: life.uid.clone(),
                })
                .told(),
            );
        }
        let bare =
            self.ledger.availability(FRR_CONFIGURATIONS.kind).is_known() && !self.has_frr_objects();
        (self.memory.infancy, self.abandoned) = (self.memory.infancy.see(life, bare, now), false);
        let stage = (life.generation, life.paused, life.deleting);
        if mem::replace(&mut self.memory.stage, stage) != stage {
            self.cloud.recent_from = self.cloud.recent_from.max(now);
        }
    }

    /// Nothing is made until the finalizer and the region are on the resource, so if they cannot be written, say so.
    fn explain_unwritable(&self, decision: &mut Decision, key: &ObjectKey) {
        if let (Some(cause), Some((_, first))) = (
            unwritable(&self.ledger, key, Reason::PatchFailed),
            decision.findings.first_mut(),
        ) {
            *first = cause.into();
        }
    }

    #[expect(clippy::too_many_arguments)]
    fn state(
        &mut self,
        decision: &mut Decision,
        key: &ObjectKey,
        object: &Object,
        life: &Life,
        wish: Wish,
        spec: Option<ConfigSpec>,
        now: Time,
    ) {
        let api = self.settings.api;
        let assessment = assess(api, object, mem::take(&mut decision.findings), now);
        let details = Details {
            cloud: spec
                .as_ref()
                .is_none_or(|spec| matches!(spec.platform, Platform::Aws(_))),
            topology: self
                .cloud
                .topology()
                .filter(|topology| topology.missing.is_empty()),
            found_enabled: self.memory.found_enabled,
        };
        let wish = assessment
            .status
            .map(|status| api.config_fields(status, &details, &object.status))
            .into_iter()
            .fold(wish, Wish::status);

        let mut warnings = assessment.warnings;
        let quota = findings::naming(decision.overview.quotas.clone(), Cause::Quota)
            .map(|cause| cause.to_string());
        if !mem::replace(&mut self.memory.over_quota, quota.is_some())
            && let Some(message) = quota.filter(|message| !object.status.as_str().contains(message))
        {
            let problem = crate::status::Problem {
                condition: api.names().reconciled.into(),
                reason: "QuotaExceeded".into(),
                message,
            };
            decision.commands.extend(life.warnings(key, vec![problem]));
        }
        warnings.retain(|_| !life.paused);
        decision.wake_at(assessment.overdue_at);
        if assessment.phase == Phase::Ready {
            self.memory.infancy = Infancy::Over;
        }
        decision.overview.phase = Some(assessment.phase);
        decision.overview.problems.extend(
            assessment
                .problems
                .into_iter()
                .map(|problem| (key.clone(), problem)),
        );
        self.wish_of_resource(decision, key, wish, life.warnings(key, warnings));
    }

    /// Points peer-sync at a region. An error is why it cannot be.
    pub(super) fn look(
        &mut self,
        decision: &mut Decision,
        region: &Region,
        servers: Vec<RouteServerId>,
    ) -> Result<(), Finding> {
        let availability = self.seen.availability(&cluster::INFRASTRUCTURE);
        let looked = availability.is_known() || *availability == Availability::Forbidden;
        let cluster = self.seen.cluster.as_ref().or(self
            .settings
            .cluster_id
            .as_ref()
            .filter(|_| looked));
        let scope = cluster.map(|cluster| Scope {
            region: region.clone(),
            tag: self.settings.api.names().owner_tag(cluster),
            servers,
        });
        let result = match (&scope, looked) {
            (Some(_), _) => Ok(()),
            (None, true) => Err(Cause::NoClusterId.into()),
            (None, false) => Err(Finding::Unknown(unread(
                "Infrastructure/cluster",
                availability,
            ))),
        };
        decision.commands.extend(self.cloud.look_at(scope));
        result
    }

    pub(super) fn request_credentials(&mut self, decision: &mut Decision, life: &Life) {
        if self
            .cloud
            .view()
            .is_some_and(|view| view.credentials == CredentialSource::Secret)
        {
            decision
                .commands
                .extend(self.watch(CREDENTIALS_REQUESTS.kind));
            if self.ledger.is_listed(CREDENTIALS_REQUESTS.kind) {
                let (key, names) = (
                    CREDENTIALS_REQUESTS.key(CREDENTIALS_REQUEST),
                    self.settings.api.names(),
                );
                let owners = owners(names, life, self.ledger.get(&key).map(AsRef::as_ref));
                decision.wishes.insert(
                    key,
                    Wish::default().shaped(credentials::request(&self.settings, names, &owners)),
                );
            }
        }
    }

    /// Removes every peer of ours from a region. `None` once a listing shows that none is left, and none can appear.
    pub(super) fn clear_region(
        &mut self,
        decision: &mut Decision,
        region: &Region,
        acting: bool,
    ) -> Option<Finding> {
        if let Err(finding) = self.look(decision, region, Vec::new()) {
            return Some(finding);
        }
        self.cloud.recent_from = self
            .cloud
            .recent_from
            .max(self.settings.past_is_listed_at());
        if acting {
            decision.sweep = Orders {
                prune: Prune::AllBut(BTreeSet::new()),
                ..Orders::default()
            };
        }
        // Even a failed peer gets its one attempt at deletion.
        let swept = self.cloud.ours().all(|(id, _)| {
            self.cloud
                .endpoints
                .get(id)
                .is_some_and(|delegate| delegate.orders == decision.sweep)
        });
        let alive: BTreeSet<_> = self
            .cloud
            .ours()
            .filter(|(_, peer)| peer.state.is_alive())
            .map(|(_, peer)| peer.address)
            .collect();
        let mut causes = findings::cloud_failures(&self.cloud, &[]);
        causes.extend(findings::naming(alive, Cause::Removing));
        let finding = if causes.is_empty() {
            Finding::Unknown(Cause::Unread("the peers", None))
        } else {
            Finding::Seen(causes)
        };
        (!(swept && self.cloud.is_clear())).then_some(finding)
    }

    /// Leaves all that was made, once the garbage collector has no claim on it. Returns whether that is so.
    fn abandon(&mut self, decision: &mut Decision, life: &Life, untouchable: bool) -> bool {
        decision.commands.extend(self.cloud.look_at(None));
        decision.find(Topic::DeletionBlocked, Cause::CleaningUp);
        decision.peering.gate = Gate::NoConfiguration;
        let names = self.settings.api.names();
        let mut done = self.ledger.availability(FRR_CONFIGURATIONS.kind).is_known();
        for key in self
            .ledger
            .keys(FRR_CONFIGURATIONS.kind)
            .chain(self.ledger.keys(CREDENTIALS_REQUESTS.kind))
        {
            let owned = |object: &&std::sync::Arc<Object>| {
                Metadata::of(object)
                    .owner_references
                    .iter()
                    .any(|owner| owner["uid"] == life.uid.as_str())
            };
            let object = self.ledger.get(key).filter(owned);
            if let Some(object) = object {
                let disowned =
                    json!({"metadata": {"ownerReferences": owners(names, life, Some(object))}});
                decision
                    .wishes
                    .extend((life.finalized && !untouchable).then(|| {
                        (
                            key.clone(),
                            Wish::about(&object.uid).shaped(Shape::amend(&disowned)),
                        )
                    }));
            }
            done &= object.is_none() && self.ledger.is_settled(key) && !self.wished.contains(key);
        }
        done || untouchable || !life.finalized
    }

    /// Returns whether they are confirmed gone.
    fn remove_frr_objects(&self, decision: &mut Decision) -> bool {
        let manager = self.settings.api.names().manager;
        let mut done = self.ledger.availability(FRR_CONFIGURATIONS.kind).is_known();
        for key in self.ledger.keys(FRR_CONFIGURATIONS.kind) {
            let ours = self
                .existing
                .get(key.name())
                .is_some_and(|stored| stored.manager.as_deref() == Some(manager));
            let object = self.ledger.get(key).filter(|_| ours);
            decision
                .wishes
                .extend(object.map(|object| (key.clone(), Wish::delete(&object.uid))));
            done &= object.is_none() && self.ledger.is_settled(key) && !self.wished.contains(key);
        }
        done
    }

    /// Removes all that was made. Returns whether it is all confirmed gone.
    fn tear_down(&mut self, decision: &mut Decision, life: &Life, spec: &Value) -> bool {
        self.memory.groups.clear();
        decision.peering.gate = Gate::NotApplied;
        let mut causes = vec![Cause::CleaningUp];
        let mut done = self.remove_frr_objects(decision);
        let objects = self.ledger.keys(FRR_CONFIGURATIONS.kind);
        causes.extend(objects.filter_map(|key| unwritable(&self.ledger, key, Reason::ApplyFailed)));
        // The spec is read leniently: it need not be valid for its peers to be found.
        match self
            .memory
            .region
            .clone()
            .or_else(|| spec["aws"]["region"].as_str().map(Into::into))
        {
            Some(region) => {
                let left = self.clear_region(decision, &region, true);
                self.request_credentials(decision, life);
                done &= left.is_none();
                if let Some(Finding::Seen(seen)) = left {
                    causes.extend(seen);
                }
            }
            None => decision.commands.extend(self.cloud.look_at(None)),
        }
        decision.find(Topic::DeletionBlocked, Finding::Seen(causes));
        done
    }
}
