//! The gauges of machine sets. Every set has all its series, so that an alert sees a first failure.

use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;

use super::series::gauges;
use crate::api::conditions::{self, ConditionType};
use crate::machines::{FleetView, MachineStatus, NodeCondition, SetStatus};
use crate::task::Life;

const LIVES: [Life; 2] = [Life::Alive, Life::Dying];
const CONDITIONS: [(NodeCondition, &str); 5] = [
    (NodeCondition::Unknown, "unknown"),
    (NodeCondition::NoNode, "no_node"),
    (NodeCondition::SeveralNodes, "several_nodes"),
    (NodeCondition::Joined, "joined"),
    (NodeCondition::Empty, "empty"),
];

pub fn describe(registry: &mut Registry, view: &FleetView) {
    let of = |set: &SetStatus| ("set", set.name.clone());
    let count = |set: &SetStatus, counts: &dyn Fn(&MachineStatus) -> bool| -> i64 {
        view.machines.iter().map(|it| i64::from(it.set == set.name && counts(it))).sum()
    };

    let by_life = view.sets.iter().flat_map(|set| {
        LIVES.map(|life| ([of(set), ("life", life.to_string())], count(set, &|it| it.life == life)))
    });
    registry.register("machines", "Machines, by life", gauges(by_life));
    let by_node = view.sets.iter().flat_map(|set| {
        CONDITIONS.map(|(condition, word)| {
            let is = |it: &MachineStatus| it.life == Life::Alive && it.node_condition == condition;
            ([of(set), ("condition", word.to_owned())], count(set, &is))
        })
    });
    registry.register("machine_nodes", "Live machines, by what the catalog shows", gauges(by_node));

    let mut each = |name: &str, help: &str, value: &dyn Fn(&SetStatus) -> Option<i64>| {
        let values = view.sets.iter().filter_map(|set| Some(([of(set)], value(set)?)));
        registry.register(name, help, gauges(values));
    };
    each("machines_failed", "Machines that have failed, or say so", &|set| {
        Some(count(set, &|it| it.failed))
    });
    each("machine_set_replicas", "How many machines it is to have", &|set| {
        set.replicas?.try_into().ok()
    });
    for (name, help, kind) in [
        ("machine_set_held", "1 if a change waits for a person", ConditionType::Held),
        ("machine_set_frozen", "1 if a freeze governs it", ConditionType::Frozen),
        ("machine_set_stale", "1 if its catalog cannot answer", ConditionType::Stale),
        (
            "machine_set_failing",
            "1 if a machine has failed, or its last reconciliation could not begin",
            ConditionType::Failing,
        ),
    ] {
        each(name, help, &|set| Some(conditions::has(&conditions::of_set(set), kind).into()));
    }
    registry.register(
        "machines_plan_duration_seconds",
        "How long it last took to match the nodes and plan for all sets",
        ConstGauge::new(view.planned_in.as_secs_f64()),
    );
}
