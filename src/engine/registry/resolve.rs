//! Joins the configuration with what was changed through the API.
//!
//! The later word wins. A task stays enabled or disabled as the API left it until its `enabled` is
//! edited, and a task that is written into the configuration replaces a created one of its name.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::PathBuf;
use std::sync::Arc;

use serde_json::Value;

use super::children::generate;
use super::{Generation, Offers, Origin, RegisteredTask};
use crate::config::real_root_state;
use crate::store::{Created, StoreError, Switch};
use crate::task::{AppliedDefinition, Digest, Links, Task, TaskName};

/// What was changed through the API, by the task's name.
#[derive(Default)]
pub struct Edits {
    pub created: BTreeMap<String, Created>,
    pub switches: BTreeMap<String, Switch>,
    pub baselines: BTreeMap<String, Digest>,
    /// Tasks of the configuration that some member of a cluster has deleted.
    pub deleted: BTreeSet<String>,
}

#[derive(Default)]
pub struct Resolution {
    pub tasks: Vec<RegisteredTask>,
    pub outdated: Vec<Outdated>,
    /// Created tasks that cannot run with this configuration, each with the reason.
    pub unfit: Vec<(String, String)>,
}

/// An edit that a later change of the configuration has overruled.
#[derive(Debug, PartialEq, Eq)]
pub enum Outdated {
    Created(TaskName),
    Switch(TaskName),
    /// The task has left the configuration, and its stored definition does not say so yet.
    Definition(TaskName),
}

/// The names, states and directories that tasks have taken.
#[derive(Default)]
pub struct Occupancy {
    names: BTreeSet<TaskName>,
    children: BTreeSet<TaskName>,
    states: BTreeMap<TaskName, TaskName>,
    directories: BTreeMap<PathBuf, TaskName>,
    roots: HashMap<Digest, TaskName>,
    /// The tasks that have `for_each` or `slice_size`, but for children.
    several: Vec<Task>,
}

pub fn resolve(
    configured: &[Task],
    Edits { mut created, mut switches, baselines, deleted }: Edits,
    definitions: &BTreeMap<String, AppliedDefinition>,
    offers: &Offers,
    decode: impl Fn(&Value) -> Result<Task, String>,
) -> Result<Resolution, StoreError> {
    let mut resolution = Resolution::default();
    let (mut tasks, mut taken) = (Vec::new(), Occupancy::default());
    let with_state = |mut task: Task| {
        let old = task.moved_from.as_ref().and_then(|old| definitions.get(old.as_str()));
        let own = definitions.get(task.name.as_str());
        inherit_state(&mut task, old, own);
        task
    };
    for task in configured.iter().filter(|task| !deleted.contains(task.name.as_str())) {
        if created.remove(task.name.as_str()).is_some() {
            switches.remove(task.name.as_str());
            resolution.outdated.push(Outdated::Created(task.name.clone()));
        }
        let task = with_state(task.clone());
        if let Some(first) = taken.states.get(task.state_name()).cloned() {
            let state = task.state_name().clone();
            let [renamed, other] =
                if first == state { [task.spec.name, first] } else { [first, task.spec.name] };
            return Err(StoreError::SharedState { renamed, state, other });
        }
        taken.add(&task);
        tasks.push((task, Origin::File));
    }

    let mut created = Vec::from_iter(created);
    created.sort_by_key(|(_, created)| created.time);
    for (name, Created { block, .. }) in created {
        match decode(&block).map(with_state).and_then(|task| taken.check(&task).map(|()| task)) {
            Ok(task) => {
                taken.add(&task);
                tasks.push((task, Origin::Api));
            }
            Err(reason) => resolution.unfit.push((name, reason)),
        }
    }

    let mut links = Links::of_each(tasks.iter().map(|(task, _)| task));
    let mut register = |mut task: Task, origin| {
        let written_enabled = task.enabled;
        // A task that was disabled stays so under its new name, until it has run.
        let old_name =
            task.moved_from.as_ref().filter(|_| !definitions.contains_key(task.name.as_str()));
        let inherited = old_name.and_then(|old| switches.get(old.as_str()));
        match switches
            .get(task.name.as_str())
            .or(inherited.filter(|it| it.written == written_enabled))
        {
            Some(switch) if switch.written == written_enabled => task.enabled = switch.enabled,
            Some(_) => resolution.outdated.push(Outdated::Switch(task.name.clone())),
            None => {}
        }
        let baseline = baselines.get(task.name.as_str()).copied().filter(|_| origin == Origin::Api);
        let (task, generation) = (Arc::new(task), Generation::default());
        RegisteredTask { task, origin, written_enabled, baseline, generation }
    };
    for (mut task, origin) in tasks {
        task.links = links.remove(&task.name).unwrap_or_default();
        let (mut registered, mut children) = (register(task, origin), Vec::new());
        // To a child, whether its parent is enabled now is what its own definition says.
        if registered.task.for_each.is_some() {
            let (parent, offered) = (&registered.task, offers.get(&registered.task.name));
            (children, registered.generation) =
                generate(parent, offered, definitions, with_state, &mut taken);
        }
        resolution.tasks.push(registered);
        resolution
            .tasks
            .extend(children.into_iter().map(|child| register(child, Origin::Generated)));
    }
    Ok(resolution)
}

