//! A group: the router nodes that share their neighbors, and so one FRRConfiguration.

use super::router_node::{ExpectedSession, RouterNode, Routers, SessionEvidence};
use crate::{bgp::Asn, cloud::Zone, cluster::frr::Wanted};

#[derive(Clone, Debug)]
pub(super) struct Group {
    /// The name of its FRRConfiguration.
    pub name: String,
    /// `None` for a declared group, or in a cloud that is not zonal.
    pub zone: Option<Zone>,
    pub wanted: Wanted,
    /// The ASN that its object has now. `None` if there is no object.
    pub stored_asn: Option<Asn>,
    /// Its object is to be left as it is.
    pub held: bool,
}

impl Group {
    pub fn nodes<'a>(&'a self, routers: &'a Routers) -> impl Iterator<Item = &'a RouterNode> {
        routers.selected_by(&self.wanted.selector)
    }

    /// Whether it is known to have no session with this ASN, so that changing it costs nothing.
    pub fn has_no_session(&self, routers: &Routers, asn: Asn) -> bool {
        let mut sessions = self.nodes(routers).flat_map(|router| &router.sessions);
        match routers.evidence {
            SessionEvidence::Unknown => false,
            SessionEvidence::PeerListing { .. }
                if self.nodes(routers).any(RouterNode::is_in_doubt) =>
            {
                false
            }
            // However old the listing is, a session needs a peer with the same ASN.
            SessionEvidence::PeerListing { is_current: false } => {
                let mut peers = sessions.filter_map(|session| session.peer.as_ref());
                peers.all(|peer| peer.options.is_some_and(|options| options.asn != asn))
            }
            SessionEvidence::PeerListing { is_current: true }
            | SessionEvidence::SessionStates
            | SessionEvidence::NoSource => {
                !sessions.any(|session| routers.is_up_with(session, asn))
            }
        }
    }

    /// Whether every node that can have a session has one, with the ASN that is wanted.
    pub fn is_established(&self, routers: &Routers) -> bool {
        let asn = self.wanted.asn;
        let works = |router: &RouterNode| {
            self.stored_asn == Some(asn)
                && router
                    .sessions
                    .iter()
                    .any(|session| routers.is_up_with(session, asn))
        };
        // A quota that refuses every node of this zone would do the same to the next.
        let quota_is_excused = self.nodes(routers).any(works);
        let is_awaited = |router: &&RouterNode| {
            let is_possible = |session: &ExpectedSession| {
                router.can_bring_up(session) && !(session.over_quota && quota_is_excused)
            };
            router.sessions.iter().any(is_possible)
        };
        self.nodes(routers).filter(is_awaited).all(works)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        cloud::Ownership,
        operator::{
            config::samples::{group, router, routers},
            samples::{ASN, NEW_ASN},
        },
        status::Ineligible,
    };

    fn with_evidence(evidence: SessionEvidence, router: RouterNode) -> Routers {
        Routers {
            evidence,
            ..routers(vec![router])
        }
    }

    #[test]
    fn a_group_has_no_session_only_on_good_evidence() {
        let is_idle = |evidence, up| {
            group("a").has_no_session(&with_evidence(evidence, router(1, "a", &[up])), ASN)
        };
        assert!(is_idle(
            SessionEvidence::PeerListing { is_current: true },
            false
        ));
        assert!(!is_idle(
            SessionEvidence::PeerListing { is_current: true },
            true
        ));
        assert!(!is_idle(
            SessionEvidence::PeerListing { is_current: false },
            false
        ));
        assert!(is_idle(SessionEvidence::SessionStates, false));
        assert!(!is_idle(SessionEvidence::NoSource, false));
        assert!(!is_idle(SessionEvidence::Unknown, false));
    }

    #[test]
    fn even_an_old_listing_shows_that_no_peer_has_the_asn() {
        let routers = with_evidence(
            SessionEvidence::PeerListing { is_current: false },
            router(1, "a", &[true]),
        );
        assert!(group("a").has_no_session(&routers, NEW_ASN));
    }

    #[test]
    fn a_node_in_doubt_may_have_a_session() {
        let doubtful = RouterNode {
            ineligible: Some(Ineligible::NoAddress),
            ..router(1, "a", &[])
        };
        assert!(!group("a").has_no_session(&routers(vec![doubtful]), ASN));
    }

    #[test]
    fn a_group_is_established_when_each_node_has_a_session_that_will_stay() {
        let mut routers = routers(vec![
            router(1, "a", &[true, false]),
            router(2, "a", &[true]),
        ]);
        assert!(group("a").is_established(&routers));
        assert!(
            !Group {
                stored_asn: None,
                ..group("a")
            }
            .is_established(&routers)
        );
        routers.being_replaced.insert("2-0".into());
        assert!(!group("a").is_established(&routers));
    }

    #[test]
    fn a_node_whose_peer_is_someone_elses_is_not_waited_for() {
        let mut stuck = router(1, "a", &[false]);
        stuck.sessions[0].peer.as_mut().unwrap().ownership = Ownership::Foreign("them".into());
        assert!(group("a").is_established(&routers(vec![stuck])));
    }

    #[test]
    fn a_node_over_the_quota_is_excused_only_while_another_works() {
        let mut refused = router(1, "a", &[false]);
        refused.sessions[0].over_quota = true;
        assert!(!group("a").is_established(&routers(vec![refused.clone()])));
        assert!(group("a").is_established(&routers(vec![refused, router(2, "a", &[true])])));
    }
}
