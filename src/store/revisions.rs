//! Reads and writes revisions. Each write is one transaction, which also stores the objects that
//! the revisions have come to need and deletes those that they need no more.

use std::sync::Arc;

use jiff::Timestamp;

use super::Store;
use super::error::StoreError;
use super::fact::{Fact, FactUpdate};
use super::key::{KeyKind, StoreKey};
use super::object::{self, PackedObject};
use super::slices::StoredSlices;
use crate::files::blocking;
use crate::task::{
    Applied, AppliedDefinition, ApplyResult, Completion, Digest, Hold, InputIndex, InputObjects,
    Inputs, LastApply, Marking, Outputs, RemovalRecord, Revision, Revisions, StateRecord,
    StateSummary, TaskName,
};

/// What the store has that decides whether a task is due, and whether it may run.
#[derive(Default)]
pub struct TaskRecord {
    /// The desired digest of the current revision. There is none unless the last run that could
    /// change anything succeeded.
    pub digest: Option<Digest>,
    pub applied: Option<Applied>,
    pub hold: Option<Arc<Hold>>,
    pub revisions: Revisions,
    pub definition: Option<AppliedDefinition>,
    pub slices: Option<StoredSlices>,
    /// When the cluster's store lost its data, if the task has no revision since.
    pub lost_at: Option<Timestamp>,
}

/// A run's inputs as its revision keeps them. To pack large ones takes a while, and no I/O.
#[derive(Clone)]
pub struct PackedInputs {
    pub index: Arc<InputIndex>,
    addresses: InputObjects,
    objects: Vec<PackedObject>,
}

/// The inputs that Terraform last applied. They are large and seldom needed, so they stay packed
/// until an entry has to stand in for one that can no longer be used.
#[derive(Default)]
pub struct StoredApply {
    index: Option<String>,
    entries: Option<String>,
}

/// What an apply left, for its revision.
pub struct ApplyEnd {
    pub result: ApplyResult,
    pub state: StateLeft,
    pub marking: Option<Marking>,
    /// They replace the stored outputs if the result is `Applied`, unless it was a destroy.
    pub outputs: Option<Arc<Outputs>>,
    /// It replaces the stored definition, unless the result is `NotApplied`.
    pub definition: Option<AppliedDefinition>,
    pub unaccounted: Vec<String>,
}

pub enum StateLeft {
    Read(Option<Box<StateSummary>>),
    /// The state that was expected before is still expected, or else any state if `has_created`.
    AsBefore {
        has_created: bool,
    },
    /// A person has overruled what was expected, and the new state could not be read.
    Unknown {
        has_created: bool,
    },
}

impl PackedInputs {
    pub fn of(inputs: &Inputs) -> Self {
        let index = inputs.index();
        let objects =
            [object::pack(&index), object::pack(&LastApply::of(inputs).without_secrets())];
        let [index_address, entries] = objects.each_ref().map(|it| Some(it.as_ref()?.address));
        Self {
            index: Arc::new(index),
            addresses: InputObjects { index: index_address, entries },
            objects: objects.into_iter().flatten().collect(),
        }
    }
}

impl StoredApply {
    pub fn is_empty(&self) -> bool {
        self.index.is_none() && self.entries.is_none()
    }

    /// Entries that cannot be read count as not recorded.
    pub fn unpack(&self) -> LastApply {
        let entries: LastApply =
            self.entries.as_deref().and_then(object::unpack).unwrap_or_default();
        match self.index.as_deref().and_then(object::unpack) {
            Some(index) => entries.confirmed_by(index),
            None => entries,
        }
    }
}

impl Store {
    pub async fn record(&self, name: &TaskName) -> Result<TaskRecord, StoreError> {
        let key = self.kind.key(name);
        let storage = self.storage();
        let facts = [
            Fact::Revisions,
            Fact::Current,
            Fact::Outputs,
            Fact::Hold,
            Fact::Definition,
            Fact::Slices,
        ];
        let mut texts = storage.facts_of(&key, &facts).await?;
        let revisions: Revisions =
            storage.decode(&key, Fact::Revisions, texts[0].as_deref())?.unwrap_or_default();
        let current = storage.decode(&key, Fact::Current, texts[1].as_deref())?;
        let outputs = storage.decode(&key, Fact::Outputs, texts[2].as_deref())?;
        let hold = storage.decode(&key, Fact::Hold, texts[3].as_deref())?;
        let definition = storage.decode(&key, Fact::Definition, texts[4].as_deref())?;
        let lost_at = match self.is_shared() && revisions.last_completion().is_none() {
            true => storage.get(&key, Fact::Lost).await?,
            false => None,
        };
        let digest = current.and_then(|id| revisions.desired(id));
        let mut applied = revisions.applied(outputs);
        if let (Some(applied), Some(shared)) = (&mut applied, &self.shared) {
            shared.withheld.restore(&key, applied);
        }
        let slices = texts[5].take().map(StoredSlices);
        Ok(TaskRecord { digest, applied, hold, revisions, definition, slices, lost_at })
    }

