//! Step 1: what is to be done about the configuration at all.

use super::observed::Resource;
use crate::{
    api::{ConfigSpec, Invalid},
    operator::{
        live_reads::Deletion,
        messages::{RemainingRoutings, RoutingsReport},
    },
};

#[derive(Debug, PartialEq)]
pub(super) enum Stage<'a> {
    /// It is being deleted, and what was created for it stays.
    Orphaning,
    /// It is being deleted, and no routing needs it any more.
    TearingDown,
    Invalid(&'a Invalid),
    Active {
        spec: &'a ConfigSpec,
        /// Whether anything may be changed. If not, the status is still kept up to date.
        acting: bool,
    },
}

/// `released` says that an earlier decision has finished tearing down. `deletion` is `None` unless
/// the configuration is being deleted.
pub(super) fn stage<'a>(
    resource: &'a Resource,
    routings: &RoutingsReport,
    deletion: Option<&Deletion>,
    released: bool,
) -> Stage<'a> {
    let lifecycle = &resource.lifecycle;
    let leaves_everything =
        lifecycle.orphan || !lifecycle.has_finalizer || deletion == Some(&Deletion::WithCrd);
    if lifecycle.deleting && leaves_everything {
        return Stage::Orphaning;
    }
    let remaining = remaining_routings(resource, routings);
    let has_routings = remaining.is_none_or(|remaining| remaining.count > 0);
    let is_needed = !released && (has_routings || deletion != Some(&Deletion::Asked));
    if lifecycle.deleting && !is_needed && !lifecycle.paused {
        return Stage::TearingDown;
    }
    match &resource.spec {
        Err(invalid) => Stage::Invalid(invalid),
        Ok(spec) => {
            // Unless a routing is known to remain, something may be missing because the last run was
            // tearing down.
            let may_be_tearing_down =
                lifecycle.deleting && remaining.is_none_or(|remaining| remaining.count == 0);
            let acting = lifecycle.has_finalizer && !lifecycle.paused && !may_be_tearing_down;
            Stage::Active { spec, acting }
        }
    }
}

/// `None` until the networks machine has counted them for this very configuration.
pub(super) fn remaining_routings<'a>(
    resource: &Resource,
    routings: &'a RoutingsReport,
) -> Option<&'a RemainingRoutings> {
    routings
        .remaining
        .as_ref()
        .filter(|remaining| remaining.asked_by == resource.lifecycle.uid)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::operator::config::samples::resource;

    fn counted(asked_by: &str, count: usize) -> RoutingsReport {
        let remaining = RemainingRoutings {
            asked_by: asked_by.into(),
            count,
            names: Vec::new(),
        };
        RoutingsReport {
            remaining: Some(remaining),
            ..RoutingsReport::default()
        }
    }

    /// For a deletion, if there is one, that somebody asked for.
    fn stage<'a>(resource: &'a Resource, routings: &RoutingsReport, released: bool) -> Stage<'a> {
        super::stage(resource, routings, Some(&Deletion::Asked), released)
    }

    fn deleted() -> Resource {
        let mut resource = resource();
        resource.lifecycle.deleting = true;
        resource
    }

    fn acting(stage: &Stage) -> bool {
        let Stage::Active { acting, .. } = stage else {
            panic!("{stage:?}")
        };
        *acting
    }

    #[test]
    fn it_acts_only_with_the_finalizer_on_and_no_pause() {
        let routings = RoutingsReport::default();
        let mut resource = resource();
        assert!(acting(&stage(&resource, &routings, false)));
        resource.lifecycle.paused = true;
        assert!(!acting(&stage(&resource, &routings, false)));
        resource.lifecycle.paused = false;
        resource.lifecycle.has_finalizer = false;
        assert!(!acting(&stage(&resource, &routings, false)));
    }

    #[test]
    fn a_deletion_waits_until_its_own_count_of_the_routings_is_zero() {
        assert!(!acting(&stage(
            &deleted(),
            &counted("a predecessor", 0),
            false
        )));
        assert!(acting(&stage(&deleted(), &counted("uid", 1), false)));
        assert_eq!(
            stage(&deleted(), &counted("uid", 0), false),
            Stage::TearingDown
        );
    }

    #[test]
    fn nothing_is_torn_down_unless_the_crd_is_seen_to_stay() {
        let (resource, routings) = (deleted(), counted("uid", 0));
        let unknown = Deletion::NotKnown(crate::status::Cause::NotRead("its CRD", None));
        assert!(!acting(&super::stage(
            &resource,
            &routings,
            Some(&unknown),
            false
        )));
        assert_eq!(
            super::stage(&resource, &routings, Some(&Deletion::WithCrd), false),
            Stage::Orphaning
        );
    }

    #[test]
    fn a_new_routing_does_not_revive_a_released_configuration() {
        assert_eq!(
            stage(&deleted(), &counted("uid", 1), true),
            Stage::TearingDown
        );
    }

    #[test]
    fn an_invalid_spec_does_not_stop_a_deletion() {
        let mut resource = deleted();
        resource.spec = Err(Invalid::new("spec", "wrong"));
        assert!(matches!(
            stage(&resource, &counted("uid", 1), false),
            Stage::Invalid(_)
        ));
        assert_eq!(
            stage(&resource, &counted("uid", 0), false),
            Stage::TearingDown
        );
    }
}
