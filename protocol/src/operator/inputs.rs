//! Which kinds are followed, and which machine hears of each.

use super::{Address, Event, config, networks};
use crate::{
    ApiVersion,
    cluster::{self, Fact, Reduce},
    object::News,
    runtime::{Observed, Source},
};

#[derive(Clone, Copy)]
pub enum Reading {
    /// Each object has an owner, which reports on it.
    Owned,
    Facts(Reduce),
}

#[derive(Clone)]
pub struct Input {
    pub source: Source,
    pub reading: Reading,
    listener: Address,
}

impl Input {
    pub fn news(&self, news: News) -> Event {
        match self.listener {
            Address::Networks => Event::Networks(networks::Event::News(news)),
            _ => Event::Config(config::Event::News(news)),
        }
    }

    pub fn observed(&self, observed: Observed<Fact>) -> Event {
        match self.listener {
            Address::Networks => Event::Networks(networks::Event::Observed(observed)),
            _ => Event::Config(config::Event::Observed(observed)),
        }
    }
}

pub fn inputs(api: ApiVersion) -> Vec<Input> {
    use Address::{Config, Networks};
    use Reading::{Facts, Owned};
    let (served, unserved) = (api.names(), api.other().names());
    let on_demand = |source| Source {
        on_demand: true,
        ..source
    };
    let table = [
        (served.configs(), Owned, Config),
        (cluster::NETWORK, Owned, Config),
        (cluster::FRR_CONFIGURATIONS, Owned, Config),
        (cluster::CREDENTIALS_REQUESTS, Owned, Config),
        (cluster::NODES, Facts(Fact::node), Config),
        (cluster::FRR_PODS, Facts(Fact::frr_pod), Config),
        (cluster::SESSIONS, Facts(Fact::session), Config),
        (cluster::NODE_STATES, Facts(Fact::node_state), Config),
        (cluster::INFRASTRUCTURE, Facts(Fact::infrastructure), Config),
        (on_demand(unserved.configs()), Facts(Fact::unserved), Config),
        (served.routings(), Owned, Networks),
        (cluster::CUDNS, Owned, Networks),
        (cluster::ADVERTISEMENTS, Owned, Networks),
        (cluster::NAMESPACES, Facts(Fact::namespace), Networks),
        (
            on_demand(unserved.routings()),
            Facts(Fact::unserved),
            Networks,
        ),
    ];
    table
        .into_iter()
        .map(|(source, reading, listener)| Input {
            source,
            reading,
            listener,
        })
        .collect()
}
