//! Finds the entries of the last apply that a task's inputs no longer have, and puts them back.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use crate::task::last_apply::Before;
use crate::task::{
    Answer, Data, Exclusion, Health, Inputs, Instance, LastApply, Snapshot, Variable, Watches,
};

/// What a task's last apply had.
#[derive(Debug, Default)]
pub struct AppliedEntries {
    inputs: Inputs,
    /// What the task asked for then, if that is known.
    watches: Option<Watches>,
    /// The keys that it had besides, whose values are not on record.
    unrecorded: Vec<(Variable, String)>,
    /// The instances that have changed and whose values are not on record, so `inputs` has the new ones.
    altered: BTreeSet<String>,
    is_known: bool,
}

/// The applied entries that one answer no longer has, although its query still asks for them.
pub struct GoneEntries {
    /// The position of the answer among the task's answers.
    pub answer: usize,
    pub data: Data,
    pub ids: Vec<String>,
}

/// What one service has lost; or for any other variable, one catalog's answer.
pub(super) struct Loss<'a> {
    pub variable: Variable,
    pub source: Arc<str>,
    pub service: Option<ServiceCounts>,
    pub entries: Vec<Missing<'a>>,
    /// Whether it has nothing left that the task takes.
    pub is_total: bool,
    /// Whether the task's query has changed, and may be why.
    pub is_by_edit: bool,
    /// Whether the task still asks for it, perhaps in another way.
    pub is_wanted: bool,
}

#[derive(Default)]
pub(super) struct ServiceCounts {
    pub id: String,
    pub applied: usize,
    pub taken: usize,
    /// Those that are failing or in maintenance.
    pub unfit: usize,
}

pub(super) struct Missing<'a> {
    /// Its variable and its key there.
    pub id: String,
    pub source: Arc<str>,
    pub whereabouts: Whereabouts,
    key: &'a str,
    /// The answer of the last apply that has it.
    from: &'a Answer,
    /// The position of `from` among that apply's answers.
    position: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Whereabouts {
    Gone,
    Failing,
    Maintenance,
}

/// A service's name, namespace and the suffix of its catalog.
type ServiceKey<'a> = (&'a str, &'a str, &'a str);

impl AppliedEntries {
    pub fn new(inputs: Inputs, watches: Watches) -> Self {
        Self { inputs, watches: Some(watches), is_known: true, ..Self::default() }
    }

    /// `now` are the task's present inputs, which give the record its shape.
    pub fn restored(record: &LastApply, watches: Option<Watches>, now: &Inputs) -> Self {
        let inputs = now.with_failing_as_applied(record).as_recorded(record).inputs;
        let fed = BTreeSet::from_iter(now.passed().map(|it| it.variable)).into_iter();
        let keys = fed.flat_map(|it| record.keys_of(it).map(move |key| (it, key.clone())));
        let unrecorded = keys.filter(|(variable, key)| !inputs.has_entry(*variable, key)).collect();
        let has_changed = |key: &&String| {
            now.instance(key).is_some_and(|it| {
                matches!(record.before(key, &Arc::new(it.clone())), Before::Unrecorded)
            })
        };
        let altered = record.unrecorded::<Arc<Instance>>().filter(has_changed).cloned().collect();
        Self { inputs, watches, unrecorded, altered, is_known: record.is_known() }
    }

    pub fn inputs(&self) -> &Inputs {
        &self.inputs
    }

    pub fn is_known(&self) -> bool {
        self.is_known
    }

    /// The keys of the instances that it had and that `inputs` lacks.
    pub(in crate::task) fn unrecorded_instances(&self) -> impl Iterator<Item = &String> {
        self.unrecorded.iter().filter(|(it, _)| *it == Variable::Services).map(|(_, key)| key)
    }

    pub(in crate::task) fn altered_instances(&self) -> &BTreeSet<String> {
        &self.altered
    }

    /// Whether there has been an apply, and all its instances are here.
    pub(super) fn is_whole(&self) -> bool {
        self.is_known && self.unrecorded.is_empty() && self.inputs.feeds(Variable::Services)
    }

