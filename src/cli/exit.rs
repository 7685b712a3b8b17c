//! How a command ends. The codes are CTS's, but for those of `-detailed-exitcode`.

use std::fmt::Display;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Code {
    Success = 0,
    /// `task` or `machine` without a known subcommand, or completion that cannot be installed or removed.
    Other = 1,
    WouldChange = 2,
    /// A guard would hold a change.
    WouldHold = 3,
    /// A task failed, or the daemon could not start.
    Failed = 11,
    MissingArgument = 13,
    BadFlag = 14,
    BadConfiguration = 15,
    /// Terraform cannot be installed, or its version is not supported.
    NoTerraform = 16,
    UnknownCommand = 127,
}

/// A message for standard error, and the code to exit with.
#[derive(Debug)]
pub struct ExitError {
    pub code: Code,
    pub message: String,
}

impl Code {
    pub fn because(self, reason: impl Display) -> ExitError {
        ExitError { code: self, message: reason.to_string() }
    }
}

pub trait OrExit<T> {
    fn or_exit(self, code: Code) -> Result<T, ExitError>;
}

impl<T, E: Display> OrExit<T> for Result<T, E> {
    fn or_exit(self, code: Code) -> Result<T, ExitError> {
        self.map_err(|error| code.because(error))
    }
}
