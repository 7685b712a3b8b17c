//! Tasks that must have one owner: those tied together by `depends_on` or `lock`. That owner's
//! scheduler then keeps their order, and outputs never have to leave it.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use crate::config::Config;
use crate::consul::kv::Kv;
use crate::driver::local_module_digest;
use crate::task::{Digest, Secret, Task, TaskName};

pub struct Group {
    /// In the order of their names; never empty.
    pub tasks: Vec<Arc<Task>>,
    /// All that its owner must hold.
    pub keys: Vec<String>,
    /// Two members that have the same would do the same with these tasks.
    pub digest: u32,
}

/// Remembers each task's digest, which takes reading its module.
pub struct Definitions {
    key: Secret,
    config: Arc<Config>,
    known: HashMap<TaskName, (Arc<Task>, Digest)>,
}

/// The task's own lock, and that of its `lock`: another configuration may give that to other tasks.
pub fn keys(task: &Task) -> impl Iterator<Item = String> {
    let named = task.lock.as_ref().map(|name| format!("live/named/{}", Digest::of(name)));
    std::iter::once(Kv::lock_key(task.name.as_str())).chain(named)
}

impl Definitions {
    pub fn new(key: Secret, config: Arc<Config>) -> Self {
        Self { key, config, known: HashMap::new() }
    }

    /// The groups of `tasks`, which are in the order of their names, and a digest of the configuration.
    pub fn group(&mut self, config: Arc<Config>, tasks: &[Arc<Task>]) -> (Vec<Group>, String) {
        if !Arc::ptr_eq(&self.config, &config) {
            *self = Self::new(self.key.clone(), config.clone());
        }
        let mut known = std::mem::take(&mut self.known);
        for task in tasks {
            let same = known.remove(&task.name).filter(|(was, _)| Arc::ptr_eq(was, task));
            let entry = same.unwrap_or_else(|| (task.clone(), self.digest(task)));
            self.known.insert(task.name.clone(), entry);
        }
        let groups = tied(tasks).into_iter().map(|tasks| {
            let mut keys = Vec::from_iter(tasks.iter().flat_map(|task| keys(task)));
            keys.sort();
            keys.dedup();
            let digests = Vec::from_iter(tasks.iter().map(|task| self.known[&task.name].1));
            Group { digest: Digest::of(&digests).short(), tasks, keys }
        });
        // A task that was deleted through the API is still in the configuration.
        let configured = config.tasks.iter().map(|task| {
            (&task.name, self.known.get(&task.name).map_or_else(|| self.digest(task), |it| it.1))
        });
        let configuration = Digest::of(&BTreeMap::from_iter(configured)).short();
        (groups.collect(), format!("{configuration:08x}"))
    }

    fn digest(&self, task: &Task) -> Digest {
        Digest::of(&(
            // Keyed, since a task's variables may be secrets.
            self.key.expose(),
            format!("{:?}", task.anywhere()),
            local_module_digest(task, &self.config),
            self.config.terraform.backend.anywhere(),
        ))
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
    for (at, task) in tasks.iter().enumerate() {
        let sharer = task.lock.as_ref().map(|lock| *locks.entry(lock).or_insert(at));
        for other in
            task.depends_on.iter().filter_map(|name| places.get(name).copied()).chain(sharer)
        {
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
