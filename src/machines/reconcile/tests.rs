//! The reconciler in virtual time: worked examples, then seeded random histories.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::task::{Approval, Failure, Guard, Node, Presence, Provision};

const MINUTE: Duration = Duration::from_secs(60);
const HOSTS: usize = 0;
const CONTAINERS: usize = 1;
const UNLISTED: usize = 2;

static SETS: LazyLock<Vec<MachineSet>> = LazyLock::new(|| {
    let text = r#"
        machine_set "metal" { module = "a/b/c" replicas = 0 }
        machine_set "pods"  { module = "a/b/c" replicas = 0 host_set = "metal" container_type = "lxd" }
        machine_set "quiet" { module = "a/b/c" replicas = 0 catalog = [] }
    "#;
    let dir = tempfile::tempdir().unwrap();
    let file = dir.path().join("sets.hcl");
    std::fs::write(&file, text).unwrap();
    crate::config::load(&[file]).unwrap().config.machine_sets
});

/// The reconciler, with a model of the keeper and the catalog around it. It checks the reconciler's
/// guarantees at every plan.
struct World {
    sets: Vec<Model>,
    machines: Machines,
    /// The catalog: how many nodes each machine has, and the machines that carry a service.
    nodes: BTreeMap<TaskName, usize>,
    occupied: BTreeSet<TaskName>,
    now: Timestamp,
    made: u32,
    retired: Vec<(TaskName, Reason)>,
}

struct Model {
    /// Its `replicas` is the size that it has now.
    set: MachineSet,
    edition: u8,
    is_configured: bool,
    is_fresh: bool,
    was_blind: bool,
    approved: Option<String>,
}

impl World {
    fn new() -> Self {
        let model = |set: &MachineSet| Model {
            set: set.clone(),
            edition: 0,
            is_configured: true,
            is_fresh: true,
            was_blind: false,
            approved: None,
        };
        let (machines, nodes, occupied, now, retired) = Default::default();
        let sets = SETS.iter().map(model).collect();
        Self { sets, machines, nodes, occupied, now, made: 0, retired }
    }

    /// Its machines have all joined, and carry a service.
    fn settled(hosts: usize, containers: usize) -> Self {
        let mut world = Self::new();
        world.set(HOSTS).replicas = hosts;
        world.settle();
        world.set(CONTAINERS).replicas = containers;
        world.settle();
        world
    }

    fn set(&mut self, set: usize) -> &mut MachineSet {
        &mut self.sets[set].set
    }

    /// Oldest first.
    fn ids(&self, set: usize) -> Vec<TaskName> {
        let own = self.machines.values().filter(|it| it.set == self.sets[set].set.name);
        own.map(|machine| machine.id.clone()).collect()
    }

    fn containers_on(&self, host: &TaskName) -> usize {
        self.machines.values().flat_map(|it| &it.host).filter(|it| it.id == *host).count()
    }

    fn has_node(&self, id: &TaskName) -> bool {
        self.nodes.get(id).is_some_and(|count| *count > 0)
    }

    fn observe(&mut self) {
        let (mut nodes, mut occupied) = (Vec::new(), BTreeSet::new());
        for (id, count) in &self.nodes {
            for name in (0..*count).map(|number| format!("{id}.{number}")) {
                occupied.extend(self.occupied.contains(id).then(|| name.clone()));
                nodes.push(Node { name, provider_id: format!("i-{id}"), ..Node::default() });
            }
        }
        nodes.push(Node { name: "stranger".to_owned(), ..Node::default() });
        let nodes = Nodes::new(nodes.iter(), Some(&occupied));
        for model in self.sets.iter_mut().filter(|it| it.set.lookup.is_some()) {
            let sees = model.is_configured && model.is_fresh;
            let was_blind = std::mem::replace(&mut model.was_blind, !sees);
            if !sees {
                continue;
            }
            for (id, presence) in
                observe(&model.set.name, &self.machines, &nodes, was_blind, self.now)
            {
                let machine = self.machines.get_mut(&id).unwrap();
                machine.has_joined |= !presence.nodes().is_empty();
                machine.presence = presence;
            }
        }
    }

