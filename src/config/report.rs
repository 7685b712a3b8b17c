//! Collects the errors and warnings of one load.

use std::cell::RefCell;
use std::fmt;

use super::syntax::{Diagnostic, Severity};

const MAX_SHOWN: usize = 50;
const MAX_ERRORS: usize = 100;
const MAX_WARNINGS: usize = 1000;

#[derive(Default)]
pub struct Report {
    errors: RefCell<Vec<Diagnostic>>,
    warnings: RefCell<Vec<Diagnostic>>,
}

impl Report {
    pub fn add(&self, diagnostic: Diagnostic) {
        let (mut kept, most) = match diagnostic.severity {
            Severity::Error => (self.errors.borrow_mut(), MAX_ERRORS),
            Severity::Warning => (self.warnings.borrow_mut(), MAX_WARNINGS),
        };
        if kept.len() < most {
            kept.push(diagnostic);
        }
    }

    /// The value, or `None` once the error is noted.
    pub fn ok<T>(&self, result: Result<T, Diagnostic>) -> Option<T> {
        result.map_err(|error| self.add(error)).ok()
    }

    pub fn has_errors(&self) -> bool {
        !self.errors.borrow().is_empty()
    }

    pub fn error_count(&self) -> usize {
        self.errors.borrow().len()
    }

    /// Whether further errors are dropped, so that a costly check may as well stop.
    pub fn is_full(&self) -> bool {
        self.errors.borrow().len() == MAX_ERRORS
    }

    /// The value with the warnings, unless there was an error: decoders go on past one with
    /// defaults, and this keeps those from ever being used.
    pub fn finish<T>(self, value: Option<T>) -> Result<(T, Vec<Diagnostic>), ConfigError> {
        let [errors, mut warnings] = [self.errors, self.warnings].map(|kept| {
            let mut kept = kept.into_inner();
            kept.sort_by(|a, b| a.place().cmp(&b.place()));
            kept
        });
        if warnings.len() == MAX_WARNINGS {
            warnings.push(Diagnostic::warning(format!("only {MAX_WARNINGS} warnings are shown")));
        }
        value
            .filter(|_| errors.is_empty())
            .map(|value| (value, warnings))
            .ok_or(ConfigError(errors))
    }
}

/// Every error of a configuration. Each shows itself with `error:` in front.
#[derive(Debug)]
pub struct ConfigError(Vec<Diagnostic>);

impl ConfigError {
    /// A line for each, with no position.
    pub fn brief(&self) -> String {
        Vec::from_iter(self.0.iter().take(MAX_SHOWN).map(Diagnostic::brief)).join("\n")
    }
}

impl From<Diagnostic> for ConfigError {
    fn from(error: Diagnostic) -> Self {
        Self(vec![error])
    }
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let gap = if f.alternate() { "\n" } else { "\n\n" };
        for (index, error) in self.0.iter().take(MAX_SHOWN).enumerate() {
            f.write_str(if index == 0 { "" } else { gap })?;
            fmt::Display::fmt(error, f)?;
        }
        match self.0.len().saturating_sub(MAX_SHOWN) {
            0 => Ok(()),
            more if self.0.len() == MAX_ERRORS => write!(f, "{gap}and at least {more} more"),
            more => write!(f, "{gap}and {more} more"),
        }
    }
}

impl std::error::Error for ConfigError {}
