//! The children that a task with `for_each` has: one for each key that the catalog offers, and each
//! that has been recorded, until somebody deletes it.

use std::collections::{BTreeMap, BTreeSet};

use super::Occupancy;
use crate::task::{AppliedDefinition, ForEach, Generated, Task, TaskName};
use crate::words;

/// How many refusals a parent lists.
const MAX_REFUSALS: usize = 20;

/// The keys that a parent's catalogs have instances for.
#[derive(Clone, Debug, PartialEq)]
pub struct OfferedKeys {
    pub by: ForEach,
    pub keys: BTreeSet<String>,
    /// Whether the parent's own state has resources, from before it had `for_each`.
    pub has_own_state: bool,
}

/// What only the states tell of a parent.
#[derive(Clone, Default)]
pub struct SurveyedParent {
    /// The keys of the children that have a state, and whose services are gone.
    pub forgotten: BTreeSet<String>,
    pub has_own_state: bool,
}

impl OfferedKeys {
    pub fn add(&mut self, surveyed: &SurveyedParent) {
        self.keys.extend(surveyed.forgotten.iter().cloned());
        self.has_own_state = surveyed.has_own_state;
    }
}

/// By the name of each parent whose catalogs have answered.
pub type Offers = BTreeMap<TaskName, OfferedKeys>;

/// How a parent's children came about.
#[derive(Clone, Debug, Default)]
pub struct Generation {
    pub offered: Option<OfferedKeys>,
    /// Why a key has no child.
    pub refusals: Vec<String>,
}

/// `with_state` gives a child the state that it had under another name.
pub fn generate(
    parent: &Task,
    offered: Option<&OfferedKeys>,
    definitions: &BTreeMap<String, AppliedDefinition>,
    with_state: impl Fn(Task) -> Task,
    taken: &mut Occupancy,
) -> (Vec<Task>, Generation) {
    let offered = offered.filter(|it| Some(&it.by) == parent.for_each.as_ref());
    let (mut children, mut refusals) = (Vec::new(), Vec::new());
    let names = Vec::from_iter(parent.moved_from.iter().chain([&parent.name]));
    let has_own_state = offered.is_some_and(|it| it.has_own_state);
    if let Some(name) =
        names.iter().find(|name| has_own_state || definitions.contains_key(name.as_str()))
    {
        refusals.push(format!(
            "'{name}' has been applied without `for_each`, and its children would build again what \
             it has; take `for_each` out, and destroy the task first; or give this one another name"
        ));
        return (children, Generation { offered: offered.cloned(), refusals });
    }
    let is_own =
        |it: &Generated| names.contains(&&it.parent) && Some(&it.by) == parent.for_each.as_ref();
    let recorded = definitions
        .values()
        .filter_map(|it| it.signature.generated.as_ref())
        .filter(|it| is_own(it));
    let recorded = BTreeSet::from_iter(recorded.map(|it| &it.key));
    let new =
        Vec::from_iter(offered.iter().flat_map(|it| &it.keys).filter(|it| !recorded.contains(it)));
    let room = Generated::LIMIT.saturating_sub(recorded.len());
    if new.len() > room {
        let (keys, limit) = (words::count(new.len() - room, "key"), Generated::LIMIT);
        refusals.push(format!(
            "{keys} got no child, since a task has at most {limit}; narrow its condition"
        ));
    }
    for child in parent.children(recorded.iter().copied().chain(new.into_iter().take(room))) {
        let child = with_state(child);
        let earlier =
            definitions.get(child.name.as_str()).and_then(|it| it.signature.generated.as_ref());
        let free = match earlier.filter(|it| !is_own(it)) {
            Some(other) => {
                Err(format!("it is a child of '{}' by `{}`", other.parent, other.by.as_str()))
            }
            None => taken.check_name(&child).and_then(|()| taken.check(&child)),
        };
        match free {
            Ok(()) => {
                taken.add(&child);
                children.push(child);
            }
            Err(why) => refusals.push(format!("'{}' cannot be its child: {why}", child.name)),
        }
    }
    refusals.truncate(MAX_REFUSALS);
    children.sort_by(|one, other| one.name.cmp(&other.name));
    (children, Generation { offered: offered.cloned(), refusals })
}
