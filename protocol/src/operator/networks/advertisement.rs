//! The one RouteAdvertisements that all our networks share.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::LazyLock,
};

use super::{
    entry::Tally,
    observed::{AdvertisementState, Observed},
};
use crate::{
    ApiVersion,
    cluster::{ADVERTISEMENTS, CUDNS, Metadata, Selector, network_ref, ovn},
    object::{Ledger, ObjectKey, Shape, Uid, Wish},
};

pub(super) fn key(api: ApiVersion) -> ObjectKey {
    ADVERTISEMENTS.key(api.names().advertisement)
}

/// The selectors by which other people's advertisements pick networks.
pub(super) fn foreign_selectors(ledger: &Ledger, api: ApiVersion) -> Vec<Selector> {
    let ours = key(api);
    let others = ledger
        .objects(ADVERTISEMENTS.kind)
        .filter(|(key, _)| **key != ours && !network_ref::is_name(key.name()));
    others
        .flat_map(|(_, object)| ovn::advertisement_selectors(object))
        .collect()
}

/// An advertisement that selects every FRRConfiguration stays so while OVN copies somebody else's for
/// it, since routes may depend on that copy. Returns those objects, or `None` if it is to be narrow.
fn wide_for(observed: &Observed) -> Option<BTreeSet<String>> {
    let names = observed.api.names();
    let stored = |name| observed.ledger.get(&ADVERTISEMENTS.key(name));
    let ours = stored(names.advertisement);
    if ours.is_some_and(|ours| !ovn::selects_every_source(ours)) {
        return None;
    }
    let predecessor = names.predecessor.map(|previous| previous.advertisement);
    let wide: Vec<&str> = predecessor
        .into_iter()
        .chain([names.advertisement])
        .filter(|name| stored(name).is_some_and(|object| ovn::selects_every_source(object)))
        .collect();
    let Some(copied) = &observed.peering.foreign_sources else {
        let last = observed.advertisement.wide_for.clone();
        return last.or((!wide.is_empty()).then(BTreeSet::new));
    };
    let sources = wide.into_iter().filter_map(|name| copied.get(name));
    let sources: BTreeSet<String> = sources.flatten().cloned().collect();
    if !sources.is_empty() {
        return Some(sources);
    }
    // While it is being made again, the lack of copies proves nothing.
    let is_accepted =
        ours.is_some_and(|ours| ovn::advertisement_verdict(ours) == ovn::Verdict::Accepted);
    let last = observed.advertisement.wide_for.clone();
    last.filter(|last| !last.is_empty() && !is_accepted)
}

fn shape(observed: &Observed, is_wide: bool) -> Shape {
    // The usual one is needed at every step, and building it would be most of a step's work.
    static NARROW: LazyLock<BTreeMap<&str, Shape>> = LazyLock::new(|| {
        let managers = ApiVersion::ALL.map(|api| api.names().manager);
        let narrow = |manager| {
            (
                manager,
                ovn::advertisement_shape(manager, ovn::Sources::Ours),
            )
        };
        managers.map(narrow).into()
    });
    let manager = observed.api.names().manager;
    if !is_wide {
        return NARROW[manager].clone();
    }
    let stored = observed.ledger.get(&key(observed.api));
    let sources = if stored.is_some_and(|stored| ovn::selects_drained_nodes(stored)) {
        ovn::Sources::AllButDrainedNodes
    } else {
        ovn::Sources::All
    };
    ovn::advertisement_shape(manager, sources)
}

/// It exists while a routing keeps a network, and goes with the last network of ours.
pub(super) fn wish(observed: &Observed, networks: Tally) -> Wish {
    let manager = observed.api.names().manager;
    let may_write = kinds_are_known(observed) && observed.ledger.is_listed(ADVERTISEMENTS.kind);
    if !may_write {
        return Wish::default();
    }
    if networks.kept > 0 {
        return Wish::default().shaped(shape(observed, wide_for(observed).is_some()));
    }
    match uid_if_managed(observed.ledger, &key(observed.api), manager) {
        Some(uid) if networks.ours == 0 => Wish::delete(uid),
        Some(_) | None => Wish::default(),
    }
}

pub(super) fn state(observed: &Observed, networks: Tally) -> AdvertisementState {
    let ledger = observed.ledger;
    let key = key(observed.api);
    let manager = observed.api.names().manager;
    let wide_for = wide_for(observed);
    let shape = shape(observed, wide_for.is_some());
    let as_wanted = ledger.get(&key).filter(|_| ledger.has_shape(&key, &shape));
    let is_gone = networks.ours == 0
        && kinds_are_known(observed)
        && uid_if_managed(ledger, &key, manager).is_none()
        && ledger.is_settled(&key);
    AdvertisementState {
        verdict: as_wanted.map(|object| ovn::advertisement_verdict(object)),
        failure: ledger.trouble(&key).map(|trouble| trouble.message.clone()),
        awaits_deletion: networks.ours == 0 && !is_gone,
        wide_for: wide_for.filter(|_| !is_gone),
    }
}

