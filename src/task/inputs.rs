//! All that the catalogs say to one task at one moment, and how that differs from another moment.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use utoipa::ToSchema;

use super::entry::shown_key;
use super::screen::{Screened, screen};
use super::{
    Data, Digest, Instance, InstanceView, LastApply, LeftOut, Node, Outputs, RemovalFindings, Role,
    Skipped, Snapshot, StringMap, TaskName, Variable, WaitingChanges,
};

/// What a task takes of the answer to each of its queries, made fit for its module. It is cheap to
/// clone, since the snapshots are shared.
#[derive(Clone, Debug, Default)]
pub struct Inputs {
    pub(super) answers: Vec<Answer>,
    /// For each of `answers`, the snapshot as the catalog delivered it, with failing instances.
    pub(super) delivered: Vec<Arc<Snapshot>>,
    /// The instances that a later stage dropped, each with the position of its answer.
    pub(super) unfit: Arc<[(usize, LeftOut)]>,
    pub(super) skipped: Arc<[Skipped]>,
    pub(super) outputs: BTreeMap<TaskName, Arc<Outputs>>,
    pub(super) findings: RemovalFindings,
}

/// A catalog's answer to one query of a task, with what the task does with it.
#[derive(Clone, Debug)]
pub struct Answer {
    pub variable: Variable,
    pub role: Role,
    pub user_meta: StringMap,
    pub key_suffix: String,
    pub ignore_changes: Vec<String>,
    /// What was applied is fitted to it, where that stands in for an entry.
    pub view: InstanceView,
    pub snapshot: Arc<Snapshot>,
}

/// For each variable, its keys with a short digest of each value: enough to say later what changed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct InputIndex(BTreeMap<String, BTreeMap<String, u32>>);

/// For each variable that changed, which of its keys did.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct InputDiff(pub BTreeMap<String, KeyDiff>);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct KeyDiff {
    pub added: Keys,
    pub removed: Keys,
    pub changed: Keys,
}

/// How many keys, and the first of them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Keys {
    pub count: usize,
    pub keys: Vec<String>,
}

const MAX_LISTED_KEYS: usize = 5000;

impl Inputs {
    /// Takes what the catalogs delivered through the pure stages: `select`, and then `screen`.
    /// `last` is called only if an entry is odd.
    pub fn screened(mut answers: Vec<Answer>, last: impl FnOnce() -> LastApply) -> Self {
        let delivered = answers.iter().map(|answer| answer.snapshot.clone()).collect();
        for answer in &mut answers {
            answer.snapshot = answer.snapshot.selected().clone();
        }
        let Screened { skipped, unfit } = screen(&mut answers, last);
        let (skipped, unfit) = (skipped.into(), unfit.into());
        Self { answers, delivered, unfit, skipped, ..Self::default() }
    }

    /// Takes answers that have been selected and screened before.
    pub(super) fn of_answers(answers: Vec<Answer>) -> Self {
        Self { answers, ..Self::default() }
    }

    /// Whether a module would get the same from both.
    pub fn has_data_of(&self, other: &Self) -> bool {
        let digest = |answer: &Answer| answer.snapshot.digest();
        self.passed().map(digest).eq(other.passed().map(digest)) && self.outputs == other.outputs
    }

    /// Changes exactly when the task's condition calls for a run.
    pub fn trigger(&self) -> Digest {
        let triggering = self.answers.iter().filter(|answer| answer.role.triggers());
        let digests: Vec<Digest> = triggering
            .map(|answer| match answer.snapshot.data() {
                // New tags wait for the next run.
                Data::CatalogServices(services) => Digest::of(&Vec::from_iter(services.keys())),
                Data::Services(instances) if !answer.ignore_changes.is_empty() => {
                    let heeded = |one: &Instance| Digest::of(&without(one, &answer.ignore_changes));
                    Digest::of(&Vec::from_iter(
                        instances.iter().map(|(key, one)| (key, heeded(one))),
                    ))
                }
                _ => answer.snapshot.digest(),
            })
            .collect();
        Digest::of(&(digests, &self.outputs))
    }

    pub fn with_outputs(self, outputs: BTreeMap<TaskName, Arc<Outputs>>) -> Self {
        Self { outputs, ..self }
    }

