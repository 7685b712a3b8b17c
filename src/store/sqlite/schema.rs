//! The tables of the SQLite store, and the check that a file is a whole store of a known format.

use std::path::Path;

use rusqlite::{Connection, ErrorCode};

use crate::store::error::StoreError;

/// The format, kept in SQLite's `user_version`.
pub const FORMAT: u32 = 2;
/// The columns of the table `facts`.
pub const FACTS: &str = "(
    kind TEXT NOT NULL, name TEXT NOT NULL, fact TEXT NOT NULL, value TEXT NOT NULL,
    PRIMARY KEY (kind, name, fact))";
pub const RUNS_INDEX: &str = "CREATE INDEX runs_by_key ON runs (kind, name, idle, number)";
/// Notes that the store has been moved into a cluster.
pub const MARK_MOVED: &str = "INSERT OR REPLACE INTO facts VALUES ('store', '', 'moved', 'true')";

pub fn create(connection: &Connection) -> rusqlite::Result<()> {
    connection.execute_batch(&format!(
        "BEGIN;
         CREATE TABLE secret (key TEXT NOT NULL);
         INSERT INTO secret VALUES (hex(randomblob(32)));
         CREATE TABLE facts {FACTS};
         CREATE TABLE runs (
             number INTEGER PRIMARY KEY, kind TEXT NOT NULL, name TEXT NOT NULL,
             idle INTEGER NOT NULL, run TEXT NOT NULL, output TEXT NOT NULL);
         {RUNS_INDEX};
         PRAGMA user_version = {FORMAT};
         COMMIT"
    ))
}

/// Refuses, before anything is written, what is not a whole store of a known format. Gives the
/// format, or `None` if the database is empty.
pub fn check(connection: &Connection, path: &Path) -> Result<Option<u32>, StoreError> {
    let sqlite = |error| explain(path, error);
    let number =
        |sql: &str| connection.query_row(sql, [], |row| row.get::<_, u32>(0)).map_err(sqlite);
    let damaged = |reason: String| StoreError::Damaged { path: path.to_owned(), reason };
    let format = match number("PRAGMA user_version")? {
        0 if number("SELECT count(*) FROM sqlite_schema")? == 0 => return Ok(None),
        0 => return Err(damaged("it is another program's database".to_owned())),
        format @ ..=FORMAT => format,
        found => return Err(StoreError::Newer { path: path.to_owned(), found, known: FORMAT }),
    };
    let verdict = connection.query_row("PRAGMA quick_check(1)", [], |row| row.get::<_, String>(0));
    match verdict.map_err(sqlite)? {
        verdict if verdict == "ok" => Ok(Some(format)),
        verdict => Err(damaged(verdict.replace('\n', " "))),
    }
}

pub fn explain(path: &Path, error: rusqlite::Error) -> StoreError {
    use rusqlite::Error::{FromSqlConversionFailure, InvalidColumnType};

    let path = path.to_owned();
    let code = error.sqlite_error_code();
    if matches!(code, Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase))
        || matches!(error, FromSqlConversionFailure(..) | InvalidColumnType(..))
    {
        return StoreError::Damaged { path, reason: error.to_string() };
    }
    StoreError::Sqlite { path, source: error }
}
