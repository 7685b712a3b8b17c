//! The inputs of a task's last apply. Their entries are large and seldom needed, so they stay packed
//! until one has to stand in for an entry that can no longer be used.

use std::io::Write;

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::{Compression, read::GzDecoder, write::GzEncoder};

use super::backend::json;
use super::{Fact, Store, StoreError};
use crate::files::blocking;
use crate::task::{InputIndex, Inputs, LastApply, TaskName};

/// The text of the two facts.
#[derive(Default)]
pub struct StoredApply {
    index: Option<String>,
    entries: Option<String>,
}

impl StoredApply {
    /// Entries that cannot be read count as not recorded.
    pub fn unpack(&self) -> LastApply {
        let entries = self.entries.as_deref().and_then(unpack).unwrap_or_default();
        match self.index.as_deref().and_then(|text| serde_json::from_str(text).ok()) {
            Some(index) => entries.confirmed_by(index),
            None => entries,
        }
    }
}

impl Store {
    /// Those of the last apply that succeeded.
    pub async fn applied_inputs(&self, task: &TaskName) -> Result<Option<InputIndex>, StoreError> {
        self.get(task, Fact::Inputs).await
    }

    pub async fn last_apply(&self, task: &TaskName) -> Result<StoredApply, StoreError> {
        let text = |fact| self.backend().fact(task, fact);
        let (index, entries) = tokio::try_join!(text(Fact::Inputs), text(Fact::Entries))?;
        Ok(StoredApply { index, entries })
    }

    /// `index` is that of `inputs`.
    pub async fn set_applied_inputs(
        &self,
        task: &TaskName,
        index: InputIndex,
        inputs: Inputs,
    ) -> Result<(), StoreError> {
        let is_shared = self.is_shared();
        let entries = blocking(move || {
            let entries = LastApply::of(&inputs);
            pack(&if is_shared { entries.without_secrets() } else { entries })
        });
        let changes = vec![Fact::Inputs.is(Some(index)), (Fact::Entries, entries.await)];
        self.backend().write(task, changes).await
    }
}

fn pack(entries: &LastApply) -> Option<String> {
    if *entries == LastApply::default() {
        return None;
    }
    let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
    gzip.write_all(json(entries).as_bytes()).ok()?;
    Some(json(&BASE64_STANDARD.encode(gzip.finish().ok()?)))
}

fn unpack(text: &str) -> Option<LastApply> {
    let gzip = BASE64_STANDARD.decode(serde_json::from_str::<&str>(text).ok()?).ok()?;
    serde_json::from_str(&std::io::read_to_string(GzDecoder::new(&*gzip)).ok()?).ok()
}
