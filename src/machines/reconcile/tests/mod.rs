//! The reconciler in virtual time.

mod examples;
mod histories;

use std::collections::BTreeSet;
use std::sync::LazyLock;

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

/// The reconciler, with a model of the controller and the catalog around it. It checks the reconciler's
/// guarantees at every plan.
struct FleetModel {
    sets: Vec<SetModel>,
    machines: Machines,
    /// The catalog: how many nodes each machine has, and the machines that carry a service.
    nodes: BTreeMap<TaskName, usize>,
    occupied: BTreeSet<TaskName>,
    now: Timestamp,
    made: u32,
    retired: Vec<(TaskName, Reason)>,
}

struct SetModel {
    /// Its `replicas` is the size that it has now.
    set: MachineSet,
    edition: u8,
    is_configured: bool,
    is_fresh: bool,
    was_blind: bool,
    approved: Option<String>,
}

impl FleetModel {
    fn new() -> Self {
        let model = |set: &MachineSet| SetModel {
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
        let nodes = NodeIndex::new(nodes.iter(), Some(&occupied));
        for model in self.sets.iter_mut().filter(|it| it.set.lookup.is_some()) {
            let sees = model.is_configured && model.is_fresh;
            let was_blind = std::mem::replace(&mut model.was_blind, !sees);
            if !sees {
                continue;
            }
            let own = by_set(&self.machines).remove(&model.set.name).unwrap_or_default();
            let changes =
                observe(&own, &HostLoads::new(&self.machines), &nodes, was_blind, self.now);
            for (id, presence) in changes {
                let machine = self.machines.get_mut(&id).unwrap();
                machine.has_joined |= !presence.nodes().is_empty();
                machine.presence = presence;
            }
        }
    }

    fn plan_at(&self, now: Timestamp) -> FleetPlan {
        let editions = Vec::from_iter(self.sets.iter().map(|model| [Digest::of(&model.edition)]));
        let targets = self.sets.iter().zip(&editions).filter(|(it, _)| it.is_configured).map(
            |(model, current)| DesiredSet {
                set: &model.set,
                replicas: model.set.replicas,
                edition: current[0],
                current,
                is_fresh: model.is_fresh,
                approved: model.approved.as_deref(),
            },
        );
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

    fn check(&self, model: &SetModel, plan: &SetPlan) {
        let SetModel { set, is_configured, is_fresh, .. } = model;
        let mut going = BTreeMap::new();
        for decision in &plan.decisions {
            assert!(is_configured, "a set that is not configured changes");
            assert!(plan.is_approved || set.guard.approval != Approval::Always, "not approved");
            let MachineDecision::Retire { id, reason } = decision else { continue };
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
        let new = plan
            .decisions
            .iter()
            .filter(|it| matches!(it, MachineDecision::Create { replaces: Some(_) }));
        assert!(successors.count() + new.count() <= set.max_unavailable, "too many successors");

        for step in &plan.steps {
            let (MachineStep::Place(id, _) | MachineStep::Provision(id) | MachineStep::Destroy(id)) =
                step;
            let machine = &self.machines[id];
            assert!(!machine.is_busy, "two runs for one machine");
            let host = match step {
                MachineStep::Destroy(_) => {
                    assert_eq!(machine.life, Life::Dying);
                    assert_eq!(self.containers_on(id), 0, "a host dies under its containers");
                    continue;
                }
                MachineStep::Place(_, host) => Some(host),
                MachineStep::Provision(_) => machine.host.as_ref(),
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

    /// Does as the controller does, and tells whether there was anything to do.
    fn round(&mut self, set: usize) -> bool {
        let plan = self.plan(set);
        let has_work = plan.has_work();
        let model = &mut self.sets[set];
        model.approved = None;
        for decision in plan.decisions {
            match decision {
                MachineDecision::Create { replaces } => {
                    self.made += 1;
                    let (nonce, design) = (format!("{:08}", self.made), model.set.design.clone());
                    let edition = Digest::of(&model.edition);
                    let new = Machine::new(&model.set.name, nonce, design, edition, self.now);
                    self.machines.insert(new.id.clone(), Machine { replaces, ..new });
                }
                MachineDecision::Retire { id, reason } => {
                    model.set.replicas -= usize::from(reason == Reason::Empty);
                    self.machines.get_mut(&id).unwrap().retire(reason);
                    self.retired.push((id, reason));
                }
            }
        }
        for step in if has_work { self.plan(set).steps } else { Vec::new() } {
            match step {
                MachineStep::Place(id, host) => {
                    self.machines.get_mut(&id).unwrap().host = Some(host)
                }
                MachineStep::Provision(id) | MachineStep::Destroy(id) => {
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

    /// Nothing may come due before the time that the plan names, or the controller would sleep through it.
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
