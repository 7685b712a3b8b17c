//! Reads a store of format 1, and upgrades it.
//!
//! Opening writes nothing: temporary tables in format 2 hide the tables in the file. The first
//! write then upgrades the file in one transaction. So a tfsync that only reads, or that a cluster
//! turns away, leaves a store that the older tfsync can still open.

use std::path::Path;

use rusqlite::{Connection, params};

use super::schema::{FACTS, FORMAT, MARK_MOVED, RUNS_INDEX, explain};
use crate::store::error::StoreError;
use crate::store::format_1::{self, Format1Facts};

/// Has the connection read the file as if it were in format 2.
pub fn overlay(connection: &Connection, path: &Path) -> Result<(), StoreError> {
    let sqlite = |error| explain(path, error);
    let old = old_facts(connection).map_err(sqlite)?;
    let is_moved = old.get("").is_some_and(|facts| facts.contains_key("moved"));
    let facts = format_1::convert(old).map_err(|error| StoreError::Damaged {
        path: path.to_owned(),
        reason: error.to_string(),
    })?;
    let create = || {
        connection.execute_batch(&format!(
            "PRAGMA temp_store = MEMORY;
             CREATE TEMP TABLE facts {FACTS};
             CREATE TEMP VIEW runs AS SELECT number, task AS name, idle, run, output,
                 iif(task IN (SELECT name FROM facts WHERE kind = 'machine'), 'machine', 'task') AS kind
             FROM main.runs"
        ))?;
        let mut insert = connection.prepare("INSERT INTO temp.facts VALUES (?1, ?2, ?3, ?4)")?;
        for (key, fact, text) in facts {
            insert.execute(params![
                key.kind.as_str(),
                key.name.as_str(),
                fact.to_string(),
                text
            ])?;
        }
        if is_moved { connection.execute_batch(MARK_MOVED) } else { Ok(()) }
    };
    create().map_err(sqlite)
}

/// Writes what `overlay` shows into the file.
pub fn upgrade(connection: &mut Connection) -> rusqlite::Result<()> {
    let transaction = connection.transaction()?;
    transaction.execute_batch(&format!(
        "DROP VIEW temp.runs;
         DROP TABLE main.facts;
         CREATE TABLE main.facts {FACTS};
         INSERT INTO main.facts SELECT * FROM temp.facts;
         DROP TABLE temp.facts;
         DROP INDEX runs_by_task;
         ALTER TABLE runs RENAME COLUMN task TO name;
         ALTER TABLE runs ADD COLUMN kind TEXT NOT NULL DEFAULT 'task';
         UPDATE runs SET kind = 'machine'
             WHERE name IN (SELECT name FROM facts WHERE kind = 'machine');
         {RUNS_INDEX};
         PRAGMA user_version = {FORMAT}"
    ))?;
    transaction.commit()
}

fn old_facts(connection: &Connection) -> rusqlite::Result<Format1Facts> {
    let mut statement = connection.prepare("SELECT task, fact, value FROM facts")?;
    let (mut rows, mut facts) = (statement.query([])?, Format1Facts::new());
    while let Some(row) = rows.next()? {
        facts.entry(row.get(0)?).or_default().insert(row.get(1)?, row.get(2)?);
    }
    Ok(facts)
}
