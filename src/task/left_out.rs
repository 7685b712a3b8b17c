//! The instances that a catalog has and a task does not take, each with the reason.

use std::fmt;
use std::sync::Arc;

use jiff::Timestamp;

use super::{Health, Instance, Skipped};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LeftOut {
    pub instance: Arc<Instance>,
    pub reason: Exclusion,
}

/// Why an instance is left out. `checks` is empty if the catalog names none.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Exclusion {
    /// Its status is `warning` or `critical`.
    Failing { status: Health, checks: Box<[String]> },
    /// Somebody has taken it out of service.
    Maintenance { checks: Box<[String]> },
    /// The module cannot be given it, and nothing of the last apply stands in for it.
    Skipped(Box<Skipped>),
    /// It was removed, and has not yet passed for `return_delay`.
    Returning { until: Timestamp },
}

impl LeftOut {
    /// An instance that is left out for its status.
    pub(super) fn unhealthy(instance: &Arc<Instance>) -> Self {
        let checks = instance.failing_checks.clone();
        let reason = match instance.status {
            Health::Maintenance => Exclusion::Maintenance { checks },
            status => Exclusion::Failing { status, checks },
        };
        Self { instance: instance.clone(), reason }
    }
}

impl fmt::Display for Exclusion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let checks = match self {
            Self::Failing { status, checks } => {
                write!(f, "its status is {}", status.name())?;
                checks
            }
            Self::Maintenance { checks } => {
                f.write_str("it is in maintenance")?;
                checks
            }
            Self::Skipped(skipped) => return write!(f, "it is skipped: {}", skipped.reason),
            Self::Returning { until } => return write!(f, "it must pass until {until:.0}"),
        };
        if checks.is_empty() { Ok(()) } else { write!(f, " (checks: {})", checks.join(", ")) }
    }
}
