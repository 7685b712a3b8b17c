//! The instances that a catalog has and a task does not take, each with the reason.

use std::fmt;
use std::sync::Arc;

use jiff::Timestamp;

use super::{FailingChecks, Health, Instance, Skipped};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LeftOut {
    pub instance: Arc<Instance>,
    pub reason: Exclusion,
}

/// Why an instance is left out. `checks` is empty if the catalog names none.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Exclusion {
    /// Its status is not among those that the task takes.
    Failing { status: Health, checks: FailingChecks },
    /// Somebody has taken it out of service.
    Maintenance { checks: FailingChecks },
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
        match self {
            Self::Failing { status, checks } => {
                let by_statuses =
                    if *status == Health::Critical { "" } else { ", which `statuses` leaves out" };
                write!(f, "its status is {}{by_statuses}{checks}", status.name())
            }
            Self::Maintenance { checks } => write!(f, "it is in maintenance{checks}"),
            Self::Skipped(skipped) => write!(f, "it is skipped: {}", skipped.reason),
            Self::Returning { until } => {
                write!(f, "its return is damped: it must pass until {until:.0}")
            }
        }
    }
}
