//! The store of one machine: an SQLite database in the working directory.

mod open;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use rusqlite::types::{Assign, FromSql, FromSqlError, FromSqlResult, ValueRef};
use rusqlite::{Connection, OptionalExtension, ToSql, params};
use serde::Serialize;
use serde::de::DeserializeOwned;
use uuid::Uuid;

use super::backend::{Answer, Backend, Change, Fact, is_idle, kept_runs};
use super::{Forget, StoreError};
use crate::files::blocking;
use crate::task::{Run, Secret, TaskName};

#[derive(Clone)]
pub struct Sqlite(Arc<Database>);

struct Database {
    path: PathBuf,
    files: Mutex<Files>,
    key: Secret,
    is_owned: bool,
}

struct Files {
    connection: Connection,
    /// While it is open, this process owns the working directory.
    lock: Option<std::fs::File>,
}

impl Sqlite {
    pub fn open(working_dir: &Path) -> Result<Self, StoreError> {
        open::owned(working_dir).map(|database| Self(Arc::new(database)))
    }

    pub fn visit(working_dir: &Path) -> Result<Self, StoreError> {
        open::visited(working_dir).map(|database| Self(Arc::new(database)))
    }

    #[cfg(test)]
    pub fn in_memory() -> Self {
        // A visitor of a store that does not exist gets an empty one in memory.
        let empty = open::visited(tempfile::tempdir().unwrap().path()).unwrap();
        Self(Arc::new(Database { is_owned: true, ..empty }))
    }

    #[cfg(test)]
    pub fn rows_written(&self) -> u64 {
        self.0.files.lock().unwrap().connection.total_changes()
    }

    pub fn is_owned(&self) -> bool {
        self.0.is_owned
    }

    pub fn path(&self) -> &Path {
        &self.0.path
    }

    /// Those that it knows anything of, unless they have been moved into a cluster. Those that the
    /// API changed come first.
    pub async fn tasks_to_move(&self) -> Result<Vec<TaskName>, StoreError> {
        let sql = "SELECT task FROM (SELECT task, fact FROM facts UNION SELECT task, '' FROM runs)
                   WHERE NOT EXISTS (SELECT * FROM facts WHERE task = '' AND fact = 'moved')
                   GROUP BY task ORDER BY max(fact IN ('created', 'switch')) DESC, task";
        self.with(move |connection| {
            let name = |text: String| Ok(text.parse().map_err(FromSqlError::other)?);
            connection.prepare(sql)?.query_map([], |row| name(row.get(0)?))?.collect()
        })
        .await
    }

    pub async fn mark_moved(&self) -> Result<(), StoreError> {
        let sql = "INSERT OR REPLACE INTO facts VALUES ('', 'moved', 'true')";
        self.transaction(true, move |connection| connection.execute(sql, []).map(drop)).await
    }

    fn transaction(
        &self,
        durable: bool,
        write: impl FnOnce(&Connection) -> rusqlite::Result<()> + Send + 'static,
    ) -> Answer<'_, ()> {
        self.with(move |connection| {
            if durable {
                connection.execute_batch("PRAGMA synchronous = FULL")?;
            }
            let written = connection.transaction().and_then(|transaction| {
                write(&transaction)?;
                transaction.commit()
            });
            if durable {
                connection.execute_batch("PRAGMA synchronous = NORMAL")?;
            }
            written
        })
    }

    fn with<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Answer<'_, T> {
        let database = self.0.clone();
        Box::pin(blocking(move || {
            let mut files = database.files.lock().unwrap_or_else(PoisonError::into_inner);
            open::restore_if_removed(&database.path, &mut files)?;
            work(&mut files.connection).map_err(|error| open::explain(&database.path, error))
        }))
    }
}

impl Backend for Sqlite {
    fn key(&self) -> &Secret {
        &self.0.key
    }

    fn damaged(&self, reason: String) -> StoreError {
        StoreError::Damaged { path: self.0.path.clone(), reason }
    }

