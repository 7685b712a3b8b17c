//! The ledger of a task's slices. It is packed as an object is, since it lists every instance.

use super::error::StoreError;
use super::fact::Fact;
use super::key::KeyKind;
use super::{Store, object};
use crate::files::blocking;
use crate::task::{SliceLedger, TaskName};

/// It stays packed until a run has to look at the slices.
pub struct StoredSlices(pub(super) String);

impl StoredSlices {
    /// One that cannot be read is empty, and is then made again from the states.
    pub fn unpack(&self) -> SliceLedger {
        object::unpack(&self.0).unwrap_or_default()
    }
}

impl Store {
    pub async fn set_slices(&self, task: &TaskName, ledger: SliceLedger) -> Result<(), StoreError> {
        let packed =
            blocking(move || object::pack(&ledger)).await.ok_or_else(|| StoreError::Unfit {
                task: task.clone(),
                reason: "it has too many instances and resources; split it with `for_each`"
                    .to_owned(),
            })?;
        self.storage()
            .write(&KeyKind::Task.key(task), vec![(Fact::Slices, Some(packed.text))])
            .await
    }
}
