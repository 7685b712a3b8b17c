//! Seeded random histories.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

/// Machines are picked by their place among those that there are.
#[derive(Clone, Debug)]
enum Happening {
    Round(usize),
    Finish(usize, bool),
    /// Every run succeeds, and every provisioned machine has a node.
    Progress,
    Nodes(usize, usize),
    Occupy(usize, bool),
    Remove(usize),
    Scale(usize, usize),
    Edit(usize, u8),
    Fresh(usize, bool),
    Configure(usize, bool),
    Approve(usize),
    Wait(u32),
}

fn happening() -> impl Strategy<Value = Happening> {
    let (set, machine, mostly) = (|| 0..=UNLISTED, || 0..64usize, || prop::bool::weighted(0.7));
    prop_oneof![
        12 => set().prop_map(Happening::Round),
        4 => (machine(), mostly()).prop_map(|(it, works)| Happening::Finish(it, works)),
        3 => Just(Happening::Progress),
        3 => (machine(), 0..3usize).prop_map(|(it, count)| Happening::Nodes(it, count)),
        2 => (machine(), any::<bool>()).prop_map(|(it, is)| Happening::Occupy(it, is)),
        1 => machine().prop_map(Happening::Remove),
        1 => (set(), 0..5usize).prop_map(|(it, count)| Happening::Scale(it, count)),
        1 => (set(), 0..3u8).prop_map(|(it, edition)| Happening::Edit(it, edition)),
        1 => (HOSTS..=CONTAINERS, mostly()).prop_map(|(it, is)| Happening::Fresh(it, is)),
        1 => (set(), mostly()).prop_map(|(it, is)| Happening::Configure(it, is)),
        1 => set().prop_map(Happening::Approve),
        3 => (0..20u32).prop_map(Happening::Wait),
    ]
}

prop_compose! {
    fn any_set(set: usize)(
        replicas in 0..5usize,
        min_replicas in 0..3usize,
        max_unavailable in 1..3usize,
        ttl in prop::option::of(Just(30 * MINUTE)),
        empty_ttl in prop::option::of(Just(10 * MINUTE)),
        max_destroy in prop::option::weighted(0.2, 0..2usize),
        approval in prop_oneof![
            6 => Just(Approval::Never), 1 => Just(Approval::Destroy), 1 => Just(Approval::Always)
        ],
    ) -> MachineSet {
        let guard = Guard { max_destroy, approval, ..Guard::default() };
        let empty_ttl = empty_ttl.filter(|_| set != UNLISTED);
        let set = SETS[set].clone();
        MachineSet { replicas, min_replicas, max_unavailable, ttl, empty_ttl, guard, ..set }
    }
}

impl FleetModel {
    fn undergo(&mut self, happening: Happening) {
        let ids = Vec::from_iter(self.machines.keys().cloned());
        let pick = |place: usize| ids.get(place % ids.len().max(1)).into_iter();
        match happening {
            Happening::Round(set) => _ = self.round(set),
            Happening::Finish(it, works) => pick(it).for_each(|id| self.finish(id, works)),
            Happening::Progress => {
                ids.iter().for_each(|id| self.finish(id, true));
                let up = self.machines.values().filter(|it| it.provision.is_some());
                self.nodes = up.map(|machine| (machine.id.clone(), 1)).collect();
            }
            Happening::Nodes(it, count) => {
                let up = pick(it).filter(|id| self.machines[*id].provision.is_some());
                self.nodes.extend(up.map(|id| (id.clone(), count)));
            }
            Happening::Occupy(it, true) => self.occupied.extend(pick(it).cloned()),
            Happening::Occupy(it, false) => pick(it).for_each(|id| _ = self.occupied.remove(id)),
            Happening::Remove(it) => {
                pick(it).for_each(|id| self.machines.get_mut(id).unwrap().retire(Reason::Removed));
            }
            Happening::Scale(set, replicas) => self.set(set).replicas = replicas,
            Happening::Edit(set, edition) => self.sets[set].edition = edition,
            Happening::Fresh(set, is) => self.sets[set].is_fresh = is,
            Happening::Configure(set, is) => self.sets[set].is_configured = is,
            Happening::Approve(set) => self.approve(set),
            Happening::Wait(minutes) => self.wait(minutes * MINUTE),
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 500, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn every_history_keeps_the_rules_and_converges(
        sets in [any_set(HOSTS), any_set(CONTAINERS), any_set(UNLISTED)],
        history in prop::collection::vec(happening(), 0..100),
    ) {
        let mut world = FleetModel::new();
        world.sets.iter_mut().zip(sets).for_each(|(model, set)| model.set = set);
        history.into_iter().for_each(|happening| world.undergo(happening));

        for model in &mut world.sets {
            (model.is_configured, model.is_fresh, model.set.guard) = (true, true, Guard::default());
            model.set.empty_ttl = None;
        }
        // Containers need somewhere to go.
        world.set(HOSTS).replicas += 1;
        // Each wait is long enough for a retry, and for a missing node to count as lost.
        for _ in 0..3 {
            world.wait(15 * MINUTE);
            world.settle();
        }
        for (number, SetModel { set, edition, .. }) in world.sets.iter().enumerate() {
            prop_assert_eq!(world.ids(number).len(), set.replicas);
            for machine in world.ids(number).iter().map(|id| &world.machines[id]) {
                let age = world.now.duration_since(machine.provision.as_ref().unwrap().time);
                prop_assert!(set.ttl.is_none_or(|ttl| age.unsigned_abs() < ttl));
                prop_assert_eq!((machine.life, machine.edition), (Life::Alive, Digest::of(edition)));
                prop_assert!(set.lookup.is_none() || world.has_node(&machine.id));
                prop_assert_ne!(machine.presence == Presence::Unknown, set.lookup.is_some());
            }
        }
    }
}
