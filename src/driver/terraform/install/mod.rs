//! Finds or installs the Terraform or OpenTofu binary, and checks its version.
//!
//! A binary that is already there is preferred, so a start needs the network only once. A new one
//! gets its final name after it has been verified and has run. `docs/installing-terraform.md` has
//! the rules as users see them.

mod conda;
mod download;
mod probe;
mod process;
mod releases;
mod search;
mod signature;
mod site;
mod staging;
mod wanted;

use std::io;
use std::path::{Path, PathBuf};

use indicatif::MultiProgress;
use semver::Version;

use crate::config::{InstallConfig, InstallSource};
use crate::version::VersionRule;
use probe::{BinaryIdentity, ProbeError};
use staging::{InstallLock, Workbench};
pub use wanted::names;
use wanted::{Wanted, is_supported};

/// A binary that runs, and whose version is acceptable.
#[derive(Clone, Debug)]
pub struct Binary {
    /// Absolute.
    pub path: PathBuf,
    pub version: Version,
}

#[derive(Debug, thiserror::Error)]
pub enum InstallError {
    #[error("the driver's path {} is a file; set it to the directory of the binary", .0.display())]
    PathIsFile(PathBuf),
    #[error("{} {problem}; replace it, or remove it to have one installed", path.display())]
    Unusable { path: PathBuf, problem: ProbeError },
    #[error(
        "{} is {found}, and tfsync needs 0.13 or later; replace it, or remove it to have one installed",
        path.display()
    )]
    TooOld { path: PathBuf, found: BinaryIdentity },
    #[error(
        "{} is {found}, which version = \"{rule}\" does not allow; \
         change the version, or remove the binary to have one installed",
        path.display()
    )]
    OutsideRule { path: PathBuf, found: BinaryIdentity, rule: String },
    #[error("version = \"{0}\" is not supported; tfsync needs 0.13 or later")]
    UnsupportedRule(Version),
    #[error("there is no cache to install {0} into; set XDG_CACHE_HOME, HOME or the driver's path")]
    NoCache(String),
    #[error(
        "cannot install into {}: {problem}; set the driver's path to a directory that tfsync may write",
        directory.display()
    )]
    Directory { directory: PathBuf, problem: io::Error },
    #[error(
        "cannot find or install {wanted}:\n  - {}\nInstall it yourself {place}, \
         or change the driver's version, install_sources or releases_url.",
        reasons.join("\n  - ")
    )]
    Exhausted { wanted: String, reasons: Vec<String>, place: String },
}

/// Why one source gave no binary.
#[derive(Debug, thiserror::Error)]
enum SourceError {
    #[error(transparent)]
    Releases(#[from] releases::ReleasesError),
    #[error(transparent)]
    Conda(#[from] conda::CondaError),
    #[error("cannot save its binary: {0}")]
    Save(#[from] io::Error),
    #[error("its binary {0}")]
    Unusable(#[from] ProbeError),
    #[error("its binary is {found}, not {promised}")]
    Mislabelled { found: BinaryIdentity, promised: BinaryIdentity },
}

/// Where the binary is looked for, and installed if it is missing.
enum Home {
    /// The driver's `path`.
    Configured(PathBuf),
    /// The user's cache, with a directory for each version.
    Cache(PathBuf),
}

/// Downloads show their progress as a bar added to `progress`.
pub async fn ensure(
    config: &InstallConfig,
    progress: &MultiProgress,
) -> Result<Binary, InstallError> {
    let wanted = Wanted { distribution: config.distribution, rule: config.version.as_ref() };
    if let Some(version) = wanted.rule.and_then(VersionRule::exact).filter(|it| !is_supported(it)) {
        return Err(InstallError::UnsupportedRule(version.clone()));
    }

    let mut reasons = Vec::new();
    let home = match &config.path {
        Some(path) => Home::Configured(std::path::absolute(path).map_err(unwritable(path))?),
        None => {
            let nearby = search::nearby(wanted.names().program);
            if let Some(binary) = search::first_suitable(nearby, wanted, &mut reasons).await {
                return Ok(binary);
            }
            Home::Cache(
                search::cache(wanted).ok_or_else(|| InstallError::NoCache(wanted.to_string()))?,
            )
        }
    };
    if let Some(binary) = home.find(wanted, &mut reasons).await? {
        return Ok(binary);
    }

    let lock = InstallLock::acquire(home.root()).await.map_err(unwritable(home.root()))?;
    // The process that held the lock may have installed the binary.
    if let Some(binary) = home.find(wanted, &mut reasons).await? {
        return Ok(binary);
    }
    for &source in &config.sources {
        let bench = lock.workbench(wanted.names().program).map_err(unwritable(home.root()))?;
        match fetch(source, config, wanted, &bench, progress).await {
            Ok(version) => {
                let directory = home.directory_for(&version);
                let path = bench.publish(&directory).map_err(unwritable(&directory))?;
                tracing::info!(
                    "installed {} {version} as {}",
                    wanted.names().product,
                    path.display()
                );
                return Ok(Binary { path, version });
            }
            Err(error) => {
                let source = match source {
                    InstallSource::Releases => "releases",
                    InstallSource::Conda => "conda",
                };
                // A bad signature must be logged even if the next source succeeds.
                tracing::warn!("cannot install {wanted} from {source}: {error}");
                reasons.push(format!("{source}: {error}"));
            }
        }
    }

    if config.sources.is_empty() {
        reasons.push("install_sources is empty".to_owned());
    }
    reasons.extend(search::other_distribution(config.path.as_deref(), wanted));
    let place = match home {
        Home::Configured(directory) => format!("in {}", directory.display()),
        Home::Cache(_) => "on PATH".to_owned(),
    };
    Err(InstallError::Exhausted { wanted: wanted.to_string(), reasons, place })
}

/// Leaves on the workbench a binary that runs here and is the version returned.
async fn fetch(
    source: InstallSource,
    config: &InstallConfig,
    wanted: Wanted<'_>,
    bench: &Workbench,
    progress: &MultiProgress,
) -> Result<Version, SourceError> {
    let version = match source {
        InstallSource::Releases => releases::fetch(config, wanted, bench, progress).await?,
        InstallSource::Conda => conda::fetch(wanted, bench, progress).await?,
    };
    bench.seal()?;
    let promised = BinaryIdentity { distribution: wanted.distribution, version };
    let found = probe::identify(&bench.binary()).await?;
    if found != promised {
        return Err(SourceError::Mislabelled { found, promised });
    }
    Ok(found.version)
}

impl Home {
    fn root(&self) -> &Path {
        let (Self::Configured(root) | Self::Cache(root)) = self;
        root
    }

    fn directory_for(&self, version: &Version) -> PathBuf {
        match self {
            Self::Configured(directory) => directory.clone(),
            Self::Cache(cache) => cache.join(version.to_string()),
        }
    }

    async fn find(
        &self,
        wanted: Wanted<'_>,
        passed_over: &mut Vec<String>,
    ) -> Result<Option<Binary>, InstallError> {
        match self {
            Self::Configured(directory) => search::in_directory(directory, wanted).await,
            Self::Cache(cache) => {
                Ok(search::first_suitable(search::cached(cache, wanted), wanted, passed_over).await)
            }
        }
    }
}

fn unwritable(directory: &Path) -> impl FnOnce(io::Error) -> InstallError {
    |problem| InstallError::Directory { directory: directory.to_owned(), problem }
}