    fn plan_at(&self, now: Timestamp) -> Plan {
        let targets = self.sets.iter().filter(|it| it.is_configured).map(|model| Target {
            set: &model.set,
            replicas: model.set.replicas,
            edition: Digest::of(&model.edition),
            is_fresh: model.is_fresh,
            approved: model.approved.as_deref(),
        });
        plan(&Vec::from_iter(targets), &self.machines, now)
    }

    fn plan(&mut self, set: usize) -> SetPlan {
        self.observe();
        let mut plan = self.plan_at(self.now);
        assert!(plan.next.is_none_or(|at| at > self.now), "a time in the past would spin the loop");
        let plan = plan.sets.remove(&self.sets[set].set.name).unwrap_or_default();
        self.check(&self.sets[set], &plan);
        plan
    }

    fn check(&self, model: &Model, plan: &SetPlan) {
        let Model { set, is_configured, is_fresh, .. } = model;
        let mut going = BTreeMap::new();
        for decision in &plan.decisions {
            assert!(is_configured, "a set that is not configured changes");
            assert!(plan.is_approved || set.guard.approval != Approval::Always, "not approved");
            let Decision::Retire { id, reason } = decision else { continue };
            assert!(is_fresh, "a stale catalog retires a machine");
            assert!(plan.is_approved || set.guard.approval == Approval::Never, "not approved");
            assert!(going.insert(id, *reason).is_none(), "a machine is retired twice");
        }
        let most = set.guard.max_destroy.filter(|_| !plan.is_approved);
        assert!(most.is_none_or(|most| going.len() <= most), "more than `max_destroy`");

        let works = |it: &Machine| match set.lookup {
            Some(_) => self.has_node(&it.id),
            None => it.provision.is_some(),
        };
        let own = || self.machines.values().filter(|it| it.set == set.name);
        let staying = || own().filter(|it| it.life == Life::Alive && !going.contains_key(&it.id));
        for (&id, reason) in &going {
            let machine = &self.machines[id];
            assert_eq!(machine.life, Life::Alive);
            match reason {
                Reason::Surplus => {
                    let members =
                        own().filter(|it| it.life == Life::Alive && !self.is_successor(it));
                    let shed = going.values().filter(|it| **it == Reason::Surplus).count();
                    assert_eq!(members.count() - shed, set.replicas);
                }
                Reason::Empty => {
                    assert!(self.nodes[id] == 1 && !self.occupied.contains(id), "it is not empty");
                    assert_eq!(self.containers_on(id), 0, "it has containers");
                    let joined = staying().filter(|it| works(it)).count();
                    assert!(joined >= set.min_replicas, "fewer than `min_replicas` have joined");
                }
                _ if works(machine) && !self.is_successor(machine) => assert!(
                    staying().any(|it| it.replaces.as_ref() == Some(id) && works(it)),
                    "a machine that works goes before its successor has joined"
                ),
                _ => {}
            }
        }
        let successors = own().filter(|it| it.life == Life::Alive && self.is_successor(it));
        let new =
            plan.decisions.iter().filter(|it| matches!(it, Decision::Create { replaces: Some(_) }));
        assert!(successors.count() + new.count() <= set.max_unavailable, "too many successors");

        for step in &plan.steps {
            let (Step::Place(id, _) | Step::Provision(id) | Step::Destroy(id)) = step;
            let machine = &self.machines[id];
            assert!(!machine.is_busy, "two runs for one machine");
            let host = match step {
                Step::Destroy(_) => {
                    assert_eq!(machine.life, Life::Dying);
                    assert_eq!(self.containers_on(id), 0, "a host dies under its containers");
                    continue;
                }
                Step::Place(_, host) => Some(host),
                Step::Provision(_) => machine.host.as_ref(),
            };
            assert!(*is_configured && machine.life == Life::Alive && machine.provision.is_none());
            let host_life = host.map(|host| self.machines[&host.id].life);
            assert_eq!(host_life, set.design.host_set.as_ref().map(|_| Life::Alive));
        }
    }

    fn is_successor(&self, machine: &Machine) -> bool {
        let old = machine.replaces.as_ref().and_then(|old| self.machines.get(old));
        old.is_some_and(|old| old.life == Life::Alive)
    }

