//! Asks a binary what it is. The question takes bounded time and memory, and no network.

use std::fmt;
use std::path::Path;
use std::time::Duration;

use semver::Version;
use tokio::process::Command;

use super::process::{self, ProcessError};
use super::wanted::{DISTRIBUTIONS, names};
use crate::config::Distribution;

/// `version` usually takes a tenth of a second, but far longer from a cold disk on a busy machine.
const TIME_LIMIT: Duration = Duration::from_secs(30);
const OUTPUT_LIMIT: u64 = 1 << 20;

#[derive(Debug, PartialEq)]
pub struct BinaryIdentity {
    pub distribution: Distribution,
    pub version: Version,
}

#[derive(Debug, thiserror::Error)]
pub enum ProbeError {
    #[error(transparent)]
    Process(#[from] ProcessError),
    #[error("does not print a Terraform or OpenTofu version")]
    Unrecognised,
}

pub async fn identify(path: &Path) -> Result<BinaryIdentity, ProbeError> {
    // Not `-json`: it does not name the distribution, and old versions lack it.
    let mut command = Command::new(path);
    command.arg("version").env("CHECKPOINT_DISABLE", "1");
    for meant_for_runs in ["TF_CLI_ARGS", "TF_CLI_ARGS_version", "TF_LOG", "TF_LOG_PATH"] {
        command.env_remove(meant_for_runs);
    }
    let output = process::output(command, TIME_LIMIT, OUTPUT_LIMIT).await?;
    // Wrappers and warnings about the CLI configuration may print first.
    output.lines().find_map(parse).ok_or(ProbeError::Unrecognised)
}

fn parse(line: &str) -> Option<BinaryIdentity> {
    let mut words = line.split_whitespace();
    let product = words.next()?;
    let distribution = DISTRIBUTIONS.into_iter().find(|it| names(*it).product == product)?;
    let version = words.next()?.strip_prefix('v')?.parse().ok()?;
    Some(BinaryIdentity { distribution, version })
}

impl fmt::Display for BinaryIdentity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", names(self.distribution).product, self.version)
    }
}
