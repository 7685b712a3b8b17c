//! What must outlive the process, in SQLite. It decides nothing.
//!
//! Whatever a call has returned from survives a kill. `docs/store.md` describes the format.

mod edits;
mod open;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use rusqlite::types::{Assign, FromSql, FromSqlError, FromSqlResult, ValueRef};
use rusqlite::{Connection, OptionalExtension, ToSql, params};
use serde::Serialize;
use serde::de::DeserializeOwned;
use uuid::Uuid;

pub use self::edits::{Created, Forget, Switch};
use crate::files::{FileError, blocking};
use crate::task::{Applied, Digest, Hold, InputIndex, Outcome, Run, Secret, TaskName};

/// Runs kept for each task. Those that did not start Terraform are counted apart, so that a
/// frequent schedule does not push the real ones out.
const KEPT_RUNS: u32 = 50;
const KEPT_IDLE_RUNS: u32 = 5;

#[derive(Clone)]
pub struct Store(Arc<Database>);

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

/// All that decides whether a task is due, and whether it may run.
pub struct Standing {
    /// That of the last apply, if it succeeded.
    pub digest: Option<Digest>,
    pub applied: Option<Applied>,
    pub hold: Option<Arc<Hold>>,
}

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error(
        "another tfsync{} is using the working directory {}; stop it, or set another `working_dir`",
        .pid.map(|pid| format!(" (process {pid})")).unwrap_or_default(), .dir.display()
    )]
    InUse { dir: PathBuf, pid: Option<u32> },
    #[error(
        "the store {} has format {found}, and this tfsync knows only formats up to {known}; \
         run the newer tfsync that wrote it", .path.display()
    )]
    Newer { path: PathBuf, found: u32, known: u32 },
    #[error(
        "the store {} is damaged ({reason}), and was left as it is. Restore it from a backup; or \
         move it away with its -wal file, which forgets the history and what was changed through \
         the API, but no Terraform state", .path.display()
    )]
    Damaged { path: PathBuf, reason: String },
    #[error("cannot use the store {}: {source}", .path.display())]
    Sqlite { path: PathBuf, source: rusqlite::Error },
    #[error(transparent)]
    File(#[from] FileError),
}

impl Store {
    /// Takes the working directory for this process, and opens or creates the store in it.
    pub fn open(working_dir: &Path) -> Result<Self, StoreError> {
        open::owned(working_dir).map(|database| Self(Arc::new(database)))
    }

    /// Reads the store as another process may be using it. It writes nothing, and a store that does
    /// not exist reads as an empty one.
    pub fn visit(working_dir: &Path) -> Result<Self, StoreError> {
        open::visited(working_dir).map(|database| Self(Arc::new(database)))
    }

    /// Whether this process may write to it.
    pub fn is_owned(&self) -> bool {
        self.0.is_owned
    }

    /// Random, and the same for the life of the store; for digests that cover secrets.
    pub fn key(&self) -> &Secret {
        &self.0.key
    }

    pub async fn standing(&self, task: &TaskName) -> Result<Standing, StoreError> {
        let task = task.to_string();
        self.with(move |connection| {
            Ok(Standing {
                digest: fact(connection, &task, "digest")?,
                applied: fact(connection, &task, "applied")?,
                hold: fact(connection, &task, "hold")?,
            })
        })
        .await
    }

    pub async fn set_applied_digest(
        &self,
        task: &TaskName,
        digest: Option<Digest>,
    ) -> Result<(), StoreError> {
        let task = task.to_string();
        self.with(move |connection| {
            set_fact(connection, &task, edits::BASELINE, None::<Digest>)?;
            set_fact(connection, &task, "digest", digest)
        })
        .await
    }

    pub async fn applied(&self, task: &TaskName) -> Result<Option<Applied>, StoreError> {
        self.get(task, "applied").await
    }

    pub async fn set_applied(&self, task: &TaskName, applied: Applied) -> Result<(), StoreError> {
        self.set(task, "applied", Some(applied)).await
    }

    pub async fn hold(&self, task: &TaskName) -> Result<Option<Arc<Hold>>, StoreError> {
        self.get(task, "hold").await
    }

    pub async fn set_hold(
        &self,
        task: &TaskName,
        hold: Option<Arc<Hold>>,
    ) -> Result<(), StoreError> {
        self.set(task, "hold", hold).await
    }

