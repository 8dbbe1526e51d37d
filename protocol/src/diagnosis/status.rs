//! What `status` concludes.

use std::collections::BTreeMap;

use super::{OperatorState, ResourceProblem, Unseen, Verdict, unseen};
use crate::{
    api::{CONFIG_NAME, PAUSED, RangeWarning},
    cluster::{Metadata, NodeName},
    model::Inspection,
    object::ObjectKey,
    operator::{config::RouterNode, history::names_kind, networks},
    status::{Phase, StoredStatus},
    text::few,
};

/// The part of the status that was asked for. The configuration bears on every part.
#[derive(Clone, Debug, PartialEq)]
pub enum Focus {
    Everything,
    Configuration,
    Routings(Vec<ObjectKey>),
    Node(NodeName),
}

impl Focus {
    /// `name` is that of a routing, its network, the configuration or a router node, and may have
    /// its kind in front. `None` if nothing has it.
    pub fn find(inspection: &Inspection, name: &str) -> Option<Self> {
        let names = inspection.api().names();
        let (kind, name) = name
            .split_once('/')
            .map_or((None, name), |(kind, name)| (Some(kind), name));
        let may_be = |other: &str| kind.is_none_or(|kind| names_kind(kind, other));
        let routings = |is_it: &dyn Fn(&networks::Overview) -> bool| {
            let found = inspection.networks.iter().filter(|view| is_it(view));
            let keys: Vec<_> = found
                .map(|view| names.routings().key(&view.routing))
                .collect();
            (!keys.is_empty()).then_some(Self::Routings(keys))
        };
        let is_router = inspection
            .peering
            .routers
            .iter()
            .any(|router| router.name.as_str() == name);
        routings(&|view| may_be(names.routing_kind) && view.routing == name)
            .or_else(|| routings(&|view| kind.is_none() && view.network.as_deref() == Some(name)))
            .or_else(|| {
                (may_be(names.config_kind) && name == CONFIG_NAME).then_some(Self::Configuration)
            })
            .or_else(|| (may_be("Node") && is_router).then(|| Self::Node(name.into())))
    }

    pub fn has_routing(&self, name: &str) -> bool {
        match self {
            Self::Everything | Self::Node(_) => true,
            Self::Configuration => false,
            Self::Routings(keys) => keys.iter().any(|key| key.name() == name),
        }
    }

    pub fn has_node(&self, name: &NodeName) -> bool {
        match self {
            Self::Everything | Self::Configuration | Self::Routings(_) => true,
            Self::Node(node) => node == name,
        }
    }
}

pub struct Diagnosis {
    pub verdict: Verdict,
    /// The configuration's. `None` if there is none, or too little could be read.
    pub phase: Option<Phase>,
    /// The phase that the operator last wrote for each resource.
    pub stored_phases: BTreeMap<ObjectKey, Phase>,
    pub problems: Vec<ResourceProblem>,
    /// Where the operator's stored verdict is not ours.
    pub differences: Vec<String>,
    pub warnings: Vec<String>,
    pub unseen: Vec<Unseen>,
}

