//! The source `conda`: conda-forge's build, through a conda client on `PATH`.
//!
//! The client brings the user's mirrors and proxies and checks the package. Only the binary is
//! kept, since it needs nothing else from its environment.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use indicatif::{MultiProgress, ProgressBar, ProgressFinish};
use semver::Version;
use serde_json::Value;
use tokio::process::Command;

use super::process::{self, ProcessError};
use super::search::on_path;
use super::staging::Workbench;
use super::wanted::{NoMatch, Wanted};

/// The conda clients, fastest first.
const CLIENTS: [&str; 3] = ["micromamba", "mamba", "conda"];
const TIME_LIMIT: Duration = Duration::from_secs(10 * 60);
const OUTPUT_LIMIT: u64 = 16 << 20;

#[derive(Debug, thiserror::Error)]
pub enum CondaError {
    #[error("none of micromamba, mamba and conda is on PATH")]
    NoClient,
    #[error("`{} {verb}` {problem}", client.display())]
    Client { client: PathBuf, verb: &'static str, problem: ProcessError },
    #[error("`{} search` listed no versions; is conda-forge within reach?", .0.display())]
    NoListing(PathBuf),
    #[error(transparent)]
    NoMatch(#[from] NoMatch),
    #[error("cannot copy the binary out of the package: {0}")]
    Copy(#[from] io::Error),
}

/// Leaves the binary on the workbench, and returns the version that it should be.
pub async fn fetch(
    wanted: Wanted<'_>,
    bench: &Workbench,
    progress: &MultiProgress,
) -> Result<Version, CondaError> {
    let client = CLIENTS.into_iter().flat_map(on_path).next().ok_or(CondaError::NoClient)?;
    let names = wanted.names();
    let spinner = ProgressBar::new_spinner()
        .with_message(format!("Installing {} from conda-forge", names.product))
        .with_finish(ProgressFinish::AndClear);
    let spinner = progress.add(spinner);
    spinner.enable_steady_tick(Duration::from_millis(100));

    // tfsync chooses the version, not the client, so a constraint means the same for every source.
    let listing = run(&client, "search", |it| it.args(["--json", names.package])).await?;
    let offered = versions(&listing, names.package);
    if offered.is_empty() {
        return Err(CondaError::NoListing(client));
    }
    let version = wanted.newest(&offered)?;

    tracing::info!("installing {} {version} from conda-forge", names.product);
    let prefix = bench.directory().join("environment");
    let package = format!("{}=={version}", names.package);
    run(&client, "create", |it| {
        it.args(["--yes", "--quiet", "--no-deps", "--prefix"]).arg(&prefix).arg(package)
    })
    .await?;
    // A copy, because the client links its files to a package cache that others use.
    tokio::fs::copy(prefix.join("bin").join(names.program), bench.binary()).await?;
    Ok(version)
}

async fn run(
    client: &Path,
    verb: &'static str,
    arguments: impl FnOnce(&mut Command) -> &mut Command,
) -> Result<String, CondaError> {
    let mut command = Command::new(client);
    arguments(command.args([verb, "--override-channels", "--channel", "conda-forge"]));
    let output = process::output(command, TIME_LIMIT, OUTPUT_LIMIT).await;
    output.map_err(|problem| CondaError::Client { client: client.to_owned(), verb, problem })
}

/// Mamba lists packages under `result.pkgs`, and conda under their name.
fn versions(listing: &str, package: &str) -> Vec<Version> {
    let listing: Value = serde_json::from_str(listing).unwrap_or_default();
    let packages = listing["result"]["pkgs"].as_array().or(listing[package].as_array());
    packages.into_iter().flatten().filter_map(|it| it["version"].as_str()?.parse().ok()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_listings_of_mamba_and_conda_are_both_understood() {
        let packages = r#"[{"version": "1.9.8"}, {"version": "1.10.0rc1"}]"#;
        for listing in [
            format!(r#"{{"result": {{"pkgs": {packages}}}}}"#),
            format!(r#"{{"opentofu": {packages}}}"#),
        ] {
            assert_eq!(versions(&listing, "opentofu"), [Version::new(1, 9, 8)]);
        }
    }
}