/// Has a renamed task go on with the state that it had: also after a second rename, and once
/// `moved_from` has been taken out again. The store has `old` under the name in `moved_from`, and
/// `own` under the task's.
pub fn inherit_state(
    task: &mut Task,
    old: Option<&AppliedDefinition>,
    own: Option<&AppliedDefinition>,
) {
    let own = own.filter(|own| task.moved_from.is_none() || own.moved_from == task.moved_from);
    if let Some(definition) = old.or(own) {
        task.take_state_of(&definition.state_name);
    }
}

impl Occupancy {
    /// Whether a new task has a state and a directory of its own, and all that it depends on exists.
    pub fn check(&self, task: &Task) -> Result<(), String> {
        if let Some(other) = self.states.get(task.state_name()) {
            return Err(format!("task '{other}' has the state of '{}'", task.state_name()));
        }
        if let Some(other) = self.directories.get(&task.working_dir) {
            return Err(format!("task '{other}' has the directory that this task needs"));
        }
        if let Some(other) = real_root_state(task).and_then(|state| self.roots.get(&state)) {
            return Err(format!("task '{other}' drives the same root, in the same workspace"));
        }
        if let Some(other) = self.several.iter().find(|it| it.reserves(task.state_name())) {
            return Err(format!("a slice of task '{}' could have this name", other.name));
        }
        if let Some(name) = task
            .slice_size
            .filter(|_| task.generated.is_none())
            .and_then(|_| self.states.keys().find(|it| task.reserves(it)))
        {
            return Err(format!("a slice of this task could have the name of task '{name}'"));
        }
        let mut sources = self.several.iter().filter(|it| task.output_sources().contains(&it.name));
        if let Some((name, why)) = sources.find_map(|it| Some((&it.name, it.why_no_outputs()?))) {
            return Err(format!("it cannot take the outputs of '{name}': {why}"));
        }
        if let Some(name) = task.depends_on.iter().find(|name| self.children.contains(*name)) {
            return Err(format!(
                "`depends_on` names '{name}', which is generated; name its parent"
            ));
        }
        match task.depends_on.iter().find(|name| !self.names.contains(*name)) {
            Some(name) => Err(format!("`depends_on` names '{name}', which does not exist")),
            None => Ok(()),
        }
    }

    pub(super) fn check_name(&self, task: &Task) -> Result<(), String> {
        if self.names.contains(&task.name) {
            Err("another task has that name".to_owned())
        } else {
            Ok(())
        }
    }

    pub(super) fn add(&mut self, task: &Task) {
        match task.generated {
            Some(_) => _ = self.children.insert(task.name.clone()),
            None => self.several.extend(task.why_no_outputs().map(|_| task.clone())),
        }
        self.names.insert(task.name.clone());
        self.states.insert(task.state_name().clone(), task.name.clone());
        self.roots.extend(real_root_state(task).map(|state| (state, task.name.clone())));
        self.directories.insert(task.working_dir.clone(), task.name.clone());
    }
}

impl<'a> FromIterator<&'a Task> for Occupancy {
    fn from_iter<T: IntoIterator<Item = &'a Task>>(tasks: T) -> Self {
        let mut taken = Self::default();
        tasks.into_iter().for_each(|task| taken.add(task));
        taken
    }
}
