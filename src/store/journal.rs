//! A task's journal: the comings and goings of its instances, which outlive its runs.
//!
//! It is in two parts, so that an ordinary apply rewrites only a short one.

use std::collections::BTreeSet;

use super::Store;
use super::error::StoreError;
use super::fact::Fact;
use super::key::KeyKind;
use crate::files::blocking;
use crate::task::{JournalEntry, TaskName};

/// How many changes each part has at most.
const RECENT: usize = 100;
const OLDER: usize = 5000;
const PARTS: [Fact; 2] = [Fact::Journal, Fact::OlderJournal];

impl Store {
    /// Calls for one task do not overlap.
    pub async fn add_to_journal(
        &self,
        name: &TaskName,
        entry: JournalEntry,
    ) -> Result<(), StoreError> {
        let (key, mut all) = (KeyKind::Task.key(name), vec![entry]);
        all.extend(parse(self.storage().fact(&key, Fact::Journal).await?.as_deref()));
        if all.iter().map(|it| it.changes.len()).sum::<usize>() <= RECENT {
            return self.storage().write(&key, vec![Fact::Journal.set(Some(all))]).await;
        }
        let older = self.storage().fact(&key, Fact::OlderJournal).await?;
        let older = blocking(move || {
            all.extend(parse(older.as_deref()));
            let mut room = OLDER;
            all.retain_mut(|entry| {
                entry.changes.truncate(room);
                room -= entry.changes.len();
                !entry.changes.is_empty()
            });
            Fact::OlderJournal.set(Some(all))
        });
        self.storage().write(&key, vec![older.await, Fact::Journal.remove()]).await
    }

    /// Newest first.
    pub async fn journal(&self, name: &TaskName) -> Result<Vec<JournalEntry>, StoreError> {
        let parts = self.storage().facts_of(&KeyKind::Task.key(name), &PARTS).await?;
        Ok(blocking(move || parts.iter().flat_map(|it| parse(it.as_deref())).collect()).await)
    }

    /// The names of the tasks in whose journals `text` occurs, in any letter case.
    pub async fn search_journals(&self, text: &str) -> Result<BTreeSet<String>, StoreError> {
        let [recent, older] = PARTS.map(|fact| self.storage().facts(KeyKind::Task, fact));
        let (recent, older) = tokio::try_join!(recent, older)?;
        let quoted = super::fact::json(&text).to_ascii_lowercase();
        Ok(blocking(move || {
            let has_it = |(_, part): &(String, String)| {
                part.to_ascii_lowercase().contains(quoted.trim_matches('"'))
            };
            recent.into_iter().chain(older).filter(has_it).map(|(name, _)| name).collect()
        })
        .await)
    }
}

/// Only people read it, so a part that is unreadable counts as empty.
fn parse(part: Option<&str>) -> Vec<JournalEntry> {
    part.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[tokio::test]
    async fn it_keeps_the_newest_changes_in_order_and_within_its_bound() {
        let (store, name) = (Store::in_memory(), "lb".parse().unwrap());
        for number in 0..200 {
            let change =
                json!({ "variable": "services", "key": format!("k{number}"), "change": "added" });
            let entry = json!({ "time": "2026-01-01T00:00:00Z", "run": uuid::Uuid::nil(), "changes": vec![change; 30] });
            store.add_to_journal(&name, serde_json::from_value(entry).unwrap()).await.unwrap();
        }
        let journal = store.journal(&name).await.unwrap();
        let count: usize = journal.iter().map(|it| it.changes.len()).sum();
        assert!((OLDER..=OLDER + RECENT).contains(&count), "{count}");
        assert!(
            journal
                .iter()
                .zip((0..200).rev())
                .all(|(entry, number)| entry.changes[0].key == format!("k{number}"))
        );
        assert_eq!(
            (
                store.search_journals("K199").await.unwrap().len(),
                store.search_journals("k200").await.unwrap().len()
            ),
            (1, 0)
        );
    }
}
