//! Finds or installs the Terraform or OpenTofu binary, and checks its version.

use std::path::PathBuf;

use semver::Version;

use crate::config::InstallConfig;

/// A binary that runs, and whose version is acceptable.
#[derive(Clone, Debug)]
pub struct Binary {
    /// Absolute.
    pub path: PathBuf,
    pub version: Version,
}

#[derive(Debug, thiserror::Error)]
#[error("no binary")]
pub struct InstallError;

/// Downloads show their progress as a bar added to `progress`.
pub async fn ensure(
    _config: &InstallConfig,
    _progress: &indicatif::MultiProgress,
) -> Result<Binary, InstallError> {
    Err(InstallError)
}