    /// The outputs of the tasks that this one takes outputs from.
    pub fn outputs(&self) -> &BTreeMap<TaskName, Arc<Outputs>> {
        &self.outputs
    }

    /// What the stage that protects and damps has to say.
    pub fn findings(&self) -> &RemovalFindings {
        &self.findings
    }

    pub fn with_frozen(mut self, waiting: WaitingChanges) -> Self {
        self.findings.frozen = Arc::new(waiting);
        self
    }

    /// The inputs once they have been applied, so that nothing is left to object to.
    pub fn into_applied(self) -> Self {
        let findings = RemovalFindings { keeps_all_instances: true, ..RemovalFindings::default() };
        Self { findings, ..self }
    }

    /// Whether both give the module the same instances of this service.
    pub fn agree_on(&self, other: &Self, service: &str) -> bool {
        let [own, theirs] = [self, other].map(|inputs| {
            let mut all = inputs.services();
            all.retain(|_, (it, _)| it.name.eq_ignore_ascii_case(service));
            all
        });
        own.keys().eq(theirs.keys())
            && own.values().zip(theirs.values()).all(|(own, theirs)| is_same_entry(own, theirs))
    }

    /// The entries that the module is not given as the catalog has them.
    pub fn skipped(&self) -> &Arc<[Skipped]> {
        &self.skipped
    }

    /// Each instance that is left out, with the key that it would have in `var.services`, in the
    /// order of the keys. An instance that one query leaves out and another takes is not listed.
    pub fn left_out(&self) -> Vec<(String, &LeftOut)> {
        let unfit = self.unfit.iter().map(|(position, one)| (*position, one));
        let unselected = self.delivered.iter().enumerate().flat_map(|(position, snapshot)| {
            snapshot.unselected().iter().map(move |one| (position, one))
        });
        let mut candidates = unfit.chain(unselected).peekable();
        if candidates.peek().is_none() {
            return Vec::new();
        }
        let mut seen = HashSet::new();
        for answer in &self.answers {
            if let Data::Services(taken) = answer.snapshot.data() {
                seen.extend(taken.values().map(|one| (&answer.key_suffix, one.key_parts())));
            }
        }
        let mut all = Vec::new();
        for (position, one) in candidates {
            let suffix = &self.answers[position].key_suffix;
            if seen.insert((suffix, one.instance.key_parts())) {
                all.push((format!("{}{suffix}", one.instance.key()), one));
            }
        }
        all.sort_by(|(first, _), (second, _)| first.cmp(second));
        all
    }

    /// As `left_out`, by key and at less cost, but also with those that another query takes.
    pub(super) fn exclusions(&self) -> HashMap<String, &LeftOut> {
        let unselected = self
            .delivered
            .iter()
            .enumerate()
            .flat_map(|(place, it)| it.unselected().iter().map(move |one| (place, one)));
        let all = unselected.chain(self.unfit.iter().map(|(place, one)| (*place, one)));
        all.map(|(place, one)| (one.instance.key() + &self.answers[place].key_suffix, one))
            .collect()
    }

    /// A skipped entry that leaves the module without a value, without any instance of a service,
    /// or without an instance that may well be healthy.
    /// An entry with an odd name or key does not count, since it can never have been applied.
    pub fn lost_by_skipping(&self) -> Option<&Skipped> {
        let mut lost =
            self.skipped.iter().filter(|it| !matches!(&*it.field, "name" | "key")).peekable();
        lost.peek()?;
        let services = self.services();
        let left = BTreeSet::from_iter(services.values().map(|(it, _)| (&it.name, &it.namespace)));
        lost.find(|it| it.field == "status" || !left.contains(&(&it.service, &it.namespace)))
    }

    /// How many instances the task takes, counting those that only trigger it.
    pub fn instance_count(&self) -> usize {
        let count = |answer: &Answer| match answer.snapshot.data() {
            Data::Services(instances) => instances.len(),
            _ => 0,
        };
        self.answers.iter().map(count).sum()
    }

    /// A rough size of the catalogs' data as text, found without writing it.
    pub fn estimated_bytes(&self) -> usize {
        const ENTRY_BYTES: usize = 1 << 10;
        let bytes = |answer: &Answer| match answer.snapshot.data() {
            Data::Services(instances) => instances.len() * ENTRY_BYTES,
            Data::CatalogServices(services) => services.len() * ENTRY_BYTES,
            Data::Kv(values) => values.values().map(|value| ENTRY_BYTES + value.len()).sum(),
            Data::Nodes(nodes) => nodes.len() * ENTRY_BYTES,
            Data::Occupied(names) => names.len() * ENTRY_BYTES,
        };
        self.answers.iter().map(bytes).sum()
    }

