//! Step 1: what is to be done about the configuration at all.

use super::observed::Resource;
use crate::{
    api::{ConfigSpec, Invalid, Platform},
    operator::messages::{RemainingRoutings, RoutingsReport},
};

#[derive(Debug, PartialEq)]
pub(super) enum Stage<'a> {
    /// It is being deleted, and what was created for it stays.
    Orphaning,
    /// It names this platform, so nothing is changed.
    Unsupported(&'a str),
    /// It is being deleted, and no routing needs it any more.
    TearingDown,
    Invalid(&'a Invalid),
    Active {
        spec: &'a ConfigSpec,
        /// Whether anything may be changed. If not, the status is still kept up to date.
        acting: bool,
    },
}

/// `released` says that an earlier decision has already asked for the finalizer's removal.
pub(super) fn stage<'a>(
    resource: &'a Resource,
    routings: &RoutingsReport,
    released: bool,
) -> Stage<'a> {
    let lifecycle = &resource.lifecycle;
    if lifecycle.deleting && (lifecycle.orphan || !lifecycle.has_finalizer) {
        return Stage::Orphaning;
    }
    if let Some(platform) = unsupported_platform(resource) {
        return Stage::Unsupported(platform);
    }
    let remaining = remaining_routings(resource, routings);
    let is_needed = !released && remaining.is_none_or(|remaining| remaining.count > 0);
    if lifecycle.deleting && !is_needed && !lifecycle.paused {
        return Stage::TearingDown;
    }
    match &resource.spec {
        Err(invalid) => Stage::Invalid(invalid),
        Ok(spec) => {
            // Until the routings are counted, something may be missing because the last run was
            // tearing down.
            let may_be_tearing_down = lifecycle.deleting && remaining.is_none();
            let acting = lifecycle.has_finalizer && !lifecycle.paused && !may_be_tearing_down;
            Stage::Active { spec, acting }
        }
    }
}

pub(super) fn unsupported_platform(resource: &Resource) -> Option<&str> {
    match &resource.spec.as_ref().ok()?.platform {
        Platform::Unsupported(name) => Some(name),
        Platform::Manual(_) | Platform::Cloud(_) => None,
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
            over_quota: false,
        }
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

    #[test]
    fn an_unsupported_platform_can_be_orphaned_but_not_torn_down() {
        let mut resource = deleted();
        resource.spec.as_mut().unwrap().platform = Platform::Unsupported("Other".into());
        assert_eq!(
            stage(&resource, &counted("uid", 0), false),
            Stage::Unsupported("Other")
        );
        resource.lifecycle.orphan = true;
        assert_eq!(
            stage(&resource, &counted("uid", 0), false),
            Stage::Orphaning
        );
    }
}