    pub(super) fn instance_count(&self) -> usize {
        self.inputs.instance_count() + self.unrecorded_instances().count()
    }

    /// The ids of the entries that `now` lacks and that cannot be put back, with their variables.
    pub(super) fn lost_unrecorded(&self, now: &Inputs) -> Vec<(Variable, String)> {
        let lost =
            self.unrecorded.iter().filter(|(it, key)| now.feeds(*it) && !now.has_entry(*it, key));
        lost.map(|(variable, key)| (*variable, format!("{}/{key}", variable.name()))).collect()
    }

    /// Whether the task asks for all that it asked for then.
    pub(super) fn is_within(&self, watches: &Watches) -> bool {
        self.watches.as_ref().is_some_and(|then| watches.has_all_of(then))
    }

    pub(super) fn has_instance(&self, key: &str, suffix: &str) -> bool {
        let mut answers = self.inputs.fed_by(Variable::Services, suffix);
        answers.any(|(_, answer)| answer.snapshot.data().has(key))
    }

    /// Of the entries that are `wanted`, those that are gone from the catalog altogether.
    pub fn gone(
        &self,
        now: &Inputs,
        watches: &Watches,
        wanted: impl Fn(&str) -> bool,
    ) -> Vec<GoneEntries> {
        let mut by_answer = BTreeMap::new();
        let losses = self.losses(now, watches);
        let entries = losses.iter().filter(|it| !it.is_by_edit).flat_map(|it| &it.entries);
        for entry in entries.filter(|it| it.whereabouts == Whereabouts::Gone && wanted(&it.id)) {
            let Some(answer) = now.place_of(entry) else { continue };
            let gone = by_answer.entry(answer).or_insert_with(|| GoneEntries {
                answer,
                data: Data::empty(entry.from.variable),
                ids: Vec::new(),
            });
            entry.copy_to(&mut gone.data);
            gone.ids.push(entry.id.clone());
        }
        by_answer.into_values().collect()
    }

    pub(super) fn losses<'a>(&'a self, now: &Inputs, watches: &Watches) -> Vec<Loss<'a>> {
        let mut groups = BTreeMap::<(Variable, ServiceKey), BTreeMap<&str, usize>>::new();
        let applied = self.inputs.answers.iter().enumerate();
        for (position, from) in applied.filter(|(_, it)| it.role.reaches_module()) {
            let present = Vec::from_iter(now.fed_by(from.variable, &from.key_suffix));
            if present.iter().any(|(_, it)| Arc::ptr_eq(&it.snapshot, &from.snapshot)) {
                continue;
            }
            let is_there = |key: &str| present.iter().any(|(_, it)| it.snapshot.data().has(key));
            for key in from.snapshot.data().keys().filter(|key| !is_there(key)) {
                let service = instance(from, key).map(|it| service_key(it, from));
                let service = service.unwrap_or(("", "", &from.key_suffix));
                groups.entry((from.variable, service)).or_default().insert(key, position);
            }
        }
        if groups.is_empty() {
            return Vec::new();
        }
        let mut census = Census::of(groups.keys().map(|(_, service)| *service), &self.inputs, now);
        let (asked, asked_then) =
            (watches.services(), self.watches.as_ref().unwrap_or(watches).services());
        let describe =
            |((variable, service), entries): ((Variable, _), BTreeMap<&'a str, usize>)| {
                let (name, _, suffix): ServiceKey = service;
                let source = source(variable, suffix);
                let entry = |(key, position): (&'a str, usize)| Missing {
                    id: format!("{}/{key}{suffix}", variable.name()),
                    source: source.clone(),
                    whereabouts: census.whereabouts(&self.inputs.answers[position], key),
                    key,
                    from: &self.inputs.answers[position],
                    position,
                };
                let entries = Vec::from_iter(entries.into_iter().map(entry));
                let is_service = variable == Variable::Services;
                let is_asked = match is_service {
                    true => asked.agrees_on(&asked_then, name),
                    false => self.watches.as_ref().is_none_or(|it| watches.has_all_of(it)),
                };
                let mut answers = now.fed_by(variable, suffix).peekable();
                Loss {
                    is_by_edit: answers.peek().is_none() || !is_asked,
                    is_wanted: answers.peek().is_some() && (!is_service || asked.has_service(name)),
                    is_total: match is_service {
                        true => census.is_empty(service),
                        false => answers.all(|(_, it)| it.snapshot.data().is_empty()),
                    },
                    service: is_service.then(|| census.take(service)),
                    variable,
                    source,
                    entries,
                }
            };
        groups.into_iter().map(describe).collect()
    }
}

