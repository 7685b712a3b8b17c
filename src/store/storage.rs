//! What SQLite and Consul must each do to hold the store: keep the facts and runs of each key.

use std::collections::BTreeMap;

use futures_util::future::{BoxFuture, try_join_all};
use serde::de::DeserializeOwned;
use uuid::Uuid;

use super::error::StoreError;
use super::fact::{Fact, FactUpdate, Forget};
use super::key::{KeyKind, Shelf, StoreKey};
use crate::task::{Outcome, Run, Secret};

pub type StoreFuture<'a, T> = BoxFuture<'a, Result<T, StoreError>>;

pub trait Storage: Send + Sync {
    fn secret(&self) -> &Secret;
    fn damaged(&self, reason: String) -> StoreError;

    fn fact(&self, key: &StoreKey, fact: Fact) -> StoreFuture<'_, Option<String>>;
    /// The texts of several facts of one key, in the order asked for.
    fn facts_of(&self, key: &StoreKey, facts: &[Fact]) -> StoreFuture<'_, Vec<Option<String>>> {
        Box::pin(try_join_all(facts.iter().map(|fact| self.fact(key, *fact))))
    }
    /// The fact's text for each name of this kind that has it.
    fn facts(&self, kind: KeyKind, fact: Fact) -> StoreFuture<'_, BTreeMap<String, String>>;
    /// Makes all of the updates, or none.
    fn write(&self, key: &StoreKey, updates: Vec<FactUpdate>) -> StoreFuture<'_, ()>;
    fn forget(&self, key: &StoreKey, what: Forget) -> StoreFuture<'_, ()>;

    /// Its texts, by their ids.
    fn shelf(&self, shelf: Shelf) -> StoreFuture<'_, BTreeMap<String, String>>;
    /// Sets the text of each id, or with `None` removes it. A failure may leave the later ones undone.
    fn shelve(&self, shelf: Shelf, updates: Vec<(String, Option<String>)>) -> StoreFuture<'_, ()>;

    /// Drops the oldest beyond [`kept_runs`]. Calls for one key do not overlap.
    fn add_run(
        &self,
        key: &StoreKey,
        run: Run,
        output: String,
        changes: Option<String>,
    ) -> StoreFuture<'_, ()>;
    fn runs(&self, key: &StoreKey) -> StoreFuture<'_, Vec<Run>>;
    fn run_with_output(&self, key: &StoreKey, id: Uuid) -> StoreFuture<'_, Option<(Run, String)>>;
    fn recent_runs(
        &self,
        kind: KeyKind,
        count: usize,
    ) -> StoreFuture<'_, BTreeMap<String, Vec<Run>>>;
}

impl dyn Storage + '_ {
    pub async fn get<T: DeserializeOwned>(
        &self,
        key: &StoreKey,
        fact: Fact,
    ) -> Result<Option<T>, StoreError> {
        self.decode(key, fact, self.fact(key, fact).await?.as_deref())
    }

    pub fn decode<T: DeserializeOwned>(
        &self,
        key: &StoreKey,
        fact: Fact,
        text: Option<&str>,
    ) -> Result<Option<T>, StoreError> {
        text.map(|text| self.parse(key.kind, key.name.as_str(), fact, text)).transpose()
    }

    pub async fn get_all<T: DeserializeOwned>(
        &self,
        kind: KeyKind,
        fact: Fact,
    ) -> Result<BTreeMap<String, T>, StoreError> {
        (self.facts(kind, fact).await?.into_iter())
            .map(|(name, text)| self.parse(kind, &name, fact, &text).map(|it| (name, it)))
            .collect()
    }

    fn parse<T: DeserializeOwned>(
        &self,
        kind: KeyKind,
        name: &str,
        fact: Fact,
        text: &str,
    ) -> Result<T, StoreError> {
        // serde's own message can quote a value, and a value can be a secret.
        serde_json::from_str(text).map_err(|_| {
            self.damaged(format!("`{fact}` of {} '{name}' is unreadable", kind.as_str()))
        })
    }
}

/// Whether the run did not start Terraform.
pub fn is_idle(run: &Run) -> bool {
    run.outcome == Outcome::Unchanged
}

/// How many runs each key keeps. Idle runs are counted apart, so that a frequent schedule does not
/// push the real ones out.
pub fn kept_runs(idle: bool) -> u32 {
    if idle { 5 } else { 50 }
}