    pub async fn applied(&self, name: &TaskName) -> Result<Option<Applied>, StoreError> {
        Ok(self.record(name).await?.applied)
    }

    pub async fn removals(&self, name: &TaskName) -> Result<Option<RemovalRecord>, StoreError> {
        self.storage().get(&KeyKind::Task.key(name), Fact::Removals).await
    }

    pub async fn set_removals(
        &self,
        name: &TaskName,
        record: Option<&RemovalRecord>,
    ) -> Result<(), StoreError> {
        self.storage().write(&KeyKind::Task.key(name), vec![Fact::Removals.set(record)]).await
    }

    pub async fn revisions(&self, name: &TaskName) -> Result<Revisions, StoreError> {
        Ok(self.storage().get(&self.kind.key(name), Fact::Revisions).await?.unwrap_or_default())
    }

    /// The index of the last successful apply's inputs.
    pub async fn applied_index(&self, name: &TaskName) -> Result<InputIndex, StoreError> {
        self.index(name, self.revisions(name).await?.succeeded_inputs()).await
    }

    /// It is empty if none can be read.
    pub async fn index(
        &self,
        name: &TaskName,
        objects: InputObjects,
    ) -> Result<InputIndex, StoreError> {
        let Some(text) = self.object(name, objects.index).await? else {
            return Ok(InputIndex::default());
        };
        Ok(blocking(move || object::unpack(&text).unwrap_or_default()).await)
    }

    pub async fn last_apply(
        &self,
        name: &TaskName,
        revisions: &Revisions,
    ) -> Result<StoredApply, StoreError> {
        self.stored_apply(name, revisions.applied_inputs()).await
    }

    /// The inputs of a revision, or `None` if not even their keys are stored.
    pub async fn recorded_inputs(
        &self,
        name: &TaskName,
        objects: InputObjects,
    ) -> Result<Option<LastApply>, StoreError> {
        let stored = self.stored_apply(name, objects).await?;
        Ok(blocking(move || stored.index.is_some().then(|| stored.unpack())).await)
    }

    async fn stored_apply(
        &self,
        name: &TaskName,
        InputObjects { index, entries }: InputObjects,
    ) -> Result<StoredApply, StoreError> {
        let (index, entries) =
            tokio::try_join!(self.object(name, index), self.object(name, entries))?;
        Ok(StoredApply { index, entries })
    }

    /// Records that an apply is about to start, which leaves the task due until `make_current`.
    /// `before` is the task's record as the run read it. The revision's `inputs` are filled in here.
    /// `first_definition` is for a task that has none stored.
    pub async fn begin_revision(
        &self,
        name: &TaskName,
        before: &TaskRecord,
        mut revision: Revision,
        inputs: PackedInputs,
        first_definition: Option<AppliedDefinition>,
    ) -> Result<(), StoreError> {
        revision.content.inputs = inputs.addresses;
        let key = self.kind.key(name);
        let begin = |revisions: &mut Revisions| {
            revisions.push(revision);
            let definition = first_definition.map(|it| Fact::Definition.set(Some(it)));
            Some(make_due(&key).into_iter().chain(definition).collect())
        };
        self.update(&key, before.revisions.clone(), inputs.objects, begin).await
    }

    /// Completes the revision that was begun, unless the task has been forgotten since.
    pub async fn complete_revision(
        &self,
        name: &TaskName,
        end: ApplyEnd,
    ) -> Result<(), StoreError> {
        let ApplyEnd { result, state, marking, outputs, definition, unaccounted } = end;
        let (key, time, revisions) =
            (self.kind.key(name), Timestamp::now(), self.revisions(name).await?);
        let (has_state, (state, resources)) = match state {
            StateLeft::Read(Some(state)) => {
                (true, blocking(move || pack_state(&state, time)).await)
            }
            StateLeft::Read(None) => (false, (None, None)),
            StateLeft::AsBefore { has_created } => match revisions.expected_state() {
                Some(expected) => (true, (expected.record, None)),
                None => (has_created, (None, None)),
            },
            StateLeft::Unknown { has_created } => (has_created, (None, None)),
        };
        let complete = |revisions: &mut Revisions| {
            let revision =
                revisions.complete(Completion { time, result, has_state, state, marking })?;
            revision.unaccounted = unaccounted;
            let definition = definition.filter(|_| result != ApplyResult::NotApplied);
            let mut updates = Vec::from_iter(definition.map(|it| Fact::Definition.set(Some(it))));
            if result == ApplyResult::Applied && !revision.content.is_destroy {
                updates.push(Fact::Outputs.set(match &self.shared {
                    Some(shared) => shared.withheld.storable(&key, time, outputs),
                    None => outputs,
                }));
            }
            Some(updates)
        };
        self.update(&key, revisions, Vec::from_iter(resources), complete).await
    }

