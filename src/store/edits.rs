//! What was changed through the API. Nothing could work it out again, so unlike the rest of the
//! store each write reaches the disk before it returns.

use std::collections::BTreeMap;

use jiff::Timestamp;
use rusqlite::Connection;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Json, Store, StoreError, set_fact};
use crate::task::{Digest, TaskName};

const CREATED: &str = "created";
const SWITCH: &str = "switch";
pub(super) const BASELINE: &str = "baseline";

/// A task that is not in the configuration.
#[derive(Serialize, Deserialize)]
pub struct Created {
    pub time: Timestamp,
    /// A `task` block in JSON.
    pub block: serde_json::Value,
}

/// A task was enabled or disabled.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Switch {
    pub enabled: bool,
    /// What its definition said at the time.
    pub written: bool,
}

/// How much of a task the store is to lose.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Forget {
    All,
    /// For a task that will be back: what its guards compare with stays, and so does its switch.
    History,
}

impl Store {
    pub async fn created_tasks(&self) -> Result<BTreeMap<String, Created>, StoreError> {
        self.of_every_task(CREATED).await
    }

    pub async fn set_created(
        &self,
        task: &TaskName,
        created: Option<Created>,
        baseline: Option<Digest>,
    ) -> Result<(), StoreError> {
        let task = task.to_string();
        self.durably(move |connection| {
            set_fact(connection, &task, CREATED, created)?;
            set_fact(connection, &task, BASELINE, baseline)
        })
        .await
    }

    /// For each task that was created without a run, the digest of its condition's data then. It is
    /// gone once an apply has begun, or the task has been enabled or disabled.
    pub async fn baselines(&self) -> Result<BTreeMap<String, Digest>, StoreError> {
        self.of_every_task(BASELINE).await
    }

    pub async fn switches(&self) -> Result<BTreeMap<String, Switch>, StoreError> {
        self.of_every_task(SWITCH).await
    }

    pub async fn set_switch(
        &self,
        task: &TaskName,
        switch: Option<Switch>,
    ) -> Result<(), StoreError> {
        let task = task.to_string();
        self.durably(move |connection| {
            set_fact(connection, &task, SWITCH, switch)?;
            set_fact(connection, &task, BASELINE, None::<Digest>)
        })
        .await
    }

    pub async fn forget(&self, task: &TaskName, what: Forget) -> Result<(), StoreError> {
        let task = task.to_string();
        self.durably(move |connection| {
            let facts = match what {
                Forget::All => "DELETE FROM facts WHERE task = ?1",
                Forget::History => {
                    "DELETE FROM facts WHERE task = ?1 AND fact IN ('digest', 'hold')"
                }
            };
            connection.execute(facts, [&task])?;
            connection.execute("DELETE FROM runs WHERE task = ?1", [&task]).map(drop)
        })
        .await
    }

    pub(super) async fn of_every_task<T>(
        &self,
        fact: &'static str,
    ) -> Result<BTreeMap<String, T>, StoreError>
    where
        T: DeserializeOwned + Send + 'static,
    {
        self.with(move |connection| {
            let mut statement =
                connection.prepare("SELECT task, value FROM facts WHERE fact = ?1")?;
            let rows = statement
                .query_map([fact], |row| Ok((row.get(0)?, row.get::<_, Json<T>>(1)?.0)))?;
            rows.collect()
        })
        .await
    }

    async fn durably(
        &self,
        write: impl FnOnce(&Connection) -> rusqlite::Result<()> + Send + 'static,
    ) -> Result<(), StoreError> {
        self.with(move |connection| {
            connection.execute_batch("PRAGMA synchronous = FULL")?;
            let written = connection.transaction().and_then(|transaction| {
                write(&transaction)?;
                transaction.commit()
            });
            connection.execute_batch("PRAGMA synchronous = NORMAL")?;
            written
        })
        .await
    }
}