    /// Whether the module is given `variable`.
    pub fn feeds(&self, variable: Variable) -> bool {
        self.passed().any(|answer| answer.variable == variable)
    }

    /// The entries of `var.services`, each with its `cts_user_defined_meta`.
    pub fn services(&self) -> BTreeMap<String, (&Instance, &StringMap)> {
        let mut joined = BTreeMap::new();
        for answer in self.passed() {
            if let Data::Services(instances) = answer.snapshot.data() {
                joined.extend(
                    answer.keyed(instances).map(|(key, one)| (key, (&**one, &answer.user_meta))),
                );
            }
        }
        joined
    }

    /// The entries of `var.nodes`.
    pub fn nodes(&self) -> BTreeMap<String, &Node> {
        let mut joined = BTreeMap::new();
        for answer in self.passed() {
            if let Data::Nodes(nodes) = answer.snapshot.data() {
                joined.extend(answer.keyed(nodes).map(|(key, node)| (key, &**node)));
            }
        }
        joined
    }

    /// The entries of `var.catalog_services`. A name that several catalogs have gets all their tags.
    pub fn catalog_services(&self) -> BTreeMap<&str, BTreeSet<&str>> {
        let mut joined = BTreeMap::<_, BTreeSet<_>>::new();
        for answer in self.passed() {
            if let Data::CatalogServices(services) = answer.snapshot.data() {
                for (name, tags) in services {
                    joined
                        .entry(name.as_str())
                        .or_default()
                        .extend(tags.iter().map(String::as_str));
                }
            }
        }
        joined
    }

    /// The entries of `var.consul_kv`.
    pub fn kv(&self) -> BTreeMap<&str, Cow<'_, str>> {
        let mut joined = BTreeMap::new();
        for answer in self.passed() {
            if let Data::Kv(entries) = answer.snapshot.data() {
                // Nothing is lost: screening leaves only text.
                joined
                    .extend(entries.iter().map(|(key, it)| (&**key, String::from_utf8_lossy(it))));
            }
        }
        joined
    }

    /// The index also has the entries that only trigger the task, since they explain a run.
    pub fn index(&self) -> InputIndex {
        let mut index = InputIndex::default();
        for answer in &self.answers {
            let entries = match answer.snapshot.data() {
                Data::Services(entries) => answer.shortened(entries),
                Data::CatalogServices(entries) => answer.shortened(entries),
                Data::Kv(entries) => answer.shortened(entries),
                Data::Nodes(entries) => answer.shortened(entries),
                // Only machine sets ask which nodes are occupied.
                Data::Occupied(_) => continue,
            };
            index.0.entry(answer.variable.name().to_owned()).or_default().extend(entries);
        }
        for (task, outputs) in &self.outputs {
            // The index is stored, and a short digest would be a way to test guesses at a secret.
            let entries =
                outputs.values.iter().filter(|(name, _)| !outputs.sensitive.contains(name));
            let entries =
                entries.map(|(name, value)| (format!("{task}.{name}"), Digest::of(value).short()));
            index.0.entry("outputs".to_owned()).or_default().extend(entries);
        }
        index
    }

    pub(super) fn passed(&self) -> impl Iterator<Item = &Answer> {
        self.answers.iter().filter(|answer| answer.role.reaches_module())
    }
}

impl Answer {
    pub(super) fn keyed<'a, V>(
        &'a self,
        entries: &'a BTreeMap<String, V>,
    ) -> impl Iterator<Item = (String, &'a V)> {
        entries.iter().map(|(key, value)| (format!("{key}{}", self.key_suffix), value))
    }

    fn shortened<V: Serialize>(&self, entries: &BTreeMap<String, V>) -> Vec<(String, u32)> {
        self.keyed(entries).map(|(key, value)| (key, Digest::of(value).short())).collect()
    }
}

pub(super) fn is_same_entry(
    one: &(&Instance, &StringMap),
    other: &(&Instance, &StringMap),
) -> bool {
    one.0.is_same_input(other.0) && one.1 == other.1
}