    /// Does as the keeper does, and tells whether there was anything to do.
    fn round(&mut self, set: usize) -> bool {
        let plan = self.plan(set);
        let has_work = plan.has_work();
        let model = &mut self.sets[set];
        model.approved = None;
        for decision in plan.decisions {
            match decision {
                Decision::Create { replaces } => {
                    self.made += 1;
                    let (nonce, design) = (format!("{:08}", self.made), model.set.design.clone());
                    let edition = Digest::of(&model.edition);
                    let new = Machine::new(&model.set.name, nonce, design, edition, self.now);
                    self.machines.insert(new.id.clone(), Machine { replaces, ..new });
                }
                Decision::Retire { id, reason } => {
                    model.set.replicas -= usize::from(reason == Reason::Empty);
                    self.machines.get_mut(&id).unwrap().retire(reason);
                    self.retired.push((id, reason));
                }
            }
        }
        for step in if has_work { self.plan(set).steps } else { Vec::new() } {
            match step {
                Step::Place(id, host) => self.machines.get_mut(&id).unwrap().host = Some(host),
                Step::Provision(id) | Step::Destroy(id) => {
                    self.machines.get_mut(&id).unwrap().is_busy = true;
                }
            }
        }
        has_work
    }

    /// Ends the machine's run, if it has one.
    fn finish(&mut self, id: &TaskName, works: bool) {
        let has_containers = self.containers_on(id) > 0;
        let machine = self.machines.get_mut(id).unwrap();
        if !std::mem::take(&mut machine.is_busy) {
            return;
        }
        let retry_at = Some(self.now + MINUTE);
        machine.failure = (!works).then(|| Failure { message: String::new(), count: 1, retry_at });
        if works && machine.provision.is_none() {
            machine.provision = Some(Provision {
                instance_id: format!("i-{id}"),
                hardware: Default::default(),
                supported_containers: vec!["kvm".to_owned(), "lxd".to_owned()],
                time: self.now,
            });
        } else if works {
            assert!(machine.life == Life::Dying && !has_containers);
            self.machines.remove(id);
            self.nodes.remove(id);
        }
    }

    fn approve(&mut self, set: usize) {
        self.sets[set].approved = self.plan(set).hold.map(|hold| hold.id);
    }

    /// Lets every run succeed and every new machine join and take a service, until all is at rest.
    fn settle(&mut self) {
        for _ in 0..200 {
            let mut has_moved = false;
            for set in 0..self.sets.len() {
                has_moved |= self.round(set);
                for id in self.ids(set) {
                    let is_new =
                        self.machines[&id].is_busy && self.machines[&id].provision.is_none();
                    has_moved |= self.machines[&id].is_busy;
                    self.finish(&id, true);
                    if is_new {
                        self.nodes.insert(id.clone(), 1);
                        self.occupied.insert(id);
                    }
                }
            }
            if !has_moved {
                return;
            }
        }
        panic!("the machines never come to rest");
    }

    /// Nothing may come due before the time that the plan names, or the keeper would sleep through it.
    fn wait(&mut self, time: Duration) {
        self.observe();
        let (before, end) = (self.plan_at(self.now), self.now + time);
        let last = before.next.map_or(end, |next| end.min(next - Duration::from_nanos(1)));
        for (before, after) in before.sets.values().zip(self.plan_at(last).sets.values()) {
            assert_eq!((&before.decisions, &before.steps), (&after.decisions, &after.steps));
        }
        self.now = end;
    }
}

#[test]
fn the_unprovisioned_go_first_then_the_failed_the_empty_and_the_oldest() {
    let mut world = World::settled(5, 0);
    world.set(HOSTS).replicas = 6;
    world.round(HOSTS);
    let [oldest, older, missing, empty, failed, new] = world.ids(HOSTS).try_into().unwrap();
    world.nodes.remove(&missing);
    world.occupied.remove(&empty);
    let report = crate::task::OwnReport { status: "error".to_owned(), message: String::new() };
    world.machines.get_mut(&failed).unwrap().own_report = Some(report);
    world.set(HOSTS).replicas = 1;
    world.round(HOSTS);
    assert_eq!(world.retired, [new, failed, empty, oldest, older].map(|id| (id, Reason::Surplus)));
}

