//! What the rows of the routing databases say about each prefix.

use std::collections::BTreeMap;

use crate::{
    cloud::{
        Announcements, PeerId, Route, RouteServerId, RouteTableId, Routes, aws::calls::RouteRow,
    },
    text::clip,
};

#[derive(Debug, Default)]
pub(super) struct RouteRows {
    rows: Vec<(RouteServerId, RouteRow)>,
    /// The route tables of each server that was asked for them.
    propagations: BTreeMap<RouteServerId, Vec<RouteTableId>>,
}

impl RouteRows {
    pub fn add(&mut self, server: &RouteServerId, row: RouteRow) {
        self.rows.push((server.clone(), row));
    }

    pub fn propagations_of(&mut self, server: &RouteServerId) -> &mut Vec<RouteTableId> {
        self.propagations.entry(server.clone()).or_default()
    }

    /// Whether the server has routes, and none of them says anything of a route table.
    pub fn names_no_table(&self, server: &RouteServerId) -> bool {
        let own = || self.rows.iter().filter(|(of, _)| of == server);
        own().next().is_some() && own().all(|(_, row)| has_no_details(row))
    }

    pub fn announcements(&self, is_ours: impl Fn(&PeerId) -> bool) -> Announcements {
        let paths = self.rows.iter();
        paths
            .filter_map(|(_, row)| Some((row.peer.clone()?, row.prefix)))
            .filter(|(peer, _)| is_ours(peer))
            .collect()
    }

    /// Of all the paths to each prefix, the one that tells the user the most.
    pub fn best_routes(&self, is_ours: impl Fn(&PeerId) -> bool) -> Routes {
        let mut rows: Vec<_> = self.rows.iter().collect();
        rows.sort_by_key(|(_, row)| &row.peer);
        let mut routes = Routes::new();
        let mut rejections: BTreeMap<_, BTreeMap<_, _>> = BTreeMap::new();
        for (server, row) in rows {
            let is_ours = row.peer.as_ref().is_some_and(&is_ours);
            if is_ours {
                let reasons = row
                    .rejected
                    .iter()
                    .map(|(table, why)| (table.clone(), clip(why, 200)));
                rejections.entry(row.prefix).or_default().extend(reasons);
            }
            let Some(route) = self.route(server, row, is_ours) else {
                continue;
            };
            if routes
                .get(&row.prefix)
                .is_none_or(|best| rank(&route) < rank(best))
            {
                routes.insert(row.prefix, route);
            }
        }
        for (prefix, mut reasons) in rejections {
            if let Some(Route::Installed {
                tables, rejected, ..
            }) = routes.get_mut(&prefix)
            {
                reasons.retain(|table, _| !tables.contains(table));
                rejected.extend(reasons);
            }
        }
        routes
    }

    /// `None` for someone else's path that is not installed.
    fn route(&self, server: &RouteServerId, row: &RouteRow, is_ours: bool) -> Option<Route> {
        let propagations = self.propagations.get(server);
        let mut tables = match propagations {
            // The details are optional, and a best path goes into every table that is propagated to.
            Some(tables) if row.in_fib && has_no_details(row) => tables.clone(),
            Some(_) | None => row.installed.clone(),
        };
        tables.sort();
        if !is_ours {
            return (!tables.is_empty()).then_some(Route::Elsewhere(row.next_hop));
        }
        Some(if !tables.is_empty() {
            Route::Installed {
                next_hop: row.next_hop,
                tables,
                rejected: Vec::new(),
            }
        } else if let Some((table, reason)) = row.rejected.iter().min() {
            Route::Rejected {
                table: table.clone(),
                reason: clip(reason, 200),
            }
        } else if propagations.is_some_and(Vec::is_empty) {
            Route::NotPropagated(server.clone())
        } else {
            Route::Learned
        })
    }
}

fn has_no_details(row: &RouteRow) -> bool {
    row.installed.is_empty() && row.rejected.is_empty()
}

fn rank(route: &Route) -> u8 {
    match route {
        Route::Installed { .. } => 0,
        Route::Elsewhere(_) => 1,
        Route::Rejected { .. } => 2,
        Route::NotPropagated(_) => 3,
        Route::Learned => 4,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn path(in_fib: bool) -> RouteRow {
        RouteRow {
            prefix: "10.1.0.0/16".parse().unwrap(),
            peer: Some("rsp-1".into()),
            next_hop: None,
            in_fib,
            installed: Vec::new(),
            rejected: Vec::new(),
        }
    }

    fn best(row: RouteRow, propagations: &[&str]) -> Route {
        let (mut rows, server) = (RouteRows::default(), "rs-1".into());
        rows.add(&server, row);
        rows.propagations_of(&server)
            .extend(propagations.iter().map(|table| (*table).into()));
        rows.best_routes(|_| true).into_values().next().unwrap()
    }

    #[test]
    fn without_details_a_best_path_is_installed_where_the_server_propagates() {
        assert!(
            matches!(best(path(true), &["rtb-1"]), Route::Installed { tables, .. } if tables == ["rtb-1".into()])
        );
        assert_eq!(best(path(false), &["rtb-1"]), Route::Learned);
        assert_eq!(best(path(true), &[]), Route::NotPropagated("rs-1".into()));
    }

    #[test]
    fn one_table_that_takes_a_route_does_not_hide_another_that_rejects_it() {
        let refusal = vec![("rtb-2".into(), "it is full".to_owned())];
        let row = RouteRow {
            installed: vec!["rtb-1".into()],
            rejected: refusal.clone(),
            ..path(true)
        };
        assert!(matches!(best(row, &[]), Route::Installed { rejected, .. } if rejected == refusal));
    }
}