fn without(instance: &Instance, ignored: &[String]) -> Value {
    let mut value = json!(instance);
    for path in ignored {
        match path.split_once('.') {
            Some((map, key)) => _ = value[map].as_object_mut().map(|map| map.shift_remove(key)),
            None => value[path] = Value::Null,
        }
    }
    value
}

impl InputIndex {
    pub(super) fn get(&self, variable: Variable, key: &str) -> Option<u32> {
        self.0.get(variable.name())?.get(key).copied()
    }

    pub(super) fn keys(&self, variable: Variable) -> impl Iterator<Item = &String> {
        self.0.get(variable.name()).into_iter().flat_map(BTreeMap::keys)
    }

    pub fn since(&self, before: &Self) -> InputDiff {
        let nothing = BTreeMap::new();
        let mut diff = InputDiff::default();
        for variable in self.0.keys().chain(before.0.keys()) {
            let old = before.0.get(variable).unwrap_or(&nothing);
            let new = self.0.get(variable).unwrap_or(&nothing);
            if old != new {
                let differs = |key: &&String| old.get(*key).is_some_and(|was| *was != new[*key]);
                diff.0.entry(variable.clone()).or_insert_with(|| KeyDiff {
                    added: new.keys().filter(|key| !old.contains_key(*key)).collect(),
                    removed: old.keys().filter(|key| !new.contains_key(*key)).collect(),
                    changed: new.keys().filter(differs).collect(),
                });
            }
        }
        diff
    }
}

impl InputDiff {
    /// Lists no more than this many keys of each kind. The counts stay right.
    pub fn truncate(&mut self, listed: usize) {
        for KeyDiff { added, removed, changed } in self.0.values_mut() {
            for Keys { keys, .. } in [added, removed, changed] {
                keys.truncate(listed);
                keys.shrink_to_fit();
            }
        }
    }
}

impl<K: AsRef<str>> FromIterator<K> for Keys {
    fn from_iter<T: IntoIterator<Item = K>>(all: T) -> Self {
        let mut all = all.into_iter().fuse();
        let keys: Vec<String> =
            all.by_ref().take(MAX_LISTED_KEYS).map(|key| shown_key(key.as_ref())).collect();
        Self { count: keys.len() + all.count(), keys }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn inputs(variable: Variable, role: Role, data: Data) -> Inputs {
        let snapshot = Arc::new(Snapshot::new(data));
        let (user_meta, key_suffix, ignore_changes, view) = Default::default();
        let answer =
            Answer { variable, role, user_meta, key_suffix, ignore_changes, view, snapshot };
        Inputs::screened(vec![answer], Default::default)
    }

    fn kv(role: Role, entries: &[(&str, &str)]) -> Inputs {
        let entries = entries.iter().map(|(key, value)| (key.to_string(), value.as_bytes().into()));
        inputs(Variable::ConsulKv, role, Data::Kv(entries.collect()))
    }

    #[test]
    fn only_a_condition_moves_the_trigger() {
        for (role, moves) in
            [(Role::Condition, true), (Role::TriggerOnly, true), (Role::ModuleInput, false)]
        {
            let moved = kv(role, &[("k", "1")]).trigger() != kv(role, &[("k", "2")]).trigger();
            assert_eq!(moved, moves, "{role:?}");
        }
    }

    #[test]
    fn a_list_of_services_triggers_by_names_and_not_by_tags() {
        let trigger = |name: &str, tag: &str| {
            let data = Data::CatalogServices([(name.into(), vec![tag.into()])].into());
            inputs(Variable::CatalogServices, Role::Condition, data).trigger()
        };
        assert_eq!(trigger("db", "a"), trigger("db", "b"));
        assert_ne!(trigger("db", "a"), trigger("web", "a"));
    }

    #[test]
    fn a_diff_names_what_came_went_and_changed() {
        let before = kv(Role::Condition, &[("gone", "1"), ("edited", "1"), ("same", "1")]).index();
        let after = kv(Role::Condition, &[("new", "1"), ("edited", "2"), ("same", "1")]).index();
        let diff = &after.since(&before).0["consul_kv"];
        assert_eq!(diff.added.keys, ["new"]);
        assert_eq!(diff.removed.keys, ["gone"]);
        assert_eq!(diff.changed.keys, ["edited"]);
        assert_eq!(after.since(&after), InputDiff::default());
    }
}
