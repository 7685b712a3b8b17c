//! The names of tasks, machine sets and machines.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// A Terraform identifier, and so also safe as a workspace, a directory and a path segment of a URL.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct TaskName(Arc<str>);

/// Leaves room for a suffix within the 255 bytes of a file name.
const MAX_BYTES: usize = 200;

#[derive(Debug, thiserror::Error)]
#[error(
    "a task name starts with a letter or `_`, goes on with letters, digits, `_` and `-`, \
     and has at most {MAX_BYTES} bytes"
)]
pub struct InvalidName;

impl TaskName {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// `suffix` has only letters, digits, `_` and `-`, and the name leaves room for it.
    pub fn with_suffix(&self, suffix: &str) -> Self {
        Self(format!("{self}-{suffix}").into())
    }
}

impl TryFrom<String> for TaskName {
    type Error = InvalidName;

    fn try_from(text: String) -> Result<Self, InvalidName> {
        text.parse()
    }
}

impl FromStr for TaskName {
    type Err = InvalidName;

    fn from_str(text: &str) -> Result<Self, InvalidName> {
        if text.len() <= MAX_BYTES && crate::hcl2::is_identifier(text) {
            Ok(Self(text.into()))
        } else {
            Err(InvalidName)
        }
    }
}

impl fmt::Display for TaskName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_identifiers_are_names() {
        for good in ["a", "_a", "edge-lb_2", "é"] {
            assert!(good.parse::<TaskName>().is_ok(), "{good}");
        }
        for bad in ["", "2a", "-a", "a b", "a/b", "..", "a.b", &"a".repeat(201)] {
            assert!(bad.parse::<TaskName>().is_err(), "{bad}");
        }
    }
}