    fn fact(&self, task: &TaskName, fact: Fact) -> Answer<'_, Option<String>> {
        let task = task.to_string();
        self.with(move |connection| {
            connection
                .prepare_cached("SELECT value FROM facts WHERE task = ?1 AND fact = ?2")?
                .query_row(params![task, fact.name()], |row| row.get(0))
                .optional()
        })
    }

    fn of_every_task(&self, fact: Fact) -> Answer<'_, BTreeMap<String, String>> {
        self.with(move |connection| {
            let mut statement =
                connection.prepare("SELECT task, value FROM facts WHERE fact = ?1")?;
            statement.query_map([fact.name()], |row| Ok((row.get(0)?, row.get(1)?)))?.collect()
        })
    }

    fn write(&self, task: &TaskName, changes: Vec<Change>) -> Answer<'_, ()> {
        let task = task.to_string();
        self.transaction(changes.iter().all(|(fact, _)| !fact.is_history()), move |connection| {
            changes.into_iter().try_for_each(|change| set_fact(connection, &task, change))
        })
    }

    fn forget(&self, task: &TaskName, what: Forget) -> Answer<'_, ()> {
        let task = task.to_string();
        self.transaction(true, move |connection| {
            what.facts().iter().try_for_each(|fact| set_fact(connection, &task, fact.gone()))?;
            connection.execute("DELETE FROM runs WHERE task = ?1", [&task]).map(drop)
        })
    }

    fn add_run(&self, task: &TaskName, run: Run, output: String) -> Answer<'_, ()> {
        let (task, idle) = (task.to_string(), is_idle(&run));
        self.transaction(false, move |connection| {
            connection.execute(
                "INSERT INTO runs (task, idle, run, output) VALUES (?1, ?2, ?3, ?4)",
                params![task, idle, Json(run), output],
            )?;
            let trim = "DELETE FROM runs WHERE number IN (SELECT number FROM runs
                        WHERE task = ?1 AND idle = ?2 ORDER BY number DESC LIMIT -1 OFFSET ?3)";
            connection.execute(trim, params![task, idle, kept_runs(idle)]).map(drop)
        })
    }

    fn runs(&self, task: &TaskName) -> Answer<'_, Vec<Run>> {
        let task = task.to_string();
        self.with(move |connection| {
            let mut statement =
                connection.prepare("SELECT run FROM runs WHERE task = ?1 ORDER BY number DESC")?;
            statement.query_map([task], |row| row.get(0).map(|Json(run)| run))?.collect()
        })
    }

    fn run_with_output(&self, task: &TaskName, id: Uuid) -> Answer<'_, Option<(Run, String)>> {
        let task = task.to_string();
        self.with(move |connection| {
            let sql = "SELECT run, output FROM runs WHERE task = ?1 AND run ->> 'id' = ?2";
            let found = connection
                .query_row(sql, [task, id.to_string()], |row| Ok((row.get(0)?, row.get(1)?)));
            Ok(found.optional()?.map(|(Json(run), output)| (run, output)))
        })
    }

    fn recent_runs(&self, count: usize) -> Answer<'_, BTreeMap<String, Vec<Run>>> {
        self.with(move |connection| {
            let mut statement = connection.prepare(
                "SELECT task, run FROM runs WHERE number IN (
                   SELECT number FROM (SELECT number, row_number()
                     OVER (PARTITION BY task ORDER BY number DESC) AS age FROM runs) WHERE age <= ?1)
                 ORDER BY number DESC",
            )?;
            let mut runs: BTreeMap<String, Vec<Run>> = BTreeMap::new();
            for row in statement.query_map([count as i64], |row| Ok((row.get(0)?, row.get(1)?)))? {
                let (task, Json(run)) = row?;
                runs.entry(task).or_default().push(run);
            }
            Ok(runs)
        })
    }
}

fn set_fact(connection: &Connection, task: &str, (fact, value): Change) -> rusqlite::Result<()> {
    match value {
        Some(value) => connection
            .prepare_cached("INSERT OR REPLACE INTO facts VALUES (?1, ?2, ?3)")?
            .execute(params![task, fact.name(), value])?,
        None => connection
            .prepare_cached("DELETE FROM facts WHERE task = ?1 AND fact = ?2")?
            .execute(params![task, fact.name()])?,
    };
    Ok(())
}

/// A value as JSON text in a column.
struct Json<T>(T);

impl<T: Serialize> ToSql for Json<T> {
    fn to_sql(&self, column: Assign) -> rusqlite::Result<()> {
        let text = serde_json::to_string(&self.0);
        text.map_err(|error| rusqlite::Error::ToSqlConversionFailure(error.into()))?.to_sql(column)
    }
}

impl<T: DeserializeOwned> FromSql for Json<T> {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        serde_json::from_str(value.as_str()?).map(Self).map_err(FromSqlError::other)
    }
}
