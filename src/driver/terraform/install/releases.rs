//! The source `releases`: a distribution's official downloads, or a mirror of them.
//!
//! The key vouches for the checksums and they vouch for the archive, which is not opened before
//! both hold. The index is unsigned, so it only chooses among versions that the rule allows.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::path::Path;
use std::time::Duration;

use indicatif::{MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};
use reqwest::Url;
use semver::Version;

use super::download::{DownloadError, Downloader, shown};
use super::signature::{KeyError, ReleaseKey};
use super::site::{BadUrl, ReleaseSite};
use super::staging::Workbench;
use super::wanted::{NoMatch, Wanted};
use crate::config::InstallConfig;
use crate::driver::terraform::hash::sha256;
use crate::net::{self, NetError};
use crate::version::VersionRule;

const STALL_TIMEOUT: Duration = Duration::from_secs(30);
const INDEX_LIMIT: u64 = 32 << 20;
const CHECKSUMS_LIMIT: u64 = 1 << 20;
const ARCHIVE_LIMIT: u64 = 512 << 20;
const BINARY_LIMIT: u64 = 1 << 30;

#[derive(Debug, thiserror::Error)]
pub enum ReleasesError {
    #[error(transparent)]
    Url(#[from] BadUrl),
    #[error(transparent)]
    Key(#[from] KeyError),
    #[error("cannot set up HTTPS: {0}")]
    Client(#[from] NetError),
    #[error(transparent)]
    Download(#[from] DownloadError),
    #[error("{0} is not an index of releases (line {1}); check releases_url")]
    Index(String, usize),
    #[error(transparent)]
    NoMatch(#[from] NoMatch),
    #[error(
        "the signature of {checksums} is not by the key {key}, so nothing was installed; \
         if the mirror signs with a key of its own, set releases_key"
    )]
    Signature { checksums: String, key: String },
    #[error("the release has no checksum for {0}; it may not be built for this machine")]
    Unlisted(String),
    #[error("{archive} was damaged or altered: its SHA-256 is {actual}, but {signed} was signed")]
    Checksum { archive: String, actual: String, signed: String },
    #[error("cannot unpack {0}: {1}")]
    Unpack(String, io::Error),
}

/// Leaves the binary on the workbench, and returns the version that it should be.
pub async fn fetch(
    config: &InstallConfig,
    wanted: Wanted<'_>,
    bench: &Workbench,
    progress: &MultiProgress,
) -> Result<Version, ReleasesError> {
    let site = ReleaseSite::new(wanted.distribution, config.releases_url.as_deref())?;
    let key = match &config.releases_key {
        Some(path) => ReleaseKey::read(path)?,
        None => ReleaseKey::official(wanted.distribution)?,
    };
    let downloader = Downloader { client: net::default_client()?, stall_timeout: STALL_TIMEOUT };

    let version = choose(&downloader, &site, wanted).await?;
    let signed = signed_checksum(&downloader, &site, &key, &version).await?;

    let name = site.archive_name(&version);
    let url = site.archive(&version);
    tracing::info!("downloading {}", shown(&url));
    let bar = progress.add(bar(format!("{} {version}", wanted.names().product)));
    let open = || tempfile::tempfile_in(bench.directory());
    let archive = downloader.save(&url, ARCHIVE_LIMIT, &bar, open).await?;

    let (program, binary) = (wanted.names().program, bench.binary());
    let unpacking = tokio::task::spawn_blocking(move || {
        let failed = |error| ReleasesError::Unpack(name.clone(), error);
        let actual = (&archive).rewind().and_then(|()| sha256(&archive)).map_err(failed)?;
        if !actual.eq_ignore_ascii_case(&signed) {
            return Err(ReleasesError::Checksum { archive: name, actual, signed });
        }
        extract(archive, program, &binary).map_err(failed)
    });
    let name = site.archive_name(&version);
    unpacking.await.map_err(|error| ReleasesError::Unpack(name, error.into()))??;
    Ok(version)
}

async fn choose(
    downloader: &Downloader,
    site: &ReleaseSite,
    wanted: Wanted<'_>,
) -> Result<Version, ReleasesError> {
    // An exact version needs no index, so a mirror can be one copied directory.
    if let Some(version) = wanted.rule.and_then(VersionRule::exact) {
        return Ok(version.clone());
    }
    let index = downloader.bytes(&site.index, INDEX_LIMIT).await?;
    let offered = site
        .versions(&index)
        .map_err(|error| ReleasesError::Index(shown(&site.index).into(), error.line()))?;
    Ok(wanted.newest(&offered)?)
}

/// The archive's SHA-256, in hex. It is looked up by a name that holds the version, so the signed
/// files of another release cannot stand in.
async fn signed_checksum(
    downloader: &Downloader,
    site: &ReleaseSite,
    key: &ReleaseKey,
    version: &Version,
) -> Result<String, ReleasesError> {
    let get = async |url: &Url| downloader.bytes(url, CHECKSUMS_LIMIT).await;
    let url = site.checksums(version);
    let checksums = get(&url).await?;
    let (usual, other) = site.signature(version, &key.short_id());
    let signature = match (get(&usual).await, other) {
        (Err(error), Some(other)) if error.is_missing() => get(&other).await?,
        (answer, _) => answer?,
    };
    if !key.signed(&checksums, &signature) {
        let checksums = shown(&url).into();
        return Err(ReleasesError::Signature { checksums, key: key.fingerprint() });
    }

    let archive = site.archive_name(version);
    String::from_utf8_lossy(&checksums)
        .lines()
        .filter_map(|line| line.trim().split_once(' '))
        .find(|(_, name)| name.trim_start_matches([' ', '*']) == archive)
        .map(|(checksum, _)| checksum.to_owned())
        .ok_or(ReleasesError::Unlisted(archive))
}

fn bar(label: String) -> ProgressBar {
    let style = ProgressStyle::with_template("{msg} {wide_bar} {bytes}/{total_bytes} {eta}")
        .unwrap_or_else(|_| ProgressStyle::default_bar());
    ProgressBar::no_length()
        .with_style(style)
        .with_message(label)
        .with_finish(ProgressFinish::AndClear)
}

/// Takes out one entry. No name in the archive is ever used as a path.
fn extract(archive: File, program: &str, binary: &Path) -> io::Result<()> {
    let mut archive = zip::ZipArchive::new(archive)?;
    let mut entry = archive.by_name(program)?.take(BINARY_LIMIT + 1);
    if io::copy(&mut entry, &mut File::create(binary)?)? > BINARY_LIMIT {
        return Err(io::Error::other(format!("{program} is larger than {BINARY_LIMIT} bytes")));
    }
    Ok(())
}
