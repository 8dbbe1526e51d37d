//! The routes that the Route Server has learned. Reading them is an operation for each peering.

use std::{collections::BTreeSet, mem, time::Duration};

use ipnet::IpNet;

use super::{Action, Location, wire::LearnedRoutes};
use crate::cloud::{
    CloudError, Peer, Route, Routes, State, SurveyPlan,
    rest::{self, Client, Reply, Request},
    route::Learned,
};

const SHORTEST_WAIT: Duration = Duration::from_secs(1);
const LONGEST_WAIT: Duration = Duration::from_secs(10);
/// The rest of the survey grows stale meanwhile.
const PATIENCE: Duration = Duration::from_secs(40);

/// The second part says why some peering could not be read, when others show routes all the same.
pub(super) async fn read(
    client: &Client,
    at: &Location,
    plan: &SurveyPlan,
    peers: &[Peer],
) -> (Learned, Option<CloudError>) {
    let mut unread = None;
    let learned = read_each(client, at, plan, peers, &mut unread).await;
    match (learned, unread) {
        (Ok((routes, _)), Some(error)) if routes.is_empty() => (Err(error), None),
        (learned, unread) => (learned, unread),
    }
}

/// `unread` gets the error of a peering that fails alone.
async fn read_each(
    client: &Client,
    at: &Location,
    plan: &SurveyPlan,
    peers: &[Peer],
    unread: &mut Option<CloudError>,
) -> Learned {
    let leads_to_us = |peer: &&Peer| {
        peer.state == State::Available && (peer.is_ours() || plan.routers.contains(&peer.address))
    };
    let ask = |peer: &Peer| {
        let path = ["bgpConnections", peer.id.as_str(), "learnedRoutes"];
        at.hub_request(Action::ListLearnedRoutes, &path)
    };
    let mut open: Vec<(&Peer, Request)> = peers
        .iter()
        .filter(leads_to_us)
        .map(|peer| (peer, ask(peer)))
        .collect();
    let mut paths = BTreeSet::new();
    let mut waited = Duration::ZERO;
    while !open.is_empty() {
        waited += open
            .iter()
            .map(|(_, request)| request.delay)
            .max()
            .unwrap_or_default();
        if waited > PATIENCE {
            *unread = Some(CloudError::timeout(Action::ListLearnedRoutes));
            break;
        }
        let calls = mem::take(&mut open)
            .into_iter()
            .map(|(peer, request)| ((peer, request.clone()), request));
        let read = |(peer, request): (_, Request), reply| {
            match answer(&request, reply) {
                Err(error)
                    if error.failure.is_about_the_request() && !error.failure.is_denied() =>
                {
                    *unread = Some(error)
                }
                Err(error) => return Err(error),
                Ok(Answer::Later(poll)) => open.push((peer, poll)),
                Ok(Answer::Routes(prefixes)) => paths.extend(
                    prefixes
                        .into_iter()
                        .map(|prefix| (prefix, peer.address, &peer.id)),
                ),
            }
            Ok(())
        };
        client.each(calls, read).await?;
    }

    let mut routes = Routes::new();
    for (prefix, address, _) in &paths {
        // Azure installs every equal path. The route names the first.
        routes.entry(*prefix).or_insert_with(|| Route::Installed {
            next_hop: Some(*address),
            tables: vec![at.route_server.as_str().into()],
            rejected: Vec::new(),
        });
    }
    let announcements = paths
        .into_iter()
        .map(|(prefix, _, peer)| (peer.clone(), prefix));
    Ok((routes, announcements.collect()))
}

enum Answer {
    Routes(Vec<IpNet>),
    /// This request asks again.
    Later(Request),
}

fn answer(request: &Request, reply: Reply) -> Result<Answer, CloudError> {
    // A peering that has gone since it was listed has no routes.
    let response = match rest::found(reply)? {
        Ok(response) => response,
        Err(_) if request.method == rest::Method::Post => return Ok(Answer::Routes(Vec::new())),
        Err(_) => return Err(malformed("the result has vanished")),
    };
    if response.status != 202 {
        let lists: LearnedRoutes = response.json(request.action)?;
        let routes = lists.into_values().flatten().flatten();
        return Ok(Answer::Routes(
            routes
                .filter_map(|route| route.network?.parse().ok())
                .collect(),
        ));
    }
    let mut poll = match &response.location {
        Some(link) => request.follow(link),
        None if request.method == rest::Method::Get => request.clone(),
        None => return Err(malformed("the reply has no Location")),
    };
    poll.delay = response
        .retry_after
        .unwrap_or_default()
        .clamp(SHORTEST_WAIT, LONGEST_WAIT);
    Ok(Answer::Later(poll))
}

fn malformed(why: &str) -> CloudError {
    CloudError::new(Action::ListLearnedRoutes, crate::cloud::Failure::BAD_REPLY).with_detail(why)
}
