//! Which of a task's states each instance is in, where `slice_size` gives it several.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Data, Digest, ExpectedState, Inputs, Snapshot, StateSummary, Task, TaskName};

/// An endpoint that this many instances have, and that fills a slice, stands for none of them.
const CROWD: usize = 3;

/// What the store has of a task's slices. Slice 0 is the state that the task would have without any.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SliceLedger {
    pub slices: BTreeMap<u32, SliceRecord>,
    /// No number is used twice, since another machine may still have a copy of the old state.
    pub next: u32,
    /// The process that last compared this with the states.
    pub surveyed_by: Option<Uuid>,
    /// The digest of the module and the settings that were last found fit for slices.
    pub probed: Option<Digest>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SliceRecord {
    /// All that its state may have. Those that leave stay here until an apply has succeeded.
    pub members: SliceMembers,
    /// The digest of all that its last apply had besides the members; `None` while it is due.
    pub applied: Option<Digest>,
    pub state: Option<ExpectedState>,
    /// The addresses of its resources, inside the task's module.
    pub resources: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct SliceMember {
    /// Its key in `var.services`.
    pub key: String,
    pub endpoint: InstanceEndpoint,
    /// A digest of its value. It is 0 if only a state tells of the member.
    pub value: u64,
}

pub type SliceMembers = BTreeSet<SliceMember>;
/// An address and a port.
pub type InstanceEndpoint = (String, i64);

/// What each slice is to have.
#[derive(Debug, Default)]
pub struct SliceAssignment {
    pub members: BTreeMap<u32, SliceMembers>,
    /// The keys of the instances that have moved to an endpoint of another slice, with the numbers of
    /// their own. They only leave those now, and enter the others in a second pass.
    pub movers: BTreeMap<String, u32>,
}

impl SliceLedger {
    /// An instance stays in its slice. A new one goes where its endpoint is, so that no slice removes
    /// what another has just added. Otherwise it goes to a slice with room, and by choice to one that
    /// has its address or must run anyway. With no `size` that is slice 0.
    pub fn assign(&self, now: &SliceMembers, size: Option<usize>) -> SliceAssignment {
        let (mut homes, mut holders, mut addresses) =
            (HashMap::new(), HashMap::new(), HashSet::new());
        for (number, member) in self.members() {
            homes.insert(&member.key, number);
            holders.entry(&member.endpoint).or_insert_with(BTreeSet::new).insert(number);
            addresses.insert((number, &member.endpoint.0));
        }
        let numbers = self.slices.keys().copied().chain([0]);
        let mut members = BTreeMap::from_iter(numbers.map(|it| (it, SliceMembers::new())));
        let (mut new, mut movers) = (Vec::new(), BTreeMap::new());
        for member in now {
            let Some(home) = homes.get(&member.key) else {
                new.push(member);
                continue;
            };
            if holders.entry(&member.endpoint).or_insert_with(|| [*home].into()).contains(home) {
                members.entry(*home).or_default().insert(member.clone());
            } else {
                movers.insert(member.key.clone(), *home);
            }
        }

        // Those that have no choice go first, so that they find the room which was made for them.
        new.sort_by_key(|member| !holders.contains_key(&member.endpoint));
        let is_as_it_was = |(number, now): &(&u32, &SliceMembers)| {
            self.slices.get(number).is_some_and(|it| it.applied.is_some() && it.members == **now)
        };
        let mut at_rest =
            HashSet::<u32>::from_iter(members.iter().filter(is_as_it_was).map(|it| *it.0));
        let has_room = |number: u32, count: usize| size.map_or(number == 0, |size| count < size);
        let open = members.iter().filter(|(number, it)| has_room(**number, it.len()));
        let (mut open, mut next) = (BTreeSet::from_iter(open.map(|it| *it.0)), self.next.max(1));
        let mut sharers = HashMap::<(u32, InstanceEndpoint), usize>::new();
        for (number, slice) in members.iter().filter(|_| !new.is_empty()) {
            slice
                .iter()
                .for_each(|it| *sharers.entry((*number, it.endpoint.clone())).or_default() += 1);
        }
        let crowd = size.unwrap_or(usize::MAX).max(CROWD);
        for member in new {
            let rank =
                |it: &u32| (!addresses.contains(&(*it, &member.endpoint.0)), at_rest.contains(it));
            let place = |number: u32| (number, member.endpoint.clone());
            let is_uncrowded =
                |number: &u32| sharers.get(&place(*number)).is_none_or(|it| *it < crowd);
            let holder =
                holders.get(&member.endpoint).and_then(|it| it.iter().copied().rfind(is_uncrowded));
            let number =
                holder.or_else(|| open.iter().copied().min_by_key(rank)).unwrap_or_else(|| {
                    next += 1;
                    next - 1
                });
            let slice = members.entry(number).or_default();
            slice.insert(member.clone());
            if has_room(number, slice.len()) {
                open.insert(number)
            } else {
                open.remove(&number)
            };
            holders.entry(&member.endpoint).or_default().insert(number);
            *sharers.entry(place(number)).or_default() += 1;
            addresses.insert((number, &member.endpoint.0));
            at_rest.remove(&number);
        }
        SliceAssignment { members, movers }
    }

    /// Takes what a state says of its members, if it is not the state that was expected.
    pub fn recover(&mut self, number: u32, found: &StateSummary) {
        let Some(signed) = found.signature.as_ref().and_then(|it| it.slice.clone()) else { return };
        let slice = self.slices.entry(number).or_default();
        if slice.state.as_ref().is_some_and(|expected| expected.is_exactly(found)) {
            return;
        }
        if slice.applied.take().is_some() {
            slice.members.clear();
        }
        let member = |(key, endpoint)| SliceMember { key, endpoint, value: 0 };
        slice.members.extend(signed.into_iter().map(member));
    }

    /// The slices' states as one, for all that counts a task's resources.
    pub fn summary(&self, task: &Task) -> StateSummary {
        let is_known =
            |it: &SliceRecord| it.state.as_ref().is_none_or(|it| it.resource_count().is_some());
        let addresses = self.slices.iter().flat_map(|(number, slice)| {
            let name = task.slice_name(*number);
            slice.resources.iter().map(move |address| format!("module.{name}.{address}"))
        });
        let resources = self.slices.values().all(is_known).then(|| addresses.collect());
        StateSummary { resources, ..StateSummary::default() }
    }

    fn members(&self) -> impl Iterator<Item = (u32, &SliceMember)> {
        self.slices
            .iter()
            .flat_map(|(number, it)| it.members.iter().map(|member| (*number, member)))
    }
}

impl SliceRecord {
    /// Whether an instance gives up an endpoint that another is to have. Terraform may then destroy
    /// the old resource after it has created the new one, and so remove both from the device.
    pub fn hands_over(&self, wanted: &SliceMembers) -> bool {
        let places = HashSet::<_>::from_iter(wanted.iter().map(|it| (&it.key, &it.endpoint)));
        let mut sharers = HashMap::<_, usize>::new();
        wanted.iter().for_each(|it| *sharers.entry(&it.endpoint).or_default() += 1);
        let mut leaving =
            self.members.iter().filter(|it| !places.contains(&(&it.key, &it.endpoint)));
        leaving.any(|it| sharers.get(&it.endpoint).is_some_and(|count| *count < CROWD))
    }
}

/// Takes the task's module off the start of each address.
pub fn inside_module(addresses: &[String]) -> Vec<String> {
    addresses.iter().map(|it| it.splitn(3, '.').last().unwrap_or(it).to_owned()).collect()
}

impl Inputs {
    /// Each entry of `var.services`.
    pub fn slice_members(&self) -> SliceMembers {
        let member = |(key, value): (String, (&super::Instance, _))| SliceMember {
            key,
            endpoint: (value.0.address.clone(), value.0.port),
            value: Digest::of(&value).long(),
        };
        self.services().into_iter().map(member).collect()
    }

    /// These inputs with only `members` in `var.services`.
    pub fn limited_to(&self, members: &SliceMembers) -> Self {
        let mut answers = self.answers.clone();
        for answer in answers.iter_mut().filter(|it| it.role.reaches_module()) {
            let Some(all) = answer.snapshot.data().instances() else { continue };
            let own = members.iter().filter_map(|it| {
                let key = it.key.strip_suffix(&answer.key_suffix)?;
                Some((key.to_owned(), all.get(key)?.clone()))
            });
            answer.snapshot = Arc::new(Snapshot::new(Data::Services(own.collect())));
        }
        Self::of_answers(answers).with_outputs(self.outputs.clone())
    }
}

impl Task {
    /// The name of a slice's workspace and module block.
    pub fn slice_name(&self, number: u32) -> TaskName {
        match number {
            0 => self.state_name().clone(),
            _ => self.state_name().with_suffix(&format!("slice-{number}")),
        }
    }

    /// The task that a slice is to the driver. Its directory lies beside the task's, so that a
    /// relative path leads to the same place.
    pub fn slice(self: &Arc<Self>, number: u32) -> Arc<Self> {
        if number == 0 {
            return self.clone();
        }
        let (mut slice, name) = (Self::clone(self), self.slice_name(number));
        slice.working_dir.set_file_name(name.as_str());
        (slice.spec.name, slice.spec.moved_from, slice.first_name) = (name, None, None);
        Arc::new(slice)
    }

    /// Whether a slice of this task, or of a task that it generates, could have this name.
    pub fn reserves(&self, name: &TaskName) -> bool {
        let Some((owner, _)) = as_slice(name.as_str()) else { return false };
        let rest =
            owner.strip_prefix(self.state_name().as_str()).filter(|_| self.slice_size.is_some());
        rest.is_some_and(|rest| rest.is_empty() || self.for_each.is_some() && rest.starts_with('-'))
    }
}

/// The state name of the task and the number of the slice, if `name` has the form of a slice's.
pub fn as_slice(name: &str) -> Option<(&str, u32)> {
    let (owner, number) = name.rsplit_once("-slice-")?;
    Some((owner, number.parse().ok().filter(|it: &u32| it.to_string() == number)?))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn members(all: impl IntoIterator<Item = (u8, u8)>) -> SliceMembers {
        let member = |(id, host): (u8, u8)| SliceMember {
            key: format!("i{id:03}"),
            endpoint: (format!("10.0.0.{host}"), 80),
            value: 1,
        };
        all.into_iter().map(member).collect()
    }

    /// Applies one pass, and gives the numbers of the slices that it touched.
    fn apply(ledger: &mut SliceLedger, now: &SliceMembers, size: Option<usize>) -> Vec<u32> {
        let mut touched = Vec::new();
        for (number, members) in ledger.assign(now, size).members {
            let slice = ledger.slices.entry(number).or_default();
            touched.extend((slice.members != members).then_some(number));
            *slice =
                SliceRecord { members, applied: Some(Digest::of("")), ..SliceRecord::default() };
            ledger.next = ledger.next.max(number + 1);
        }
        ledger.slices.retain(|number, slice| *number == 0 || !slice.members.is_empty());
        touched
    }

    fn twelve() -> SliceLedger {
        let mut ledger = SliceLedger::default();
        assert_eq!(apply(&mut ledger, &members((0..12).map(|it| (it, it))), Some(4)), [0, 1, 2]);
        ledger
    }

    #[test]
    fn a_replacement_touches_one_slice_although_another_has_room() {
        let (mut ledger, all) = (twelve(), (0..12).map(|it| (it, it)));
        assert_eq!(apply(&mut ledger, &members(all.clone().skip(1)), Some(4)), [0]);
        let replaced = all.skip(1).filter(|it| it.0 != 9).chain([(20, 20)]);
        assert_eq!(apply(&mut ledger, &members(replaced), Some(4)), [2]);
    }

    #[test]
    fn instances_that_all_have_one_endpoint_are_still_split() {
        let mut ledger = SliceLedger::default();
        assert_eq!(apply(&mut ledger, &members((0..12).map(|it| (it, 1))), Some(4)), [0, 1, 2]);
    }

    #[test]
    fn another_size_or_none_moves_no_instance() {
        for (size, touched) in [(Some(2), 3), (Some(100), 0), (None, 0)] {
            let (mut ledger, all) = (twelve(), (0..12).map(|it| (it, it)));
            assert!(apply(&mut ledger, &members(all.clone()), size).is_empty());
            assert_eq!(apply(&mut ledger, &members(all.chain([(20, 20)])), size), [touched]);
        }
    }

    #[test]
    fn an_endpoint_is_never_in_two_slices_and_two_passes_place_every_instance() {
        for seed in 0..300 {
            let (mut random, mut ledger) = (fastrand::Rng::with_seed(seed), SliceLedger::default());
            let mut catalog = BTreeMap::new();
            for _ in 0..30 {
                for _ in 0..random.u8(1..6) {
                    match (random.u8(..20), random.u8(..30)) {
                        (id, 20..) => catalog.remove(&id),
                        (_, host)
                            if catalog.values().filter(|it| **it == host).count() == CROWD =>
                        {
                            None
                        }
                        (id, host) => catalog.insert(id, host),
                    };
                }
                let now = members(catalog.clone());
                for pass in 0..2 {
                    let (before, size) = (ledger.clone(), Some(3));
                    assert!(
                        pass == 0 || ledger.assign(&now, size).movers.is_empty(),
                        "seed {seed}"
                    );
                    apply(&mut ledger, &now, size);
                    for (number, member) in ledger.members() {
                        let is_elsewhere = |(other, it): (u32, &SliceMember)| {
                            other != number
                                && (it.endpoint == member.endpoint || it.key == member.key)
                        };
                        let mut all = before.members().chain(ledger.members());
                        assert!(!all.any(is_elsewhere), "seed {seed}: {member:?}");
                    }
                }
                assert_eq!(SliceMembers::from_iter(ledger.members().map(|it| it.1.clone())), now);
            }
        }
    }
}