    /// Expects this state from now on. The caller has found it to be the task's own.
    pub async fn expect_state(
        &self,
        name: &TaskName,
        state: StateSummary,
    ) -> Result<(), StoreError> {
        let (state, resources) = blocking(move || pack_state(&state, Timestamp::now())).await;
        let expect = |revisions: &mut Revisions| {
            let completion = revisions.last_completion_mut()?;
            (completion.has_state, completion.state) = (true, state);
            Some(Vec::new())
        };
        let revisions = self.revisions(name).await?;
        self.update(&self.kind.key(name), revisions, Vec::from_iter(resources), expect).await
    }

    /// Changes the revision whose inputs are to be applied again, if there is one.
    pub async fn amend_cut_short(
        &self,
        name: &TaskName,
        change: impl FnOnce(&mut Revision),
    ) -> Result<(), StoreError> {
        let amend =
            |revisions: &mut Revisions| revisions.to_replay_mut().map(change).map(|()| Vec::new());
        self.update(&self.kind.key(name), self.revisions(name).await?, Vec::new(), amend).await
    }

    /// Records that all of the run that applied the newest revision has succeeded.
    pub async fn make_current(&self, name: &TaskName) -> Result<(), StoreError> {
        let succeed = |revisions: &mut Revisions| {
            let revision = revisions.newest_mut()?;
            let id = (!revision.content.is_destroy).then(|| revision.id());
            revision.completion.as_mut().filter(|it| it.result == ApplyResult::Applied)?.result =
                ApplyResult::Succeeded;
            Some(vec![Fact::Current.set(id)])
        };
        self.update(&self.kind.key(name), self.revisions(name).await?, Vec::new(), succeed).await
    }

    /// Records that the infrastructure may no longer match the newest revision.
    pub async fn make_due(&self, name: &TaskName) -> Result<(), StoreError> {
        let key = self.kind.key(name);
        self.storage().write(&key, make_due(&key)).await
    }

    /// Gives the values of its inputs to a current revision that has none, as one from format 1.
    /// The caller has found that `inputs` are what that revision applied.
    pub async fn fill_in_entries(
        &self,
        name: &TaskName,
        before: &TaskRecord,
        inputs: &Inputs,
    ) -> Result<(), StoreError> {
        let InputObjects { index: Some(_), entries: None } = before.revisions.applied_inputs()
        else {
            return Ok(());
        };
        let inputs = inputs.clone();
        let PackedInputs { addresses, objects, .. } =
            blocking(move || PackedInputs::of(&inputs)).await;
        let fill_in = |revisions: &mut Revisions| {
            let revision = revisions.newest_mut().filter(|it| it.content.inputs != addresses)?;
            revision.content.inputs = addresses;
            Some(vec![Fact::Current.set(Some(revision.id()))])
        };
        self.update(&self.kind.key(name), before.revisions.clone(), objects, fill_in).await
    }

    pub(super) async fn object(
        &self,
        name: &TaskName,
        address: Option<Digest>,
    ) -> Result<Option<String>, StoreError> {
        let Some(address) = address else { return Ok(None) };
        self.storage().fact(&self.kind.key(name), Fact::Object(address)).await
    }

    /// `change` gives what else to write with the revisions, or `None` to write nothing. Only the
    /// run that has the task's permit calls this, so `revisions` are still those in the store.
    async fn update(
        &self,
        key: &StoreKey,
        mut revisions: Revisions,
        objects: Vec<PackedObject>,
        change: impl FnOnce(&mut Revisions) -> Option<Vec<FactUpdate>>,
    ) -> Result<(), StoreError> {
        let stored = revisions.objects();
        let Some(mut updates) = change(&mut revisions) else { return Ok(()) };
        let needed = revisions.objects();
        let unneeded = stored.iter().filter(|address| !needed.contains(address));
        updates.extend(unneeded.map(|address| Fact::Object(*address).remove()));
        let new = objects.into_iter().filter(|object| !stored.contains(&object.address));
        updates.extend(new.map(|object| (Fact::Object(object.address), Some(object.text))));
        updates.push(Fact::Revisions.set(Some(revisions)));
        self.storage().write(key, updates).await
    }
}

/// A baseline goes too, since it would have a restarted task wait for a change.
fn make_due(key: &StoreKey) -> Vec<FactUpdate> {
    let facts = [Fact::Current, Fact::Baseline].into_iter();
    facts.filter(|fact| Fact::of(key.kind).contains(fact)).map(Fact::remove).collect()
}

fn pack_state(
    state: &StateSummary,
    time: Timestamp,
) -> (Option<StateRecord>, Option<PackedObject>) {
    let object = state.resources.as_ref().and_then(object::pack);
    let resources = object.as_ref().map(|object| object.address);
    (Some(StateRecord { resources, ..state.record(time) }), object)
}