    /// Those of the last apply that succeeded.
    pub async fn applied_inputs(&self, task: &TaskName) -> Result<Option<InputIndex>, StoreError> {
        self.get(task, "inputs").await
    }

    pub async fn set_applied_inputs(
        &self,
        task: &TaskName,
        inputs: InputIndex,
    ) -> Result<(), StoreError> {
        self.set(task, "inputs", Some(inputs)).await
    }

    pub async fn add_run(
        &self,
        task: &TaskName,
        run: Run,
        output: String,
    ) -> Result<(), StoreError> {
        let task = task.to_string();
        self.with(move |connection| {
            let idle = run.outcome == Outcome::Unchanged;
            let transaction = connection.transaction()?;
            transaction.execute(
                "INSERT INTO runs (task, idle, run, output) VALUES (?1, ?2, ?3, ?4)",
                params![task, idle, Json(run), output],
            )?;
            transaction.execute(
                "DELETE FROM runs WHERE number IN (SELECT number FROM runs
                 WHERE task = ?1 AND idle = ?2 ORDER BY number DESC LIMIT -1 OFFSET ?3)",
                params![task, idle, if idle { KEPT_IDLE_RUNS } else { KEPT_RUNS }],
            )?;
            transaction.commit()
        })
        .await
    }

    /// Newest first.
    pub async fn runs(&self, task: &TaskName) -> Result<Vec<Run>, StoreError> {
        let task = task.to_string();
        self.with(move |connection| {
            let mut statement =
                connection.prepare("SELECT run FROM runs WHERE task = ?1 ORDER BY number DESC")?;
            statement.query_map([task], |row| row.get(0).map(|Json(run)| run))?.collect()
        })
        .await
    }

    pub async fn run_with_output(
        &self,
        task: &TaskName,
        id: Uuid,
    ) -> Result<Option<(Run, String)>, StoreError> {
        let task = task.to_string();
        self.with(move |connection| {
            let sql = "SELECT run, output FROM runs WHERE task = ?1 AND run ->> 'id' = ?2";
            let found = connection
                .query_row(sql, [task, id.to_string()], |row| Ok((row.get(0)?, row.get(1)?)));
            Ok(found.optional()?.map(|(Json(run), output)| (run, output)))
        })
        .await
    }

    /// Up to `count` for each task, newest first.
    pub async fn recent_runs(
        &self,
        count: usize,
    ) -> Result<BTreeMap<String, Vec<Run>>, StoreError> {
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
        .await
    }

    async fn get<T>(&self, task: &TaskName, name: &'static str) -> Result<Option<T>, StoreError>
    where
        T: DeserializeOwned + Send + 'static,
    {
        let task = task.to_string();
        self.with(move |connection| fact(connection, &task, name)).await
    }

    async fn set<T>(
        &self,
        task: &TaskName,
        fact: &'static str,
        value: Option<T>,
    ) -> Result<(), StoreError>
    where
        T: Serialize + Send + 'static,
    {
        let task = task.to_string();
        self.with(move |connection| set_fact(connection, &task, fact, value)).await
    }

    async fn with<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, StoreError> {
        let database = self.0.clone();
        blocking(move || {
            let mut files = database.files.lock().unwrap_or_else(PoisonError::into_inner);
            open::restore_if_removed(&database.path, &mut files)?;
            work(&mut files.connection).map_err(|error| open::explain(&database.path, error))
        })
        .await
    }
}

fn fact<T: DeserializeOwned>(
    connection: &Connection,
    task: &str,
    fact: &str,
) -> rusqlite::Result<Option<T>> {
    connection
        .prepare_cached("SELECT value FROM facts WHERE task = ?1 AND fact = ?2")?
        .query_row(params![task, fact], |row| row.get(0).map(|Json(value)| value))
        .optional()
}

fn set_fact(
    connection: &Connection,
    task: &str,
    fact: &str,
    value: Option<impl Serialize>,
) -> rusqlite::Result<()> {
    match value {
        Some(value) => connection
            .prepare_cached("INSERT OR REPLACE INTO facts VALUES (?1, ?2, ?3)")?
            .execute(params![task, fact, Json(value)])?,
        None => connection
            .prepare_cached("DELETE FROM facts WHERE task = ?1 AND fact = ?2")?
            .execute(params![task, fact])?,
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
