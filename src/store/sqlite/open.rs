//! Opens the store: who may, which format it has, and whether it is whole.

use std::fs::{File, OpenOptions, TryLockError};
use std::io::Write;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use rusqlite::{Connection, OpenFlags};

use super::schema::{FORMAT, check, create, explain};
use super::upgrade;
use crate::files::{self, FileError, cannot};
use crate::store::error::StoreError;
use crate::task::Secret;

/// Neither of these two files can be a task's directory, since a task's name has no dot.
const STORE_FILE: &str = "tfsync.db";
const LOCK_FILE: &str = "tfsync.lock";

/// A commit reaches the kernel but not the disk. That survives a kill; after a power cut the last
/// ones may be missing, which is safe, since a start checks every task.
const JOURNAL: &str = "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL";

pub struct Database {
    pub path: PathBuf,
    pub files: Mutex<OpenFiles>,
    pub secret: Secret,
    pub is_owned: bool,
}

pub struct OpenFiles {
    pub connection: Connection,
    /// While it is open, this process owns the working directory.
    lock: Option<File>,
    /// Whether the file is still in format 1, and is read through `upgrade::overlay`.
    is_format_1: bool,
}

impl OpenFiles {
    /// It must be called before each write.
    pub fn upgrade_if_due(&mut self, path: &Path) -> Result<(), StoreError> {
        if self.is_format_1 {
            upgrade::upgrade(&mut self.connection).map_err(|error| explain(path, error))?;
            self.is_format_1 = false;
            tracing::info!(path = %path.display(), "upgraded the store to format {FORMAT}");
        }
        Ok(())
    }
}

pub fn owned(working_dir: &Path) -> Result<Database, StoreError> {
    files::create_dir(working_dir, 0o750)?;
    let lock = lock(working_dir)?;
    let path = working_dir.join(STORE_FILE);
    // SQLite would let anyone read it. Its own side files take this one's mode.
    drop(open_private(&path)?);
    let sqlite = |error| explain(&path, error);
    let connection = Connection::open(&path).map_err(sqlite)?;
    let format = check(&connection, &path)?;
    connection.execute_batch(JOURNAL).map_err(sqlite)?;
    if format.is_none() {
        create(&connection).map_err(sqlite)?;
    }
    database(connection, &path, format, Some(lock))
}

/// Takes the working directory again if it was removed, and writes the store back from the files
/// that are still open. Otherwise a second tfsync could start there, and the next start would not
/// know that any task had state to lose.
pub fn restore_if_removed(path: &Path, open: &mut OpenFiles) -> Result<(), StoreError> {
    let (Some(held), Some(working_dir)) = (&mut open.lock, path.parent()) else { return Ok(()) };
    if held.metadata().is_ok_and(|lock| lock.nlink() == 0) {
        files::create_dir(working_dir, 0o750)?;
        *held = lock(working_dir)?;
    }
    if !matches!(path.try_exists(), Ok(false)) {
        return Ok(());
    }
    open.upgrade_if_due(path)?;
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
        if let Some(format) = check(&connection, &path)? {
            return database(connection, &path, Some(format), None);
        }
    }
    let connection = Connection::open_in_memory().map_err(sqlite)?;
    create(&connection).map_err(sqlite)?;
    database(connection, &path, None, None)
}

pub fn is_in_use(working_dir: &Path) -> bool {
    let path = working_dir.join(LOCK_FILE);
    let lock = path.is_file().then(|| File::open(&path).ok()).flatten();
    lock.is_some_and(|lock| matches!(lock.try_lock_shared(), Err(TryLockError::WouldBlock)))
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
    // The process id only makes the error of a second tfsync more helpful.
    let _ = file.set_len(0).and_then(|()| write!(file, "{}", std::process::id()));
    Ok(file)
}

/// `format` is `None` for a store that has just been created.
fn database(
    connection: Connection,
    path: &Path,
    format: Option<u32>,
    lock: Option<File>,
) -> Result<Database, StoreError> {
    let is_format_1 = format == Some(1);
    if is_format_1 {
        upgrade::overlay(&connection, path)?;
    }
    let secret = connection.query_row("SELECT key FROM secret", [], |row| row.get::<_, String>(0));
    let secret = Secret::new(secret.map_err(|error| explain(path, error))?);
    let (is_owned, files) =
        (lock.is_some(), Mutex::new(OpenFiles { connection, lock, is_format_1 }));
    Ok(Database { path: path.to_owned(), files, secret, is_owned })
}
