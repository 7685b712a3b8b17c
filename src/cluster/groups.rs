//! Tasks that must have one owner: those tied together by `depends_on` or `lock`. That owner's
//! scheduler then keeps their order, and outputs never have to leave it.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use super::digest;
use super::machines::ALL_SETS;
use super::newest::Configuration;
use crate::config::Config;
use crate::consul::kv::Kv;
use crate::driver::local_module_digest;
use crate::task::{Digest, MachineSet, Secret, Task, TaskName};

pub struct Group {
    /// At least one task, in the order of their names.
    pub tasks: Vec<Arc<Task>>,
    /// All that its owner must hold.
    pub keys: Vec<String>,
    /// Two members that have the same would do the same with these tasks.
    pub digest: u32,
}

/// Remembers each task's digest, which takes reading its module.
pub struct TaskDigests {
    key: Secret,
    pub config: Arc<Config>,
    pub configuration: Configuration,
    known: HashMap<TaskName, (Arc<Task>, Digest)>,
}

/// The task's own lock; those of the names that it had before, under which another member may
/// still run it; and that of its `lock`, which another configuration may give to other tasks.
pub fn keys(task: &Task) -> impl Iterator<Item = String> {
    let named = task.lock.as_ref().map(|name| format!("live/named/{}", Digest::of(name)));
    let names =
        BTreeSet::from_iter([&task.name, task.state_name()].into_iter().chain(&task.moved_from));
    names.into_iter().map(|name| Kv::lock_key(name.as_str())).chain(named)
}

impl TaskDigests {
    /// Reads every module.
    pub fn new(key: Secret, config: Arc<Config>) -> Self {
        let mut tasks = Vec::from_iter(config.tasks.iter().cloned().map(Arc::new));
        tasks.sort_by(|one, other| one.name.cmp(&other.name));
        let mut this =
            Self { key, config, configuration: Configuration::default(), known: HashMap::new() };
        for Group { tasks, digest, .. } in this.group(&tasks) {
            let digest =
                Digest::of(&(digest, Vec::from_iter(tasks.iter().map(|it| it.enabled)))).short();
            this.configuration.0.extend(tasks.iter().map(|task| (task.name.to_string(), digest)));
        }
        let sets = Vec::from_iter(this.config.machine_sets.iter().map(|set| this.of_set(set)));
        if !sets.is_empty() {
            this.configuration.0.insert(ALL_SETS.to_owned(), Digest::of(&sets).short());
        }
        this
    }

    /// `tasks` are in the order of their names.
    pub fn group(&mut self, tasks: &[Arc<Task>]) -> Vec<Group> {
        let mut known = std::mem::take(&mut self.known);
        for task in tasks {
            let same = known.remove(&task.name).filter(|(was, _)| Arc::ptr_eq(was, task));
            let entry = same.unwrap_or_else(|| (task.clone(), self.digest(task)));
            self.known.insert(task.name.clone(), entry);
        }
        let group = |tasks: Vec<Arc<Task>>| {
            let keys = BTreeSet::from_iter(tasks.iter().flat_map(|task| keys(task)));
            let digests = Vec::from_iter(tasks.iter().map(|task| self.known[&task.name].1));
            Group { digest: Digest::of(&digests).short(), tasks, keys: Vec::from_iter(keys) }
        };
        tied(tasks).into_iter().map(group).collect()
    }

    fn of_set(&self, set: &MachineSet) -> Digest {
        digest::of_set(set, self.digest(&set.template))
    }

    fn digest(&self, task: &Task) -> Digest {
        let (module, state) =
            (local_module_digest(task, &self.config), self.config.driver.state_place());
        Digest::of(&(digest::of_task(task, &self.key), module, state))
    }
}

fn tied(tasks: &[Arc<Task>]) -> Vec<Vec<Arc<Task>>> {
    fn first_of(firsts: &[usize], mut at: usize) -> usize {
        while firsts[at] != at {
            at = firsts[at];
        }
        at
    }

    let places: HashMap<&TaskName, usize> = tasks.iter().map(|task| &task.name).zip(0..).collect();
    let (mut firsts, mut locks) = (Vec::from_iter(0..tasks.len()), HashMap::new());
    // A task that depends on a parent depends on all its children.
    let depended_on = BTreeSet::from_iter(tasks.iter().flat_map(|task| &task.depends_on));
    for (at, task) in tasks.iter().enumerate() {
        let sharer = task.lock.as_ref().map(|lock| *locks.entry(lock).or_insert(at));
        let named =
            task.depends_on.iter().chain(task.parent().filter(|it| depended_on.contains(it)));
        for other in named.filter_map(|name| places.get(name).copied()).chain(sharer) {
            let (one, other) = (first_of(&firsts, at), first_of(&firsts, other));
            firsts[one.max(other)] = one.min(other);
        }
    }
    let mut groups = BTreeMap::<usize, Vec<_>>::new();
    for (at, task) in tasks.iter().enumerate() {
        groups.entry(first_of(&firsts, at)).or_default().push(task.clone());
    }
    groups.into_values().collect()
}
