//! What the configuration asks for: a distribution, and the versions of it that will do.

use std::fmt;

use semver::Version;

use crate::config::Distribution;
use crate::version::VersionRule;

pub const DISTRIBUTIONS: [Distribution; 2] = [Distribution::Terraform, Distribution::OpenTofu];

/// What a distribution is called in each place.
pub struct Names {
    /// Its name in messages, and in the binary's own `version` output.
    pub product: &'static str,
    /// The binary, and the start of a release's file names.
    pub program: &'static str,
    /// Its name in the configuration, and on conda-forge.
    pub package: &'static str,
}

pub fn names(distribution: Distribution) -> Names {
    match distribution {
        Distribution::Terraform => {
            Names { product: "Terraform", program: "terraform", package: "terraform" }
        }
        Distribution::OpenTofu => {
            Names { product: "OpenTofu", program: "tofu", package: "opentofu" }
        }
    }
}

/// There is no ceiling, so that a new Terraform does not have to wait for a new tfsync.
pub fn is_supported(version: &Version) -> bool {
    (version.major, version.minor) >= (0, 13)
}

#[derive(Clone, Copy)]
pub struct Wanted<'a> {
    pub distribution: Distribution,
    pub rule: Option<&'a VersionRule>,
}

impl Wanted<'_> {
    pub fn names(&self) -> Names {
        names(self.distribution)
    }

    pub fn allows(&self, version: &Version) -> bool {
        is_supported(version) && self.rule.is_none_or(|rule| rule.allows(version))
    }

    /// A pre-release is installed only if the rule names one.
    pub fn would_install(&self, version: &Version) -> bool {
        self.allows(version) && (self.rule.is_some() || version.pre.is_empty())
    }

    pub fn newest(&self, offered: &[Version]) -> Result<Version, NoMatch> {
        offered.iter().filter(|version| self.would_install(version)).max().cloned().ok_or_else(
            || match (offered.iter().min(), offered.iter().max()) {
                (Some(oldest), Some(newest)) => NoMatch::Among(oldest.clone(), newest.clone()),
                _ => NoMatch::NothingOffered,
            },
        )
    }
}

#[derive(Debug, thiserror::Error)]
pub enum NoMatch {
    #[error("it has no version for this machine")]
    NothingOffered,
    #[error("none of its versions for this machine matches; they run from {0} to {1}")]
    Among(Version, Version),
}

impl fmt::Display for Wanted<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.rule {
            Some(rule) => write!(f, "{} {rule}", self.names().product),
            None => f.write_str(self.names().product),
        }
    }
}
