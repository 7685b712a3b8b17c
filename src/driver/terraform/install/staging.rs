//! Puts a binary in place so that it is whole or absent, whatever happens to the process.
//!
//! One process at a time installs into a directory. It works in a subdirectory, on the same file
//! system, and the rename out of there is its last step.

use std::fs::{self, File, Permissions, TryLockError};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio::time::{Instant, sleep};

const LOCK_LIMIT: Duration = Duration::from_secs(30 * 60);

/// The sole right to install into a directory. The system takes it back from a process that dies.
pub struct InstallLock {
    directory: PathBuf,
    _file: File,
}

impl InstallLock {
    pub async fn acquire(directory: &Path) -> io::Result<Self> {
        fs::create_dir_all(directory)?;
        // The file is never removed, or two processes could lock the old file and a new one at
        // once.
        let file = File::create(directory.join(".tfsync-install.lock"))?;
        if !try_lock(&file)? {
            tracing::info!("waiting for another process to install into {}", directory.display());
            // Polling, since a thread blocked on the lock would keep the process from stopping.
            let deadline = Instant::now() + LOCK_LIMIT;
            while !try_lock(&file)? {
                if Instant::now() > deadline {
                    return Err(io::Error::other(
                        "another process has been installing for too long",
                    ));
                }
                sleep(Duration::from_millis(100)).await;
            }
        }
        Ok(Self { directory: directory.to_owned(), _file: file })
    }

    /// An empty workbench. Its name is fixed, so what a killed process left is cleared here.
    pub fn workbench(&self, program: &'static str) -> io::Result<Workbench> {
        let directory = self.directory.join(".tfsync-install");
        if directory.symlink_metadata().is_ok() {
            fs::remove_dir_all(&directory)?;
        }
        fs::create_dir(&directory)?;
        Ok(Workbench { directory, program })
    }
}

fn try_lock(file: &File) -> io::Result<bool> {
    match file.try_lock() {
        Ok(()) => Ok(true),
        Err(TryLockError::WouldBlock) => Ok(false),
        Err(TryLockError::Error(error)) => Err(error),
    }
}

/// Where a source leaves its binary, and whatever else it needs. Removed when dropped.
pub struct Workbench {
    directory: PathBuf,
    program: &'static str,
}

impl Workbench {
    pub fn directory(&self) -> &Path {
        &self.directory
    }

    pub fn binary(&self) -> PathBuf {
        self.directory.join(self.program)
    }

    /// Makes the binary executable, and durable so that a power cut leaves no short file in place.
    pub fn seal(&self) -> io::Result<()> {
        fs::set_permissions(self.binary(), Permissions::from_mode(0o755))?;
        File::open(self.binary())?.sync_all()
    }

    /// Moves the binary into `directory`, and returns its path.
    pub fn publish(self, directory: &Path) -> io::Result<PathBuf> {
        let path = directory.join(self.program);
        fs::create_dir_all(directory)?;
        fs::rename(self.binary(), &path)?;
        Ok(path)
    }
}

impl Drop for Workbench {
    fn drop(&mut self) {
        // What cannot be removed now is cleared by the next installation.
        let _ = fs::remove_dir_all(&self.directory);
    }
}
