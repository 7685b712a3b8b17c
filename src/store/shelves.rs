//! What the store has that is no task's or machine's: freezes, the audit trail, and who tells of an outage.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering;

use futures_util::future::try_join_all;
use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::Store;
use super::error::StoreError;
use super::fact::json;
use super::key::Shelf;
use crate::task::{AuditEntry, Caller, FreezeRecord};

/// A part of the audit trail is cut back to its limit at every so many of its entries.
const TRIM_EVERY: usize = 100;

/// The member of a cluster that has told of a catalog's outage.
#[derive(Serialize, Deserialize)]
pub struct OutageTeller {
    pub member: String,
    pub time: Timestamp,
}

impl Store {
    pub async fn freezes(&self) -> Result<Vec<FreezeRecord>, StoreError> {
        Ok(self.read_shelf(Shelf::Freezes).await?.into_values().collect())
    }

    /// Sets `record`, and removes those with the `gone` ids.
    pub async fn change_freezes(
        &self,
        record: Option<&FreezeRecord>,
        gone: Vec<String>,
    ) -> Result<(), StoreError> {
        let updates = record.map(|it| (it.id().to_owned(), Some(json(it)))).into_iter();
        self.storage()
            .shelve(Shelf::Freezes, updates.chain(gone.into_iter().map(|id| (id, None))).collect())
            .await
    }

    /// Adds the entry, or replaces the one that has its id.
    pub async fn audit(&self, entry: &AuditEntry) -> Result<(), StoreError> {
        let (part, (shelf, kept)) = (part_of(entry), Shelf::AUDIT[part_of(entry)]);
        self.storage().shelve(shelf, vec![(entry.id.clone(), Some(json(entry)))]).await?;
        if self.audit_writes[part].fetch_add(1, Ordering::Relaxed).is_multiple_of(TRIM_EVERY) {
            let oldest = self.storage().shelf(shelf).await?.into_keys().rev().skip(kept);
            self.storage().shelve(shelf, oldest.map(|id| (id, None)).collect()).await?;
        }
        Ok(())
    }

    /// Newest first.
    pub async fn audit_trail(&self) -> Result<Vec<AuditEntry>, StoreError> {
        let parts = try_join_all(Shelf::AUDIT.map(|(shelf, _)| self.read_shelf(shelf))).await?;
        Ok(BTreeMap::from_iter(parts.into_iter().flatten()).into_values().rev().collect())
    }

    pub async fn outage_teller(&self, catalog: &str) -> Result<Option<OutageTeller>, StoreError> {
        Ok(self.read_shelf(Shelf::Outages).await?.remove(&hex::encode(catalog)))
    }

    pub async fn set_outage_teller(
        &self,
        catalog: &str,
        teller: &OutageTeller,
    ) -> Result<(), StoreError> {
        self.storage()
            .shelve(Shelf::Outages, vec![(hex::encode(catalog), Some(json(teller)))])
            .await
    }

    async fn read_shelf<T: DeserializeOwned>(
        &self,
        shelf: Shelf,
    ) -> Result<BTreeMap<String, T>, StoreError> {
        let parse = |(id, text): (String, String)| match serde_json::from_str(&text) {
            Ok(value) => Ok((id, value)),
            Err(_) => {
                Err(self.storage().damaged(format!("`{id}` of `{}` is unreadable", shelf.as_str())))
            }
        };
        self.storage().shelf(shelf).await?.into_iter().map(parse).collect()
    }
}

/// Its place in `Shelf::AUDIT`.
fn part_of(entry: &AuditEntry) -> usize {
    match entry.allowed {
        true if matches!(&*entry.action, "sync" | "run" | "inspect" | "cancel") => 1,
        true => 0,
        false if entry.actor == Caller::ANONYMOUS => 3,
        false => 2,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn refused_commands_push_out_only_each_other() {
        let store = Store::in_memory();
        let refused =
            |actor: &str| AuditEntry { allowed: false, ..AuditEntry::new(actor.into(), "approve") };
        let kept = [AuditEntry::new("shop".into(), "approve"), refused("watcher")];
        for entry in kept.iter().cloned().chain((0..1500).map(|_| refused(Caller::ANONYMOUS))) {
            store.audit(&entry).await.unwrap();
        }
        let trail = store.audit_trail().await.unwrap();
        assert!((1002..1102).contains(&trail.len()), "{}", trail.len());
        assert!(kept.iter().all(|entry| trail.contains(entry)));
    }
}
