//! Finds or installs the Terraform or OpenTofu binary, and checks its version.

mod probe;
mod process;
mod wanted;

use std::path::PathBuf;

use semver::Version;

use crate::config::InstallConfig;
use wanted::Wanted;

/// A binary that runs, and whose version is acceptable.
#[derive(Clone, Debug)]
pub struct Binary {
    /// Absolute.
    pub path: PathBuf,
    pub version: Version,
}

#[derive(Debug, thiserror::Error)]
#[error("found no {0}")]
pub struct InstallError(String);

/// Downloads show their progress as a bar added to `progress`.
pub async fn ensure(
    config: &InstallConfig,
    _progress: &indicatif::MultiProgress,
) -> Result<Binary, InstallError> {
    let wanted = Wanted { distribution: config.distribution, rule: config.version.as_ref() };
    let mut directories = vec![config.path.clone().unwrap_or_else(|| ".".into())];
    if config.path.is_none() {
        directories.extend(std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()));
    }
    for directory in directories {
        if let Ok(path) = std::path::absolute(directory.join(wanted.names().program))
            && let Ok(found) = probe::identify(&path).await
            && wanted.allows(&found.version)
        {
            return Ok(Binary { path, version: found.version });
        }
    }
    Err(InstallError(wanted.to_string()))
}
