//! File operations that several modules need, with errors that name the path.

use std::fs::{self, DirBuilder, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt, symlink};
use std::path::{Component, Path, PathBuf};

use rustix::fs::{CWD, RenameFlags, renameat_with};

#[derive(Debug, thiserror::Error)]
#[error("cannot {action} {}: {source}", .path.display())]
pub struct FileError {
    action: &'static str,
    path: PathBuf,
    source: io::Error,
}

/// For `map_err`: says what was being done to which path.
pub fn cannot(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> FileError {
    move |source| FileError { action, path: path.to_owned(), source }
}

/// Creates a directory and its missing parents.
pub fn create_dir(path: &Path, mode: u32) -> Result<(), FileError> {
    DirBuilder::new().recursive(true).mode(mode).create(path).map_err(cannot("create", path))
}

/// Replaces a file in one step, so that no reader sees a part of it; or leaves it, if it is right.
pub fn write_whole(path: &Path, content: &[u8], mode: u32) -> Result<(), FileError> {
    replace(path, content, mode, |_| false)
}

/// As `write_whole`, for a file that is written before each use and so need not outlive a crash.
/// A rename over a file has ext4 write it out first, which takes a millisecond; a swap does not.
pub fn write_transient(path: &Path, content: &[u8], mode: u32) -> Result<(), FileError> {
    replace(path, content, mode, |aside| {
        path.is_file() && renameat_with(CWD, aside, CWD, path, RenameFlags::EXCHANGE).is_ok()
    })
}

fn replace(
    path: &Path,
    content: &[u8],
    mode: u32,
    swap: impl FnOnce(&Path) -> bool,
) -> Result<(), FileError> {
    let same_shape = |found: fs::Metadata| {
        found.len() == content.len() as u64 && found.permissions().mode() & 0o777 == mode
    };
    if fs::metadata(path).is_ok_and(same_shape) && holds(path, content) {
        return Ok(());
    }
    let write = || -> io::Result<()> {
        let mut aside = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
        aside.write_all(content)?;
        aside.as_file().set_permissions(Permissions::from_mode(mode))?;
        if !swap(aside.path()) {
            aside.persist(path)?;
        }
        Ok(())
    };
    write().map_err(cannot("write", path))
}

/// Takes each `.` and `..` out by name, whatever links there are. A relative path keeps those
/// that it starts with.
pub fn without_dots(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for part in path.components() {
        match part {
            Component::ParentDir if plain.has_root() || plain.file_name().is_some() => {
                _ = plain.pop()
            }
            Component::CurDir => {}
            _ => plain.push(part),
        }
    }
    plain
}

/// Makes `path` a link to `target`, in place of any file or link that is there.
pub fn link(target: &Path, path: &Path) -> Result<(), FileError> {
    if fs::read_link(path).is_ok_and(|found| found == target) {
        return Ok(());
    }
    create_dir(path.parent().unwrap_or(path), 0o750)?;
    remove_if_present(path)?;
    symlink(target, path).map_err(cannot("create", path))
}

/// Makes a private copy of a file, if there is one.
pub fn copy_if_present(from: &Path, to: &Path) -> Result<(), FileError> {
    match fs::read(from) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        content => write_whole(to, &content.map_err(cannot("read", from))?, 0o600),
    }
}

/// Whether the file exists with exactly this content.
pub fn holds(path: &Path, content: &[u8]) -> bool {
    fs::read(path).is_ok_and(|found| found == content)
}

pub fn remove_if_present(path: &Path) -> Result<(), FileError> {
    match fs::remove_file(path) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(cannot("remove", path)(error)),
        _ => Ok(()),
    }
}

#[cfg(test)]
type Pause = std::sync::Arc<dyn Fn() -> futures_util::future::BoxFuture<'static, ()> + Send + Sync>;

#[cfg(test)]
thread_local! {
    /// Set by the engine's simulation. `blocking` then works on this thread, between two pauses.
    pub static PAUSE: std::cell::RefCell<Option<Pause>> = const { std::cell::RefCell::new(None) };
}

/// Up to this much is written or parsed in less time than it takes to hand it to another thread.
pub const MAX_INLINE_BYTES: usize = 64 << 10;

/// Runs work on about this many bytes: here if they are few, and otherwise as `blocking` does.
pub async fn blocking_if_large<T: Send + 'static>(
    bytes: usize,
    work: impl FnOnce() -> T + Send + 'static,
) -> T {
    if bytes <= MAX_INLINE_BYTES { work() } else { blocking(work).await }
}

/// Runs work that waits for the disk, or takes the processor for long, off the async threads.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    #[cfg(test)]
    if let Some(pause) = PAUSE.with_borrow(Option::clone) {
        pause().await;
        let value = work();
        pause().await;
        return value;
    }
    match tokio::task::spawn_blocking(work).await {
        Ok(value) => value,
        Err(error) => match error.try_into_panic() {
            Ok(panic) => std::panic::resume_unwind(panic),
            // Only a runtime that is shutting down cancels it, and that drops this future next.
            Err(_) => std::future::pending().await,
        },
    }
}