#[test]
fn an_expired_machine_stays_until_its_successor_has_joined() {
    let mut world = World::settled(2, 0);
    world.set(HOSTS).ttl = Some(60 * MINUTE);
    assert_eq!(world.plan_at(world.now).next, Some(world.now + 60 * MINUTE));
    world.wait(60 * MINUTE);
    world.round(HOSTS);
    let [first, second, dud] = world.ids(HOSTS).try_into().unwrap();
    world.finish(&dud, true);
    let waits = world.plan(HOSTS).waits;
    assert_eq!(waits[&first], format!("waiting for its successor {dud} to join"));
    assert!(waits[&second].starts_with("waiting for its turn"));

    world.wait(15 * MINUTE);
    world.settle();
    let expected =
        [(dud, Reason::NeverJoined), (first, Reason::Expired), (second, Reason::Expired)];
    assert_eq!((world.ids(HOSTS).len(), world.retired), (2, expected.into()));
}

#[test]
fn time_in_which_the_catalog_was_stale_counts_against_no_machine() {
    let mut world = World::settled(2, 0);
    world.set(HOSTS).empty_ttl = Some(15 * MINUTE);
    let [lost, empty] = world.ids(HOSTS).try_into().unwrap();
    world.nodes.remove(&lost);
    world.occupied.remove(&empty);
    for is_fresh in [true, false, true] {
        world.sets[HOSTS].is_fresh = is_fresh;
        world.wait(14 * MINUTE);
        assert!(!world.round(HOSTS));
    }
    world.wait(MINUTE);
    world.settle();
    assert_eq!(world.retired, [(empty, Reason::Empty), (lost, Reason::NodeLost)]);
}

#[test]
fn a_container_goes_to_the_least_loaded_host_that_supports_it_or_says_why_not() {
    let mut world = World::settled(0, 4);
    let waits = world.plan(CONTAINERS).waits;
    let why =
        "waiting for a host: no machine of 'metal' has reported support for \"lxd\" containers";
    assert_eq!(Vec::from_iter(waits.values()), [why; 4]);

    world.set(HOSTS).replicas = 3;
    world.round(HOSTS);
    let hosts = world.ids(HOSTS);
    hosts.iter().for_each(|host| world.finish(host, true));
    let unable = world.machines.get_mut(&hosts[0]).unwrap().provision.as_mut().unwrap();
    unable.supported_containers.retain(|kind| kind != "lxd");
    world.settle();
    assert_eq!(Vec::from_iter(hosts.iter().map(|host| world.containers_on(host))), [0, 2, 2]);
}

#[test]
fn each_guard_holds_retirements_until_exactly_those_are_approved() {
    let none = Guard::default();
    for (guard, why) in [
        (Guard { min_instances: Some(3), ..none }, "from 4 to 2 machines, and min_instances is 3"),
        (Guard { max_shrink_percent: Some(25), ..none }, "and max_shrink_percent is 25"),
        (Guard { max_destroy: Some(1), ..none }, "2 of its machines would be retired, and max"),
        (Guard { approval: Approval::Destroy, ..none }, "retired, which needs approval"),
    ] {
        let mut world = World::settled(4, 0);
        (world.set(HOSTS).guard, world.set(HOSTS).replicas) = (guard, 3);
        assert_eq!(world.plan(HOSTS).hold.is_some(), guard.approval == Approval::Destroy);
        world.set(HOSTS).replicas = 2;
        assert!(world.plan(HOSTS).hold.unwrap().reason.contains(why), "{why}");

        world.approve(HOSTS);
        world.set(HOSTS).replicas = 1;
        world.settle();
        assert_eq!(world.retired, [], "an approval is not for another plan");
        world.approve(HOSTS);
        world.settle();
        assert_eq!(world.ids(HOSTS).len(), 1);
    }
}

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

impl World {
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
        let mut world = World::new();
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
        for (number, Model { set, edition, .. }) in world.sets.iter().enumerate() {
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
