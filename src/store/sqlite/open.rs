//! Opens the store: who may, which format it has, and whether it is whole.

use std::fs::{File, OpenOptions, TryLockError};
use std::io::Write;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::sync::Mutex;

use rusqlite::{Connection, ErrorCode, OpenFlags};

use super::{Database, Files, StoreError};
use crate::files::{self, FileError, cannot};
use crate::task::Secret;

/// Neither can be a task's directory, since a task's name has no dot.
const STORE_FILE: &str = "tfsync.db";
const LOCK_FILE: &str = "tfsync.lock";

/// The format, kept in SQLite's `user_version`.
const FORMAT: u32 = 1;
const SCHEMA: &str = "
    CREATE TABLE secret (key TEXT NOT NULL);
    INSERT INTO secret VALUES (hex(randomblob(32)));
    CREATE TABLE facts (
        task TEXT NOT NULL, fact TEXT NOT NULL, value TEXT NOT NULL, PRIMARY KEY (task, fact));
    CREATE TABLE runs (
        number INTEGER PRIMARY KEY, task TEXT NOT NULL, idle INTEGER NOT NULL,
        run TEXT NOT NULL, output TEXT NOT NULL);
    CREATE INDEX runs_by_task ON runs (task, idle, number);";

/// A commit reaches the kernel but not the disk. That survives a kill; after a power cut the last
/// ones may be missing, which is safe, since a start checks every task.
const JOURNAL: &str = "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL";

pub fn owned(working_dir: &Path) -> Result<Database, StoreError> {
    files::create_dir(working_dir, 0o750)?;
    let lock = lock(working_dir)?;
    let path = working_dir.join(STORE_FILE);
    // SQLite would let anyone read it. Its own side files take this one's mode.
    drop(open_private(&path)?);
    let sqlite = |error| explain(&path, error);
    let connection = Connection::open(&path).map_err(sqlite)?;
    let is_new = check(&connection, &path)?;
    connection.execute_batch(JOURNAL).map_err(sqlite)?;
    if is_new {
        create(&connection).map_err(sqlite)?;
    }
    database(connection, &path, Some(lock))
}

/// Takes the working directory again if it was removed, and writes the store back from the files
/// that are still open. Otherwise a second tfsync could start there, and the next start would not
/// know that any task had state to lose.
pub fn restore_if_removed(path: &Path, open: &mut Files) -> Result<(), StoreError> {
    let (Some(held), Some(working_dir)) = (&mut open.lock, path.parent()) else { return Ok(()) };
    if held.metadata().is_ok_and(|lock| lock.nlink() == 0) {
        files::create_dir(working_dir, 0o750)?;
        *held = lock(working_dir)?;
    }
    if !matches!(path.try_exists(), Ok(false)) {
        return Ok(());
    }
    let sqlite = |error| explain(path, error);
    let copy = tempfile::NamedTempFile::new_in(working_dir).map_err(cannot("write", path))?;
    open.connection.execute("VACUUM INTO ?1", [&*copy.path().to_string_lossy()]).map_err(sqlite)?;
    for side in ["wal", "shm"] {
        files::remove_if_present(&working_dir.join(format!("{STORE_FILE}-{side}")))?;
    }
    copy.persist(path).map_err(|failure| cannot("write", path)(failure.error))?;
    open.connection = Connection::open(path).map_err(sqlite)?;
    tracing::warn!(path = %path.display(), "the store was removed, and has been written again");
    open.connection.execute_batch(JOURNAL).map_err(sqlite)
}

pub fn visited(working_dir: &Path) -> Result<Database, StoreError> {
    let path = working_dir.join(STORE_FILE);
    let sqlite = |error| explain(&path, error);
    if path.exists() {
        // With no log beside it nobody has it open, and even to read it SQLite would create one.
        let at_rest = !working_dir.join(format!("{STORE_FILE}-wal")).exists();
        let uri = reqwest::Url::from_file_path(&path).ok().filter(|_| at_rest);
        let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI;
        let connection = match uri {
            Some(uri) => Connection::open_with_flags(format!("{uri}?immutable=1"), flags),
            None => Connection::open_with_flags(&path, flags),
        };
        let connection = connection.map_err(sqlite)?;
        if !check(&connection, &path)? {
            return database(connection, &path, None);
        }
    }
    let connection = Connection::open_in_memory().map_err(sqlite)?;
    create(&connection).map_err(sqlite)?;
    database(connection, &path, None)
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

fn open_private(path: &Path) -> Result<File, FileError> {
    let mut options = OpenOptions::new();
    options.write(true).create(true).truncate(false).mode(0o600);
    options.open(path).map_err(cannot("open", path))
}

fn lock(working_dir: &Path) -> Result<File, StoreError> {
    let path = working_dir.join(LOCK_FILE);
    let mut file = open_private(&path)?;
    match file.try_lock() {
        Ok(()) => {}
        Err(TryLockError::Error(error)) => return Err(cannot("lock", &path)(error).into()),
        Err(TryLockError::WouldBlock) => {
            let pid = std::fs::read_to_string(&path).ok().and_then(|text| text.parse().ok());
            return Err(StoreError::InUse { dir: working_dir.to_owned(), pid });
        }
    }
    // The number only makes that error more helpful.
    let _ = file.set_len(0).and_then(|()| write!(file, "{}", std::process::id()));
    Ok(file)
}

/// Refuses, before anything is written, what is not a whole store of a known format. Says whether
/// the database is empty.
fn check(connection: &Connection, path: &Path) -> Result<bool, StoreError> {
    let sqlite = |error| explain(path, error);
    let number =
        |sql: &str| connection.query_row(sql, [], |row| row.get::<_, u32>(0)).map_err(sqlite);
    let damaged = |reason: String| StoreError::Damaged { path: path.to_owned(), reason };
    match number("PRAGMA user_version")? {
        0 if number("SELECT count(*) FROM sqlite_schema")? == 0 => return Ok(true),
        0 => return Err(damaged("it is another program's database".to_owned())),
        FORMAT => {}
        found => return Err(StoreError::Newer { path: path.to_owned(), found, known: FORMAT }),
    }
    let verdict = connection.query_row("PRAGMA quick_check(1)", [], |row| row.get::<_, String>(0));
    match verdict.map_err(sqlite)? {
        verdict if verdict == "ok" => Ok(false),
        verdict => Err(damaged(verdict.replace('\n', " "))),
    }
}

fn create(connection: &Connection) -> rusqlite::Result<()> {
    connection.execute_batch(&format!("BEGIN; {SCHEMA} PRAGMA user_version = {FORMAT}; COMMIT"))
}

fn database(
    connection: Connection,
    path: &Path,
    lock: Option<File>,
) -> Result<Database, StoreError> {
    let key = connection.query_row("SELECT key FROM secret", [], |row| row.get::<_, String>(0));
    let key = Secret::new(key.map_err(|error| explain(path, error))?);
    let (is_owned, files) = (lock.is_some(), Mutex::new(Files { connection, lock }));
    Ok(Database { path: path.to_owned(), files, key, is_owned })
}
