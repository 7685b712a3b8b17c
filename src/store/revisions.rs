//! Reads and writes revisions. Each write is one transaction, which also stores the objects that
//! the revisions have come to need and deletes those that they need no more.

use std::sync::Arc;

use jiff::Timestamp;

use super::Store;
use super::error::StoreError;
use super::fact::{Fact, FactUpdate};
use super::key::StoreKey;
use super::object::{self, PackedObject};
use crate::files::blocking;
use crate::task::{
    Applied, ApplyResult, Caller, Completion, Digest, Hold, InputIndex, InputObjects, Inputs,
    LastApply, Marking, Outputs, Revision, RevisionContent, Revisions, StateRecord, StateSummary,
    TaskName,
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
    pub has_state: bool,
    pub state: Option<StateSummary>,
    pub marking: Option<Marking>,
    /// They replace the stored outputs if the result is `Applied`, unless it was a destroy.
    pub outputs: Option<Arc<Outputs>>,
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
        let (storage, facts) =
            (self.storage(), [Fact::Revisions, Fact::Current, Fact::Outputs, Fact::Hold]);
        let texts = storage.facts_of(&key, &facts).await?;
        let revisions: Revisions =
            storage.decode(&key, Fact::Revisions, texts[0].as_deref())?.unwrap_or_default();
        let current = storage.decode(&key, Fact::Current, texts[1].as_deref())?;
        let outputs = storage.decode(&key, Fact::Outputs, texts[2].as_deref())?;
        let hold = storage.decode(&key, Fact::Hold, texts[3].as_deref())?;
        let digest = current.and_then(|id| revisions.desired(id));
        let mut applied = revisions.applied(outputs);
        if let (Some(applied), Some(shared)) = (&mut applied, &self.shared) {
            shared.withheld.restore(&key, applied);
        }
        Ok(TaskRecord { digest, applied, hold, revisions })
    }

    pub async fn applied(&self, name: &TaskName) -> Result<Option<Applied>, StoreError> {
        Ok(self.record(name).await?.applied)
    }

    pub async fn revisions(&self, name: &TaskName) -> Result<Revisions, StoreError> {
        Ok(self.storage().get(&self.kind.key(name), Fact::Revisions).await?.unwrap_or_default())
    }

    /// The index of the last successful apply's inputs. It is empty if none can be read.
    pub async fn applied_index(&self, name: &TaskName) -> Result<InputIndex, StoreError> {
        let address = self.revisions(name).await?.succeeded_inputs().index;
        let Some(text) = self.object(name, address).await? else {
            return Ok(InputIndex::default());
        };
        Ok(blocking(move || object::unpack(&text).unwrap_or_default()).await)
    }

    pub async fn last_apply(
        &self,
        name: &TaskName,
        revisions: &Revisions,
    ) -> Result<StoredApply, StoreError> {
        let InputObjects { index, entries } = revisions.applied_inputs();
        let (index, entries) =
            tokio::try_join!(self.object(name, index), self.object(name, entries))?;
        Ok(StoredApply { index, entries })
    }

    /// Records that an apply is about to start, which leaves the task due until `make_current`.
    /// `before` is the task's record as the run read it. `content.inputs` is filled in here.
    pub async fn begin_revision(
        &self,
        name: &TaskName,
        before: &TaskRecord,
        content: RevisionContent,
        caller: Caller,
        inputs: PackedInputs,
    ) -> Result<(), StoreError> {
        let content = RevisionContent { inputs: inputs.addresses, ..content };
        let (key, start_time) = (self.kind.key(name), Timestamp::now());
        let revision = Revision { content, caller: Some(caller), start_time, completion: None };
        let begin = |revisions: &mut Revisions| {
            revisions.push(revision);
            Some(make_due(&key))
        };
        self.update(&key, before.revisions.clone(), inputs.objects, begin).await
    }

    /// Completes the revision that was begun, unless the task has been forgotten since.
    pub async fn complete_revision(
        &self,
        name: &TaskName,
        end: ApplyEnd,
    ) -> Result<(), StoreError> {
        let ApplyEnd { result, has_state, state, marking, outputs } = end;
        let (state, resources) = match state {
            Some(state) => blocking(move || pack_state(state)).await,
            None => (None, None),
        };
        let (key, time) = (self.kind.key(name), Timestamp::now());
        let complete = |revisions: &mut Revisions| {
            let revision = revisions.newest_mut().filter(|it| it.completion.is_none())?;
            revision.completion = Some(Completion { time, result, has_state, state, marking });
            if result != ApplyResult::Applied || revision.content.is_destroy {
                return Some(Vec::new());
            }
            let outputs = match &self.shared {
                Some(shared) => shared.withheld.storable(&key, time, outputs),
                None => outputs,
            };
            Some(vec![Fact::Outputs.set(outputs)])
        };
        self.update(&key, self.revisions(name).await?, Vec::from_iter(resources), complete).await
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

fn pack_state(state: StateSummary) -> (Option<StateRecord>, Option<PackedObject>) {
    let StateSummary { lineage, serial, resources } = state;
    let (resource_count, object) =
        (resources.as_ref().map(Vec::len), resources.as_ref().and_then(object::pack));
    let resources = object.as_ref().map(|object| object.address);
    (Some(StateRecord { lineage, serial, resource_count, resources }), object)
}