/// Counts the instances of the services that have lost any.
struct Census<'a> {
    counts: HashMap<ServiceKey<'a>, ServiceCounts>,
    /// By a service's name, the namespaces and catalogs in which it has an instance that is taken.
    places: HashMap<&'a str, BTreeSet<(&'a str, &'a str)>>,
    unselected: HashMap<([&'a str; 4], &'a str), Whereabouts>,
}

impl<'a> Census<'a> {
    fn of(
        services: impl Iterator<Item = ServiceKey<'a>>,
        applied: &'a Inputs,
        now: &'a Inputs,
    ) -> Self {
        let mut counts = HashMap::from_iter(services.map(|it| (it, ServiceCounts::default())));
        let mut places = HashMap::from_iter(counts.keys().map(|it| (it.0, BTreeSet::new())));
        for service in services_of(applied) {
            counts.entry(service).and_modify(|it| it.applied += 1);
        }
        for service @ (name, namespace, suffix) in services_of(now) {
            counts.entry(service).and_modify(|it| it.taken += 1);
            places.entry(name).and_modify(|it| _ = it.insert((namespace, suffix)));
        }
        let mut unselected = HashMap::new();
        for (answer, delivered) in now.answers.iter().zip(&now.delivered) {
            for one in delivered.unselected() {
                let whereabouts = match one.reason {
                    Exclusion::Maintenance { .. } => Whereabouts::Maintenance,
                    _ => Whereabouts::Failing,
                };
                let counts = counts.get_mut(&service_key(&one.instance, answer));
                let Some(counts) = counts else { continue };
                counts.unfit += 1;
                unselected.insert((one.instance.key_parts(), &*answer.key_suffix), whereabouts);
            }
        }
        Self { counts, places, unselected }
    }

    fn whereabouts(&self, from: &'a Answer, key: &str) -> Whereabouts {
        let find =
            |it: &'a Arc<Instance>| self.unselected.get(&(it.key_parts(), &*from.key_suffix));
        instance(from, key).and_then(find).copied().unwrap_or(Whereabouts::Gone)
    }

    /// A service that is joined from several catalogs is not empty while any of them has it.
    fn is_empty(&self, (name, namespace, suffix): ServiceKey) -> bool {
        self.places[name].iter().all(|it| it.1 == suffix && it.0 != namespace)
    }

    fn take(&mut self, service: ServiceKey<'a>) -> ServiceCounts {
        let id = format!("{}/{}{}", service.1, service.0, service.2);
        ServiceCounts { id, ..self.counts.remove(&service).unwrap_or_default() }
    }
}

impl<'a> Missing<'a> {
    pub fn instance(&self) -> Option<&'a Arc<Instance>> {
        instance(self.from, self.key)
    }

    pub fn variable(&self) -> Variable {
        self.from.variable
    }

    /// Its key in the module's variable.
    pub fn full_key(&self) -> String {
        format!("{}{}", self.key, self.from.key_suffix)
    }

    fn copy_to(&self, to: &mut Data) {
        let key = self.key.to_owned();
        match (self.from.snapshot.data(), to) {
            (Data::Services(from), Data::Services(to)) => {
                _ = to.insert(key, from[self.key].clone())
            }
            (Data::Nodes(from), Data::Nodes(to)) => _ = to.insert(key, from[self.key].clone()),
            (Data::Kv(from), Data::Kv(to)) => _ = to.insert(key, from[self.key].clone()),
            (Data::CatalogServices(from), Data::CatalogServices(to)) => {
                to.insert(key, from[self.key].clone());
            }
            _ => {}
        }
    }
}

