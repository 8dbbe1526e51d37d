//! What happens to the objects of a configuration that is being deleted.

use std::collections::BTreeMap;

use serde_json::json;
use strum::IntoEnumIterator;

use super::{observed::Observed, owners::owner_references};
use crate::{
    cloud::Provider,
    cluster::{FRR_CONFIGURATIONS, Metadata, credentials_requests},
    object::{ObjectKey, Shape, Wish},
    operator::resource::Lifecycle,
};

pub(super) struct Cleanup {
    pub wishes: BTreeMap<ObjectKey, Wish>,
    /// Whether it is confirmed that nothing is left to do, and that no earlier wish can still land.
    pub is_done: bool,
}

pub(super) fn delete_frr_objects(observed: &Observed) -> Cleanup {
    let keys = observed.ledger.keys(FRR_CONFIGURATIONS.kind);
    clean_up(observed, keys, |key| {
        let object = observed.ledger.get(key)?;
        observed
            .is_our_frr_object(key.name())
            .then(|| Wish::delete(&object.uid))
    })
}

/// The garbage collector would leave it, since it has a second owner.
pub(super) fn delete_credentials_request(observed: &Observed) -> Cleanup {
    clean_up(observed, credentials_request_keys(observed), |key| {
        let object = observed.ledger.get(key)?;
        let is_ours = Metadata::of(object).is_managed_by(observed.names().manager);
        // Its own finalizer is the cloud credential operator's business.
        (is_ours && !object.deleting).then(|| Wish::delete(&object.uid))
    })
}

/// Takes our owner references off every object, so that the garbage collector leaves them.
pub(super) fn remove_owner_references(observed: &Observed, lifecycle: &Lifecycle) -> Cleanup {
    let ledger = observed.ledger;
    let keys = ledger
        .keys(FRR_CONFIGURATIONS.kind)
        .chain(credentials_request_keys(observed));
    clean_up(observed, keys, |key| {
        let object = ledger.get(key)?;
        let owners = Metadata::of(object).owner_references;
        if owners
            .iter()
            .all(|owner| owner["uid"] != lifecycle.uid.as_str())
        {
            return None;
        }
        let orphaned = Lifecycle {
            orphan: true,
            ..lifecycle.clone()
        };
        let remaining = owner_references(observed, &orphaned, Some(object));
        let patch = json!({"metadata": {"ownerReferences": remaining}});
        Some(Wish::about(&object.uid).shaped(Shape::amend(&patch)))
    })
}

fn credentials_request_keys<'a>(observed: &Observed<'a>) -> impl Iterator<Item = &'a ObjectKey> {
    Provider::iter().flat_map(|provider| observed.ledger.keys(credentials_requests(provider).kind))
}

fn clean_up<'a>(
    observed: &Observed,
    keys: impl Iterator<Item = &'a ObjectKey>,
    wish_for: impl Fn(&ObjectKey) -> Option<Wish>,
) -> Cleanup {
    let mut wishes = BTreeMap::new();
    let mut is_settled = observed.is_known(&FRR_CONFIGURATIONS);
    for key in keys {
        if let Some(wish) = wish_for(key) {
            wishes.insert(key.clone(), wish);
        }
        is_settled &= observed.ledger.is_settled(key) && !observed.wished.contains(key);
    }
    Cleanup {
        is_done: is_settled && wishes.is_empty(),
        wishes,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::operator::config::samples::{Cluster, group};

    #[test]
    fn only_our_own_objects_are_deleted() {
        let mut cluster = Cluster::new();
        cluster.store_group(&group("a"));
        cluster.store_managed_by("someone else", &group("b"));
        let cleanup = delete_frr_objects(&cluster.observed());
        assert_eq!(
            Vec::from_iter(cleanup.wishes.keys().map(ObjectKey::name)),
            ["a"]
        );
        assert!(!cleanup.is_done);

        cluster.remove_frr_object("a");
        assert!(delete_frr_objects(&cluster.observed()).is_done);
    }

    #[test]
    fn it_is_not_done_while_a_create_may_still_land() {
        let mut cluster = Cluster::new();
        let create = Wish::default().shaped(Shape::create(&json!({})));
        cluster.ledger.wish(&FRR_CONFIGURATIONS.key("a"), create);
        assert!(!delete_frr_objects(&cluster.observed()).is_done);
    }
}