/// Whether OVN may be announcing its networks. It goes on doing so after it has refused a change.
pub(super) fn may_announce(ledger: &Ledger, advertisement: &ObjectKey) -> bool {
    let stored = ledger.get(advertisement);
    stored.is_some_and(|object| {
        !matches!(ovn::advertisement_verdict(object), ovn::Verdict::Pending(_))
    })
}

/// What to do about the previous API version's advertisement.
pub(super) struct Inherited {
    pub key: ObjectKey,
    pub wish: Wish,
    /// Whether that API version's routings have to be followed.
    pub needs_other_version: bool,
}

/// It goes once ours works, and no routing of its API version is left to want it.
pub(super) fn inherited(observed: &Observed, ours: &AdvertisementState) -> Option<Inherited> {
    let previous = observed.api.names().predecessor?;
    let key = ADVERTISEMENTS.key(previous.advertisement);
    let ours_works = ours.verdict == Some(ovn::Verdict::Accepted);
    let replaced = uid_if_managed(observed.ledger, &key, previous.manager).filter(|_| ours_works);
    let is_unwanted =
        observed.other_version.availability.is_known() && observed.other_version.is_empty();
    let wish = replaced
        .filter(|_| is_unwanted)
        .map(Wish::delete)
        .unwrap_or_default();
    Some(Inherited {
        key,
        wish,
        needs_other_version: replaced.is_some(),
    })
}

fn kinds_are_known(observed: &Observed) -> bool {
    [ADVERTISEMENTS, CUDNS]
        .iter()
        .all(|source| observed.ledger.availability(source.kind).is_known())
}

fn uid_if_managed<'a>(ledger: &'a Ledger, key: &ObjectKey, manager: &str) -> Option<&'a Uid> {
    let object = ledger.get(key)?;
    Metadata::of(object)
        .is_managed_by(manager)
        .then_some(&object.uid)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{
        api::{MANAGED_BY, Names},
        operator::{
            networks::samples::Cluster,
            samples::{object, store},
        },
    };

    fn with_advertisement_of(names: &Names) -> Cluster {
        let mut cluster = Cluster::new();
        let content = json!({"metadata": {"labels": {MANAGED_BY: names.manager}}});
        store(
            &mut cluster.ledger,
            &ADVERTISEMENTS.key(names.advertisement),
            Some(object("uid", &content)),
        );
        cluster
    }

    #[test]
    fn it_is_kept_for_a_kept_network_left_for_an_orphan_and_deleted_after_the_last() {
        let cluster = with_advertisement_of(ApiVersion::V1beta1.names());
        let wish = |ours, kept| {
            wish(
                &cluster.observed(),
                Tally {
                    ours,
                    kept,
                    ..Tally::default()
                },
            )
        };
        assert!(wish(1, 1).shape.is_some());
        assert_eq!(wish(1, 0), Wish::default());
        assert_eq!(wish(0, 0), Wish::delete(&"uid".into()));
        assert!(state(&cluster.observed(), Tally::default()).awaits_deletion);
    }

    #[test]
    fn a_wide_one_is_narrowed_unless_ovn_copies_a_foreign_object_for_it() {
        let names = ApiVersion::V1beta1.names();
        let mut cluster = with_advertisement_of(names);
        assert_eq!(wide_for(&cluster.observed()), None);

        let sources = BTreeSet::from(["mine".to_owned()]);
        let copied_for = |name: &str| Some([(name.to_owned(), sources.clone())].into());
        cluster.peering.foreign_sources = copied_for("someone-elses");
        assert_eq!(wide_for(&cluster.observed()), None);
        cluster.peering.foreign_sources = copied_for(names.advertisement);
        assert_eq!(wide_for(&cluster.observed()).as_ref(), Some(&sources));
        cluster.peering.foreign_sources = None;
        assert!(wide_for(&cluster.observed()).is_some());
    }

    #[test]
    fn a_new_one_is_wide_if_the_inherited_one_has_to_be() {
        let previous = ApiVersion::V1alpha1.names();
        let mut cluster = with_advertisement_of(previous);
        cluster.peering.foreign_sources = Some(
            [(
                previous.advertisement.to_owned(),
                ["mine".to_owned()].into(),
            )]
            .into(),
        );
        assert!(wide_for(&cluster.observed()).is_some());
    }

    #[test]
    fn the_inherited_one_goes_only_once_ours_works_and_its_routings_are_gone() {
        let mut cluster = with_advertisement_of(ApiVersion::V1alpha1.names());
        let is_deleted = |cluster: &Cluster, ours: &AdvertisementState| {
            inherited(&cluster.observed(), ours).unwrap().wish != Wish::default()
        };
        assert!(!is_deleted(&cluster, &AdvertisementState::default()));
        assert!(is_deleted(&cluster, &cluster.advertisement));
        cluster
            .other_version
            .set(ObjectKey::new("Other", None, "old"), Some("blue".into()));
        assert!(!is_deleted(&cluster, &cluster.advertisement));
    }
}