impl Inputs {
    pub(super) fn put_back<'a>(&mut self, entries: impl Iterator<Item = &'a Missing<'a>>) {
        let mut changed = BTreeMap::new();
        for entry in entries {
            let Some(place) = self.place_of(entry) else { continue };
            let snapshot = &self.answers[place].snapshot;
            let (data, hosts) = changed
                .entry(place)
                .or_insert_with(|| (snapshot.data().clone(), snapshot.hosts().clone()));
            entry.copy_to(data);
            let address = entry.instance().map(|it| &it.address);
            let host = address.and_then(|it| entry.from.snapshot.hosts().get_key_value(it));
            host.into_iter().for_each(|(name, ip)| _ = hosts.entry(name.clone()).or_insert(*ip));
        }
        for (place, (data, hosts)) in changed {
            let answer = &mut self.answers[place];
            answer.snapshot = Arc::new(Snapshot::new(data).with_hosts(hosts).viewed(&answer.view));
        }
    }

    fn has_entry(&self, variable: Variable, full_key: &str) -> bool {
        let mut answers = self.passed().filter(|it| it.variable == variable);
        answers.any(|it| {
            full_key.strip_suffix(&it.key_suffix).is_some_and(|key| it.snapshot.data().has(key))
        })
    }

    /// These inputs, and each failing instance that differs only in that from what was applied. So
    /// one whose value is not on record can still be retained.
    fn with_failing_as_applied(&self, record: &LastApply) -> Self {
        let mut inputs = self.clone();
        for (answer, delivered) in inputs.answers.iter_mut().zip(&self.delivered) {
            let as_applied = delivered.unselected().iter().filter_map(|it| {
                let passing = Instance { status: Health::Passing, ..Instance::clone(&it.instance) };
                let (key, passing) = (passing.key(), Arc::new(passing));
                let before = record.before(&format!("{key}{}", answer.key_suffix), &passing);
                matches!(before, Before::Known(_)).then_some((key, passing))
            });
            let mut all = BTreeMap::from_iter(as_applied);
            if let Some(taken) = answer.snapshot.data().instances().filter(|_| !all.is_empty()) {
                all.extend(taken.clone());
                answer.snapshot = Arc::new(Snapshot::new(Data::Services(all)));
            }
        }
        inputs
    }

    /// Whether the module is given `variable`, and nothing in it.
    pub(super) fn is_emptied(&self, variable: Variable) -> bool {
        let mut answers = self.passed().filter(|it| it.variable == variable);
        self.feeds(variable) && answers.all(|it| it.snapshot.data().is_empty())
    }

    /// The answer that an entry goes back into. Of several, it is the one that it came from, so that
    /// the inputs have the digest that they had.
    fn place_of(&self, entry: &Missing) -> Option<usize> {
        let Answer { variable, key_suffix, user_meta, .. } = entry.from;
        let rank =
            |(place, it): &(usize, &Answer)| (*place != entry.position, it.user_meta != *user_meta);
        self.fed_by(*variable, key_suffix).min_by_key(rank).map(|(place, _)| place)
    }

    fn fed_by<'a>(
        &'a self,
        variable: Variable,
        suffix: &'a str,
    ) -> impl Iterator<Item = (usize, &'a Answer)> {
        self.answers.iter().enumerate().filter(move |(_, it)| {
            it.variable == variable && it.key_suffix == suffix && it.role.reaches_module()
        })
    }
}

/// Names the part of a variable that comes from one catalog.
pub(super) fn source(variable: Variable, suffix: &str) -> Arc<str> {
    format!("{}{suffix}", variable.name()).into()
}

fn services_of(inputs: &Inputs) -> impl Iterator<Item = ServiceKey<'_>> {
    inputs.passed().flat_map(|answer| {
        let instances = answer.snapshot.data().instances().into_iter().flat_map(BTreeMap::values);
        instances.map(move |it| service_key(it, answer))
    })
}

fn service_key<'a>(instance: &'a Instance, answer: &'a Answer) -> ServiceKey<'a> {
    (&instance.name, &instance.namespace, &answer.key_suffix)
}

fn instance<'a>(answer: &'a Answer, key: &str) -> Option<&'a Arc<Instance>> {
    answer.snapshot.data().instances()?.get(key)
}
