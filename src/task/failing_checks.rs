//! The checks of an instance that are not passing. They are in no digest, store or variable.

use std::fmt;
use std::ops::Deref;

use crate::sensitive::redact_text;
use crate::words::one_line;

/// Of each check's output. A body that a check has fetched can be much longer.
const MAX_OUTPUT_CHARS: usize = 500;

/// Their names, the worst first, and what they have printed.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FailingChecks {
    names: Box<[String]>,
    output: Option<Box<str>>,
}

impl FailingChecks {
    /// Each check's name with its output. That must be masked already, since a secret that has been
    /// cut is no longer recognised.
    pub fn with_outputs(checks: impl IntoIterator<Item = (String, impl AsRef<str>)>) -> Self {
        let (mut names, mut outputs) = (Vec::new(), Vec::new());
        for (name, output) in checks {
            names.push(name);
            outputs.extend(
                Some(one_line(&redact_text(output.as_ref()), MAX_OUTPUT_CHARS))
                    .filter(|it| !it.is_empty()),
            );
        }
        Self {
            names: names.into(),
            output: (!outputs.is_empty()).then(|| outputs.join("; ").into()),
        }
    }
}

impl FromIterator<String> for FailingChecks {
    fn from_iter<T: IntoIterator<Item = String>>(names: T) -> Self {
        Self { names: names.into_iter().collect(), output: None }
    }
}

impl Deref for FailingChecks {
    type Target = [String];

    fn deref(&self) -> &[String] {
        &self.names
    }
}

/// What follows the words on the instance's status; nothing if the catalog names no check.
impl fmt::Display for FailingChecks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.is_empty() {
            write!(f, " (checks: {})", self.join(", "))?;
        }
        self.output.iter().try_for_each(|output| write!(f, ": {output}"))
    }
}
