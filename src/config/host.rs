//! What a configuration takes from the process, as a value, so that tests can supply their own.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::Diagnostic;

#[derive(Clone)]
pub struct Host {
    /// Absolute.
    pub dir: PathBuf,
    pub env: BTreeMap<String, String>,
    pub cores: usize,
}

impl Host {
    pub fn current() -> Result<Self, Diagnostic> {
        let dir = std::env::current_dir().map_err(|error| {
            Diagnostic::error(format!("cannot find the current directory: {error}"))
        })?;
        let env = std::env::vars_os()
            .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
            .collect();
        Ok(Self { dir, env, cores: std::thread::available_parallelism().map_or(1, usize::from) })
    }

    /// A variable, trimmed, unless that leaves nothing.
    pub fn var(&self, name: &str) -> Option<String> {
        self.env.get(name).map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
    }

    /// `path` made absolute. `..` stays, because it may follow a symbolic link.
    pub fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        self.dir.join(path).components().collect()
    }
}

/// This machine's.
pub fn name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}
