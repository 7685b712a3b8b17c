//! Which tasks a daemon should have, by the rules of `docs/store.md` and without the engine's code.

use std::collections::{BTreeMap, BTreeSet};

use super::history::{Call, Definition, Name};

/// From a task's name to its definition's label, and whether it is enabled.
pub type Listing = BTreeMap<String, (String, bool)>;

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Expected {
    /// As of the last start or reload, without those that were deleted since.
    configured: BTreeMap<Name, Definition>,
    created: BTreeMap<Name, Definition>,
    switches: BTreeMap<Name, ExpectedSwitch>,
    /// The tasks that were created without a run, with the instances that their service had then.
    waiting: BTreeMap<Name, Vec<Name>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct ExpectedSwitch {
    enabled: bool,
    written: bool,
}

/// One indivisible part of a command.
#[derive(Clone, Debug)]
pub enum Effect {
    Create {
        definition: Definition,
        waits_with: Option<Vec<Name>>,
    },
    Delete(Name),
    /// It disables the task, unless that is an orphan.
    BeginDestroy(Name),
    ExpectedSwitch(Name, bool),
    Load(Vec<Definition>),
}

/// How much of a command has taken effect, by its answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CallResult {
    Acknowledged,
    Refused,
    /// It failed on the way, or the process crashed, so any first part of it may have.
    Unsure,
}

impl Effect {
    /// `instances` gives those of a service, and `file` is the configuration on the disk.
    pub fn of(
        command: &Call,
        instances: impl Fn(Name) -> Vec<Name>,
        file: Option<&[Definition]>,
    ) -> Vec<Self> {
        match *command {
            Call::Create { definition, now } => {
                let waits = definition.enabled && !now;
                let waits_with = waits.then(|| instances(definition.service));
                vec![Self::Create { definition, waits_with }]
            }
            Call::Delete(task) => vec![Self::Delete(task)],
            Call::Destroy(task) => vec![Self::BeginDestroy(task), Self::Delete(task)],
            Call::Enable { task, .. } => vec![Self::ExpectedSwitch(task, true)],
            Call::Disable(task) => vec![Self::ExpectedSwitch(task, false)],
            Call::Reload => Vec::from_iter(file.map(|file| Self::Load(file.to_vec()))),
            _ => Vec::new(),
        }
    }
}

impl Expected {
    pub fn definition(&self, task: Name) -> Option<Definition> {
        self.configured.get(task).or(self.created.get(task)).copied()
    }

    pub fn is_enabled(&self, task: Name) -> bool {
        let switched = self.switches.get(task).map(|switch| switch.enabled);
        self.definition(task).is_some_and(|written| switched.unwrap_or(written.enabled))
    }

    /// Whether the task may still wait for its first trigger while its service has `instances`.
    pub fn may_wait(&self, task: Name, instances: &[Name]) -> bool {
        self.waiting.get(task).is_some_and(|then| then == instances)
    }

    pub fn waits(&self, task: Name) -> bool {
        self.waiting.contains_key(task)
    }

    pub fn listing(&self) -> Listing {
        let tasks = self.configured.values().chain(self.created.values());
        tasks.map(|it| (it.name.to_owned(), (it.label(), self.is_enabled(it.name)))).collect()
    }

    /// Whether a daemon at rest has no reason to refuse the command.
    pub fn must_accept(&self, command: &Call, is_file_sound: bool) -> bool {
        let exists = |task| self.definition(task).is_some();
        match *command {
            Call::Create { definition, .. } => !exists(definition.name) && definition.has_module,
            Call::Delete(task) | Call::Destroy(task) => {
                exists(task) && self.configured.values().all(|other| other.after != Some(task))
            }
            Call::Enable { task, .. } | Call::Disable(task) => exists(task),
            Call::Run(task) => self.is_enabled(task),
            Call::Reload => is_file_sound,
            _ => false,
        }
    }

    /// Every way in which commands that overlapped, with these effects and replies, can leave it.
    pub fn after(&self, commands: &[(&[Effect], CallResult)]) -> BTreeSet<Self> {
        let mut outcomes = BTreeSet::new();
        if commands
            .iter()
            .all(|(left, reply)| left.is_empty() || *reply != CallResult::Acknowledged)
        {
            outcomes.insert(self.clone());
        }
        for (index, (effects, reply)) in commands.iter().enumerate() {
            let Some((effect, rest)) =
                effects.split_first().filter(|_| *reply != CallResult::Refused)
            else {
                continue;
            };
            // A task that is already on its way out takes a second deletion, which does nothing.
            let is_repeated =
                matches!(effect, Effect::Delete(task) if self.definition(task).is_none());
            for next in self.with(effect).into_iter().chain(is_repeated.then(|| self.clone())) {
                let mut commands = commands.to_vec();
                commands[index].0 = rest;
                outcomes.extend(next.after(&commands));
            }
        }
        outcomes
    }

    /// `None` if no daemon may do that now.
    pub fn with(&self, effect: &Effect) -> Option<Self> {
        let mut next = self.clone();
        match *effect {
            Effect::Create { definition, ref waits_with } => {
                let task = definition.name;
                if self.definition(task).is_some() || !definition.has_module {
                    return None;
                }
                next.forget(task);
                next.created.insert(task, definition);
                next.waiting.extend(waits_with.clone().map(|instances| (task, instances)));
            }
            Effect::Delete(task) if self.configured.contains_key(task) => {
                _ = next.configured.remove(task)
            }
            Effect::Delete(task) => next.forget(task),
            Effect::BeginDestroy(task) if self.definition(task).is_none() => {}
            Effect::BeginDestroy(task) => return self.with(&Effect::ExpectedSwitch(task, false)),
            Effect::ExpectedSwitch(task, enabled) => {
                let written = self.definition(task)?.enabled;
                if self.is_enabled(task) != enabled {
                    next.switches.insert(task, ExpectedSwitch { enabled, written });
                    next.waiting.remove(task);
                }
            }
            Effect::Load(ref file) => {
                next.configured = file.iter().map(|it| (it.name, *it)).collect();
                for Definition { name, enabled, .. } in file {
                    let is_edited =
                        self.switches.get(name).is_some_and(|it| it.written != *enabled);
                    if is_edited || self.created.contains_key(name) {
                        next.forget(name);
                    }
                }
            }
        }
        Some(next)
    }

    fn forget(&mut self, task: Name) {
        self.created.remove(task);
        self.switches.remove(task);
        self.waiting.remove(task);
    }
}
