//! Looks for a binary that is already on this machine. It changes nothing.

use std::env;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use semver::Version;

use super::probe::identify;
use super::wanted::{DISTRIBUTIONS, Wanted, is_supported, names};
use super::{Binary, InstallError};

/// The binary in the configured directory, if there is one. It is the user's choice, so it is
/// never replaced or passed over.
pub async fn in_directory(
    directory: &Path,
    wanted: Wanted<'_>,
) -> Result<Option<Binary>, InstallError> {
    if directory.is_file() {
        return Err(InstallError::PathIsFile(directory.to_owned()));
    }
    let path = directory.join(wanted.names().program);
    if path.symlink_metadata().is_err() {
        return Ok(None);
    }
    let found = match identify(&path).await {
        Ok(found) => found,
        Err(problem) => return Err(InstallError::Unusable { path, problem }),
    };
    if !is_supported(&found.version) {
        return Err(InstallError::TooOld { path, found });
    }
    if let Some(rule) = wanted.rule.filter(|rule| !rule.allows(&found.version)) {
        if rule.exact().is_none() {
            return Err(InstallError::OutsideRule { path, found, rule: rule.to_string() });
        }
        tracing::warn!("{} is {found}, not version {rule}; using it all the same", path.display());
    }
    // A link from `terraform` to `tofu` is how CTS is made to run OpenTofu.
    if found.distribution != wanted.distribution {
        let product = wanted.names().product;
        tracing::warn!("{} is {found}, not {product}; using it all the same", path.display());
    }
    Ok(Some(Binary { path, version: found.version }))
}

/// The first of `candidates` that will do. Says in `passed_over` what is wrong with those before.
pub async fn first_suitable(
    candidates: Vec<PathBuf>,
    wanted: Wanted<'_>,
    passed_over: &mut Vec<String>,
) -> Option<Binary> {
    for path in candidates {
        let problem = match identify(&path).await {
            Ok(found) if found.distribution != wanted.distribution => {
                format!("is {found}, not {}", wanted.names().product)
            }
            Ok(found) if wanted.allows(&found.version) => {
                return Some(Binary { path, version: found.version });
            }
            Ok(found) if is_supported(&found.version) => format!("is {found}, not {wanted}"),
            Ok(found) => format!("is {found}, which is older than 0.13"),
            Err(problem) => problem.to_string(),
        };
        let note = format!("{} {problem}", path.display());
        if !passed_over.contains(&note) {
            tracing::info!("{note}; looking further");
            passed_over.push(note);
        }
    }
    None
}

/// The programs of this name in the current directory and then on `PATH`.
pub fn nearby(program: &str) -> Vec<PathBuf> {
    executable(Path::new(program)).into_iter().chain(on_path(program)).collect()
}

pub fn on_path(program: &str) -> Vec<PathBuf> {
    let Some(directories) = env::var_os("PATH") else { return Vec::new() };
    env::split_paths(&directories).filter_map(|it| executable(&it.join(program))).collect()
}

fn executable(path: &Path) -> Option<PathBuf> {
    path.metadata().ok().filter(|it| it.is_file() && it.permissions().mode() & 0o111 != 0)?;
    std::path::absolute(path).ok()
}

/// The directory in the user's cache that has a subdirectory for each installed version.
pub fn cache(wanted: Wanted<'_>) -> Option<PathBuf> {
    let usual = if cfg!(target_os = "macos") { "Library/Caches" } else { ".cache" };
    let chosen = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|it| it.is_absolute());
    let root =
        chosen.or_else(|| Some(env::home_dir().filter(|it| it.is_absolute())?.join(usual)))?;
    Some(root.join("tfsync").join(wanted.names().package))
}

/// The binaries in the cache that would be chosen for installing, the newest first.
pub fn cached(cache: &Path, wanted: Wanted<'_>) -> Vec<PathBuf> {
    let mut versions: Vec<Version> = (cache.read_dir().into_iter().flatten())
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
        .filter(|version| wanted.would_install(version))
        .collect();
    versions.sort();
    let binary = |version: &Version| cache.join(version.to_string()).join(wanted.names().program);
    versions.iter().rev().filter_map(|version| executable(&binary(version))).collect()
}

/// A remark for someone who has the other distribution, and may have meant that one.
pub fn other_distribution(directory: Option<&Path>, wanted: Wanted<'_>) -> Option<String> {
    let other = names(DISTRIBUTIONS.into_iter().find(|it| *it != wanted.distribution)?);
    let path = match directory {
        Some(directory) => executable(&directory.join(other.program))?,
        None => nearby(other.program).into_iter().next()?,
    };
    Some(format!("to use {}, set distribution = \"{}\"", path.display(), other.package))
}