impl Diagnosis {
    pub fn of(inspection: &Inspection, operator: &OperatorState, focus: &Focus) -> Self {
        let names = inspection.api().names();
        let config = names.configs().key(CONFIG_NAME);
        let is_in_focus =
            |key: &ObjectKey| key.kind() != names.routing_kind || focus.has_routing(key.name());
        let unseen = unseen(inspection);
        let is_blind = Verdict::of(&unseen, false) == Verdict::CouldNotTell;

        let mut phases: BTreeMap<ObjectKey, Phase> = BTreeMap::new();
        if !is_blind {
            phases.extend(
                inspection
                    .peering
                    .phase
                    .map(|phase| (config.clone(), phase)),
            );
            let routings = inspection.networks.iter();
            phases.extend(
                routings
                    .filter_map(|view| Some((names.routings().key(&view.routing), view.phase?))),
            );
        }

        let mut problems = inspection.real_problems(&inspection.problems);
        problems.extend(inspection.stored_problems());
        problems.retain(|problem| is_in_focus(&problem.object));
        let (mut stored_phases, mut differences, mut behind) =
            (BTreeMap::new(), Vec::new(), Vec::new());
        for (key, object) in inspection.resources().filter(|(key, _)| is_in_focus(key)) {
            let stored: StoredStatus = object.status.lenient();
            stored_phases.extend(stored.phase().map(|phase| (key.clone(), phase)));
            if stored.observed_generation != Some(object.generation) {
                behind.push(key);
            } else if let (Some(stored), Some(&live)) = (stored.phase(), phases.get(key))
                && stored != live
            {
                differences.push(format!(
                    "{key} is {live} as read now, and {stored} as the operator last wrote it."
                ));
            }
        }
        let has_config = inspection.cluster().objects.contains_key(&config);
        if has_config && *operator == OperatorState::Stopped {
            let message = format!("{operator} Look at its pods.");
            problems.insert(
                0,
                ResourceProblem::new(config.clone(), "Operator", "NoOperator", message),
            );
        } else if let Some(&first) = behind.first() {
            let message = format!(
                "The operator has not yet reported on the current spec of {}. If that lasts, look at its pods.",
                few(&behind, ", ")
            );
            problems.push(ResourceProblem::new(
                first.clone(),
                "Operator",
                "StatusOutOfDate",
                message,
            ));
        }

        let phase = phases.get(&config).copied();
        let is_amiss =
            phase != Some(Phase::Ready) || !problems.is_empty() || !differences.is_empty();
        Self {
            verdict: Verdict::of(&unseen, is_amiss),
            phase,
            stored_phases,
            problems,
            differences,
            warnings: warnings(inspection, focus),
            unseen,
        }
    }
}

fn warnings(inspection: &Inspection, focus: &Focus) -> Vec<String> {
    let peering = &inspection.peering;
    let mut warnings = Vec::from_iter(inspection.pauses());
    warnings.extend(peering.quotas.iter().map(ToString::to_string));
    warnings.extend(
        peering
            .risks
            .iter()
            .map(|risk| format!("{risk}. {}", risk.remedy())),
    );
    let obstacles = peering
        .routers
        .iter()
        .filter_map(RouterNode::drain_obstacle);
    warnings.extend(obstacles.map(|cause| cause.to_string()));
    for view in inspection
        .networks
        .iter()
        .filter(|view| focus.has_routing(&view.routing))
    {
        warnings.extend(range_warnings(view));
        let problems = view.host_routes.iter().filter(|cause| cause.is_a_problem());
        let sentences: Vec<String> = problems.map(ToString::to_string).collect();
        if !sentences.is_empty() {
            warnings.push(format!("routing {}: {}", view.routing, sentences.join(" ")));
        }
    }
    if *focus == Focus::Everything && !inspection.orphans.is_empty() {
        let orphans = inspection.orphans.iter();
        let orphans = few(
            orphans.map(|(key, subnets)| format!("{} ({})", key.name(), few(subnets, ", "))),
            ", ",
        );
        warnings.push(format!("These networks have no routing, and are still advertised: {orphans}. Apply a routing with the same name and subnets to manage one again."));
    }
    warnings
}

/// A subnet that is refused has a problem instead.
pub(super) fn range_warnings(view: &networks::Overview) -> impl Iterator<Item = String> {
    let warnings = view
        .subnets
        .iter()
        .filter_map(|(subnet, _)| RangeWarning::of(subnet));
    warnings
        .filter(|warning| view.held.is_some() || !matches!(warning, RangeWarning::Unroutable(..)))
        .map(|warning| format!("routing {}: {warning}", view.routing))
}

impl Inspection {
    /// A sentence that names the paused resources, if there are any.
    pub(crate) fn pauses(&self) -> Option<String> {
        let paused = self
            .resources()
            .filter(|(_, object)| Metadata::of(object).is_set(PAUSED));
        let paused = few(paused.map(|(key, _)| key), ", ");
        (!paused.is_empty()).then(|| {
            format!(
                "The annotation {PAUSED} is on {paused}, so nothing is changed or repaired there."
            )
        })
    }
}
