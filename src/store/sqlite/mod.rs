//! The store of one machine: an SQLite database in the working directory.

mod open;
mod schema;
mod upgrade;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, PoisonError};

use rusqlite::types::{Assign, FromSql, FromSqlError, FromSqlResult, ValueRef};
use rusqlite::{Connection, OptionalExtension, ToSql, params};
use serde::Serialize;
use serde::de::DeserializeOwned;
use uuid::Uuid;

use self::open::Database;
pub use self::open::is_in_use;
use super::error::StoreError;
use super::fact::{Fact, FactUpdate, Forget};
use super::key::{KeyKind, Shelf, StoreKey};
use super::storage::{Storage, StoreFuture, is_idle, kept_runs};
use crate::files::blocking;
use crate::task::{Run, Secret};

#[derive(Clone)]
pub struct Sqlite(Arc<Database>);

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

    /// Every key that it knows anything of, unless the store has been moved into a cluster. The
    /// tasks that the API changed come first.
    pub async fn keys_to_move(&self) -> Result<Vec<StoreKey>, StoreError> {
        let sql = "SELECT name
                   FROM (SELECT kind, name, fact FROM facts UNION SELECT kind, name, '' FROM runs)
                   WHERE kind = ?1 AND NOT EXISTS (SELECT * FROM facts WHERE kind = 'store')
                   GROUP BY name ORDER BY max(fact IN ('created', 'switch')) DESC, name";
        self.read(move |connection| {
            let (mut statement, mut keys) = (connection.prepare(sql)?, Vec::new());
            for kind in KeyKind::ALL {
                for name in statement.query_map([kind.as_str()], |row| row.get::<_, String>(0))? {
                    keys.push(StoreKey { kind, name: name?.parse().map_err(FromSqlError::other)? });
                }
            }
            Ok(keys)
        })
        .await
    }

    /// Notes that this machine is a member of a cluster, and keeps that cluster's key: if Consul
    /// loses it, any member can give it back.
    pub async fn mark_moved(&self, key: &Secret) -> Result<(), StoreError> {
        let key = key.clone();
        let mark = move |connection: &Connection| {
            connection.execute("UPDATE secret SET key = ?1", [key.expose()])?;
            connection.execute_batch(schema::MARK_MOVED)
        };
        self.transaction(true, mark).await
    }

    pub async fn is_moved(&self) -> Result<bool, StoreError> {
        let sql = "SELECT EXISTS (SELECT * FROM facts WHERE kind = 'store')";
        self.read(|connection| connection.query_row(sql, [], |row| row.get(0))).await
    }

    fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> StoreFuture<'_, T> {
        self.with_connection(false, |connection| read(connection))
    }

    /// A `durable` one reaches the disk before it returns.
    fn transaction(
        &self,
        durable: bool,
        write: impl FnOnce(&Connection) -> rusqlite::Result<()> + Send + 'static,
    ) -> StoreFuture<'_, ()> {
        self.with_connection(true, move |connection| {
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

    fn with_connection<T: Send + 'static>(
        &self,
        writes: bool,
        work: impl FnOnce(&mut Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> StoreFuture<'_, T> {
        let database = self.0.clone();
        Box::pin(blocking(move || {
            let mut files = database.files.lock().unwrap_or_else(PoisonError::into_inner);
            open::restore_if_removed(&database.path, &mut files)?;
            if writes {
                files.upgrade_if_due(&database.path)?;
            }
            work(&mut files.connection).map_err(|error| schema::explain(&database.path, error))
        }))
    }
}

impl Storage for Sqlite {
    fn secret(&self) -> &Secret {
        &self.0.secret
    }

    fn damaged(&self, reason: String) -> StoreError {
        StoreError::Damaged { path: self.0.path.clone(), reason }
    }

    fn fact(&self, key: &StoreKey, fact: Fact) -> StoreFuture<'_, Option<String>> {
        let key = key.clone();
        self.read(move |connection| get_fact(connection, &key, fact))
    }

    fn facts_of(&self, key: &StoreKey, facts: &[Fact]) -> StoreFuture<'_, Vec<Option<String>>> {
        let (key, facts) = (key.clone(), facts.to_vec());
        self.read(move |connection| {
            facts.iter().map(|it| get_fact(connection, &key, *it)).collect()
        })
    }

    fn facts(&self, kind: KeyKind, fact: Fact) -> StoreFuture<'_, BTreeMap<String, String>> {
        self.read(move |connection| {
            let mut statement = connection
                .prepare("SELECT name, value FROM facts WHERE kind = ?1 AND fact = ?2")?;
            let wanted = params![kind.as_str(), fact.to_string()];
            statement.query_map(wanted, |row| Ok((row.get(0)?, row.get(1)?)))?.collect()
        })
    }

    fn write(&self, key: &StoreKey, updates: Vec<FactUpdate>) -> StoreFuture<'_, ()> {
        let key = key.clone();
        self.transaction(updates.iter().all(|(fact, _)| !fact.is_history()), move |connection| {
            updates.into_iter().try_for_each(|update| set_fact(connection, &key, update))
        })
    }

    fn forget(&self, key: &StoreKey, what: Forget) -> StoreFuture<'_, ()> {
        let key = key.clone();
        self.transaction(true, move |connection| {
            connection.execute("DELETE FROM runs WHERE kind = ?1 AND name = ?2", columns(&key))?;
            connection.execute(
                "DELETE FROM facts WHERE kind = ?1 AND name = ?2 AND fact LIKE 'changes/%'",
                columns(&key),
            )?;
            match what {
                Forget::All => connection
                    .execute("DELETE FROM facts WHERE kind = ?1 AND name = ?2", columns(&key))
                    .map(drop),
                Forget::History => (Fact::FORGOTTEN_WITH_HISTORY.iter())
                    .try_for_each(|fact| set_fact(connection, &key, fact.remove())),
            }
        })
    }

    fn shelf(&self, shelf: Shelf) -> StoreFuture<'_, BTreeMap<String, String>> {
        self.read(move |connection| {
            let mut statement = connection
                .prepare("SELECT name, value FROM facts WHERE kind = 'shelf' AND fact = ?1")?;
            statement.query_map([shelf.as_str()], |row| Ok((row.get(0)?, row.get(1)?)))?.collect()
        })
    }

    fn shelve(&self, shelf: Shelf, updates: Vec<(String, Option<String>)>) -> StoreFuture<'_, ()> {
        self.transaction(shelf.is_durable(), move |connection| {
            updates.into_iter().try_for_each(|(id, text)| {
                set_row(connection, ["shelf", &id, shelf.as_str()], text)
            })
        })
    }

    fn add_run(
        &self,
        key: &StoreKey,
        run: Run,
        output: String,
        changes: Option<String>,
    ) -> StoreFuture<'_, ()> {
        let ((kind, name), idle, key) = (columns(key), is_idle(&run), key.clone());
        self.transaction(false, move |connection| {
            set_fact(connection, &key, (Fact::Changes(run.id), changes))?;
            connection.execute(
                "INSERT INTO runs (kind, name, idle, run, output) VALUES (?1, ?2, ?3, ?4, ?5)",
                params![kind, name, idle, JsonColumn(run), output],
            )?;
            let trim = "DELETE FROM runs WHERE number IN (
                          SELECT number FROM runs WHERE kind = ?1 AND name = ?2 AND idle = ?3
                          ORDER BY number DESC LIMIT -1 OFFSET ?4)
                        RETURNING run ->> 'id'";
            let mut trim = connection.prepare_cached(trim)?;
            let gone = trim.query_map(params![kind, name, idle, kept_runs(idle)], |row| {
                row.get::<_, String>(0)
            })?;
            for id in gone.collect::<Result<Vec<_>, _>>()?.iter().filter_map(|id| id.parse().ok()) {
                set_fact(connection, &key, Fact::Changes(id).remove())?;
            }
            Ok(())
        })
    }

    fn runs(&self, key: &StoreKey) -> StoreFuture<'_, Vec<Run>> {
        let key = columns(key);
        self.read(move |connection| {
            let sql = "SELECT run FROM runs WHERE kind = ?1 AND name = ?2 ORDER BY number DESC";
            let mut statement = connection.prepare(sql)?;
            statement.query_map(key, |row| row.get(0).map(|JsonColumn(run)| run))?.collect()
        })
    }

    fn run_with_output(&self, key: &StoreKey, id: Uuid) -> StoreFuture<'_, Option<(Run, String)>> {
        let (kind, name) = columns(key);
        self.read(move |connection| {
            let sql = "SELECT run, output FROM runs
                       WHERE kind = ?1 AND name = ?2 AND run ->> 'id' = ?3";
            let wanted = params![kind, name, id.to_string()];
            let found = connection.query_row(sql, wanted, |row| Ok((row.get(0)?, row.get(1)?)));
            Ok(found.optional()?.map(|(JsonColumn(run), output)| (run, output)))
        })
    }

    fn recent_runs(
        &self,
        kind: KeyKind,
        count: usize,
    ) -> StoreFuture<'_, BTreeMap<String, Vec<Run>>> {
        self.read(move |connection| {
            let mut statement = connection.prepare(
                "SELECT name, run FROM runs WHERE number IN (
                   SELECT number FROM (
                     SELECT number, row_number() OVER (PARTITION BY name ORDER BY number DESC) AS age
                     FROM runs WHERE kind = ?1)
                   WHERE age <= ?2)
                 ORDER BY number DESC",
            )?;
            let mut runs: BTreeMap<String, Vec<Run>> = BTreeMap::new();
            let wanted = params![kind.as_str(), count as i64];
            for row in statement.query_map(wanted, |row| Ok((row.get(0)?, row.get(1)?)))? {
                let (name, JsonColumn(run)) = row?;
                runs.entry(name).or_default().push(run);
            }
            Ok(runs)
        })
    }
}

/// The values of the columns `kind` and `name`.
fn columns(key: &StoreKey) -> (&'static str, String) {
    (key.kind.as_str(), key.name.to_string())
}

fn get_fact(
    connection: &Connection,
    key: &StoreKey,
    fact: Fact,
) -> rusqlite::Result<Option<String>> {
    let (kind, name) = columns(key);
    connection
        .prepare_cached("SELECT value FROM facts WHERE kind = ?1 AND name = ?2 AND fact = ?3")?
        .query_row(params![kind, name, fact.to_string()], |row| row.get(0))
        .optional()
}

fn set_fact(
    connection: &Connection,
    key: &StoreKey,
    (fact, value): FactUpdate,
) -> rusqlite::Result<()> {
    set_row(connection, [key.kind.as_str(), key.name.as_str(), &fact.to_string()], value)
}

fn set_row(
    connection: &Connection,
    [kind, name, fact]: [&str; 3],
    value: Option<String>,
) -> rusqlite::Result<()> {
    match value {
        Some(value) => connection
            .prepare_cached("INSERT OR REPLACE INTO facts VALUES (?1, ?2, ?3, ?4)")?
            .execute(params![kind, name, fact, value])?,
        None => connection
            .prepare_cached("DELETE FROM facts WHERE kind = ?1 AND name = ?2 AND fact = ?3")?
            .execute(params![kind, name, fact])?,
    };
    Ok(())
}

/// A value as JSON text in a column.
struct JsonColumn<T>(T);

impl<T: Serialize> ToSql for JsonColumn<T> {
    fn to_sql(&self, column: Assign) -> rusqlite::Result<()> {
        let text = serde_json::to_string(&self.0);
        text.map_err(|error| rusqlite::Error::ToSqlConversionFailure(error.into()))?.to_sql(column)
    }
}

impl<T: DeserializeOwned> FromSql for JsonColumn<T> {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        serde_json::from_str(value.as_str()?).map(Self).map_err(FromSqlError::other)
    }
}
